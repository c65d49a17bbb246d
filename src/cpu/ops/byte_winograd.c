/* 3x3 convolution of bytes by Winograd's tiles of 4x4, with the same sums as the direct method. It takes a quarter of
 * the multiplications, but of 16 bits: twice as quick as a processor's products of four bytes, and four times without.
 */
#include "cpu/gemm.h"
#include "cpu/image.h"
#include "cpu/ops/ops.h"
#include "cpu/tiling.h"

#include <string.h>

enum {
    SIZE = 4,
    TAPS = 9,
    FEWEST_CHANNELS = 16,
    WORD_GRANULE = MAX_LANES, /* of a block of depth */
    MOST_BLOCK_WORDS = MOST_WINOGRAD_BYTE_CHANNELS / 2 / WORD_GRANULE * WORD_GRANULE,
    TRANSFORMED_BLOCK_WORDS = 64, /* of weights that are transformed in each run, to stay in the second-level cache */
    ROOM_WORDS = 96 << 10,        /* of transformed tiles and their products, likewise */
    TILES_BY_TAPS = 48,           /* that share the cost of transforming weights */
    MOST_KEPT_SHARE = 8,          /* of the words that a convolution of floats may keep: a byte becomes eight */
    RUN_TILES = 6,                /* whose sums stay in the first-level cache until the epilogue */
    /* In multiplications of a vector. */
    COST_OF_WEIGHT = 10,
    COST_OF_INPUT = 6,
    COST_OF_OUTPUT = 10
};

static const WinogradAxis axes[2] = {{3, 1, SIZE, 6, 6}, {3, 1, SIZE, 6, 6}};

typedef struct ByteWinogradKernel {
    CpuKernel base;
    const Multiplier *multiplier;
    int64_t words, columns; /* the first is the pairs of input channels */
    int64_t block;          /* of words, whose sums are transformed together */
    int64_t keeps_taps;
} ByteWinogradKernel;

typedef struct ByteWinogradParams {
    Tiling tiling;
    ptrdiff_t pitch, input_step, product_step, weight_step; /* between tiles of the input; and between positions */
    size_t padding_at, products_at, sums_at, weights_at, registers_at; /* the starts begin the shared memory */
    Rooms rooms;
} ByteWinogradParams;

/* ARM's products of four bytes are four times as quick as its pairs, and a tile unit's far more. */
static bool supports(const CpuDevice *device, const Node *node) {
    const KernelSet *set = device->set;
    const Tensor *w = node->inputs[1]->constant;
    return set->kernels->byte_winograd && (set->pairs || !set->quads) && fits_tiles(node, axes) && w->type != FR_F32 &&
           gemm_types_supported(node) && is_centred(node) && ATTRS(node, ConvAttrs)->groups == 1 &&
           w->shape[0] >= FEWEST_CHANNELS && w->shape[3] >= FEWEST_CHANNELS && !has_unit(multiplier_for(device, node));
}

static bool pays(const CpuDevice *device, const Node *node, const int64_t *hints) {
    const int64_t *shape = node->inputs[1]->constant->shape, lanes = device->set->kernels->lanes;
    const double tiles = likely_tiles(node, hints, axes), words = (double)ceil_div(shape[3], 2);
    const double outputs = (double)ceil_div(shape[0], lanes), inputs = (double)ceil_div(shape[3], 2 * lanes);
    const double direct = likely_tiles(node, hints, NULL) * TAPS * words * outputs / (device->set->quads ? 2 : 1);
    const double moving = tiles * (COST_OF_INPUT * inputs + COST_OF_OUTPUT * outputs);
    return MAX_POSITIONS * ((tiles + COST_OF_WEIGHT) * words * outputs + moving) < direct;
}

/* That a panel takes for each word of depth and each of its columns. */
static int64_t stored_bytes(const ByteWinogradKernel *kernel) {
    return kernel->keeps_taps ? TAPS * 2 : MAX_POSITIONS * 4;
}

static char *panel_at(const ByteWinogradKernel *kernel, int64_t first) {
    return (char *)kernel->base.weights + first * kernel->words * stored_bytes(kernel);
}

/* Of each column's weights. They follow the panels. */
static int32_t *weight_sums(const ByteWinogradKernel *kernel) {
    return (int32_t *)panel_at(kernel, round_up(kernel->columns, kernel->base.simd->lanes));
}

static bool compile(CpuKernel *base, const CpuDevice *device, const int64_t *hints) {
    (void)hints;
    ByteWinogradKernel *kernel = (ByteWinogradKernel *)base;
    const int64_t *shape = base->node->inputs[1]->constant->shape, padded = round_up(shape[0], base->simd->lanes);
    kernel->multiplier = pairs_of(device->set);
    kernel->words = ceil_div(shape[3], 2);
    kernel->columns = shape[0];
    kernel->keeps_taps = MAX_POSITIONS * kernel->words * padded > device->most_transformed_weights / MOST_KEPT_SHARE;
    const int64_t blocks = ceil_div(kernel->words, kernel->keeps_taps ? TRANSFORMED_BLOCK_WORDS : MOST_BLOCK_WORDS);
    kernel->block = round_up(ceil_div(kernel->words, blocks), WORD_GRANULE);
    absorb_weights(base, padded * kernel->words * stored_bytes(kernel) / 4 + padded);
    return epilogue_compile(base);
}

/* Sets `taps` to [tap][width][2] for one pair of input channels, and adds them to their columns' sums. */
static void read_taps(const ByteWinogradKernel *kernel, int64_t first, int64_t width, int64_t word, int8_t *taps) {
    const Tensor *w = kernel->base.node->inputs[1]->constant;
    int32_t *sums = weight_sums(kernel) + first;
    memset(taps, 0, (size_t)(TAPS * width * 2));
    for (int64_t c = 0; c < min_i64(width, kernel->columns - first); c++)
        for (int64_t k = 2 * word; k < min_i64(2 * word + 2, w->shape[3]); k++) {
            const int8_t *from = (const int8_t *)w->data + (first + c) * w->strides[0] + k * w->strides[3];
            for (int tap = 0; tap < TAPS; tap++) {
                const int8_t weight = from[tap / 3 * w->strides[1] + tap % 3 * w->strides[2]];
                sums[c] += taps[(tap * width + c) * 2 + k % 2] =
                    (int8_t)(w->type == FR_U8 ? weight ^ INT8_MIN : weight);
            }
        }
}

/* A panel is [word][tap][column] of pairs of bytes, or [block][position][word][column] of pairs of i16. */
static void pack(const CpuKernel *base) {
    const ByteWinogradKernel *kernel = (const ByteWinogradKernel *)base;
    int8_t taps[TAPS * MAX_PANEL * 2];
    memset(weight_sums(kernel), 0, (size_t)kernel->columns * sizeof(int32_t));
    for (int64_t first = 0; first < kernel->columns; first += kernel->multiplier->panel) {
        const int64_t width = round_up(min_i64(kernel->multiplier->panel, kernel->columns - first), base->simd->lanes);
        for (int64_t word = 0; word < kernel->words; word++) {
            const int64_t within = word % kernel->block, depth = min_i64(kernel->block, kernel->words - word + within);
            char *to =
                panel_at(kernel, first) + (word - (kernel->keeps_taps ? 0 : within)) * width * stored_bytes(kernel);
            read_taps(kernel, first, width, word, kernel->keeps_taps ? (int8_t *)to : taps);
            if (!kernel->keeps_taps)
                base->simd->byte_winograd->weights((int32_t *)to + within * width, (ptrdiff_t)(depth * width), taps,
                                                   width);
        }
    }
}

static void bind(Call *call) {
    const ByteWinogradKernel *kernel = KERNEL_OF(call, ByteWinogradKernel);
    const int64_t panel = kernel->multiplier->panel;
    ByteWinogradParams *p = call->params;
    Tiling *t = &p->tiling;
    tiling_bind(call, axes, t);
    const double cycles = (double)(t->tiles * MAX_POSITIONS) * (double)(kernel->words * kernel->columns) / MAX_LANES;
    const int64_t tallest = clamp_i64(ROOM_WORDS / (MAX_POSITIONS * (kernel->words + panel)), 24, 96);
    tiling_share(t, task_count(call, cycles, kernel->base.threads), kernel->keeps_taps ? TILES_BY_TAPS : tallest,
                 ceil_div(kernel->columns, panel));

    /* Odd numbers of cache lines, since a transform touches the same place of every position. */
    p->pitch = (ptrdiff_t)round_up(kernel->words, MAX_LANES);
    p->input_step = (ptrdiff_t)(t->block * p->pitch) | MAX_LANES;
    p->product_step = (ptrdiff_t)round_up(t->block * panel, MAX_LANES) | MAX_LANES;
    p->weight_step = (ptrdiff_t)(kernel->block * panel) | MAX_LANES;
    room_take(&p->rooms.shared, round_up(kernel->columns, MAX_LANES), sizeof(int32_t));
    p->padding_at = room_take(&p->rooms.shared, 2 * kernel->words, 1);
    size_t *each = &p->rooms.each;
    room_take(each, MAX_POSITIONS * p->input_step, sizeof(int32_t));
    p->products_at = room_take(each, MAX_POSITIONS * p->product_step, sizeof(int32_t));
    p->sums_at = room_take(each, t->block * SIZE * SIZE * MAX_PANEL, sizeof(int32_t));
    p->weights_at = room_take(each, kernel->keeps_taps ? MAX_POSITIONS * p->weight_step : 0, sizeof(int32_t));
    p->registers_at = room_take(each, 1, epilogue_bind(call));
    rooms_reserve(call, &p->rooms, t->tile_parts * t->column_parts);
    call->algorithm = kernel->keeps_taps ? "winograd_bytes_from_taps" : "winograd_bytes";
}

/* A task's tiles, at one panel and one block of depth. */
typedef struct Work {
    const Call *call;
    char *room;
    int64_t first_tile, tiles, first, columns, word, depth;
} Work;

static void multiply_positions(const Work *w) {
    const ByteWinogradKernel *kernel = KERNEL_OF(w->call, ByteWinogradKernel);
    const ByteWinogradParams *p = w->call->params;
    const int64_t width = round_up(w->columns, kernel->base.simd->lanes), each = width * stored_bytes(kernel);
    const char *stored = panel_at(kernel, w->first) + w->word * each;
    int32_t *weights = kernel->keeps_taps ? (int32_t *)(w->room + p->weights_at) : (int32_t *)stored;
    const ptrdiff_t step = kernel->keeps_taps ? p->weight_step : (ptrdiff_t)(w->depth * width);
    for (int64_t k = 0; kernel->keeps_taps && k < w->depth; k++)
        kernel->base.simd->byte_winograd->weights(weights + k * width, step, (const int8_t *)stored + k * each, width);
    Strip strip = {.a_step = p->pitch * 4,
                   .c_step = kernel->multiplier->panel,
                   .rows = w->tiles,
                   .columns = w->columns,
                   .depth = w->depth};
    for (int64_t position = 0; position < MAX_POSITIONS; position++) {
        const int64_t ahead = (kernel->keeps_taps ? MAX_POSITIONS + position : 1 + position) * w->depth * each;
        strip.a = (int32_t *)w->room + position * p->input_step + w->word;
        strip.b = weights + position * step;
        strip.c = (int32_t *)(w->room + p->products_at) + position * p->product_step;
        strip.ahead = (uintptr_t)stored + (uintptr_t)(ahead / MAX_POSITIONS);
        kernel->multiplier->multiply(&strip);
    }
}

/* Neighbouring tiles, from one of the task's on. */
static void transform_run(const Work *w, int64_t tile, int64_t count) {
    const ByteWinogradKernel *kernel = KERNEL_OF(w->call, ByteWinogradKernel);
    const ByteWinogradParams *p = w->call->params;
    const int64_t *shape = w->call->out[0].shape, line_step = count * SIZE * MAX_PANEL;
    const int32_t *products = (int32_t *)(w->room + p->products_at) + tile * kernel->multiplier->panel;
    const int32_t *start = w->word ? NULL : (const int32_t *)w->call->scratch.data + w->first;
    int32_t *sums = (int32_t *)(w->room + p->sums_at) + (w->depth < kernel->words ? tile * SIZE * SIZE * MAX_PANEL : 0);
    for (int64_t i = 0; i < count; i++)
        kernel->base.simd->byte_winograd->output(sums + i * SIZE * MAX_PANEL, (ptrdiff_t)line_step,
                                                 products + i * kernel->multiplier->panel, p->product_step, start,
                                                 w->columns);
    const Corner corner = corner_of(&p->tiling, w->first_tile + tile);
    for (int64_t y = 0; w->word + w->depth == kernel->words && y < min_i64(SIZE, shape[1] - corner.y); y++) {
        const Area area = {(corner.item * shape[1] + corner.y + y) * shape[2] + corner.x,
                           min_i64(count * SIZE, shape[2] - corner.x), w->first, w->columns};
        epilogue_store(w->call, &area, sums + y * line_step, MAX_PANEL, w->room + p->registers_at);
    }
}

static void run_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const ByteWinogradKernel *kernel = KERNEL_OF(call, ByteWinogradKernel);
    const ByteWinogradParams *p = call->params;
    const Tiling *t = &p->tiling;
    const Tensor *x = &call->in[0];
    const int64_t panel = kernel->multiplier->panel;
    Work w = {call, .room = room_of(call, &p->rooms, thread)};
    w.tiles = tiles_of_task(t, task, &w.first_tile);
    for (int64_t i = 0; i < w.tiles; i++) {
        const void *pixels[MAX_POSITIONS];
        find_pixels(t, x, w.first_tile + i, (char *)call->scratch.data + p->padding_at, pixels);
        kernel->base.simd->byte_winograd->input((int32_t *)w.room + i * p->pitch, p->input_step, pixels,
                                                x->type == FR_I8, x->shape[3]);
    }
    int64_t first_panel, end_panel;
    task_range(task / t->tile_parts, t->column_parts, ceil_div(kernel->columns, panel), &first_panel, &end_panel);
    for (w.first = first_panel * panel; w.first < end_panel * panel; w.first += panel)
        for (w.word = 0; w.word < kernel->words; w.word += w.depth) {
            w.columns = min_i64(panel, kernel->columns - w.first);
            w.depth = min_i64(kernel->block, kernel->words - w.word);
            multiply_positions(&w);
            for (int64_t tile = 0, count; tile < w.tiles; tile += count) {
                count = min_i64(min_i64(RUN_TILES, w.tiles - tile), t->across - (w.first_tile + tile) % t->across);
                transform_run(&w, tile, count);
            }
        }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const ByteWinogradKernel *kernel = KERNEL_OF(call, ByteWinogradKernel);
    const ByteWinogradParams *p = call->params;
    start_less_zero(call, FR_I8, call->scratch.data, head_bias(call, 0), weight_sums(kernel), kernel->columns);
    memset((char *)call->scratch.data + p->padding_at, input_zero(call), (size_t)kernel->words * 2);
    return run_tasks(stream, p->tiling.tile_parts * p->tiling.column_parts, run_task, call);
}

const CpuOp cpu_byte_winograd = {
    .name = "winograd_bytes",
    .op = &op_conv,
    .kernel_size = sizeof(ByteWinogradKernel),
    .params_size = sizeof(ByteWinogradParams),
    .supports = supports,
    .pays = pays,
    .takes_layout = image_takes_layout,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = launch,
};
