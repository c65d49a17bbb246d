/* Gathers along an axis: rows of an embedding, or single elements of a look-up table. */
#include "cpu/ops/ops.h"
#include "ops/loops.h"
#include "ops/movement.h"

#include <string.h>

typedef struct GatherParams {
    int64_t extent, indices, pieces, bytes, tasks; /* a piece is what one index picks, and has that many bytes */
} GatherParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && !type_is_boxed(value_type(node->outputs[0]));
}

static void bind(Call *call) {
    const Tensor *data = &call->in[0];
    int axis = (int)ATTRS(call->node, AxisAttrs)->axis;
    GatherParams *p = call->params;
    int64_t inner = 1;
    for (int later = axis + 1; later < data->rank; later++)
        inner *= data->shape[later];
    p->extent = data->shape[axis];
    p->indices = tensor_count(&call->in[1]);
    p->pieces = tensor_count(&call->out[0]) / inner;
    p->bytes = inner * (int64_t)type_size(data->type);
    p->tasks = task_count(call, (double)p->pieces * (2 + (double)p->bytes / 8), p->pieces);
}

static inline int64_t index_at(const Tensor *indices, int64_t i) {
    return indices->type == FR_I32 ? ((const int32_t *)indices->data)[i] : ((const int64_t *)indices->data)[i];
}

static inline __attribute__((always_inline)) void copy_pieces(const Call *call, int64_t first, int64_t end,
                                                              int64_t bytes) {
    const GatherParams p = *(const GatherParams *)call->params;
    const Tensor indices = {.type = call->in[1].type, .data = call->in[1].data};
    const char *from = (const char *)call->in[0].data + first / p.indices * p.extent * bytes;
    char *to = (char *)call->out[0].data + first * bytes;
    for (int64_t i = first % p.indices; first < end; first++, i++, to += bytes) {
        if (i == p.indices)
            i = 0, from += p.extent * bytes;
        int64_t index = index_at(&indices, i);
        memcpy(to, from + (index < 0 ? index + p.extent : index) * bytes, (size_t)bytes);
    }
}

static void run_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const GatherParams *p = call->params;
    int64_t first, end;
    task_range(task, p->tasks, p->pieces, &first, &end);
    if (p->bytes == 1)
        copy_pieces(call, first, end, 1);
    else if (p->bytes == 2)
        copy_pieces(call, first, end, 2);
    else if (p->bytes == 4)
        copy_pieces(call, first, end, 4);
    else if (p->bytes == 8)
        copy_pieces(call, first, end, 8);
    else
        copy_pieces(call, first, end, p->bytes);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const GatherParams *p = call->params;
    for (int64_t i = 0; i < p->indices; i++) {
        int64_t index = index_at(&call->in[1], i);
        if ((uint64_t)index + (uint64_t)p->extent >= 2 * (uint64_t)p->extent)
            return read_index(&call->in[1], i, p->extent, &index, error);
    }
    return run_tasks(stream, p->tasks, run_task, call);
}

const CpuOp cpu_gather = {
    .name = "gather",
    .op = &op_gather,
    .params_size = sizeof(GatherParams),
    .supports = supports,
    .takes_layout = takes_only_dense,
    .bind = bind,
    .launch = launch,
};
