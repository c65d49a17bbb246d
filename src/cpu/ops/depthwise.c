/* Convolutions, transposed or not, in which each channel is a group of its own. */
#include "cpu/ops/ops.h"
#include "cpu/product.h"
#include "cpu/windows.h"

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    const Tensor *weights = node->inputs[1]->constant;
    return product_types_supported(node) && weights && weights->shape[0] == ATTRS(node, ConvAttrs)->groups &&
           weights->shape[0] > 1 && last_extent(weights) == 1 &&
           tensor_count(weights) / weights->shape[0] <= MAX_WINDOW_TAPS;
}

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    const Tensor *weights = kernel->node->inputs[1]->constant;
    absorb_weights(kernel, tensor_count(weights));
    return epilogue_compile(kernel, weights->type == FR_F32 ? FR_F32 : FR_I32);
}

/* As [tap, channel]. */
static void pack(CpuKernel *kernel) {
    const Tensor *weights = kernel->node->inputs[1]->constant;
    int64_t channels = weights->shape[0], taps = tensor_count(weights) / channels;
    for (int64_t channel = 0; channel < channels; channel++) {
        int32_t zero = zero_point_at(weight_zeros(kernel->node), channel);
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t from = channel * taps + tap, to = tap * channels + channel;
            if (weights->type == FR_F32)
                ((float *)kernel->weights)[to] = *(const float *)tensor_element(weights, from);
            else
                ((uint32_t *)kernel->weights)[to] = (uint16_t)(tensor_integer(weights, from) - zero);
        }
    }
}

static void bind(Call *call) {
    fr_type type = call->in[0].type;
    Windows *windows = call->params;
    *windows = (Windows){.image = image_of(call, &ATTRS(call->node, ConvAttrs)->window, call->in[1].shape + 1),
                         .function = type == FR_F32  ? TAPS_WEIGHTED
                                     : type == FR_U8 ? TAPS_U8
                                                     : TAPS_I8,
                         .groups = 1,
                         .channels = last_extent(&call->in[0])};
    windows_bind(call, windows);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    windows_run(stream, call, call->params, call->in[0].data, call->out[0].data, input_zero(call));
    return FR_OK;
}

#define DEPTHWISE                                                                                                      \
    .params_size = sizeof(Windows), .supports = supports, .takes_layout = image_takes_layout, .compile = compile,      \
    .pack = pack, .bind = bind, .launch = launch

const CpuOp cpu_depthwise = {.name = "depthwise", .op = &op_conv, DEPTHWISE};
const CpuOp cpu_depthwise_deconv = {.name = "depthwise_deconv", .op = &op_deconv, DEPTHWISE};
