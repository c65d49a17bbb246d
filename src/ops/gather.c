/* Ops that read elements by position. */
#include "ops/indexing.h"
#include "ops/loops.h"
#include "ops/rules.h"

#include <string.h>

#define GATHER_OP .min_inputs = 2, .max_inputs = 2, .index_inputs = 1 << 1

static void infer_gather(Builder *b, const Node *node) {
    const Value *data = node->inputs[0], *indices = node->inputs[1];
    int64_t axis = ATTRS(node, AxisAttrs)->axis;
    if (!check_axis(b, axis, data) || !check_indices(b, indices) ||
        !check_result_rank(b, value_rank(data) - 1 + value_rank(indices)))
        return;
    Shape shape = {0};
    shape_append(&shape, &data->fact.shape, 0, (int)axis);
    shape_append(&shape, &indices->fact.shape, 0, value_rank(indices));
    shape_append(&shape, &data->fact.shape, (int)axis + 1, value_rank(data));
    result_like(b, data, &shape);
}

static fr_status evaluate_gather(Evaluation *e) {
    const Tensor *data = &e->in[0], *indices = &e->in[1], *y = &e->out[0];
    int axis = (int)ATTRS(e->node, AxisAttrs)->axis;
    int64_t total = tensor_count(y), count = tensor_count(indices), extent = data->shape[axis];
    int64_t inner = lines_along(data, axis).stride;
    size_t bytes = (size_t)inner * type_size(y->type);
    for (int64_t outer = 0, done = 0; done < total; outer++) {
        for (int64_t i = 0; i < count; i++, done += inner) {
            int64_t index;
            TRY(read_index(indices, i, extent, &index, e->error));
            memcpy(element_at(y, done), element_at(data, (outer * extent + index) * inner), bytes);
        }
    }
    return FR_OK;
}

/* Whether constant indices step evenly inside the axis, all counted from the same end. */
static bool constant_slice(const Tensor *indices, Dim extent, SliceAttrs *slice) {
    int64_t count = tensor_count(indices);
    if (count == 0)
        return false;
    int64_t first = tensor_integer(indices, 0), previous = first;
    for (int64_t i = 0; i < count; i++) {
        int64_t index = tensor_integer(indices, i), bound = dim_highest(extent);
        if ((index < 0) != (first < 0) || index >= bound || index < -bound)
            return false;
        if (i == 1)
            slice->step = index - previous;
        if (i > 0 && (index - previous != slice->step || slice->step == 0))
            return false;
        previous = index;
    }
    slice->start = first < 0 ? dim_add(extent, DIM(first)) : DIM(first);
    return true;
}

/* Whether the indices, in row-major order, are those of a slice. */
static bool indices_slice(const Value *indices, Dim extent, SliceAttrs *slice) {
    *slice = (SliceAttrs){.count = shape_count(&indices->fact.shape), .step = 1};
    if (indices->kind == VALUE_CONSTANT)
        return constant_slice(indices->constant, extent, slice);
    if (indices->dims && dim_is(slice->count, 1)) {
        Dim index = indices->dims[0];
        slice->start = dim_add(index, dim_mul(dim_less(index, DIM(0)), extent));
        return dim_is_valid(slice->start);
    }
    const Value *flat = value_made_by(indices, &op_reshape) ? indices->producer->inputs[0] : indices;
    const Node *iota = value_made_by(flat, &op_iota);
    return iota && !iota->epilogue && dim_same(value_extent(flat, (int)ATTRS(iota, IotaAttrs)->axis), slice->count);
}

static Value *simplify_gather(Builder *b, const Node *node) {
    int axis = (int)ATTRS(node, AxisAttrs)->axis;
    Value *data = node->inputs[0], *simpler = simplify_to_dims(b, node);
    SliceAttrs slice;
    if (simpler || !indices_slice(node->inputs[1], value_extent(data, axis), &slice))
        return simpler;
    return build_reshape(b, build_slice(b, data, axis, slice.start, slice.count, slice.step), result_shape(node));
}

const Op op_gather = {
    .name = "gather",
    .flags = OP_MOVES_DATA | OP_ANY_AXIS_ORDER,
    GATHER_OP,
    OP_ATTRS(AxisAttrs, FIELD(AxisAttrs, axis, FIELD_INT)),
    .infer = infer_gather,
    .evaluate = evaluate_gather,
    .simplify = simplify_gather,
};

static void infer_gather_elements(Builder *b, const Node *node) {
    if (check_element_indices(b, node->inputs[0], node->inputs[1], ATTRS(node, AxisAttrs)->axis))
        result_like(b, node->inputs[0], &node->inputs[1]->fact.shape);
}

static fr_status evaluate_gather_elements(Evaluation *e) {
    const Tensor *data = &e->in[0], *indices = &e->in[1];
    int axis = (int)ATTRS(e->node, AxisAttrs)->axis;
    int64_t position[FR_MAX_RANK] = {0};
    for (int64_t i = 0, count = tensor_count(indices); i < count; i++) {
        int64_t offset;
        TRY(locate_element(data, indices, axis, position, &offset, e->error));
        memcpy(element_at(&e->out[0], i), element_at(data, offset), type_size(data->type));
        next_position(indices->rank, indices->shape, position);
    }
    return FR_OK;
}

const Op op_gather_elements = {
    .name = "gather_elements",
    .flags = OP_MOVES_DATA | OP_ANY_STRIDES,
    GATHER_OP,
    OP_ATTRS(AxisAttrs, FIELD(AxisAttrs, axis, FIELD_INT)),
    .infer = infer_gather_elements,
    .evaluate = evaluate_gather_elements,
    .simplify = simplify_to_dims,
};

static void infer_gather_nd(Builder *b, const Node *node) {
    Shape shape;
    if (shape_of_slices(b, node->inputs[0], node->inputs[1], ATTRS(node, GatherNdAttrs)->batch_axes, &shape))
        result_like(b, node->inputs[0], &shape);
}

static fr_status evaluate_gather_nd(Evaluation *e) {
    const Tensor *data = &e->in[0], *indices = &e->in[1], *y = &e->out[0];
    int batch_axes = (int)ATTRS(e->node, GatherNdAttrs)->batch_axes, tuple_axes = indices->rank - 1;
    int64_t total = tensor_count(y), inner = 1, position[FR_MAX_RANK] = {0};
    for (int axis = tuple_axes; total > 0 && axis < y->rank; axis++)
        inner *= y->shape[axis];
    for (int64_t done = 0; done < total; done += inner) {
        int64_t offset;
        TRY(locate_slice(data, indices, batch_axes, position, &offset, e->error));
        memcpy(element_at(y, done), element_at(data, offset), (size_t)inner * type_size(y->type));
        next_position(tuple_axes, indices->shape, position);
    }
    return FR_OK;
}

/* Merges the addressed axes, and gathers from that one. A tuple that is out of range stays so. */
static void expand_gather_nd(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    Value *data = inputs[0], *indices = build_cast(b, inputs[1], FR_I64);
    if (builder_failed(b))
        return;
    int batch_axes = (int)ATTRS(node, GatherNdAttrs)->batch_axes;
    int axes = batch_axes + (int)value_extent(indices, -1).value;
    Shape tuples = indices->fact.shape;
    tuples.rank--;
    Value *merged = build_full(b, FR_I64, &tuples, 0), *inside = build_real(b, FR_BOOL, 1);
    for (int axis = 0; axis < axes; axis++) {
        Value *extent = build_dim(b, FR_I64, value_extent(data, axis)), *index;
        if (axis < batch_axes) {
            index = build_iota(b, FR_I64, &tuples, axis);
        } else {
            index = build_index(b, indices, -1, DIM(axis - batch_axes));
            Value *from_end = build_add(b, index, extent);
            index = build_select(b, build_with(b, MAP_LESS, index, 0), from_end, index);
            inside = build_binary(b, MAP_AND, inside, build_within(b, index, value_extent(data, axis)));
        }
        merged = build_add(b, build_mul(b, merged, extent), index);
    }
    merged = build_select(b, inside, merged, build_dim(b, FR_I64, shape_product(&data->fact.shape, 0, axes)));
    results[0] = build_reshape(b, build_gather(b, build_merge_axes(b, data, 0, axes), merged, 0), result_shape(node));
}

const Op op_gather_nd = {
    .name = "gather_nd",
    .flags = OP_MOVES_DATA,
    GATHER_OP,
    OP_ATTRS(GatherNdAttrs, FIELD(GatherNdAttrs, batch_axes, FIELD_INT)),
    .infer = infer_gather_nd,
    .evaluate = evaluate_gather_nd,
    .expand = expand_gather_nd,
    .simplify = simplify_to_dims,
};

static void infer_diag_gather(Builder *b, const Node *node) {
    const DiagGatherAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    if (!check_ranks(b, x, 2, FR_MAX_RANK, "the input") || !check_offset(b, attrs->offset, "the offset") ||
        !BUILDER_CHECK(b, type_is_number_or_bool(value_type(x)), "%s has no zero", type_name(value_type(x))))
        return;
    Shape shape = x->fact.shape;
    shape.at[shape.rank - 1] = attrs->length;
    result_like(b, x, &shape);
}

static fr_status evaluate_diag_gather(Evaluation *e) {
    const Tensor *x = &e->in[0], *y = &e->out[0];
    Lines rows = lines_along(y, y->rank - 1);
    int64_t offset = dim_evaluate(ATTRS(e->node, DiagGatherAttrs)->offset, e->symbols), width = x->shape[x->rank - 1];
    size_t size = type_size(y->type);
    for (int64_t row = 0; row < rows.count; row++) {
        int64_t shift = clamp_i64(offset, INT64_MIN / 4, INT64_MAX / 4) - row % x->shape[x->rank - 2];
        int64_t first = max_i64(0, -shift), end = min_i64(rows.length, width - shift);
        memset(element_at(y, row * rows.length), 0, (size_t)rows.length * size);
        if (first < end)
            memcpy(element_at(y, row * rows.length + first), element_at(x, row * width + shift + first),
                   (size_t)(end - first) * size);
    }
    return FR_OK;
}

static void expand_diag_gather(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const DiagGatherAttrs *attrs = node->attrs;
    Value *x = inputs[0], *zero = build_like(b, x, 0);
    Dim width = value_extent(x, -1);
    if (dim_is(width, 0)) {
        results[0] = build_broadcast(b, zero, result_shape(node));
        return;
    }
    Shape plane = {2, {value_extent(x, -2), attrs->length}};
    Value *column = build_iota(b, FR_I64, &plane, 1);
    column = build_sub(b, column, build_iota(b, FR_I64, &plane, 0));
    column = build_add(b, column, build_dim(b, FR_I64, attrs->offset));
    Value *inside = build_within(b, column, width);
    Value *indices = build_broadcast(b, build_select(b, inside, column, build_like(b, column, 0)), result_shape(node));
    Value *read = BUILD(b, &op_gather_elements, &(AxisAttrs){value_rank(x) - 1}, x, indices);
    results[0] = build_select(b, inside, read, zero);
}

const Op op_diag_gather = {
    .name = "diag_gather",
    .flags = OP_MOVES_DATA,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(DiagGatherAttrs, FIELD(DiagGatherAttrs, offset, FIELD_DIM), FIELD(DiagGatherAttrs, length, FIELD_DIM)),
    .infer = infer_diag_gather,
    .evaluate = evaluate_diag_gather,
    .expand = expand_diag_gather,
};
