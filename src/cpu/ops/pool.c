/* Pooling. Bytes are compared four to a word where they fill words. Otherwise they are pooled as floats, which hold
 * their sums exactly and round their averages the same way. An image of floats whose channels are
 * apart, as a channels-first input's are, is brought together a band of lines at a time, which stays in the cache. */
#include "cpu/copy.h"
#include "cpu/ops/ops.h"
#include "cpu/sliding_window.h"
#include "ops/loops.h"

enum { BAND_FLOATS = 16 << 10 };

typedef struct PoolParams {
    Windows windows;
    bool widens;
    size_t result_at;   /* of the floats that stand for bytes; the input's come first */
    int64_t band_lines; /* of the result, or 0 */
    size_t band_at;
} PoolParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    const PoolAttrs *attrs = node->attrs;
    fr_type type = value_type(node->inputs[0]);
    int64_t taps = 1;
    for (int axis = 0; axis < attrs->kernel.count; axis++)
        taps *= attrs->kernel.at[axis];
    return !node->epilogue && !attrs->indices && taps <= MAX_WINDOW_TAPS &&
           (type == FR_F32 || ((type == FR_I8 || type == FR_U8) && attrs->function != POOL_SUM));
}

static bool takes_layout(const Node *node, int input) {
    const Value *x = node->inputs[0];
    return value_type(x) == FR_F32 && (image_takes_layout(node, input) || (HAS_ROOM && value_rank(x) == 4));
}

/* That so many lines of the result span in the input. */
static int64_t lines_under(const PoolAttrs *attrs, int64_t lines) {
    return (lines - 1) * attrs->window.strides.at[0] + (attrs->kernel.at[0] - 1) * attrs->window.dilations.at[0] + 1;
}

/* The windows then see a dense image. A band is tall enough for few lines to be in two. */
static void bind_bands(const Call *call, PoolParams *p) {
    const PoolAttrs *attrs = call->node->attrs;
    const Tensor *x = &call->in[0], dense = tensor_over(FR_F32, x->rank, x->shape, NULL);
    Call seen = *call;
    seen.in = (Tensor *)&dense;
    p->windows.image = image_of(&seen, &attrs->window, attrs->kernel.at);
    const int64_t line = x->shape[2] * x->shape[3],
                  wanted = max_i64(BAND_FLOATS / max_i64(line, 1), 3 * lines_under(attrs, 1));
    p->band_lines = clamp_i64(wanted / attrs->window.strides.at[0], 1, max_i64(call->out[0].shape[1], 1));
    p->band_at = room_take(&p->windows.rooms.each, min_i64(lines_under(attrs, p->band_lines), x->shape[1]) * line, 4);
}

static void run_bands(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const PoolAttrs *attrs = call->node->attrs;
    const PoolParams *p = call->params;
    const Tensor *x = &call->in[0], *y = &call->out[0];
    const int64_t before = dim_evaluate(attrs->window.before.at[0], call->symbols);
    char *room = room_of(call, &p->windows.rooms, thread) + p->band_at;
    int64_t line, end, lines;
    for (task_range(task, p->windows.tasks, y->shape[0] * y->shape[1], &line, &end); line < end; line += lines) {
        lines = min_i64(min_i64(p->band_lines, end - line), y->shape[1] - line % y->shape[1]);
        const int64_t item = line / y->shape[1], top = line % y->shape[1] * attrs->window.strides.at[0] - before;
        const int64_t first = clamp_i64(top, 0, x->shape[1]);
        Tensor from = slice_view(x, 0, item, 1);
        from = slice_view(&from, 1, first, clamp_i64(top + lines_under(attrs, lines), first, x->shape[1]) - first);
        const Tensor band = tensor_over(FR_F32, from.rank, from.shape, room);
        copy_tensor(cpu_kernel(call)->simd, &band, &from);
        windows_run_places(call, &p->windows, room, (item * x->shape[1] + first) * x->shape[2] * x->shape[3],
                           line * y->shape[2], (line + lines) * y->shape[2], thread);
    }
}

static void count_in_words(Windows *windows, fr_type type) {
    windows->function = type == FR_I8 ? TAPS_MAX_I8 : TAPS_MAX_U8;
    windows->channels /= 4;
    windows->image.batch_step /= 4;
    for (int axis = 0; axis < MAX_SPATIAL_AXES; axis++)
        windows->image.steps[axis] /= 4;
}

static void bind(Call *call) {
    const PoolAttrs *attrs = call->node->attrs;
    PoolParams *p = call->params;
    p->windows = (Windows){.image = image_of(call, &attrs->window, attrs->kernel.at),
                           .function = attrs->function == POOL_MAX ? TAPS_MAX : TAPS_SUM,
                           .groups = 1,
                           .channels = last_extent(&call->in[0]),
                           .averages = attrs->function == POOL_AVERAGE,
                           .counts_padding = attrs->count_padding};
    p->widens = call->in[0].type != FR_F32 && (attrs->function != POOL_MAX || p->windows.channels % 4);
    if (call->in[0].type != FR_F32 && !p->widens)
        count_in_words(&p->windows, call->in[0].type);
    if (p->widens) {
        room_take(&p->windows.rooms.shared, tensor_count(&call->in[0]), sizeof(float));
        p->result_at = room_take(&p->windows.rooms.shared, tensor_count(&call->out[0]), sizeof(float));
    }
    if (HAS_ROOM && call->in[0].type == FR_F32 && !image_takes_layout(call->node, 0))
        bind_bands(call, p);
    windows_bind(call, &p->windows);
}

enum { CHUNK = 4096 };

static void widen_chunk(const void *context, int64_t chunk, int thread) {
    (void)thread;
    const Call *call = context;
    const Kernels *simd = cpu_kernel(call)->simd;
    int64_t first = chunk * CHUNK, count = min_i64(CHUNK, tensor_count(&call->in[0]) - first);
    Plane floats = {(float *)call->scratch.data + first, 0, 4};
    simd->widen[call->in[0].type](&floats, &(Plane){(char *)call->in[0].data + first, 0, 1}, 1, count);
    simd->from_integer[FR_F32](&floats, &floats, 1, count);
}

static void narrow_chunk(const void *context, int64_t chunk, int thread) {
    (void)thread;
    const Call *call = context;
    const Kernels *simd = cpu_kernel(call)->simd;
    int64_t first = chunk * CHUNK, count = min_i64(CHUNK, tensor_count(&call->out[0]) - first);
    Plane floats = {(char *)call->scratch.data + ((const PoolParams *)call->params)->result_at + first * 4, 0, 4};
    simd->float_maps[MAP_ROUND](&floats, &floats, 1, count);
    simd->from_float[call->out[0].type](&floats, &floats, 1, count);
    simd->narrow[call->out[0].type](&(Plane){(char *)call->out[0].data + first, 0, 1}, &floats, 1, count);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const PoolParams *p = call->params;
    if (HAS_ROOM && p->band_lines)
        return run_tasks(stream, p->windows.tasks, run_bands, call);
    if (!p->widens) {
        windows_run(stream, call, &p->windows, call->in[0].data, call->out[0].data, 0);
        return FR_OK;
    }
    run_tasks(stream, ceil_div(tensor_count(&call->in[0]), CHUNK), widen_chunk, call);
    windows_run(stream, call, &p->windows, call->scratch.data, (char *)call->scratch.data + p->result_at, 0);
    return run_tasks(stream, ceil_div(tensor_count(&call->out[0]), CHUNK), narrow_chunk, call);
}

const CpuOp cpu_pool = {
    .name = "pool",
    .op = &op_pool,
    .params_size = sizeof(PoolParams),
    .supports = supports,
    .takes_layout = takes_layout,
    .bind = bind,
    .launch = launch,
};
