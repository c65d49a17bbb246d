#include "passes/match/weights.h"

#include "passes/match/match.h"
#include "passes/match/memory_order.h"

#include <math.h>

enum { BLOCK = 32 }; /* loops of a fixed length are the ones that compilers vectorise */

/* Takes over the tensor's reference. */
static Value *adopt(Builder *b, Tensor *tensor, const Order *order) {
    Value *value = build_from_order(b, builder_tensor(b, tensor), order);
    tensor_release(tensor);
    return value;
}

static bool block_has_magnitude(const uint16_t *bits, uint16_t magnitude) {
    uint16_t found = 0;
    for (int i = 0; i < BLOCK; i++)
        found |= (bits[i] & 0x7fff) == magnitude;
    return found;
}

static void saturate_halves(const Tensor *halves, const Tensor *source) {
    uint16_t *bits = halves->data, infinity = halves->type == FR_F16 ? 0x7c00 : 0x7f80;
    int64_t count = tensor_count(halves), i = 0;
    while (i + BLOCK <= count && !block_has_magnitude(bits + i, infinity))
        i += BLOCK;
    for (; i < count; i++)
        if ((bits[i] & 0x7fff) == infinity && isfinite(tensor_real(source, i)))
            bits[i]--;
}

Value *weights_cast(Builder *b, Value *weights, fr_type type) {
    Order order = order_in_memory(weights, NULL);
    const Value *stored = build_in_order(b, weights, &order);
    Tensor result;
    if (!stored || tensor_cast(stored->constant, type, &result, b->error) != FR_OK)
        return NULL;
    if (type == FR_F16 || type == FR_BF16)
        saturate_halves(&result, stored->constant);
    return adopt(b, &result, &order);
}

static inline int block_exceeds(const float *x, int64_t count, float limit) {
    int found = 0;
    for (int64_t i = 0; i < count; i++)
        found |= (fabsf(x[i]) > limit) & (fabsf(x[i]) < INFINITY);
    return found;
}

bool weights_exceed(Builder *b, Value *weights, fr_type type) {
    if (type_highest(value_type(weights)) <= type_highest(type) || !(weights = build_narrowed(b, weights)))
        return false;
    Order order = order_in_memory(weights, NULL);
    const Value *stored = build_in_order(b, weights, &order);
    Tensor floats;
    if (!stored || tensor_cast(stored->constant, FR_F32, &floats, b->error) != FR_OK)
        return false;
    const float *x = floats.data, limit = (float)type_highest(type);
    int64_t count = tensor_count(&floats), i = 0;
    while (i + BLOCK <= count && !block_exceeds(x + i, BLOCK, limit))
        i += BLOCK;
    bool exceeds = block_exceeds(x + i, count - i, limit);
    tensor_release(&floats);
    return exceeds;
}

/* Each returns whether a product is beyond `limit`. */
static inline int multiply_block(float *restrict y, const float *x, const float *factors, int64_t count, float limit) {
    int beyond = 0;
    for (int64_t i = 0; i < count; i++) {
        y[i] = x[i] * factors[i];
        beyond |= !(fabsf(y[i]) <= limit);
    }
    return beyond;
}

/* With a `step` of 0, one block of factors serves the whole row. */
static int multiply_row(float *y, const float *x, const float *factors, int64_t step, int64_t count, float limit) {
    int beyond = 0;
    int64_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        beyond |= multiply_block(y + i, x + i, factors + i * step, BLOCK, limit);
    return beyond | multiply_block(y + i, x + i, factors + i * step, count - i, limit);
}

/* Both are dense and f32. Returns whether every product is within `limit`. */
static bool multiply(const Tensor *to, const Tensor *from, int axis, const float *factors, float limit) {
    int64_t channels = from->shape[axis], inner = 1, count = tensor_count(from);
    for (int i = axis + 1; i < from->rank; i++)
        inner *= from->shape[i];
    int64_t length = inner == 1 ? channels : inner;
    const float *x = from->data;
    float *y = to->data, repeated[BLOCK];
    int beyond = 0;
    for (int64_t done = 0; done < count; done += length) {
        for (int i = 0; i < BLOCK; i++)
            repeated[i] = factors[done / length % channels];
        beyond |= multiply_row(y + done, x + done, inner == 1 ? factors : repeated, inner == 1, length, limit);
    }
    return !beyond;
}

Value *weights_scale(Builder *b, Value *weights, int axis, Value *factors) {
    fr_type type = value_type(weights);
    Order order = order_in_memory(weights, NULL), inverse = order_inverse(&order);
    const Value *stored = build_in_order(b, weights, &order);
    const Tensor *vector = builder_constant(b, build_cast(b, factors, FR_F32));
    Tensor from = {0}, to = {0};
    bool fits = stored && vector && type != FR_F64 && tensor_cast(stored->constant, FR_F32, &from, b->error) == FR_OK &&
                tensor_allocate(FR_F32, from.rank, from.shape, &to, b->error) == FR_OK &&
                multiply(&to, &from, inverse.at[axis], vector->data, (float)type_highest(type));
    Tensor result = {0};
    fits = fits && tensor_cast(&to, type, &result, b->error) == FR_OK;
    tensor_release(&from);
    tensor_release(&to);
    return fits ? adopt(b, &result, &order) : NULL;
}
