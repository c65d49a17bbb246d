/* Buffers, all in memory that the host shares. A command buffer keeps those that it uses until it is done. */
#include "gpu/metal/device.h"

#include <string.h>

static void release_handle(Buffer *buffer) {
    const Objc *objc = metal_of(buffer->device)->objc;
    void *pool = objc->push_pool();
    SEND(objc, buffer->handle, release);
    objc->pop_pool(pool);
}

/* Asking may autorelease the buffer. */
static unsigned char *contents_of(const Objc *objc, Object handle) {
    void *pool = objc->push_pool();
    void *contents = SEND(objc, handle, storage_mode) == STORAGE_SHARED ? SEND(objc, handle, contents) : NULL;
    objc->pop_pool(pool);
    return contents;
}

fr_status metal_allocate(Device *device, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error) {
    const MetalDevice *metal = metal_of(device);
    const Objc *objc = metal->objc;
    void *pool = objc->push_pool();
    NSUInteger largest = SEND(objc, metal->handle, largest_buffer);
    Object handle = size <= largest ? SEND(objc, metal->handle, new_buffer, size ? size : 1, STORAGE_SHARED) : NULL;
    objc->pop_pool(pool);
    if (!handle)
        return fail(error, FR_OUT_OF_MEMORY, "cannot allocate %zu bytes on %s, where a buffer holds at most %lu", size,
                    device->description, largest);
    void *host = kind == MEMORY_HOST_VISIBLE ? contents_of(objc, handle) : NULL;
    return gpu_buffer_new(device, handle, host, size, release_handle, buffer, error);
}

fr_status metal_borrow(Device *device, void *handle, size_t size, Buffer **buffer, fr_error *error) {
    const Objc *objc = metal_of(device)->objc;
    void *pool = objc->push_pool();
    bool is_here = SEND(objc, handle, device) == metal_of(device)->handle;
    NSUInteger held = SEND(objc, handle, length);
    objc->pop_pool(pool);
    if (!is_here)
        return fail(error, FR_INVALID_ARGUMENT, "the MTLBuffer is not on the system's default GPU");
    if (held < size)
        return fail(error, FR_INVALID_ARGUMENT, "the MTLBuffer holds %lu bytes, and the tensor spans %zu", held, size);
    return gpu_buffer_new(device, SEND(objc, handle, retain), NULL, size, release_handle, buffer, error);
}

/* A transfer is a plain copy, once the work before it is done. */
static fr_status settled_contents(Stream *stream, const Buffer *buffer, unsigned char **contents, fr_error *error) {
    if (!(*contents = contents_of(metal_of(stream->device)->objc, buffer->handle)))
        return fail(error, FR_INVALID_ARGUMENT, "the host can copy only to and from an MTLBuffer in shared storage");
    return metal_finish(stream, error);
}

fr_status metal_upload(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error) {
    unsigned char *contents;
    TRY(settled_contents(stream, to, &contents, error));
    if (size)
        memcpy(contents + offset, from, size);
    return FR_OK;
}

fr_status metal_download(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error) {
    unsigned char *contents;
    TRY(settled_contents(stream, from, &contents, error));
    if (size)
        memcpy(to, contents + offset, size);
    return FR_OK;
}
