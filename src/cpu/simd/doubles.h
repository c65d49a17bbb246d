/* A tile of a product of doubles: TILE_ROWS by two vectors, in registers. */
#pragma once

#include "cpu/simd/vector.h"

typedef double Doubles __attribute__((vector_size(4 * LANES)));

enum { DOUBLE_LANES = LANES / 2 };

INLINE Doubles multiply_add_doubles(double a, Doubles b, Doubles sum) {
#if FUSES && !defined(__arm__)
    Doubles result;
    UNROLLED
    for (int i = 0; i < DOUBLE_LANES; i++)
        result[i] = __builtin_fma(a, b[i], sum[i]);
    return result;
#else
    return a * b + sum;
#endif
}

OUTLINE void multiply_doubles(double *sums, const double *const rows[TILE_ROWS], ptrdiff_t step, const double *panel,
                              int64_t depth) {
    Doubles tile[TILE_ROWS][2] = {{{0}}};
    for (int64_t k = 0; k < depth; k++, panel += LANES) {
        Doubles low = (Doubles)load(panel), high = (Doubles)load(panel + DOUBLE_LANES);
        UNROLLED
        for (int r = 0; r < TILE_ROWS; r++) {
            tile[r][0] = multiply_add_doubles(rows[r][k * step], low, tile[r][0]);
            tile[r][1] = multiply_add_doubles(rows[r][k * step], high, tile[r][1]);
        }
    }
    UNROLLED
    for (int r = 0; r < TILE_ROWS; r++) {
        store(sums + r * LANES, (Floats)tile[r][0]);
        store(sums + r * LANES + DOUBLE_LANES, (Floats)tile[r][1]);
    }
}
