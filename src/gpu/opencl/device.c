/* Opening a device, and its streams. */
#include "gpu/opencl/device.h"

#include "gpu/opencl/backend.h"

#include <stdio.h>
#include <string.h>

#define OPTIONS "-cl-std=CL1.2 -w"
#define MOST_GROUPS_ALONG_X (1 << 22) /* so that the threads along it can be numbered in 32 bits */
#define LEAST_PARAMETER_BYTES 1024    /* that OpenCL 1.2 promises */

extern const char opencl_prelude_h[];

/* A question that the device cannot answer leaves the value as it was. */
#define ASK(adapter, question, value)                                                                                  \
    (void)(adapter)->api->clGetDeviceInfo((adapter)->id, question, sizeof(value), &(value), NULL)

static Label ask_text(const Adapter *adapter, cl_device_info question) {
    char text[1024] = "";
    ASK(adapter, question, text);
    return label_printf("%s", text);
}

static void describe(OpenclDevice *device) {
    const Adapter *adapter = &device->adapter;
    cl_device_type type = 0;
    cl_device_fp_config singles = 0, doubles = 0;
    cl_device_svm_capabilities sharing = 0;
    cl_ulong shared_bytes = 0;
    cl_uint units = 1;
    size_t threads = 0, threads_along[16] = {SIZE_MAX}, parameter_bytes = LEAST_PARAMETER_BYTES;
    ASK(adapter, CL_DEVICE_TYPE, type);
    ASK(adapter, CL_DEVICE_SINGLE_FP_CONFIG, singles);
    ASK(adapter, CL_DEVICE_DOUBLE_FP_CONFIG, doubles);
    ASK(adapter, CL_DEVICE_SVM_CAPABILITIES, sharing);
    ASK(adapter, CL_DEVICE_LOCAL_MEM_SIZE, shared_bytes);
    ASK(adapter, CL_DEVICE_MAX_COMPUTE_UNITS, units);
    ASK(adapter, CL_DEVICE_MAX_WORK_GROUP_SIZE, threads);
    ASK(adapter, CL_DEVICE_MAX_WORK_ITEM_SIZES, threads_along);
    ASK(adapter, CL_DEVICE_MAX_PARAMETER_SIZE, parameter_bytes);
    ASK(adapter, CL_DEVICE_MAX_MEM_ALLOC_SIZE, device->largest_buffer);

    Device *base = &device->gpu.base;
    (void)snprintf(base->description, sizeof base->description, "%.127s", ask_text(adapter, CL_DEVICE_NAME).chars);
    base->is_real_gpu = type & CL_DEVICE_TYPE_GPU;
    device->shares_addresses = sharing & CL_DEVICE_SVM_FINE_GRAIN_BUFFER && adapter->api->clSVMAlloc;
    device->build_options =
        singles & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT ? OPTIONS " -cl-fp32-correctly-rounded-divide-sqrt" : OPTIONS;
    device->gpu.limits = (GpuLimits){.groups = {MOST_GROUPS_ALONG_X, UINT16_MAX, UINT16_MAX},
                                     .threads = (int)(threads < threads_along[0] ? threads : threads_along[0]),
                                     .shared_bytes = shared_bytes < INT32_MAX ? (int)shared_bytes : INT32_MAX,
                                     .units = (int)units,
                                     .lanes = 1,
                                     .has_f64 = doubles != 0,
                                     .parameter_bytes = parameter_bytes < INT32_MAX ? (int)parameter_bytes : INT32_MAX};
}

static fr_status open_stream(Device *device, void *native, Stream **stream, fr_error *error) {
    if (native)
        return fail(error, FR_UNSUPPORTED, "OpenCL cannot run on the caller's queue");
    OpenclStream *self = NEW(OpenclStream);
    if (!self)
        return fail_memory(error);
    const Adapter *adapter = adapter_of(device);
    cl_int code;
    self->gpu.base.device = device;
    self->queue = adapter->api->clCreateCommandQueue(adapter->context, adapter->id, CL_QUEUE_PROFILING_ENABLE, &code);
    if (code == CL_SUCCESS)
        *stream = &self->gpu.base;
    else
        memory_free(self);
    return opencl_status(code, "clCreateCommandQueue", error);
}

static void forget_start(OpenclStream *self) {
    if (self->started)
        adapter_of(self->gpu.base.device)->api->clReleaseEvent(self->started);
    self->started = NULL;
}

static void close_stream(Stream *stream) {
    const OpenclApi *api = adapter_of(stream->device)->api;
    api->clFinish(queue_of(stream));
    forget_start((OpenclStream *)stream);
    api->clReleaseCommandQueue(queue_of(stream));
    memory_free(stream);
}

/* A queue may hold its work back until it is flushed, and an asynchronous run must make progress. */
static void end_run(Stream *stream) {
    adapter_of(stream->device)->api->clFlush(queue_of(stream));
}

static fr_status finish(Stream *stream, fr_error *error) {
    return OPENCL(adapter_of(stream->device), clFinish, queue_of(stream));
}

static fr_status start_timer(Stream *stream, fr_error *error) {
    OpenclStream *self = (OpenclStream *)stream;
    forget_start(self);
    return OPENCL(adapter_of(stream->device), clEnqueueMarkerWithWaitList, self->queue, 0, NULL, &self->started);
}

static fr_status time_between(const Adapter *adapter, const cl_event events[2], double *milliseconds, fr_error *error) {
    cl_ulong times[2];
    TRY(OPENCL(adapter, clWaitForEvents, 2, events));
    for (int i = 0; i < 2; i++)
        TRY(OPENCL(adapter, clGetEventProfilingInfo, events[i], CL_PROFILING_COMMAND_END, sizeof *times, &times[i],
                   NULL));
    *milliseconds = (double)(times[1] - times[0]) * 1e-6;
    return FR_OK;
}

static fr_status stop_timer(Stream *stream, double *milliseconds, fr_error *error) {
    const Adapter *adapter = adapter_of(stream->device);
    cl_event events[2] = {((OpenclStream *)stream)->started};
    TRY(OPENCL(adapter, clEnqueueMarkerWithWaitList, queue_of(stream), 0, NULL, &events[1]));
    fr_status status = time_between(adapter, events, milliseconds, error);
    adapter->api->clReleaseEvent(events[1]);
    return status;
}

static const GpuDriver opencl_driver = {.prelude = opencl_prelude_h,
                                        .build = opencl_build,
                                        .load = opencl_load,
                                        .unload = opencl_unload,
                                        .launch = opencl_launch,
                                        .open_stream = open_stream,
                                        .close_stream = close_stream,
                                        .allocate = opencl_allocate,
                                        .borrow = opencl_borrow,
                                        .upload = opencl_upload,
                                        .download = opencl_download,
                                        .finish = finish,
                                        .start_timer = start_timer,
                                        .stop_timer = stop_timer,
                                        .queue_download = opencl_queue_download};

static fr_status open_device(Device *base, const DeviceOptions *options, fr_error *error) {
    OpenclDevice *device = (OpenclDevice *)base;
    if (options->kernels && strcmp(options->kernels, "portable") != 0)
        return fail(error, FR_INVALID_ARGUMENT, "OpenCL has no kernel set '%s', only portable", options->kernels);
    TRY(opencl_adapter(options->index, &device->adapter, error));
    describe(device);
    device->gpu.driver = &opencl_driver;
    Label identity = label_printf("opencl %.80s %.40s %s", device->gpu.base.description,
                                  ask_text(&device->adapter, CL_DRIVER_VERSION).chars, device->build_options);
    return gpu_device_begin(&device->gpu, options, identity.chars, error);
}

const Backend opencl_backend = {.name = "opencl",
                                .device_size = sizeof(OpenclDevice),
                                .sees_gpu = opencl_sees_gpu,
                                .open = open_device,
                                .close = gpu_device_end,
                                .end_run = end_run,
                                GPU_BACKEND_ENTRIES};
