/* Products with block-quantised weights. The codes meet the rows directly: as bytes where the model allows that, or
 * as floats where rows are few. Otherwise each panel is decoded for the float product. */
#include "cpu/code_matrix.h"
#include "cpu/factors.h"
#include "cpu/ops/ops.h"

enum { MOST_FLOAT_ROWS = 3, ROW_BLOCK = 64, SPAN = 512, BYTES_PER_CYCLE = 4 };

typedef struct BlockKernel {
    CpuKernel base;
    CodeMatrix matrix;
    bool takes_bytes;
} BlockKernel;

typedef struct BlockParams {
    FactorParams decoded; /* has a multiplier if it is used */
    int64_t rows, columns, groups;
    ptrdiff_t row_bytes;
    int64_t grouping_tasks, row_parts, column_parts;
    size_t groups_at;
    Rooms rooms;
} BlockParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return value_type(node->inputs[0]) == FR_F32 && ATTRS(node, BlockAttrs)->type == FR_F32 &&
           result_holds_sums(node) && code_matrix_supported(node);
}

static bool compile(CpuKernel *base, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    BlockKernel *kernel = (BlockKernel *)base;
    base->weight_bytes = code_matrix_describe(base->node, base->simd->lanes, &kernel->matrix);
    base->kernel.absorbed = (1u << node_own_input_count(base->node)) - 2;
    kernel->takes_bytes = ATTRS(base->node, BlockAttrs)->int8_activations && kernel->matrix.bits == 4;
    return epilogue_compile(base);
}

static void pack(const CpuKernel *base) {
    const BlockKernel *kernel = (const BlockKernel *)base;
    code_matrix_pack(base->node, base->simd->lanes, &kernel->matrix, base->weights);
}

static CodeMatrix packed_matrix(const BlockKernel *kernel) {
    CodeMatrix matrix = kernel->matrix;
    matrix.data = kernel->base.weights;
    return matrix;
}

static void decode_panel(const Call *call, const Slab *slab, const Plane *room) {
    const BlockKernel *kernel = KERNEL_OF(call, BlockKernel);
    const Kernels *simd = kernel->base.simd;
    CodeMatrix matrix = packed_matrix(kernel);
    for (int64_t done = 0; done < slab->columns; done += simd->lanes)
        simd->codes->decode((float *)room->data + done, room->row_step / 4, &matrix,
                            (slab->column + done) / simd->lanes, slab->first_step, slab->depth);
}

static void bind_decoded(Call *call, BlockParams *p) {
    p->decoded.gemm =
        (CpuGemm){.multiplier = &cpu_kernel(call)->simd->floats, .columns = p->columns, .right = decode_panel};
    bind_left_factor(call, &p->decoded, true);
    gemm_bind(call, &p->decoded.gemm);
    call->algorithm = "block_matmul_decoded";
}

static int64_t band_of(const Call *call) {
    return (int64_t)CODE_VECTORS * cpu_kernel(call)->simd->lanes;
}

static void bind(Call *call) {
    const BlockKernel *kernel = KERNEL_OF(call, BlockKernel);
    const CodeMatrix *matrix = &kernel->matrix;
    BlockParams *p = call->params;
    p->columns = last_extent(&call->out[0]);
    p->rows = tensor_count(&call->out[0]) / p->columns;
    if (!kernel->takes_bytes && p->rows > MOST_FLOAT_ROWS) {
        bind_decoded(call, p);
        return;
    }
    p->groups = matrix->groups;
    int64_t depth = p->groups * matrix->group_size, bands = ceil_div(p->columns, band_of(call));
    p->row_bytes = (ptrdiff_t)round_up(kernel->takes_bytes ? depth + MAX_LANES : 4 * depth, MEMORY_ALIGNMENT);
    p->grouping_tasks = task_count(call, 2.0 * (double)(p->rows * depth), p->rows);
    double bytes = (double)bands * (double)(matrix->blocks * matrix->block_bytes);
    int64_t tasks = task_count(call, bytes / BYTES_PER_CYCLE * (double)ceil_div(p->rows, 8), INT64_MAX);
    p->row_parts = ceil_div(p->rows, ROW_BLOCK);
    p->column_parts = min_i64(tasks, bands);
    room_take(&p->rooms.shared, p->rows, (size_t)p->row_bytes);
    p->groups_at = room_take(&p->rooms.shared, p->rows * p->groups, sizeof(Group));
    p->rooms.each = epilogue_bind(call);
    rooms_reserve(call, &p->rooms, p->row_parts * p->column_parts);
    call->algorithm = kernel->takes_bytes ? "block_matmul_int8" : "block_matmul";
}

static Group *groups_of(const Call *call, int64_t row) {
    const BlockParams *p = call->params;
    return (Group *)((char *)call->scratch.data + p->groups_at) + row * p->groups;
}

static void group_rows(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const BlockKernel *kernel = KERNEL_OF(call, BlockKernel);
    const BlockParams *p = call->params;
    const CodeKernels *codes = kernel->base.simd->codes;
    int64_t row, end, depth = last_extent(&call->in[0]);
    for (task_range(task, p->grouping_tasks, p->rows, &row, &end); row < end && depth > 0; row++)
        (kernel->takes_bytes ? codes->group_bytes : codes->group_floats)(
            (char *)call->scratch.data + row * p->row_bytes, groups_of(call, row),
            (const float *)call->in[0].data + row * depth, depth, &kernel->matrix);
}

static void multiply_area(const Call *call, const Area *area, char *registers) {
    const BlockKernel *kernel = KERNEL_OF(call, BlockKernel);
    const BlockParams *p = call->params;
    const KernelSet *set = kernel->base.set;
    int64_t element = area->row * p->columns + area->column;
    CodeStrip strip = {.b = packed_matrix(kernel),
                       .a = (char *)call->scratch.data + area->row * p->row_bytes,
                       .groups = groups_of(call, area->row),
                       .start = head_bias(call, area->column),
                       .c = (float *)call->out[0].data + element,
                       .a_step = p->row_bytes,
                       .group_step = (ptrdiff_t)p->groups,
                       .c_step = (ptrdiff_t)p->columns,
                       .rows = area->rows,
                       .columns = area->columns,
                       .finish = head_finish(call, element)};
    strip.b.data += area->column / band_of(call) * strip.b.blocks * strip.b.block_bytes;
    if (!kernel->takes_bytes)
        set->kernels->codes->by_floats(&strip);
    else
        (set->quads ? set->quads->multiply_codes : set->kernels->codes->by_bytes)(&strip);
    epilogue_run(call, area, strip.c, strip.c_step, registers);
}

static void multiply_part(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const BlockParams *p = call->params;
    int64_t band = band_of(call), row = task % p->row_parts * ROW_BLOCK, first, end;
    task_range(task / p->row_parts, p->column_parts, ceil_div(p->columns, band), &first, &end);
    end = min_i64(end * band, p->columns);
    for (int64_t column = first * band; column < end; column += SPAN)
        multiply_area(call, &(Area){row, min_i64(ROW_BLOCK, p->rows - row), column, min_i64(SPAN, end - column)},
                      room_of(call, &p->rooms, thread));
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const BlockParams *p = call->params;
    if (p->decoded.gemm.multiplier)
        return gemm_launch(stream, call, error);
    run_tasks(stream, p->grouping_tasks, group_rows, call);
    return run_tasks(stream, p->row_parts * p->column_parts, multiply_part, call);
}

const CpuOp cpu_block_matmul = {
    .name = "block_matmul",
    .op = &op_block_matmul,
    .kernel_size = sizeof(BlockKernel),
    .params_size = sizeof(BlockParams),
    .supports = supports,
    .takes_layout = takes_any_weights,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = launch,
};
