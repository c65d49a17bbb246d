/* Square convolutions, depthwise or in small groups, which slide along a line of the image. Bytes need a depthwise 3x3
 * and instructions that multiply four to a lane: the three pixels of a column make one word, which serves each column
 * of the kernel in turn. */
#include "cpu/bands.h"
#include "cpu/gemm.h"
#include "cpu/image.h"
#include "cpu/ops/ops.h"

#include <string.h>

enum { SIDE = 3, STRETCH_ELEMENTS = 5 << 10, SHORTEST_STRETCH = 16, WHOLE_TILES = 2 * 7 * 8, MOST_LINES = 8 };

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

static bool is_depthwise_3x3(const int64_t *weights) {
    return weights[1] == SIDE && weights[3] == 1;
}

/* Larger groups do better as products. */
static bool has_square_slide(const Kernels *simd, const Node *node, const int64_t *weights) {
    const int64_t side = weights[1], group = weights[3];
    return simd->slide_square && is_on_floats(node) && result_holds_sums(node) && weights[0] >= simd->lanes &&
           (group == 1 ? side == 5 || side == 7 || side == 9
                       : side == SIDE && group <= 2 * simd->lanes && !(group & (group - 1)));
}

static bool supports(const CpuDevice *device, const Node *node) {
    const ConvAttrs *attrs = node->attrs;
    const Tensor *w = node->inputs[1]->constant;
    if (!w || w->rank != 4 || w->shape[0] != attrs->groups * w->shape[3] || w->shape[1] != w->shape[2] ||
        attrs->window.strides.at[1] > 2 || attrs->window.dilations.at[1] != 1 || attrs->groups == 1 ||
        !gemm_types_supported(node))
        return false;
    return is_depthwise_3x3(w->shape) ? has_slide(device, node)
                                      : HAS_ROOM && has_square_slide(device->set->kernels, node, w->shape);
}

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    const int64_t *shape = kernel->node->inputs[1]->constant->shape;
    const int64_t each = is_on_floats(kernel->node) ? shape[1] * shape[2] * shape[3] : SIDE + 1;
    absorb_weights(kernel, each * round_up(shape[0], kernel->simd->lanes));
    return epilogue_compile(kernel);
}

static void pack_vectors(const CpuKernel *kernel) {
    const Tensor *w = kernel->node->inputs[1]->constant;
    const int64_t lanes = kernel->simd->lanes, *strides = w->strides;
    float *to = kernel->weights;
    for (int64_t next = 0; next < w->shape[0]; next += lanes) {
        const float *vector = (const float *)w->data + min_i64(next, w->shape[0] - lanes) * strides[0];
        for (int64_t row = 0; row < w->shape[1]; row++)
            for (int64_t k = 0; k < w->shape[3]; k++)
                for (int64_t column = 0; column < w->shape[2]; column++)
                    for (int64_t lane = 0; lane < lanes; lane++)
                        *to++ = vector[lane * strides[0] + row * strides[1] + column * strides[2] + k * strides[3]];
    }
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
    if (HAS_ROOM && !is_depthwise_3x3(kernel->node->inputs[1]->constant->shape))
        pack_vectors(kernel);
    else
        (is_on_floats(kernel->node) ? pack_floats : pack_bytes)(kernel);
}

static bool recodes(const Call *call) {
    return HAS_ROOM && !is_on_floats(call->node) && head_recodes(call, cpu_kernel(call)->set->quads);
}

static void bind(Call *call) {
    static const char *const squares[] = {"depthwise_5x5", "depthwise_7x7", "depthwise_9x9"};
    const Window *window = &ATTRS(call->node, ConvAttrs)->window;
    const Tensor *y = &call->out[0];
    SlideParams *p = call->params;
    p->channels = y->shape[3];
    p->top = dim_evaluate(window->before.at[0], call->symbols);
    p->left = dim_evaluate(window->before.at[1], call->symbols);
    p->stride = window->strides.at[1];
    const int64_t *weights = call->in[1].shape, width = y->shape[2];
    if (HAS_ROOM && !is_depthwise_3x3(weights))
        call->algorithm = weights[3] > 1 ? "groups_3x3" : squares[(weights[1] - 5) / 2];
    if (is_on_floats(call->node)) {
        p->stretch = min_i64(width, WHOLE_TILES);
        p->lines = width <= SHORTEST_STRETCH ? MOST_LINES : MOST_LINES / 2;
    } else {
        p->stretch = recodes(call) ? ceil_div(width, ceil_div(width, MOST_RECODED_PIXELS))
                                   : min_i64(width, max_i64(STRETCH_ELEMENTS / p->channels, SHORTEST_STRETCH));
        p->lines = p->stretch < width ? 1 : ceil_div(MOST_LINES, p->stretch);
    }
    p->tasks = task_count(call, (double)(tensor_count(y) * ceil_div(weights[1] * weights[2] * weights[3], 32)),
                          y->shape[0] * y->shape[1]);
    room_take(&p->rooms.shared, p->channels, sizeof(int32_t));
    p->padding_at = room_take(&p->rooms.shared, p->channels, type_size(call->in[0].type));
    room_take(&p->rooms.each, is_on_floats(call->node) ? 0 : p->lines * p->stretch * p->channels, sizeof(int32_t));
    p->registers_at = room_take(&p->rooms.each, 1, epilogue_bind(call));
    rooms_reserve(call, &p->rooms, p->tasks);
}

/* What all of a call's runs have in common. */
static SlideRun common_run(const Call *call) {
    const SlideParams *p = call->params;
    const Tensor *x = &call->in[0];
    return (SlideRun){.weights = cpu_kernel(call)->weights,
                      .start = x->type == FR_F32 ? head_bias(call, 0) : call->scratch.data,
                      .padding = (uint8_t *)call->scratch.data + p->padding_at,
                      .type = x->type,
                      .width = x->shape[2],
                      .stride = p->stride,
                      .channels = p->channels,
                      .side = (int)call->in[1].shape[1],
                      .group = (int)call->in[1].shape[3]};
}

static void aim_run(const Call *call, SlideRun *run, int64_t line, int64_t first, int64_t count, int64_t ring) {
    const Window *window = &ATTRS(call->node, ConvAttrs)->window;
    const SlideParams *p = call->params;
    const Tensor *x = &call->in[0];
    const int64_t height = call->out[0].shape[1], top = line % height * window->strides.at[0] - p->top;
    const int64_t size = x->type == FR_F32 ? sizeof(float) : 1, item = line / height * x->strides[0];
    const int64_t element = (line * call->out[0].shape[2] + first) * p->channels;
    run->first = first * p->stride - p->left;
    run->pixels = count;
    run->finish = head_finish(call, element);
    if (recodes(call))
        run->recoding = head_recoding(call, element, 0, p->channels);
    for (int k = 0; k < run->side; k++) {
        int64_t row = top + k * window->dilations.at[0];
        bool inside = row >= 0 && row < x->shape[1];
        int64_t offset = HAS_ROOM && ring ? (line / height * x->shape[1] + row) % ring * x->shape[2] * p->channels
                                          : item + row * x->strides[1];
        run->rows[k] = inside ? (uint8_t *)x->data + offset * size : run->padding;
        run->steps[k] = inside ? (ptrdiff_t)(x->strides[2] * size) : 0;
    }
}

static SlideKernel *slide_of(const Call *call) {
    const CpuKernel *kernel = cpu_kernel(call);
    if (HAS_ROOM && !is_depthwise_3x3(call->in[1].shape))
        return kernel->simd->slide_square;
    return (is_on_floats(call->node) ? &kernel->simd->floats : kernel->set->quads)->slide;
}

void slide_run_lines(const Call *call, int64_t line, int64_t end, int64_t ring, int thread) {
    const SlideParams *p = call->params;
    const Tensor *y = &call->out[0];
    char *room = room_of(call, &p->rooms, thread);
    const int64_t width = y->shape[2];
    SlideRun runs[MOST_LINES];
    for (int64_t i = 0; i < p->lines; i++)
        runs[i] = common_run(call);
    for (; line < end; line += p->lines)
        for (int64_t first = 0; first < width; first += p->stretch) {
            int64_t lines = min_i64(p->lines, end - line), count = min_i64(p->stretch, width - first);
            const int64_t place = line * width + first;
            int32_t *sums = is_on_floats(call->node) ? (int32_t *)y->data + place * p->channels : (int32_t *)room;
            for (int64_t i = 0; i < lines; i++) {
                runs[i].out = sums + i * width * p->channels;
                aim_run(call, &runs[i], line + i, first, count, ring);
            }
            slide_of(call)(runs, (int)lines);
            for (int64_t i = 0, joined = count == width ? lines : 1; !recodes(call) && i < lines; i += joined)
                epilogue_run(call, &(Area){place + i * width, joined * count, 0, p->channels}, runs[i].out,
                             (ptrdiff_t)p->channels, room + p->registers_at);
        }
}

static void run_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const int64_t *shape = call->out[0].shape;
    int64_t line, end;
    task_range(task, ((const SlideParams *)call->params)->tasks, shape[0] * shape[1], &line, &end);
    slide_run_lines(call, line, end, 0, thread);
}

bool slide_has_all_rooms(const Call *call) {
    return ((const SlideParams *)call->params)->tasks > 1 || cpu_kernel(call)->threads == 1;
}

void slide_begin(const Call *call) {
    const SlideParams *p = call->params;
    if (!is_on_floats(call->node))
        start_less_zero(call, cpu_kernel(call)->set->quads->byte_type, call->scratch.data, head_bias(call, 0),
                        (const int32_t *)cpu_kernel(call)->weights + SIDE * p->channels, p->channels);
    memset((char *)call->scratch.data + p->padding_at, input_zero(call),
           (size_t)p->channels * type_size(call->in[0].type));
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    slide_begin(call);
    return run_tasks(stream, ((const SlideParams *)call->params)->tasks, run_task, call);
}

const CpuOp cpu_conv_slide = {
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
