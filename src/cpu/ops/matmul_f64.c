/* Products of doubles, as classical models have them. A block of rows stays in the cache while it meets each panel of
 * the second factor, which is packed as it is needed. */
#include "cpu/ops/ops.h"
#include "ops/linear.h"
#include "ops/loops.h"

#include <string.h>

enum { BLOCK_ROWS = 16 * TILE_ROWS };

/* A piece is one block by one panel. */
typedef struct DoubleParams {
    int64_t rows, columns, depth, blocks, panels, pieces, tasks;
    Rooms rooms;
} DoubleParams;

static bool supports(const CpuDevice *device, const Node *node) {
    return !node->epilogue && value_type(node->inputs[0]) == FR_F64 && device->set->kernels->multiply_doubles;
}

static void bind(Call *call) {
    const Tensor *y = &call->out[0];
    const int lanes = cpu_kernel(call)->simd->lanes;
    DoubleParams *p = call->params;
    *p = (DoubleParams){.rows = y->shape[y->rank - 2], .columns = last_extent(y), .depth = last_extent(&call->in[0])};
    p->blocks = ceil_div(p->rows, BLOCK_ROWS);
    p->panels = ceil_div(p->columns, lanes);
    p->pieces = tensor_count(y) / (p->rows * p->columns) * p->blocks * p->panels;
    p->tasks = task_count(call, (double)tensor_count(y) * (double)p->depth / lanes, p->pieces);
    room_take(&p->rooms.each, p->depth, (size_t)lanes * sizeof(double));
    rooms_reserve(call, &p->rooms, p->tasks);
}

typedef struct Matrix {
    const double *data;
    ptrdiff_t row_step, step;
} Matrix;

/* The one that goes into the result's matrix of that number. */
static Matrix matrix_of(const Tensor *factor, const Tensor *y, int64_t number) {
    const int rows = factor->rank - 2;
    int64_t offset = 0;
    for (int axis = rows - 1, of_y = y->rank - 3; axis >= 0; axis--, number /= y->shape[of_y--])
        offset += number % y->shape[of_y] % factor->shape[axis] * factor->strides[axis];
    return (Matrix){(const double *)factor->data + offset, (ptrdiff_t)factor->strides[rows],
                    (ptrdiff_t)factor->strides[rows + 1]};
}

static void multiply_piece(const Call *call, int64_t piece, double *panel) {
    const DoubleParams *p = call->params;
    const Kernels *simd = cpu_kernel(call)->simd;
    const int64_t number = piece / p->panels / p->blocks, first = piece / p->panels % p->blocks * BLOCK_ROWS;
    const int64_t column = piece % p->panels * simd->lanes, width = min_i64(simd->lanes, p->columns - column);
    const Matrix a = matrix_of(&call->in[0], &call->out[0], number), b = matrix_of(&call->in[1], &call->out[0], number);
    if (width < simd->lanes)
        memset(panel, 0, (size_t)(p->depth * simd->lanes) * sizeof *panel);
    for (int64_t k = 0; k < p->depth; k++)
        for (int64_t j = 0; j < width; j++)
            panel[k * simd->lanes + j] = b.data[k * b.row_step + (column + j) * b.step];
    double *c = (double *)call->out[0].data + number * p->rows * p->columns + column, sums[TILE_ROWS * MAX_LANES];
    for (int64_t row = first; row < min_i64(first + BLOCK_ROWS, p->rows); row += TILE_ROWS) {
        const double *rows[TILE_ROWS];
        for (int r = 0; r < TILE_ROWS; r++)
            rows[r] = a.data + min_i64(row + r, p->rows - 1) * a.row_step;
        simd->multiply_doubles(sums, rows, a.step, panel, p->depth);
        for (int64_t r = 0; r < min_i64(TILE_ROWS, p->rows - row); r++)
            memcpy(c + (row + r) * p->columns, sums + r * simd->lanes, (size_t)width * sizeof *c);
    }
}

static void run_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const DoubleParams *p = call->params;
    int64_t piece, end;
    for (task_range(task, p->tasks, p->pieces, &piece, &end); piece < end; piece++)
        multiply_piece(call, piece, (double *)room_of(call, &p->rooms, thread));
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const DoubleParams *p = call->params;
    return p->depth ? run_tasks(stream, p->tasks, run_task, call) : launch_plainly(stream, call, error);
}

const CpuOp cpu_matmul_f64 = {
    .name = "matmul_f64",
    .op = &op_matmul,
    .params_size = sizeof(DoubleParams),
    .supports = supports,
    .bind = bind,
    .launch = launch,
};
