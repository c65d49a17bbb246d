/* Constants, shapes, and operators that rearrange a tensor. */
#include "base/arithmetic.h"
#include "formats/layers/indexing.h"
#include "formats/layers/windows.h"
#include "formats/onnx/operators.h"

static void constant(OnnxCall *c) {
    static const char *const names[] = {"value",       "sparse_value", "value_int",    "value_ints",
                                        "value_float", "value_floats", "value_string", "value_strings"};
    for (int i = 0; i < COUNT_OF(names) && !c->out[0]; i++)
        c->out[0] = attr_value(c, names[i]);
    BUILDER_CHECK(c->b, c->out[0], "it has no value");
}

static void constant_of_shape(OnnxCall *c) {
    Value *value = attr_value(c, "value");
    Shape shape = build_read_shape(c->b, c->in[0]);
    c->out[0] = build_broadcast(c->b, value ? build_scalar(c->b, value) : build_real(c->b, FR_F32, 0), &shape);
}

static void eye_like(OnnxCall *c) {
    Value *x = c->in[0], *diagonal = build_integer(c->b, FR_I64, attr_int(c, "k", 0));
    check_rank(c->b, x, 2, "the input");
    Value *mask = build_diagonal_mask(c->b, MAP_EQUAL, extent_of(x, 0), extent_of(x, 1), diagonal);
    c->out[0] = build_cast(c->b, mask, attr_type(c, "dtype", type_of(x)));
}

static void range(OnnxCall *c) {
    Builder *b = c->b;
    c->out[0] = build_range(b, build_scalar(b, c->in[0]), build_scalar(b, c->in[1]), build_scalar(b, c->in[2]));
}

static int64_t clamped_axis(int64_t axis, int rank) {
    return clamp_i64(axis < 0 ? axis + rank : axis, 0, rank);
}

static void shape(OnnxCall *c) {
    Shape all = shape_of(c->in[0]);
    int64_t start = clamped_axis(attr_int(c, "start", 0), all.rank);
    int64_t end = clamped_axis(attr_int(c, "end", all.rank), all.rank);
    c->out[0] = build_dims(c->b, FR_I64, (int)max_i64(end - start, 0), all.at + start);
}

static void size(OnnxCall *c) {
    c->out[0] = build_dim(c->b, FR_I64, count_of(c->in[0]));
}

static void reshape(OnnxCall *c) {
    Value *wanted = call_operand(c, 1, "shape");
    if (!BUILDER_CHECK(c->b, wanted, "the shape is missing"))
        return;
    Shape target = build_read_shape(c->b, wanted);
    c->out[0] = build_inferred_reshape(c->b, c->in[0], &target, !attr_int(c, "allowzero", 0));
}

static void flatten(OnnxCall *c) {
    Shape all = shape_of(c->in[0]);
    int axis = attr_int(c, "axis", 1) == all.rank ? all.rank : attr_axis(c, "axis", 1, all.rank);
    c->out[0] = build_reshape(c->b, c->in[0], SHAPE(shape_product(&all, 0, axis), shape_product(&all, axis, all.rank)));
}

/* Without axes, the result's rank depends on which extents are 1. */
static int64_t unit_axes(Builder *b, const Value *x) {
    int64_t bits = 0;
    for (int axis = 0; axis < rank_of(x); axis++) {
        Dim is_unit = dim_equal(extent_of(x, axis), DIM(1));
        if (lowering_decide_dim(b, is_unit, "whether an extent is 1"))
            bits |= INT64_C(1) << axis;
    }
    return bits;
}

static void squeeze(OnnxCall *c) {
    Value *x = c->in[0], *given = call_operand(c, 1, "axes");
    Ints axes = demand_axes(c, given, rank_of(x));
    int64_t bits = given && axes.count ? axis_bits(&axes) : unit_axes(c->b, x);
    for (int axis = rank_of(x) - 1; axis >= 0; axis--)
        if (bits >> axis & 1)
            x = build_squeeze(c->b, x, axis);
    c->out[0] = x;
}

static void unsqueeze(OnnxCall *c) {
    Value *x = c->in[0], *given = call_operand(c, 1, "axes");
    if (!BUILDER_CHECK(c->b, given, "the axes are missing"))
        return;
    Shape result = shape_of(x);
    for (int added = demand_ints(c, given, "the axes").count; added > 0 && shape_push(c->b, &result, DIM(1));)
        added--;
    Ints axes = demand_axes(c, given, result.rank);
    for (int axis = 0, next = 0; axis < result.rank; axis++)
        result.at[axis] = axis_bits(&axes) >> axis & 1 ? DIM(1) : extent_of(x, next++);
    c->out[0] = build_reshape(c->b, x, &result);
}

static void transpose(OnnxCall *c) {
    int rank = rank_of(c->in[0]), order[FR_MAX_RANK] = {0};
    Ints given = attr_axis_ints(c, "perm", rank, 0);
    for (int i = 0; i < rank; i++)
        order[i] = attr_ints(c, "perm").count ? build_axis(c->b, given.at[i], rank) : rank - 1 - i;
    c->out[0] = build_transpose(c->b, c->in[0], order);
}

static void expand(OnnxCall *c) {
    Shape target = build_read_shape(c->b, c->in[1]);
    c->out[0] = build_expand(c->b, c->in[0], &target);
}

static void tile(OnnxCall *c) {
    Shape repeats = build_read_shape(c->b, c->in[1]);
    c->out[0] = build_tile(c->b, c->in[0], &repeats);
}

static void concat(OnnxCall *c) {
    /* Exporters pass an empty vector for a part that is left out, whatever the others' rank. */
    int count = 0;
    for (int i = 0; i < c->input_count; i++)
        if (rank_of(c->in[i]) != 1 || !dim_is(extent_of(c->in[i], 0), 0))
            c->in[count++] = c->in[i];
    c->out[0] = build_concat(c->b, attr_axis(c, "axis", 1, rank_of(c->in[0])), (int)max_i64(count, 1), c->in);
}

static void split(OnnxCall *c) {
    Value *x = c->in[0], *given = call_operand(c, 1, "split");
    int axis = attr_axis(c, "axis", 0, rank_of(x)), count = c->output_count;
    const Dim *sizes = given && !dim_is(count_of(given), 0) ? build_read_dims(c->b, given, &count) : NULL;
    if (!BUILDER_CHECK(c->b, count == c->output_count, "%d sizes for %d outputs", count, c->output_count))
        return;
    Dim start = DIM(0), extent = extent_of(x, axis), share = dim_ceil_div(extent, DIM(count));
    if (!sizes && c->version < 18)
        builder_require_equal(c->b, dim_mul(share, DIM(count)), extent, "an axis must split into equal parts");
    for (int i = 0; i < count; i++) {
        Dim length = sizes ? sizes[i] : i < count - 1 || c->version < 18 ? share : dim_sub(extent, start);
        c->out[i] = build_slice(c->b, x, axis, start, length, 1);
        start = dim_add(start, length);
    }
    if (sizes)
        builder_require_equal(c->b, start, extent, "a split's sizes must add up to the axis");
}

static void slice(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *starts = call_operand(c, 1, "starts"), *ends = call_operand(c, 2, "ends");
    if (!BUILDER_CHECK(b, starts && ends, "the starts or ends are missing"))
        return;
    Value *given_axes = call_operand(c, 3, "axes");
    Ints axes = demand_axes(c, given_axes, rank_of(x));
    Integers steps = demand_ints(c, c->in[4], "the steps");
    Shape first = build_read_shape(b, starts), last = build_read_shape(b, ends);
    if (!BUILDER_CHECK(b,
                       first.rank == last.rank && (given_axes ? first.rank == axes.count : first.rank <= axes.count) &&
                           (!steps.count || steps.count == first.rank),
                       "starts, ends, axes and steps must have one length"))
        return;
    for (int i = 0; i < first.rank; i++) {
        int64_t step = steps.count ? steps.at[i] : 1;
        if (step < 0 && dim_lowest(first.at[i]) < -1) /* unlike in Python, a start before the first element takes it */
            first.at[i] = dim_max(first.at[i], dim_sub(DIM(0), extent_of(x, (int)axes.at[i])));
        x = build_python_slice(b, x, (int)axes.at[i], first.at[i], last.at[i], step);
    }
    c->out[0] = x;
}

static void pad(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *pads = call_operand(c, 1, c->version < 2 ? "paddings" : "pads");
    Value *fill = call_operand(c, 2, "value");
    static const PadMode modes[] = {PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_WRAP};
    PadMode mode = modes[attr_choice(c, "mode", 0, CHOICES("constant", "edge", "reflect", "wrap"))];
    Ints axes = demand_axes(c, c->in[3], rank_of(x));
    int count = 0;
    const Dim *amounts = pads ? build_read_dims(b, pads, &count) : NULL;
    if (!BUILDER_CHECK(b, count == 2 * axes.count, "%d pads for %d axes", count, axes.count))
        return;
    Shape before = {.rank = rank_of(x)}, after = before;
    for (int i = 0; amounts && i < axes.count; i++) {
        before.at[axes.at[i]] = amounts[i];
        after.at[axes.at[i]] = amounts[axes.count + i];
    }
    bool fills = fill && mode == PAD_CONSTANT && !dim_is(count_of(fill), 0);
    c->out[0] =
        build_pad_or_crop(b, x, &before, &after, mode, fills ? build_cast(b, build_scalar(b, fill), type_of(x)) : NULL);
}

static void center_crop_pad(OnnxCall *c) {
    Value *x = c->in[0];
    Ints axes = demand_axes(c, attr_value(c, "axes"), rank_of(x));
    Shape target = build_read_shape(c->b, c->in[1]), before = {.rank = rank_of(x)}, after = before;
    BUILDER_CHECK(c->b, target.rank == axes.count, "%d extents for %d axes", target.rank, axes.count);
    for (int i = 0; i < axes.count; i++) {
        Dim growth = dim_sub(target.at[i], extent_of(x, (int)axes.at[i]));
        Dim added = dim_div(dim_max(growth, DIM(0)), DIM(2));
        Dim cut = dim_div(dim_max(dim_sub(DIM(0), growth), DIM(0)), DIM(2));
        before.at[axes.at[i]] = dim_sub(added, cut);
        after.at[axes.at[i]] = dim_sub(growth, before.at[axes.at[i]]);
    }
    c->out[0] = build_pad_or_crop(c->b, x, &before, &after, PAD_CONSTANT, NULL);
}

static void move_blocks(OnnxCall *c) {
    Value *x = build_channels_last(c->b, c->in[0]);
    bool channel_major = attr_choice(c, "mode", 0, CHOICES("DCR", "CRD"));
    x = (c->mode ? build_depth_to_space : build_space_to_depth)(c->b, x, attr_count(c, "blocksize", 0), channel_major);
    c->out[0] = build_channels_first(c->b, x);
}

static const OnnxOperator operators[] = {
    {"CenterCropPad", center_crop_pad, 2, 0, ANY_DEVICE, "axes"},
    {"Concat", concat, ALL_INPUTS, 0, ANY_DEVICE, "axis"},
    {"Constant", constant, 0, 0, ANY_DEVICE,
     "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", constant_of_shape, 1, 0, ANY_DEVICE, "value"},
    {"DepthToSpace", move_blocks, 1, true, ANY_DEVICE, "blocksize mode"},
    {"Expand", expand, 2, 0, ANY_DEVICE, ""},
    {"EyeLike", eye_like, 1, 0, ANY_DEVICE, "dtype k"},
    {"Flatten", flatten, 1, 0, ANY_DEVICE, "axis"},
    {"Pad", pad, 1, 0, ANY_DEVICE, "mode paddings pads value"},
    {"Range", range, 3, 0, ANY_DEVICE, "stash_type"},
    {"Reshape", reshape, 1, 0, ANY_DEVICE, "allowzero shape"},
    {"Shape", shape, 1, 0, ANY_DEVICE, "end start"},
    {"Size", size, 1, 0, ANY_DEVICE, ""},
    {"Slice", slice, 1, 0, ANY_DEVICE, "axes ends starts"},
    {"SpaceToDepth", move_blocks, 1, false, ANY_DEVICE, "blocksize mode"},
    {"Split", split, 1, 0, ANY_DEVICE, "axis num_outputs split"},
    {"Squeeze", squeeze, 1, 0, ANY_DEVICE, "axes"},
    {"Tile", tile, 2, 0, ANY_DEVICE, ""},
    {"Transpose", transpose, 1, 0, ANY_DEVICE, "perm"},
    {"Unsqueeze", unsqueeze, 1, 0, ANY_DEVICE, "axes"},
};

const OnnxOperatorSet onnx_shapes = OPERATOR_SET("", operators);
