/* Normalisations and softmax. */
#include "formats/layers/indexing.h"
#include "formats/layers/layers.h"
#include "formats/onnx/operators.h"

static double epsilon(const OnnxCall *c) {
    return attr_real(c, "epsilon", 1e-5F);
}

static Value *blend(Builder *b, Value *running, Value *current, double momentum) {
    return build_add(b, build_scaled(b, running, momentum),
                     build_scaled(b, build_cast(b, current, type_of(running)), 1 - momentum));
}

static void batch_norm(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *mean = c->in[3], *variance = c->in[4];
    /* Without `spatial`, each place of an image has its own statistics. */
    if (rank_of(x) < 2 || !attr_int(c, "spatial", 1))
        x = rank_of(x) < 2 ? build_unsqueeze(b, x, 1) : build_merge_axes(b, x, 1, rank_of(x) - 1);
    if (c->version >= 14 ? attr_int(c, "training_mode", 0) : c->version >= 7 && call_wants(c, 1)) {
        int64_t axes = axis_range(0, rank_of(x)) & ~axis_range(1, 2);
        Value *wide = build_widened(b, x), *centre = build_reduce(b, REDUCE_MEAN, wide, axes, true);
        c->out[3] = mean = build_flat(b, centre);
        c->out[4] = variance = build_flat(b, build_variance(b, wide, centre, axes));
        c->out[1] = blend(b, c->in[3], mean, attr_real(c, "momentum", 0.9F));
        c->out[2] = blend(b, c->in[4], variance, attr_real(c, "momentum", 0.9F));
    }
    Value *y = build_batch_norm(b, x, 1, build_flat(b, mean), build_flat(b, variance), build_flat(b, c->in[1]),
                                build_flat(b, c->in[2]), epsilon(c));
    c->out[0] = build_reshape_like(b, y, c->in[0]);
}

static Value *per_channel(Builder *b, Value *y, Value *gain, Value *bias) {
    int rank = rank_of(y);
    return build_add(b, build_mul(b, y, build_along(b, gain, 1, rank)), build_along(b, bias, 1, rank));
}

static void instance_norm(OnnxCall *c) {
    c->out[0] = per_channel(c->b, build_norm(c->b, c->in[0], 2, epsilon(c), false), c->in[1], c->in[2]);
}

static void group_norm(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    Dim groups = DIM(attr_count(c, "num_groups", 0));
    Value *y = build_group_norm(b, x, groups, epsilon(c));
    /* Version 18 gives a gain and bias for each group, and later ones for each channel. */
    if (c->version < 21 && dim_same(extent_of(c->in[1], 0), groups))
        y = build_split_axis(b, y, 1, groups, dim_div(extent_of(x, 1), groups));
    c->out[0] = build_reshape_like(b, per_channel(b, y, c->in[1], c->in[2]), x);
}

static void layer_norm(OnnxCall *c) {
    Builder *b = c->b;
    bool rms = c->mode;
    Value *x = c->in[0];
    int axis = attr_axis(c, "axis", -1, rank_of(x));
    Value *y = build_cast(b, build_norm(b, x, axis, epsilon(c), rms), type_of(c->in[1]));
    c->out[0] = build_biased(b, build_mul(b, y, c->in[1]), c->in[2]);
    if (!call_wants(c, 1) && !call_wants(c, 2))
        return;
    int64_t axes = axis_range(axis, rank_of(x));
    Value *stashed = build_cast(b, x, attr_type(c, "stash_type", FR_F32));
    c->out[1] = rms ? build_like(b, stashed, 0) : build_reduce(b, REDUCE_MEAN, stashed, axes, true);
    Value *variance = build_variance(b, stashed, c->out[1], axes);
    c->out[rms ? 1 : 2] = build_unary(b, MAP_RSQRT, build_with(b, MAP_ADD, variance, epsilon(c)));
}

static void mean_variance_norm(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_widened(b, c->in[0]), *given = attr_value(c, "axes");
    Ints listed = demand_axes(c, attr_ints(c, "axes").count ? given : NULL, rank_of(x));
    int64_t axes =
        given || attr_int(c, "across_channels", 0) ? axis_bits(&listed) : axis_bits(&listed) & ~axis_range(1, 2);
    Value *mean = build_reduce(b, REDUCE_MEAN, x, axes, true), *y = build_sub(b, x, mean);
    if (attr_int(c, "normalize_variance", 1)) {
        Value *deviation = build_unary(b, MAP_SQRT, build_variance(b, x, mean, axes));
        y = build_div(b, y, build_with(b, MAP_ADD, deviation, attr_real(c, "epsilon", 1e-9F)));
    }
    c->out[0] = build_cast(b, y, type_of(c->in[0]));
}

static void lp_norm(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_widened(b, c->in[0]);
    int64_t p = attr_int(c, "p", 2);
    BUILDER_CHECK(b, p == 1 || p == 2, "p must be 1 or 2");
    Value *terms = build_unary(b, p == 1 ? MAP_ABS : MAP_SQUARE, x);
    Value *length = build_reduce_axis(b, REDUCE_SUM, terms, attr_axis(c, "axis", -1, rank_of(x)));
    length = p == 1 ? length : build_unary(b, MAP_SQRT, length);
    length = build_select(b, build_with(b, MAP_EQUAL, length, 0), build_like(b, x, 1), length);
    c->out[0] = build_cast(b, build_div(b, x, length), type_of(c->in[0]));
}

static void local_response_norm(OnnxCall *c) {
    int64_t size = attr_count(c, "size", 0);
    c->out[0] = build_lrn(c->b, c->in[0], 1, (size - 1) / 2, size / 2, attr_real(c, "bias", 1),
                          attr_real(c, "alpha", 1e-4F) / (double)size, attr_real(c, "beta", 0.75));
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static Value *hardmax(Builder *b, Value *x, int axis) {
    Value *first = build_squeeze(b, build_reduce_axis(b, REDUCE_ARGMAX, x, axis), axis);
    return build_one_hot(b, first, extent_of(x, axis), axis, build_like(b, x, 1), build_like(b, x, 0));
}

static void softmax(OnnxCall *c) {
    Value *x = c->in[0];
    int axis = attr_axis(c, "axis", c->version < 13 && rank_of(x) > 1 ? 1 : -1, rank_of(x));
    if (c->version < 13)
        x = build_merge_axes(c->b, x, axis, rank_of(x) - axis);
    Value *y = c->mode == HARDMAX ? hardmax(c->b, x, axis) : build_softmax(c->b, x, axis, c->mode == LOG_SOFTMAX);
    c->out[0] = build_reshape_like(c->b, y, c->in[0]);
}

static const OnnxOperator operators[] = {
    {"BatchNormalization", batch_norm, 5, 0, ANY_DEVICE, "epsilon is_test momentum spatial training_mode"},
    {"GroupNormalization", group_norm, 3, 0, ANY_DEVICE, "epsilon num_groups stash_type"},
    {"Hardmax", softmax, 1, HARDMAX, ANY_DEVICE, "axis"},
    {"InstanceNormalization", instance_norm, 3, 0, ANY_DEVICE, "epsilon"},
    {"LRN", local_response_norm, 1, 0, ANY_DEVICE, "alpha beta bias size"},
    {"LayerNormalization", layer_norm, 2, false, ANY_DEVICE, "axis epsilon stash_type"},
    {"LogSoftmax", softmax, 1, LOG_SOFTMAX, ANY_DEVICE, "axis"},
    {"LpNormalization", lp_norm, 1, 0, ANY_DEVICE, "axis p"},
    {"MeanVarianceNormalization", mean_variance_norm, 1, 0, ANY_DEVICE,
     "across_channels axes epsilon normalize_variance"},
    {"RMSNormalization", layer_norm, 2, true, ANY_DEVICE, "axis epsilon stash_type"},
    {"SimplifiedLayerNormalization", layer_norm, 2, true, ANY_DEVICE, "axis epsilon stash_type"},
    {"Softmax", softmax, 1, SOFTMAX, ANY_DEVICE, "axis"},
};

const OnnxOperatorSet onnx_norms = OPERATOR_SET("", operators);
