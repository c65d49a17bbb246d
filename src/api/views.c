/* Tensors that share another's memory. */
#include "api/handles.h"

fr_status api_tensor_view(const fr_tensor *tensor, const Tensor *core, fr_tensor **view, fr_error *error) {
    Tensor retained = tensor_retain(core);
    TRY(api_tensor_adopt(&retained, tensor->device, view, error));
    (*view)->base = RETAIN(fr_tensor, tensor->base ? tensor->base : tensor);
    return FR_OK;
}

/* A container is always a scalar. */
static bool has_elements(const fr_tensor *tensor) {
    return tensor && tensor->core.type <= FR_STRING;
}

fr_status fr_tensor_reshape(const fr_tensor *tensor, int rank, const int64_t *shape, fr_tensor **view,
                            fr_error *error) {
    ENTER_STORING(view);
    REQUIRE(has_elements(tensor) && (shape || rank == 0));
    Tensor core = tensor->core;
    TRY(tensor_reshape(&core, rank, shape, error));
    return api_tensor_view(tensor, &core, view, error);
}

fr_status fr_tensor_permute(const fr_tensor *tensor, const int *order, fr_tensor **view, fr_error *error) {
    ENTER_STORING(view);
    REQUIRE(has_elements(tensor) && (order || tensor->core.rank == 0));
    Tensor core = tensor->core;
    TRY(tensor_permute(&core, order, error));
    return api_tensor_view(tensor, &core, view, error);
}

fr_status fr_tensor_slice(const fr_tensor *tensor, int axis, int64_t start, int64_t count, int64_t step,
                          fr_tensor **view, fr_error *error) {
    ENTER_STORING(view);
    REQUIRE(has_elements(tensor));
    Tensor core = tensor->core;
    TRY(tensor_slice(&core, axis, start, count, step, error));
    return api_tensor_view(tensor, &core, view, error);
}

fr_status fr_tensor_broadcast(const fr_tensor *tensor, int rank, const int64_t *shape, fr_tensor **view,
                              fr_error *error) {
    ENTER_STORING(view);
    REQUIRE(has_elements(tensor) && (shape || rank == 0));
    Tensor core = tensor->core;
    TRY(tensor_broadcast(&core, rank, shape, error));
    return api_tensor_view(tensor, &core, view, error);
}

fr_status fr_tensor_restride(const fr_tensor *tensor, int64_t offset, fr_type type, int rank, const int64_t *shape,
                             const int64_t *strides, fr_tensor **view, fr_error *error) {
    ENTER_STORING(view);
    REQUIRE(tensor && is_plain_type(tensor->core.type) && is_plain_type(type));
    REQUIRE(shape || rank == 0);
    Buffer *buffer = tensor->core.buffer;
    if (!buffer)
        return fail(error, FR_INVALID_ARGUMENT, "an item of a container cannot be restrided: clone it first");
    size_t bytes;
    TRY(tensor_measure(type, rank, shape, &bytes, error));
    if (__builtin_add_overflow(tensor->core.offset, offset, &offset) || offset < 0 || (uint64_t)offset > buffer->size)
        return fail(error, FR_INVALID_ARGUMENT, "the offset leaves the buffer of %zu bytes", buffer->size);
    Tensor dense = tensor_over(type, rank, shape, NULL), core = dense;
    tensor_place(&core, buffer, offset);
    TRY(api_check_aligned((uintptr_t)(buffer->device ? buffer->handle : buffer->host) + (uintptr_t)offset, type,
                          error));
    TRY(tensor_restride(&core, rank, shape, strides ? strides : dense.strides, 0, error));
    return api_tensor_view(tensor, &core, view, error);
}
