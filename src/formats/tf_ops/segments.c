/* Operators that group rows by an id. */
#include "formats/tf_ops/indexing.h"

static double neutral_element(ScatterMode mode, fr_type type) {
    if (mode == SCATTER_MAX || mode == SCATTER_MIN)
        return mode == SCATTER_MAX ? type_lowest(type) : type_highest(type);
    return mode == SCATTER_MUL;
}

/* Rows with a negative id go to a further segment, which is dropped. */
static Value *reduce_segments(Builder *b, Value *data, Value *ids, Dim count, ScatterMode mode) {
    Shape shape = tf_shape_of_rows(b, dim_add(count, DIM(1)), data, rank_of(ids));
    Value *start = build_full(b, type_of(data), &shape, neutral_element(mode, type_of(data)));
    Value *targets = build_with(b, MAP_MAX, ids, -1);
    return build_slice(b, tf_build_scatter_rows(b, start, targets, data, mode), 0, DIM(0), count, 1);
}

static Dim count_past_largest(Builder *b, Value *ids) {
    Value *all = build_pad_axis(b, build_flat(b, ids), 0, DIM(1), DIM(0), build_like(b, ids, -1));
    return dim_add(build_read_dim(b, build_reduce_axis(b, REDUCE_MAX, all, 0)), DIM(1));
}

static void unsorted_segments(TfCall *c) {
    c->out[0] = reduce_segments(c->b, c->in[0], c->in[1], build_read_dim(c->b, c->in[2]), (ScatterMode)c->mode);
}

static Value *segment_sizes(const TfCall *c, const Value *reduced) {
    Value *ones = build_broadcast_like(c->b, build_like(c->b, reduced, 1), c->in[1]);
    return build_along(c->b, reduce_segments(c->b, ones, c->in[1], extent_of(reduced, 0), SCATTER_ADD), 0,
                       rank_of(reduced));
}

/* Here the extreme of an empty segment is zero. */
static void sorted_segments(TfCall *c) {
    Builder *b = c->b;
    Value *y = reduce_segments(b, c->in[0], c->in[1], count_past_largest(b, c->in[1]), (ScatterMode)c->mode);
    if (c->mode == SCATTER_MAX || c->mode == SCATTER_MIN)
        y = build_select(b, build_with(b, MAP_EQUAL, segment_sizes(c, y), 0), build_like(b, y, 0), y);
    c->out[0] = y;
}

static void segment_mean(TfCall *c) {
    sorted_segments(c);
    c->out[0] = build_div(c->b, c->out[0], build_with(c->b, MAP_MAX, segment_sizes(c, c->out[0]), 1));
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
    TF_OP("DynamicPartition", partition, 2),
    TF_OP("DynamicStitch", stitch, 2),
    TF_OP("ParallelDynamicStitch", stitch, 2),
    TF_OP("SegmentMax", sorted_segments, 2, SCATTER_MAX),
    TF_OP("SegmentMean", segment_mean, 2, SCATTER_ADD),
    TF_OP("SegmentMin", sorted_segments, 2, SCATTER_MIN),
    TF_OP("SegmentProd", sorted_segments, 2, SCATTER_MUL),
    TF_OP("SegmentSum", sorted_segments, 2, SCATTER_ADD),
    TF_OP("UnsortedSegmentMax", unsorted_segments, 3, SCATTER_MAX),
    TF_OP("UnsortedSegmentMin", unsorted_segments, 3, SCATTER_MIN),
    TF_OP("UnsortedSegmentProd", unsorted_segments, 3, SCATTER_MUL),
    TF_OP("UnsortedSegmentSum", unsorted_segments, 3, SCATTER_ADD),
    {0},
};
