/* Affine quantisation. Products are taken on the integers, and all other work is done on dequantised numbers. */
#include "formats/onnx/operators/quantized.h"

#include "formats/layers/indexing.h"
#include "formats/layers/layers.h"
#include "formats/layers/windows.h"
#include "formats/onnx/operators/linear.h"

static Quantized quantized_input(const OnnxCall *c, int first) {
    return (Quantized){c->in[first], c->in[first + 1], c->in[first + 2]};
}

/* A scale or zero point as it broadcasts to `x`. Takes NULL. */
static Value *along(Builder *b, Value *parameter, const Value *x, int axis) {
    if (!parameter || dim_is(count_of(parameter), 1))
        return parameter ? build_scalar(b, parameter) : NULL;
    return rank_of(parameter) == 1 ? build_along(b, parameter, axis, rank_of(x)) : parameter;
}

static Value *affine(Builder *b, const Op *op, Quantized x, int axis, fr_type type) {
    Value *inputs[] = {x.codes, along(b, x.scale, x.codes, axis), along(b, x.zero, x.codes, axis)};
    return builder_op(b, op, &(QuantizeAttrs){.type = type}, x.zero ? 3 : 2, inputs);
}

Value *build_dequantized(Builder *b, Quantized x, int axis, fr_type type) {
    return affine(b, &op_dequantize, x, axis, type);
}

static Value *dequantized_input(const OnnxCall *c, int first) {
    return build_dequantized(c->b, quantized_input(c, first), 1, FR_F32);
}

/* By the scale and zero point from input `first`. Without a zero point it takes the type of `like`. */
static Value *requantized(const OnnxCall *c, Value *y, int first, const Value *like) {
    Value *zero = c->in[first + 1];
    return affine(c->b, &op_quantize, (Quantized){y, c->in[first], zero}, 1, type_of(zero ? zero : like));
}

/* Repeats each block's parameter for its elements. */
static Value *unblocked(const OnnxCall *c, Value *parameter) {
    int64_t block = attr_int(c, "block_size", 0);
    if (!parameter || block <= 0 || dim_is(count_of(parameter), 1))
        return parameter;
    int axis = attr_axis(c, "axis", 1, rank_of(c->in[0]));
    Value *raised = build_unsqueeze(c->b, parameter, axis + 1);
    Shape shape = shape_of(raised);
    shape.at[axis + 1 < FR_MAX_RANK ? axis + 1 : 0] = DIM(block);
    Value *repeated = build_merge_axes(c->b, build_broadcast(c->b, raised, &shape), axis, 2);
    return build_slice(c->b, repeated, axis, DIM(0), extent_of(c->in[0], axis), 1);
}

static Quantized linear_operands(const OnnxCall *c) {
    return (Quantized){c->in[0], unblocked(c, c->in[1]), unblocked(c, c->in[2])};
}

static int linear_axis(const OnnxCall *c) {
    return dim_is(count_of(c->in[1]), 1) || rank_of(c->in[0]) < 2 ? 0 : attr_axis(c, "axis", 1, rank_of(c->in[0]));
}

static void quantize_linear(OnnxCall *c) {
    Builder *b = c->b;
    Quantized x = linear_operands(c);
    fr_type type = x.zero ? type_of(x.zero) : attr_type(c, "output_dtype", FR_U8);
    x.scale = type_is_float(type_of(x.scale)) ? x.scale : build_cast(b, x.scale, FR_F32);
    if (type_is_float(type) && !attr_int(c, "saturate", 1))
        c->out[0] =
            build_cast(b, affine(b, &op_quantize, (Quantized){x.codes, x.scale, NULL}, linear_axis(c), FR_F32), type);
    else
        c->out[0] = affine(b, &op_quantize, x, linear_axis(c), type);
}

static void dequantize_linear(OnnxCall *c) {
    fr_type scale = type_of(c->in[1]), type = attr_type(c, "output_dtype", type_is_common(scale) ? scale : FR_F32);
    c->out[0] = build_dequantized(c->b, linear_operands(c), linear_axis(c), type);
}

Quantized build_dynamically_quantized(Builder *b, Value *x) {
    Value *wide = build_widened(b, x);
    int64_t axes = axis_range(0, rank_of(x));
    Value *lowest = build_with(b, MAP_MIN, build_reduce(b, REDUCE_MIN, wide, axes, false), 0);
    Value *range = build_sub(b, build_with(b, MAP_MAX, build_reduce(b, REDUCE_MAX, wide, axes, false), 0), lowest);
    Value *scale = build_select(b, build_with(b, MAP_EQUAL, range, 0), build_like(b, range, 1),
                                build_with(b, MAP_DIV, range, 255));
    Value *zero = affine(b, &op_quantize, (Quantized){build_unary(b, MAP_NEG, lowest), scale, NULL}, 0, FR_U8);
    return (Quantized){affine(b, &op_quantize, (Quantized){x, scale, zero}, 0, FR_U8), scale, zero};
}

static void dynamic_quantize(OnnxCall *c) {
    Quantized y = build_dynamically_quantized(c->b, c->in[0]);
    c->out[0] = y.codes;
    c->out[1] = y.scale;
    c->out[2] = y.zero;
}

static Value *unless_zero(Value *zero) {
    double number;
    return zero && value_uniform(zero, &number) && number == 0 ? NULL : zero;
}

static Value *integer_matmul(Builder *b, Quantized x, Quantized y) {
    Value *left = rank_of(x.codes) == 1 ? build_unsqueeze(b, x.codes, 0) : x.codes;
    Value *right = rank_of(y.codes) == 1 ? build_unsqueeze(b, y.codes, 1) : y.codes;
    Value *sums = BUILD(b, &op_matmul, NULL, left, right, along(b, unless_zero(x.zero), left, -2),
                        along(b, unless_zero(y.zero), right, -1));
    sums = rank_of(x.codes) == 1 ? build_squeeze(b, sums, -2) : sums;
    return rank_of(y.codes) == 1 ? build_squeeze(b, sums, -1) : sums;
}

/* The bias joins as a float, so that a device without integer products need not round the sums to integers. */
static Value *rescaled(Builder *b, Value *sums, Value *bias, Value *x_scale, Value *y_scale) {
    Value *scale = build_mul(b, build_widened(b, x_scale), build_widened(b, y_scale));
    return build_mul(b, build_biased(b, build_cast(b, sums, FR_F32), bias ? build_cast(b, bias, FR_F32) : NULL), scale);
}

Value *build_quantized_matmul(Builder *b, Quantized x, Quantized y, Value *bias) {
    if (type_is_float(type_of(x.codes)) && !bias)
        return build_matmul(b, build_dequantized(b, x, -2, FR_F32), build_dequantized(b, y, -1, FR_F32));
    Value *sums = integer_matmul(b, x, y);
    return rescaled(b, sums, bias, along(b, x.scale, sums, -2), along(b, y.scale, sums, -1));
}

static void matmul_integer(OnnxCall *c) {
    c->out[0] = integer_matmul(c->b, (Quantized){c->in[0], NULL, c->in[2]}, (Quantized){c->in[1], NULL, c->in[3]});
}

static void linear_matmul(OnnxCall *c) {
    c->out[0] =
        requantized(c, build_quantized_matmul(c->b, quantized_input(c, 0), quantized_input(c, 3), NULL), 6, c->in[0]);
}

static void matmul_to_float(OnnxCall *c) {
    Value *y = build_quantized_matmul(c->b, (Quantized){c->in[0], c->in[2], c->in[4]},
                                      (Quantized){c->in[1], c->in[3], c->in[5]}, NULL);
    c->out[0] = build_biased(c->b, build_cast(c->b, y, type_of(c->in[2])), c->in[6]);
}

static void dynamic_matmul(OnnxCall *c) {
    Value *y = build_quantized_matmul(c->b, build_dynamically_quantized(c->b, c->in[0]), quantized_input(c, 1), NULL);
    c->out[0] = build_biased(c->b, y, c->in[4]);
}

static void linear_gemm(OnnxCall *c) {
    Builder *b = c->b;
    Quantized x = quantized_input(c, 0), w = quantized_input(c, 3);
    x.codes = attr_int(c, "transA", 0) ? build_swap_axes(b, x.codes, 0, 1) : x.codes;
    w.codes = attr_int(c, "transB", 0) ? build_swap_axes(b, w.codes, 0, 1) : w.codes;
    Value *y = build_scaled(b, build_quantized_matmul(b, x, w, c->in[6]), attr_real(c, "alpha", 1));
    c->out[0] = c->in[7] ? requantized(c, y, 7, c->in[0]) : y;
}

static Value *integer_conv(const OnnxCall *c, Quantized x, Quantized w) {
    Value *x_zero = unless_zero(x.zero), *w_zero = unless_zero(w.zero);
    w_zero = w_zero && dim_is(count_of(w_zero), 1) ? build_scalar(c->b, w_zero) : w_zero;
    return call_convolve(c, x.codes, w.codes, x_zero ? build_scalar(c->b, x_zero) : NULL, w_zero);
}

static void conv_integer(OnnxCall *c) {
    Value *sums = integer_conv(c, (Quantized){c->in[0], NULL, c->in[2]}, (Quantized){c->in[1], NULL, c->in[3]});
    c->out[0] = build_channels_first(c->b, sums);
}

/* The contributed operators may take and give channels-last images. */
static Value *as_channels_first(const OnnxCall *c, Value *x) {
    return attr_int(c, "channels_last", 0) ? build_channels_first(c->b, x) : x;
}

static Value *from_channels_last(const OnnxCall *c, Value *y) {
    return attr_int(c, "channels_last", 0) ? y : build_channels_first(c->b, y);
}

static void linear_conv(OnnxCall *c) {
    Quantized x = quantized_input(c, 0), w = quantized_input(c, 3);
    x.codes = as_channels_first(c, x.codes);
    Value *y = rescaled(c->b, integer_conv(c, x, w), c->in[8], build_scalar(c->b, x.scale), w.scale);
    c->out[0] = from_channels_last(c, requantized(c, y, 6, c->in[0]));
}

static void linear_pool(OnnxCall *c) {
    Value *x = as_channels_first(c, dequantized_input(c, 0));
    Value *y = c->mode ? build_channels_last(c->b, build_reduce(c->b, REDUCE_MEAN, x, axis_range(2, rank_of(x)), true))
                       : call_pool(c, x, POOL_AVERAGE);
    c->out[0] = from_channels_last(c, requantized(c, y, 3, c->in[0]));
}

static void linear_binary(OnnxCall *c) {
    Value *y = build_binary(c->b, (MapFunction)c->mode, dequantized_input(c, 0), dequantized_input(c, 3));
    c->out[0] = requantized(c, y, 6, c->in[0]);
}

static void linear_leaky_relu(OnnxCall *c) {
    c->out[0] =
        requantized(c, build_leaky_relu(c->b, dequantized_input(c, 0), attr_real(c, "alpha", 0.01F)), 3, c->in[0]);
}

static void linear_sigmoid(OnnxCall *c) {
    c->out[0] = requantized(c, build_unary(c->b, MAP_SIGMOID, dequantized_input(c, 0)), 3, c->in[0]);
}

static void linear_softmax(OnnxCall *c) {
    Value *x = dequantized_input(c, 0);
    int axis = attr_axis(c, "axis", -1, rank_of(x));
    Value *rows = attr_int(c, "opset", 13) < 13 ? build_merge_axes(c->b, x, axis, rank_of(x) - axis) : x;
    c->out[0] = requantized(c, build_reshape_like(c->b, build_softmax(c->b, rows, axis, false), x), 3, c->in[0]);
}

static void linear_where(OnnxCall *c) {
    c->out[0] =
        requantized(c, build_select(c->b, c->in[0], dequantized_input(c, 1), dequantized_input(c, 4)), 7, c->in[1]);
}

static void linear_concat(OnnxCall *c) {
    int count = (c->input_count - 2) / 3;
    Value **parts = new_values(c->b, count);
    for (int i = 0; parts && i < count; i++)
        parts[i] = requantized(c, dequantized_input(c, 2 + 3 * i), 0, c->in[2]);
    c->out[0] = parts ? build_concat(c->b, attr_axis(c, "axis", 0, rank_of(c->in[2])), count, parts) : NULL;
}

static const OnnxOperator operators[] = {
    {"ConvInteger", conv_integer, 2, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "group"},
    {"DequantizeLinear", dequantize_linear, 2, 0, ANY_DEVICE, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", dynamic_quantize, 1, 0, ANY_DEVICE, ""},
    {"MatMulInteger", matmul_integer, 2, 0, ANY_DEVICE, ""},
    {"QLinearConv", linear_conv, 8, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "group"},
    {"QLinearMatMul", linear_matmul, 8, 0, ANY_DEVICE, ""},
    {"QuantizeLinear", quantize_linear, 2, 0, ANY_DEVICE, "axis block_size output_dtype precision saturate"},
};

static const OnnxOperator contributed[] = {
    {"DequantizeLinear", dequantize_linear, 2, 0, ANY_DEVICE, "axis"},
    {"DynamicQuantizeMatMul", dynamic_matmul, 3, 0, ANY_DEVICE, ""},
    {"MatMulInteger16", matmul_integer, 2, 0, ANY_DEVICE, ""},
    {"MatMulIntegerToFloat", matmul_to_float, 4, 0, ANY_DEVICE, ""},
    {"QGemm", linear_gemm, 5, 0, ANY_DEVICE, "alpha transA transB"},
    {"QLinearAdd", linear_binary, 2, MAP_ADD, ANY_DEVICE, ""},
    {"QLinearAveragePool", linear_pool, 2, false, ANY_DEVICE,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"QLinearConcat", linear_concat, ALL_INPUTS, 0, ANY_DEVICE, "axis"},
    {"QLinearConv", linear_conv, 8, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "channels_last group"},
    {"QLinearGlobalAveragePool", linear_pool, 2, true, ANY_DEVICE, "channels_last"},
    {"QLinearLeakyRelu", linear_leaky_relu, 2, 0, ANY_DEVICE, "alpha"},
    {"QLinearMul", linear_binary, 2, MAP_MUL, ANY_DEVICE, ""},
    {"QLinearSigmoid", linear_sigmoid, 2, 0, ANY_DEVICE, ""},
    {"QLinearSoftmax", linear_softmax, 2, 0, ANY_DEVICE, "axis opset"},
    {"QLinearWhere", linear_where, 3, 0, ANY_DEVICE, ""},
    {"QuantizeLinear", quantize_linear, 2, 0, ANY_DEVICE, "axis"},
};

const OnnxOperatorSet onnx_quantized = OPERATOR_SET("", operators);
const OnnxOperatorSet onnx_contributed_quantized = OPERATOR_SET(CONTRIBUTED, contributed);
