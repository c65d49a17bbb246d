/* Reductions of floats, and sums of i32, over neighbouring axes: the input is [outer, reduced, inner]. One along the
 * last axis alone is a region's work, unless its rows are too long for that. */
#include "cpu/ops/ops.h"
#include "passes/match/match.h"

#include <math.h>
#include <string.h>

enum { COLUMNS = 256, STRETCH = 256 /* rows that are summed apart, so that the error stays small */ };

typedef struct ReduceParams {
    int64_t outer, reduced, inner, span, spans, tasks; /* a span is the columns that are taken at once */
} ReduceParams;

static bool is_reduced(const Node *node, int axis) {
    return ATTRS(node, ReduceAttrs)->axes >> axis & 1;
}

static bool supports(const CpuDevice *device, const Node *node) {
    const Value *x = node->inputs[0];
    int runs = 0;
    for (int axis = 0, inside = false; axis < value_rank(x); axis++) {
        if (dim_is(value_extent(x, axis), 1))
            continue;
        runs += is_reduced(node, axis) && !inside;
        inside = is_reduced(node, axis);
    }
    const ReduceAttrs *attrs = node->attrs;
    bool has_kernel = value_type(x) == FR_F32 ? device->set->kernels->reductions[attrs->function] != NULL
                                              : value_type(x) == FR_I32 && attrs->function == REDUCE_SUM;
    return !node->epilogue && has_kernel && runs <= 1 && !node_fits_region(node);
}

static void bind(Call *call) {
    const Tensor *x = &call->in[0];
    ReduceParams *p = call->params;
    *p = (ReduceParams){.outer = 1, .reduced = 1, .inner = 1};
    for (int axis = 0; axis < x->rank; axis++)
        *(is_reduced(call->node, axis) ? &p->reduced : p->reduced == 1 ? &p->outer : &p->inner) *= x->shape[axis];
    const int64_t wanted = task_count(call, (double)tensor_count(x) / 4, cpu_kernel(call)->threads);
    p->span = min_i64(COLUMNS, round_up(ceil_div(p->inner, ceil_div(wanted, p->outer)), MAX_LANES));
    p->spans = ceil_div(p->inner, p->span);
    p->tasks = task_count(call, (double)tensor_count(x) / 4, p->outer * p->spans);
}

static void fill(float *row, float value, int64_t count) {
    if (value == 0)
        memset(row, 0, (size_t)count * sizeof *row);
    for (int64_t i = 0; value != 0 && i < count; i++)
        row[i] = value;
}

static void reduce_columns(const Call *call, const float *from, float *to, int64_t count) {
    const ReduceParams *p = call->params;
    const Kernels *simd = cpu_kernel(call)->simd;
    const ReduceFunction function = ATTRS(call->node, ReduceAttrs)->function;
    PlaneKernel *const *maps = call->in[0].type == FR_F32 ? simd->float_maps : simd->integer_maps;
    PlaneKernel *join = maps[function == REDUCE_MIN ? MAP_MIN : function == REDUCE_MAX ? MAP_MAX : MAP_ADD];
    const float identity = function == REDUCE_MIN ? INFINITY : function == REDUCE_MAX ? -INFINITY : 0;
    float partial[COLUMNS], squares[COLUMNS];
    const Plane so_far = {partial, 0, 4}, total = {to, 0, 4}, squared = {squares, 0, 4};
    fill(to, identity, count);
    for (int64_t first = 0; first < p->reduced; first += STRETCH) {
        int64_t rows = min_i64(STRETCH, p->reduced - first);
        Plane stretch = {(float *)from + first * p->inner, (ptrdiff_t)p->inner * 4, 4};
        if (HAS_ROOM && simd->rows->add_up && join == simd->float_maps[MAP_ADD]) {
            simd->rows->add_up(to, stretch.data, (ptrdiff_t)p->inner, rows, count, function == REDUCE_MEAN_SQUARE);
            continue;
        }
        fill(partial, identity, count);
        if (function != REDUCE_MEAN_SQUARE)
            join(&so_far, (Plane[]){so_far, stretch}, rows, count);
        for (; function == REDUCE_MEAN_SQUARE && rows > 0; rows--, stretch.data = (float *)stretch.data + p->inner) {
            simd->float_maps[MAP_SQUARE](&squared, &stretch, 1, count);
            join(&so_far, (Plane[]){so_far, squared}, 1, count);
        }
        join(&total, (Plane[]){total, so_far}, 1, count);
    }
    if (function == REDUCE_MEAN || function == REDUCE_MEAN_SQUARE) {
        fill(partial, (float)p->reduced, MAX_LANES);
        simd->float_maps[MAP_DIV](&total, (Plane[]){total, {partial, 0, 0}}, 1, count);
    }
}

static void run_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const ReduceParams *p = call->params;
    PlaneKernel *reduce_row = cpu_kernel(call)->simd->reductions[ATTRS(call->node, ReduceAttrs)->function];
    int64_t span, end;
    for (task_range(task, p->tasks, p->outer * p->spans, &span, &end); span < end; span++) {
        int64_t outer = span / p->spans, column = span % p->spans * p->span;
        float *from = (float *)call->in[0].data + outer * p->reduced * p->inner + column, lanes[MAX_LANES];
        float *to = (float *)call->out[0].data + outer * p->inner + column;
        if (p->inner > 1 || call->in[0].type != FR_F32) {
            reduce_columns(call, from, to, min_i64(p->span, p->inner - column));
            continue;
        }
        reduce_row(&(Plane){lanes, 0, 4}, &(Plane){from, 0, 4}, 1, p->reduced);
        *to = lanes[0];
    }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    return run_tasks(stream, ((const ReduceParams *)call->params)->tasks, run_task, call);
}

const CpuOp cpu_reduce = {
    .name = "reduce",
    .op = &op_reduce,
    .params_size = sizeof(ReduceParams),
    .supports = supports,
    .takes_layout = takes_only_dense,
    .bind = bind,
    .launch = launch,
};
