/* Device memory, and copies between it and the host. */
#include "base/arithmetic.h"
#include "gpu/cuda/driver/device.h"

#include <string.h>

/* A transfer goes in pieces, so that the host copies one while the bus carries another. */
enum { PIECE_BYTES = 256 << 10, HALF_BYTES = STAGING_PIECES * PIECE_BYTES, PIECE_ALIGNMENT = 256 };

static size_t piece_at(size_t at, size_t size) {
    return size - at < PIECE_BYTES ? size - at : PIECE_BYTES;
}

static void free_memory(Buffer *buffer) {
    const CudaDevice *device = (CudaDevice *)buffer->device;
    fr_error ignored;
    if (context_enter(device, &ignored) != FR_OK)
        return;
    /* Both wait for the work that is queued. */
    if (buffer->host)
        device->api->cuMemFreeHost(buffer->host);
    else
        device->api->cuMemFree(buffer_address(buffer, 0));
    context_leave(device);
}

static void free_result(Buffer *buffer) {
    CudaDevice *device = (CudaDevice *)buffer->device;
    fr_error ignored;
    if (context_enter(device, &ignored) != FR_OK)
        return;
    if (!spares_keep(device, buffer_address(buffer, 0), buffer->size))
        device->api->cuMemFree(buffer_address(buffer, 0));
    context_leave(device);
}

static fr_status reserve(CudaDevice *device, size_t size, MemoryKind kind, void **address, fr_error *error) {
    const CudaApi *api = device->api;
    if (kind == MEMORY_HOST_VISIBLE)
        return CUDA(api, cuMemHostAlloc, address, size, CU_MEMHOSTALLOC_DEVICEMAP);
    CUdeviceptr number = kind == MEMORY_RESULT ? spares_take(device, size) : 0;
    CUresult result = number ? CUDA_SUCCESS : api->cuMemAlloc(&number, size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && spares_free(device))
        result = api->cuMemAlloc(&number, size);
    TRY(cuda_status(api, result, "cuMemAlloc", error));
    memcpy((void *)address, &number, sizeof *address);
    return FR_OK;
}

int64_t cuda_free_bytes(const Device *base) {
    const CudaDevice *device = (const CudaDevice *)base;
    size_t free_bytes = 0, total = 0;
    fr_error ignored, *error = &ignored;
    return IN_CONTEXT(device, CUDA(device->api, cuMemGetInfo, &free_bytes, &total)) ? -1 : (int64_t)free_bytes;
}

fr_status cuda_allocate(Device *base, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error) {
    CudaDevice *device = (CudaDevice *)base;
    void *address = NULL;
    if (IN_CONTEXT(device, reserve(device, size ? size : 1, kind, &address, error)) != FR_OK)
        return error_context(error, "cannot allocate %zu bytes on %s", size, base->description);
    return gpu_buffer_new(base, address, kind == MEMORY_HOST_VISIBLE ? address : NULL, size,
                          kind == MEMORY_RESULT ? free_result : free_memory, buffer, error);
}

typedef struct Part {
    Buffer base;
    Buffer *whole;
} Part;

static void destroy_part(Buffer *part) {
    buffer_release(((Part *)part)->whole);
    memory_free(part);
}

fr_status cuda_part_of(Buffer *whole, size_t offset, size_t size, Buffer **part, fr_error *error) {
    Part *self = NEW(Part);
    if (!self)
        return fail_memory(error);
    *self = (Part){{1, whole->device, buffer_pointer(whole, (int64_t)offset), NULL, size, destroy_part},
                   buffer_retain(whole)};
    *part = &self->base;
    return FR_OK;
}

/* A kernel that reads a stray pointer would take the whole process's context with it. */
static fr_status check_pointer(const CudaDevice *device, void *pointer, fr_error *error) {
    CUdeviceptr address = (uintptr_t)pointer;
    unsigned type = 0;
    int index = -1;
    if (device->api->cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) != CUDA_SUCCESS)
        return fail(error, FR_INVALID_ARGUMENT, "%p is not an address of CUDA memory", pointer);
    TRY(CUDA(device->api, cuPointerGetAttribute, &index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address));
    if (type == CU_MEMORYTYPE_DEVICE && index != device->gpu.base.options.index)
        return fail(error, FR_INVALID_ARGUMENT, "the memory is on cuda:%d, not on cuda:%d", index,
                    device->gpu.base.options.index);
    return FR_OK;
}

fr_status cuda_borrow(Device *base, void *handle, size_t size, Buffer **buffer, fr_error *error) {
    const CudaDevice *device = (CudaDevice *)base;
    if (size > 0) {
        TRY(IN_CONTEXT(device, check_pointer(device, handle, error)));
        TRY(IN_CONTEXT(device, check_pointer(device, (char *)handle + size - 1, error)));
    }
    return gpu_buffer_new(base, handle, NULL, size, NULL, buffer, error);
}

void staging_free(const CudaApi *api, Staging *staging) {
    for (int i = 0; i < COUNT_OF(staging->events); i++)
        if (staging->events[i])
            api->cuEventDestroy(staging->events[i]);
    if (staging->bytes)
        api->cuMemFreeHost(staging->bytes);
}

static fr_status staging_make(const CudaApi *api, Staging *staging, fr_error *error) {
    for (int i = 0; i < COUNT_OF(staging->events); i++)
        if (!staging->events[i])
            TRY(CUDA(api, cuEventCreate, &staging->events[i], CU_EVENT_DISABLE_TIMING));
    return CUDA(api, cuMemHostAlloc, (void **)&staging->bytes, (size_t)2 * HALF_BYTES, 0);
}

/* Room that no queued copy uses. */
static fr_status staging_take(CudaStream *stream, size_t size, unsigned char **room, fr_error *error) {
    const CudaApi *api = stream_device(&stream->gpu.base)->api;
    Staging *staging = &stream->staging;
    if (!staging->bytes)
        TRY(staging_make(api, staging, error));
    if (staging->used + size > HALF_BYTES) {
        TRY(CUDA(api, cuEventRecord, staging->events[staging->half], stream->handle));
        TRY(CUDA(api, cuEventSynchronize, staging->events[!staging->half]));
        staging->half = !staging->half;
        staging->used = 0;
    }
    *room = staging->bytes + (size_t)staging->half * HALF_BYTES + staging->used;
    staging->used += (size_t)round_up((int64_t)size, PIECE_ALIGNMENT);
    return FR_OK;
}

static fr_status upload(CudaStream *stream, CUdeviceptr to, const unsigned char *from, size_t size, fr_error *error) {
    const CudaApi *api = stream_device(&stream->gpu.base)->api;
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        size_t piece = piece_at(done, size);
        unsigned char *room;
        TRY(staging_take(stream, piece, &room, error));
        memcpy(room, from + done, piece);
        TRY(CUDA(api, cuMemcpyHtoDAsync, to + done, room, piece, stream->handle));
    }
    return FR_OK;
}

fr_status cuda_upload(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error) {
    CUdeviceptr address = buffer_address(to, (int64_t)offset);
    return IN_CONTEXT(stream_device(stream), upload((CudaStream *)stream, address, from, size, error));
}

/* Up to half of the staging memory. All pieces are queued, and each is copied out as it lands. */
static fr_status download_part(CudaStream *stream, unsigned char *to, CUdeviceptr from, size_t size, fr_error *error) {
    const CudaApi *api = stream_device(&stream->gpu.base)->api;
    const CUevent *landed = stream->staging.events + 2;
    unsigned char *room;
    TRY(staging_take(stream, size, &room, error));
    for (size_t at = 0; at < size; at += PIECE_BYTES) {
        TRY(CUDA(api, cuMemcpyDtoHAsync, room + at, from + at, piece_at(at, size), stream->handle));
        if (at + PIECE_BYTES < size)
            TRY(CUDA(api, cuEventRecord, landed[at / PIECE_BYTES], stream->handle));
    }
    for (size_t at = 0; at < size; at += PIECE_BYTES) {
        TRY(at + PIECE_BYTES < size ? CUDA(api, cuEventSynchronize, landed[at / PIECE_BYTES])
                                    : CUDA(api, cuStreamSynchronize, stream->handle));
        memcpy(to + at, room + at, piece_at(at, size));
    }
    stream->staging.used = 0;
    return FR_OK;
}

static fr_status download(CudaStream *stream, unsigned char *to, CUdeviceptr from, size_t size, fr_error *error) {
    for (size_t at = 0; at < size; at += HALF_BYTES)
        TRY(download_part(stream, to + at, from + at, size - at < HALF_BYTES ? size - at : HALF_BYTES, error));
    return FR_OK;
}

fr_status cuda_download(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error) {
    CUdeviceptr address = buffer_address(from, (int64_t)offset);
    return IN_CONTEXT(stream_device(stream), download((CudaStream *)stream, to, address, size, error));
}
