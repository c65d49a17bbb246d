/* Where the extremes of floats are, along one axis: the input is [outer, extent, inner]. */
#include "cpu/ops/ops.h"
#include "ops/loops.h"

#include <math.h>

enum { COLUMNS = 256, LONG_ROW = 64, SHORT_ROWS = 64 };

typedef struct ArgParams {
    int64_t extent, inner, lines, spans, count, tasks; /* `count` is of spans in all */
} ArgParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    const ReduceAttrs *attrs = node->attrs;
    return !node->epilogue && value_type(node->inputs[0]) == FR_F32 && attrs->function >= REDUCE_ARGMIN &&
           !attrs->last_index && __builtin_popcountll((uint64_t)attrs->axes) == 1;
}

static bool has_short_rows(const ArgParams *p) {
    return p->inner == 1 && p->extent < LONG_ROW;
}

static void bind(Call *call) {
    ArgParams *p = call->params;
    Lines lines = lines_along(&call->in[0], __builtin_ctzll((uint64_t)ATTRS(call->node, ReduceAttrs)->axes));
    p->extent = lines.length;
    p->inner = lines.stride;
    p->lines = lines.count;
    p->spans = ceil_div(p->inner, COLUMNS);
    p->count = has_short_rows(p) ? ceil_div(lines.count, SHORT_ROWS) : lines.count / p->inner * p->spans;
    p->tasks = task_count(call, (double)tensor_count(&call->in[0]), p->count);
}

static int64_t search_row(const Call *call, const float *row, int64_t count, bool largest) {
    float lanes[MAX_LANES];
    cpu_kernel(call)->simd->reductions[largest ? REDUCE_MAX : REDUCE_MIN](&(Plane){lanes, 0, 4},
                                                                          &(Plane){(float *)row, 0, 4}, 1, count);
    int64_t at = 0;
    while (at + 1 < count && islessgreater(row[at], lanes[0]))
        at++;
    while (at + 1 < count && isnan(lanes[0]) && !isnan(row[at]))
        at++;
    return at;
}

/* They are turned into columns, so that they fill the lanes. */
static void search_short_rows(const Call *call, int64_t first, float sign) {
    const ArgParams *p = call->params;
    const RowKernels *rows = cpu_kernel(call)->simd->rows;
    const int64_t count = min_i64(SHORT_ROWS, p->lines - first);
    float columns[LONG_ROW * SHORT_ROWS];
    rows->transpose(columns, SHORT_ROWS, (const float *)call->in[0].data + first * p->extent, (ptrdiff_t)p->extent,
                    p->extent, count);
    rows->search((int64_t *)call->out[0].data + first, columns, SHORT_ROWS, p->extent, count, sign);
}

static void search_span(const Call *call, int64_t span, float sign) {
    const ArgParams *p = call->params;
    int64_t outer = span / p->spans, column = span % p->spans * COLUMNS;
    const float *from = (const float *)call->in[0].data + outer * p->extent * p->inner + column;
    int64_t *to = (int64_t *)call->out[0].data + outer * p->inner + column;
    if (p->inner == 1)
        *to = search_row(call, from, p->extent, sign > 0);
    else
        cpu_kernel(call)->simd->rows->search(to, from, (ptrdiff_t)p->inner, p->extent,
                                             min_i64(COLUMNS, p->inner - column), sign);
}

static void run_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const ArgParams *p = call->params;
    const float sign = ATTRS(call->node, ReduceAttrs)->function == REDUCE_ARGMAX ? 1 : -1;
    int64_t span, end;
    for (task_range(task, p->tasks, p->count, &span, &end); span < end; span++)
        if (has_short_rows(p))
            search_short_rows(call, span * SHORT_ROWS, sign);
        else
            search_span(call, span, sign);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const ArgParams *p = call->params;
    return p->extent > INT32_MAX ? launch_plainly(stream, call, error) : run_tasks(stream, p->tasks, run_task, call);
}

const CpuOp cpu_arg_reduce = {
    .name = "arg_reduce",
    .op = &op_reduce,
    .params_size = sizeof(ArgParams),
    .supports = supports,
    .takes_layout = takes_only_dense,
    .bind = bind,
    .launch = launch,
};
