#include "tensor/tensor.h"

#include "base/arithmetic.h"
#include "base/limits.h"
#include "tensor/boxed.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

Tensor tensor_over(fr_type type, int rank, const int64_t *shape, void *data) {
    Tensor tensor = {.type = type, .rank = rank, .data = data};
    uint64_t stride = 1; /* may wrap if the tensor is empty, when strides do not matter */
    for (int axis = rank - 1; axis >= 0; axis--) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)shape[axis];
    }
    return tensor;
}

fr_status tensor_measure(fr_type type, int rank, const int64_t *shape, size_t *bytes, fr_error *error) {
    if (!type_size(type))
        return fail(error, FR_INVALID_ARGUMENT, "%d is not an element type", (int)type);
    if (rank < 0 || rank > FR_MAX_RANK)
        return fail(error, rank < 0 ? FR_INVALID_ARGUMENT : FR_LIMIT_EXCEEDED, "a rank of %d is outside 0 to %d", rank,
                    FR_MAX_RANK);
    /* An empty tensor's other extents must not overflow either, since strides are their products. */
    int64_t size = (int64_t)type_size(type);
    bool empty = false, fits = true;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0)
            return fail(error, FR_INVALID_ARGUMENT, "the shape %s has a negative extent",
                        extents_label(rank, shape).chars);
        empty |= shape[axis] == 0;
        fits &= checked_mul(size, max_i64(shape[axis], 1), &size);
    }
    if (!fits || (!empty && (size > LIMIT_TENSOR_BYTES || (uint64_t)size > PTRDIFF_MAX)))
        return fail(error, FR_LIMIT_EXCEEDED, "the tensor %s%s is too large: the limit is %" PRId64 " bytes",
                    type_name(type), extents_label(rank, shape).chars, min_i64(LIMIT_TENSOR_BYTES, PTRDIFF_MAX));
    *bytes = empty ? 0 : (size_t)size;
    return FR_OK;
}

fr_status tensor_allocate(fr_type type, int rank, const int64_t *shape, Tensor *tensor, fr_error *error) {
    size_t bytes;
    Buffer *buffer;
    TRY(tensor_measure(type, rank, shape, &bytes, error));
    TRY(buffer_allocate(bytes, &buffer, error));
    *tensor = tensor_over(type, rank, shape, NULL);
    tensor_place(tensor, buffer, 0);
    return FR_OK;
}

void tensor_place(Tensor *tensor, Buffer *buffer, int64_t offset) {
    tensor->buffer = buffer;
    tensor->offset = offset;
    tensor->data = buffer && buffer->host ? buffer->host + offset : NULL;
}

Tensor tensor_retain(const Tensor *tensor) {
    buffer_retain(tensor->buffer);
    return *tensor;
}

void tensor_release(Tensor *tensor) {
    Buffer *buffer = tensor->buffer;
    *tensor = (Tensor){0};
    buffer_release(buffer);
}

int64_t tensor_count(const Tensor *tensor) {
    uint64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= (uint64_t)tensor->shape[axis];
    return (int64_t)count;
}

size_t tensor_bytes(const Tensor *tensor) {
    return (size_t)tensor_count(tensor) * type_size(tensor->type);
}

bool tensor_is_dense(const Tensor *tensor) {
    uint64_t stride = 1;
    bool dense = true;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        dense &= tensor->shape[axis] == 1 || (uint64_t)tensor->strides[axis] == stride;
        stride *= (uint64_t)tensor->shape[axis];
    }
    return dense || !stride;
}

bool tensor_is_aligned(const Tensor *tensor) {
    size_t size = type_size(tensor->type);
    return !size || (uintptr_t)tensor->data % (size & -size) == 0;
}

/* Each axis must step past all that the axes with smaller strides reach. */
bool tensor_overlaps_itself(const Tensor *tensor) {
    if (!tensor_count(tensor))
        return false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 1)
            continue;
        int64_t stride = llabs(tensor->strides[axis]), reach = 0;
        for (int other = 0; other < tensor->rank; other++)
            if (other != axis && tensor->shape[other] > 1 && llabs(tensor->strides[other]) <= stride)
                reach += (tensor->shape[other] - 1) * llabs(tensor->strides[other]);
        if (stride <= reach)
            return true;
    }
    return false;
}

bool tensor_same_shape(const Tensor *a, const Tensor *b) {
    return a->rank == b->rank && !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape);
}

bool tensor_span(const Tensor *tensor, int64_t *first, int64_t *end) {
    *first = *end = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (!tensor->shape[axis])
            return true;
    int64_t size = (int64_t)type_size(tensor->type);
    *end = size;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach, *side = tensor->strides[axis] < 0 ? first : end;
        if (!checked_mul(tensor->shape[axis] - 1, tensor->strides[axis], &reach) || !checked_mul(reach, size, &reach) ||
            !checked_add(*side, reach, side))
            return false;
    }
    return *first > INT64_MIN;
}

fr_status tensor_densify(const Tensor *from, Tensor *dense, fr_error *error) {
    if (!tensor_is_dense(from))
        return tensor_clone(from, dense, error);
    Tensor same = tensor_over(from->type, from->rank, from->shape, from->data);
    same.buffer = buffer_retain(from->buffer);
    same.offset = from->offset;
    *dense = same;
    return FR_OK;
}

static bool objects_equal(fr_type type, const void *a, const void *b) {
    if (a == b || !a || !b)
        return a == b;
    if (type == FR_STRING) {
        const String *x = a, *y = b;
        return x->length == y->length && !memcmp(x->chars, y->chars, x->length);
    }
    const Items *x = a, *y = b;
    bool equal = x->count == y->count;
    for (int i = 0; equal && i < x->count; i++)
        equal = tensor_equal(&x->at[i], &y->at[i]);
    return equal;
}

bool tensor_equal(const Tensor *a, const Tensor *b) {
    if (a->type != b->type || !tensor_same_shape(a, b))
        return false;
    int64_t count = tensor_count(a);
    bool boxed = type_is_boxed(a->type), equal = true;
    if (count && !boxed && tensor_is_dense(a) && tensor_is_dense(b))
        return !memcmp(a->data, b->data, tensor_bytes(a));
    for (int64_t i = 0; equal && i < count; i++) {
        void *x = tensor_element(a, i), *y = tensor_element(b, i);
        equal = boxed ? objects_equal(a->type, *(void **)x, *(void **)y) : !memcmp(x, y, type_size(a->type));
    }
    return equal;
}

void *tensor_element(const Tensor *tensor, int64_t index) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis > 0 && index; axis--) {
        offset += index % tensor->shape[axis] * tensor->strides[axis];
        index /= tensor->shape[axis];
    }
    if (tensor->rank)
        offset += index * tensor->strides[0];
    return (char *)tensor->data + offset * (int64_t)type_size(tensor->type);
}

double tensor_real(const Tensor *tensor, int64_t index) {
    return element_real(tensor->type, tensor_element(tensor, index));
}

int64_t tensor_integer(const Tensor *tensor, int64_t index) {
    return element_integer(tensor->type, tensor_element(tensor, index));
}
