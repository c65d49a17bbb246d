/* Streams, timers and launches. */
#include "gpu/cuda/driver/device.h"
#include "gpu/cuda/vendor/vendor.h"

void cuda_close_stream(Stream *base) {
    CudaStream *stream = (CudaStream *)base;
    const CudaDevice *device = stream_device(base);
    const CudaApi *api = device->api;
    fr_error ignored;
    if (context_enter(device, &ignored) == FR_OK) {
        vendors_close(stream);
        staging_free(api, &stream->staging);
        for (int i = 0; i < COUNT_OF(stream->timer); i++) {
            if (stream->timer[i])
                api->cuEventDestroy(stream->timer[i]);
            if (stream->marks[i])
                api->cuEventDestroy(stream->marks[i]);
        }
        if (stream->handover)
            api->cuEventDestroy(stream->handover);
        if (stream->capture)
            api->cuStreamDestroy(stream->capture);
        if (stream->handle && !stream->is_borrowed)
            api->cuStreamDestroy(stream->handle);
        context_leave(device);
    }
    memory_free(stream);
}

static fr_status start_stream(const CudaApi *api, CudaStream *stream, fr_error *error) {
    if (!stream->is_borrowed)
        TRY(CUDA(api, cuStreamCreate, &stream->handle, CU_STREAM_NON_BLOCKING));
    stream->gpu.base.native = stream->handle;
    for (int i = 0; i < COUNT_OF(stream->timer); i++)
        TRY(CUDA(api, cuEventCreate, &stream->timer[i], CU_EVENT_DEFAULT));
    return FR_OK;
}

fr_status cuda_open_stream(Device *base, void *native, Stream **opened, fr_error *error) {
    const CudaDevice *device = (CudaDevice *)base;
    CudaStream *stream = NEW(CudaStream);
    if (!stream)
        return fail_memory(error);
    *stream = (CudaStream){.gpu.base.device = base, .handle = native, .is_borrowed = native != NULL};
    fr_status status = IN_CONTEXT(device, start_stream(device->api, stream, error));
    if (status == FR_OK)
        *opened = &stream->gpu.base;
    else
        cuda_close_stream(&stream->gpu.base);
    return status;
}

fr_status cuda_finish(Stream *stream, fr_error *error) {
    const CudaDevice *device = stream_device(stream);
    return IN_CONTEXT(device, CUDA(device->api, cuStreamSynchronize, ((CudaStream *)stream)->handle));
}

/* To ask costs less than an event between two streams, which also delays the launch that follows it. */
static fr_status follow(const CudaApi *api, CudaStream *stream, CUstream other, fr_error *error) {
    if (other == stream->handle || api->cuStreamQuery(other) == CUDA_SUCCESS)
        return FR_OK;
    TRY(stream->handover ? FR_OK : CUDA(api, cuEventCreate, &stream->handover, CU_EVENT_DISABLE_TIMING));
    TRY(CUDA(api, cuEventRecord, stream->handover, other));
    return CUDA(api, cuStreamWaitEvent, stream->handle, stream->handover, 0);
}

fr_status cuda_follow(Stream *stream, void *native, fr_error *error) {
    const CudaDevice *device = stream_device(stream);
    TRY(gpu_check_process(stream->device, error));
    return IN_CONTEXT(device, follow(device->api, (CudaStream *)stream, native, error));
}

static fr_status record_mark(const CudaApi *api, CudaStream *stream, int number, fr_error *error) {
    TRY(stream->marks[number] ? FR_OK : CUDA(api, cuEventCreate, &stream->marks[number], CU_EVENT_DISABLE_TIMING));
    return CUDA(api, cuEventRecord, stream->marks[number], stream->handle);
}

fr_status cuda_mark(Stream *stream, int number, fr_error *error) {
    const CudaDevice *device = stream_device(stream);
    TRY(gpu_check_process(stream->device, error));
    return IN_CONTEXT(device, record_mark(device->api, (CudaStream *)stream, number, error));
}

fr_status cuda_await_mark(Stream *stream, int number, fr_error *error) {
    const CudaDevice *device = stream_device(stream);
    TRY(gpu_check_process(stream->device, error));
    TRY(IN_CONTEXT(device, CUDA(device->api, cuEventSynchronize, ((CudaStream *)stream)->marks[number])));
    return gpu_check_status(stream, error);
}

fr_status cuda_start_timer(Stream *base, fr_error *error) {
    const CudaStream *stream = (CudaStream *)base;
    const CudaDevice *device = stream_device(base);
    return IN_CONTEXT(device, CUDA(device->api, cuEventRecord, stream->timer[0], stream->handle));
}

static fr_status read_timer(const CudaApi *api, const CudaStream *stream, double *milliseconds, fr_error *error) {
    float elapsed = 0;
    TRY(CUDA(api, cuEventRecord, stream->timer[1], stream->handle));
    TRY(CUDA(api, cuEventSynchronize, stream->timer[1]));
    TRY(CUDA(api, cuEventElapsedTime, &elapsed, stream->timer[0], stream->timer[1]));
    *milliseconds = elapsed;
    return FR_OK;
}

fr_status cuda_stop_timer(Stream *stream, double *milliseconds, fr_error *error) {
    const CudaDevice *device = stream_device(stream);
    return IN_CONTEXT(device, read_timer(device->api, (CudaStream *)stream, milliseconds, error));
}

static fr_status launch_now(const CudaStream *stream, const CUDA_KERNEL_NODE_PARAMS *kernel, fr_error *error) {
    const CudaDevice *device = stream_device(&stream->gpu.base);
    CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {.gridDimX = kernel->gridDimX,
                             .gridDimY = kernel->gridDimY,
                             .gridDimZ = kernel->gridDimZ,
                             .blockDimX = kernel->blockDimX,
                             .blockDimY = 1,
                             .blockDimZ = 1,
                             .sharedMemBytes = kernel->sharedMemBytes,
                             .hStream = stream->handle,
                             .attrs = &overlap,
                             .numAttrs = chip_overlaps_launches(&device->chip)};
    return IN_CONTEXT(device, CUDA(device->api, cuLaunchKernelEx, &config, kernel->func, kernel->kernelParams, NULL));
}

fr_status cuda_launch_with(Stream *base, const Launch *launch, int count, void *const *extras, fr_error *error) {
    CudaStream *stream = (CudaStream *)base;
    CUdeviceptr addresses[GPU_MAX_BUFFERS];
    void *parameters[GPU_MAX_BUFFERS + 1 + CUDA_MAX_EXTRAS];
    for (int i = 0; i < launch->buffer_count; i++) {
        addresses[i] = buffer_address(launch->buffers[i], launch->offsets[i]);
        parameters[i] = &addresses[i];
    }
    parameters[launch->buffer_count] = (void *)launch->arguments;
    for (int i = 0; i < count; i++)
        parameters[launch->buffer_count + 1 + i] = extras[i];
    CUDA_KERNEL_NODE_PARAMS kernel = {.func = ((const CudaModule *)launch->module)->function,
                                      .gridDimX = (unsigned)launch->grid.groups[0],
                                      .gridDimY = (unsigned)launch->grid.groups[1],
                                      .gridDimZ = (unsigned)launch->grid.groups[2],
                                      .blockDimX = (unsigned)launch->threads,
                                      .blockDimY = 1,
                                      .blockDimZ = 1,
                                      .sharedMemBytes = (unsigned)launch->shared_bytes,
                                      .kernelParams = parameters};
    return stream->recording ? recording_take_kernel(stream, &kernel, error) : launch_now(stream, &kernel, error);
}

fr_status cuda_launch(Stream *stream, const Launch *launch, fr_error *error) {
    return cuda_launch_with(stream, launch, 0, NULL, error);
}

fr_status cuda_launch_foreign(Stream *base, ForeignWork work, const void *context, fr_error *error) {
    CudaStream *stream = (CudaStream *)base;
    if (stream->recording)
        return recording_take_foreign(stream, work, context, error);
    return IN_CONTEXT(stream_device(base), work(stream, stream->handle, context, error));
}
