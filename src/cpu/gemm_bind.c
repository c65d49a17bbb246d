/* Cuts a product into blocks for the caches and tasks for the threads. */
#include "cpu/gemm.h"

enum {
    WIDE_PANEL = 64,
    EPILOGUE_COLUMNS = 64,
    MOST_TASKS_PER_THREAD = 16,
    ROW_SPAN = 1024,
    MOST_HELD_COLUMNS = 512,
    SMALL_WEIGHT_WORDS = 48 << 10, /* that stay in the second-level cache from one block of rows to the next */
    TINY_WEIGHT_WORDS = 6 << 10,   /* that stay in the first, beside a block of results as large */
    UNIT_WEIGHT_WORDS = 320 << 10, /* the same as the first, in the larger cache of a processor with a tile unit */
    CYCLES_PER_FETCHED_VECTOR = 12,
    FETCHED_WORDS_PER_CYCLE = 2,  /* from beyond a core's own caches */
    UNIT_PRODUCTS_PER_CYCLE = 128 /* of words */
};

/* A wide tile reads its panel slowly enough to stream it from the second-level cache. A narrow one needs it in the
 * first. Either way the block of rows is to stay in the second. */
static int64_t deepest_block(const CpuGemm *p) {
    if (has_unit(p->multiplier))
        return 768;
    return p->multiplier->panel < WIDE_PANEL ? 256 : p->right || p->gathers ? 384 : 768;
}

/* Such a product is bound by its results. It writes whole rows of them in order, and the epilogue takes them so. */
static bool has_tiny_weights(const CpuGemm *p, int64_t words) {
    return HAS_ROOM && !p->right && p->in_result && words * p->columns <= TINY_WEIGHT_WORDS && p->rows > 1;
}

static int64_t tallest_block(const CpuGemm *p, int64_t words) {
    if (has_tiny_weights(p, words))
        return clamp_i64(TINY_WEIGHT_WORDS / max_i64(p->columns, 1) / 12 * 12, 24, 96);
    if (!p->right && words * p->columns <= SMALL_WEIGHT_WORDS)
        return 96;
    return has_unit(p->multiplier) ? 256 : p->multiplier->panel >= WIDE_PANEL ? 264 : 144;
}

static bool prepares_rows(const CpuGemm *p) {
    return p->gathers || (!p->segments && p->multiplier->convert && p->multiplier->packing != PACK_BYTE_QUADS);
}

/* Each thread takes one cell of a grid over the result. */
typedef struct Grid {
    int64_t down, across;
    int64_t tiles, panels; /* of the largest cell */
} Grid;

static Grid grid_of(const CpuGemm *p, int64_t down, int64_t across) {
    int64_t tiles = ceil_div(p->rows, row_granule(p->multiplier)), panels = ceil_div(p->columns, p->multiplier->panel);
    down = clamp_i64(tiles, 1, down);
    across = clamp_i64(panels, 1, across);
    return (Grid){down, across, ceil_div(tiles, down), ceil_div(panels, across)};
}

/* Threads that take different rows each read all of the weights, but keep to the activations that their own caches
 * hold from one node to the next. Those that take different columns read each other's. */
static double cell_cycles(const CpuGemm *p, const Grid *grid, int64_t words) {
    const Multiplier *m = p->multiplier;
    double rows = (double)min_i64(p->rows, grid->tiles * row_granule(m));
    double width = (double)min_i64(p->columns, grid->panels * m->panel), depth = (double)words;
    double products = rows * width * depth / (has_unit(m) ? UNIT_PRODUCTS_PER_CYCLE : 2 * m->lanes);
    double first_factor = m->packing == PACK_BF16_PAIRS ? 2 * depth : depth;
    double fetched = width * depth + (grid->across > 1 ? rows * (first_factor + width) : 0);
    return products + fetched / FETCHED_WORDS_PER_CYCLE;
}

static Grid best_grid(const CpuGemm *p, int64_t cells, int64_t words) {
    Grid best = grid_of(p, cells, 1);
    for (int64_t across = 2; across <= cells; across++) {
        Grid grid = grid_of(p, cells / across, across);
        if (cells % across == 0 && cell_cycles(p, &grid, words) < cell_cycles(p, &best, words))
            best = grid;
    }
    return best;
}

/* For each item of the batch, so that the threads get equally many. */
static int64_t cell_count(int64_t batches, int64_t threads) {
    int64_t cells = 1;
    while (batches < 4 * threads && batches * cells % threads)
        cells++;
    return cells;
}

/* A cell is cut further, where that costs little, so that a thread that falls behind can be helped. */
static void share_out(const Call *call, CpuGemm *p, int64_t words) {
    const int64_t granule = row_granule(p->multiplier), vectors = ceil_div(p->columns, p->multiplier->lanes);
    double cycles = (double)p->batches * (double)vectors * (double)(words + 4) *
                    (double)max_i64(p->rows, words * p->columns > SMALL_WEIGHT_WORDS ? CYCLES_PER_FETCHED_VECTOR : 2);
    const int64_t tasks = task_count(call, cycles, INT64_MAX), threads = min_i64(cpu_kernel(call)->threads, tasks);
    const Grid grid = best_grid(p, cell_count(p->batches, threads), words);
    const int64_t wanted = ceil_div(tasks, max_i64(threads, p->batches * grid.down * grid.across));
    const int64_t width = min_i64(p->columns, grid.panels * p->multiplier->panel);
    p->cell_rows = ceil_div(grid.tiles * granule, tallest_block(p, words));
    p->cell_columns = p->in_result || p->depth_block >= p->depth ? 1 : ceil_div(width, MOST_HELD_COLUMNS);
    /* Cores share tile units, with each other or with other guests, so one thread may be several times as slow. */
    if (has_unit(p->multiplier) && threads > 1 && words * width <= UNIT_WEIGHT_WORDS)
        p->cell_rows = clamp_i64(grid.tiles / 4, p->cell_rows, max_i64(p->cell_rows, 2 * wanted));
    else if (!p->right && words * width <= SMALL_WEIGHT_WORDS && grid.tiles >= 2 * wanted)
        p->cell_rows = max_i64(p->cell_rows, wanted);
    else if (!prepares_rows(p))
        p->cell_columns = clamp_i64(ceil_div(wanted, p->cell_rows), p->cell_columns, grid.panels);
    p->row_parts = grid.down * p->cell_rows;
    p->column_parts = grid.across * p->cell_columns;
    p->row_block = min_i64(p->rows, ceil_div(grid.tiles, p->cell_rows) * granule);
    p->tasks = tasks > 1 ? min_i64(p->batches * p->row_parts * p->column_parts, MOST_TASKS_PER_THREAD * threads) : 1;
}

static void lay_out_rooms(Call *call, CpuGemm *p) {
    const Multiplier *m = p->multiplier;
    int64_t pitch = round_up(p->depth_block, 4 * (int64_t)MAX_LANES) + (has_unit(m) ? MEMORY_ALIGNMENT : MAX_LANES);
    int64_t rows = round_up(p->row_block, has_unit(m) ? UNIT_SIDE : 1);
    int64_t widest_part = ceil_div(ceil_div(p->columns, m->panel), p->column_parts) * m->panel;
    int64_t held = p->depth_block < p->depth ? round_up(widest_part, p->span) : p->span;
    size_t *each = &p->rooms.each;
    p->start_at = room_take(&p->rooms.shared, m->packing == PACK_BYTE_QUADS ? p->batches * p->columns : 0, 4);
    p->gathered_at = room_take(each, p->gathers ? rows * pitch : 0, type_size(call->in[0].type));
    p->converted_at = room_take(each, m->convert && !p->segments ? rows * pitch : 0, 2);
    p->panel_at = room_take(each, p->right ? p->depth_block * m->panel : 0, 4);
    p->sums_at = room_take(each, p->in_result ? 0 : p->row_block * held, 4);
    p->registers_at = room_take(each, 1, p->bare ? 0 : epilogue_bind(call));
    rooms_reserve(call, &p->rooms, p->tasks);
}

void gemm_bind(Call *call, CpuGemm *p) {
    int per_word = steps_per_word(p->multiplier);
    int64_t words = padded_words(p->multiplier, p->depth);
    bool one_pass = p->rows <= TILE_ROWS && !p->right; /* nothing is read twice */
    int64_t blocks = one_pass || p->segments ? 1 : max_i64(1, ceil_div(words, deepest_block(p)));
    p->depth_block = round_up(max_i64(1, ceil_div(words, blocks)), MAX_LANES) * per_word;
    p->span = p->rows == 1 && !p->right ? (p->bare ? ROW_SPAN / 8 : ROW_SPAN)
                                        : max_i64(p->multiplier->panel, EPILOGUE_COLUMNS);
    p->in_result = p->bare || result_holds_sums(call->node);
    if (has_tiny_weights(p, words))
        p->span = max_i64(p->span, round_up(p->columns, p->multiplier->panel));
    share_out(call, p, words);
    lay_out_rooms(call, p);
}
