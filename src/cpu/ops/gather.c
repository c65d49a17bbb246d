/* Gathers along an axis: rows of an embedding, or single elements of a look-up table. */
#include "cpu/ops/ops.h"
#include "ops/loops.h"
#include "ops/movement.h"

#include <stdatomic.h>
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

typedef struct GatherJob {
    const Call *call;
    atomic_bool *strayed; /* an index was out of range */
} GatherJob;

static inline __attribute__((always_inline)) bool copy_pieces(const Call *call, int64_t first, int64_t end,
                                                              int64_t bytes) {
    const GatherParams p = *(const GatherParams *)call->params;
    const void *indices = call->in[1].data;
    const bool narrow = call->in[1].type == FR_I32;
    const char *from = (const char *)call->in[0].data + first / p.indices * p.extent * bytes;
    char *to = (char *)call->out[0].data + first * bytes;
    for (int64_t i = first % p.indices; first < end; i = 0, from += p.extent * bytes) {
        const int64_t stop = min_i64(p.indices, i + end - first);
        for (first += stop - i; i < stop; i++, to += bytes) {
            int64_t index = narrow ? ((const int32_t *)indices)[i] : ((const int64_t *)indices)[i];
            if (!wrap_index(&index, p.extent))
                return false;
            memcpy(to, from + index * bytes, (size_t)bytes);
        }
    }
    return true;
}

static void run_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const GatherJob *job = context;
    const Call *call = job->call;
    const GatherParams *p = call->params;
    int64_t first, end;
    task_range(task, p->tasks, p->pieces, &first, &end);
    const bool in_range = p->bytes == 1   ? copy_pieces(call, first, end, 1)
                          : p->bytes == 2 ? copy_pieces(call, first, end, 2)
                          : p->bytes == 4 ? copy_pieces(call, first, end, 4)
                          : p->bytes == 8 ? copy_pieces(call, first, end, 8)
                                          : copy_pieces(call, first, end, p->bytes);
    if (!in_range)
        atomic_store(job->strayed, true);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    atomic_bool strayed = false;
    run_tasks(stream, ((const GatherParams *)call->params)->tasks, run_task, &(GatherJob){call, &strayed});
    return strayed ? launch_plainly(stream, call, error) : FR_OK; /* which names the index */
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
