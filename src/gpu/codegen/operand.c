#include "gpu/codegen/operand.h"

static Dim in_bytes(Dim elements, fr_type type) {
    return dim_mul(elements, DIM((int64_t)type_size(type)));
}

static Operand operand_of_value(const Value *value, Home home, int index) {
    Operand operand = {.type = value_type(value), .shape = value->fact.shape, .home = home, .index = index};
    for (int axis = 0; axis < operand.shape.rank; axis++)
        operand.strides[axis] = value->layout.strides[axis];
    operand.misalignment = in_bytes(value->layout.offset, operand.type);
    operand.is_constant = value->layout.base->kind == VALUE_CONSTANT;
    return operand;
}

Operand operand_input(const Node *node, int index) {
    return operand_of_value(node->inputs[index], HOME_INPUT, index);
}

Operand operand_output(const Node *node, int index) {
    return operand_of_value(node->outputs[index], HOME_OUTPUT, index);
}

Operand operand_dense(fr_type type, const Shape *shape, Home home) {
    Operand operand = {.type = type, .shape = *shape, .home = home};
    for (int axis = 0; axis < shape->rank; axis++)
        operand.strides[axis] = shape_product(shape, axis + 1, shape->rank);
    return operand;
}

Operand operand_of_buffer(fr_type type, const Shape *shape, Buffer *buffer) {
    Operand operand = operand_dense(type, shape, HOME_BUFFER);
    operand.buffer = buffer;
    operand.is_constant = true;
    return operand;
}

Operand operand_slice(const Operand *operand, int axis, Dim start, Dim count) {
    Operand view = *operand;
    view.shape.at[axis] = count;
    view.shift = dim_add(view.shift, in_bytes(dim_mul(start, view.strides[axis]), view.type));
    return view;
}

static void append_axis(Operand *view, Dim extent, Dim stride) {
    view->shape.at[view->shape.rank] = extent;
    view->strides[view->shape.rank++] = stride;
}

Operand operand_axes(const Operand *operand, int first_axis, int end_axis) {
    Operand view = *operand;
    view.shape.rank = 0;
    for (int axis = first_axis; axis < end_axis; axis++)
        append_axis(&view, operand->shape.at[axis], operand->strides[axis]);
    return view;
}

Operand operand_move_axis(const Operand *operand, int from, int to) {
    Operand view = *operand;
    int direction = from < to ? 1 : -1;
    for (int axis = from; axis != to; axis += direction) {
        view.shape.at[axis] = operand->shape.at[axis + direction];
        view.strides[axis] = operand->strides[axis + direction];
    }
    view.shape.at[to] = operand->shape.at[from];
    view.strides[to] = operand->strides[from];
    return view;
}

/* A symbolic extent that is not the target's may turn out to be 1 or not. */
static Dim broadcast_stride(Dim extent, Dim target, Dim stride) {
    if (dim_same(extent, target))
        return stride;
    return dim_select(dim_equal(extent, DIM(1)), DIM(0), stride);
}

Operand operand_broadcast(const Operand *operand, const Shape *shape) {
    Operand view = *operand;
    view.shape = *shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        int own = axis - (shape->rank - operand->shape.rank);
        view.strides[axis] =
            own < 0 ? DIM(0) : broadcast_stride(operand->shape.at[own], shape->at[axis], operand->strides[own]);
    }
    return view;
}

fr_type type_of_bits(size_t bytes) {
    return bytes == 1 ? FR_U8 : bytes == 2 ? FR_U16 : bytes == 4 ? FR_U32 : FR_U64;
}

Operand operand_as_bits(const Operand *operand) {
    Operand view = *operand;
    view.type = type_of_bits(type_size(operand->type));
    return view;
}

Operand operand_merged_from(const Operand *operand, int first_axis) {
    Operand view = operand_axes(operand, 0, first_axis);
    for (int axis = first_axis; axis < operand->shape.rank; axis++) {
        Dim extent = operand->shape.at[axis], stride = operand->strides[axis];
        if (dim_is(extent, 1))
            continue;
        if (view.shape.rank > first_axis && dim_same(operand_stride(&view, -1), dim_mul(stride, extent)))
            extent = dim_mul(extent, view.shape.at[--view.shape.rank]);
        append_axis(&view, extent, stride);
    }
    return view;
}

Operand operand_merged(const Operand *operand) {
    return operand_merged_from(operand, 0);
}
