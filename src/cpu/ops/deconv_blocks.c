/* A transposed convolution whose kernel is as large as its stride, as in most networks that enlarge an image. Each
 * place of the result then has one tap, so a product for each tap gives its places whole. */
#include "cpu/gemm.h"
#include "cpu/ops/ops.h"
#include "ops/linear.h"
#include "ops/loops.h"

enum { LONGEST_STRETCH = 8 * TILE_ROWS, BLOCK_WORDS = 64 << 10 /* of pixels that meet one panel after another */ };

typedef struct BlocksKernel {
    CpuKernel base;
    const Multiplier *multiplier;
} BlocksKernel;

typedef struct BlocksParams {
    int64_t height, width; /* of the kernel */
    int64_t depth, words, columns, pixels;
    int64_t row_parts, column_parts;
    bool converts;
    size_t converted_at, registers_at; /* the starts begin the shared memory, and the sums each room */
    Rooms rooms;
} BlocksParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    const ConvAttrs *attrs = node->attrs;
    const Window *window = &attrs->window;
    const Tensor *w = node->inputs[1]->constant;
    if (!w || w->rank > 4 || attrs->groups != 1 || tensor_count(w) == 0 || !gemm_types_supported(node))
        return false;
    for (int axis = 0; axis < w->rank - 2; axis++)
        if (w->shape[1 + axis] != window->strides.at[axis] || window->dilations.at[axis] != 1 ||
            !dim_is(window->before.at[axis], 0) || !dim_is(window->after.at[axis], 0))
            return false;
    return w->shape[0] >= MAX_LANES / 2; /* fewer fill a vector better with all their taps side by side */
}

static int64_t tap_count(const Tensor *weights) {
    return tensor_count(weights) / weights->shape[0] / last_extent(weights);
}

static int64_t tap_words(const BlocksKernel *kernel, const Tensor *weights) {
    return packed_words(kernel->multiplier, last_extent(weights), weights->shape[0]);
}

static bool compile(CpuKernel *base, const CpuDevice *device, const int64_t *hints) {
    (void)hints;
    BlocksKernel *kernel = (BlocksKernel *)base;
    const Tensor *weights = base->node->inputs[1]->constant;
    kernel->multiplier = weights->type == FR_F32 ? &base->simd->floats : lane_multiplier_for(device, base->node);
    absorb_weights(base, tap_count(weights) * tap_words(kernel, weights));
    return epilogue_compile(base);
}

static void pack(const CpuKernel *base) {
    const BlocksKernel *kernel = (const BlocksKernel *)base;
    const Tensor *weights = base->node->inputs[1]->constant;
    for (int64_t tap = 0, width = weights->shape[weights->rank - 2]; tap < tap_count(weights); tap++) {
        Tensor one = slice_view(weights, weights->rank - 2, tap % width, 1);
        one = weights->rank == 4 ? slice_view(&one, 1, tap / width, 1) : one;
        pack_matrix(base->simd, kernel->multiplier, (float *)base->weights + tap * tap_words(kernel, weights), &one,
                    weight_zeros(base->node), 0);
    }
}

static void bind(Call *call) {
    const Multiplier *m = KERNEL_OF(call, BlocksKernel)->multiplier;
    const Tensor *x = &call->in[0], *w = &call->in[1];
    BlocksParams *p = call->params;
    *p = (BlocksParams){w->rank == 4 ? w->shape[1] : 1, w->shape[w->rank - 2], last_extent(w),
                        padded_words(m, last_extent(w)), .columns = w->shape[0]};
    p->pixels = tensor_count(x) / p->depth;
    p->converts = m->convert && (x->type != m->byte_type || p->depth % 4);
    const int64_t strips = p->height * ceil_div(p->columns, m->panel);
    const int64_t tasks =
        task_count(call, (double)tensor_count(&call->out[0]) * (double)p->words / m->lanes, INT64_MAX);
    p->row_parts = ceil_div(p->pixels, max_i64(BLOCK_WORDS / p->words, LONGEST_STRETCH));
    p->row_parts = max_i64(p->row_parts, min_i64(tasks, p->pixels / LONGEST_STRETCH));
    p->column_parts = clamp_i64(ceil_div(tasks, p->row_parts), 1, strips);
    room_take(&p->rooms.shared, m->packing == PACK_BYTE_QUADS ? tap_count(w) * p->columns : 0, sizeof(int32_t));
    room_take(&p->rooms.each, LONGEST_STRETCH * p->width * m->panel, sizeof(float));
    p->converted_at = room_take(&p->rooms.each, p->converts ? ceil_div(p->pixels, p->row_parts) * p->words : 0, 4);
    p->registers_at = room_take(&p->rooms.each, 1, epilogue_bind(call));
    rooms_reserve(call, &p->rooms, p->row_parts * p->column_parts);
}

/* The strip's pixels, which are on one line, by one row of the kernel and the panel at `area`. */
static void multiply_stretch(const Call *call, Strip strip, int64_t first_tap, const Area *area, char *room) {
    const BlocksKernel *kernel = KERNEL_OF(call, BlocksKernel);
    const BlocksParams *p = call->params;
    const Multiplier *m = kernel->multiplier;
    const bool in_result = result_holds_sums(call->node), recodes = head_recodes(call, m);
    const int64_t element = area->row * p->columns + area->column, step = in_result ? p->columns : m->panel;
    const int64_t each = tap_words(kernel, &call->in[1]);
    float *sums = in_result ? (float *)call->out[0].data + element : (float *)room;
    strip.c_step = (ptrdiff_t)(p->width * step);
    for (int64_t x = 0, tap = first_tap; x < p->width; x++, tap++) {
        strip.b = (const float *)kernel->base.weights + tap * each + area->column * p->words;
        strip.ahead = (uintptr_t)strip.b + (uintptr_t)(m->panel * p->words) * sizeof(float);
        strip.c = sums + x * step;
        strip.start = m->packing == PACK_BYTE_QUADS ? (int32_t *)call->scratch.data + tap * p->columns + area->column
                                                    : head_bias(call, area->column);
        strip.finish = head_finish(call, element + x * p->columns);
        if (recodes)
            strip.recoding = head_recoding(call, element + x * p->columns, area->column, p->width * p->columns);
        m->multiply(&strip);
    }
    if (!recodes)
        epilogue_run(call, area, sums, (ptrdiff_t)step, room + p->registers_at);
}

static void run_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const Multiplier *m = KERNEL_OF(call, BlocksKernel)->multiplier;
    const BlocksParams *p = call->params;
    const Tensor *x = &call->in[0];
    const int64_t panels = ceil_div(p->columns, m->panel), line_length = x->shape[x->rank - 2];
    char *room = room_of(call, &p->rooms, thread);
    int64_t first, end, part, end_part;
    task_range(task / p->column_parts, p->row_parts, p->pixels, &first, &end);
    task_range(task % p->column_parts, p->column_parts, p->height * panels, &part, &end_part);
    const char *pixels = (char *)x->data + (size_t)(first * p->depth) * type_size(x->type);
    for (int64_t i = 0; p->converts && i < end - first; i++)
        m->convert(room + p->converted_at + i * p->words * 4, pixels + i * p->depth, x->type, input_zero(call),
                   p->depth);
    Strip strip = {.a_step = (ptrdiff_t)p->words * 4, .depth = p->words};
    for (; part < end_part; part++)
        for (int64_t pixel = first; pixel < end; pixel += strip.rows) {
            const int64_t y = part / panels, column = part % panels * m->panel, along = pixel % line_length;
            strip.a = (p->converts ? room + p->converted_at : pixels) + (pixel - first) * strip.a_step;
            strip.rows = min_i64(min_i64(end - pixel, line_length - along), LONGEST_STRETCH);
            strip.columns = min_i64(m->panel, p->columns - column);
            const int64_t place = ((pixel - along) * p->height + y * line_length + along) * p->width;
            multiply_stretch(call, strip, y * p->width, &(Area){place, strip.rows * p->width, column, strip.columns},
                             room);
        }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const BlocksKernel *kernel = KERNEL_OF(call, BlocksKernel);
    const BlocksParams *p = call->params;
    const Multiplier *m = kernel->multiplier;
    for (int64_t tap = 0; m->packing == PACK_BYTE_QUADS && tap < p->height * p->width; tap++) {
        const int32_t *end = (const int32_t *)kernel->base.weights + (tap + 1) * tap_words(kernel, &call->in[1]);
        start_less_zero(call, m->byte_type, (int32_t *)call->scratch.data + tap * p->columns, head_bias(call, 0),
                        end - round_up(p->columns, m->lanes), p->columns);
    }
    return run_tasks(stream, p->row_parts * p->column_parts, run_task, call);
}

const CpuOp cpu_deconv_blocks = {
    .name = "deconv_blocks",
    .op = &op_deconv,
    .kernel_size = sizeof(BlocksKernel),
    .params_size = sizeof(BlocksParams),
    .supports = supports,
    .takes_layout = takes_any_weights,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = launch,
};
