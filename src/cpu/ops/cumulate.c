/* Running sums of floats, kept in doubles as the reference keeps them. */
#include "cpu/ops/ops.h"
#include "ops/loops.h"
#include "ops/reduce.h"

typedef struct CumulateParams {
    Lines lines;
    int64_t tasks;
} CumulateParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && value_type(node->inputs[0]) == FR_F32 &&
           ATTRS(node, CumulateAttrs)->function == REDUCE_SUM;
}

static void bind(Call *call) {
    CumulateParams *p = call->params;
    p->lines = lines_along(&call->in[0], (int)ATTRS(call->node, CumulateAttrs)->axis);
    p->tasks = task_count(call, 3 * (double)tensor_count(&call->in[0]), p->lines.count);
}

static void run_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const CumulateParams p = *(const CumulateParams *)call->params;
    const CumulateAttrs attrs = *ATTRS(call->node, CumulateAttrs);
    const int64_t step = attrs.reverse ? -p.lines.stride : p.lines.stride;
    const float *from = call->in[0].data;
    float *to = call->out[0].data;
    int64_t line, end;
    for (task_range(task, p.tasks, p.lines.count, &line, &end); line < end; line++) {
        int64_t at = line_start(p.lines, line) + (attrs.reverse ? (p.lines.length - 1) * p.lines.stride : 0);
        double sum = 0;
        for (int64_t i = 0; i < p.lines.length; i++, at += step) {
            const double before = sum;
            sum += from[at];
            to[at] = (float)(attrs.exclusive ? before : sum);
        }
    }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    return run_tasks(stream, ((const CumulateParams *)call->params)->tasks, run_task, call);
}

const CpuOp cpu_cumulate = {
    .name = "cumulate",
    .op = &op_cumulate,
    .params_size = sizeof(CumulateParams),
    .supports = supports,
    .takes_layout = takes_only_dense,
    .bind = bind,
    .launch = launch,
};
