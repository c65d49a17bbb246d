/* Products with packed codes. The codes meet the rows directly: as bytes where the model allows that, or as floats
 * where rows are few. Otherwise each panel is decoded for the float product. */
#include "cpu/codes.h"
#include "cpu/factors.h"
#include "cpu/ops/ops.h"

enum { ROW_BLOCK_BYTES = 256 << 10, FEWEST_BLOCK_ROWS = 48, SPAN = 512, BYTES_PER_CYCLE = 4 };

typedef struct BlockParams {
    FactorParams decoded; /* has a multiplier if it is used */
    int64_t rows, columns, row_block;
    int64_t grouping_tasks, row_parts, column_parts;
    GroupedRows grouped;
    Rooms rooms;
} BlockParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return value_type(node->inputs[0]) == FR_F32 && ATTRS(node, BlockAttrs)->type == FR_F32 &&
           result_holds_sums(node) && block_matrix_can_pack(node);
}

static bool compile(CpuKernel *base, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    codes_compile((CodesKernel *)base);
    return epilogue_compile(base);
}

static void decode_panel(const Call *call, const Slab *slab, const Plane *room) {
    const CodesKernel *kernel = KERNEL_OF(call, CodesKernel);
    const Kernels *simd = kernel->base.simd;
    for (int64_t done = 0; done < slab->columns; done += simd->lanes)
        simd->codes->decode((float *)room->data + done, room->row_step / 4, &kernel->matrix, codes_band(kernel, 0),
                            (slab->column + done) / simd->lanes, slab->first_step, slab->depth);
}

static void bind_decoded(Call *call, BlockParams *p) {
    p->decoded.gemm =
        (CpuGemm){.multiplier = &cpu_kernel(call)->simd->floats, .columns = p->columns, .right = decode_panel};
    bind_left_factor(call, &p->decoded, true);
    gemm_bind(call, &p->decoded.gemm);
    call->algorithm = "block_matmul_decoded";
}

static void bind(Call *call) {
    const CodesKernel *kernel = KERNEL_OF(call, CodesKernel);
    const PackedCodes *packed = &kernel->matrix.packed;
    BlockParams *p = call->params;
    p->columns = last_extent(&call->out[0]);
    p->rows = tensor_count(&call->out[0]) / p->columns;
    if (!kernel->takes_bytes && p->rows > kernel->base.simd->codes->most_float_rows) {
        bind_decoded(call, p);
        return;
    }
    int64_t depth = packed->units * UNIT_VALUES;
    p->grouping_tasks = task_count(call, 2.0 * (double)(p->rows * depth), p->rows);
    double cycles = (double)packed->bytes / BYTES_PER_CYCLE * (double)ceil_div(p->rows, 8);
    p->row_parts = ceil_div(p->rows, max_i64(ROW_BLOCK_BYTES / depth, FEWEST_BLOCK_ROWS));
    p->row_block = round_up(ceil_div(p->rows, p->row_parts), 4);
    p->row_parts = ceil_div(p->rows, p->row_block);
    p->column_parts = task_count(call, cycles, packed->expert_bands);
    p->rooms.each = epilogue_bind(call);
    p->grouped = grouped_rows_reserve(call, &p->rooms, p->rows);
    rooms_reserve(call, &p->rooms, p->row_parts * p->column_parts);
    call->algorithm = kernel->takes_bytes ? "block_matmul_int8" : "block_matmul";
}

static void group_rows(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const BlockParams *p = call->params;
    int64_t row, end, depth = last_extent(&call->in[0]);
    for (task_range(task, p->grouping_tasks, p->rows, &row, &end); row < end; row++)
        grouped_rows_store(call, &p->grouped, row, (const float *)call->in[0].data + row * depth);
}

static void multiply_area(const Call *call, const Area *area, int64_t band, char *room) {
    const BlockParams *p = call->params;
    int64_t element = area->row * p->columns + area->column;
    CodeStrip strip = {.start = head_bias(call, area->column),
                       .c = (float *)call->out[0].data + element,
                       .c_step = (ptrdiff_t)p->columns,
                       .rows = area->rows,
                       .columns = area->columns,
                       .finish = head_finish(call, element)};
    codes_multiply(call, &p->grouped, area->row, area->column / band, room, &strip);
    epilogue_run(call, area, strip.c, strip.c_step, room);
}

static void multiply_part(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const BlockParams *p = call->params;
    const PackedCodes *packed = &KERNEL_OF(call, CodesKernel)->matrix.packed;
    int64_t row = task % p->row_parts * p->row_block, first, end;
    task_range(task / p->row_parts, p->column_parts, packed->expert_bands, &first, &end);
    end = min_i64(end * packed->band, p->columns);
    for (int64_t column = first * packed->band; column < end; column += SPAN)
        multiply_area(call, &(Area){row, min_i64(p->row_block, p->rows - row), column, min_i64(SPAN, end - column)},
                      packed->band, room_of(call, &p->rooms, thread));
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const BlockParams *p = call->params;
    if (p->decoded.gemm.multiplier)
        return gemm_launch(stream, call, error);
    run_tasks(stream, p->grouping_tasks, group_rows, call);
    if (p->rows > 1)
        grouped_rows_pad(call, &p->grouped, p->rows);
    return run_tasks(stream, p->row_parts * p->column_parts, multiply_part, call);
}

const CpuOp cpu_block_matmul = {
    .name = "block_matmul",
    .op = &op_block_matmul,
    .kernel_size = sizeof(CodesKernel),
    .params_size = sizeof(BlockParams),
    .supports = supports,
    .takes_layout = takes_any_weights,
    .compile = compile,
    .pack = codes_pack,
    .bind = bind,
    .launch = launch,
};
