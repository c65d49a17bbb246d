/* Evaluates what depends on constants alone. The builder has already done so for small results and for views. */
#include "base/limits.h"
#include "passes/match/match.h"
#include "passes/stages.h"

#define MAX_FOLDED_FLOPS (INT64_C(1) << 32)

static double stored_bytes(const Value *value) {
    double bytes = (double)type_size(value_type(value));
    for (int axis = 0; axis < value_rank(value); axis++)
        if (!dim_is(value->layout.strides[axis], 0))
            bytes *= (double)value_extent(value, axis).value;
    return bytes;
}

/* A static value that is not yet a constant was too large to fold, unless it was kept for a pass to find. */
static bool is_at_hand(const Value *value) {
    const Node *producer = value->layout.base->producer;
    return !producer || (producer->op->flags & OP_KEEP_UNFOLDED);
}

static bool is_worth_folding(const Node *node) {
    double growth = 0;
    if (node_is_view(node) || (node->op->flags & OP_KEEP_UNFOLDED))
        return false;
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !is_at_hand(node->inputs[i]))
            return false;
        growth -= node->inputs[i] ? stored_bytes(node->inputs[i]) : 0;
    }
    for (int i = 0; i < node->output_count; i++)
        growth += stored_bytes(node->outputs[i]);
    return growth <= (double)LIMIT_FOLDED_BYTES &&
           (!node->op->flops || dim_highest(node->op->flops(node)) <= MAX_FOLDED_FLOPS);
}

static Value *folded(Builder *b, Value *value) {
    if (!value || !value->is_static || !value->producer || !is_worth_folding(value->producer) ||
        !builder_can_afford(b, value->producer))
        return value;
    const Tensor *contents = builder_constant_within_limits(b, value);
    return contents ? builder_tensor(b, contents) : value;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    Value *const *results = rewrite_copy(r, node, inputs);
    for (int i = 0; results && i < node->output_count; i++)
        rewrite_set(r, node->outputs[i], folded(r->b, results[i]));
    return true;
}

static bool may_fold(const Graph *graph) {
    for (int i = 0; i < graph->values.count; i++)
        if (graph->values.at[i]->is_static && graph->values.at[i]->producer)
            return true;
    return graph->depth > 0;
}

fr_status pass_constant_folding(Graph **graph, const PortableOptions *options, fr_error *error) {
    return options->keep_constants || !may_fold(*graph) ? FR_OK
                                                        : graph_rewrite(graph, &(Pass){.visit = visit}, NULL, error);
}
