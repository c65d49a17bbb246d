/* Pooling. Bytes are compared four to a word where they fill words. Otherwise they are pooled as floats, which hold
 * their sums exactly and round their averages the same way. */
#include "cpu/ops/ops.h"
#include "cpu/sliding_window.h"

typedef struct PoolParams {
    Windows windows;
    bool widens;
    size_t result_at; /* of the floats that stand for bytes; the input's come first */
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
    return value_type(node->inputs[0]) == FR_F32 && image_takes_layout(node, input);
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
