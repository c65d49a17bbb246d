#include "ops/decoding.h"
#include "ops/rules.h"

static void infer_route(Builder *b, const Node *node) {
    const Value *scores = node->inputs[0];
    int64_t chosen = ATTRS(node, RouteAttrs)->chosen;
    if (!check_float(b, scores, "the scores") || !check_ranks(b, scores, 2, 2, "the scores"))
        return;
    Dim experts = value_extent(scores, 1);
    if (!BUILDER_CHECK(b,
                       dim_is_constant(experts) && chosen > 0 && chosen <= experts.value && chosen <= MOST_CHOSEN &&
                           experts.value <= MOST_EXPERTS,
                       "a token takes 1 to %d of at most %d experts", MOST_CHOSEN, MOST_EXPERTS))
        return;
    Shape shape = {2, {value_extent(scores, 0), DIM(chosen)}};
    builder_result(b, value_type(scores), &shape);
    builder_result(b, FR_I64, &shape);
}

/* A softmax over the chosen alone is that over all, renormalised. */
static void expand_route(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const RouteAttrs *attrs = node->attrs;
    Value *scores = attrs->renormalises ? inputs[0] : build_softmax(b, inputs[0], -1, false);
    Value *const *best =
        builder_node(b, &op_top_k, &(TopKAttrs){.axis = 1, .k = DIM(attrs->chosen), .largest = true}, 1, &scores);
    results[0] = !best ? NULL : attrs->renormalises ? build_softmax(b, best[0], -1, false) : best[0];
    results[1] = best ? best[1] : NULL;
}

const Op op_route = {
    .name = "route",
    .flags = OP_ANY_STRIDES,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(RouteAttrs, FIELD(RouteAttrs, chosen, FIELD_INT), FIELD(RouteAttrs, renormalises, FIELD_BOOL)),
    .infer = infer_route,
    .expand = expand_route,
};
