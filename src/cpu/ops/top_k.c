/* The best few floats of each line. A value and its place make one integer, of which the least is the best. A heap
 * holds the best so far with the worst at its root, so most elements cost one comparison. */
#include "cpu/ops/ops.h"
#include "ops/loops.h"

#include <math.h>
#include <string.h>

typedef struct TopKParams {
    Lines from, to;
    int64_t tasks;
    Rooms rooms;
} TopKParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && value_type(node->inputs[0]) == FR_F32;
}

static void bind(Call *call) {
    TopKParams *p = call->params;
    int axis = (int)ATTRS(call->node, TopKAttrs)->axis;
    p->from = lines_along(&call->in[0], axis);
    p->to = lines_along(&call->out[0], axis);
    p->tasks = task_count(call, (double)p->to.count * (double)(2 * p->from.length + 100 * p->to.length), p->to.count);
    room_take(&p->rooms.each, p->to.length, sizeof(uint64_t));
    rooms_reserve(call, &p->rooms, p->tasks);
}

/* Zeros tie whatever their signs, and NaN is above every number. */
static inline uint64_t rank_of(const float *element, uint32_t flip, int64_t place) {
    const uint32_t middle = UINT32_C(1) << 31, infinity = 0x7f800000;
    uint32_t bits;
    memcpy(&bits, element, sizeof bits);
    uint32_t size = bits & ~middle, sign = -(bits >> 31);
    uint32_t rising = size > infinity ? UINT32_MAX : middle + ((size ^ sign) - sign);
    return (uint64_t)(rising ^ flip) << 32 | (uint64_t)place;
}

static void sift_down(uint64_t *heap, int64_t count, int64_t hole, uint64_t rank) {
    for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
        child += heap[min_i64(child + 1, count - 1)] > heap[child];
        if (heap[child] < rank)
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = rank;
}

static void select_line(const Call *call, int64_t line, uint64_t *heap) {
    const TopKParams *p = call->params;
    const uint32_t flip = ATTRS(call->node, TopKAttrs)->largest ? UINT32_MAX : 0;
    const int64_t k = p->to.length, length = p->from.length, step = p->from.stride;
    const float *from = (const float *)call->in[0].data + line_start(p->from, line);
    for (int64_t i = k - 1; i >= 0; i--)
        sift_down(heap, k, i, rank_of(from + i * step, flip, i));
    const float sign = flip ? 1 : -1;
    float worst = -INFINITY; /* at most the root's value, times the sign */
    for (int64_t i = k; i < length; i++) {
        if (from[i * step] * sign < worst)
            continue;
        uint64_t rank = rank_of(from + i * step, flip, i);
        if (rank < heap[0])
            sift_down(heap, k, 0, rank);
        worst = from[(uint32_t)heap[0] * step] * sign;
    }
    for (int64_t last = k - 1, first = line_start(p->to, line); last >= 0; last--) {
        int64_t place = (uint32_t)heap[0];
        ((float *)call->out[0].data)[first + last * step] = from[place * step];
        ((int64_t *)call->out[1].data)[first + last * step] = place;
        sift_down(heap, last, 0, heap[last]);
    }
}

static void run_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const TopKParams *p = call->params;
    int64_t line, end;
    for (task_range(task, p->tasks, p->to.count, &line, &end); line < end; line++)
        select_line(call, line, (uint64_t *)room_of(call, &p->rooms, thread));
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const TopKParams *p = call->params;
    return p->from.length > UINT32_MAX ? launch_plainly(stream, call, error)
                                       : run_tasks(stream, p->tasks, run_task, call);
}

const CpuOp cpu_top_k = {
    .name = "top_k",
    .op = &op_top_k,
    .params_size = sizeof(TopKParams),
    .supports = supports,
    .takes_layout = takes_only_dense,
    .bind = bind,
    .launch = launch,
};
