/* Shapes, views and generated tensors. */
#include "formats/tf_ops/blocks.h"

static void shape(TfCall *c) {
    fr_type type = tf_type(c, "out_type", FR_I32);
    for (int i = 0; i < c->input_count && (i || tf_reserve_outputs(c, c->input_count)); i++)
        c->out[i] = build_shape_of(c->b, type, c->in[i]);
}

static void size(TfCall *c) {
    c->out[0] = build_dim(c->b, tf_type(c, "out_type", FR_I32), count_of(c->in[0]));
}

static void rank(TfCall *c) {
    c->out[0] = build_integer(c->b, FR_I32, rank_of(c->in[0]));
}

static void reshape(TfCall *c) {
    Shape wanted = build_read_shape(c->b, c->in[1]);
    c->out[0] = build_inferred_reshape(c->b, c->in[0], &wanted, false);
}

static void expand_dims(TfCall *c) {
    int axis = tf_demand_axis(c, c->in[1], rank_of(c->in[0]) + 1);
    c->out[0] = build_unsqueeze(c->b, c->in[0], axis);
    c->results[0].blocks = tf_blocks_unsqueezed(c, c->args[0].blocks, axis);
}

static int64_t squeezed_axes(const TfCall *c) {
    const Value *x = c->in[0];
    TfIntegers axes = tf_attr(c->attrs, "squeeze_dims")->integers;
    int64_t bits = 0;
    for (int i = 0; i < axes.count; i++)
        bits |= INT64_C(1) << build_axis(c->b, axes.at[i], rank_of(x));
    for (int axis = 0; axes.count <= 0 && axis < rank_of(x); axis++) {
        Dim is_one = dim_equal(extent_of(x, axis), DIM(1));
        bits |= (int64_t)lowering_decide_dim(c->b, is_one, "which axes have extent 1") << axis;
    }
    return bits;
}

static void squeeze(TfCall *c) {
    int64_t bits = squeezed_axes(c);
    c->results[0] = (TfValue){.tensor = c->in[0], .blocks = c->args[0].blocks};
    for (int axis = rank_of(c->in[0]) - 1; axis >= 0; axis--)
        if (bits >> axis & 1)
            c->results[0] = (TfValue){.tensor = build_squeeze(c->b, c->results[0].tensor, axis),
                                      .blocks = tf_blocks_squeezed(c, c->results[0].blocks, axis)};
}

static void transpose(TfCall *c) {
    TfIntegers given = tf_demand_ints(c, c->in[1], "the permutation");
    int order[FR_MAX_RANK] = {0}, axes = rank_of(c->in[0]);
    if (!BUILDER_CHECK(c->b, given.count == axes, "a permutation of %d axes for %d", given.count, axes))
        return;
    for (int i = 0; i < axes; i++)
        order[i] = build_axis(c->b, given.at[i], axes);
    c->out[0] = build_transpose(c->b, c->in[0], order);
}

static void broadcast_to(TfCall *c) {
    Shape wanted = build_read_shape(c->b, c->in[1]);
    c->out[0] = build_broadcast(c->b, c->in[0], &wanted);
}

static void broadcast_args(TfCall *c) {
    Shape x = build_read_shape(c->b, c->in[0]), y = build_read_shape(c->b, c->in[1]);
    if (!builder_failed(c->b) && builder_broadcast(c->b, &x, &y))
        c->out[0] = build_dims(c->b, type_of(c->in[0]), x.rank, x.at);
}

static void tile(TfCall *c) {
    Shape repeats = build_read_shape(c->b, c->in[1]);
    c->out[0] = build_tile(c->b, c->in[0], &repeats);
}

static void fill(TfCall *c) {
    Shape wanted = build_read_shape(c->b, c->in[0]);
    c->out[0] = build_broadcast(c->b, build_scalar(c->b, c->in[1]), &wanted);
}

static void filled_like(TfCall *c) {
    c->out[0] = build_broadcast_like(c->b, build_like(c->b, c->in[0], c->mode), c->in[0]);
}

static void range(TfCall *c) {
    Builder *b = c->b;
    c->out[0] = build_range(b, build_scalar(b, c->in[0]), build_scalar(b, c->in[1]), build_scalar(b, c->in[2]));
}

static void linear_space(TfCall *c) {
    Builder *b = c->b;
    fr_type type = type_of(c->in[0]);
    Dim count = build_read_dim(b, c->in[2]);
    Value *gaps = build_cast(b, build_dim(b, FR_I64, dim_max(dim_sub(count, DIM(1)), DIM(1))), type);
    Value *step = build_div(b, build_sub(b, c->in[1], c->in[0]), gaps);
    c->out[0] = build_add(b, build_mul(b, build_positions(b, type, count), step), c->in[0]);
}

static void one_hot(TfCall *c) {
    int axis = tf_axis(c, "axis", -1, rank_of(c->in[0]) + 1);
    c->out[0] = build_one_hot(c->b, c->in[0], build_read_dim(c->b, c->in[1]), axis, build_scalar(c->b, c->in[2]),
                              build_scalar(c->b, c->in[3]));
}

const TfOperator tf_shape_ops[] = {
    TF_OP("BroadcastArgs", broadcast_args, 2),
    TF_OP("BroadcastTo", broadcast_to, 2, .flags = TF_LINEAR),
    TF_OP("ExpandDims", expand_dims, 2, .flags = TF_LINEAR),
    TF_OP("Fill", fill, 2, .flags = TF_LINEAR),
    TF_OP("LinSpace", linear_space, 3),
    TF_OP("OneHot", one_hot, 4),
    TF_OP("OnesLike", filled_like, 1, 1),
    TF_OP("Range", range, 3),
    TF_OP("Rank", rank, 1, .flags = TF_ANY_VALUES),
    TF_OP("Reshape", reshape, 2, .flags = TF_LINEAR),
    TF_OP("Shape", shape, 1, .flags = TF_ANY_VALUES),
    TF_OP("ShapeN", shape, 1),
    TF_OP("Size", size, 1, .flags = TF_ANY_VALUES),
    TF_OP("Squeeze", squeeze, 1, .flags = TF_LINEAR),
    TF_OP("Tile", tile, 2, .flags = TF_LINEAR),
    TF_OP("Transpose", transpose, 2, .flags = TF_LINEAR),
    TF_OP("ZerosLike", filled_like, 1, 0, TF_LINEAR),
    {0},
};
