/* Convolutions, transposed or not, in which each channel is a group of its own, or a group is narrower than a
 * vector. */
#include "cpu/gemm.h"
#include "cpu/ops/ops.h"
#include "cpu/sliding_window.h"

/* Weights that come with the run, as a tracker's template does. */
static bool takes_given_weights(const Node *node) {
    const Value *weights = node->inputs[1];
    int64_t groups = ATTRS(node, ConvAttrs)->groups, shape[FR_MAX_RANK];
    return value_type(weights) == FR_F32 && groups > 1 && shape_extents(&weights->fact.shape, shape) &&
           shape[0] == groups && shape[value_rank(weights) - 1] == 1 &&
           shape_count(&weights->fact.shape).value / groups <= MAX_WINDOW_TAPS;
}

static bool supports(const CpuDevice *device, const Node *node) {
    const Tensor *weights = node->inputs[1]->constant;
    int64_t groups = ATTRS(node, ConvAttrs)->groups, lanes = device->set->kernels->lanes;
    if (!weights)
        return takes_given_weights(node);
    if (!gemm_types_supported(node) || groups == 1 || tensor_count(weights) == 0)
        return false;
    int64_t width = last_extent(weights), results = weights->shape[0] / groups;
    bool is_narrow = weights->type == FR_F32 && width < lanes && lanes % results == 0 && results % width == 0;
    return tensor_count(weights) / weights->shape[0] <= MAX_WINDOW_TAPS && (width * results == 1 || is_narrow);
}

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    const Tensor *weights = kernel->node->inputs[1]->constant;
    if (weights)
        absorb_weights(kernel, tensor_count(weights));
    return epilogue_compile(kernel);
}

/* As [channel of the group, tap, channel]. */
static void pack(const CpuKernel *kernel) {
    const Tensor *weights = kernel->node->inputs[1]->constant;
    int64_t channels = weights->shape[0], each = tensor_count(weights) / channels, width = last_extent(weights);
    for (int64_t channel = 0; channel < channels; channel++) {
        int32_t zero = zero_point_at(weight_zeros(kernel->node), channel);
        for (int64_t i = 0; i < each; i++) {
            int64_t from = channel * each + i, to = (i % width * (each / width) + i / width) * channels + channel;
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
                         .channels = last_extent(&call->out[0])};
    windows->narrow_group = (int32_t)last_extent(&call->in[1]);
    windows->spread = __builtin_ctz((unsigned)(windows->channels / last_extent(&call->in[0])));
    if (windows->narrow_group > 1 || windows->spread) {
        windows->function = TAPS_GROUPED;
        call->algorithm = "narrow_groups";
    }
    windows->weights_in_scratch = !cpu_kernel(call)->weights;
    room_take(&windows->rooms.shared, windows->weights_in_scratch ? tensor_count(&call->in[1]) : 0, sizeof(float));
    windows_bind(call, windows);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const Windows *windows = call->params;
    const ptrdiff_t taps = (ptrdiff_t)windows->image.sweep.taps, channels = (ptrdiff_t)windows->channels;
    if (windows->weights_in_scratch)
        cpu_kernel(call)->simd->rows->transpose(call->scratch.data, channels, call->in[1].data, taps, taps, channels);
    windows_run(stream, call, windows, call->in[0].data, call->out[0].data, input_zero(call));
    return FR_OK;
}

#define DEPTHWISE                                                                                                      \
    .params_size = sizeof(Windows), .supports = supports, .takes_layout = image_takes_layout, .compile = compile,      \
    .pack = pack, .bind = bind, .launch = launch

const CpuOp cpu_depthwise = {.name = "depthwise", .op = &op_conv, DEPTHWISE};
const CpuOp cpu_depthwise_deconv = {.name = "depthwise_deconv", .op = &op_deconv, DEPTHWISE};
