/* Gathers, scatters and searches. */
#include "formats/tf_ops/indexing.h"

Value *tf_build_indices(Builder *b, Value *indices) {
    return type_of(indices) == FR_I64 ? indices : build_cast(b, indices, FR_I32);
}

Value *tf_build_gather(Builder *b, Value *x, Value *indices, int axis, int batch_axes) {
    indices = tf_build_indices(b, indices);
    if (batch_axes == 0)
        return build_gather(b, x, indices, axis);
    if (!BUILDER_CHECK(b, batch_axes <= axis, "batch_dims must not exceed the axis"))
        return NULL;
    Value *y = BUILD(b, &op_gather_nd, &(GatherNdAttrs){batch_axes}, build_move_axis(b, x, axis, batch_axes),
                     build_unsqueeze(b, indices, -1));
    for (int i = 0; i < axis - batch_axes; i++)
        y = build_move_axis(b, y, rank_of(indices) + i, batch_axes + i);
    return y;
}

Value *tf_build_scatter_rows(Builder *b, Value *x, Value *indices, Value *rows, ScatterMode mode) {
    Value *positions = build_unsqueeze(b, tf_build_indices(b, indices), -1);
    return BUILD(b, &op_scatter_nd, &(ScatterAttrs){.mode = mode}, x, positions, rows);
}

Value *tf_build_top_places(Builder *b, Value *x, Dim count, bool largest) {
    Value *const *top = builder_node(b, &op_top_k, &(TopKAttrs){rank_of(x) - 1, count, largest}, 1, &x);
    return top ? top[1] : NULL;
}

Value *tf_build_true_positions(Builder *b, Value *mask) {
    return build_flat(b, BUILD(b, &op_nonzero, NULL, build_flat(b, mask)));
}

Shape tf_shape_of_rows(Builder *b, Dim rows, const Value *like, int first_axis) {
    Shape shape = {1, {rows}};
    for (int axis = first_axis; axis < rank_of(like); axis++)
        shape_push(b, &shape, extent_of(like, axis));
    return shape;
}

static void gather(TfCall *c) {
    int rank = rank_of(c->in[0]), index_rank = rank_of(c->in[1]);
    int axis = c->in[2] ? tf_demand_axis(c, c->in[2], rank) : tf_axis(c, "axis", 0, rank);
    int64_t batch_axes = tf_int(c, "batch_dims", 0);
    batch_axes = build_axis(c->b, batch_axes < 0 ? batch_axes + index_rank : batch_axes, index_rank + 1);
    c->out[0] = tf_build_gather(c->b, c->in[0], c->in[1], axis, (int)batch_axes);
}

static void gather_nd(TfCall *c) {
    c->out[0] = BUILD(c->b, &op_gather_nd, &(GatherNdAttrs){0}, c->in[0], tf_build_indices(c->b, c->in[1]));
}

static void scatter_into_zeros(TfCall *c) {
    Shape shape = build_read_shape(c->b, c->in[2]);
    Value *zeros = build_full(c->b, type_of(c->in[1]), &shape, 0);
    ScatterAttrs attrs = {.mode = type_of(zeros) == FR_BOOL ? SCATTER_MAX : SCATTER_ADD};
    c->out[0] = BUILD(c->b, &op_scatter_nd, &attrs, zeros, tf_build_indices(c->b, c->in[0]), c->in[1]);
}

static void scatter(TfCall *c) {
    ScatterAttrs attrs = {.mode = (ScatterMode)c->mode};
    c->out[0] = BUILD(c->b, &op_scatter_nd, &attrs, c->in[0], tf_build_indices(c->b, c->in[1]), c->in[2]);
}

static void scatter_subtract(TfCall *c) {
    c->in[2] = build_unary(c->b, MAP_NEG, c->in[2]);
    scatter(c);
}

static void sparse_to_dense(TfCall *c) {
    Builder *b = c->b;
    Shape shape = build_read_shape(b, c->in[1]);
    Value *positions = rank_of(c->in[0]) < 2 ? build_unsqueeze(b, build_flat(b, c->in[0]), 1) : c->in[0];
    c->out[0] = BUILD(b, &op_scatter_nd, &(ScatterAttrs){0}, build_broadcast(b, build_scalar(b, c->in[3]), &shape),
                      tf_build_indices(b, positions), build_broadcast(b, c->in[2], SHAPE(extent_of(positions, 0))));
}

/* The update is moved back where it would overhang. */
static void dynamic_update_slice(TfCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *update = c->in[1], *starts = build_cast(b, c->in[2], FR_I64);
    if (!check_rank(b, update, rank_of(x), "the update"))
        return;
    Value *places = build_integer(b, FR_I64, 0);
    for (int axis = 0; axis < rank_of(x); axis++) {
        Value *room = build_dim(b, FR_I64, dim_sub(extent_of(x, axis), extent_of(update, axis)));
        Value *start = build_clamp(b, build_index(b, starts, 0, DIM(axis)), build_like(b, room, 0), room);
        Value *along = build_add(b, build_positions(b, FR_I64, extent_of(update, axis)), start);
        places = build_add(b, build_mul(b, places, build_dim(b, FR_I64, extent_of(x, axis))),
                           build_along(b, along, axis, rank_of(x)));
    }
    Value *updated = tf_build_scatter_rows(b, build_flat(b, x), build_flat(b, build_broadcast_like(b, places, update)),
                                           build_flat(b, update), SCATTER_REPLACE);
    c->out[0] = build_reshape_like(b, updated, x);
}

static void where(TfCall *c) {
    c->out[0] = BUILD(c->b, &op_nonzero, NULL, c->in[0]);
}

static void invert_permutation(TfCall *c) {
    Value *positions = build_positions(c->b, type_of(c->in[0]), count_of(c->in[0]));
    c->out[0] = tf_build_scatter_rows(c->b, positions, c->in[0], positions, SCATTER_REPLACE);
}

static void list_difference(TfCall *c) {
    Builder *b = c->b;
    Value *differs = build_binary(b, MAP_NOT_EQUAL, build_unsqueeze(b, c->in[0], 1), c->in[1]);
    Value *kept = tf_build_true_positions(b, build_reduce_axis(b, REDUCE_MIN, differs, 1));
    c->out[0] = build_gather(b, c->in[0], kept, 0);
    c->out[1] = build_cast(b, kept, tf_type(c, "out_idx", FR_I32));
}

static void unique(TfCall *c) {
    Builder *b = c->b;
    Value *const *found = builder_node(b, &op_unique, &(UniqueAttrs){0}, VALUE_LIST(build_unsqueeze(b, c->in[0], 1)));
    for (int i = 0; found && i < 3; i++)
        c->out[i] = i ? build_cast(b, found[i], tf_type(c, "out_idx", FR_I32)) : build_gather(b, c->in[0], found[0], 0);
}

/* Counts the bounds below each value; with `variant`, those equal to it too. */
static void search_sorted(TfCall *c) {
    Builder *b = c->b;
    Value *below = build_binary(b, c->mode ? MAP_LESS_EQUAL : MAP_LESS, build_unsqueeze(b, c->in[0], 1),
                                build_unsqueeze(b, c->in[1], 2));
    c->out[0] = build_reduce(b, REDUCE_SUM, build_cast(b, below, tf_type(c, "out_type", FR_I32)), 1 << 2, false);
}

const TfOperator tf_indexing_ops[] = {
    TF_OP("Gather", gather, 2, .flags = TF_LINEAR),
    TF_OP("GatherNd", gather_nd, 2, .flags = TF_LINEAR),
    TF_OP("GatherV2", gather, 3, .flags = TF_LINEAR),
    TF_OP("InvertPermutation", invert_permutation, 1),
    TF_OP("ListDiff", list_difference, 2, .outputs = "out idx"),
    TF_OP("LowerBound", search_sorted, 2, false),
    TF_OP("ScatterNd", scatter_into_zeros, 3),
    TF_OP("SparseToDense", sparse_to_dense, 4),
    TF_OP("TensorScatterAdd", scatter, 3, SCATTER_ADD),
    TF_OP("TensorScatterMax", scatter, 3, SCATTER_MAX),
    TF_OP("TensorScatterMin", scatter, 3, SCATTER_MIN),
    TF_OP("TensorScatterSub", scatter_subtract, 3, SCATTER_ADD),
    TF_OP("TensorScatterUpdate", scatter, 3, SCATTER_REPLACE),
    TF_OP("Unique", unique, 1, .outputs = "y idx"),
    TF_OP("UniqueWithCounts", unique, 1, .outputs = "y idx count"),
    TF_OP("UpperBound", search_sorted, 2, true),
    TF_OP("Where", where, 1),
    TF_OP("XlaDynamicUpdateSlice", dynamic_update_slice, 3),
    {0},
};
