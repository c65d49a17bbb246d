/* Runs a product: for each block of depth, the block of rows meets one panel after another. */
#include "cpu/gemm.h"

/* One task, at one block of depth. */
typedef struct Block {
    const GemmJob *job;
    const CpuGemm *p;
    char *room;
    Slab slab;
    Plane rows;           /* as words */
    bool is_zero;         /* then the sums are only started, kept or finished */
    int64_t words;        /* in the whole depth */
    int64_t result_step;  /* of the whole result */
    int64_t row, column;  /* of the batch item in it */
    const float *weights; /* of the batch item */
    Strip strip;          /* cleared once for a task, which would cost a small span as much as a tile does */
} Block;

static bool is_words_already(const Multiplier *m, fr_type type, int64_t depth) {
    return !m->convert || (type == m->byte_type && depth % (4 * depth_granule(m)) == 0);
}

/* Rooms for floats have rows a little longer than they need, so that those of a tile fall into different sets of the
 * cache. */
static Plane prepare_rows(const Block *b) {
    const CpuGemm *p = b->p;
    const Multiplier *m = p->multiplier;
    fr_type type = b->job->call->in[0].type;
    ptrdiff_t size = type == FR_F32 ? 4 : 1, pitch = (ptrdiff_t)round_up(b->slab.depth, MAX_LANES) + MAX_LANES;
    ptrdiff_t padded = (ptrdiff_t)round_up(b->slab.depth, 4);
    Plane room = {b->room + p->gathered_at, type == FR_F32 ? pitch * 4 : padded, size};
    Plane rows = p->left(b->job->call, &b->slab, &room);
    if (p->segments || is_words_already(m, type, b->slab.depth))
        return rows;
    bool as_one = type != FR_F32 && rows.row_step == padded; /* stray bytes in a row's last word meet weights of zero */
    Plane words = {b->room + p->converted_at, (as_one ? padded : pitch) * 4 / steps_per_word(m), 4};
    for (int64_t r = 0; r < (as_one ? 1 : b->slab.rows); r++)
        m->convert((char *)words.data + r * words.row_step, (char *)rows.data + r * rows.row_step, type, b->job->zero,
                   as_one ? (b->slab.rows - 1) * padded + b->slab.depth : b->slab.depth);
    return words;
}

/* A tile unit reads whole tiles, which only the rooms are sure to have. Their rows are an odd number of lines apart. */
static Plane prepare_unit_rows(const Block *b) {
    const CpuGemm *p = b->p;
    const Multiplier *m = p->multiplier;
    const fr_type type = b->job->call->in[0].type;
    const ptrdiff_t bytes = (ptrdiff_t)padded_words(m, b->slab.depth) * 4, pitch = bytes | MEMORY_ALIGNMENT;
    Plane room = {b->room + p->gathered_at, type == FR_F32 ? 2 * bytes : pitch, (ptrdiff_t)type_size(type)};
    Plane rows = p->left(b->job->call, &b->slab, &room);
    bool is_whole = p->gathers || (b->slab.depth == bytes && b->slab.rows % UNIT_SIDE == 0);
    if (p->segments || (type == m->byte_type && is_whole))
        return rows;
    Plane words = {b->room + p->converted_at, pitch, 4};
    for (int64_t r = 0; r < b->slab.rows; r++)
        m->convert((char *)words.data + r * pitch, (char *)rows.data + r * rows.row_step, type, 0, b->slab.depth);
    return words;
}

static const float *packed_panel(const Block *b, int64_t column, int64_t first_word) {
    const Multiplier *m = b->p->multiplier;
    int64_t width = b->p->columns - column >= m->panel ? m->panel : round_up(b->p->columns - column, m->lanes);
    return b->weights + column * b->words + first_word * width;
}

/* Points the strip at its panel, and at the one that this thread is likely to need next. */
static void find_panel(const Block *b, int64_t column, Strip *strip) {
    const CpuGemm *p = b->p;
    const Slab *slab = &b->slab;
    if (p->right) {
        Slab part = *slab;
        part.column = column;
        part.columns = strip->columns;
        ptrdiff_t width = (ptrdiff_t)round_up(strip->columns, p->multiplier->lanes);
        p->right(b->job->call, &part, &(Plane){b->room + p->panel_at, width * 4, 4});
        strip->ahead = (uintptr_t)(strip->b = b->room + p->panel_at);
        return;
    }
    int64_t word = slab->first_step / steps_per_word(p->multiplier), next = column + strip->columns;
    strip->b = packed_panel(b, column, word);
    if (next < slab->column + slab->columns)
        strip->ahead = (uintptr_t)packed_panel(b, next, word);
    else if (slab->first_step + slab->depth < p->depth)
        strip->ahead = (uintptr_t)packed_panel(b, slab->column, word + strip->depth);
    else
        strip->ahead = (uintptr_t)(b->weights + round_up(next, p->multiplier->lanes) * b->words);
}

static void multiply_span(Block *b, int64_t first, int64_t columns) {
    const CpuGemm *p = b->p;
    const GemmJob *job = b->job;
    const Slab *slab = &b->slab;
    const int64_t panel = p->multiplier->panel;
    const bool begins = slab->first_step == 0, ends = slab->first_step + slab->depth == p->depth;
    const bool takes_many_panels = slab->rows == 1 && !p->right && !p->segments && depth_granule(p->multiplier) == 1;
    const bool recodes = ends && !p->bare && !takes_many_panels && head_recodes(job->call, p->multiplier);
    Area area = {b->row + slab->row, slab->rows, b->column + first, columns};
    int64_t element = area.row * b->result_step + area.column, held = begins && ends ? 0 : first - slab->column;
    float *sums = p->in_result ? (float *)job->result + element : (float *)(b->room + p->sums_at) + held * p->row_block;
    Strip *strip = &b->strip;
    strip->a = b->rows.data;
    strip->a_step = b->rows.row_step;
    strip->rows = slab->rows;
    strip->depth = b->is_zero ? 0 : padded_words(p->multiplier, slab->depth);
    strip->finish = (Finish){0};
    strip->recoding.how = NULL;
    if (p->segments > 1) {
        strip->depth /= p->segments;
        strip->more_segments = p->segments - 1;
    }
    const float *start = !begins      ? sums
                         : job->start ? (const float *)job->start + area.row * job->start_step + area.column
                                      : NULL;
    strip->start_step = begins ? job->start_step : strip->c_step;
    for (int64_t done = 0; done < columns; done += strip->columns) {
        int64_t left = columns - done;
        strip->columns = left <= panel ? left : takes_many_panels ? left - left % panel : panel;
        strip->c = sums + done;
        strip->start = start ? start + done : NULL;
        if (ends && !p->bare)
            strip->finish = head_finish(job->call, element + done);
        if (recodes)
            strip->recoding = head_recoding(job->call, element + done, area.column + done, b->result_step);
        find_panel(b, first + done, strip);
        p->multiplier->multiply(strip);
    }
    if (ends && !p->bare && !recodes)
        epilogue_run(job->call, &area, sums, strip->c_step, b->room + p->registers_at);
}

static Slab slab_of(const CpuGemm *p, int64_t part) {
    if (p->row_parts * p->column_parts == 1)
        return (Slab){.batch = part, .rows = p->rows, .columns = p->columns};
    const int64_t panel = p->multiplier->panel, granule = row_granule(p->multiplier);
    int64_t row, row_end, column, column_end;
    if (HAS_ROOM && p->column_parts == 1) { /* with fewer divisions, which small parts would feel */
        task_range(part % p->row_parts, p->row_parts, ceil_div(p->rows, granule), &row, &row_end);
        return (Slab){.batch = part / p->row_parts,
                      .row = row * granule,
                      .rows = min_i64(row_end * granule, p->rows) - row * granule,
                      .columns = p->columns};
    }
    const int64_t parts = p->row_parts * p->column_parts, each = p->cell_rows * p->cell_columns;
    const int64_t cell = part % parts / each, inner = part % each, across = p->column_parts / p->cell_columns;
    task_range(cell / across * p->cell_rows + inner / p->cell_columns, p->row_parts, ceil_div(p->rows, granule), &row,
               &row_end);
    task_range(cell % across * p->cell_columns + inner % p->cell_columns, p->column_parts, ceil_div(p->columns, panel),
               &column, &column_end);
    return (Slab){.batch = part / parts,
                  .row = row * granule,
                  .rows = min_i64(row_end * granule, p->rows) - row * granule,
                  .column = column * panel,
                  .columns = min_i64(column_end * panel, p->columns) - column * panel};
}

static void run_slab(Block *b) {
    const GemmJob *job = b->job;
    const CpuGemm *p = b->p;
    Slab *slab = &b->slab;
    if (slab->rows <= 0 || slab->columns <= 0)
        return;
    b->weights = job->weights;
    if (p->side_by_side) {
        b->column = slab->batch * p->columns;
        b->weights = p->right ? NULL : b->weights + slab->batch * packed_words(p->multiplier, p->depth, p->columns);
    } else {
        b->row = slab->batch * p->rows;
    }
    do {
        slab->depth = min_i64(p->depth_block, p->depth - slab->first_step);
        b->is_zero = slab->depth == 0 || (p->is_zero && p->is_zero(job->call, slab));
        b->rows = b->is_zero                ? (Plane){b->room, 0, 4}
                  : has_unit(p->multiplier) ? prepare_unit_rows(b)
                                            : prepare_rows(b);
        for (int64_t done = 0; done < slab->columns; done += p->span) {
            int64_t at = job->backwards ? round_up(slab->columns, p->span) - p->span - done : done;
            multiply_span(b, slab->column + at, min_i64(p->span, slab->columns - at));
        }
    } while ((slab->first_step += slab->depth) < p->depth);
}

static void begin_task(Block *b, const GemmJob *job, int thread) {
    const CpuGemm *p = job->gemm;
    *b = (Block){.job = job,
                 .p = p,
                 .room = room_of(job->call, &p->rooms, thread),
                 .words = padded_words(p->multiplier, p->depth),
                 .result_step = p->side_by_side ? p->columns * p->batches : p->columns};
    b->strip.segment_step = p->segment_step;
    b->strip.panel_step = (ptrdiff_t)(b->words * p->multiplier->panel);
    b->strip.c_step = (ptrdiff_t)(p->in_result ? b->result_step : p->span);
    if (has_unit(p->multiplier))
        p->multiplier->unit->enter();
}

static void end_task(const Block *b) {
    if (has_unit(b->p->multiplier))
        b->p->multiplier->unit->leave();
}

static void run_task(const void *context, int64_t task, int thread) {
    const GemmJob *job = context;
    const CpuGemm *p = job->gemm;
    int64_t part = 0, end = p->batches * p->row_parts * p->column_parts;
    if (p->tasks > 1)
        task_range(task, p->tasks, end, &part, &end);
    Block b;
    begin_task(&b, job, thread);
    for (; part < end; part++) {
        b.slab = slab_of(p, part);
        run_slab(&b);
    }
    end_task(&b);
}

void start_less_zero(const Call *call, fr_type taken_as, int32_t *start, const int32_t *bias, const int32_t *sums,
                     int64_t count) {
    PlaneKernel *const *maps = cpu_kernel(call)->simd->integer_maps;
    fr_type type = call->in[0].type;
    int32_t zero = input_zero(call) + (type == taken_as ? 0 : type == FR_I8 ? 128 : -128), factor[MAX_LANES];
    for (int lane = 0; lane < MAX_LANES; lane++)
        factor[lane] = -zero;
    const Plane result = {start, 0, 4};
    maps[MAP_MUL](&result, (Plane[]){{(void *)sums, 0, 4}, {factor, 0, 0}}, 1, count);
    if (bias)
        maps[MAP_ADD](&result, (Plane[]){result, {(void *)bias, 0, 4}}, 1, count);
}

static const void *starts_of_quads(const GemmJob *job) {
    const CpuGemm *p = job->gemm;
    const Multiplier *m = p->multiplier;
    int32_t *start = (int32_t *)((char *)job->call->scratch.data + p->start_at);
    for (int64_t group = 0, at = 0; group < (p->side_by_side ? p->batches : 1); group++, at += p->columns) {
        const int32_t *end = (const int32_t *)job->weights + (group + 1) * packed_words(m, p->depth, p->columns);
        start_less_zero(job->call, m->byte_type, start + at, head_bias(job->call, at),
                        end - round_up(p->columns, m->lanes), p->columns);
    }
    return start;
}

void gemm_run(Stream *stream, const GemmJob *given) {
    const CpuGemm *p = given->gemm;
    GemmJob job = *given;
    if (p->multiplier->packing == PACK_BYTE_QUADS)
        job.start = starts_of_quads(given);
    run_tasks(stream, p->tasks, run_task, &job);
}

static GemmJob job_of(const Call *call) {
    return (GemmJob){.call = call,
                     .gemm = call->params,
                     .weights = cpu_kernel(call)->weights,
                     .result = call->out[0].data,
                     .start = head_bias(call, 0),
                     .zero = input_zero(call)};
}

fr_status gemm_launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const GemmJob job = job_of(call);
    gemm_run(stream, &job);
    return FR_OK;
}

bool gemm_runs_by_rows(const Call *call) {
    const CpuGemm *p = call->params;
    return p->batches == 1 && p->in_result && !p->right && (p->tasks > 1 || cpu_kernel(call)->threads == 1);
}

void gemm_run_rows(const Call *call, int64_t row, int64_t end, int thread) {
    const GemmJob job = job_of(call);
    const CpuGemm *p = job.gemm;
    Block b;
    begin_task(&b, &job, thread);
    for (int64_t blocks = ceil_div(end - row, p->row_block); blocks > 0; blocks--) {
        const int64_t even = round_up(ceil_div(end - row, blocks), row_granule(p->multiplier));
        b.slab = (Slab){.row = row, .rows = min_i64(min_i64(even, p->row_block), end - row), .columns = p->columns};
        row += b.slab.rows;
        run_slab(&b);
    }
    end_task(&b);
}
