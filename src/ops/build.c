#include "ops/build.h"

#include "ops/rules.h"

/* Whether a helper may look inside its operand. */
static bool usable(Builder *b, const Value *x) {
    if (!x)
        builder_fail(b, FR_INVALID_MODEL, "an operand is missing");
    return x && !builder_failed(b);
}

int build_axis(Builder *b, int64_t axis, int rank) {
    if (!BUILDER_CHECK(b, axis >= -rank && axis < rank, "axis %lld is out of range for rank %d", (long long)axis, rank))
        return 0;
    return (int)(axis < 0 ? axis + rank : axis);
}

/* Checks an operand and resolves an axis of it. */
static bool usable_axis(Builder *b, const Value *x, int *axis) {
    if (!usable(b, x))
        return false;
    *axis = build_axis(b, *axis, value_rank(x));
    return !builder_failed(b);
}

static Value *build_scalar(Builder *b, fr_type type, Scalar value, fr_type from) {
    if (!BUILDER_CHECK(b, type_is_number_or_bool(type), "a number cannot have the type %s", type_name(type)))
        return NULL;
    Scalar element = {0};
    scalar_store(type, &element, scalar_cast(value, from, type));
    Tensor tensor = tensor_over(type, 0, NULL, &element);
    return builder_tensor(b, &tensor);
}

Value *build_real(Builder *b, fr_type type, double number) {
    return build_scalar(b, type, (Scalar){.real = number}, FR_F64);
}

Value *build_integer(Builder *b, fr_type type, int64_t number) {
    return build_scalar(b, type, (Scalar){.integer = number}, FR_I64);
}

Value *build_like(Builder *b, const Value *like, double number) {
    return usable(b, like) ? build_real(b, value_type(like), number) : NULL;
}

Value *build_integers(Builder *b, int count, const int64_t *numbers) {
    static const int64_t none = 0;
    Tensor tensor = tensor_over(FR_I64, 1, (int64_t[]){count}, (void *)(count ? numbers : &none));
    return builder_tensor(b, &tensor);
}

Value *build_full(Builder *b, fr_type type, const Shape *shape, double number) {
    return build_broadcast(b, build_real(b, type, number), shape);
}

Value *build_dim(Builder *b, fr_type type, Dim dim) {
    if (dim_is_constant(dim))
        return build_integer(b, type, dim.value);
    return builder_op(b, &op_dims, &(DimsAttrs){.type = type, .values = {1, {dim}}, .scalar = true}, 0, NULL);
}

Value *build_dims(Builder *b, fr_type type, int count, const Dim *dims) {
    if (count <= FR_MAX_RANK) {
        DimsAttrs attrs = {.type = type, .values.rank = count};
        for (int i = 0; i < count; i++)
            attrs.values.at[i] = dims[i];
        return builder_op(b, &op_dims, &attrs, 0, NULL);
    }
    int part_count = (count - 1) / FR_MAX_RANK + 1;
    Value **parts = (Value **)builder_allocate(b, (size_t)part_count, sizeof(Value *));
    if (!parts)
        return NULL;
    for (int first = 0; first < count; first += FR_MAX_RANK)
        parts[first / FR_MAX_RANK] =
            build_dims(b, type, count - first < FR_MAX_RANK ? count - first : FR_MAX_RANK, dims + first);
    return build_concat(b, 0, part_count, parts);
}

Value *build_iota(Builder *b, fr_type type, const Shape *shape, int axis) {
    return builder_op(b, &op_iota, &(IotaAttrs){type, *shape, build_axis(b, axis, shape->rank)}, 0, NULL);
}

static const Dim *dims_of_constant(Builder *b, const Tensor *constant, int count) {
    Dim *dims = builder_allocate(b, (size_t)count + 1, sizeof(Dim));
    for (int i = 0; dims && i < count; i++)
        dims[i] = DIM(tensor_integer(constant, i));
    return dims;
}

const Dim *build_read_dims(Builder *b, Value *value, int *count) {
    *count = 0;
    if (!usable(b, value))
        return NULL;
    Dim elements = shape_count(&value->fact.shape);
    bool integral = type_is_integer(value_type(value)) || value_type(value) == FR_BOOL;
    if (!BUILDER_CHECK(b, integral && dim_is_constant(elements) && elements.value <= UINT16_MAX,
                       "expected a fixed, short list of integers, not %s", fact_label(&value->fact).chars))
        return NULL;
    const Dim *dims = value->dims;
    const Tensor *constant = dims || elements.value == 0 ? NULL : builder_constant(b, value);
    if (!dims && (constant || elements.value == 0))
        dims = dims_of_constant(b, constant, (int)elements.value);
    if (!dims && (value = BUILD(b, &op_bind_dims, NULL, value)))
        dims = value->dims;
    *count = dims ? (int)elements.value : 0;
    return dims;
}

Value *build_unary(Builder *b, MapFunction function, Value *x) {
    return BUILD(b, &op_map, &(MapAttrs){function}, x);
}

Value *build_binary(Builder *b, MapFunction function, Value *x, Value *y) {
    return BUILD(b, &op_map, &(MapAttrs){function}, x, y);
}

Value *build_with(Builder *b, MapFunction function, Value *x, double y) {
    return build_binary(b, function, x, build_like(b, x, y));
}

Value *build_add(Builder *b, Value *x, Value *y) {
    return build_binary(b, MAP_ADD, x, y);
}

Value *build_sub(Builder *b, Value *x, Value *y) {
    return build_binary(b, MAP_SUB, x, y);
}

Value *build_mul(Builder *b, Value *x, Value *y) {
    return build_binary(b, MAP_MUL, x, y);
}

Value *build_div(Builder *b, Value *x, Value *y) {
    return build_binary(b, MAP_DIV, x, y);
}

Value *build_select(Builder *b, Value *condition, Value *if_true, Value *if_false) {
    return BUILD(b, &op_map, &(MapAttrs){MAP_SELECT}, condition, if_true, if_false);
}

Value *build_clamp(Builder *b, Value *x, Value *low, Value *high) {
    return BUILD(b, &op_map, &(MapAttrs){MAP_CLAMP}, x, low, high);
}

Value *build_cast(Builder *b, Value *x, fr_type type) {
    if (!usable(b, x))
        return NULL;
    return value_type(x) == type ? x : BUILD(b, &op_cast, &(CastAttrs){.type = type}, x);
}

Value *build_reshape(Builder *b, Value *x, const Shape *shape) {
    if (!usable(b, x))
        return NULL;
    return shape_same(&x->fact.shape, shape) ? x : BUILD(b, &op_reshape, &(ShapeAttrs){*shape}, x);
}

Value *build_broadcast(Builder *b, Value *x, const Shape *shape) {
    if (!usable(b, x))
        return NULL;
    return shape_same(&x->fact.shape, shape) ? x : BUILD(b, &op_broadcast, &(ShapeAttrs){*shape}, x);
}

/* Reshapes axes [first, end) of x to `middle`. */
static Value *replace_axes(Builder *b, Value *x, int first, int end, const Shape *middle) {
    if (!check_result_rank(b, value_rank(x) - (end - first) + middle->rank))
        return NULL;
    Shape shape = {0};
    shape_append(&shape, &x->fact.shape, 0, first);
    shape_append(&shape, middle, 0, middle->rank);
    shape_append(&shape, &x->fact.shape, end, value_rank(x));
    return build_reshape(b, x, &shape);
}

Value *build_unsqueeze(Builder *b, Value *x, int axis) {
    return usable(b, x) ? build_merge_axes(b, x, build_axis(b, axis, value_rank(x) + 1), 0) : NULL;
}

Value *build_squeeze(Builder *b, Value *x, int axis) {
    if (!usable_axis(b, x, &axis))
        return NULL;
    builder_require_equal(b, value_extent(x, axis), DIM(1), "a squeezed axis must have extent 1");
    return replace_axes(b, x, axis, axis + 1, &(Shape){0});
}

static Shape shape_of_ones(int rank) {
    Shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.at[axis] = DIM(1);
    return shape;
}

Value *build_to_rank(Builder *b, Value *x, int rank) {
    if (!usable(b, x) || !check_result_rank(b, rank) || !check_ranks(b, x, 0, rank, "the operand"))
        return NULL;
    Shape ones = shape_of_ones(rank - value_rank(x));
    return replace_axes(b, x, 0, 0, &ones);
}

Value *build_along(Builder *b, Value *vector, int axis, int rank) {
    if (!usable(b, vector) || !check_result_rank(b, rank) || !check_ranks(b, vector, 0, 1, "a per-axis operand"))
        return NULL;
    Shape shape = shape_of_ones(rank);
    if (!dim_is(shape_count(&vector->fact.shape), 1))
        shape.at[build_axis(b, axis, rank)] = value_extent(vector, 0);
    return build_reshape(b, vector, &shape);
}

Value *build_merge_axes(Builder *b, Value *x, int first_axis, int count) {
    if (!usable(b, x))
        return NULL;
    int rank = value_rank(x), first = first_axis < 0 ? first_axis + rank : first_axis;
    if (!BUILDER_CHECK(b, first >= 0 && count >= 0 && count <= rank - first,
                       "%d axes from axis %d are out of range for rank %d", count, first_axis, rank))
        return NULL;
    return replace_axes(b, x, first, first + count, &(Shape){1, {shape_product(&x->fact.shape, first, first + count)}});
}

Value *build_split_axis(Builder *b, Value *x, int axis, Dim outer, Dim inner) {
    return usable_axis(b, x, &axis) ? replace_axes(b, x, axis, axis + 1, &(Shape){2, {outer, inner}}) : NULL;
}

Value *build_transpose(Builder *b, Value *x, const int *order) {
    if (!usable(b, x))
        return NULL;
    TransposeAttrs attrs = {.order.count = value_rank(x)};
    for (int axis = 0; axis < value_rank(x); axis++)
        attrs.order.at[axis] = build_axis(b, order[axis], value_rank(x));
    return BUILD(b, &op_transpose, &attrs, x);
}

Value *build_move_axis(Builder *b, Value *x, int from, int to) {
    if (!usable_axis(b, x, &from) || !usable_axis(b, x, &to))
        return NULL;
    int order[FR_MAX_RANK] = {0};
    for (int axis = 0; axis < value_rank(x); axis++) {
        int among_others = axis - (axis > to);
        order[axis] = axis == to ? from : among_others + (among_others >= from);
    }
    return build_transpose(b, x, order);
}

Value *build_swap_axes(Builder *b, Value *x, int first, int second) {
    if (!usable_axis(b, x, &first) || !usable_axis(b, x, &second))
        return NULL;
    int order[FR_MAX_RANK] = {0};
    for (int axis = 0; axis < value_rank(x); axis++)
        order[axis] = axis == first ? second : axis == second ? first : axis;
    return build_transpose(b, x, order);
}

Value *build_slice(Builder *b, Value *x, int axis, Dim start, Dim count, int64_t step) {
    return usable_axis(b, x, &axis) ? BUILD(b, &op_slice, (&(SliceAttrs){axis, start, count, step}), x) : NULL;
}

Value *build_index(Builder *b, Value *x, int axis, Dim index) {
    return build_squeeze(b, build_slice(b, x, axis, index, DIM(1), 1), axis);
}

Value *build_reverse(Builder *b, Value *x, int axis) {
    if (!usable_axis(b, x, &axis))
        return NULL;
    Dim extent = value_extent(x, axis);
    return build_slice(b, x, axis, dim_sub(extent, DIM(1)), extent, -1);
}

Value *build_concat(Builder *b, int axis, int count, Value *const *parts) {
    if (!usable_axis(b, count > 0 ? parts[0] : NULL, &axis))
        return NULL;
    return builder_op(b, &op_concat, &(AxisAttrs){axis}, count, parts);
}

Value *build_pad_axis(Builder *b, Value *x, int axis, Dim before, Dim after, Value *fill) {
    if (!usable_axis(b, x, &axis))
        return NULL;
    PadAttrs attrs = {.before.rank = value_rank(x), .after.rank = value_rank(x)};
    attrs.before.at[axis] = before;
    attrs.after.at[axis] = after;
    return builder_op(b, &op_pad, &attrs, fill ? 2 : 1, (Value *[]){x, fill});
}

Value *build_gather(Builder *b, Value *x, Value *indices, int axis) {
    return usable_axis(b, x, &axis) ? BUILD(b, &op_gather, &(AxisAttrs){axis}, x, indices) : NULL;
}

Value *build_reduce(Builder *b, ReduceFunction function, Value *x, int64_t axis_bits, bool keep_axes) {
    Value *reduced = BUILD(b, &op_reduce, (&(ReduceAttrs){.function = function, .axes = axis_bits}), x);
    if (!reduced || keep_axes)
        return reduced;
    Shape shape = {0};
    for (int axis = 0; axis < value_rank(reduced); axis++)
        if (!(axis_bits >> axis & 1))
            shape.at[shape.rank++] = value_extent(reduced, axis);
    return build_reshape(b, reduced, &shape);
}

Value *build_reduce_axis(Builder *b, ReduceFunction function, Value *x, int axis) {
    return usable_axis(b, x, &axis) ? build_reduce(b, function, x, INT64_C(1) << axis, true) : NULL;
}

Value *build_softmax(Builder *b, Value *x, int axis, bool log) {
    return usable_axis(b, x, &axis) ? BUILD(b, &op_softmax, (&(SoftmaxAttrs){axis, log}), x) : NULL;
}

Value *build_norm(Builder *b, Value *x, int first_axis, double epsilon, bool rms) {
    if (!usable_axis(b, x, &first_axis))
        return NULL;
    Value *rows = build_merge_axes(b, x, first_axis, value_rank(x) - first_axis);
    return build_reshape(b, BUILD(b, &op_norm, (&(NormAttrs){epsilon, rms}), rows), &x->fact.shape);
}

Value *build_matmul(Builder *b, Value *x, Value *y) {
    if (!usable(b, x) || !usable(b, y))
        return NULL;
    bool x_is_vector = value_rank(x) == 1, y_is_vector = value_rank(y) == 1;
    Value *left = x_is_vector ? build_unsqueeze(b, x, 0) : x, *right = y_is_vector ? build_unsqueeze(b, y, 1) : y;
    Value *product = BUILD(b, &op_matmul, NULL, left, right);
    if (x_is_vector)
        product = build_squeeze(b, product, -2);
    return y_is_vector ? build_squeeze(b, product, -1) : product;
}
