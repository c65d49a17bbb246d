/* Command buffers and encoders. Committed work runs only when it is waited for, so a missing wait gives stale data. */
#include "base/os/clock.h"
#include "metal/double/objects.h"

#include <stdlib.h>
#include <string.h>

enum { NOT_ENQUEUED = 0, COMMITTED = 2, COMPLETED = 4, FAILED = 5, MOST_INLINE_BYTES = 4096 };

void dispatches_free(Dispatch *first) {
    for (Dispatch *next; first; first = next) {
        next = first->next;
        for (int slot = 0; slot < SLOTS; slot++) {
            free(first->bytes[slot]);
            if (first->buffers[slot])
                object_release(first->buffers[slot]);
        }
        if (first->pipeline)
            object_release(first->pipeline);
        free(first);
    }
}

static Object *new_commands(Object *queue) {
    counted.command_buffers++;
    return autoreleased(object_new(COMMANDS, queue));
}

static Object *new_encoder(Object *commands) {
    EXPECT_THAT(commands->status == NOT_ENQUEUED && !commands->is_encoding, "a second encoder, or one after commit");
    Object *encoder = object_new(ENCODER, commands);
    encoder->is_encoding = commands->is_encoding = true;
    return autoreleased(encoder);
}

/* Metal would keep bindings from one dispatch to the next. Here each must make its own. */
static Dispatch *next_dispatch(Object *encoder) {
    EXPECT_THAT(encoder->is_encoding, "an encoder was used after endEncoding");
    if (!encoder->dispatches)
        EXPECT_THAT((encoder->dispatches = calloc(1, sizeof(Dispatch))), "out of memory");
    return encoder->dispatches;
}

static Dispatch *with_free_slot(Object *encoder, unsigned long slot) {
    Dispatch *dispatch = next_dispatch(encoder);
    EXPECT_THAT(slot < SLOTS && !dispatch->buffers[slot] && !dispatch->bytes[slot], "slot %lu cannot be bound", slot);
    return dispatch;
}

static void set_pipeline(Object *self, const char *selector, Object *pipeline) {
    next_dispatch(self)->pipeline = object_retain(object_checked(pipeline, PIPELINE));
}

static void set_buffer(Object *self, const char *selector, Object *buffer, unsigned long offset, unsigned long slot) {
    Dispatch *dispatch = with_free_slot(self, slot);
    EXPECT_THAT(offset < object_checked(buffer, BUFFER)->length, "offset %lu lies outside its buffer", offset);
    dispatch->buffers[slot] = object_retain(buffer);
    dispatch->offsets[slot] = offset;
}

static void set_bytes(Object *self, const char *selector, const void *bytes, unsigned long length, unsigned long slot) {
    Dispatch *dispatch = with_free_slot(self, slot);
    EXPECT_THAT(length > 0 && length <= MOST_INLINE_BYTES, "setBytes cannot take %lu bytes", length);
    EXPECT_THAT((dispatch->bytes[slot] = malloc(length)), "out of memory");
    memcpy(dispatch->bytes[slot], bytes, length);
}

static void dispatch_groups(Object *self, const char *selector, Size groups, Size threads) {
    Dispatch *dispatch = next_dispatch(self), **last = &self->owner->dispatches;
    const CompiledKernel *kernel = object_checked(dispatch->pipeline, PIPELINE)->owner->kernel;
    EXPECT_THAT(groups.width && groups.height && groups.depth, "an empty grid");
    EXPECT_THAT(threads.width && threads.width <= kernel->most_threads && threads.height == 1 && threads.depth == 1,
                "a group of %lu threads, where the pipeline takes %lu", threads.width, kernel->most_threads);
    for (int slot = 0; slot < SLOTS; slot++)
        EXPECT_THAT(!(kernel->slots >> slot & 1) || dispatch->buffers[slot] || dispatch->bytes[slot],
                    "slot %d is not bound", slot);
    dispatch->groups = groups;
    dispatch->threads = threads;
    while (*last)
        last = &(*last)->next;
    *last = dispatch;
    self->dispatches = NULL;
    counted.dispatches++;
}

static void end_encoding(Object *self) {
    EXPECT_THAT(self->is_encoding, "endEncoding was sent twice");
    self->is_encoding = self->owner->is_encoding = false;
}

static void commit(Object *self) {
    EXPECT_THAT(self->status == NOT_ENQUEUED && !self->is_encoding, "a second commit, or one before endEncoding");
    self->status = COMMITTED;
    Object *last = self->owner;
    while (last->waiting)
        last = last->waiting;
    last->waiting = object_retain(self);
}

static void execute(Object *commands) {
    commands->start = clock_ms() / 1e3;
    commands->status = double_settings.fails_commands ? FAILED : COMPLETED;
    for (const Dispatch *d = commands->dispatches; d && commands->status == COMPLETED; d = d->next) {
        void *slots[SLOTS];
        for (int slot = 0; slot < SLOTS; slot++)
            slots[slot] = d->buffers[slot] ? (char *)d->buffers[slot]->bytes + d->offsets[slot] : d->bytes[slot];
        kernel_run(d->pipeline->owner->kernel, slots, d->groups, (unsigned)d->threads.width);
    }
    commands->end = clock_ms() / 1e3;
}

static void wait_until_completed(Object *self) {
    EXPECT_THAT(self->status != NOT_ENQUEUED, "waiting for a command buffer that was not committed never ends");
    for (Object *queue = self->owner; self->status == COMMITTED;) {
        Object *oldest = queue->waiting;
        queue->waiting = oldest->waiting;
        execute(oldest);
        object_release(oldest);
    }
}

static unsigned long status(Object *self) {
    return self->status;
}

static Object *error(Object *self) {
    return self->status == FAILED ? autoreleased_error("a planted page fault") : NULL;
}

static double start_time(Object *self) {
    return self->start;
}

static double end_time(Object *self) {
    return self->end;
}

const Method command_methods[] = {
    METHOD(QUEUE, "commandBuffer", "Object: ", new_commands),
    METHOD(COMMANDS, "computeCommandEncoder", "Object: ", new_encoder),
    METHOD(COMMANDS, "commit", "void: ", commit),
    METHOD(COMMANDS, "waitUntilCompleted", "void: ", wait_until_completed),
    METHOD(COMMANDS, "status", "NSUInteger: ", status),
    METHOD(COMMANDS, "error", "Object: ", error),
    METHOD(COMMANDS, "GPUStartTime", "double: ", start_time),
    METHOD(COMMANDS, "GPUEndTime", "double: ", end_time),
    METHOD(ENCODER, "setComputePipelineState:", "void: Object", set_pipeline),
    METHOD(ENCODER, "setBuffer:offset:atIndex:", "void: Object, NSUInteger, NSUInteger", set_buffer),
    METHOD(ENCODER, "setBytes:length:atIndex:", "void: const void *, NSUInteger, NSUInteger", set_bytes),
    METHOD(ENCODER, "dispatchThreadgroups:threadsPerThreadgroup:", "void: MTLSize, MTLSize", dispatch_groups),
    METHOD(ENCODER, "endEncoding", "void: ", end_encoding),
    {0},
};
