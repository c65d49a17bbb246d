/* Building and launching modules. */
#include "base/os/mutex.h"
#include "gpu/opencl/device.h"

typedef struct OpenclModule {
    cl_program module;
    cl_kernel kernel;
    Mutex lock; /* a kernel holds its arguments until it is queued */
} OpenclModule;

void opencl_unload(GpuDevice *device, void *loaded) {
    const OpenclApi *api = adapter_of(&device->base)->api;
    OpenclModule *self = loaded;
    if (self->kernel)
        api->clReleaseKernel(self->kernel);
    api->clReleaseProgram(self->module);
    mutex_destroy(&self->lock);
    memory_free(self);
}

static fr_status fail_with_log(const Adapter *adapter, cl_program module, fr_error *error) {
    size_t size = 0;
    TRY(OPENCL(adapter, clGetProgramBuildInfo, module, adapter->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size));
    char *log = NEW_ARRAY(char, size + 1);
    if (!log)
        return fail_memory(error);
    (void)adapter->api->clGetProgramBuildInfo(module, adapter->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    error_format(error, FR_DEVICE_FAILURE, "OpenCL could not compile a kernel: %s", log);
    memory_free(log);
    return FR_DEVICE_FAILURE;
}

/* A kernel that needs many registers may be allowed smaller groups than its device is. */
static fr_status check_group_size(const OpenclDevice *device, cl_kernel kernel, fr_error *error) {
    const Adapter *adapter = &device->adapter;
    size_t needed[3], allowed;
    TRY(OPENCL(adapter, clGetKernelWorkGroupInfo, kernel, adapter->id, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof needed,
               needed, NULL));
    TRY(OPENCL(adapter, clGetKernelWorkGroupInfo, kernel, adapter->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof allowed,
               &allowed, NULL));
    if (needed[0] > allowed)
        return fail(error, FR_LIMIT_EXCEEDED,
                    "a kernel needs groups of %zu threads, and %s allows it %zu; choose another device", needed[0],
                    device->gpu.base.description, allowed);
    return FR_OK;
}

static fr_status link_kernel(const OpenclDevice *device, OpenclModule *self, fr_error *error) {
    const Adapter *adapter = &device->adapter;
    cl_int code = adapter->api->clBuildProgram(self->module, 1, &adapter->id, device->build_options, NULL, NULL);
    if (code == CL_BUILD_PROGRAM_FAILURE)
        return fail_with_log(adapter, self->module, error);
    TRY(opencl_status(code, "clBuildProgram", error));
    self->kernel = adapter->api->clCreateKernel(self->module, GPU_ENTRY, &code);
    TRY(opencl_status(code, "clCreateKernel", error));
    return check_group_size(device, self->kernel, error);
}

/* Takes over `module`. */
static fr_status finish_module(GpuDevice *device, cl_program module, void **loaded, fr_error *error) {
    OpenclModule *self = NEW(OpenclModule);
    if (!self) {
        adapter_of(&device->base)->api->clReleaseProgram(module);
        return fail_memory(error);
    }
    self->module = module;
    mutex_init(&self->lock);
    fr_status status = link_kernel((OpenclDevice *)device, self, error);
    if (status == FR_OK)
        *loaded = self;
    else
        opencl_unload(device, self);
    return status;
}

static void extract_binary(const OpenclApi *api, cl_program module, Binary *binary) {
    size_t size = 0;
    if (api->clGetProgramInfo(module, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) != CL_SUCCESS || size == 0)
        return;
    unsigned char *bytes = NEW_ARRAY(unsigned char, size);
    if (bytes && api->clGetProgramInfo(module, CL_PROGRAM_BINARIES, sizeof bytes, (void *)&bytes, NULL) == CL_SUCCESS)
        *binary = (Binary){bytes, size};
    else
        memory_free(bytes);
}

fr_status opencl_build(GpuDevice *device, const char *source, void **loaded, Binary *binary, fr_error *error) {
    const Adapter *adapter = adapter_of(&device->base);
    cl_int code;
    cl_program module = adapter->api->clCreateProgramWithSource(adapter->context, 1, &source, NULL, &code);
    TRY(opencl_status(code, "clCreateProgramWithSource", error));
    TRY(finish_module(device, module, loaded, error));
    /* PoCL has a cache of its own, and compiles a module a second time to give its binary. */
    if (binary && device->base.is_real_gpu)
        extract_binary(adapter->api, module, binary);
    return FR_OK;
}

fr_status opencl_load(GpuDevice *device, const void *bytes, size_t size, void **loaded, fr_error *error) {
    const Adapter *adapter = adapter_of(&device->base);
    const unsigned char *binary = bytes;
    cl_int code;
    cl_program module =
        adapter->api->clCreateProgramWithBinary(adapter->context, 1, &adapter->id, &size, &binary, NULL, &code);
    TRY(opencl_status(code, "clCreateProgramWithBinary", error));
    return finish_module(device, module, loaded, error);
}

static size_t argument_bytes(const Launch *launch) {
    return (size_t)launch->argument_count * sizeof(int64_t);
}

/* A buffer has no address to add an offset to, so each takes two parameters. */
static fr_status queue_kernel(Stream *stream, cl_kernel kernel, const Launch *launch, cl_mem spilled, fr_error *error) {
    const Adapter *adapter = adapter_of(stream->device);
    cl_uint slot = 0;
    for (int i = 0; i < launch->buffer_count; i++) {
        cl_mem handle = launch->buffers[i] ? launch->buffers[i]->handle : NULL;
        TRY(OPENCL(adapter, clSetKernelArg, kernel, slot++, sizeof(cl_mem), (const void *)&handle));
        TRY(OPENCL(adapter, clSetKernelArg, kernel, slot++, sizeof(int64_t), &launch->offsets[i]));
    }
    TRY(spilled ? OPENCL(adapter, clSetKernelArg, kernel, slot, sizeof(cl_mem), (const void *)&spilled)
                : OPENCL(adapter, clSetKernelArg, kernel, slot, argument_bytes(launch), launch->arguments));
    const int64_t *groups = launch->grid.groups;
    size_t group[] = {(size_t)launch->threads, 1, 1};
    size_t grid[] = {(size_t)groups[0] * group[0], (size_t)groups[1], (size_t)groups[2]};
    return OPENCL(adapter, clEnqueueNDRangeKernel, queue_of(stream), kernel, 3, NULL, grid, group, 0, NULL, NULL);
}

fr_status opencl_launch(Stream *stream, const Launch *launch, fr_error *error) {
    const Adapter *adapter = adapter_of(stream->device);
    OpenclModule *self = launch->module;
    cl_int code = CL_SUCCESS;
    cl_mem spilled = NULL;
    if (launch->spills)
        spilled = adapter->api->clCreateBuffer(adapter->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                               argument_bytes(launch), (void *)launch->arguments, &code);
    TRY(opencl_status(code, "clCreateBuffer", error));
    mutex_lock(&self->lock);
    fr_status status = queue_kernel(stream, self->kernel, launch, spilled, error);
    mutex_unlock(&self->lock);
    if (spilled)
        adapter->api->clReleaseMemObject(spilled);
    return status;
}
