/* Operations that rearrange a tensor. */
#include "formats/layers/indexing.h"
#include "formats/nnef/operations/operations.h"

#include <stdlib.h>

static Item lower_reshape(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    Shape middle = arg_shape(call, "shape"), shape = {0};
    int64_t first = arg_integer(call, "axis_start"), count = arg_integer(call, "axis_count");
    count = count == -1 && first >= 0 ? rank_of(x) - first : count;
    if (!BUILDER_CHECK(b, first >= 0 && count >= 0 && count <= rank_of(x) - first, "the axes are outside a rank of %d",
                       rank_of(x)))
        return (Item){0};
    for (int axis = 0; axis < first; axis++)
        shape_push(b, &shape, extent_of(x, axis));
    for (int i = 0; i < middle.rank; i++)
        shape_push(b, &shape, dim_is(middle.at[i], 0) && i < count ? extent_of(x, (int)first + i) : middle.at[i]);
    for (int axis = (int)(first + count); axis < rank_of(x); axis++)
        shape_push(b, &shape, extent_of(x, axis));
    return item_of_tensor(build_inferred_reshape(b, x, &shape, false));
}

/* The axes that are not listed stay in place. */
static Item lower_transpose(const Call *call) {
    Ints axes = arg_ints(call, "axes");
    Value *x = arg_tensor(call, "input");
    int order[FR_MAX_RANK];
    BUILDER_CHECK(call->b, axes.count <= rank_of(x), "%d axes are listed for a rank of %d", axes.count, rank_of(x));
    for (int axis = 0; axis < FR_MAX_RANK; axis++)
        order[axis] = axis < axes.count ? build_axis(call->b, axes.at[axis], axes.count) : axis;
    return item_of_tensor(build_transpose(call->b, x, order));
}

static Item lower_squeeze(const Call *call) {
    Value *x = arg_tensor(call, "input");
    int64_t axes = arg_axis_bits(call, "axes", rank_of(x));
    for (int axis = rank_of(x) - 1; axis >= 0; axis--)
        x = axes >> axis & 1 ? build_squeeze(call->b, x, axis) : x;
    return item_of_tensor(x);
}

static Item lower_unsqueeze(const Call *call) {
    Value *x = arg_tensor(call, "input");
    int rank = rank_of(x) + arg_ints(call, "axes").count;
    int64_t axes = arg_axis_bits(call, "axes", rank);
    Shape shape = {0};
    for (int axis = 0, taken = 0; axis < rank; axis++)
        shape_push(call->b, &shape, axes >> axis & 1 ? DIM(1) : extent_of(x, taken++));
    return item_of_tensor(build_reshape(call->b, x, &shape));
}

static Item lower_concat(const Call *call) {
    int count;
    Value **parts = arg_tensors(call, "values", &count);
    bool stacks = call->mode;
    int axis = arg_axis(call, "axis", (count ? rank_of(parts[0]) : 0) + stacks);
    return item_of_tensor((stacks ? build_stack : build_concat)(call->b, axis, count, parts));
}

static Item lower_split(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "value");
    int axis = arg_axis(call, "axis", rank_of(x));
    Item ratios = item_list(b, argument(call, "ratios")), list;
    Dim total = DIM(0), start = DIM(0);
    for (int i = 0; i < ratios.count; i++)
        total = dim_add(total, item_dim(b, ratios.at[i]));
    Dim unit = dim_div(extent_of(x, axis), total);
    builder_require_equal(b, dim_mul(unit, total), extent_of(x, axis), "the ratios must divide the extent");
    Item *parts = reader_list(call->model->reader, ITEM_ARRAY, ratios.count, &list);
    for (int i = 0; parts && i < ratios.count; i++) {
        Dim count = dim_mul(unit, item_dim(b, ratios.at[i]));
        parts[i] = item_of_tensor(build_slice(b, x, axis, start, count, 1));
        start = dim_add(start, count);
    }
    return list;
}

static Item lower_unstack(const Call *call) {
    Value *x = arg_tensor(call, "value");
    int axis = arg_axis(call, "axis", rank_of(x));
    Item list;
    Item *parts =
        reader_list(call->model->reader, ITEM_ARRAY, item_integer(call->b, item_of_dim(extent_of(x, axis))), &list);
    for (int i = 0; parts && i < list.count; i++)
        parts[i] = item_of_tensor(build_index(call->b, x, axis, DIM(i)));
    return list;
}

/* Every `step`th element from `first`; or, with a negative step, from the last. */
static Value *downsample(Builder *b, Value *x, int axis, int64_t step, Dim first) {
    if (!BUILDER_CHECK(b, step != 0 && step != INT64_MIN, "a stride must not be zero"))
        return NULL;
    Dim extent = extent_of(x, axis), count = dim_ceil_div(dim_sub(extent, first), DIM(llabs(step)));
    return build_slice(b, x, axis, step > 0 ? first : dim_sub(extent, DIM(1)), count, step);
}

/* In tract a symbolic bound is taken as it is, which keeps extents simple, and a stride applies to the cut range. */
static Value *tract_slice(Builder *b, Value *x, int axis, Dim begin, Dim end, int64_t step) {
    Dim extent = extent_of(x, axis);
    if (dim_is_constant(begin) && dim_is_constant(end) && dim_is_constant(extent)) {
        x = build_python_slice(b, x, axis, begin, end.value ? end : extent, 1);
    } else {
        begin = dim_is_constant(begin) && begin.value < 0 ? dim_add(begin, extent) : begin;
        end = dim_is_constant(end) && end.value <= 0 ? dim_add(end, extent) : end;
        x = build_slice(b, x, axis, begin, dim_sub(end, begin), 1);
    }
    return step == 1 ? x : downsample(b, x, axis, step, DIM(0));
}

static Item lower_slice(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    Ints axes = arg_ints(call, "axes"), steps = arg_ints(call, "stride");
    Shape begin = arg_shape(call, "begin"), end = arg_shape(call, "end");
    BUILDER_CHECK(b, begin.rank == axes.count && end.rank == axes.count && (!steps.count || steps.count == axes.count),
                  "there must be a begin, an end and a stride for each axis");
    for (int i = 0; i < axes.count && !builder_failed(b); i++) {
        int axis = build_axis(b, axes.at[i], rank_of(x));
        int64_t step = steps.count ? steps.at[i] : 1;
        Dim last = dim_is(end.at[i], 0) && step > 0 ? extent_of(x, axis) : end.at[i];
        x = call->model->is_tract ? tract_slice(b, x, axis, begin.at[i], end.at[i], step)
                                  : build_python_slice(b, x, axis, begin.at[i], last, step);
    }
    return item_of_tensor(x);
}

static Item lower_dyn_slice(const Call *call) {
    Value *x = arg_tensor(call, "input");
    Dim start = arg_dim(call, "start"), count = dim_sub(arg_dim(call, "end"), start);
    model_alias_symbol(call->model, arg_dim(call, "len"), count);
    return item_of_tensor(build_slice(call->b, x, arg_axis(call, "axis", rank_of(x)), start, count, 1));
}

static Item lower_downsample(const Call *call) {
    Value *x = arg_tensor(call, "input");
    int axis = arg_axis(call, "axis", rank_of(x));
    int64_t step = arg_integer(call, "stride");
    Dim first = arg_dim(call, "modulo");
    BUILDER_CHECK(call->b, step > 0 || dim_is(first, 0), "a negative stride takes no modulo");
    return item_of_tensor(downsample(call->b, x, axis, step, first));
}

static Item lower_tile(const Call *call) {
    Shape repeats = arg_shape(call, "repeats");
    Value *x = arg_tensor(call, "input");
    x = rank_of(x) ? build_extended(call->b, x, repeats.rank) : build_to_rank(call->b, x, repeats.rank);
    return item_of_tensor(build_tile(call->b, x, &repeats));
}

static Item lower_pad(const Call *call) {
    Value *x = arg_tensor(call, "input");
    Shape before, after;
    arg_padding(call, "padding", &before, &after);
    Border border = arg_border(call);
    BUILDER_CHECK(call->b, border != BORDER_IGNORE, "padding cannot have the border 'ignore'");
    Value *fill = border == PAD_CONSTANT ? arg_as(call, "value", type_of(x)) : NULL;
    double number;
    fill = fill && !(value_uniform(fill, &number) && number == 0) ? build_scalar(call->b, fill) : NULL;
    return item_of_tensor(build_pad_or_crop(call->b, x, &before, &after, (PadMode)border, fill));
}

static Item lower_broadcast(const Call *call) {
    Shape shape = arg_shape(call, "shape");
    Value *x = arg_tensor(call, "input");
    for (int back = 1; back <= shape.rank && back <= rank_of(x); back++)
        if (dim_is(shape.at[shape.rank - back], 1))
            shape.at[shape.rank - back] = extent_of(x, -back);
    return item_of_tensor(build_broadcast(call->b, x, &shape));
}

static Item lower_shape_of(const Call *call) {
    return item_of_tensor(build_shape_of(call->b, FR_I64, arg_stored(call, "input", FR_NO_TYPE)));
}

const Primitive nnef_shapes[] = {
    OPERATION("reshape(input, shape, axis_start = 0, axis_count = -1)", lower_reshape),
    OPERATION("transpose(input, axes)", lower_transpose),
    OPERATION("squeeze(input, axes)", lower_squeeze),
    OPERATION("unsqueeze(input, axes)", lower_unsqueeze),
    WITH_MODE("concat(values, axis)", lower_concat, false),
    WITH_MODE("stack(values, axis)", lower_concat, true),
    OPERATION("split(value, axis, ratios)", lower_split),
    OPERATION("unstack(value, axis)", lower_unstack),
    OPERATION("slice(input, axes, begin, end, stride = [])", lower_slice),
    OPERATION("tile(input, repeats)", lower_tile),
    OPERATION("pad(input, padding, border = 'constant', value = 0.0)", lower_pad),
    WITH_SYMBOLS("tract_core_dyn_slice(input, start, end, len = 0, axis)", lower_dyn_slice),
    OPERATION("tract_core_downsample(input, axis, stride, modulo = 0)", lower_downsample),
    OPERATION("tract_core_broadcast(input, shape)", lower_broadcast),
    OPERATION("tract_core_shape_of(input)", lower_shape_of),
    {0},
};
