/* Reductions of dense rows of floats. */
#pragma once

#include "cpu/simd/functions.h"

typedef Floats Fold(Floats x, Floats so_far);

INLINE Floats fold_sum(Floats x, Floats so_far) {
    return x + so_far;
}

INLINE Floats fold_square(Floats x, Floats so_far) {
    return multiply_add(x, x, so_far);
}

INLINE Floats fold_row(const float *row, int64_t count, float identity, Fold *fold, Fold *join) {
    Floats parts[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
    for (; count >= 4 * LANES; count -= 4 * LANES, row += 4 * LANES) {
        UNROLLED
        for (int v = 0; v < 4; v++)
            parts[v] = fold(load(row + v * LANES), parts[v]);
    }
    FOR_VECTORS(count, parts[0] = fold(choose(first_lanes(n), load_part(row + i, n), splat(identity)), parts[0]));
    return join(join(parts[0], parts[1]), join(parts[2], parts[3]));
}

/* The join of all lanes, in the first. */
INLINE float join_lanes(Floats x, Fold *join) {
    UNROLLED
    for (int round = 0; round < __builtin_ctz(LANES); round++)
        x = join(x, permute(x, lane_numbers() ^ 1 << round));
    return x[0];
}

/* In stretches, so that the error does not grow with the row. */
INLINE double sum_row(const float *row, int64_t count, Fold *fold) {
    enum { STRETCH = 4096 };
    double sum = 0;
    for (int64_t i = 0; i < count; i += STRETCH)
        sum += lane_sum(fold_row(row + i, min_i64(STRETCH, count - i), 0, fold, fold_sum));
    return sum;
}

#define DEFINE_REDUCTION(name, expression)                                                                             \
    static void name(const Plane *out, const Plane *in, int64_t rows, int64_t count) {                                 \
        for (int64_t r = 0; r < rows; r++) {                                                                           \
            const float *row = (const float *)((char *)in->data + r * in->row_step);                                   \
            Floats result = splat((float)(expression));                                                                \
            for (int lane = 0; lane < MAX_LANES; lane += LANES)                                                        \
                store((float *)((char *)out->data + r * out->row_step) + lane, result);                                \
        }                                                                                                              \
    }

DEFINE_REDUCTION(reduce_sum, sum_row(row, count, fold_sum))
DEFINE_REDUCTION(reduce_mean, sum_row(row, count, fold_sum) / (double)count)
DEFINE_REDUCTION(reduce_mean_square, sum_row(row, count, fold_square) / (double)count)
DEFINE_REDUCTION(reduce_min, join_lanes(fold_row(row, count, INFINITY, minimum, minimum), minimum))
DEFINE_REDUCTION(reduce_max, join_lanes(fold_row(row, count, -INFINITY, maximum, maximum), maximum))

static PlaneKernel *const reductions[REDUCE_FUNCTION_COUNT] = {[REDUCE_SUM] = reduce_sum,
                                                               [REDUCE_MEAN] = reduce_mean,
                                                               [REDUCE_MEAN_SQUARE] = reduce_mean_square,
                                                               [REDUCE_MIN] = reduce_min,
                                                               [REDUCE_MAX] = reduce_max};
