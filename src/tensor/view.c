/* Views: other shapes and strides over the same memory. */
#include "base/arithmetic.h"
#include "tensor/tensor.h"

#include <inttypes.h>

static void advance(Tensor *tensor, int64_t bytes) {
    tensor->offset += bytes;
    if (tensor->data)
        tensor->data = (char *)tensor->data + bytes;
}

/* `tensor` with another shape, and dense strides. */
static fr_status with_shape(const Tensor *tensor, int rank, const int64_t *shape, Tensor *view, fr_error *error) {
    size_t bytes;
    if (tensor_measure(tensor->type, rank, shape, &bytes, error) != FR_OK)
        return error->status = FR_INVALID_ARGUMENT;
    *view = tensor_over(tensor->type, rank, shape, tensor->data);
    view->buffer = tensor->buffer;
    view->offset = tensor->offset;
    return FR_OK;
}

/* Deals the new axes, innermost first, out of runs of old axes that are evenly strided. */
static bool reshape_strides(const Tensor *from, Tensor *to) {
    int next = from->rank - 1;
    int64_t left = 1, stride = 1;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        for (; left % to->shape[axis]; next--) {
            if (from->shape[next] == 1)
                continue;
            if (left == 1)
                stride = from->strides[next];
            else if (from->strides[next] != stride * left)
                return false;
            left *= from->shape[next];
        }
        to->strides[axis] = stride;
        stride *= to->shape[axis];
        left /= to->shape[axis];
    }
    return true;
}

fr_status tensor_reshape(Tensor *tensor, int rank, const int64_t *shape, fr_error *error) {
    Tensor view;
    TRY(with_shape(tensor, rank, shape, &view, error));
    if (tensor_count(&view) != tensor_count(tensor))
        return fail(error, FR_INVALID_ARGUMENT, "cannot reshape %s to %s: the element counts differ",
                    tensor_label(tensor).chars, extents_label(rank, shape).chars);
    if (!tensor_is_dense(tensor) && !reshape_strides(tensor, &view))
        return fail(error, FR_INVALID_ARGUMENT, "cannot reshape %s with strides %s to %s without a copy",
                    tensor_label(tensor).chars, extents_label(tensor->rank, tensor->strides).chars,
                    extents_label(rank, shape).chars);
    *tensor = view;
    return FR_OK;
}

fr_status tensor_permute(Tensor *tensor, const int *order, fr_error *error) {
    Tensor view = *tensor;
    unsigned seen = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int from = order[axis];
        if (from < 0 || from >= tensor->rank || seen >> from & 1)
            return fail(error, FR_INVALID_ARGUMENT, "the order must name each axis of %s once, but has %d at %d",
                        tensor_label(tensor).chars, from, axis);
        seen |= 1U << from;
        view.shape[axis] = tensor->shape[from];
        view.strides[axis] = tensor->strides[from];
    }
    *tensor = view;
    return FR_OK;
}

static bool slice_fits(int64_t extent, int64_t start, int64_t count, int64_t step) {
    int64_t last;
    if (count <= 0 || !step)
        return !count && step;
    return checked_mul(count - 1, step, &last) && checked_add(last, start, &last) && min_i64(start, last) >= 0 &&
           max_i64(start, last) < extent;
}

fr_status tensor_slice(Tensor *tensor, int axis, int64_t start, int64_t count, int64_t step, fr_error *error) {
    if (axis < 0 || axis >= tensor->rank)
        return fail(error, FR_INVALID_ARGUMENT, "%s has no axis %d", tensor_label(tensor).chars, axis);
    if (!slice_fits(tensor->shape[axis], start, count, step))
        return fail(error, FR_INVALID_ARGUMENT,
                    "%" PRId64 " elements from %" PRId64 " in steps of %" PRId64 " do not fit axis %d of %s", count,
                    start, step, axis, tensor_label(tensor).chars);
    tensor->shape[axis] = count;
    if (!tensor_count(tensor))
        return FR_OK;
    advance(tensor, start * tensor->strides[axis] * (int64_t)type_size(tensor->type));
    if (count > 1)
        tensor->strides[axis] *= step;
    return FR_OK;
}

fr_status tensor_broadcast(Tensor *tensor, int rank, const int64_t *shape, fr_error *error) {
    Tensor view;
    TRY(with_shape(tensor, rank, shape, &view, error));
    bool fits = rank >= tensor->rank;
    for (int axis = 0; fits && axis < rank; axis++) {
        int from = axis - (rank - tensor->rank);
        bool kept = from >= 0 && tensor->shape[from] == shape[axis];
        view.strides[axis] = kept ? tensor->strides[from] : 0;
        fits = kept || from < 0 || tensor->shape[from] == 1;
    }
    if (!fits)
        return fail(error, FR_INVALID_ARGUMENT, "cannot broadcast %s to %s", tensor_label(tensor).chars,
                    extents_label(rank, shape).chars);
    *tensor = view;
    return FR_OK;
}

/* Whether the view, moved by `bytes`, stays in the buffer or, with none, in what `tensor` itself spans. */
static bool stays_inside(const Tensor *tensor, const Tensor *view, int64_t bytes) {
    int64_t low = -tensor->offset, high = tensor->buffer ? (int64_t)tensor->buffer->size - tensor->offset : 0;
    int64_t first, end;
    if (!tensor->buffer && !tensor_span(tensor, &low, &high))
        return false;
    return tensor_span(view, &first, &end) && checked_add(first, bytes, &first) && checked_add(end, bytes, &end) &&
           first >= low && end <= high;
}

fr_status tensor_restride(Tensor *tensor, int rank, const int64_t *shape, const int64_t *strides,
                          int64_t element_offset, fr_error *error) {
    Tensor view;
    int64_t bytes;
    TRY(with_shape(tensor, rank, shape, &view, error));
    if (tensor_count(&view)) {
        for (int axis = 0; axis < rank; axis++)
            view.strides[axis] = strides[axis];
        if (!checked_mul(element_offset, (int64_t)type_size(view.type), &bytes) || !stays_inside(tensor, &view, bytes))
            return fail(error, FR_INVALID_ARGUMENT,
                        "%s with strides %s at offset %" PRId64 " reaches outside the tensor's memory",
                        tensor_label(&view).chars, extents_label(rank, strides).chars, element_offset);
        advance(&view, bytes);
    }
    *tensor = view;
    return FR_OK;
}
