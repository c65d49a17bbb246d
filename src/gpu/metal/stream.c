/* A command queue. Dispatches gather in one serial encoder, which orders them, and are submitted in batches so that the
 * GPU works on one while the next is encoded. */
#include "gpu/metal/device.h"

enum { DISPATCHES_IN_A_BATCH = 40, MOST_IN_FLIGHT = 16, STATUS_COMPLETED = 4 };

typedef struct MetalStream {
    GpuStream gpu;
    const Objc *objc;
    Object queue;
    bool is_callers;
    Object commands, encoder; /* being filled, or nil */
    int dispatches;
    Object in_flight[MOST_IN_FLIGHT]; /* a ring, from `retired` to `submitted` */
    unsigned submitted, retired;
    double first_start, last_end; /* in seconds, of those retired since the timer started */
    fr_error failure;             /* of one that was retired, until it is reported */
} MetalStream;

fr_status metal_open_stream(Device *device, void *native, Stream **stream, fr_error *error) {
    const MetalDevice *metal = metal_of(device);
    const Objc *objc = metal->objc;
    MetalStream *self = NEW(MetalStream);
    if (!self)
        return fail_memory(error);
    void *pool = objc->push_pool();
    if (!native)
        self->queue = SEND(objc, metal->handle, new_queue);
    else if (SEND(objc, native, device) == metal->handle)
        self->queue = SEND(objc, native, retain);
    objc->pop_pool(pool);
    if (!self->queue) {
        memory_free(self);
        return native ? fail(error, FR_INVALID_ARGUMENT, "the MTLCommandQueue is not on the system's default GPU")
                      : fail(error, FR_DEVICE_FAILURE, "Metal could not make a command queue");
    }
    self->gpu.base = (Stream){.device = device, .native = self->queue};
    self->objc = objc;
    self->is_callers = native;
    *stream = &self->gpu.base;
    return FR_OK;
}

static void retire_oldest(MetalStream *self) {
    const Objc *objc = self->objc;
    Object commands = self->in_flight[self->retired++ % MOST_IN_FLIGHT];
    SEND(objc, commands, wait);
    if (SEND(objc, commands, status) != STATUS_COMPLETED && self->failure.status == FR_OK)
        objc_fail(objc, SEND(objc, commands, error), "a Metal command buffer failed", &self->failure);
    if (self->first_start == 0)
        self->first_start = SEND(objc, commands, start_time);
    self->last_end = SEND(objc, commands, end_time);
    SEND(objc, commands, release);
}

static void submit_batch(MetalStream *self) {
    const Objc *objc = self->objc;
    if (!self->commands)
        return;
    if (self->submitted - self->retired == MOST_IN_FLIGHT)
        retire_oldest(self);
    SEND(objc, self->encoder, end_encoding);
    SEND(objc, self->encoder, release);
    SEND(objc, self->commands, commit);
    self->in_flight[self->submitted++ % MOST_IN_FLIGHT] = self->commands;
    self->commands = self->encoder = NULL;
    self->dispatches = 0;
}

/* Both are autoreleased, and must outlast the pool of the call that opens them. */
static fr_status open_batch(MetalStream *self, fr_error *error) {
    const Objc *objc = self->objc;
    if (self->commands)
        return FR_OK;
    Object commands = SEND(objc, self->queue, commands), encoder = SEND(objc, commands, encoder);
    if (!encoder)
        return fail(error, FR_DEVICE_FAILURE, "Metal could not make a command buffer");
    self->commands = SEND(objc, commands, retain);
    self->encoder = SEND(objc, encoder, retain);
    return FR_OK;
}

static void encode(MetalStream *self, const Launch *launch) {
    const Objc *objc = self->objc;
    const int64_t *groups = launch->grid.groups;
    SEND(objc, self->encoder, set_pipeline, ((const MetalModule *)launch->module)->pipeline);
    for (int i = 0; i < launch->buffer_count; i++) {
        const Buffer *buffer = launch->buffers[i];
        bool has_bytes = buffer && (size_t)launch->offsets[i] < buffer->size;
        SEND(objc, self->encoder, set_buffer, has_bytes ? buffer->handle : metal_of(self->gpu.base.device)->nothing,
             has_bytes ? (NSUInteger)launch->offsets[i] : 0, (NSUInteger)i);
    }
    SEND(objc, self->encoder, set_bytes, launch->arguments, (NSUInteger)launch->argument_count * sizeof(int64_t),
         GPU_MAX_BUFFERS);
    SEND(objc, self->encoder, dispatch, (MTLSize){(NSUInteger)groups[0], (NSUInteger)groups[1], (NSUInteger)groups[2]},
         (MTLSize){(NSUInteger)launch->threads, 1, 1});
    if (++self->dispatches == DISPATCHES_IN_A_BATCH)
        submit_batch(self);
}

fr_status metal_launch(Stream *stream, const Launch *launch, fr_error *error) {
    MetalStream *self = (MetalStream *)stream;
    int most = ((const MetalModule *)launch->module)->most_threads;
    if (launch->threads > most)
        return fail(error, FR_DEVICE_FAILURE, "a kernel needs groups of %d threads, and Metal allows it %d",
                    launch->threads, most);
    void *pool = self->objc->push_pool();
    fr_status status = open_batch(self, error);
    if (status == FR_OK)
        encode(self, launch);
    self->objc->pop_pool(pool);
    return status;
}

void metal_submit(Stream *stream) {
    MetalStream *self = (MetalStream *)stream;
    void *pool = self->objc->push_pool();
    submit_batch(self);
    self->objc->pop_pool(pool);
}

fr_status metal_finish(Stream *stream, fr_error *error) {
    MetalStream *self = (MetalStream *)stream;
    void *pool = self->objc->push_pool();
    /* The caller's own work on its queue is waited for through an empty batch behind it. */
    fr_status status = self->is_callers ? open_batch(self, error) : FR_OK;
    submit_batch(self);
    while (self->retired != self->submitted)
        retire_oldest(self);
    self->objc->pop_pool(pool);
    if (self->failure.status == FR_OK)
        return status;
    *error = self->failure;
    error_clear(&self->failure);
    return error->status;
}

void metal_close_stream(Stream *stream) {
    MetalStream *self = (MetalStream *)stream;
    fr_error unheard;
    (void)metal_finish(stream, &unheard);
    void *pool = self->objc->push_pool();
    SEND(self->objc, self->queue, release);
    self->objc->pop_pool(pool);
    memory_free(self);
}

fr_status metal_start_timer(Stream *stream, fr_error *error) {
    MetalStream *self = (MetalStream *)stream;
    TRY(metal_finish(stream, error));
    self->first_start = self->last_end = 0;
    return FR_OK;
}

fr_status metal_stop_timer(Stream *stream, double *milliseconds, fr_error *error) {
    MetalStream *self = (MetalStream *)stream;
    TRY(metal_finish(stream, error));
    *milliseconds = 1e3 * (self->last_end - self->first_start);
    return FR_OK;
}
