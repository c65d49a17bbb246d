/* Resampling of one axis, from a table of taps. The input is [outer, extent, inner]. */
#include "cpu/ops/ops.h"
#include "ops/linear.h"
#include "ops/loops.h"

#include <string.h>

typedef struct Source {
    ptrdiff_t offset; /* in elements */
    float weight;
} Source;

typedef struct ResizeParams {
    int64_t from, to, inner, rows, taps, tasks;
    size_t weights_at;
} ResizeParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    const ResizeAttrs *attrs = node->attrs;
    fr_type type = value_type(node->inputs[0]);
    return !node->epilogue && attrs->grid != GRID_CROP &&
           (type == FR_F32 || (attrs->filter == RESIZE_NEAREST && type_is_common(type)));
}

static void bind(Call *call) {
    const ResizeAttrs *attrs = call->node->attrs;
    ResizeParams *p = call->params;
    Lines lines = lines_along(&call->out[0], (int)attrs->axis);
    p->from = call->in[0].shape[attrs->axis];
    p->to = lines.length;
    p->inner = lines.stride;
    p->rows = lines.count / p->inner * p->to;
    p->taps = resize_tap_count(attrs, p->from, p->to);
    p->tasks = task_count(call, (double)(p->rows * p->taps) * (4 + (double)p->inner / 4), p->rows);
    room_take(&call->scratch_bytes, p->to, (size_t)p->taps * sizeof(Source));
    p->weights_at = room_take(&call->scratch_bytes, p->taps, sizeof(double));
}

static void tabulate(const Call *call) {
    const ResizeParams *p = call->params;
    double *weights = (double *)((char *)call->scratch.data + p->weights_at);
    Source *source = call->scratch.data;
    for (int64_t index = 0, first = 0; index < p->to; index++) {
        resize_taps(call->node->attrs, p->from, p->to, index, &first, weights);
        for (int64_t tap = 0; tap < p->taps; tap++)
            *source++ = (Source){(ptrdiff_t)(clamp_i64(first + tap, 0, p->from - 1) * p->inner), (float)weights[tap]};
    }
}

/* A tap without weight is left out, lest it bring in a NaN. */
static inline float weighted(const float *from, const Source *source) {
    return source->weight != 0 ? source->weight * from[source->offset] : 0;
}

/* `count` rows that are too short for vectors. */
static inline __attribute__((always_inline)) void blend_short(float *to, const float *from, const Source *sources,
                                                              int64_t count, int64_t inner, int64_t taps) {
    for (; count > 0; count--, sources += taps)
        for (int64_t i = 0; i < inner; i++) {
            float sum = weighted(from + i, sources) + weighted(from + i, sources + 1);
            for (int64_t tap = 2; tap < taps; tap++)
                sum += weighted(from + i, sources + tap);
            *to++ = sum;
        }
}

static void blend(const RowKernels *rows, float *to, const float *from, const Source *sources, const ResizeParams *p) {
    bool begun = false;
    for (const Source *s = sources; s < sources + p->taps; s++)
        if (s->weight != 0) {
            (begun ? rows->add_scaled : rows->scale)(to, from + s->offset, s->weight, p->inner);
            begun = true;
        }
    if (!begun)
        memset(to, 0, (size_t)p->inner * sizeof *to);
}

/* `count` neighbouring rows of the result, which read one slab of the input. */
static void resize_rows(const Call *call, char *to, const char *from, const Source *sources, int64_t count) {
    const ResizeParams *p = call->params;
    const int64_t size = (int64_t)type_size(call->out[0].type), bytes = p->inner * size;
    if (p->taps == 2 && p->inner == 1)
        blend_short((float *)to, (const float *)from, sources, count, 1, 2);
    else if (p->taps > 1 && p->inner < MAX_LANES / 2)
        blend_short((float *)to, (const float *)from, sources, count, p->inner, p->taps);
    else if (p->taps > 1)
        for (int64_t i = 0; i < count; i++)
            blend(cpu_kernel(call)->simd->rows, (float *)to + i * p->inner, (const float *)from, sources + i * p->taps,
                  p);
    else if (bytes == sizeof(float))
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * bytes, from + sources[i].offset * size, sizeof(float));
    else if (bytes == 1)
        for (int64_t i = 0; i < count; i++)
            to[i] = from[sources[i].offset];
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * bytes, from + sources[i].offset * size, (size_t)bytes);
}

static void run_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const ResizeParams *p = call->params;
    const int64_t bytes = p->inner * (int64_t)type_size(call->out[0].type);
    int64_t row, end, count;
    for (task_range(task, p->tasks, p->rows, &row, &end); row < end; row += count) {
        count = min_i64(end - row, p->to - row % p->to);
        resize_rows(call, (char *)call->out[0].data + row * bytes,
                    (const char *)call->in[0].data + row / p->to * p->from * bytes,
                    (const Source *)call->scratch.data + row % p->to * p->taps, count);
    }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    tabulate(call);
    return run_tasks(stream, ((const ResizeParams *)call->params)->tasks, run_task, call);
}

const CpuOp cpu_resize = {
    .name = "resize",
    .op = &op_resize,
    .params_size = sizeof(ResizeParams),
    .supports = supports,
    .takes_layout = takes_only_dense,
    .bind = bind,
    .launch = launch,
};
