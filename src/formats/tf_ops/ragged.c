/* Ragged and sparse tensors. They have no value of their own: each operator takes and gives their parts. */
#include "formats/tf_ops/indexing.h"

enum { LIST_TEXTS = 2 };

static Value *running_sum(Builder *b, Value *x) {
    return BUILD(b, &op_cumulate, &(CumulateAttrs){.function = REDUCE_SUM}, x);
}

static Value *count_each(Builder *b, Value *ids, Dim count) {
    return tf_build_segments(b, build_broadcast_like(b, build_like(b, ids, 1), ids), ids, count, SCATTER_ADD);
}

static Value *splits_of_lengths(Builder *b, Value *lengths) {
    return build_pad_axis(b, running_sum(b, lengths), 0, DIM(1), DIM(0), NULL);
}

/* Where each row starts, or with `ends` where it ends. */
static Value *bounds(Builder *b, Value *splits, bool ends) {
    return build_slice(b, splits, 0, DIM(ends), dim_sub(extent_of(splits, 0), DIM(1)), 1);
}

static Value *row_of_each(Builder *b, Value *splits, Dim values) {
    Value *endings = count_each(b, bounds(b, splits, true), dim_add(values, DIM(1)));
    return running_sum(b, build_slice(b, endings, 0, DIM(0), values, 1));
}

/* `x` cut or filled to `extent` along its first axis, for each of the `starts`. */
static Value *rows_from(Builder *b, Value *x, Value *starts, Value *ends, Dim extent, Value *fill) {
    Value *places = build_add(b, build_unsqueeze(b, starts, 1), build_positions(b, FR_I64, extent));
    Value *is_value = build_binary(b, MAP_LESS, places, build_unsqueeze(b, ends, 1));
    Shape filler = tf_shape_of_rows(b, DIM(1), x, 1);
    return build_gather(b, build_concat(b, 0, VALUE_LIST(x, build_broadcast(b, fill, &filler))),
                        build_select(b, is_value, places, build_dim(b, FR_I64, extent_of(x, 0))), 0);
}

/* The splits of each level, outermost first, from whichever form it is given in. Returns their number. */
static int read_levels(const TfCall *c, Value **splits) {
    Builder *b = c->b;
    int levels = 0, input = 3;
    Dim rows = DIM(0);
    ProtoReader r = proto_open(tf_attr(c->attrs, "row_partition_types")->list, b->error);
    while (proto_next(&r) && r.number == LIST_TEXTS) {
        if (!BUILDER_CHECK(b, input < c->input_count && levels < FR_MAX_RANK,
                           "its partitions do not match their types"))
            return 0;
        Bytes kind = proto_bytes(&r);
        Value *given = build_cast(b, c->in[input++], FR_I64);
        if (bytes_are(kind, "FIRST_DIM_SIZE")) {
            rows = build_read_dim(b, given);
        } else if (bytes_are(kind, "VALUE_ROWIDS")) {
            splits[levels++] = splits_of_lengths(b, count_each(b, given, rows));
            rows = extent_of(given, 0);
        } else {
            splits[levels++] = given;
            rows = build_read_dim(b, build_index(b, given, 0, dim_sub(extent_of(given, 0), DIM(1))));
        }
    }
    return levels;
}

static Dim asked_or(const Shape *asked, int axis, Dim natural) {
    return axis < asked->rank ? dim_select(dim_less(asked->at[axis], DIM(0)), natural, asked->at[axis]) : natural;
}

static void ragged_to_dense(TfCall *c) {
    enum { ASKED, VALUES, FILL };
    Builder *b = c->b;
    Value *splits[FR_MAX_RANK], *x = c->in[VALUES];
    int levels = read_levels(c, splits);
    Shape asked = rank_of(c->in[ASKED]) ? build_read_shape(b, c->in[ASKED]) : (Shape){0};
    if (!BUILDER_CHECK(b, levels, "it has no partitions"))
        return;
    for (int axis = 1; axis < rank_of(x); axis++)
        builder_require_equal(b, asked_or(&asked, levels + axis, extent_of(x, axis)), extent_of(x, axis),
                              "the shape must keep the values' own extents");
    for (int level = levels - 1; level >= 0; level--) {
        Value *starts = bounds(b, splits[level], false), *ends = bounds(b, splits[level], true);
        Dim longest = tf_largest(b, build_sub(b, ends, starts), 0);
        x = rows_from(b, x, starts, ends, asked_or(&asked, level + 1, longest), c->in[FILL]);
    }
    Value *end = build_dims(b, FR_I64, 1, (Dim[]){extent_of(x, 0)}), *start = build_integers(b, 1, (int64_t[]){0});
    Dim rows = asked_or(&asked, 0, extent_of(x, 0));
    c->out[0] =
        dim_same(rows, extent_of(x, 0)) ? x : build_squeeze(b, rows_from(b, x, start, end, rows, c->in[FILL]), 0);
}

static void ragged_range(TfCall *c) {
    Builder *b = c->b;
    Value *wide = build_cast(b, build_sub(b, c->in[1], c->in[0]), FR_F64);
    Value *lengths = build_unary(b, MAP_CEIL, build_div(b, wide, build_cast(b, c->in[2], FR_F64)));
    lengths = build_flat(b, build_cast(b, build_unary(b, MAP_RELU, lengths), FR_I64));
    Value *splits = splits_of_lengths(b, lengths);
    Dim total = tf_largest(b, splits, 0);
    Value *rows = row_of_each(b, splits, total);
    Value *steps = build_sub(b, build_positions(b, FR_I64, total), build_gather(b, splits, rows, 0));
    Value *starts = build_gather(b, build_broadcast_like(b, c->in[0], lengths), rows, 0);
    Value *deltas = build_gather(b, build_broadcast_like(b, c->in[2], lengths), rows, 0);
    c->out[0] = build_cast(b, splits, tf_type(c, "Tsplits", FR_I64));
    c->out[1] = build_add(b, starts, build_mul(b, build_cast(b, steps, type_of(starts)), deltas));
}

static void sparse_matmul(TfCall *c) {
    Builder *b = c->b;
    int row_axis = tf_int(c, "adjoint_a", 0) != 0;
    Value *dense = tf_int(c, "adjoint_b", 0) ? build_swap_axes(b, c->in[3], 0, 1) : c->in[3];
    Value *terms = build_mul(b, build_gather(b, dense, build_index(b, c->in[0], 1, DIM(1 - row_axis)), 0),
                             build_unsqueeze(b, c->in[1], 1));
    Dim rows = build_read_dim(b, build_index(b, c->in[2], 0, DIM(row_axis)));
    c->out[0] = tf_build_segments(b, terms, build_index(b, c->in[0], 1, DIM(row_axis)), rows, SCATTER_ADD);
}

static void sparse_add(TfCall *c) {
    c->out[0] = BUILD(c->b, &op_scatter_nd, &(ScatterAttrs){.mode = SCATTER_ADD}, c->in[3], c->in[0], c->in[1]);
}

static Value *strides_of(Builder *b, Value *shape) {
    CumulateAttrs attrs = {.function = REDUCE_PRODUCT, .exclusive = true, .reverse = true};
    return BUILD(b, &op_cumulate, &attrs, shape);
}

static void sparse_reshape(TfCall *c) {
    Builder *b = c->b;
    Value *asked = c->in[2], *given = build_unary(b, MAP_ABS, build_reduce_axis(b, REDUCE_PRODUCT, asked, 0));
    Value *rest = build_div(b, build_reduce_axis(b, REDUCE_PRODUCT, c->in[1], 0), build_with(b, MAP_MAX, given, 1));
    Value *shape = c->out[1] = build_select(b, build_with(b, MAP_LESS, asked, 0), rest, asked);
    Value *places = build_reduce_axis(b, REDUCE_SUM, build_mul(b, c->in[0], strides_of(b, c->in[1])), 1);
    c->out[0] = build_binary(b, MAP_MOD, build_div(b, places, strides_of(b, shape)), shape);
}

/* An entry is added for each empty row, and all are then put in the order of their rows. */
static void fill_empty_rows(TfCall *c) {
    Builder *b = c->b;
    Dim rows = build_read_dim(b, build_index(b, c->in[2], 0, DIM(0))), given = extent_of(c->in[0], 0);
    c->out[2] = build_with(b, MAP_EQUAL, count_each(b, build_index(b, c->in[0], 1, DIM(0)), rows), 0);
    Value *empty = tf_build_true_positions(b, c->out[2]);
    Value *added =
        build_pad_axis(b, build_unsqueeze(b, empty, 1), 1, DIM(0), dim_sub(extent_of(c->in[0], 1), DIM(1)), NULL);
    Value *indices = build_concat(b, 0, VALUE_LIST(c->in[0], added));
    Value *values = build_concat(b, 0, VALUE_LIST(c->in[1], build_broadcast_like(b, c->in[3], empty)));
    Value *order = tf_build_top_places(b, build_index(b, indices, 1, DIM(0)), extent_of(indices, 0), false);
    c->out[0] = build_gather(b, indices, order, 0);
    c->out[1] = build_gather(b, values, order, 0);
    Value *moved =
        tf_build_scatter_rows(b, order, order, build_positions(b, FR_I64, extent_of(order, 0)), SCATTER_REPLACE);
    c->out[3] = build_slice(b, moved, 0, DIM(0), given, 1);
}

const TfOperator tf_ragged_ops[] = {
    TF_OP("RaggedRange", ragged_range, 3, .outputs = "rt_nested_splits rt_dense_values"),
    TF_OP("RaggedTensorToTensor", ragged_to_dense, 4),
    TF_OP("SparseFillEmptyRows", fill_empty_rows, 4,
          .outputs = "output_indices output_values empty_row_indicator reverse_index_map"),
    TF_OP("SparseReshape", sparse_reshape, 3, .outputs = "output_indices output_shape"),
    TF_OP("SparseTensorDenseAdd", sparse_add, 4),
    TF_OP("SparseTensorDenseMatMul", sparse_matmul, 4),
    {0},
};
