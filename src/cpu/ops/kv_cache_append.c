/* Rotates queries and keys, and writes keys and values into their caches. */
#include "cpu/ops/ops.h"
#include "ops/decoding.h"

#include <string.h>

enum { BATCH, POSITION, HEAD, FEATURE };

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return value_type(node->inputs[ATTENTION_Q]) == FR_F32;
}

static bool takes_layout(const Node *node, int input) {
    return input == ATTENTION_LENGTHS || value_is_unit_stride(node->inputs[input], -1);
}

static float *head_at(const Tensor *tensor, int64_t batch, int64_t position, int64_t head) {
    return (float *)tensor->data + batch * tensor->strides[BATCH] + position * tensor->strides[POSITION] +
           head * tensor->strides[HEAD];
}

static void rotate(float *restrict y, const float *x, const float *cosines, const float *sines, int64_t size,
                   bool interleaved) {
    for (int64_t pair = 0; pair < size / 2; pair++) {
        int64_t i = interleaved ? 2 * pair : pair, j = i + (interleaved ? 1 : size / 2);
        y[i] = x[i] * cosines[i] - x[j] * sines[i];
        y[j] = x[j] * cosines[j] + x[i] * sines[j];
    }
}

static void move_heads(const Call *call, int input, const Tensor *to, int64_t batch, int64_t query, int64_t position) {
    const Tensor *from = &call->in[input], *cosines = call_input(call, CACHE_COSINES);
    for (int64_t head = 0; head < from->shape[HEAD] && position >= 0 && position < to->shape[POSITION]; head++) {
        float *y = head_at(to, batch, position, head);
        const float *x = head_at(from, batch, query, head);
        if (cosines && input != CACHE_NEW_VALUES)
            rotate(y, x, head_at(cosines, batch, query, 0), head_at(&call->in[CACHE_SINES], batch, query, 0),
                   from->shape[FEATURE], ATTRS(call->node, CacheAttrs)->interleaved);
        else
            memcpy(y, x, (size_t)from->shape[FEATURE] * sizeof *x);
    }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    (void)stream, (void)error;
    const int64_t *shape = call->in[ATTENTION_Q].shape;
    for (int64_t batch = 0; batch < shape[BATCH]; batch++) {
        int64_t first = tensor_integer(&call->in[ATTENTION_LENGTHS], batch) - shape[POSITION];
        for (int64_t query = 0; query < shape[POSITION]; query++) {
            move_heads(call, ATTENTION_Q, &call->out[ATTENTION_Q], batch, query, query);
            move_heads(call, CACHE_NEW_KEYS, &call->out[ATTENTION_K], batch, query, first + query);
            move_heads(call, CACHE_NEW_VALUES, &call->out[ATTENTION_V], batch, query, first + query);
        }
    }
    return FR_OK;
}

const CpuOp cpu_cache_append = {.name = "cache_append",
                                .op = &op_cache_append,
                                .supports = supports,
                                .takes_layout = takes_layout,
                                .launch = launch};
