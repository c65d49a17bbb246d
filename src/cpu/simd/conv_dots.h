/* Windows with so few results that they would leave most lanes empty: the lanes take the input's channels instead. */
#pragma once

#include "cpu/simd/vector.h"

enum { DOT_PIXELS = 4, DOT_RESULTS = COMPACT ? 1 : 3 };

#define FOR_DOTS(...)                                                                                                  \
    UNROLLED for (int p = 0; p < pixels; p++) UNROLLED for (int r = 0; r < results; r++) {                             \
        __VA_ARGS__;                                                                                                   \
    }

INLINE void dot_tile(const TapRun *run, int64_t pixel, int pixels, int64_t result, int results) {
    const int64_t depth = run->depth;
    const ptrdiff_t in_step = run->in_step;
    Floats sums[DOT_PIXELS][DOT_RESULTS];
    FOR_DOTS(sums[p][r] = splat(0))
    for (int64_t tap = 0; tap < run->taps; tap++) {
        const float *in = (const float *)run->in + run->in_offsets[tap] + pixel * in_step;
        const float *weights = (const float *)run->weights + (run->weight_offsets[tap] + result) * depth;
        FOR_HOT_VECTORS(depth, FOR_DOTS(sums[p][r] = multiply_add(load_part(in + p * in_step + i, n),
                                                                  load_part(weights + r * depth + i, n), sums[p][r])));
    }
    FOR_DOTS({
        ptrdiff_t at = (pixel + p) * run->out_step + result + r;
        float sum = lane_sum(sums[p][r]) + (run->start ? ((const float *)run->start)[result + r] : 0);
        ((float *)run->out)[at] = finish_lanes(&run->finish, splat(sum), at, 1)[0];
    })
}

INLINE void dot_results(const TapRun *run, int64_t result, int results) {
    int64_t pixel = 0;
    for (; pixel + DOT_PIXELS <= run->pixels; pixel += DOT_PIXELS)
        dot_tile(run, pixel, DOT_PIXELS, result, results);
    for (; pixel < run->pixels; pixel++)
        dot_tile(run, pixel, 1, result, results);
}

static void taps_dots(const TapRun *run) {
    int64_t result = 0;
    for (; DOT_RESULTS > 1 && result + DOT_RESULTS <= run->channels; result += DOT_RESULTS)
        dot_results(run, result, DOT_RESULTS);
    for (; result < run->channels; result++)
        dot_results(run, result, 1);
}
