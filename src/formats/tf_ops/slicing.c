/* Cutting tensors apart, joining and padding them. */
#include "formats/tf_ops/call.h"

typedef struct SliceSpec {
    int count;
    const Dim *begin, *end;
    const int64_t *steps;
    int64_t open_begin, open_end, ellipsis, new_axis, shrink; /* a bit for each entry */
    bool end_is_length;
} SliceSpec;

enum { MOST_SLICE_ENTRIES = 32 };

static bool read_slice_spec(const TfCall *c, SliceSpec *spec) {
    int begins = 0, ends = 0;
    TfIntegers steps = tf_demand_ints(c, c->in[3], "the strides");
    *spec = (SliceSpec){.count = steps.count,
                        .begin = build_read_dims(c->b, c->in[1], &begins),
                        .steps = steps.at,
                        .open_begin = tf_int(c, "begin_mask", 0),
                        .open_end = tf_int(c, "end_mask", 0),
                        .ellipsis = tf_int(c, "ellipsis_mask", 0),
                        .new_axis = tf_int(c, "new_axis_mask", 0),
                        .shrink = tf_int(c, "shrink_axis_mask", 0),
                        .end_is_length = tf_int(c, "offset", 0)};
    spec->end = build_read_dims(c->b, c->in[2], &ends);
    return BUILDER_CHECK(c->b, begins == steps.count && ends == steps.count && steps.count <= MOST_SLICE_ENTRIES,
                         "begin, end and strides must be short vectors of one length") &&
           BUILDER_CHECK(c->b, __builtin_popcountll((uint64_t)spec->ellipsis) <= 1, "it has more than one ellipsis");
}

static int axes_taken_after(const SliceSpec *spec, int entry) {
    int count = 0;
    for (int i = entry + 1; i < spec->count; i++)
        count += !(spec->new_axis >> i & 1);
    return count;
}

static Value *slice_by_entry(Builder *b, Value *x, int axis, const SliceSpec *spec, int i) {
    Dim first = DIM(spec->steps[i] > 0 ? 0 : INT64_MAX), last = DIM(spec->steps[i] > 0 ? INT64_MAX : INT64_MIN);
    Dim begin = spec->open_begin >> i & 1 ? first : spec->begin[i];
    Dim end = spec->end_is_length ? dim_add(spec->begin[i], spec->end[i]) : spec->end[i];
    return build_python_slice(b, x, axis, begin, spec->open_end >> i & 1 ? last : end, spec->steps[i]);
}

static void strided_slice(TfCall *c) {
    Builder *b = c->b;
    SliceSpec spec;
    if (!read_slice_spec(c, &spec))
        return;
    Value *x = c->in[0];
    for (int i = 0, axis = 0; i < spec.count && x; i++) {
        if (spec.ellipsis >> i & 1) {
            int resume = rank_of(x) - axes_taken_after(&spec, i);
            axis = BUILDER_CHECK(b, resume >= axis, "it has more indices than the tensor has axes") ? resume : axis;
        } else if (spec.new_axis >> i & 1) {
            x = build_unsqueeze(b, x, axis++);
        } else if (spec.shrink >> i & 1) {
            x = build_index(b, x, axis, dim_from_end(spec.begin[i], extent_of(x, axis)));
        } else {
            x = slice_by_entry(b, x, axis++, &spec, i);
        }
    }
    c->out[0] = x;
}

/* A size of -1 stands for `rest`. Arithmetic on extents is never meant so. */
static Dim size_or_rest(Dim size, Dim rest) {
    bool may_be_open = dim_is_constant(size) || dim_symbol(size) >= 0;
    return may_be_open ? dim_select(dim_equal(size, DIM(-1)), rest, size) : size;
}

static void slice(TfCall *c) {
    Shape begin = build_read_shape(c->b, c->in[1]), sizes = build_read_shape(c->b, c->in[2]);
    Value *x = c->in[0];
    BUILDER_CHECK(c->b, begin.rank == rank_of(x) && sizes.rank == begin.rank, "it needs a begin and a size per axis");
    for (int i = 0; i < begin.rank; i++)
        x = build_slice(c->b, x, i, begin.at[i], size_or_rest(sizes.at[i], dim_sub(extent_of(x, i), begin.at[i])), 1);
    c->out[0] = x;
}

static void split(TfCall *c) {
    Value *x = c->in[1];
    int axis = tf_demand_axis(c, c->in[0], rank_of(x));
    if (!tf_reserve_outputs(c, tf_int(c, "num_split", 0)) || !BUILDER_CHECK(c->b, c->output_count, "it has no parts"))
        return;
    Dim parts = DIM(c->output_count), size = dim_div(extent_of(x, axis), parts);
    builder_require_equal(c->b, dim_mul(size, parts), extent_of(x, axis), "the parts must divide the axis evenly");
    for (int i = 0; i < c->output_count; i++)
        c->out[i] = build_slice(c->b, x, axis, dim_mul(size, DIM(i)), size, 1);
}

static void split_by_sizes(TfCall *c) {
    int axis = tf_demand_axis(c, c->in[2], rank_of(c->in[0])), count = 0;
    const Dim *sizes = build_read_dims(c->b, c->in[1], &count);
    if (!tf_reserve_outputs(c, count))
        return;
    Dim extent = extent_of(c->in[0], axis), rest = extent, start = DIM(0);
    for (int i = 0; i < count; i++)
        rest = dim_sub(rest, size_or_rest(sizes[i], DIM(0)));
    for (int i = 0; i < count; i++) {
        c->out[i] = build_slice(c->b, c->in[0], axis, start, size_or_rest(sizes[i], rest), 1);
        start = dim_add(start, extent_of(c->out[i], axis));
    }
    builder_require_equal(c->b, start, extent, "the parts must add up to the axis");
}

static void unpack(TfCall *c) {
    int axis = tf_axis(c, "axis", 0, rank_of(c->in[0]));
    if (!tf_reserve_outputs(c, tf_int(c, "num", 0)))
        return;
    builder_require_equal(c->b, extent_of(c->in[0], axis), DIM(c->output_count), "each item must have an output");
    for (int i = 0; i < c->output_count; i++)
        c->out[i] = build_index(c->b, c->in[0], axis, DIM(i));
}

static void pack(TfCall *c) {
    c->out[0] = build_stack(c->b, tf_axis(c, "axis", 0, rank_of(c->in[0]) + 1), c->input_count, c->in);
}

enum { AXIS_IN_ATTRIBUTE, AXIS_FIRST, AXIS_LAST };

static void concat(TfCall *c) {
    Value **parts = c->in + (c->mode == AXIS_FIRST);
    int count = c->input_count - (c->mode != AXIS_IN_ATTRIBUTE), rank = rank_of(parts[0]);
    int axis = c->mode == AXIS_IN_ATTRIBUTE ? tf_axis(c, "axis", 0, rank)
                                            : tf_demand_axis(c, c->in[c->mode == AXIS_LAST ? count : 0], rank);
    c->out[0] = build_concat(c->b, axis, count, parts);
}

static void pad(TfCall *c) {
    Shape before, after;
    tf_read_pairs(c, c->in[1], &before, &after);
    bool symmetric = tf_text_is(c, "mode", "SYMMETRIC") || tf_int(c, "mode", 0);
    Value *fill = c->in[2] ? build_scalar(c->b, c->in[2]) : NULL;
    c->out[0] = build_pad_or_crop(c->b, c->in[0], &before, &after, symmetric ? PAD_SYMMETRIC : (PadMode)c->mode, fill);
}

static void reverse(TfCall *c) {
    int64_t bits = tf_demand_axis_bits(c, c->in[1], rank_of(c->in[0]));
    c->out[0] = c->in[0];
    for (int axis = 0; axis < rank_of(c->in[0]); axis++)
        if (bits >> axis & 1)
            c->out[0] = build_reverse(c->b, c->out[0], axis);
}

static void reverse_sequence(TfCall *c) {
    int rank = rank_of(c->in[0]);
    c->out[0] = build_reverse_sequences(c->b, c->in[0], c->in[1], tf_axis(c, "seq_dim", 0, rank),
                                        tf_axis(c, "batch_dim", 0, rank));
}

static void roll(TfCall *c) {
    Builder *b = c->b;
    int count = 0;
    const Dim *shifts = build_read_dims(b, c->in[1], &count);
    TfIntegers axes = tf_demand_ints(c, c->in[2], "the axes");
    Value *x = c->in[0];
    for (int i = 0; i < count && BUILDER_CHECK(b, count == axes.count, "it needs a shift for each axis"); i++) {
        int axis = build_axis(b, axes.at[i], rank_of(x));
        Dim extent = extent_of(x, axis), tail = dim_mod(shifts[i], dim_max(extent, DIM(1)));
        Dim head = dim_sub(extent, tail);
        x = build_concat(b, axis,
                         VALUE_LIST(build_slice(b, x, axis, head, tail, 1), build_slice(b, x, axis, DIM(0), head, 1)));
    }
    c->out[0] = x;
}

const TfOperator tf_slicing_ops[] = {
    TF_OP("Concat", concat, 2, AXIS_FIRST, TF_LINEAR),
    TF_OP("ConcatV2", concat, 2, AXIS_LAST, TF_LINEAR),
    TF_OP("MirrorPad", pad, 2, PAD_REFLECT, TF_LINEAR),
    TF_OP("Pack", pack, 1, .flags = TF_LINEAR),
    TF_OP("Pad", pad, 2, PAD_CONSTANT, TF_LINEAR),
    TF_OP("PadV2", pad, 3, PAD_CONSTANT, TF_LINEAR),
    TF_OP("ParallelConcat", concat, 1, AXIS_IN_ATTRIBUTE, TF_LINEAR),
    TF_OP("ReverseSequence", reverse_sequence, 2),
    TF_OP("ReverseV2", reverse, 2, .flags = TF_LINEAR),
    TF_OP("Roll", roll, 3, .flags = TF_LINEAR),
    TF_OP("Slice", slice, 3, .flags = TF_LINEAR),
    TF_OP("Split", split, 2, .flags = TF_LINEAR),
    TF_OP("SplitV", split_by_sizes, 3, .flags = TF_LINEAR),
    TF_OP("StridedSlice", strided_slice, 4, .flags = TF_LINEAR),
    TF_OP("Unpack", unpack, 1, .flags = TF_LINEAR),
    {0},
};
