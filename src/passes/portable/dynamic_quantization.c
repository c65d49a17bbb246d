/* A dynamically quantised product finds its operand's range and rounds it to bytes only to run on integers. Asked for
 * halves, it reads the operand as it is, which is nearer the model that was quantised and saves five kernels. */
#include "passes/match/match.h"
#include "passes/stages.h"

static Value *skip_reshape(Value *value) {
    const Node *reshape = value_made_by(value, &op_reshape);
    return reshape ? reshape->inputs[0] : value;
}

static bool is_extreme_of(Value *value, ReduceFunction function, const Value *x) {
    const Node *reduce = value_made_by(skip_reshape(value), &op_reduce);
    return reduce && reduce->inputs[0] == x && ATTRS(reduce, ReduceAttrs)->function == function &&
           dim_is(shape_count(&value->fact.shape), 1);
}

/* Whether its scale and zero point spread the operand's own range over a u8, so that nothing is clipped. */
static bool spans_its_operand(const Node *quantize) {
    const Value *x = quantize->inputs[0], *scale = quantize->inputs[1];
    const Node *guard = match_map(scale, MAP_SELECT), *zero = value_made_by(node_input(quantize, 2), &op_quantize);
    const Node *range = match_map(match_with(guard ? guard->inputs[2] : scale, MAP_DIV, UINT8_MAX), MAP_SUB);
    if (!range || !zero || value_type(quantize->outputs[0]) != FR_U8 || zero->inputs[1] != scale ||
        node_input(zero, 2) || (guard && match_with(guard->inputs[0], MAP_EQUAL, 0) != range->outputs[0]))
        return false;
    return match_unary(zero->inputs[0], MAP_NEG) == range->inputs[1] &&
           is_extreme_of(match_unary(range->inputs[0], MAP_RELU), REDUCE_MAX, x) &&
           is_extreme_of(match_with(range->inputs[1], MAP_MIN, 0), REDUCE_MIN, x);
}

/* sums * (the operand's scale * the weights' scale) */
static Value *float_product(Rewrite *r, const Value *sums, const Node *scales) {
    const Node *cast = value_made_by(sums, &op_cast),
               *product = cast ? value_made_by(cast->inputs[0], &op_matmul) : NULL;
    const Node *quantize = product ? value_made_by(skip_reshape(product->inputs[0]), &op_quantize) : NULL;
    if (!quantize || !scales || value_type(sums) != value_type(quantize->inputs[0]) || !spans_its_operand(quantize) ||
        skip_reshape(node_input(product, 2)) != quantize->inputs[2])
        return NULL;
    int side = scales->inputs[1] == quantize->inputs[1];
    const Value *weights_scale = scales->inputs[1 - side];
    if (scales->inputs[side] != quantize->inputs[1] || value_rank(weights_scale) > 1)
        return NULL;
    Value *weights =
        BUILD(r->b, &op_dequantize, &(QuantizeAttrs){.type = value_type(sums)}, rewrite_get(r, product->inputs[1]),
              rewrite_get(r, weights_scale), rewrite_get(r, node_input(product, 3)));
    r->b->name = product->name;
    return build_matmul(r->b, build_reshape(r->b, rewrite_get(r, quantize->inputs[0]), &product->inputs[0]->fact.shape),
                        weights);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    (void)inputs;
    Value *y = NULL;
    for (int side = 0; side < 2 && !y && node->op == &op_map && match_map(node->outputs[0], MAP_MUL); side++)
        if (same_shape(node->inputs[side], node->outputs[0]))
            y = float_product(r, node->inputs[side], match_map(node->inputs[1 - side], MAP_MUL));
    if (y)
        rewrite_set(r, node->outputs[0], y);
    return y != NULL;
}

fr_status pass_dynamic_quantization(Graph **graph, const PortableOptions *options, fr_error *error) {
    bool in_halves = options->precision == PRECISION_F16 || options->precision == PRECISION_BF16;
    Pass pass = {.visit = visit, .keep_constants = options->keep_constants};
    return in_halves && graph_may_have(*graph, &op_quantize) ? graph_rewrite(graph, &pass, NULL, error) : FR_OK;
}
