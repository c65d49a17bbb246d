/* Cuts a product into blocks for the caches and tasks for the threads. */
#include "cpu/gemm.h"

enum {
    WIDE_PANEL = 64,
    EPILOGUE_COLUMNS = 64,
    MOST_TASKS_PER_THREAD = 16,
    ROW_SPAN = 1024,
    MOST_HELD_COLUMNS = 512,
    SMALL_WEIGHT_WORDS = 48 << 10, /* that stay in the second-level cache from one block of rows to the next */
    CYCLES_PER_FETCHED_VECTOR = 12
};

/* A wide tile reads its panel slowly enough to stream it from the second-level cache. A narrow one needs it in the
 * first. Either way the block of rows is to stay in the second. */
static int64_t deepest_block(const CpuGemm *p) {
    return p->multiplier->panel >= WIDE_PANEL ? 384 : 256;
}

static int64_t tallest_block(const CpuGemm *p, int64_t words) {
    if (!p->right && words * p->columns <= SMALL_WEIGHT_WORDS)
        return 96;
    return p->multiplier->panel >= WIDE_PANEL ? 264 : 144;
}

static bool prepares_rows(const CpuGemm *p) {
    return p->gathers || (!p->segments && p->multiplier->convert && p->multiplier->packing != PACK_BYTE_QUADS);
}

/* Threads that take different rows each read all of the weights, but keep to the activations that their own caches
 * hold from one node to the next. */
static bool shares_columns(const CpuGemm *p) {
    return (double)p->depth * (double)p->columns > (double)p->rows * (double)(p->depth + p->columns);
}

static void share_out(const Call *call, CpuGemm *p, int64_t words) {
    int64_t threads = cpu_kernel(call)->threads, panels = ceil_div(p->columns, p->multiplier->panel);
    int64_t tiles = ceil_div(p->rows, TILE_ROWS), vectors = ceil_div(p->columns, p->multiplier->lanes);
    double cycles = (double)p->batches * (double)vectors * (double)(words + 4) *
                    (double)max_i64(p->rows, words * p->columns > SMALL_WEIGHT_WORDS ? CYCLES_PER_FETCHED_VECTOR : 2);
    int64_t tasks = task_count(call, cycles, INT64_MAX), wanted = ceil_div(tasks, p->batches);
    p->row_parts = ceil_div(p->rows, tallest_block(p, words));
    p->column_parts = p->in_result || p->depth_block >= p->depth ? 1 : ceil_div(p->columns, MOST_HELD_COLUMNS);
    if (shares_columns(p) || p->right) {
        int64_t parts = ceil_div(prepares_rows(p) ? min_i64(wanted, threads) : wanted, p->row_parts);
        p->column_parts = clamp_i64(parts, p->column_parts, panels);
    }
    int64_t others = p->batches * p->column_parts;
    if (others * p->row_parts < tasks && (p->column_parts == 1 || others * p->row_parts % threads))
        p->row_parts = ceil_div(shares_columns(p) ? min_i64(tasks, others * threads) : tasks, others);
    while (tasks > 1 && others * p->row_parts < 2 * tasks && others * p->row_parts % min_i64(threads, tasks))
        p->row_parts++;
    p->row_parts = min_i64(p->row_parts, tiles);
    p->row_block = min_i64(p->rows, ceil_div(tiles, p->row_parts) * TILE_ROWS);
    p->tasks = tasks > 1 ? min_i64(others * p->row_parts, MOST_TASKS_PER_THREAD * threads) : 1;
}

static void lay_out_rooms(Call *call, CpuGemm *p) {
    const Multiplier *m = p->multiplier;
    int64_t pitch = round_up(p->depth_block, 4 * (int64_t)MAX_LANES) + MAX_LANES;
    int64_t widest_part = ceil_div(ceil_div(p->columns, m->panel), p->column_parts) * m->panel;
    int64_t held = p->depth_block < p->depth ? round_up(widest_part, p->span) : p->span;
    size_t *each = &p->rooms.each;
    p->start_at = room_take(&p->rooms.shared, m->packing == PACK_BYTE_QUADS ? p->batches * p->columns : 0, 4);
    p->gathered_at = room_take(each, p->gathers ? p->row_block * pitch : 0, type_size(call->in[0].type));
    p->converted_at = room_take(each, m->convert && !p->segments ? p->row_block * pitch : 0, 2);
    p->panel_at = room_take(each, p->right ? p->depth_block * m->panel : 0, 4);
    p->sums_at = room_take(each, p->in_result ? 0 : p->row_block * held, 4);
    p->registers_at = room_take(each, 1, p->bare ? 0 : epilogue_bind(call));
    rooms_reserve(call, &p->rooms, p->tasks);
}

void gemm_bind(Call *call, CpuGemm *p) {
    int per_word = steps_per_word(p->multiplier);
    int64_t words = ceil_div(p->depth, per_word);
    bool one_pass = p->rows <= TILE_ROWS && !p->right; /* nothing is read twice */
    int64_t blocks = one_pass || p->segments ? 1 : max_i64(1, ceil_div(words, deepest_block(p)));
    p->depth_block = round_up(max_i64(1, ceil_div(words, blocks)), MAX_LANES) * per_word;
    p->span = p->rows == 1 && !p->right ? (p->bare ? ROW_SPAN / 8 : ROW_SPAN)
                                        : max_i64(p->multiplier->panel, EPILOGUE_COLUMNS);
    p->in_result = p->bare || result_holds_sums(call->node);
    share_out(call, p, words);
    lay_out_rooms(call, p);
}
