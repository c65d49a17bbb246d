/* A mixture of experts' product. The pairs of a token and an expert are sorted by expert, so that each expert's codes
 * are read once, and meet all of its rows. */
#include "cpu/codes.h"
#include "cpu/ops/ops.h"
#include "ops/loops.h"

#include <string.h>

enum { MOST_FLOAT_ROWS = 3, ROW_BLOCK = 96, DEPTH_BLOCK = 256, BYTES_PER_CYCLE = 4 };

/* Some of one expert's rows. */
typedef struct Batch {
    int64_t expert, first, rows;
} Batch;

typedef struct RoutedParams {
    int64_t pairs, columns, grouping_tasks, column_parts;
    size_t starts_at, order_at, batches_at, decoded_at, sums_at;
    GroupedRows grouped;
    Rooms rooms;
} RoutedParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && value_type(node->inputs[ROUTED_X]) == FR_F32 && ATTRS(node, BlockAttrs)->type == FR_F32 &&
           block_matrix_can_pack(node);
}

static bool compile(CpuKernel *base, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    codes_compile((CodesKernel *)base);
    return true;
}

static void bind(Call *call) {
    const CodesKernel *kernel = KERNEL_OF(call, CodesKernel);
    const PackedCodes *packed = &kernel->matrix.packed;
    RoutedParams *p = call->params;
    int64_t experts = ATTRS(call->node, BlockAttrs)->experts, panel = kernel->base.simd->floats.panel;
    p->columns = last_extent(&call->out[0]);
    p->pairs = tensor_count(&call->in[ROUTED_EXPERTS]);
    p->grouping_tasks = task_count(call, 2.0 * (double)(p->pairs * packed->units * UNIT_VALUES), p->pairs);
    int64_t busy = min_i64(p->pairs, experts), most_batches = busy + p->pairs / ROW_BLOCK;
    double cycles = (double)(packed->band_bytes * packed->expert_bands) / BYTES_PER_CYCLE * (double)busy;
    p->column_parts = min_i64(ceil_div(task_count(call, cycles, INT64_MAX), busy), packed->expert_bands);
    p->starts_at = room_take(&p->rooms.shared, experts + 1, sizeof(int64_t));
    p->order_at = room_take(&p->rooms.shared, p->pairs, sizeof(int64_t));
    p->batches_at = room_take(&p->rooms.shared, most_batches, sizeof(Batch));
    p->decoded_at = room_take(&p->rooms.each, kernel->takes_bytes ? 0 : DEPTH_BLOCK * panel, sizeof(float));
    p->sums_at = room_take(&p->rooms.each, kernel->takes_bytes ? 0 : ROW_BLOCK * panel, sizeof(float));
    p->grouped = grouped_rows_reserve(call, &p->rooms, p->pairs);
    rooms_reserve(call, &p->rooms, most_batches * p->column_parts);
}

static void *shared_at(const Call *call, size_t offset) {
    return (char *)call->scratch.data + offset;
}

static fr_status sort_pairs(const Call *call, int64_t *batch_count, fr_error *error) {
    const RoutedParams *p = call->params;
    int64_t experts = ATTRS(call->node, BlockAttrs)->experts;
    int64_t *starts = shared_at(call, p->starts_at), *order = shared_at(call, p->order_at);
    Batch *batches = shared_at(call, p->batches_at);
    memset(starts, 0, (size_t)(experts + 1) * sizeof *starts);
    for (int64_t pair = 0; pair < p->pairs; pair++) {
        int64_t expert = tensor_integer(&call->in[ROUTED_EXPERTS], pair);
        if (expert < 0 || expert >= experts)
            return fail_index(expert, experts, error);
        starts[expert + 1]++;
    }
    for (int64_t expert = 0; expert < experts; expert++) {
        starts[expert + 1] += starts[expert];
        for (int64_t first = starts[expert]; first < starts[expert + 1]; first += ROW_BLOCK)
            batches[(*batch_count)++] = (Batch){expert, first, min_i64(ROW_BLOCK, starts[expert + 1] - first)};
    }
    for (int64_t pair = 0; pair < p->pairs; pair++)
        order[starts[tensor_integer(&call->in[ROUTED_EXPERTS], pair)]++] = pair;
    return FR_OK;
}

static void group_rows(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const RoutedParams *p = call->params;
    const Tensor *x = &call->in[ROUTED_X];
    const int64_t *order = shared_at(call, p->order_at), repeats = call->out[0].shape[1] / x->shape[1];
    int64_t row, end;
    for (task_range(task, p->grouping_tasks, p->pairs, &row, &end); row < end; row++)
        grouped_rows_store(call, &p->grouped, row, (const float *)x->data + order[row] / repeats * x->shape[2]);
}

/* One panel of the float product, for the strip's columns from `column` on. */
static void multiply_decoded(const Call *call, const Batch *batch, const CodeStrip *to, const char *bands,
                             int64_t column, char *room) {
    const CodesKernel *kernel = KERNEL_OF(call, CodesKernel);
    const RoutedParams *p = call->params;
    const Kernels *simd = kernel->base.simd;
    float *decoded = (float *)(room + p->decoded_at), *sums = (float *)(room + p->sums_at);
    const char *rows = (char *)shared_at(call, p->grouped.rows_at) + batch->first * p->grouped.row_bytes;
    Strip strip = {.b = decoded, .ahead = (uintptr_t)decoded, .c = sums, .a_step = p->grouped.row_bytes};
    strip.rows = batch->rows;
    strip.columns = min_i64(simd->floats.panel, to->columns - column);
    strip.start_step = strip.c_step = simd->floats.panel;
    for (int64_t first = 0, depth = last_extent(&call->in[ROUTED_X]); first < depth; first += DEPTH_BLOCK) {
        strip.a = rows + first * (int64_t)sizeof(float);
        strip.depth = min_i64(DEPTH_BLOCK, depth - first);
        strip.start = first ? sums : NULL;
        for (int64_t done = 0; done < strip.columns; done += simd->lanes)
            simd->codes->decode(decoded + done, (ptrdiff_t)round_up(strip.columns, simd->lanes), &kernel->matrix, bands,
                                (column + done) / simd->lanes, first, strip.depth);
        simd->floats.multiply(&strip);
    }
    for (int64_t row = 0; row < batch->rows; row++)
        memcpy(to->c + to->targets[row] * to->c_step + column, sums + row * strip.c_step,
               (size_t)strip.columns * sizeof *sums);
}

static void multiply_part(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const CodesKernel *kernel = KERNEL_OF(call, CodesKernel);
    const PackedCodes *packed = &kernel->matrix.packed;
    const RoutedParams *p = call->params;
    const Batch *batch = (const Batch *)shared_at(call, p->batches_at) + task / p->column_parts;
    char *room = room_of(call, &p->rooms, thread);
    int64_t first, end;
    task_range(task % p->column_parts, p->column_parts, packed->expert_bands, &first, &end);
    CodeStrip strip = {.c = (float *)call->out[0].data + first * packed->band,
                       .targets = (const int64_t *)shared_at(call, p->order_at) + batch->first,
                       .c_step = (ptrdiff_t)p->columns,
                       .rows = batch->rows,
                       .columns = min_i64(end * packed->band, p->columns) - first * packed->band};
    int64_t band = batch->expert * packed->expert_bands + first;
    if (kernel->takes_bytes || batch->rows <= MOST_FLOAT_ROWS)
        codes_multiply(call, &p->grouped, batch->first, band, room, &strip);
    else
        for (int64_t column = 0; column < strip.columns; column += kernel->base.simd->floats.panel)
            multiply_decoded(call, batch, &strip, codes_band(kernel, band), column, room);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const RoutedParams *p = call->params;
    int64_t batches = 0;
    TRY(sort_pairs(call, &batches, error));
    run_tasks(stream, p->grouping_tasks, group_rows, call);
    grouped_rows_pad(call, &p->grouped, p->pairs);
    return run_tasks(stream, batches * p->column_parts, multiply_part, call);
}

const CpuOp cpu_routed_matmul = {
    .name = "routed_matmul",
    .op = &op_routed_matmul,
    .kernel_size = sizeof(CodesKernel),
    .params_size = sizeof(RoutedParams),
    .supports = supports,
    .takes_layout = takes_any_weights,
    .compile = compile,
    .pack = codes_pack,
    .bind = bind,
    .launch = launch,
};
