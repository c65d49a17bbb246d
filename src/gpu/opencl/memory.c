/* Buffers and transfers. OpenCL keeps a released buffer until the queued work on it is done. */
#include "gpu/opencl/device.h"

#define SHARED_ALIGNMENT 128 /* of OpenCL's widest type */

static void release_handle(Buffer *buffer) {
    adapter_of(buffer->device)->api->clReleaseMemObject(buffer->handle);
}

/* May outlive the device. */
typedef struct SharedBlock {
    Adapter adapter;
    void *address;
} SharedBlock;

static void CL_CALLBACK free_shared(cl_mem handle, void *context) {
    (void)handle;
    SharedBlock *block = context;
    block->adapter.api->clSVMFree(block->adapter.context, block->address);
    memory_free(block);
}

static fr_status allocate_shared(Device *device, size_t size, Buffer **buffer, fr_error *error) {
    const Adapter *adapter = adapter_of(device);
    if (!((OpenclDevice *)device)->shares_addresses)
        return fail(error, FR_UNSUPPORTED, "%s has no memory that the host can address too", device->description);
    SharedBlock *block = NEW(SharedBlock);
    if (!block)
        return fail_memory(error);
    void *address = adapter->api->clSVMAlloc(adapter->context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, size,
                                             SHARED_ALIGNMENT);
    *block = (SharedBlock){*adapter, address};
    cl_int code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    cl_mem handle =
        address ? adapter->api->clCreateBuffer(adapter->context, CL_MEM_USE_HOST_PTR, size, address, &code) : NULL;
    if (handle && (code = adapter->api->clSetMemObjectDestructorCallback(handle, free_shared, block)) == CL_SUCCESS)
        return gpu_buffer_new(device, handle, address, size, release_handle, buffer, error);
    if (handle)
        adapter->api->clReleaseMemObject(handle);
    free_shared(NULL, block);
    return opencl_status(code, "clCreateBuffer", error);
}

fr_status opencl_allocate(Device *device, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error) {
    const Adapter *adapter = adapter_of(device);
    cl_ulong largest = ((OpenclDevice *)device)->largest_buffer;
    if (size > largest)
        return fail(error, FR_OUT_OF_MEMORY, "cannot allocate %zu bytes: a buffer on %s holds at most %llu", size,
                    device->description, (unsigned long long)largest);
    if (kind == MEMORY_HOST_VISIBLE)
        return allocate_shared(device, size, buffer, error);
    cl_int code;
    cl_mem handle = adapter->api->clCreateBuffer(adapter->context, CL_MEM_READ_WRITE, size, NULL, &code);
    TRY(opencl_status(code, "clCreateBuffer", error));
    return gpu_buffer_new(device, handle, NULL, size, release_handle, buffer, error);
}

fr_status opencl_borrow(Device *device, void *handle, size_t size, Buffer **buffer, fr_error *error) {
    const Adapter *adapter = adapter_of(device);
    cl_context context;
    size_t held;
    TRY(OPENCL(adapter, clGetMemObjectInfo, handle, CL_MEM_CONTEXT, sizeof(cl_context), (void *)&context, NULL));
    TRY(OPENCL(adapter, clGetMemObjectInfo, handle, CL_MEM_SIZE, sizeof held, &held, NULL));
    if (context != adapter->context)
        return fail(error, FR_INVALID_ARGUMENT, "the cl_mem belongs to another OpenCL context than the device's");
    if (held < size)
        return fail(error, FR_INVALID_ARGUMENT, "the cl_mem holds %zu bytes, and the tensor spans %zu", held, size);
    TRY(OPENCL(adapter, clRetainMemObject, handle));
    return gpu_buffer_new(device, handle, NULL, size, release_handle, buffer, error);
}

fr_status opencl_upload(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error) {
    if (size == 0)
        return FR_OK;
    return OPENCL(adapter_of(stream->device), clEnqueueWriteBuffer, queue_of(stream), to->handle, CL_TRUE, offset, size,
                  from, 0, NULL, NULL);
}

fr_status opencl_download(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error) {
    return OPENCL(adapter_of(stream->device), clEnqueueReadBuffer, queue_of(stream), from->handle, CL_TRUE, offset,
                  size, to, 0, NULL, NULL);
}

fr_status opencl_queue_download(Stream *stream, void *to, Buffer *from, size_t size, fr_error *error) {
    return OPENCL(adapter_of(stream->device), clEnqueueReadBuffer, queue_of(stream), from->handle, CL_FALSE, 0, size,
                  to, 0, NULL, NULL);
}
