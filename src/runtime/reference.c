/* The back end whose every kernel is the op's own `evaluate`. */
#include "runtime/reference.h"

#include <stdio.h>

typedef struct ReferenceStream {
    Stream stream;
    Pool objects;
} ReferenceStream;

Pool *reference_objects(Stream *stream) {
    return &((ReferenceStream *)stream)->objects;
}

static fr_status open_device(Device *device, const DeviceOptions *options, fr_error *error) {
    if (options->index != 0)
        return fail(error, FR_DEVICE_UNAVAILABLE, "there is only one reference device");
    snprintf(device->description, sizeof device->description, "plain loops, for checking results");
    return FR_OK;
}

static bool supports(const Device *device, const Node *node) {
    (void)device;
    return node->op->evaluate && !node->epilogue;
}

static bool takes_layout(const Device *device, const Node *node, int input) {
    (void)device, (void)input;
    return node->op->flags & OP_ANY_STRIDES;
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    Evaluation evaluation = {.node = call->node,
                             .in = call->in,
                             .out = call->out,
                             .symbols = call->symbols,
                             .objects = reference_objects(stream),
                             .error = error};
    return call->node->op->evaluate(&evaluation);
}

static void keep(Kernel *kernel) {
    (void)kernel;
}

static fr_status compile(Device *device, int count, const Node *const *nodes, const int64_t *hints, Kernel **kernels,
                         fr_error *error) {
    static const Kernel plain_loops = {.name = "reference", .launch = launch, .destroy = keep};
    (void)device, (void)nodes, (void)hints, (void)error;
    for (int i = 0; i < count; i++)
        kernels[i] = (Kernel *)&plain_loops;
    return FR_OK;
}

static fr_status open_stream(Device *device, void *native, Stream **stream, fr_error *error) {
    (void)native;
    ReferenceStream *opened = NEW(ReferenceStream);
    if (!opened)
        return fail_memory(error);
    opened->stream.device = device;
    *stream = &opened->stream;
    return FR_OK;
}

static void end_run(Stream *stream) {
    pool_free(reference_objects(stream));
}

static void close_stream(Stream *stream) {
    end_run(stream);
    memory_free(stream);
}

const Backend reference_backend = {
    .name = "reference",
    .on_host = true,
    .device_size = sizeof(Device),
    .open = open_device,
    .supports = supports,
    .takes_layout = takes_layout,
    .compile = compile,
    .open_stream = open_stream,
    .close_stream = close_stream,
    .end_run = end_run,
};
