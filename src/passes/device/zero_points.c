/* For a device whose integer products take no zero points, as tensor cores do not. */
#include "passes/match/match.h"
#include "passes/stages.h"

/* ---- Before products are made integer ---- */

static bool has_lowest_zero(const Node *node) {
    return node && node_input(node, 2) && value_type(node->inputs[2]) == FR_I8 && is_number(node->inputs[2], INT8_MIN);
}

/* What follows a ReLU is often signed bytes that count from -128. Unsigned, they are the same numbers, from zero. */
static bool make_unsigned(Rewrite *r, const Node *node, Value *const *inputs) {
    const Node *quantize = node->op == &op_dequantize ? value_made_by(inputs[0], &op_quantize) : NULL;
    if (!has_lowest_zero(quantize) || !has_lowest_zero(node))
        return false;
    QuantizeAttrs attrs = {FR_U8, ATTRS(quantize, QuantizeAttrs)->round_away};
    Value *codes = BUILD(r->b, &op_quantize, &attrs, quantize->inputs[0], quantize->inputs[1]);
    rewrite_set(r, node->outputs[0], BUILD(r->b, &op_dequantize, node->attrs, codes, inputs[1]));
    return true;
}

fr_status pass_unsigned_codes(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {.visit = make_unsigned, .keep_constants = capabilities->keep_constants};
    bool applies = capabilities->traits.pays_for_zero_points && graph_may_have(*graph, &op_quantize);
    return applies ? graph_rewrite(graph, &pass, NULL, error) : FR_OK;
}

/* ---- After: sum (x - p)(w - q) = sum x w - p sum w - q (sum x - p depth), all of which wrap alike ---- */

typedef struct Terms {
    Value *products, *of_x, *of_weights; /* sums over the depth, which broadcast to the result */
    Dim depth;
} Terms;

static Value *build_sum(Builder *b, Value *codes, int64_t axis_bits, bool keep_axes) {
    return build_reduce(b, REDUCE_SUM, build_cast(b, codes, FR_I32), axis_bits, keep_axes);
}

static Terms matmul_terms(Builder *b, const Node *node, Value *x, Value *weights) {
    return (Terms){BUILD(b, &op_matmul, node->attrs, x, weights), build_sum(b, x, 1 << (value_rank(x) - 1), true),
                   build_sum(b, weights, 1 << (value_rank(weights) - 2), true), value_extent(x, -1)};
}

/* Padding stands for x's zero point, and the kernels pad with zeros. */
static Value *build_padded(Builder *b, Value *x, Value *zero, Window *window) {
    PadAttrs attrs = {.before.rank = value_rank(x), .after.rank = value_rank(x)};
    bool pads = false;
    for (int axis = 0; axis < window->before.rank; axis++) {
        pads |= !dim_is(window->before.at[axis], 0) || !dim_is(window->after.at[axis], 0);
        attrs.before.at[1 + axis] = window->before.at[axis];
        attrs.after.at[1 + axis] = window->after.at[axis];
        window->before.at[axis] = window->after.at[axis] = DIM(0);
    }
    return pads ? BUILD(b, &op_pad, &attrs, x, build_reshape(b, zero, &(Shape){0})) : x;
}

static Terms conv_terms(Builder *b, const Node *node, Value *x, Value *weights, Value *x_zero) {
    const Shape *kernel = &weights->fact.shape;
    ConvAttrs attrs = *ATTRS(node, ConvAttrs);
    if (x_zero)
        x = build_padded(b, x, x_zero, &attrs.window);
    PoolAttrs pool = {POOL_SUM, .kernel.count = kernel->rank - 2, .window = attrs.window};
    for (int axis = 0; axis < pool.kernel.count; axis++)
        pool.kernel.at[axis] = kernel->at[1 + axis].value;
    return (Terms){BUILD(b, &op_conv, &attrs, x, weights),
                   BUILD(b, &op_pool, &pool, build_sum(b, x, 1 << (kernel->rank - 1), true)),
                   build_sum(b, weights, (1 << kernel->rank) - 2, false), shape_product(kernel, 1, kernel->rank)};
}

static Value *zero_point(const Node *node, Value *const *inputs, int index) {
    return node_input(node, index) && !is_number(inputs[index], 0) ? inputs[index] : NULL;
}

static bool never_crops(const Window *window) {
    for (int axis = 0; axis < window->before.rank; axis++)
        if (dim_lowest(window->before.at[axis]) < 0 || dim_lowest(window->after.at[axis]) < 0)
            return false;
    return true;
}

/* Depthwise convolutions have kernels of their own, which take zero points. */
static bool suits_tensor_cores(const Node *node, Value *const *inputs) {
    if (node->op != &op_matmul && node->op != &op_conv)
        return false;
    if (type_size(value_type(inputs[0])) > 1 || type_size(value_type(inputs[1])) > 1 || node->input_count < 3)
        return false;
    if (node->op == &op_matmul)
        return true;
    const ConvAttrs *attrs = node->attrs;
    const Shape *kernel = &inputs[1]->fact.shape;
    return shape_is_constant(kernel) && !dim_is(shape_count(kernel), 0) && never_crops(&attrs->window) &&
           (attrs->groups == 1 || (!dim_is(value_extent(inputs[1], -1), 1) && !zero_point(node, inputs, 3)));
}

static bool take_zeros_out(Rewrite *r, const Node *node, Value *const *inputs) {
    if (!suits_tensor_cores(node, inputs))
        return false;
    Builder *b = r->b;
    Value *x_zero = zero_point(node, inputs, 2), *w_zero = zero_point(node, inputs, 3);
    Terms terms = node->op == &op_matmul ? matmul_terms(b, node, inputs[0], inputs[1])
                                         : conv_terms(b, node, inputs[0], inputs[1], x_zero);
    Value *sums = terms.products, *of_x = terms.of_x;
    if (x_zero) {
        x_zero = build_cast(b, x_zero, FR_I32);
        sums = build_sub(b, sums, build_mul(b, x_zero, terms.of_weights));
        of_x = build_sub(b, of_x, build_mul(b, x_zero, build_dim(b, FR_I32, terms.depth)));
    }
    if (w_zero)
        sums = build_sub(b, sums, build_mul(b, of_x, build_cast(b, w_zero, FR_I32)));
    rewrite_set(r, node->outputs[0], sums);
    return true;
}

static bool may_have_zero_points(const Graph *graph) {
    for (int i = 0; i < graph->nodes.count; i++)
        if (suits_tensor_cores(graph->nodes.at[i], graph->nodes.at[i]->inputs))
            return true;
    return graph->depth > 0;
}

fr_status pass_zero_points(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {.visit = take_zeros_out, .keep_constants = capabilities->keep_constants};
    bool applies = capabilities->traits.pays_for_zero_points && may_have_zero_points(*graph);
    return applies ? graph_rewrite(graph, &pass, NULL, error) : FR_OK;
}
