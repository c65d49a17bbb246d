#include "tensor/buffer.h"

#include "base/memory.h"
#include "base/os/file.h"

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

fr_status buffer_allocate(size_t size, Buffer **buffer, fr_error *error) {
    void *bytes = memory_aligned(size);
    *buffer = NULL;
    if (!bytes)
        return fail(error, FR_OUT_OF_MEMORY, "out of host memory for %zu bytes", size);
    fr_status status = buffer_borrow(bytes, size, memory_free, bytes, buffer, error);
    if (status != FR_OK)
        memory_free(bytes);
    return status;
}

static void release_mapping(void *file) {
    file_unmap(file);
    memory_free(file);
}

fr_status buffer_map_file(const char *path, Buffer **buffer, fr_error *error) {
    MappedFile *file = NEW(MappedFile);
    *buffer = NULL;
    if (!file)
        return fail_memory(error);
    fr_status status = file_map(path, file, error);
    if (status == FR_OK)
        status = buffer_borrow((void *)file->bytes, file->size, release_mapping, file, buffer, error);
    if (status != FR_OK)
        release_mapping(file);
    return status;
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
