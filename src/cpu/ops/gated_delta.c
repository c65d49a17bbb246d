/* The gated delta rule. Channels are convolved side by side, and then each head of each sequence takes its tokens in
 * turn, with its state in the cache. */
#include "cpu/ops/ops.h"
#include "ops/decoding.h"

#include <math.h>
#include <string.h>

typedef struct DeltaParams {
    DeltaSizes z;
    int64_t channel_parts, tasks;
    Rooms rooms; /* the shared part holds x after its convolution */
} DeltaParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue;
}

static void bind(Call *call) {
    DeltaParams *p = call->params;
    int64_t count = tensor_count(&call->in[DELTA_X]);
    p->z = delta_sizes(call->node);
    p->channel_parts = task_count(call, 8.0 * (double)count, ceil_div(p->z.channels, MAX_LANES));
    p->tasks = call->in[DELTA_CELLS].shape[0] * p->z.heads;
    room_take(&p->rooms.shared, count, sizeof(float));
    room_take(&p->rooms.each, 2 * p->z.key_size + p->z.value_size, sizeof(float));
    rooms_reserve(call, &p->rooms, p->tasks);
}

static bool begins(const Call *call, int64_t token) {
    return ((const int32_t *)call->in[DELTA_POSITIONS].data)[token] == 0;
}

static void convolve_channels(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const DeltaParams *p = call->params;
    const int64_t channels = p->z.channels, kept = p->z.taps - 1;
    const int32_t *starts = call->in[DELTA_STARTS].data, *cells = call->in[DELTA_CELLS].data;
    const float *filter = call->in[DELTA_FILTER].data;
    int64_t first, end;
    task_range(task, p->channel_parts, channels, &first, &end);
    for (int64_t s = 0; s < call->in[DELTA_CELLS].shape[0]; s++) {
        float *history = (float *)call->out[DELTA_HISTORY].data + cells[s] * kept * channels;
        for (int64_t token = starts[s]; token < starts[s + 1]; token++) {
            const float *x = (const float *)call->in[DELTA_X].data + token * channels;
            float *mixed = (float *)call->scratch.data + token * channels;
            for (int64_t c = first; c < end; c++)
                mixed[c] = x[c] * filter[c * p->z.taps + kept];
            for (int64_t tap = 0; tap < kept; tap++) {
                float *row = history + tap * channels;
                if (tap == 0 && token == starts[s] && begins(call, token))
                    for (int64_t later = 0; later < kept; later++)
                        memset(history + later * channels + first, 0, (size_t)(end - first) * sizeof *row);
                for (int64_t c = first; c < end; c++)
                    mixed[c] += row[c] * filter[c * p->z.taps + tap];
                memcpy(row + first, (tap + 1 < kept ? row + channels : x) + first, (size_t)(end - first) * sizeof *row);
            }
            const Plane plane = {mixed + first, 0, 4};
            cpu_kernel(call)->simd->float_maps[MAP_SILU](&plane, &plane, 1, end - first);
        }
    }
}

static void normalize(const RowKernels *rows, float *to, const float *x, int64_t size, float factor) {
    float square;
    rows->dots(&square, x, x, 0, 1, size);
    rows->scale(to, x, factor / sqrtf(square + (float)DELTA_EPSILON), size);
}

static void advance_head(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const DeltaParams *p = call->params;
    const DeltaSizes *z = &p->z;
    const RowKernels *rows = cpu_kernel(call)->simd->rows;
    const int64_t s = task / z->heads, head = task % z->heads, size = z->value_size, each = z->key_size * size;
    const int32_t *starts = call->in[DELTA_STARTS].data, *cells = call->in[DELTA_CELLS].data;
    float *state = (float *)call->out[DELTA_STATE].data + (cells[s] * z->heads + head) * each;
    float *q = (float *)room_of(call, &p->rooms, thread), *k = q + z->key_size, *change = k + z->key_size;
    if (starts[s] < starts[s + 1] && begins(call, starts[s]))
        memset(state, 0, (size_t)each * sizeof *state);
    for (int64_t token = starts[s]; token < starts[s + 1]; token++) {
        const float *mixed = (const float *)call->scratch.data + token * z->channels;
        const float *query = mixed + delta_key_head(call->node, z, head) * z->key_size;
        const int64_t line = token * z->heads + head;
        float *y = (float *)call->out[0].data + line * size, rate = ((const float *)call->in[DELTA_RATES].data)[line];
        normalize(rows, q, query, z->key_size, 1 / sqrtf((float)z->key_size));
        normalize(rows, k, query + z->key_heads * z->key_size, z->key_size, 1);
        rows->scale(state, state, expf(((const float *)call->in[DELTA_DECAYS].data)[line]), each);
        rows->scale(change, mixed + 2 * z->key_heads * z->key_size + head * size, -1, size);
        rows->mix(change, k, state, (ptrdiff_t)size, z->key_size, size);
        for (int64_t i = 0; i < z->key_size; i++)
            rows->add_scaled(state + i * size, change, -rate * k[i], size);
        memset(y, 0, (size_t)size * sizeof *y);
        rows->mix(y, q, state, (ptrdiff_t)size, z->key_size, size);
    }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const DeltaParams *p = call->params;
    TRY(check_delta_step(call->in, error));
    run_tasks(stream, p->channel_parts, convolve_channels, call);
    return run_tasks(stream, p->tasks, advance_head, call);
}

const CpuOp cpu_gated_delta = {
    .name = "gated_delta",
    .op = &op_gated_delta,
    .params_size = sizeof(DeltaParams),
    .supports = supports,
    .takes_layout = takes_only_dense,
    .bind = bind,
    .launch = launch,
};
