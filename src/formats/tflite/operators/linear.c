/* Convolutions, matrix products and pools: on floats, on codes, and with only their weights quantised. */
#include "formats/layers/windows.h"
#include "formats/tflite/operators.h"

typedef enum Form { CONV, DEPTHWISE, TRANSPOSED, CONV_3D, TRANSPOSED_3D, FULLY_CONNECTED, BATCH_MATMUL } Form;

/* A call as one core op. */
typedef struct LinearLayer {
    const Op *op;
    ConvAttrs attrs;
    Value *x, *weights, *bias;
    const LiteTensor *x_tensor, *weight_tensor, *bias_tensor;
    int channel_axis; /* of the weights as the file has them */
} LinearLayer;

static Ints spatial_options(const TfCall *c, const char *prefix, int axes) {
    Ints values = {.count = axes};
    for (int i = 0; i < axes; i++)
        values.at[i] = tf_int(c, label_printf("%s_%c", prefix, "dhw"[3 - axes + i]).chars, 1);
    return values;
}

static Window read_window(const TfCall *c, int axes) {
    Window window = window_plain(axes);
    window.strides = spatial_options(c, "stride", axes);
    window.dilations = spatial_options(c, "dilation", axes);
    return window;
}

static void pad_window(const TfCall *c, Window *window, const Ints *kernel, const Value *x) {
    if (window_check(c->b, window, kernel, x) && !tf_int(c, "valid", 0))
        window_pad_same(c->b, window, kernel, x, false);
}

static void arrange_convolution(const TfCall *c, LinearLayer *p) {
    Builder *b = c->b;
    bool is_3d = c->mode == CONV_3D || c->mode == TRANSPOSED_3D;
    p->channel_axis = c->mode == DEPTHWISE || c->mode == TRANSPOSED_3D ? 3 : c->mode == CONV_3D ? 4 : 0;
    p->weights = c->mode == DEPTHWISE ? build_swap_axes(b, p->weights, 0, 3)
                                      : build_move_axis(b, p->weights, p->channel_axis, 0);
    p->attrs = (ConvAttrs){.window = read_window(c, is_3d ? 3 : 2), .groups = 1};
    Ints kernel = kernel_of_weights(b, p->weights);
    if (p->op == &op_conv) {
        p->attrs.groups = lowering_demand_dim(b, dim_div(extent_of(p->x, -1), extent_of(p->weights, -1)), "the groups");
        pad_window(c, &p->attrs.window, &kernel, p->x);
        return;
    }
    Shape result = build_read_shape(b, c->in[0]), wanted = {0};
    for (int axis = 1; axis + 1 < result.rank; axis++)
        shape_push(b, &wanted, result.at[axis]);
    window_pad_to_reach(b, &p->attrs.window, &kernel, p->x, &wanted, false);
}

static void arrange_matrices(const TfCall *c, LinearLayer *p) {
    Builder *b = c->b;
    bool by_rows = c->mode == FULLY_CONNECTED || tf_int(c, "adj_y", 0);
    if (tf_int(c, "weights_format", 0))
        builder_fail(b, FR_UNSUPPORTED, "shuffled weights are not supported");
    p->channel_axis = rank_of(p->weights) - 1 - by_rows;
    p->weights = by_rows ? build_swap_axes(b, p->weights, -1, -2) : p->weights;
    if (tf_int(c, "adj_x", 0))
        p->x = build_swap_axes(b, p->x, -1, -2);
    if (c->mode == FULLY_CONNECTED && (!tf_int(c, "keep_dims", 0) || rank_of(p->x) < 2))
        p->x = build_inferred_reshape(b, p->x, SHAPE(DIM(-1), extent_of(p->weights, 0)), false);
}

static int activation_input(const TfCall *c) {
    return c->mode == TRANSPOSED || c->mode == TRANSPOSED_3D ? 2 : 0;
}

static LinearLayer arranged(const TfCall *c, Value *weights) {
    int x = activation_input(c), bias = x ? 3 : 2;
    const Op *windowed = x ? &op_deconv : &op_conv;
    LinearLayer p = {.op = c->mode >= FULLY_CONNECTED ? &op_matmul : windowed,
                     .x = c->in[x],
                     .weights = weights,
                     .bias = c->in[bias] && !dim_is(count_of(c->in[bias]), 0) ? build_flat(c->b, c->in[bias]) : NULL,
                     .x_tensor = lite_input(c, x),
                     .weight_tensor = lite_input(c, 1),
                     .bias_tensor = lite_input(c, bias)};
    (p.op == &op_matmul ? arrange_matrices : arrange_convolution)(c, &p);
    return p;
}

static Value *apply(const TfCall *c, const LinearLayer *p, Value *x, Value *x_zero, Value *weight_zeros) {
    const Node *blocks = c->mode == FULLY_CONNECTED && c->in[1] ? value_made_by(c->in[1], &op_block_dequantize) : NULL;
    if (blocks)
        return BUILD(c->b, &op_block_matmul, blocks->attrs, x, blocks->inputs[0], blocks->inputs[1]);
    return BUILD(c->b, p->op, p->op == &op_matmul ? NULL : &p->attrs, x, p->weights, x_zero, weight_zeros);
}

static Value *as_result(const TfCall *c, Value *y) {
    bool was_vector = c->mode == FULLY_CONNECTED && tf_int(c, "keep_dims", 0) && rank_of(c->in[0]) == 1;
    return was_vector ? build_flat(c->b, y) : y;
}

static bool has_channel_scales(const LinearLayer *p) {
    const LiteQuantization *q = &p->weight_tensor->quantization;
    return q->count == 1 || (q->count > 1 && q->axis == p->channel_axis);
}

/* 8-bit codes for `x`, with a scale and a zero point for each position along the axes before `first_axis`. */
static Value *quantize_rows(Builder *b, Value *x, int first_axis, bool asymmetric, Value **scale, Value **zero) {
    int64_t axes = axis_range(first_axis, rank_of(x));
    Value *high = build_reduce(b, REDUCE_MAX, build_unary(b, asymmetric ? MAP_RELU : MAP_ABS, x), axes, true);
    Value *low = asymmetric ? build_with(b, MAP_MIN, build_reduce(b, REDUCE_MIN, x, axes, true), 0) : NULL;
    Value *step = build_with(b, MAP_DIV, low ? build_sub(b, high, low) : high, low ? 255 : 127);
    *scale = build_select(b, build_with(b, MAP_EQUAL, step, 0), build_like(b, x, 1), step);
    *zero = NULL;
    if (low)
        *zero = build_cast(
            b, build_unary(b, MAP_ROUND, build_sub(b, build_like(b, x, INT8_MIN), build_div(b, low, *scale))), FR_I8);
    return BUILD(b, &op_quantize, (&(QuantizeAttrs){FR_I8, true}), x, *scale, *zero);
}

/* "Dynamic range": the input is quantised as it arrives, by row or by image. A convolution takes one zero point only,
 * so it is written on dequantised operands, which the passes turn into integers where they can. */
static Value *dynamic_product(const TfCall *c, LinearLayer p) {
    Builder *b = c->b;
    Value *scale, *zero;
    if (p.op != &op_matmul) {
        bool asymmetric = c->mode != CONV || p.weight_tensor->quantization.count > 1;
        Value *codes = quantize_rows(b, p.x, 1, asymmetric, &scale, &zero);
        return apply(c, &p, BUILD(b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, codes, scale, zero), NULL, NULL);
    }
    p = arranged(c, lite_call(c)->stored[1].tensor);
    Value *codes = quantize_rows(b, p.x, rank_of(p.x) - 1, tf_int(c, "asymmetric", 0), &scale, &zero);
    Value *sums = build_cast(b, apply(c, &p, codes, zero, lite_zeros(c, p.weight_tensor)), FR_F32);
    return build_mul(b, build_mul(b, sums, scale), lite_scales(c, p.weight_tensor));
}

static void product(TfCall *c) {
    LinearLayer p = arranged(c, c->in[1]);
    bool is_dynamic = p.x_tensor->port.type == FR_F32 && p.weight_tensor->port.type == FR_I8 && has_channel_scales(&p);
    Value *y = is_dynamic ? dynamic_product(c, p) : apply(c, &p, p.x, NULL, NULL);
    c->out[0] = as_result(c, build_biased(c->b, y, lite_dequantized(c, p.bias_tensor, p.bias)));
}

/* Sums of 16-bit codes can overflow 32 bits, so their two bytes go through the 8-bit kernels in turn. */
static Value *wide_sums(const TfCall *c, const LinearLayer *p, Value *weight_zeros) {
    Builder *b = c->b;
    Value *high = apply(c, p, build_cast(b, build_with(b, MAP_SHIFT_RIGHT, p->x, 8), FR_I8), NULL, weight_zeros);
    Value *low = apply(c, p, build_cast(b, p->x, FR_U8), NULL, weight_zeros);
    return build_add(b, build_scaled(b, build_cast(b, high, FR_I64), 256), build_cast(b, low, FR_I64));
}

static Value *rescaled_sums(const TfCall *c, const LinearLayer *p, Value *sums) {
    const LiteQuantization *q = &p->weight_tensor->quantization;
    double *factors = TF_ARRAY(c->session, double, q->count);
    /* The kernels that predate per-channel scales multiply the two scales as floats. */
    bool in_floats = q->count == 1 && (p->op == &op_matmul || type_of(p->x) == FR_U8);
    for (int i = 0; factors && i < q->count; i++) {
        double scale = lite_scale(p->x_tensor) * q->scales[i];
        factors[i] = (in_floats ? (float)scale : scale) / lite_scale(lite_output(c, 0));
    }
    return factors ? lite_rescaled_each(c, sums, q->count, factors) : NULL;
}

bool lite_product_codes(TfCall *c) {
    const LiteTensor *x = lite_input(c, activation_input(c));
    bool wide = x->port.type == FR_I16;
    if (!lite_is_quantized(x) || type_size(type_of(c->in[1])) > 1 || (wide && x->quantization.zeros[0]))
        return false;
    LinearLayer p = arranged(c, c->in[1]);
    if (!has_channel_scales(&p) || (p.bias && type_is_float(type_of(p.bias))))
        return false;
    Value *weight_zeros = lite_zeros(c, p.weight_tensor);
    Value *sums = wide ? wide_sums(c, &p, weight_zeros) : apply(c, &p, p.x, lite_zeros(c, x), weight_zeros);
    sums = build_biased(c->b, sums, p.bias ? build_cast(c->b, p.bias, type_of(sums)) : NULL);
    c->out[0] =
        as_result(c, lite_codes(c->b, lite_output(c, 0), rescaled_sums(c, &p, sums), tf_int(c, "activation", 0)));
    return true;
}

static void pool(TfCall *c) {
    PoolAttrs attrs = {
        .function = (PoolFunction)c->mode, .kernel = spatial_options(c, "size", 2), .window = read_window(c, 2)};
    pad_window(c, &attrs.window, &attrs.kernel, c->in[0]);
    c->out[0] = BUILD(c->b, &op_pool, &attrs, c->in[0]);
}

static void l2_pool(TfCall *c) {
    c->in[0] = build_unary(c->b, MAP_SQUARE, c->in[0]);
    pool(c);
    c->out[0] = build_unary(c->b, MAP_SQRT, c->out[0]);
}

const TfOperator lite_linear_ops[] = {
    TF_OP("AVERAGE_POOL_2D", pool, 1, POOL_AVERAGE),
    TF_OP("BATCH_MATMUL", product, 2, BATCH_MATMUL),
    TF_OP("CONV_2D", product, 2, CONV),
    TF_OP("CONV_3D", product, 2, CONV_3D),
    TF_OP("CONV_3D_TRANSPOSE", product, 3, TRANSPOSED_3D),
    TF_OP("DEPTHWISE_CONV_2D", product, 2, DEPTHWISE),
    TF_OP("FULLY_CONNECTED", product, 2, FULLY_CONNECTED),
    TF_OP("L2_POOL_2D", l2_pool, 1, POOL_AVERAGE),
    TF_OP("MAX_POOL_2D", pool, 1, POOL_MAX),
    TF_OP("TRANSPOSE_CONV", product, 3, TRANSPOSED),
    {0},
};
