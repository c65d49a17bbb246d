/* Replaces each op that the device lacks by its expansion into simpler ones. */
#include "passes/match/match.h"
#include "passes/stages.h"

/* An expansion may use ops that need expanding in turn, as attention uses diag_gather. */
enum { MAX_ROUNDS = 4 };

typedef struct Expansion {
    const Capabilities *capabilities;
    bool rows; /* OP_ROW_WISE ops too */
} Expansion;

/* Expanded, a spilled matrix would be decoded and sent to the GPU at every step. */
static bool is_spilled(const Node *node) {
    return node_reads_blocks(node) && ATTRS(node, BlockAttrs)->stays_on_host;
}

static bool needs_expanding(const Expansion *e, const Node *node) {
    if (!node->op->expand || node_is_view(node) || is_spilled(node) || (node->op->flags & OP_ROW_WISE && !e->rows))
        return false;
    return node->op->flags & OP_ALWAYS_EXPANDED || !device_supports(e->capabilities, node);
}

/* Regions reduce along the last axis alone, so any other is moved there by a view. */
static Value *softmax_along_last_axis(Builder *b, const Node *node, Value *x) {
    const SoftmaxAttrs *attrs = node->attrs;
    Value *rows = build_move_axis(b, x, (int)attrs->axis, -1);
    return build_move_axis(b, build_softmax(b, rows, -1, attrs->log), -1, (int)attrs->axis);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    if (!needs_expanding(r->context, node))
        return false;
    Value **results = builder_allocate(r->b, (size_t)node->output_count, sizeof(Value *));
    if (!results)
        return true;
    if (node->op == &op_softmax && ATTRS(node, SoftmaxAttrs)->axis != value_rank(inputs[0]) - 1)
        results[0] = softmax_along_last_axis(r->b, node, inputs[0]);
    else
        node->op->expand(r->b, node, inputs, results);
    for (int i = 0; i < node->output_count; i++)
        rewrite_set(r, node->outputs[i], results[i]);
    return true;
}

static bool may_need_expanding(const Expansion *e, const Graph *graph) {
    for (int i = 0; i < graph->nodes.count; i++)
        if (needs_expanding(e, graph->nodes.at[i]))
            return true;
    return graph->depth > 0;
}

static fr_status expand(Graph **graph, Expansion *e, fr_error *error) {
    Pass pass = {.visit = visit, .keep_constants = e->capabilities->keep_constants};
    for (int round = 0; round < MAX_ROUNDS && may_need_expanding(e, *graph); round++)
        TRY(graph_rewrite(graph, &pass, e, error));
    return FR_OK;
}

fr_status pass_expand(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    return expand(graph, &(Expansion){capabilities, false}, error);
}

fr_status pass_expand_rows(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    return expand(graph, &(Expansion){capabilities, true}, error);
}
