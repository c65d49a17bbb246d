#include "tensor/buffer.h"

#include "base/memory.h"
#include "base/os/pages.h"

typedef struct HostBuffer {
    Buffer buffer;
    void (*release)(void *context);
    void *context;
} HostBuffer;

static void destroy_host_buffer(Buffer *buffer) {
    HostBuffer *host = (HostBuffer *)buffer;
    if (host->release)
        host->release(host->context);
    memory_free(host);
}

fr_status buffer_borrow(void *bytes, size_t size, void (*release)(void *context), void *context, Buffer **buffer,
                        fr_error *error) {
    HostBuffer *host = NEW(HostBuffer);
    *buffer = NULL;
    if (!host)
        return fail_memory(error);
    *host =
        (HostBuffer){{.references = 1, .host = bytes, .size = size, .destroy = destroy_host_buffer}, release, context};
    *buffer = &host->buffer;
    return FR_OK;
}

static fr_status own_bytes(void *bytes, size_t size, Buffer **buffer, fr_error *error) {
    *buffer = NULL;
    if (!bytes)
        return fail(error, FR_OUT_OF_MEMORY, "out of host memory for %zu bytes", size);
    fr_status status = buffer_borrow(bytes, size, memory_free_aligned, bytes, buffer, error);
    if (status != FR_OK)
        memory_free_aligned(bytes);
    return status;
}

fr_status buffer_allocate(size_t size, Buffer **buffer, fr_error *error) {
    return own_bytes(memory_aligned(size), size, buffer, error);
}

fr_status buffer_allocate_briefly(size_t size, Buffer **buffer, fr_error *error) {
    return own_bytes(memory_aligned_briefly(size), size, buffer, error);
}

static bool is_released_by(const Buffer *buffer, void (*release)(void *context)) {
    return buffer->destroy == destroy_host_buffer && ((const HostBuffer *)buffer)->release == release;
}

static void release_whole(void *whole) {
    buffer_release(whole);
}

fr_status buffer_part(Buffer *whole, size_t offset, size_t size, Buffer **part, fr_error *error) {
    TRY(buffer_borrow(whole->host + offset, size, release_whole, buffer_whole(whole), part, error));
    buffer_retain(buffer_whole(whole));
    return FR_OK;
}

Buffer *buffer_whole(const Buffer *buffer) {
    return is_released_by(buffer, release_whole) ? ((const HostBuffer *)buffer)->context : (Buffer *)buffer;
}

void buffer_discard(Buffer *buffer) {
    if (!is_released_by(buffer, memory_free_aligned))
        return;
    pages_discard(buffer->host, buffer->size);
    memory_free_aligned(buffer->host);
    buffer->host = NULL;
    ((HostBuffer *)buffer)->release = NULL;
}

Buffer *buffer_retain(Buffer *buffer) {
    if (buffer)
        atomic_fetch_add(&buffer->references, 1);
    return buffer;
}

void buffer_release(Buffer *buffer) {
    if (buffer && atomic_fetch_sub(&buffer->references, 1) == 1)
        buffer->destroy(buffer);
}
