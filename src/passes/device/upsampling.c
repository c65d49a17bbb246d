/* Nearest-neighbour upsampling by whole factors is a broadcast. One copy then serves all of its axes, and a sum that
 * reads it needs none. */
#include "passes/match/match.h"
#include "passes/stages.h"

enum { MAX_FACTOR = 64, CHECKED_EXTENT = 3 };

/* How many times the resize repeats each element, or 0 if it does something else. */
static int64_t repeats_of(const Node *resize) {
    const ResizeAttrs *attrs = resize->attrs;
    Dim extent = value_extent(resize->inputs[0], (int)attrs->axis);
    int64_t factor = 2;
    while (factor <= MAX_FACTOR && !dim_same(dim_mul(extent, DIM(factor)), attrs->extent))
        factor++;
    if (factor > MAX_FACTOR || attrs->filter != RESIZE_NEAREST || attrs->grid == GRID_ALIGN_CORNERS ||
        attrs->grid == GRID_CROP || (attrs->scale != 0 && attrs->scale != (double)factor) ||
        resize_tap_count(attrs, CHECKED_EXTENT, CHECKED_EXTENT * factor) != 1)
        return 0;
    /* These grids repeat with the factor, so the copies of one inner element speak for all. */
    for (int64_t index = factor; index < 2 * factor; index++) {
        int64_t source = 0;
        double weight = 0;
        if (!resize_taps(attrs, CHECKED_EXTENT, CHECKED_EXTENT * factor, index, &source, &weight) || source != 1)
            return 0;
    }
    return factor;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    (void)inputs;
    int64_t factors[FR_MAX_RANK] = {0};
    const Value *x = node->op == &op_resize ? node->outputs[0] : NULL;
    for (int rank = x ? value_rank(x) : 0; value_made_by(x, &op_resize) && rank < FR_MAX_RANK; rank++) {
        int64_t axis = ATTRS(x->producer, ResizeAttrs)->axis;
        if (factors[axis] || !(factors[axis] = repeats_of(x->producer)))
            break;
        x = x->producer->inputs[0];
    }
    if (!x || x == node->outputs[0])
        return false;
    Shape once = {0}, repeated = {0};
    for (int axis = 0; axis < value_rank(x); axis++) {
        once.at[once.rank++] = repeated.at[repeated.rank++] = value_extent(x, axis);
        if (factors[axis]) {
            once.at[once.rank++] = DIM(1);
            repeated.at[repeated.rank++] = DIM(factors[axis]);
        }
    }
    Value *copies = build_broadcast(r->b, build_reshape(r->b, rewrite_get(r, x), &once), &repeated);
    rewrite_set(r, node->outputs[0], build_reshape(r->b, copies, &node->outputs[0]->fact.shape));
    return true;
}

fr_status pass_upsampling(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {.visit = visit, .keep_constants = capabilities->keep_constants};
    return graph_may_have(*graph, &op_resize) ? graph_rewrite(graph, &pass, NULL, error) : FR_OK;
}
