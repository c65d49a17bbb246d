/* What ONNX Runtime's optimiser fuses, taken apart again for our own passes. */
#include "formats/layers/indexing.h"
#include "formats/layers/layers.h"
#include "formats/layers/windows.h"
#include "formats/onnx/operators/activations.h"
#include "formats/onnx/operators/linear.h"

static void biased_gelu(OnnxCall *c) {
    c->out[0] = build_unary(c->b, (MapFunction)c->mode, build_biased(c->b, c->in[0], c->in[1]));
}

static void gemm_gelu(OnnxCall *c) {
    c->out[0] = build_unary(c->b, MAP_GELU_TANH, build_biased(c->b, build_matmul(c->b, c->in[0], c->in[1]), c->in[2]));
}

static void quick_gelu(OnnxCall *c) {
    Value *gate = build_unary(c->b, MAP_SIGMOID, build_scaled(c->b, c->in[0], attr_real(c, "alpha", 1.702F)));
    c->out[0] = build_mul(c->b, c->in[0], gate);
}

static void scaled_silu(OnnxCall *c) {
    Builder *b = c->b;
    Value *z = c->in[1] ? build_mul(b, c->in[0], c->in[1]) : build_scaled(b, c->in[0], attr_real(c, "alpha", 1));
    c->out[0] = build_unary(b, MAP_SILU, z);
}

static void split_gelu(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_add(b, c->in[0], c->in[1]);
    Dim half = dim_div(extent_of(x, -1), DIM(2));
    Value *gate = build_unary(b, MAP_GELU, build_slice(b, x, -1, half, half, 1));
    c->out[0] = build_mul(b, build_slice(b, x, -1, DIM(0), half, 1), gate);
}

static void bias_add(OnnxCall *c) {
    c->out[0] = build_add(c->b, build_add(c->b, c->in[0], c->in[1]), c->in[2]);
}

static Value *normalised(const OnnxCall *c, Value *x, bool rms, Value *gain, Value *bias) {
    Builder *b = c->b;
    Value *y =
        build_mul(b, build_norm(b, x, -1, attr_real(c, "epsilon", 1e-12F), rms), build_cast(b, gain, type_of(x)));
    return bias ? build_add(b, y, build_cast(b, bias, type_of(x))) : y;
}

static void skip_norm(OnnxCall *c) {
    bool rms = c->mode;
    c->out[3] = build_add(c->b, build_biased(c->b, c->in[0], c->in[rms ? 3 : 4]), c->in[1]);
    c->out[0] = normalised(c, c->out[3], rms, c->in[2], rms ? NULL : c->in[3]);
    if (!(call_wants(c, 1) || call_wants(c, 2)) || !check_rank_between(c->b, c->out[3], 2, 3, "the input"))
        return;
    Value *x = build_widened(c->b, c->out[3]);
    int64_t axes = axis_range(rank_of(x) - 1, rank_of(x));
    Value *mean = build_reduce(c->b, REDUCE_MEAN, x, axes, true);
    c->out[1] = rms ? build_broadcast_like(c->b, build_like(c->b, x, 0), mean) : mean;
    Value *variance = build_variance(c->b, x, c->out[1], axes);
    c->out[2] = build_unary(c->b, MAP_RSQRT, build_with(c->b, MAP_ADD, variance, attr_real(c, "epsilon", 1e-12F)));
}

static void embed_and_norm(OnnxCall *c) {
    enum { IDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAIN, BIAS, MASK, POSITIONS };
    Builder *b = c->b;
    Value *ids = c->in[IDS];
    Value *placed = c->in[POSITIONS] ? build_gather(b, c->in[POSITION_TABLE], c->in[POSITIONS], 0)
                                     : build_slice(b, c->in[POSITION_TABLE], 0, DIM(0), extent_of(ids, 1), 1);
    Value *sum = build_add(b, build_gather(b, c->in[WORD_TABLE], ids, 0), placed);
    c->out[2] = c->in[SEGMENTS] ? build_add(b, sum, build_gather(b, c->in[SEGMENT_TABLE], c->in[SEGMENTS], 0)) : sum;
    c->out[0] = normalised(c, c->out[2], false, c->in[GAIN], c->in[BIAS]);
    c->out[1] = c->in[MASK] ? build_reduce(b, REDUCE_SUM, c->in[MASK], axis_range(1, 2), false)
                            : build_full(b, FR_I32, SHAPE(extent_of(ids, 0)), 0);
}

static void group_norm(OnnxCall *c) {
    Builder *b = c->b;
    bool last = attr_int(c, "channels_last", 1);
    Value *x = last ? c->in[0] : build_channels_last(b, c->in[0]), *skip = c->in[3];
    if (skip && rank_of(skip) == 2)
        skip = build_unsqueeze(b, build_unsqueeze(b, skip, 1), 1);
    c->out[1] = build_biased(b, build_biased(b, x, skip), c->in[4]);
    Value *y = build_group_norm(b, build_channels_first(b, c->out[1]), DIM(attr_count(c, "groups", 0)),
                                attr_real(c, "epsilon", 1e-5F));
    y = build_mul(b, build_channels_last(b, y), build_cast(b, c->in[1], type_of(x)));
    y = build_add(b, y, build_cast(b, c->in[2], type_of(x)));
    y = attr_int(c, "activation", 0) ? build_unary(b, MAP_SILU, y) : y;
    c->out[0] = last ? y : build_channels_first(b, y);
}

static Value *activated(const OnnxCall *c, Value *y, Reals *alphas, Reals *betas) {
    const char *name = attr_text(c, "activation", NULL);
    Activation activation = name ? activation_named(c->b, name, alphas, betas) : (Activation){0};
    return name ? build_activation(c->b, &activation, y) : y;
}

static void fused_conv(OnnxCall *c) {
    Builder *b = c->b;
    Reals parameters = attr_reals(c, "activation_params");
    Value *y = build_biased(b, call_convolve(c, c->in[0], c->in[1], NULL, NULL), c->in[2]);
    y = c->in[3] ? build_add(b, y, build_channels_last(b, c->in[3])) : y;
    c->out[0] = build_channels_first(b, activated(c, y, &parameters, &parameters));
}

static void channels_last_conv(OnnxCall *c) {
    Builder *b = c->b;
    Value *y = call_convolve(c, build_channels_first(b, c->in[0]), build_channels_first(b, c->in[1]), NULL, NULL);
    c->out[0] = build_biased(b, y, c->in[2]);
}

static void channels_last_max_pool(OnnxCall *c) {
    c->out[0] = call_pool(c, build_channels_first(c->b, c->in[0]), POOL_MAX);
}

static void fused_gemm(OnnxCall *c) {
    Reals alphas = attr_reals(c, "activation_alpha"), betas = attr_reals(c, "activation_beta");
    betas = betas.count ? betas : attr_reals(c, "activation_gamma");
    c->out[0] = activated(c, call_gemm(c), &alphas, &betas);
}

static Value *transposed(const OnnxCall *c, Value *x, const char *batch_flag, const char *matrix_flag) {
    x = attr_int(c, batch_flag, 0) ? build_move_axis(c->b, x, 0, -2) : x;
    return attr_int(c, matrix_flag, 0) && rank_of(x) > 1 ? build_swap_axes(c->b, x, -1, -2) : x;
}

static void fused_matmul(OnnxCall *c) {
    Value *y = build_matmul(c->b, transposed(c, c->in[0], "transBatchA", "transA"),
                            transposed(c, c->in[1], "transBatchB", "transB"));
    c->out[0] = build_scaled(c->b, y, attr_real(c, "alpha", 1));
}

static void distances(OnnxCall *c) {
    Builder *b = c->b;
    Value *gaps = build_sub(b, build_unsqueeze(b, c->in[0], 1), c->in[1]);
    Value *squares = build_reduce(b, REDUCE_SUM, build_unary(b, MAP_SQUARE, gaps), axis_range(2, 3), false);
    c->out[0] =
        attr_choice(c, "metric", 0, CHOICES("sqeuclidean", "euclidean")) ? build_unary(b, MAP_SQRT, squares) : squares;
}

static const OnnxOperator operators[] = {
    {"BiasAdd", bias_add, 3, 0, ANY_DEVICE, ""},
    {"BiasGelu", biased_gelu, 2, MAP_GELU, ANY_DEVICE, ""},
    {"BiasSplitGelu", split_gelu, 2, 0, ANY_DEVICE, ""},
    {"CDist", distances, 2, 0, ANY_DEVICE, "metric"},
    {"EmbedLayerNormalization", embed_and_norm, 1, 0, ANY_DEVICE, "epsilon mask_index_type"},
    {"FastGelu", biased_gelu, 1, MAP_GELU_TANH, ANY_DEVICE, ""},
    {"FusedConv", fused_conv, 2, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "activation activation_params group"},
    {"FusedGemm", fused_gemm, 2, 0, ANY_DEVICE,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"FusedMatMul", fused_matmul, 2, 0, ANY_DEVICE, "alpha transA transB transBatchA transBatchB"},
    {"Gelu", biased_gelu, 1, MAP_GELU, ANY_DEVICE, ""},
    {"GemmFastGelu", gemm_gelu, 2, 0, ANY_DEVICE, ""},
    {"GroupNorm", group_norm, 3, 0, ANY_DEVICE, "activation channels_last epsilon groups"},
    {"NhwcConv", channels_last_conv, 2, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "group"},
    {"NhwcMaxPool", channels_last_max_pool, 1, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "ceil_mode"},
    {"QuickGelu", quick_gelu, 1, 0, ANY_DEVICE, "alpha"},
    {"ScaledSiLU", scaled_silu, 1, 0, ANY_DEVICE, "alpha"},
    {"SkipGroupNorm", group_norm, 4, 0, ANY_DEVICE, "activation channels_last epsilon groups"},
    {"SkipLayerNormalization", skip_norm, 3, false, ANY_DEVICE, "epsilon"},
    {"SkipSimplifiedLayerNormalization", skip_norm, 3, true, ANY_DEVICE, "epsilon"},
    {"TransposeMatMul", fused_matmul, 2, 0, ANY_DEVICE, "alpha transA transB"},
};

const OnnxOperatorSet onnx_fused = OPERATOR_SET(CONTRIBUTED, operators);
