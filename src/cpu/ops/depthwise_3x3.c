/* The 3x3 depthwise convolution, which slides along a line a column of the image at a time. Bytes need instructions
 * that multiply four to a lane: the three pixels of a column make one word, which serves each column of the kernel in
 * turn. */
#include "cpu/gemm.h"
#include "cpu/image.h"
#include "cpu/ops/ops.h"

#include <string.h>

enum { SIDE = 3, STRETCH_ELEMENTS = 5 << 10, SHORTEST_STRETCH = 16 };

typedef struct SlideParams {
    int64_t channels, top, left, stride;
    int64_t stretch, lines, tasks;   /* places of a line at a time; lines at a time */
    size_t padding_at, registers_at; /* the starts begin the shared memory, and the sums each room */
    Rooms rooms;
} SlideParams;

static bool is_on_floats(const Node *node) {
    return value_type(node->inputs[0]) == FR_F32;
}

static bool has_slide(const CpuDevice *device, const Node *node) {
    if (is_on_floats(node))
        return device->set->kernels->floats.slide && result_holds_sums(node);
    return node->epilogue && multiplier_for(device, node)->slide;
}

static bool supports(const CpuDevice *device, const Node *node) {
    const ConvAttrs *attrs = node->attrs;
    const Tensor *w = node->inputs[1]->constant;
    return w && w->rank == 4 && w->shape[0] == attrs->groups && w->shape[1] == SIDE && w->shape[2] == SIDE &&
           w->shape[3] == 1 && attrs->window.strides.at[1] <= 2 && attrs->window.dilations.at[1] == 1 &&
           attrs->groups > 1 && gemm_types_supported(node) && has_slide(device, node);
}

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    absorb_weights(kernel,
                   (is_on_floats(kernel->node) ? SIDE * SIDE : SIDE + 1) * ATTRS(kernel->node, ConvAttrs)->groups);
    return epilogue_compile(kernel);
}

/* As [tap, channel]. */
static void pack_floats(const CpuKernel *kernel) {
    const Tensor *weights = kernel->node->inputs[1]->constant;
    float *to = kernel->weights;
    for (int tap = 0; tap < SIDE * SIDE; tap++)
        for (int64_t channel = 0; channel < weights->shape[0]; channel++)
            *to++ = *(const float *)tensor_element(weights, channel * SIDE * SIDE + tap);
}

/* As [column of the kernel, channel], and then each channel's sum. */
static void pack_bytes(const CpuKernel *kernel) {
    const Tensor *weights = kernel->node->inputs[1]->constant;
    const int64_t channels = weights->shape[0];
    uint32_t *words = memset(kernel->weights, 0, kernel->weight_bytes);
    for (int64_t channel = 0; channel < channels; channel++)
        for (int tap = 0; tap < SIDE * SIDE; tap++) {
            int64_t weight = tensor_integer(weights, channel * SIDE * SIDE + tap) -
                             zero_point_at(weight_zeros(kernel->node), channel);
            words[tap % SIDE * channels + channel] |= (uint32_t)(uint8_t)weight << tap / SIDE * 8;
            words[SIDE * channels + channel] += (uint32_t)weight;
        }
}

static void pack(const CpuKernel *kernel) {
    (is_on_floats(kernel->node) ? pack_floats : pack_bytes)(kernel);
}

static void bind(Call *call) {
    const Window *window = &ATTRS(call->node, ConvAttrs)->window;
    const Tensor *y = &call->out[0];
    SlideParams *p = call->params;
    p->channels = y->shape[3];
    p->top = dim_evaluate(window->before.at[0], call->symbols);
    p->left = dim_evaluate(window->before.at[1], call->symbols);
    p->stride = window->strides.at[1];
    p->stretch = min_i64(y->shape[2], max_i64(STRETCH_ELEMENTS / p->channels, SHORTEST_STRETCH));
    p->lines = p->stretch < y->shape[2] ? 1 : ceil_div(SHORTEST_STRETCH / 2, p->stretch);
    p->tasks = task_count(call, (double)tensor_count(y), y->shape[0] * y->shape[1]);
    room_take(&p->rooms.shared, p->channels, sizeof(int32_t));
    p->padding_at = room_take(&p->rooms.shared, p->channels, type_size(call->in[0].type));
    room_take(&p->rooms.each, is_on_floats(call->node) ? 0 : p->lines * p->stretch * p->channels, sizeof(int32_t));
    p->registers_at = room_take(&p->rooms.each, 1, epilogue_bind(call));
    rooms_reserve(call, &p->rooms, p->tasks);
}

static void sum_stretch(const Call *call, int64_t line, int64_t first, int64_t count, int32_t *sums) {
    const Window *window = &ATTRS(call->node, ConvAttrs)->window;
    const SlideParams *p = call->params;
    const Tensor *x = &call->in[0];
    const int64_t height = call->out[0].shape[1], top = line % height * window->strides.at[0] - p->top;
    const CpuKernel *kernel = cpu_kernel(call);
    const bool floats = x->type == FR_F32;
    const int64_t size = floats ? sizeof(float) : 1;
    SlideRun run = {.weights = kernel->weights,
                    .start = floats ? head_bias(call, 0) : call->scratch.data,
                    .finish = head_finish(call, (line * call->out[0].shape[2] + first) * p->channels),
                    .padding = (uint8_t *)call->scratch.data + p->padding_at,
                    .out = sums,
                    .type = x->type,
                    .first = first * p->stride - p->left,
                    .width = x->shape[2],
                    .stride = p->stride,
                    .pixels = count,
                    .channels = p->channels};
    for (int k = 0; k < SIDE; k++) {
        int64_t row = top + k * window->dilations.at[0];
        bool inside = row >= 0 && row < x->shape[1];
        run.rows[k] =
            inside ? (uint8_t *)x->data + (line / height * x->strides[0] + row * x->strides[1]) * size : run.padding;
        run.steps[k] = inside ? (ptrdiff_t)(x->strides[2] * size) : 0;
    }
    (floats ? &kernel->simd->floats : kernel->set->quads)->slide(&run);
}

static void run_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const SlideParams *p = call->params;
    const Tensor *y = &call->out[0];
    char *room = room_of(call, &p->rooms, thread);
    int64_t line, end, width = y->shape[2];
    for (task_range(task, p->tasks, y->shape[0] * y->shape[1], &line, &end); line < end; line += p->lines)
        for (int64_t first = 0; first < width; first += p->stretch) {
            int64_t lines = min_i64(p->lines, end - line), count = min_i64(p->stretch, width - first);
            int32_t *sums =
                is_on_floats(call->node) ? (int32_t *)y->data + (line * width + first) * p->channels : (int32_t *)room;
            for (int64_t i = 0; i < lines; i++)
                sum_stretch(call, line + i, first, count, sums + i * count * p->channels);
            epilogue_run(call, &(Area){line * width + first, lines * count, 0, p->channels}, sums,
                         (ptrdiff_t)p->channels, room + p->registers_at);
        }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const SlideParams *p = call->params;
    if (!is_on_floats(call->node))
        start_less_zero(call, cpu_kernel(call)->set->quads, call->scratch.data, head_bias(call, 0),
                        (const int32_t *)cpu_kernel(call)->weights + SIDE * p->channels, p->channels);
    memset((char *)call->scratch.data + p->padding_at, input_zero(call),
           (size_t)p->channels * type_size(call->in[0].type));
    return run_tasks(stream, p->tasks, run_task, call);
}

const CpuOp cpu_depthwise_3x3 = {
    .name = "depthwise_3x3",
    .op = &op_conv,
    .params_size = sizeof(SlideParams),
    .supports = supports,
    .takes_layout = image_takes_layout,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = launch,
};
