/* Opening devices, and tensors on either side of one. */
#include "runtime/runtime.h"

fr_status device_open(const Backend *backend, const DeviceOptions *options, Device **device, fr_error *error) {
    Device *opened = *device = (Device *)NEW_ARRAY(char, backend->device_size);
    if (!opened)
        return fail_memory(error);
    opened->backend = backend;
    atomic_init(&opened->references, 1);
    opened->options = *options;
    opened->options.kernels = opened->options.cache_folder = NULL;
    fr_status status = backend->open(opened, options, error);
    if (status != FR_OK) {
        device_release(opened);
        *device = NULL;
    }
    return status;
}

Device *device_retain(Device *device) {
    if (device)
        atomic_fetch_add(&device->references, 1);
    return device;
}

void device_release(Device *device) {
    if (!device || atomic_fetch_sub(&device->references, 1) != 1)
        return;
    if (device->backend->close)
        device->backend->close(device);
    memory_free(device);
}

static bool is_host(const Device *device) {
    return !device || device->backend->on_host;
}

bool device_shares_memory(const Device *a, const Device *b) {
    if (is_host(a) || is_host(b))
        return is_host(a) && is_host(b);
    return a->backend == b->backend && a->options.index == b->options.index;
}

bool device_holds(const Device *device, const Tensor *tensor) {
    if (is_host(device))
        return tensor->data || !tensor_count(tensor);
    return tensor->buffer && device_shares_memory(device, tensor->buffer->device);
}

fr_status device_buffer(Device *device, MemoryKind kind, size_t size, Buffer **buffer, fr_error *error) {
    if (is_host(device))
        return buffer_allocate(size, buffer, error);
    return device->backend->allocate(device, size ? size : 1, kind, buffer, error);
}

fr_status device_tensor(Device *device, MemoryKind kind, fr_type type, int rank, const int64_t *shape, Tensor *tensor,
                        fr_error *error) {
    if (!is_host(device) && type_is_boxed(type))
        return fail(error, FR_UNSUPPORTED, "%s values live on the host only", type_name(type));
    size_t bytes;
    Buffer *buffer;
    TRY(tensor_measure(type, rank, shape, &bytes, error));
    TRY(is_host(device) ? buffer_allocate_briefly(bytes, &buffer, error)
                        : device_buffer(device, kind, bytes, &buffer, error));
    *tensor = tensor_over(type, rank, shape, NULL);
    tensor_place(tensor, buffer, 0);
    return FR_OK;
}

fr_status device_upload_span(Stream *stream, const Tensor *from, Tensor *to, fr_error *error) {
    int64_t first, end;
    if (!tensor_span(from, &first, &end))
        return fail(error, FR_LIMIT_EXCEEDED, "the strides of %s overflow", tensor_label(from).chars);
    size_t lead = (size_t)device_span_lead(first), size = (size_t)(end - first);
    Buffer *buffer;
    TRY(device_buffer(stream->device, MEMORY_DEVICE, lead + size, &buffer, error));
    const Backend *backend = stream->device->backend;
    if (size && backend->upload(stream, buffer, lead, (const char *)from->data + first, size, error)) {
        buffer_release(buffer);
        return error->status;
    }
    *to = *from;
    tensor_place(to, buffer, (int64_t)lead - first);
    return FR_OK;
}

/* Sends whichever is smaller, the bytes that `from` spans or a dense copy, and lets the device rearrange them. */
static fr_status upload_strided(Stream *stream, const Tensor *to, const Tensor *from, fr_error *error) {
    int64_t first, end;
    Tensor packed = {0}, staged = {0};
    if (!tensor_span(from, &first, &end) || end - first > (int64_t)tensor_bytes(from)) {
        TRY(tensor_densify(from, &packed, error));
        from = &packed;
    }
    fr_status status = device_upload_span(stream, from, &staged, error);
    if (status == FR_OK)
        status = stream->device->backend->copy(stream, to, &staged, error);
    tensor_release(&staged);
    tensor_release(&packed);
    return status;
}

/* Goes through a dense tensor on the side whose strides are in the way. */
static fr_status download_strided(Stream *stream, const Tensor *to, const Tensor *from, fr_error *error) {
    Tensor dense;
    Device *side = tensor_is_dense(from) ? NULL : stream->device;
    TRY(device_tensor(side, MEMORY_DEVICE, from->type, from->rank, from->shape, &dense, error));
    fr_status status = device_copy(stream, &dense, from, error);
    if (status == FR_OK)
        status = device_copy(stream, to, &dense, error);
    tensor_release(&dense);
    return status;
}

static fr_status check_copy(const Tensor *to, const Tensor *from, fr_error *error) {
    if (to->type != from->type || !tensor_same_shape(to, from))
        return fail(error, FR_INVALID_ARGUMENT, "cannot copy %s into %s", tensor_label(from).chars,
                    tensor_label(to).chars);
    if (tensor_count(to) && !tensor_is_dense(to) && tensor_overlaps_itself(to))
        return fail(error, FR_INVALID_ARGUMENT, "cannot write to a %s whose strides overlap", tensor_label(to).chars);
    return FR_OK;
}

fr_status device_copy(Stream *stream, const Tensor *to, const Tensor *from, fr_error *error) {
    TRY(check_copy(to, from, error));
    if (!tensor_count(to))
        return FR_OK;
    const Device *device = stream && !is_host(stream->device) ? stream->device : NULL;
    bool to_device = device && device_holds(device, to), from_device = device && device_holds(device, from);
    if ((!to_device && !to->data) || (!from_device && !from->data))
        return fail(error, FR_INVALID_ARGUMENT, "the %s is on another device", tensor_label(to).chars);
    if (!to_device && !from_device) {
        tensor_copy(to, from);
        return FR_OK;
    }
    const Backend *backend = device->backend;
    if (to_device && from_device)
        return backend->copy(stream, to, from, error);
    if (!tensor_is_dense(to) || !tensor_is_dense(from))
        return (to_device ? upload_strided : download_strided)(stream, to, from, error);
    if (to_device)
        return backend->upload(stream, to->buffer, (size_t)to->offset, from->data, tensor_bytes(to), error);
    return backend->download(stream, to->data, from->buffer, (size_t)from->offset, tensor_bytes(to), error);
}
