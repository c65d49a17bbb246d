/* Launching and timing kernels outside a run. */
#include "base/arithmetic.h"
#include "gpu/cuda/tuning/tuned_op.h"

#include <math.h>

enum { LONGEST_CHAIN = 24, REPLAYS = 3, OPERAND_ALIGNMENT = 256 };

#define CHAIN_MS 0.4 /* long enough to drown the cost of starting a graph */

/* A small number in every float type. Zeros would run faster than real data does. */
#define FILLER 0x3c2b2d57U

fr_status trial_begin(Call *call, const Kernel *kernel, const Node *node, const int64_t *symbols, fr_error *error) {
    *call = (Call){.kernel = kernel, .node = node, .symbols = symbols, .launches = 1};
    call->in = NEW_ARRAY(Tensor, node->input_count + node->output_count);
    call->params = memory_zeroed(1, kernel->params_size);
    if (!call->in || !call->params)
        return fail_memory(error);
    call->out = call->in + node->input_count;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            TRY(value_bind(node->inputs[i], symbols, &call->in[i], error));
    for (int i = 0; i < node->output_count; i++)
        TRY(value_bind(node->outputs[i], symbols, &call->out[i], error));
    return kernel->bind(kernel, call, error);
}

void trial_end(Call *call) {
    memory_free(call->in);
    memory_free(call->params);
}

fr_status reserve_memory(Stream *stream, Buffer **memory, size_t size, fr_error *error) {
    if (*memory && (*memory)->size >= size)
        return FR_OK;
    buffer_release(*memory);
    *memory = NULL;
    return stream->device->backend->allocate(stream->device, size, MEMORY_DEVICE, memory, error);
}

/* Gives the bytes needed. Each operand keeps the misalignment that its layout has. */
static int64_t place_operands(Call *call, Buffer *memory) {
    const Node *node = call->node;
    int64_t used = round_up((int64_t)call->scratch_bytes, OPERAND_ALIGNMENT);
    call->scratch.buffer = memory;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        Tensor *tensor = &call->in[i];
        int64_t first, end;
        if (tensor->type == FR_NO_TYPE || !tensor_span(tensor, &first, &end))
            continue;
        Dim offset = i < node->input_count ? node->inputs[i]->layout.offset : DIM(0);
        int64_t misalignment = dim_evaluate(offset, call->symbols) * (int64_t)type_size(tensor->type) % 16;
        tensor->buffer = memory;
        tensor->offset = used + round_up(-first, OPERAND_ALIGNMENT) + misalignment;
        used = round_up(tensor->offset + end, OPERAND_ALIGNMENT);
    }
    return used;
}

static fr_status time_replays(Stream *stream, Recording *recording, double *least, fr_error *error) {
    *least = INFINITY;
    for (int i = 0; i < REPLAYS; i++) {
        double milliseconds;
        /* The first of each two keeps the GPU busy while the host queues the second. */
        TRY(cuda_replay(stream, recording, error));
        TRY(cuda_start_timer(stream, error));
        TRY(cuda_replay(stream, recording, error));
        TRY(cuda_stop_timer(stream, &milliseconds, error));
        *least = fmin(*least, milliseconds);
    }
    return FR_OK;
}

fr_status time_call(Stream *stream, const Call *call, double *microseconds, fr_error *error) {
    double milliseconds;
    TRY(cuda_start_timer(stream, error));
    TRY(call->kernel->launch(stream, call, error));
    TRY(cuda_stop_timer(stream, &milliseconds, error));
    /* In coarse steps, so that candidates of like speed get chains of one length. */
    int length = LONGEST_CHAIN;
    while (length > 1 && length * milliseconds > 4 * CHAIN_MS)
        length /= 4;

    Call chain[LONGEST_CHAIN];
    for (int i = 0; i < length; i++)
        chain[i] = *call;
    Recording *recording;
    TRY(cuda_record(stream, length, chain, &recording, error));
    fr_status status = time_replays(stream, recording, &milliseconds, error);
    cuda_forget(stream, recording);
    *microseconds = milliseconds * 1000 / length;
    return status;
}

static fr_status time_trial(Stream *stream, Call *call, Buffer **memory, double *microseconds, fr_error *error) {
    const CudaDevice *device = stream_device(stream);
    size_t size = (size_t)place_operands(call, NULL);
    TRY(reserve_memory(stream, memory, size, error));
    place_operands(call, *memory);
    TRY(IN_CONTEXT(device, CUDA(device->api, cuMemsetD32Async, buffer_address(*memory, 0), FILLER, size / 4,
                                ((CudaStream *)stream)->handle)));
    TRY(call->kernel->launch(stream, call, error));
    return time_call(stream, call, microseconds, error);
}

fr_status time_kernel(Stream *stream, const Kernel *kernel, const Node *node, const int64_t *symbols, Buffer **memory,
                      double *microseconds, fr_error *error) {
    Call call;
    fr_status status = trial_begin(&call, kernel, node, symbols, error);
    if (status == FR_OK)
        status = time_trial(stream, &call, memory, microseconds, error);
    trial_end(&call);
    return status;
}
