/* Integer helpers for sizes and indices. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t clamp_i64(int64_t value, int64_t low, int64_t high) {
    return max_i64(low, min_i64(value, high));
}

/* Toward zero. NaN gives zero. */
static inline int64_t saturated_i64(double x) {
    return __builtin_fabs(x) < 0x1p63 ? (int64_t)x : x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
}

/* For a count that is not negative and a positive step. */
static inline int64_t ceil_div(int64_t count, int64_t step) {
    return count / step + (count % step != 0);
}

static inline int64_t round_up(int64_t count, int64_t step) {
    return ceil_div(count, step) * step;
}

/* Each returns false on overflow. */
static inline bool checked_add(int64_t a, int64_t b, int64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool checked_mul(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}
