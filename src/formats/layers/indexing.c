#include "formats/layers/indexing.h"

#include "base/arithmetic.h"
#include "base/limits.h"
#include "graph/source.h"

#include <stdlib.h>

/* Exporters write an open end as any huge number. From here up it is taken as one, and bind checks that it is. */
#define OPEN_END INT64_C(999999999)

/* The value whose elements a reshape or a widening cast only relabels. */
static Value *origin_of(Value *x) {
    for (const Node *node; x && (node = x->producer) && !x->dims; x = node->inputs[0]) {
        bool widens = node->op == &op_cast && value_type(x) == FR_I64 && type_is_integer(value_type(node->inputs[0]));
        if (node->op != &op_reshape && !widens)
            break;
    }
    return x;
}

/* Reads the parts of a concatenation one by one, so that what is known stays known, and a number that comes from the
 * data is the same symbol in every shape that has it. */
static void read_extents(Builder *b, Value *x, int depth, Shape *shape) {
    x = origin_of(x);
    const Node *concat = value_made_by(x, &op_concat);
    if (concat && !x->dims && ATTRS(concat, AxisAttrs)->axis == 0 && depth < FR_MAX_RANK) {
        for (int i = 0; i < concat->input_count && !builder_failed(b); i++)
            read_extents(b, concat->inputs[i], depth + 1, shape);
        return;
    }
    int count = 0;
    if (x && !dim_is_constant(count_of(x)))
        lowering_demand_dim(b, count_of(x), "the length of a shape");
    const Dim *dims = build_read_dims(b, x, &count);
    for (int i = 0; dims && i < count; i++)
        shape_push(b, shape, dims[i]);
}

Shape build_read_shape(Builder *b, Value *x) {
    Shape shape = {0};
    read_extents(b, x, 0, &shape);
    return shape;
}

Dim build_read_dim(Builder *b, Value *x) {
    Shape shape = build_read_shape(b, x);
    return BUILDER_CHECK(b, shape.rank == 1, "expected one number, not %d", shape.rank) ? shape.at[0] : DIM(1);
}

Value *build_shape_of(Builder *b, fr_type type, const Value *x) {
    Shape shape = shape_of(x);
    return build_dims(b, type, shape.rank, shape.at);
}

Dim dim_from_end(Dim index, Dim extent) {
    if (dim_lowest(index) >= 0)
        return index;
    if (dim_highest(index) < 0)
        return dim_add(index, extent);
    return dim_add(index, dim_mul(dim_less(index, DIM(0)), extent));
}

/* A slice's bound, held between `lowest` and `lowest + extent`. */
static Dim slice_bound(Builder *b, Dim bound, Dim extent, int64_t lowest) {
    Dim highest = dim_add(extent, DIM(lowest));
    if (dim_is_constant(bound) && !dim_is_constant(extent) && (bound.value >= OPEN_END || bound.value <= -OPEN_END)) {
        int64_t size = llabs(clamp_i64(bound.value, -LIMIT_TENSOR_BYTES, LIMIT_TENSOR_BYTES));
        if (size < LIMIT_TENSOR_BYTES)
            builder_require_at_most(b, extent, DIM(size - 1), "an axis must be shorter than a slice's open end");
        return bound.value > 0 ? highest : DIM(lowest);
    }
    if (dim_highest(bound) < 0)
        return dim_max(dim_add(bound, extent), DIM(lowest));
    return dim_min(dim_max(dim_from_end(bound, extent), DIM(lowest)), highest);
}

Value *build_python_slice(Builder *b, Value *x, int axis, Dim start, Dim end, int64_t step) {
    if (!BUILDER_CHECK(b, step != 0, "a slice's step must not be zero"))
        return NULL;
    step = clamp_i64(step, -LIMIT_TENSOR_BYTES, LIMIT_TENSOR_BYTES);
    Dim extent = extent_of(x, axis);
    Dim first = slice_bound(b, start, extent, step > 0 ? 0 : -1), last = slice_bound(b, end, extent, step > 0 ? 0 : -1);
    Dim length = step > 0 ? dim_sub(last, first) : dim_sub(first, last);
    Dim count = dim_ceil_div(dim_max(length, DIM(0)), DIM(llabs(step)));
    if (dim_is(count, 0))
        return build_slice(b, x, axis, DIM(0), count, 1);
    return build_slice(b, x, axis, step > 0 ? first : dim_max(first, DIM(0)), count, step);
}

/* Read from a tensor while the model runs, and so possibly 0 or -1. Arithmetic on extents is never meant as either. */
static bool is_read_from_data(Dim extent) {
    return dim_symbol(extent) >= 0 && dim_lowest(extent) < 0;
}

/* Works the zeros and the -1 out as the model runs, and binds the results, which as expressions would be huge. */
static Value *reshape_by_data(Builder *b, Value *x, const Shape *shape, bool zero_copies) {
    Shape own = shape_of(x), result = *shape;
    for (int i = 0; i < shape->rank; i++)
        own.at[i] = zero_copies && i < own.rank ? own.at[i] : DIM(0);
    Value *wanted = build_dims(b, FR_F64, shape->rank, shape->at); /* floats, which are not followed symbolically */
    wanted = build_select(b, build_with(b, MAP_EQUAL, wanted, 0), build_dims(b, FR_F64, shape->rank, own.at), wanted);
    Value *known = build_unary(b, MAP_ABS, build_reduce_axis(b, REDUCE_PRODUCT, wanted, 0));
    Value *rest = build_div(b, build_dim(b, FR_F64, count_of(x)), known);
    Shape found =
        build_read_shape(b, build_cast(b, build_select(b, build_with(b, MAP_EQUAL, wanted, -1), rest, wanted), FR_I64));
    for (int i = 0; i < found.rank; i++)
        result.at[i] = dim_lowest(shape->at[i]) > 0 ? shape->at[i] : dim_max(found.at[i], DIM(0));
    return build_reshape(b, x, &result);
}

Value *build_inferred_reshape(Builder *b, Value *x, const Shape *shape, bool zero_copies) {
    int from_data = 0;
    for (int i = 0; i < shape->rank; i++)
        from_data += is_read_from_data(shape->at[i]);
    if (from_data > 1)
        return reshape_by_data(b, x, shape, zero_copies);
    Shape result = *shape;
    Dim is_open[FR_MAX_RANK], known = DIM(1);
    int open_count = 0;
    for (int i = 0; i < shape->rank; i++) {
        Dim extent = shape->at[i];
        bool special = dim_is_constant(extent) || is_read_from_data(extent);
        is_open[i] = special ? dim_equal(extent, DIM(-1)) : DIM(0);
        open_count += dim_is(is_open[i], 1);
        if (special && zero_copies && i < rank_of(x))
            result.at[i] = dim_select(dim_equal(extent, DIM(0)), extent_of(x, i), extent);
        known = dim_mul(known, dim_select(is_open[i], DIM(1), result.at[i]));
    }
    if (!BUILDER_CHECK(b, open_count <= 1, "the shape %s has more than one -1", shape_label(shape).chars))
        return NULL;
    Dim rest = dim_is(known, 0) ? DIM(0) : dim_div(count_of(x), known);
    for (int i = 0; i < shape->rank; i++)
        if (!dim_is(is_open[i], 0))
            result.at[i] = dim_select(is_open[i], rest, result.at[i]);
    return build_reshape(b, x, &result);
}

Value *build_expand(Builder *b, Value *x, const Shape *shape) {
    Shape result = *shape, own = shape_of(x);
    return builder_broadcast(b, &result, &own) ? build_broadcast(b, x, &result) : NULL;
}

/* By the amounts that are negative. */
static Value *cropped(Builder *b, Value *x, const Shape *before, const Shape *after) {
    for (int i = 0; i < before->rank; i++) {
        if (dim_lowest(before->at[i]) >= 0 && dim_lowest(after->at[i]) >= 0)
            continue;
        Dim start = dim_sub(dim_max(before->at[i], DIM(0)), before->at[i]);
        Dim end = dim_sub(extent_of(x, i), dim_sub(dim_max(after->at[i], DIM(0)), after->at[i]));
        x = build_slice(b, x, i, start, dim_sub(end, start), 1);
    }
    return x;
}

Value *build_pad_or_crop(Builder *b, Value *x, const Shape *before, const Shape *after, PadMode mode, Value *fill) {
    int rank = rank_of(x);
    if (!BUILDER_CHECK(b, before->rank == rank && after->rank == rank, "padding must have an entry for each axis"))
        return NULL;
    PadAttrs pad = {.before.rank = rank, .after.rank = rank, .mode = mode};
    for (int i = 0; i < rank; i++) {
        pad.before.at[i] = dim_max(before->at[i], DIM(0));
        pad.after.at[i] = dim_max(after->at[i], DIM(0));
    }
    /* What is cropped must not wrap around. Other modes crop last, so that a crop may reach into the padding. */
    x = mode == PAD_WRAP ? cropped(b, x, before, after) : x;
    x = builder_op(b, &op_pad, &pad, fill ? 2 : 1, (Value *[]){x, fill});
    return mode == PAD_WRAP ? x : cropped(b, x, before, after);
}

Value *build_tile(Builder *b, Value *x, const Shape *repeats) {
    if (!BUILDER_CHECK(b, repeats->rank == rank_of(x), "%d repeats for %d axes", repeats->rank, rank_of(x)))
        return NULL;
    for (int axis = 0; axis < repeats->rank; axis++) {
        if (dim_is(repeats->at[axis], 1))
            continue;
        bool single = dim_is(extent_of(x, axis), 1);
        x = single ? x : build_unsqueeze(b, x, axis);
        Shape shape = shape_of(x);
        shape.at[axis] = repeats->at[axis];
        x = build_broadcast(b, x, &shape);
        x = single ? x : build_merge_axes(b, x, axis, 2);
    }
    return x;
}

Value *build_stack(Builder *b, int axis, int count, Value *const *parts) {
    Value **raised = builder_allocate(b, (size_t)count, sizeof(Value *));
    for (int i = 0; raised && i < count; i++)
        raised[i] = build_unsqueeze(b, parts[i], axis);
    return raised ? build_concat(b, axis, count, raised) : NULL;
}

static Dim range_count(Builder *b, Value *start, Value *limit, Value *step) {
    if (!type_is_integer(type_of(start))) {
        Value *steps = build_div(b, build_widened(b, build_sub(b, limit, start)), build_widened(b, step));
        return build_read_dim(b, build_cast(b, build_unary(b, MAP_CEIL, steps), FR_I64));
    }
    Dim stride = build_read_dim(b, step);
    BUILDER_CHECK(b, !dim_is(stride, 0), "a range's step must not be zero");
    Dim sign = dim_select(dim_less(stride, DIM(0)), DIM(-1), DIM(1));
    Dim length = dim_sub(build_read_dim(b, limit), build_read_dim(b, start));
    return dim_ceil_div(dim_mul(length, sign), dim_mul(stride, sign));
}

Value *build_range(Builder *b, Value *start, Value *limit, Value *step) {
    Value *y = build_positions(b, type_of(start), dim_max(range_count(b, start, limit, step), DIM(0)));
    double number = 0;
    if (builder_failed(b))
        return NULL;
    if (!value_uniform(step, &number) || number != 1)
        y = build_mul(b, y, step);
    return value_uniform(start, &number) && number == 0 ? y : build_add(b, y, start);
}

Value *build_one_hot(Builder *b, Value *indices, Dim depth, int axis, Value *on, Value *off) {
    fr_type type = type_of(indices) == FR_I32 ? FR_I32 : FR_I64;
    Value *raised = build_unsqueeze(b, build_cast(b, indices, type), axis);
    Value *positions = build_along(b, build_positions(b, type, depth), axis, rank_of(raised));
    return build_select(b, build_binary(b, MAP_EQUAL, raised, positions), on, off);
}

Value *build_diagonal_mask(Builder *b, MapFunction function, Dim rows, Dim columns, Value *diagonal) {
    Value *row = build_iota(b, type_of(diagonal), SHAPE(rows, DIM(1)), 0);
    Value *column = build_iota(b, type_of(diagonal), SHAPE(DIM(1), columns), 1);
    return build_binary(b, function, build_sub(b, column, row), diagonal);
}

Value *build_reverse_sequences(Builder *b, Value *x, Value *lengths, int time_axis, int batch_axis) {
    time_axis = build_axis(b, time_axis, rank_of(x));
    Value *time = build_along(b, build_positions(b, FR_I64, extent_of(x, time_axis)), time_axis, rank_of(x));
    Value *ends = build_along(b, build_cast(b, lengths, FR_I64), batch_axis, rank_of(x));
    Value *mirrored = build_with(b, MAP_SUB, build_sub(b, ends, time), 1);
    Value *from = build_select(b, build_binary(b, MAP_LESS, time, ends), mirrored, time);
    return BUILD(b, &op_gather_elements, &(AxisAttrs){time_axis}, x, build_broadcast_like(b, from, x));
}

static bool check_blocks(Builder *b, const Value *x, int64_t block) {
    return check_rank(b, x, 4, "the image") && BUILDER_CHECK(b, block > 0, "the block size must be positive");
}

Value *build_space_to_depth(Builder *b, Value *x, int64_t block, bool channel_major) {
    if (!check_blocks(b, x, block))
        return NULL;
    Dim side = DIM(block), rows = dim_div(extent_of(x, 1), side), columns = dim_div(extent_of(x, 2), side);
    x = build_split_axis(b, build_split_axis(b, x, 2, columns, side), 1, rows, side);
    x = build_transpose(b, x, channel_major ? ORDER(0, 1, 3, 5, 2, 4) : ORDER(0, 1, 3, 2, 4, 5));
    return build_merge_axes(b, x, 3, 3);
}

Value *build_depth_to_space(Builder *b, Value *x, int64_t block, bool channel_major) {
    if (!check_blocks(b, x, block))
        return NULL;
    Dim side = DIM(block), channels = dim_div(extent_of(x, 3), dim_mul(side, side));
    x = build_reshape(b, x,
                      SHAPE(extent_of(x, 0), extent_of(x, 1), extent_of(x, 2), channel_major ? channels : side, side,
                            channel_major ? side : channels));
    x = build_transpose(b, x, channel_major ? ORDER(0, 1, 4, 2, 5, 3) : ORDER(0, 1, 3, 2, 4, 5));
    return build_merge_axes(b, build_merge_axes(b, x, 3, 2), 1, 2);
}
