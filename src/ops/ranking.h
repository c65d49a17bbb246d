/* Ordering elements by integer keys, for the ops that sort or select. */
#pragma once

#include "tensor/type.h"

#include <math.h>

/* The least key comes first, and then the least index. */
typedef struct Ranked {
    uint64_t key;
    int64_t index;
} Ranked;

/* Bits whose unsigned order is that of the numbers. Zeros tie whatever their signs, and NaN is last. */
static inline uint64_t real_key(double x) {
    const uint64_t sign = UINT64_C(1) << 63, bits = (uint64_t)(Scalar){.real = x}.integer, negative = -(bits >> 63);
    return isnan(x) ? UINT64_MAX : sign + (((bits & ~sign) ^ negative) - negative);
}

static inline uint64_t ascending_key(fr_type type, Scalar value) {
    return type_is_float(type) ? real_key(value.real) : (uint64_t)value.integer ^ (uint64_t)(type != FR_U64) << 63;
}

static inline bool ranks_before(Ranked x, Ranked y) {
    return (x.key < y.key) | ((x.key == y.key) & (x.index < y.index));
}

/* Puts `item` at `hole` or below it, in a binary heap whose root ranks last. */
void ranked_sift_down(Ranked *heap, int64_t count, int64_t hole, Ranked item);

/* Moves the first `k` in rank to the front, in order. The rest stay behind them, in none. */
void ranked_select(Ranked *items, int64_t count, int64_t k);

/* Sorts by key in linear time, and leaves ties as they stand. `spare` has room for as many. */
void ranked_sort(Ranked *items, Ranked *spare, int64_t count);
