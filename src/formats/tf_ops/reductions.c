#include "formats/tf_ops/call.h"

static void reduce(TfCall *c) {
    Value *x = c->in[0];
    int64_t bits = rank_of(x) ? tf_demand_axis_bits(c, c->in[1], rank_of(x)) : 0;
    c->out[0] = bits ? build_reduce(c->b, (ReduceFunction)c->mode, x, bits, tf_int(c, "keep_dims", 0)) : x;
}

static void arg_extreme(TfCall *c) {
    int axis = tf_demand_axis(c, c->in[1], rank_of(c->in[0]));
    Value *positions = build_reduce(c->b, (ReduceFunction)c->mode, c->in[0], axis_range(axis, axis + 1), false);
    c->out[0] = build_cast(c->b, positions, tf_type(c, "output_type", FR_I64));
}

static void cumulate(TfCall *c) {
    CumulateAttrs attrs = {.function = (ReduceFunction)c->mode,
                           .axis = tf_demand_axis(c, c->in[1], rank_of(c->in[0])),
                           .exclusive = tf_int(c, "exclusive", 0),
                           .reverse = tf_int(c, "reverse", 0)};
    c->out[0] = BUILD(c->b, &op_cumulate, &attrs, c->in[0]);
}

static void top_k(TfCall *c) {
    TopKAttrs attrs = {.axis = build_axis(c->b, -1, rank_of(c->in[0])),
                       .k = c->in[1] ? build_read_dim(c->b, c->in[1]) : DIM(tf_int(c, "k", 1)),
                       .largest = true};
    Value *const *best = builder_node(c->b, tf_int(c, "sorted", true) ? &op_top_k : &op_top_k_heap, &attrs, 1, c->in);
    if (!best)
        return;
    c->out[0] = best[0];
    c->out[1] = build_cast(c->b, best[1], tf_type(c, "index_type", FR_I32));
}

static void l2_loss(TfCall *c) {
    Value *squares = build_flat(c->b, build_unary(c->b, MAP_SQUARE, c->in[0]));
    c->out[0] = build_scaled(c->b, build_reduce(c->b, REDUCE_SUM, squares, 1, false), 0.5);
}

const TfOperator tf_reduction_ops[] = {
    TF_OP("All", reduce, 2, REDUCE_MIN),
    TF_OP("Any", reduce, 2, REDUCE_MAX),
    TF_OP("ArgMax", arg_extreme, 2, REDUCE_ARGMAX),
    TF_OP("ArgMin", arg_extreme, 2, REDUCE_ARGMIN),
    TF_OP("Cumprod", cumulate, 2, REDUCE_PRODUCT),
    TF_OP("Cumsum", cumulate, 2, REDUCE_SUM, TF_LINEAR),
    TF_OP("L2Loss", l2_loss, 1),
    TF_OP("Max", reduce, 2, REDUCE_MAX),
    TF_OP("Mean", reduce, 2, REDUCE_MEAN, TF_LINEAR),
    TF_OP("Min", reduce, 2, REDUCE_MIN),
    TF_OP("Prod", reduce, 2, REDUCE_PRODUCT),
    TF_OP("Sum", reduce, 2, REDUCE_SUM, TF_LINEAR),
    TF_OP("TopK", top_k, 1, .outputs = "values indices"),
    TF_OP("TopKV2", top_k, 2, .outputs = "values indices"),
    {0},
};
