/* Regions, cut into stretches of rows, and of columns too where rows are few. */
#include "cpu/interpreter/script.h"
#include "cpu/ops/ops.h"

typedef struct RegionParams {
    int64_t row_parts, column_parts;
    Rooms rooms;
} RegionParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device, (void)node;
    return true;
}

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    kernel->script = script_compile(kernel->simd, ATTRS(kernel->node, RegionAttrs)->region, 0, -1);
    return kernel->script;
}

static void bind(Call *call) {
    const CpuKernel *kernel = cpu_kernel(call);
    RegionParams *p = call->params;
    const Walk *walk = script_bind(call);
    int64_t pieces = max_i64(1, ceil_div(walk->columns, walk->piece_columns));
    double vectors = (double)walk->rows * (double)ceil_div(walk->columns, kernel->simd->lanes);
    int64_t tasks = task_count(call, vectors * kernel->script->cost, walk->rows * pieces);
    p->row_parts = min_i64(tasks, max_i64(1, pieces > 1 ? walk->rows / MAX_LANES : walk->rows));
    p->column_parts = min_i64(ceil_div(tasks, p->row_parts), pieces);
    p->rooms.each = walk->register_bytes;
    rooms_reserve(call, &p->rooms, tasks);
}

static void run_part(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const RegionParams *p = call->params;
    const Walk *walk = walk_of(call);
    Area area = {0, walk->rows, 0, walk->columns};
    int64_t end;
    if (p->row_parts > 1) {
        task_range(task / p->column_parts, p->row_parts, walk->rows, &area.row, &end);
        area.rows = end - area.row;
    }
    if (p->column_parts > 1) {
        task_range(task % p->column_parts, p->column_parts, ceil_div(walk->columns, MAX_LANES), &area.column, &end);
        area.column *= MAX_LANES;
        area.columns = min_i64(end * MAX_LANES, walk->columns) - area.column;
    }
    script_run(call, &area, NULL, room_of(call, &p->rooms, thread));
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const RegionParams *p = call->params;
    return run_tasks(stream, p->row_parts * p->column_parts, run_part, call);
}

const CpuOp cpu_region = {
    .name = "region",
    .op = &op_region,
    .params_size = sizeof(RegionParams),
    .supports = supports,
    .compile = compile,
    .bind = bind,
    .launch = launch,
};
