#include "passes/rules.h"

#include "graph/rewrite.h"

enum { MAX_ROUNDS = 4 };

static Value *apply_first(Builder *b, const Rule *const *lists, const Node *node) {
    for (; *lists; lists++) {
        for (const Rule *rule = *lists; rule->apply; rule++) {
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
        Value *better = apply_first(r->b, r->context, value->producer);
        if (!better || better == value)
            break;
        /* Symbolic extents may be equal without looking it, and the nodes that follow were typed for these. */
        if (!same_shape(better, value))
            break;
        rewrite_set(r, node->outputs[0], value = better);
    }
    return true;
}

fr_status apply_rules(Graph **graph, const Rule *const *lists, bool keep_constants, fr_error *error) {
    return graph_rewrite(graph, &(Pass){.visit = visit, .keep_constants = keep_constants}, (void *)lists, error);
}
