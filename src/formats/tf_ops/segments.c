/* Operators that group rows by an id. */
#include "formats/tf_ops/indexing.h"

static double neutral_element(ScatterMode mode, fr_type type) {
    if (mode == SCATTER_MAX || mode == SCATTER_MIN)
        return mode == SCATTER_MAX ? type_lowest(type) : type_highest(type);
    return mode == SCATTER_MUL;
}

/* Rows with a negative id go to a further segment, which is dropped. */
Value *tf_build_segments(Builder *b, Value *data, Value *ids, Dim count, ScatterMode mode) {
    Shape shape = tf_shape_of_rows(b, dim_add(count, DIM(1)), data, rank_of(ids));
    Value *start = build_full(b, type_of(data), &shape, neutral_element(mode, type_of(data)));
    Value *targets = build_with(b, MAP_MAX, ids, -1);
    return build_slice(b, tf_build_scatter_rows(b, start, targets, data, mode), 0, DIM(0), count, 1);
}

Dim tf_largest(Builder *b, Value *x, int64_t least) {
    Value *all = build_pad_axis(b, build_flat(b, x), 0, DIM(1), DIM(0), build_like(b, x, (double)least));
    return build_read_dim(b, build_reduce_axis(b, REDUCE_MAX, all, 0));
}

static Dim count_past_largest(Builder *b, Value *ids) {
    return dim_add(tf_largest(b, ids, -1), DIM(1));
}

static void unsorted_segments(TfCall *c) {
    c->out[0] = tf_build_segments(c->b, c->in[0], c->in[1], build_read_dim(c->b, c->in[2]), (ScatterMode)c->mode);
}

static Value *segment_sizes(const TfCall *c, const Value *reduced) {
    Value *ones = build_broadcast_like(c->b, build_like(c->b, reduced, 1), c->in[1]);
    return build_along(c->b, tf_build_segments(c->b, ones, c->in[1], extent_of(reduced, 0), SCATTER_ADD), 0,
                       rank_of(reduced));
}

/* Here the extreme of an empty segment is zero. */
static void sorted_segments(TfCall *c) {
    Builder *b = c->b;
    Value *y = tf_build_segments(b, c->in[0], c->in[1], count_past_largest(b, c->in[1]), (ScatterMode)c->mode);
    if (c->mode == SCATTER_MAX || c->mode == SCATTER_MIN)
        y = build_select(b, build_with(b, MAP_EQUAL, segment_sizes(c, y), 0), build_like(b, y, 0), y);
    c->out[0] = y;
}

static void segment_mean(TfCall *c) {
    sorted_segments(c);
    c->out[0] = build_div(c->b, c->out[0], build_with(c->b, MAP_MAX, segment_sizes(c, c->out[0]), 1));
}

typedef enum Divisor { BY_NOTHING, BY_SIZE, BY_ROOT_OF_SIZE } Divisor;

/* Segments of the rows that a list of indices picks, as an embedding bag has them. */
static void sparse_segments(TfCall *c) {
    Builder *b = c->b;
    Dim count = c->in[3] ? build_read_dim(b, c->in[3]) : count_past_largest(b, c->in[2]);
    Value *rows = build_gather(b, c->in[0], c->in[1], 0);
    c->in[1] = c->in[2];
    c->out[0] = tf_build_segments(b, rows, c->in[1], count, SCATTER_ADD);
    if (c->mode == BY_NOTHING)
        return;
    Value *sizes = build_with(b, MAP_MAX, segment_sizes(c, c->out[0]), 1);
    c->out[0] = build_div(b, c->out[0], c->mode == BY_SIZE ? sizes : build_unary(b, MAP_SQRT, sizes));
}

/* For a vector, or for each row of a matrix. Values from `size` on are not counted, and no weights stand for ones. */
static void bincount(TfCall *c) {
    Builder *b = c->b;
    bool is_binary = tf_int(c, "binary_output", 0), by_row = c->mode && rank_of(c->in[0]) == 2;
    Value *ids = build_cast(b, by_row ? c->in[0] : build_unsqueeze(b, build_flat(b, c->in[0]), 0), FR_I64);
    Dim size = build_read_dim(b, c->in[1]), rows = extent_of(ids, 0);
    Value *weights = is_binary || dim_is(count_of(c->in[2]), 0)
                         ? build_broadcast_like(b, build_like(b, c->in[2], 1), ids)
                         : build_reshape_like(b, c->in[2], ids);
    Value *bins = build_full(b, type_of(weights), SHAPE(rows, dim_add(size, DIM(1))), 0);
    ids = build_binary(b, MAP_MIN, ids, build_dim(b, FR_I64, size));
    ScatterAttrs attrs = {.axis = 1, .mode = is_binary ? SCATTER_MAX : SCATTER_ADD};
    bins = BUILD(b, &op_scatter_elements, &attrs, bins, ids, weights);
    bins = build_slice(b, bins, 1, DIM(0), size, 1);
    c->out[0] = by_row ? bins : build_squeeze(b, bins, 0);
}

/* As in TensorFlow, NaN lies past every boundary. */
static void bucketize(TfCall *c) {
    Builder *b = c->b;
    TfReals given = tf_attr(c->attrs, "boundaries")->reals;
    Tensor boundaries = tensor_over(FR_F32, 1, &given.count, (void *)given.at);
    fr_type type = type_of(c->in[0]) == FR_F64 ? FR_F64 : FR_F32;
    Value *is_below = build_binary(b, MAP_LESS, build_unsqueeze(b, build_cast(b, c->in[0], type), -1),
                                   build_cast(b, builder_tensor(b, &boundaries), type));
    c->out[0] = build_reduce(b, REDUCE_SUM, build_cast(b, build_unary(b, MAP_NOT, is_below), FR_I32),
                             INT64_C(1) << rank_of(c->in[0]), false);
}

static void partition(TfCall *c) {
    Builder *b = c->b;
    Value *rows = build_merge_axes(b, c->in[0], 0, rank_of(c->in[1]));
    if (!tf_reserve_outputs(c, tf_int(c, "num_partitions", 0)))
        return;
    for (int i = 0; i < c->output_count; i++)
        c->out[i] = build_gather(b, rows, tf_build_true_positions(b, build_with(b, MAP_EQUAL, c->in[1], i)), 0);
}

static void stitch(TfCall *c) {
    Builder *b = c->b;
    int count = c->input_count / 2;
    for (int i = 0; i < count; i++) {
        c->in[count + i] = build_merge_axes(b, c->in[count + i], 0, rank_of(c->in[i]));
        c->in[i] = build_flat(b, c->in[i]);
    }
    Value *ids = build_concat(b, 0, count, c->in), *rows = build_concat(b, 0, count, c->in + count);
    Shape shape = tf_shape_of_rows(b, count_past_largest(b, ids), rows, 1);
    c->out[0] = tf_build_scatter_rows(b, build_full(b, type_of(rows), &shape, 0), ids, rows, SCATTER_REPLACE);
}

const TfOperator tf_segment_ops[] = {
    TF_OP("Bincount", bincount, 3, false),
    TF_OP("Bucketize", bucketize, 1),
    TF_OP("DenseBincount", bincount, 3, true),
    TF_OP("DynamicPartition", partition, 2),
    TF_OP("DynamicStitch", stitch, 2),
    TF_OP("ParallelDynamicStitch", stitch, 2),
    TF_OP("SegmentMax", sorted_segments, 2, SCATTER_MAX),
    TF_OP("SegmentMean", segment_mean, 2, SCATTER_ADD),
    TF_OP("SegmentMin", sorted_segments, 2, SCATTER_MIN),
    TF_OP("SegmentProd", sorted_segments, 2, SCATTER_MUL),
    TF_OP("SegmentSum", sorted_segments, 2, SCATTER_ADD),
    TF_OP("SparseSegmentMean", sparse_segments, 3, BY_SIZE),
    TF_OP("SparseSegmentMeanWithNumSegments", sparse_segments, 4, BY_SIZE),
    TF_OP("SparseSegmentSqrtN", sparse_segments, 3, BY_ROOT_OF_SIZE),
    TF_OP("SparseSegmentSqrtNWithNumSegments", sparse_segments, 4, BY_ROOT_OF_SIZE),
    TF_OP("SparseSegmentSum", sparse_segments, 3, BY_NOTHING),
    TF_OP("SparseSegmentSumWithNumSegments", sparse_segments, 4, BY_NOTHING),
    TF_OP("UnsortedSegmentMax", unsorted_segments, 3, SCATTER_MAX),
    TF_OP("UnsortedSegmentMin", unsorted_segments, 3, SCATTER_MIN),
    TF_OP("UnsortedSegmentProd", unsorted_segments, 3, SCATTER_MUL),
    TF_OP("UnsortedSegmentSum", unsorted_segments, 3, SCATTER_ADD),
    {0},
};
