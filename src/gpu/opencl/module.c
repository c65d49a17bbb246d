/* Building and launching modules. */
#include "base/os/mutex.h"
#include "gpu/opencl/device.h"

extern const char opencl_prelude_h[];

typedef struct OpenclModule {
    cl_program module;
    cl_kernel kernel;
    Mutex lock; /* a kernel holds its arguments until it is queued */
} OpenclModule;

static void unload_module(GpuDevice *device, void *loaded) {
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

static fr_status link_kernel(const OpenclDevice *device, OpenclModule *self, fr_error *error) {
    const Adapter *adapter = &device->adapter;
    cl_int code = adapter->api->clBuildProgram(self->module, 1, &adapter->id, device->build_options, NULL, NULL);
    if (code == CL_BUILD_PROGRAM_FAILURE)
        return fail_with_log(adapter, self->module, error);
    TRY(opencl_status(code, "clBuildProgram", error));
    self->kernel = adapter->api->clCreateKernel(self->module, GPU_ENTRY, &code);
    return opencl_status(code, "clCreateKernel", error);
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
        unload_module(device, self);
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

static fr_status build_module(GpuDevice *device, const char *source, void **loaded, Binary *binary, fr_error *error) {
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

static fr_status load_module(GpuDevice *device, const void *bytes, size_t size, void **loaded, fr_error *error) {
    const Adapter *adapter = adapter_of(&device->base);
    const unsigned char *binary = bytes;
    cl_int code;
    cl_program module =
        adapter->api->clCreateProgramWithBinary(adapter->context, 1, &adapter->id, &size, &binary, NULL, &code);
    TRY(opencl_status(code, "clCreateProgramWithBinary", error));
    return finish_module(device, module, loaded, error);
}

/* A buffer has no address to add an offset to, so each takes two parameters. */
static fr_status queue_kernel(Stream *stream, cl_kernel kernel, const Launch *launch, fr_error *error) {
    const Adapter *adapter = adapter_of(stream->device);
    cl_uint slot = 0;
    for (int i = 0; i < launch->buffer_count; i++) {
        cl_mem handle = launch->buffers[i] ? launch->buffers[i]->handle : NULL;
        TRY(OPENCL(adapter, clSetKernelArg, kernel, slot++, sizeof(cl_mem), (const void *)&handle));
        TRY(OPENCL(adapter, clSetKernelArg, kernel, slot++, sizeof(int64_t), &launch->offsets[i]));
    }
    TRY(OPENCL(adapter, clSetKernelArg, kernel, slot, (size_t)launch->argument_count * sizeof(int64_t),
               launch->arguments));
    const int64_t *groups = launch->grid.groups;
    size_t group[] = {(size_t)launch->threads, 1, 1};
    size_t grid[] = {(size_t)groups[0] * group[0], (size_t)groups[1], (size_t)groups[2]};
    return OPENCL(adapter, clEnqueueNDRangeKernel, queue_of(stream), kernel, 3, NULL, grid, group, 0, NULL, NULL);
}

static fr_status launch_module(Stream *stream, const Launch *launch, fr_error *error) {
    OpenclModule *self = launch->module;
    mutex_lock(&self->lock);
    fr_status status = queue_kernel(stream, self->kernel, launch, error);
    mutex_unlock(&self->lock);
    return status;
}

const GpuDriver opencl_driver = {.prelude = opencl_prelude_h,
                                 .build = build_module,
                                 .load = load_module,
                                 .unload = unload_module,
                                 .launch = launch_module};
