/* The first rule that applies to a node wins, and the rules are then tried on what it gave. */
#include "passes/portable/rules.h"

#include "passes/stages.h"

enum { MAX_ROUNDS = 4 };

static Value *apply_first(Builder *b, const Node *node) {
    static const Rule *const lists[] = {algebra_rules,    broadcast_rules,     indexing_rules, padding_rules,
                                        activation_rules, normalization_rules, rotary_rules};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        for (const Rule *rule = lists[i]; rule->apply; rule++) {
            Value *better = !rule->op || rule->op == node->op ? rule->apply(b, node) : NULL;
            if (better || builder_failed(b))
                return better;
        }
    }
    return NULL;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    if (node->output_count != 1)
        return false;
    Value *const *results = rewrite_copy(r, node, inputs);
    Value *value = results ? results[0] : NULL;
    for (int round = 0; round < MAX_ROUNDS && value && value->producer && value->producer->output_count == 1; round++) {
        Value *better = apply_first(r->b, value->producer);
        if (!better || better == value)
            break;
        /* Symbolic extents may be equal without looking it, and the nodes that follow were typed for these. */
        if (!same_shape(better, value))
            break;
        rewrite_set(r, node->outputs[0], value = better);
    }
    return true;
}

fr_status pass_rules(Graph **graph, const PortableOptions *options, fr_error *error) {
    return graph_rewrite(graph, &(Pass){.visit = visit, .keep_constants = options->keep_constants}, NULL, error);
}
