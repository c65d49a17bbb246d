/* Building and launching programs. */
#include "gpu/opencl/device.h"

#include <pthread.h>

extern const char opencl_prelude_h[];

typedef struct OpenclProgram {
    cl_program program;
    cl_kernel kernel;
    pthread_mutex_t lock; /* a kernel holds its arguments until it is queued */
} OpenclProgram;

static void unload_program(GpuDevice *device, void *loaded) {
    const OpenclApi *api = adapter_of(&device->base)->api;
    OpenclProgram *self = loaded;
    if (self->kernel)
        api->clReleaseKernel(self->kernel);
    api->clReleaseProgram(self->program);
    pthread_mutex_destroy(&self->lock);
    memory_free(self);
}

static fr_status fail_with_log(const Adapter *adapter, cl_program program, fr_error *error) {
    size_t size = 0;
    TRY(OPENCL(adapter, clGetProgramBuildInfo, program, adapter->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size));
    char *log = NEW_ARRAY(char, size + 1);
    if (!log)
        return fail_memory(error);
    (void)adapter->api->clGetProgramBuildInfo(program, adapter->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    error_format(error, FR_DEVICE_FAILURE, "OpenCL could not compile a kernel: %s", log);
    memory_free(log);
    return FR_DEVICE_FAILURE;
}

static fr_status link_kernel(const OpenclDevice *device, OpenclProgram *self, fr_error *error) {
    const Adapter *adapter = &device->adapter;
    cl_int code = adapter->api->clBuildProgram(self->program, 1, &adapter->id, device->build_options, NULL, NULL);
    if (code == CL_BUILD_PROGRAM_FAILURE)
        return fail_with_log(adapter, self->program, error);
    TRY(opencl_status(code, "clBuildProgram", error));
    self->kernel = adapter->api->clCreateKernel(self->program, GPU_ENTRY, &code);
    return opencl_status(code, "clCreateKernel", error);
}

/* Takes over `program`. */
static fr_status finish_program(GpuDevice *device, cl_program program, void **loaded, fr_error *error) {
    OpenclProgram *self = NEW(OpenclProgram);
    if (!self) {
        adapter_of(&device->base)->api->clReleaseProgram(program);
        return fail_memory(error);
    }
    self->program = program;
    pthread_mutex_init(&self->lock, NULL);
    fr_status status = link_kernel((OpenclDevice *)device, self, error);
    if (status == FR_OK)
        *loaded = self;
    else
        unload_program(device, self);
    return status;
}

static void extract_binary(const OpenclApi *api, cl_program program, Binary *binary) {
    size_t size = 0;
    if (api->clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) != CL_SUCCESS || size == 0)
        return;
    unsigned char *bytes = NEW_ARRAY(unsigned char, size);
    if (bytes && api->clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, (void *)&bytes, NULL) == CL_SUCCESS)
        *binary = (Binary){bytes, size};
    else
        memory_free(bytes);
}

static fr_status build_program(GpuDevice *device, const char *source, void **loaded, Binary *binary, fr_error *error) {
    const Adapter *adapter = adapter_of(&device->base);
    cl_int code;
    cl_program program = adapter->api->clCreateProgramWithSource(adapter->context, 1, &source, NULL, &code);
    TRY(opencl_status(code, "clCreateProgramWithSource", error));
    TRY(finish_program(device, program, loaded, error));
    /* PoCL has a cache of its own, and compiles a program a second time to give its binary. */
    if (binary && device->base.is_real_gpu)
        extract_binary(adapter->api, program, binary);
    return FR_OK;
}

static fr_status load_program(GpuDevice *device, const void *bytes, size_t size, void **loaded, fr_error *error) {
    const Adapter *adapter = adapter_of(&device->base);
    const unsigned char *binary = bytes;
    cl_int code;
    cl_program program =
        adapter->api->clCreateProgramWithBinary(adapter->context, 1, &adapter->id, &size, &binary, NULL, &code);
    TRY(opencl_status(code, "clCreateProgramWithBinary", error));
    return finish_program(device, program, loaded, error);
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

static fr_status launch_program(Stream *stream, const Launch *launch, fr_error *error) {
    OpenclProgram *self = launch->program;
    pthread_mutex_lock(&self->lock);
    fr_status status = queue_kernel(stream, self->kernel, launch, error);
    pthread_mutex_unlock(&self->lock);
    return status;
}

const GpuDriver opencl_driver = {.prelude = opencl_prelude_h,
                                 .build = build_program,
                                 .load = load_program,
                                 .unload = unload_program,
                                 .launch = launch_program};
