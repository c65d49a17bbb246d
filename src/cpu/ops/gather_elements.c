/* A gather with an index for each element of the result, row by row. */
#include "cpu/ops/ops.h"
#include "ops/loops.h"
#include "ops/movement.h"

#include <stdatomic.h>
#include <string.h>

typedef struct ElementJob {
    const Call *call;
    int64_t rows, tasks;
    atomic_bool *strayed; /* an index was out of range */
} ElementJob;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && !type_is_boxed(value_type(node->outputs[0]));
}

/* `position` is that of the row's first element. */
static inline __attribute__((always_inline)) bool gather_row(const Call *call, const int64_t *position, char *to,
                                                             int64_t size) {
    const Tensor *data = &call->in[0], *indices = &call->in[1];
    const int axis = (int)ATTRS(call->node, AxisAttrs)->axis, last = data->rank - 1;
    const int64_t extent = data->shape[axis], jump = data->strides[axis], columns = indices->shape[last];
    const int64_t step = axis == last ? 0 : data->strides[last], index_step = indices->strides[last];
    const int64_t start = offset_of(data, last, position) - position[axis] * jump;
    const void *row = element_at(indices, offset_of(indices, last, position));
    const char *from = data->data;
    const bool narrow = indices->type == FR_I32;
    int64_t i = 0;
    /* The commonest form needs no products, until it meets a negative index. */
    if (size == 4 && !narrow && index_step == 1 && step == 0 && jump == 1)
        for (; i < columns && ((const uint64_t *)row)[i] < (uint64_t)extent; i++)
            memcpy(to + i * size, from + (start + ((const int64_t *)row)[i]) * size, (size_t)size);
    for (; i < columns; i++) {
        int64_t index = narrow ? ((const int32_t *)row)[i * index_step] : ((const int64_t *)row)[i * index_step];
        if (!wrap_index(&index, extent))
            return false;
        memcpy(to + i * size, from + (start + i * step + index * jump) * size, (size_t)size);
    }
    return true;
}

static void run_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const ElementJob *job = context;
    const Tensor *y = &job->call->out[0];
    int64_t size = (int64_t)type_size(y->type), position[FR_MAX_RANK] = {0}, row, end;
    task_range(task, job->tasks, job->rows, &row, &end);
    for (int64_t axis = y->rank - 2, rest = row; axis >= 0; rest /= y->shape[axis--])
        position[axis] = rest % y->shape[axis];
    for (; row < end; row++, next_position(y->rank - 1, y->shape, position)) {
        char *to = element_at(y, row * last_extent(y));
        if (!(size == 4 ? gather_row(job->call, position, to, 4) : gather_row(job->call, position, to, size)))
            atomic_store(job->strayed, true);
    }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    int64_t count = tensor_count(&call->out[0]), rows = count / last_extent(&call->out[0]);
    atomic_bool strayed = false;
    ElementJob job = {call, rows, task_count(call, 3 * (double)count, rows), &strayed};
    run_tasks(stream, job.tasks, run_task, &job);
    return strayed ? launch_plainly(stream, call, error) : FR_OK; /* which names the index */
}

const CpuOp cpu_gather_elements = {
    .name = "gather_elements", .op = &op_gather_elements, .supports = supports, .launch = launch};
