/* A back end's entries for streams and transfers. Each refuses the child of a fork before it calls the driver, and each
 * that waits brings the status word back. */
#include "gpu/driver.h"

static const GpuDriver *driver_of(const Stream *stream) {
    return ((const GpuDevice *)stream->device)->driver;
}

static fr_status clear_status(GpuStream *stream, fr_error *error) {
    stream->fetched = (StatusWord){0};
    if (!stream->status->host)
        return driver_of(&stream->base)
            ->upload(&stream->base, stream->status, 0, &stream->fetched, sizeof stream->fetched, error);
    *(StatusWord *)stream->status->host = stream->fetched;
    return FR_OK;
}

fr_status gpu_open_stream(Device *device, void *native, Stream **opened, fr_error *error) {
    const GpuDriver *driver = ((GpuDevice *)device)->driver;
    TRY(gpu_check_process(device, error));
    Stream *stream;
    TRY(driver->open_stream(device, native, &stream, error));
    GpuStream *self = (GpuStream *)stream;
    MemoryKind kind = driver->queue_download ? MEMORY_DEVICE : MEMORY_HOST_VISIBLE;
    if (driver->allocate(device, sizeof(StatusWord), kind, &self->status, error) || clear_status(self, error)) {
        gpu_close_stream(stream);
        return error->status;
    }
    *opened = stream;
    return FR_OK;
}

void gpu_close_stream(Stream *stream) {
    Buffer *status = ((GpuStream *)stream)->status;
    if (gpu_is_inherited(stream->device))
        memory_free(stream);
    else
        driver_of(stream)->close_stream(stream);
    buffer_release(status);
}

fr_status gpu_begin_run(Stream *stream, fr_error *error) {
    return gpu_check_process(stream->device, error);
}

fr_status gpu_upload(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error) {
    TRY(gpu_check_process(stream->device, error));
    return driver_of(stream)->upload(stream, to, offset, from, size, error);
}

fr_status gpu_start_timer(Stream *stream, fr_error *error) {
    TRY(gpu_check_process(stream->device, error));
    return driver_of(stream)->start_timer(stream, error);
}

static fr_status before_wait(Stream *stream, fr_error *error) {
    GpuStream *self = (GpuStream *)stream;
    TRY(gpu_check_process(stream->device, error));
    if (self->status->host || !self->may_have_refused)
        return FR_OK;
    self->may_have_refused = false;
    return driver_of(stream)->queue_download(stream, &self->fetched, self->status, sizeof self->fetched, error);
}

fr_status gpu_check_status(Stream *stream, fr_error *error) {
    GpuStream *self = (GpuStream *)stream;
    StatusWord word = self->status->host ? *(const StatusWord *)self->status->host : self->fetched;
    if (word.refusal == REFUSED_NOTHING)
        return FR_OK;
    TRY(clear_status(self, error));
    return status_error(((GpuDevice *)stream->device)->sites, &word, error);
}

fr_status gpu_download(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error) {
    if (size == 0)
        return FR_OK;
    TRY(before_wait(stream, error));
    TRY(driver_of(stream)->download(stream, to, from, offset, size, error));
    return gpu_check_status(stream, error);
}

fr_status gpu_finish(Stream *stream, fr_error *error) {
    TRY(before_wait(stream, error));
    TRY(driver_of(stream)->finish(stream, error));
    return gpu_check_status(stream, error);
}

fr_status gpu_stop_timer(Stream *stream, double *milliseconds, fr_error *error) {
    TRY(before_wait(stream, error));
    TRY(driver_of(stream)->stop_timer(stream, milliseconds, error));
    return gpu_check_status(stream, error);
}
