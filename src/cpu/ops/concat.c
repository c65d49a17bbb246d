/* Joins tensors. Where all are rows a step apart, a block of the result's rows gets every part while it is in the
 * cache, and the threads wait for each other once. */
#include "cpu/copy.h"
#include "cpu/ops/ops.h"
#include "cpu/planes.h"
#include "ops/loops.h"
#include "ops/movement.h"

enum { BLOCK_BYTES = 16 << 10, BYTES_PER_CYCLE = 8, LONG_ROW_BYTES = 4 << 10 /* which the C library copies best */ };

typedef struct ConcatParams {
    int64_t rows, row_bytes, tasks; /* no tasks if the parts are copied one by one */
} ConcatParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && !type_is_boxed(value_type(node->outputs[0]));
}

/* Of the axes before `axis`, with the rest as a row. False unless rows are dense and a step apart. */
static bool find_rows(const Tensor *tensor, int axis, Plane *rows, int64_t *row_bytes) {
    const int64_t size = (int64_t)type_size(tensor->type);
    int64_t inner = 1, outer = 1, step = 0;
    for (int a = tensor->rank - 1; a >= 0; a--) {
        step = a < axis && outer == 1 ? tensor->strides[a] : step;
        if (tensor->shape[a] > 1 && tensor->strides[a] != (a < axis ? step * outer : inner))
            return false;
        *(a < axis ? &outer : &inner) *= tensor->shape[a];
    }
    *rows = (Plane){tensor->data, (ptrdiff_t)(step * size), (ptrdiff_t)size};
    *row_bytes = inner * size;
    return true;
}

static void bind(Call *call) {
    const int axis = (int)ATTRS(call->node, AxisAttrs)->axis;
    ConcatParams *p = call->params;
    Plane rows;
    bool by_rows = true;
    for (int i = 0; i < call->node->input_count; i++)
        by_rows &= find_rows(&call->in[i], axis, &rows, &p->row_bytes);
    if (!by_rows || !find_rows(&call->out[0], axis, &rows, &p->row_bytes) || p->row_bytes == 0 ||
        p->row_bytes / call->node->input_count >= LONG_ROW_BYTES)
        return;
    p->rows = (int64_t)tensor_bytes(&call->out[0]) / p->row_bytes;
    p->tasks = task_count(call, (double)tensor_bytes(&call->out[0]) / BYTES_PER_CYCLE, p->rows);
}

static void run_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const ConcatParams *p = call->params;
    int64_t row, end, rows, bytes;
    for (task_range(task, p->tasks, p->rows, &row, &end); row < end; row += rows) {
        Plane to = {(char *)call->out[0].data + row * p->row_bytes, (ptrdiff_t)p->row_bytes, 1}, from;
        rows = min_i64(end - row, max_i64(BLOCK_BYTES / p->row_bytes, MAX_LANES));
        for (int i = 0; i < call->node->input_count; i++) {
            if (!find_rows(&call->in[i], (int)ATTRS(call->node, AxisAttrs)->axis, &from, &bytes) || bytes == 0)
                continue;
            from.data = (char *)from.data + row * from.row_step;
            plane_copy(cpu_kernel(call)->simd, &to, &from, rows, bytes);
            to.data = (char *)to.data + bytes;
        }
    }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const int64_t tasks = ((const ConcatParams *)call->params)->tasks;
    if (HAS_ROOM && tasks)
        return run_tasks(stream, tasks, run_task, call);
    const int axis = (int)ATTRS(call->node, AxisAttrs)->axis;
    int64_t start = 0;
    for (int i = 0; i < call->node->input_count; start += call->in[i++].shape[axis]) {
        Tensor place = slice_view(&call->out[0], axis, start, call->in[i].shape[axis]);
        copy_in_parallel(stream, call, &place, &call->in[i]);
    }
    return FR_OK;
}

const CpuOp cpu_concat = {
    .name = "concat",
    .op = &op_concat,
    .params_size = sizeof(ConcatParams),
    .supports = supports,
    .bind = HAS_ROOM ? bind : NULL,
    .launch = launch,
};
