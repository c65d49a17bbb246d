/* Convolution to a few channels, such as the last of a network that makes an image, a mask or a waveform. */
#include "cpu/ops/ops.h"
#include "cpu/packing.h"
#include "cpu/sliding_window.h"

enum { SHORTEST_SUM = 8 /* in vectors: adding up the lanes costs about as much */ };

static bool supports(const CpuDevice *device, const Node *node) {
    const Tensor *weights = node->inputs[1]->constant;
    if (!weights || weights->type != FR_F32 || ATTRS(node, ConvAttrs)->groups != 1 || tensor_count(weights) == 0)
        return false;
    int64_t lanes = device->set->kernels->lanes, depth = last_extent(weights);
    int64_t taps = tensor_count(weights) / weights->shape[0] / depth;
    return 2 * weights->shape[0] < lanes && depth >= lanes && taps * depth >= SHORTEST_SUM * lanes &&
           taps <= MAX_WINDOW_TAPS;
}

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    absorb_weights(kernel, tensor_count(kernel->node->inputs[1]->constant));
    return epilogue_compile(kernel);
}

static void pack(const CpuKernel *kernel) {
    const Tensor *weights = kernel->node->inputs[1]->constant;
    int64_t results = weights->shape[0], depth = last_extent(weights), taps = tensor_count(weights) / results / depth;
    float *to = kernel->weights;
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t result = 0; result < results; result++)
            for (int64_t k = 0; k < depth; k++)
                *to++ = *(const float *)tensor_element(weights, (result * taps + tap) * depth + k);
}

static void bind(Call *call) {
    Windows *windows = call->params;
    *windows = (Windows){.image = image_of(call, &ATTRS(call->node, ConvAttrs)->window, call->in[1].shape + 1),
                         .function = TAPS_DOTS,
                         .groups = 1,
                         .channels = last_extent(&call->out[0]),
                         .depth = last_extent(&call->in[0])};
    windows_bind(call, windows);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    windows_run(stream, call, call->params, call->in[0].data, call->out[0].data, 0);
    return FR_OK;
}

const CpuOp cpu_conv_dots = {
    .name = "conv_dots",
    .op = &op_conv,
    .params_size = sizeof(Windows),
    .supports = supports,
    .takes_layout = image_takes_layout,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = launch,
};
