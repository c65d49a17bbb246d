#include "cpu/copy.h"

#include "ops/loops.h"

enum { SHORTEST_TRANSPOSE = 3, BYTES_PER_CYCLE = 8 };

/* Joins the axes that continue each other in both tensors, into the inner one. The outer is left with extent 1. */
static void join_axes(Tensor *to, Tensor *from) {
    for (int inner = to->rank - 1; inner >= 0; inner--)
        for (int outer = inner - 1; outer >= 0 && to->shape[inner] > 1; outer--)
            if (to->strides[outer] == to->strides[inner] * to->shape[inner] &&
                from->strides[outer] == from->strides[inner] * to->shape[inner]) {
                to->shape[inner] *= to->shape[outer];
                to->shape[outer] = 1;
            }
}

static int dense_axis(const Tensor *tensor, const int64_t *shape) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->strides[axis] == 1 && shape[axis] >= SHORTEST_TRANSPOSE)
            return axis;
    return -1;
}

static bool transpose_words(const Kernels *simd, Tensor to, Tensor from) {
    join_axes(&to, &from);
    int across = dense_axis(&to, to.shape), down = dense_axis(&from, to.shape);
    if (across < 0 || down < 0 || across == down)
        return false;
    int64_t rows = to.shape[down], columns = to.shape[across], position[FR_MAX_RANK] = {0};
    to.shape[down] = to.shape[across] = 1;
    do
        simd->rows->transpose((float *)to.data + offset_of(&to, to.rank, position), (ptrdiff_t)to.strides[down],
                              (float *)from.data + offset_of(&from, to.rank, position), (ptrdiff_t)from.strides[across],
                              rows, columns);
    while (next_position(to.rank, to.shape, position));
    return true;
}

void copy_tensor(const Kernels *simd, const Tensor *to, const Tensor *from) {
    if (type_size(to->type) != 4 || tensor_count(to) < MAX_LANES * MAX_LANES || !transpose_words(simd, *to, *from))
        tensor_copy(to, from);
}

typedef struct SharedCopy {
    const Kernels *simd;
    const Tensor *to, *from;
    int axis;
    int64_t tasks;
} SharedCopy;

static void copy_part(const void *context, int64_t task, int thread) {
    (void)thread;
    const SharedCopy *copy = context;
    int64_t first, end;
    task_range(task, copy->tasks, copy->to->shape[copy->axis], &first, &end);
    Tensor to = slice_view(copy->to, copy->axis, first, end - first);
    Tensor from = slice_view(copy->from, copy->axis, first, end - first);
    copy_tensor(copy->simd, &to, &from);
}

/* The outermost axis that is long enough to share out evenly and to keep transposes wide, or else the longest. */
static int axis_to_cut(const Tensor *from, int64_t tasks) {
    int best = 0;
    for (int axis = 0; axis < from->rank; axis++) {
        if (from->shape[axis] >= (from->strides[axis] == 1 ? MAX_LANES : 2) * tasks)
            return axis;
        best = from->shape[axis] > from->shape[best] ? axis : best;
    }
    return best;
}

void copy_in_parallel(Stream *stream, const Call *call, const Tensor *to, const Tensor *from) {
    SharedCopy copy = {cpu_kernel(call)->simd, to, from, 0, 1};
    copy.tasks = task_count(call, (double)tensor_bytes(to) / BYTES_PER_CYCLE, cpu_kernel(call)->threads);
    if (copy.tasks == 1) {
        copy_tensor(copy.simd, to, from);
        return;
    }
    copy.axis = axis_to_cut(from, copy.tasks);
    run_tasks(stream, copy.tasks, copy_part, &copy);
}
