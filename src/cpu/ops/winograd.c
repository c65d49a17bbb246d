/* Convolution by Winograd's minimal filtering: tiles of the image are transformed, multiplied position by position with
 * transformed weights, and transformed back. For a 3x3 window, tiles of 2x2 take 4/9 of the multiplications, or 25/36
 * at a stride of two, and tiles of 4x4 a quarter. */
#include "cpu/gemm.h"
#include "cpu/image.h"
#include "cpu/ops/ops.h"
#include "cpu/tiling.h"

#include <string.h>

enum {
    FEWEST_CHANNELS = 8,
    FETCHED_CHANNELS = 64,   /* whose transform takes as long as memory does to answer */
    BLOCK_FLOATS = 96 << 10, /* of transformed tiles and their products, to stay in the second-level cache */
    CHANNEL_BLOCK = 128,     /* of taps that are transformed at once */
    TILES_BY_TAPS = 64,      /* that share the cost of it */
    CYCLES_PER_FETCHED_VECTOR = 20,
    CYCLES_PER_TRANSFORMED_VECTOR = 9
};

typedef struct WinogradKernel {
    CpuKernel base;
    const WinogradKernels *transforms;
    int64_t positions, depth, columns; /* the second is of one group */
    int64_t group_columns, panel;      /* the second is narrower than a product's where a group is */
    int64_t taps, forms;
    int64_t stored; /* weights for each pair of channels: the forms, or the taps, to be transformed in each run */
} WinogradKernel;

typedef struct WinogradParams {
    Tiling tiling;
    bool in_stages;                  /* then the threads share one block of all the tiles */
    ptrdiff_t pitch, gemm_pitch;     /* between tiles of the transformed input, and of the products */
    ptrdiff_t input_step, gemm_step; /* between positions */
    ptrdiff_t ahead;                 /* in bytes: from a tile's pixels to those of one that comes soon */
    size_t products_at, weights_at, registers_at;
    Rooms rooms;
} WinogradParams;

/* Each has whole panels, or each panel whole groups. One of a single vector gains nothing over sliding. */
static bool takes_groups(const Multiplier *m, int64_t columns) {
    return HAS_ROOM && columns % (2 * m->lanes) == 0 && (columns % m->panel == 0 || m->panel % columns == 0);
}

static bool supports(const CpuDevice *device, const Node *node) {
    const Tensor *w = node->inputs[1]->constant;
    if (!w || w->type != FR_F32 || w->rank > 4 || !result_holds_sums(node) || w->shape[0] < FEWEST_CHANNELS ||
        last_extent(w) < FEWEST_CHANNELS)
        return false;
    const Multiplier *m = multiplier_for(device, node);
    const int64_t groups = ATTRS(node, ConvAttrs)->groups;
    return m->packing == PACK_F32 && (groups == 1 || takes_groups(m, w->shape[0] / groups));
}

/* Estimated cycles, for the direct method if there are no axes. Few tiles cannot pay for fetching larger weights. */
static double cost_of(const Node *node, const int64_t *hints, int lanes, const WinogradAxis *axes) {
    const Tensor *w = node->inputs[1]->constant;
    const int64_t depth = last_extent(w), taps = tensor_count(w) / w->shape[0] / depth;
    const double work = likely_tiles(node, hints, axes) * (double)(axes ? axes[0].side * axes[1].side : taps);
    const double fetching = CYCLES_PER_FETCHED_VECTOR * (double)(axes ? axes[0].forms * axes[1].forms : taps);
    const double outputs = (double)ceil_div(w->shape[0], lanes);
    const double inputs = (double)ceil_div(depth * ATTRS(node, ConvAttrs)->groups, lanes);
    const double moving = axes ? CYCLES_PER_TRANSFORMED_VECTOR * (inputs + outputs) : 2 * inputs;
    return (work > fetching ? work : fetching) * outputs * (double)depth + work * moving;
}

/* NULL if none beats the direct method by enough to be worth its larger weights. */
static const WinogradKernels *best_transforms(const Kernels *simd, const Node *node, const int64_t *hints) {
    const WinogradKernels *best = NULL;
    double least = 0.9 * cost_of(node, hints, simd->lanes, NULL);
    for (const WinogradKernels *each = simd->winograd; each->name; each++) {
        const double cost = fits_tiles(node, each->axes) ? cost_of(node, hints, simd->lanes, each->axes) : least;
        if (cost < least)
            best = each, least = cost;
    }
    return best;
}

static bool pays(const CpuDevice *device, const Node *node, const int64_t *hints) {
    return best_transforms(device->set->kernels, node, hints);
}

static bool keeps_taps(const WinogradKernel *kernel) {
    return HAS_ROOM && kernel->stored < kernel->forms;
}

static int64_t form_at(const WinogradKernel *kernel, int64_t position) {
    const WinogradAxis *axes = kernel->transforms->axes;
    if (!HAS_ROOM || kernel->forms == kernel->positions)
        return position;
    return min_i64(position / axes[1].side, axes[0].forms - 1) * axes[1].forms +
           min_i64(position % axes[1].side, axes[1].forms - 1);
}

static int64_t channels_of(const WinogradKernel *kernel) {
    return HAS_ROOM ? kernel->columns / kernel->group_columns * kernel->depth : kernel->depth;
}

/* The first input channel of that column's group. */
static int64_t first_channel(const WinogradKernel *kernel, int64_t column) {
    return HAS_ROOM && column >= kernel->group_columns ? column / kernel->group_columns * kernel->depth : 0;
}

static bool compile(CpuKernel *base, const CpuDevice *device, const int64_t *hints) {
    WinogradKernel *kernel = (WinogradKernel *)base;
    const Tensor *weights = base->node->inputs[1]->constant;
    kernel->transforms = best_transforms(base->simd, base->node, hints);
    const WinogradAxis *axes = kernel->transforms->axes;
    kernel->positions = (int64_t)axes[0].side * axes[1].side;
    kernel->taps = (int64_t)axes[0].taps * axes[1].taps;
    kernel->forms = (int64_t)axes[0].forms * axes[1].forms;
    kernel->depth = last_extent(weights);
    kernel->columns = weights->shape[0];
    kernel->group_columns = kernel->columns / ATTRS(base->node, ConvAttrs)->groups;
    const bool is_grouped = HAS_ROOM && kernel->group_columns < kernel->columns;
    kernel->panel = is_grouped ? min_i64(base->simd->floats.panel, kernel->group_columns) : base->simd->floats.panel;
    bool is_large = !is_grouped && kernel->forms * kernel->depth * kernel->columns > device->most_transformed_weights;
    kernel->stored = HAS_ROOM && is_large ? kernel->taps : kernel->forms;
    absorb_weights(base,
                   kernel->depth * kernel->stored * round_up(kernel->columns, base->simd->lanes) + channels_of(kernel));
    return epilogue_compile(base);
}

/* Sets `taps` to [tap][width] for one input channel of a panel. */
static void read_taps(const WinogradKernel *kernel, int64_t first, int64_t columns, int64_t channel, float *taps) {
    const Tensor *weights = kernel->base.node->inputs[1]->constant;
    const Picture w = picture_of(weights);
    const float *from = (const float *)weights->data + first * w.strides[0] + channel * w.strides[3];
    ptrdiff_t width = (ptrdiff_t)round_up(columns, kernel->base.simd->lanes);
    if (w.strides[1] == w.shape[2] && w.strides[2] == 1) {
        kernel->base.simd->rows->transpose(taps, width, from, (ptrdiff_t)w.strides[0], kernel->taps, columns);
        return;
    }
    for (int64_t tap = 0; tap < kernel->taps; tap++) {
        const float *column = from + tap / w.shape[2] * w.strides[1] + tap % w.shape[2] * w.strides[2];
        for (int64_t c = 0; c < columns; c++)
            taps[tap * width + c] = column[c * w.strides[0]];
    }
}

/* As [panel][form][input channel][output channel], or as [panel][input channel][tap][output channel], after which
 * come the zeros. */
static void pack(const CpuKernel *base) {
    const WinogradKernel *kernel = (const WinogradKernel *)base;
    float taps[MAX_TILE_TAPS * MAX_PANEL] = {0}, *to = base->weights;
    for (int64_t first = 0, panel = kernel->panel; first < kernel->columns; first += panel) {
        int64_t columns = min_i64(panel, kernel->columns - first), width = round_up(columns, base->simd->lanes);
        for (int64_t channel = 0; channel < kernel->depth; channel++) {
            read_taps(kernel, first, columns, channel, taps);
            if (keeps_taps(kernel))
                memcpy(to + channel * kernel->taps * width, taps, (size_t)(kernel->taps * width) * sizeof *taps);
            else
                kernel->transforms->weights(to + channel * width, (ptrdiff_t)(kernel->depth * width), taps, width);
        }
        to += kernel->stored * kernel->depth * width;
    }
    memset(to, 0, (size_t)channels_of(kernel) * sizeof(float));
}

/* A pixel of zeros, which follows the weights. */
static const float *padding_of(const WinogradKernel *kernel) {
    return (const float *)kernel->base.weights +
           kernel->stored * kernel->depth * round_up(kernel->columns, kernel->base.simd->lanes);
}

/* With few tiles for each thread, all would fetch the same large weights or transform the same tiles. They can instead
 * share out each of the three stages, and pass the tiles between their caches. This compares the floats that a thread
 * moves for one position. */
static bool stages_pay(const WinogradKernel *kernel, const Tiling *t, int64_t threads) {
    double channels = (double)channels_of(kernel), columns = (double)kernel->columns, tiles = (double)t->tiles;
    double weights = (double)kernel->depth * columns;
    double repeated = tiles * channels * (double)(t->column_parts - 1) / (double)threads;
    double staged = (weights + 2 * tiles * (channels + columns)) / (double)threads;
    return threads > 2 && staged < weights / (double)t->column_parts + repeated;
}

static void bind(Call *call) {
    const WinogradKernel *kernel = KERNEL_OF(call, WinogradKernel);
    const int64_t panel = kernel->base.simd->floats.panel;
    WinogradParams *p = call->params;
    Tiling *t = &p->tiling;
    tiling_bind(call, kernel->transforms->axes, t);
    double cycles = (double)(t->tiles * kernel->positions) * (double)(kernel->depth * kernel->columns) / MAX_LANES;
    int64_t threads = task_count(call, cycles, kernel->base.threads), panels = ceil_div(kernel->columns, panel);
    int64_t tallest = clamp_i64(BLOCK_FLOATS / (kernel->positions * (channels_of(kernel) + panel)), 24, 96);
    tiling_share(t, threads, keeps_taps(kernel) ? TILES_BY_TAPS : tallest, panels);
    p->in_stages = HAS_ROOM && !keeps_taps(kernel) && stages_pay(kernel, t, threads);
    if (p->in_stages) {
        t->block = t->tiles;
        t->tile_parts = threads;
    }

    /* Odd numbers of cache lines, since a transform touches the same place of every position. */
    p->pitch = (ptrdiff_t)round_up(channels_of(kernel), MAX_LANES);
    p->ahead = (ptrdiff_t)(ceil_div(FETCHED_CHANNELS, p->pitch) * t->axes[1].size * t->axes[1].stride *
                           t->image.strides[2] * 4);
    p->input_step = (ptrdiff_t)(t->block * p->pitch) | MAX_LANES;
    p->gemm_pitch = (ptrdiff_t)(p->in_stages ? panels * panel + MAX_LANES : panel);
    p->gemm_step = (ptrdiff_t)round_up(p->tiling.block * p->gemm_pitch, MAX_LANES) | MAX_LANES;
    size_t *block = p->in_stages ? &p->rooms.shared : &p->rooms.each;
    room_take(block, kernel->positions * p->input_step, sizeof(float));
    p->products_at = room_take(block, kernel->positions * p->gemm_step, sizeof(float));
    p->weights_at =
        room_take(&p->rooms.each, keeps_taps(kernel) ? kernel->positions * (CHANNEL_BLOCK * panel + MAX_LANES) : 0,
                  sizeof(float));
    p->registers_at = room_take(&p->rooms.each, 1, epilogue_bind(call));
    rooms_reserve(call, &p->rooms, p->tiling.tile_parts * p->tiling.column_parts);
    call->algorithm = kernel->transforms->name;
    const bool is_usual =
        t->axes[0].taps == 3 && t->axes[1].taps == 3 && t->axes[0].stride == 1; /* others keep their names */
    if (HAS_ROOM && is_usual && (p->in_stages || keeps_taps(kernel)))
        call->algorithm = p->in_stages ? "winograd_staged" : "winograd_from_taps";
}

static const Tiling *tiling_in(const Call *call) {
    return &((const WinogradParams *)call->params)->tiling;
}

static void transform_input(const Call *call, int64_t tile, float *to) {
    const WinogradKernel *kernel = KERNEL_OF(call, WinogradKernel);
    const WinogradParams *p = call->params;
    const void *pixels[MAX_POSITIONS];
    find_pixels(&p->tiling, &call->in[0], tile, padding_of(kernel), pixels);
    kernel->transforms->input(to, p->input_step, pixels, p->ahead, last_extent(&call->in[0]));
}

static const float *panel_at(const WinogradKernel *kernel, int64_t first) {
    return (const float *)kernel->base.weights + first * kernel->stored * kernel->depth;
}

static void sum_directly(const Call *call, int64_t tile, const ptrdiff_t *offsets, int64_t first, int64_t end) {
    const WinogradKernel *kernel = KERNEL_OF(call, WinogradKernel);
    for (; first < end; first += kernel->panel) {
        const void *pixels[MAX_POSITIONS];
        const Finish finish = head_finish(call, first);
        find_pixels(tiling_in(call), &call->in[0], tile, padding_of(kernel), pixels);
        for (int64_t i = 0; HAS_ROOM && i < kernel->positions; i++)
            pixels[i] = (const float *)pixels[i] + first_channel(kernel, first);
        kernel->transforms->direct((float *)call->out[0].data + first, offsets, pixels, panel_at(kernel, first),
                                   keeps_taps(kernel), kernel->depth, head_bias(call, first), &finish,
                                   min_i64(kernel->panel, end - first));
    }
}

static void transform_output(const Call *call, int64_t tile, const float *from, int64_t first, int64_t columns) {
    const WinogradKernel *kernel = KERNEL_OF(call, WinogradKernel);
    const Picture *y = &tiling_in(call)->result;
    const Corner corner = corner_of(tiling_in(call), tile);
    const WinogradAxis *axes = kernel->transforms->axes;
    ptrdiff_t offsets[MAX_POSITIONS], *offset = offsets;
    for (int64_t row = corner.y; row < corner.y + axes[0].size; row++)
        for (int64_t column = corner.x; column < corner.x + axes[1].size; column++) {
            int64_t place = (corner.item * y->shape[1] + row) * y->shape[2] + column;
            *offset++ = row < y->shape[1] && column < y->shape[2] ? (ptrdiff_t)(place * kernel->columns) : -1;
        }
    Finish finish = head_finish(call, first);
    if (!kernel->transforms->output((float *)call->out[0].data + first, offsets, from,
                                    ((WinogradParams *)call->params)->gemm_step, head_bias(call, first), &finish,
                                    columns))
        sum_directly(call, tile, offsets, first, first + columns);
}

/* On each line of each run of neighbouring tiles. */
static void run_script(const Call *call, int64_t tile, int64_t end, int64_t first, int64_t columns, char *registers) {
    const WinogradParams *p = call->params;
    const Picture *y = &p->tiling.result;
    const WinogradAxis *axes = p->tiling.axes;
    for (int64_t count; tile < end; tile += count) {
        Corner corner = corner_of(tiling_in(call), tile);
        count = min_i64(end - tile, p->tiling.across - tile % p->tiling.across);
        for (int64_t row = corner.y; row < min_i64(corner.y + axes[0].size, y->shape[1]); row++) {
            Area area = {(corner.item * y->shape[1] + row) * y->shape[2] + corner.x,
                         min_i64(count * axes[1].size, y->shape[2] - corner.x), first, columns};
            epilogue_run(call, &area, (float *)call->out[0].data + area.row * y->shape[3] + first,
                         (ptrdiff_t)y->shape[3], registers);
        }
    }
}

/* Some positions by the panel that begins at column `first`. Each fetches the weights that follow by `ahead` forms. */
static void multiply_positions(const Call *call, const float *tiles, float *products, int64_t count, int64_t position,
                               int64_t end, int64_t first, int64_t ahead) {
    const WinogradKernel *kernel = KERNEL_OF(call, WinogradKernel);
    const WinogradParams *p = call->params;
    const Multiplier *m = &kernel->base.simd->floats;
    const int64_t columns = min_i64(kernel->panel, kernel->columns - first), channel = first_channel(kernel, first);
    const int64_t each = kernel->depth * round_up(columns, m->lanes);
    Strip strip = {
        .a_step = p->pitch * 4, .c_step = p->gemm_pitch, .rows = count, .columns = columns, .depth = kernel->depth};
    for (; position < end; position++) {
        strip.a = tiles + position * p->input_step + channel;
        strip.b = panel_at(kernel, first) + form_at(kernel, position) * each;
        strip.c = products + position * p->gemm_step;
        strip.ahead = (uintptr_t)strip.b + (uintptr_t)(ahead * each) * sizeof(float);
        m->multiply(&strip);
    }
}

/* Every position by a panel of taps, which are transformed a few channels at a time while the next few are fetched. */
static void multiply_by_taps(const Call *call, char *room, int64_t tiles, int64_t first, int64_t columns) {
    const WinogradKernel *kernel = KERNEL_OF(call, WinogradKernel);
    const WinogradParams *p = call->params;
    const Multiplier *m = &kernel->base.simd->floats;
    const int64_t width = round_up(columns, m->lanes);
    const ptrdiff_t step = (ptrdiff_t)(CHANNEL_BLOCK * width + MAX_LANES);
    const float *taps = panel_at(kernel, first);
    float *weights = (float *)(room + p->weights_at);
    Strip strip = {.a_step = p->pitch * 4,
                   .start_step = p->gemm_pitch,
                   .c_step = p->gemm_pitch,
                   .rows = tiles,
                   .columns = columns};
    for (int64_t channel = 0; channel < kernel->depth; channel += strip.depth) {
        strip.depth = min_i64(CHANNEL_BLOCK, kernel->depth - channel);
        for (int64_t k = 0; k < strip.depth; k++, taps += kernel->taps * width)
            kernel->transforms->weights(weights + k * width, step, taps, width);
        const uintptr_t share = (uintptr_t)(CHANNEL_BLOCK * kernel->taps * width / kernel->positions) * sizeof(float);
        for (int64_t position = 0; position < kernel->positions; position++) {
            strip.a = (float *)room + position * p->input_step + channel;
            strip.b = weights + form_at(kernel, position) * step;
            strip.c = (float *)(room + p->products_at) + position * p->gemm_step;
            strip.start = channel ? strip.c : NULL;
            strip.ahead = (uintptr_t)taps + (uintptr_t)position * share;
            m->multiply(&strip);
        }
    }
}

static void run_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const WinogradKernel *kernel = KERNEL_OF(call, WinogradKernel);
    const WinogradParams *p = call->params;
    const int64_t panel = kernel->base.simd->floats.panel;
    char *room = room_of(call, &p->rooms, thread);
    int64_t first_tile, first_panel, end_panel;
    const int64_t tiles = tiles_of_task(&p->tiling, task, &first_tile);
    task_range(task / p->tiling.tile_parts, p->tiling.column_parts, ceil_div(kernel->columns, panel), &first_panel,
               &end_panel);
    for (int64_t i = 0; i < tiles; i++)
        transform_input(call, first_tile + i, (float *)room + i * p->pitch);
    for (int64_t first = first_panel * panel; first < end_panel * panel; first += panel) {
        int64_t columns = min_i64(panel, kernel->columns - first);
        if (keeps_taps(kernel))
            multiply_by_taps(call, room, tiles, first, columns);
        else
            for (int64_t done = 0; done < columns; done += kernel->panel)
                multiply_positions(call, (float *)room, (float *)(room + p->products_at) + done, tiles, 0,
                                   kernel->positions, first + done, 1);
        for (int64_t i = 0; i < tiles; i++)
            transform_output(call, first_tile + i, (float *)(room + p->products_at) + i * panel, first, columns);
    }
    if (kernel->base.script)
        run_script(call, first_tile, first_tile + tiles, first_panel * panel,
                   min_i64(end_panel * panel, kernel->columns) - first_panel * panel, room + p->registers_at);
}

static float *shared_products(const Call *call) {
    return (float *)((char *)call->scratch.data + ((const WinogradParams *)call->params)->products_at);
}

static void run_input_stage(const void *context, int64_t tile, int thread) {
    (void)thread;
    const Call *call = context;
    transform_input(call, tile, (float *)call->scratch.data + tile * ((const WinogradParams *)call->params)->pitch);
}

static int64_t panel_count(const WinogradKernel *kernel) {
    return ceil_div(kernel->columns, kernel->panel);
}

/* A thread's tasks have few positions between them, so it reads only those of the tiles. */
static void run_product_stage(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const WinogradKernel *kernel = KERNEL_OF(call, WinogradKernel);
    const int64_t panels = panel_count(kernel), panel = task % panels;
    const int64_t first = panel * kernel->panel, tiles = tiling_in(call)->tiles;
    multiply_positions(call, call->scratch.data, shared_products(call) + first, tiles, task / panels, task / panels + 1,
                       first, panel + 1 < panels ? kernel->forms : 1 - panel * kernel->forms);
}

static void run_output_stage(const void *context, int64_t tile, int thread) {
    const Call *call = context;
    const WinogradKernel *kernel = KERNEL_OF(call, WinogradKernel);
    const WinogradParams *p = call->params;
    for (int64_t first = 0, panel = kernel->base.simd->floats.panel; first < kernel->columns; first += panel)
        transform_output(call, tile, shared_products(call) + tile * p->gemm_pitch + first, first,
                         min_i64(panel, kernel->columns - first));
    if (kernel->base.script)
        run_script(call, tile, tile + 1, 0, kernel->columns, room_of(call, &p->rooms, thread) + p->registers_at);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const WinogradParams *p = call->params;
    const WinogradKernel *kernel = KERNEL_OF(call, WinogradKernel);
    if (!HAS_ROOM || !p->in_stages)
        return run_tasks(stream, p->tiling.tile_parts * p->tiling.column_parts, run_task, call);
    run_tasks(stream, p->tiling.tiles, run_input_stage, call);
    run_tasks(stream, kernel->positions * panel_count(kernel), run_product_stage, call);
    return run_tasks(stream, p->tiling.tiles, run_output_stage, call);
}

const CpuOp cpu_winograd = {
    .name = "winograd",
    .op = &op_conv,
    .kernel_size = sizeof(WinogradKernel),
    .params_size = sizeof(WinogradParams),
    .supports = supports,
    .pays = pays,
    .takes_layout = image_takes_layout,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = launch,
};
