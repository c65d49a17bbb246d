/* Transposed convolution: a product gives what each pixel adds through each tap, and each place then sums its share.
 * No multiplication is spent on the zeros between strided pixels. */
#include "cpu/gemm.h"
#include "cpu/ops/ops.h"
#include "cpu/sliding_window.h"
#include "ops/loops.h"

typedef struct DeconvParams {
    CpuGemm gemm; /* gives [pixel, group, tap, channel], at the start of the scratch memory */
    Windows windows;
    size_t weights_at; /* of those that come with the run, packed */
} DeconvParams;

static int64_t tap_count(const Tensor *weights) {
    int64_t taps = 1;
    for (int axis = 1; axis < weights->rank - 1; axis++)
        taps *= weights->shape[axis];
    return taps;
}

/* Without an address. They must not vary in shape. */
static bool shape_weights(const Node *node, Tensor *weights) {
    int64_t shape[FR_MAX_RANK];
    if (!shape_extents(&node->inputs[1]->fact.shape, shape))
        return false;
    *weights = tensor_over(value_type(node->inputs[1]), value_rank(node->inputs[1]), shape, NULL);
    return true;
}

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    Tensor weights;
    return shape_weights(node, &weights) && weights.type == FR_F32 && tensor_count(&weights) > 0 &&
           tap_count(&weights) <= MAX_WINDOW_TAPS;
}

static int64_t group_columns(const Node *node, const Tensor *weights) {
    return tap_count(weights) * (weights->shape[0] / ATTRS(node, ConvAttrs)->groups);
}

static int64_t group_words(const CpuKernel *kernel, const Tensor *weights) {
    return packed_words(&kernel->simd->floats, last_extent(weights), group_columns(kernel->node, weights));
}

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    const Tensor *weights = kernel->node->inputs[1]->constant;
    if (weights)
        absorb_weights(kernel, ATTRS(kernel->node, ConvAttrs)->groups * group_words(kernel, weights));
    return epilogue_compile(kernel);
}

/* A column is a tap and a channel, which no strides express together: so the panels are filled column by column. */
static void pack_weights(const CpuKernel *kernel, float *packed, const Tensor *weights) {
    const Multiplier *m = &kernel->simd->floats;
    int64_t taps = tap_count(weights), columns = group_columns(kernel->node, weights), channels = columns / taps;
    int64_t depth = last_extent(weights), stride = weights->strides[weights->rank - 1];
    for (int64_t line = 0; line < weights->shape[0] * taps; line++) {
        int64_t column = line % taps * channels + line / taps % channels, first = column - column % m->panel;
        int64_t width = round_up(min_i64(m->panel, columns - first), m->lanes);
        float *to = packed + line / columns * group_words(kernel, weights) + first * depth + column - first;
        const float *from = tensor_element(weights, line * depth);
        for (int64_t k = 0; k < depth; k++)
            to[k * width] = from[k * stride];
    }
}

static void pack(const CpuKernel *kernel) {
    pack_weights(kernel, kernel->weights, kernel->node->inputs[1]->constant);
}

static Plane pixel_rows(const Call *call, const Slab *slab, const Plane *room) {
    (void)room;
    const CpuGemm *p = call->params;
    int64_t width = p->batches * p->depth;
    return (Plane){(float *)call->in[0].data + slab->row * width + slab->batch * p->depth + slab->first_step,
                   (ptrdiff_t)width * 4, 4};
}

static void bind(Call *call) {
    const ConvAttrs *attrs = call->node->attrs;
    const Tensor *weights = &call->in[1];
    DeconvParams *p = call->params;
    Image image = image_of(call, &attrs->window, weights->shape + 1);
    int64_t columns = group_columns(call->node, weights), channels = columns / image.sweep.taps;
    p->gemm = (CpuGemm){.multiplier = &cpu_kernel(call)->simd->floats,
                        .batches = attrs->groups,
                        .rows = call->in[0].shape[0] * image.sweep.pixels,
                        .columns = columns,
                        .depth = last_extent(weights),
                        .side_by_side = true,
                        .bare = true,
                        .left = pixel_rows};
    room_take(&p->gemm.rooms.shared, p->gemm.rows, (size_t)(attrs->groups * columns) * sizeof(float));
    if (!cpu_kernel(call)->weights)
        p->weights_at =
            room_take(&p->gemm.rooms.shared, attrs->groups * group_words(cpu_kernel(call), weights), sizeof(float));
    if (p->gemm.rows > 0)
        gemm_bind(call, &p->gemm);
    image.batch_step = (ptrdiff_t)(attrs->groups * columns);
    for (int axis = AXIS_X; axis >= 0; image.batch_step *= (ptrdiff_t)image.sweep.axes[axis--].input)
        image.steps[axis] = image.batch_step;
    p->windows = (Windows){.image = image,
                           .function = TAPS_SUM,
                           .groups = attrs->groups,
                           .channels = channels,
                           .group_step = (ptrdiff_t)columns,
                           .tap_step = (ptrdiff_t)channels,
                           .rooms = p->gemm.rooms};
    windows_bind(call, &p->windows);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const DeconvParams *p = call->params;
    GemmJob job = {.call = call, .gemm = &p->gemm, .weights = cpu_kernel(call)->weights, .result = call->scratch.data};
    if (!job.weights) {
        float *packed = (float *)((char *)call->scratch.data + p->weights_at);
        pack_weights(cpu_kernel(call), packed, &call->in[1]);
        job.weights = packed;
    }
    if (p->gemm.rows > 0)
        gemm_run(stream, &job);
    windows_run(stream, call, &p->windows, call->scratch.data, call->out[0].data, 0);
    return FR_OK;
}

const CpuOp cpu_deconv = {
    .name = "deconv",
    .op = &op_deconv,
    .params_size = sizeof(DeconvParams),
    .supports = supports,
    .takes_layout = takes_any_weights,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = launch,
};
