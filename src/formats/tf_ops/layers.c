/* Biases, normalisations and softmax. */
#include "formats/layers/layers.h"

#include "formats/tf_ops/blocks.h"

static int channel_axis(const TfCall *c) {
    return tf_is_channels_first(c) && rank_of(c->in[0]) > 2 ? 1 : rank_of(c->in[0]) - 1;
}

static void bias_add(TfCall *c) {
    c->out[0] = build_add(c->b, c->in[0], build_along(c->b, c->in[1], channel_axis(c), rank_of(c->in[0])));
}

/* In training mode it uses the batch's own statistics, and gives the unbiased variance. */
static void batch_norm(TfCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *mean = c->in[3], *variance = c->in[4];
    int axis = build_axis(b, channel_axis(c), rank_of(x));
    c->out[1] = mean;
    c->out[2] = variance;
    if (tf_int(c, "is_training", true)) {
        int64_t others = axis_range(0, rank_of(x)) & ~axis_range(axis, axis + 1);
        Value *wide = build_widened(b, x), *centre = build_reduce(b, REDUCE_MEAN, wide, others, true);
        mean = build_flat(b, centre);
        variance = build_flat(b, build_variance(b, wide, centre, others));
        Value *count = build_cast(b, build_dim(b, FR_I64, dim_div(count_of(x), extent_of(x, axis))), type_of(wide));
        Value *correction = build_div(b, count, build_with(b, MAP_MAX, build_with(b, MAP_SUB, count, 1), 1));
        Value *batch[] = {mean, build_mul(b, variance, correction)};
        double share = tf_real(c, "exponential_avg_factor", 1);
        for (int i = 0; i < 2; i++)
            c->out[1 + i] = build_biased(b, build_scaled(b, batch[i], share),
                                         share == 1 ? NULL : build_scaled(b, c->in[3 + i], 1 - share));
    }
    c->out[0] = build_batch_norm(b, x, axis, mean, variance, c->in[1], c->in[2], tf_real(c, "epsilon", 1e-4));
}

static void global_batch_norm(TfCall *c) {
    Value *gain = tf_int(c, "scale_after_normalization", 0) ? c->in[4] : NULL;
    c->out[0] =
        build_batch_norm(c->b, c->in[0], -1, c->in[1], c->in[2], gain, c->in[3], tf_real(c, "variance_epsilon", 0));
}

static void local_response_norm(TfCall *c) {
    int64_t radius = tf_int(c, "depth_radius", 5);
    c->out[0] = build_lrn(c->b, c->in[0], -1, radius, radius, tf_real(c, "bias", 1), tf_real(c, "alpha", 1),
                          tf_real(c, "beta", 0.5));
}

static void softmax(TfCall *c) {
    c->out[0] = build_softmax(c->b, build_scaled(c->b, c->in[0], tf_real(c, "beta", 1)), -1, c->mode);
}

static void cross_entropy(TfCall *c) {
    Builder *b = c->b;
    Value *logs = build_softmax(b, c->in[0], -1, true), *labels = c->in[1];
    if (c->mode)
        labels = build_one_hot(b, labels, extent_of(logs, -1), -1, build_like(b, logs, 1), build_like(b, logs, 0));
    Value *terms =
        c->mode ? build_select(b, build_with(b, MAP_EQUAL, labels, 0), labels, logs) : build_mul(b, labels, logs);
    c->out[0] = build_unary(b, MAP_NEG, build_reduce(b, REDUCE_SUM, terms, 1 << 1, false));
    c->out[1] = build_sub(b, build_unary(b, MAP_EXP, logs), labels);
}

#define BATCH_NORM_OUTPUTS "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"

const TfOperator tf_layer_ops[] = {
    TF_OP("BatchNormWithGlobalNormalization", global_batch_norm, 5),
    TF_OP("BiasAdd", bias_add, 2),
    TF_OP("BiasAddV1", bias_add, 2),
    TF_OP("FusedBatchNorm", batch_norm, 5, .outputs = BATCH_NORM_OUTPUTS),
    TF_OP("FusedBatchNormV2", batch_norm, 5, .outputs = BATCH_NORM_OUTPUTS),
    TF_OP("FusedBatchNormV3", batch_norm, 5, .outputs = BATCH_NORM_OUTPUTS),
    TF_OP("LRN", local_response_norm, 1),
    TF_OP("LogSoftmax", softmax, 1, true),
    TF_OP("Softmax", softmax, 1, false),
    TF_OP("SoftmaxCrossEntropyWithLogits", cross_entropy, 2, false, .outputs = "loss backprop"),
    TF_OP("SparseSoftmaxCrossEntropyWithLogits", cross_entropy, 2, true, .outputs = "loss backprop"),
    {0},
};
