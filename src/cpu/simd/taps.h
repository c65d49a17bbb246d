/* Windows that keep channels apart: depthwise convolution and pooling. */
#pragma once

#include "cpu/simd/functions.h"

INLINE Floats add_tap(const TapRun *run, TapFunction function, ptrdiff_t at, Floats weight, Floats sum, int64_t n) {
    if (function == TAPS_U8 || function == TAPS_I8) {
        Words x = load_bytes((const uint8_t *)run->in + at, function == TAPS_I8, n) - run->zero;
        return (Floats)add_pair_products((Words)sum, x, (Words)weight);
    }
    Floats x = load_part((const float *)run->in + at, n);
    return function == TAPS_WEIGHTED ? multiply_add(x, weight, sum) : function == TAPS_SUM ? sum + x : maximum(x, sum);
}

/* `pixels` by `vectors` sums in registers, each of `n` channels. */
INLINE void tap_tile(const TapRun *run, TapFunction function, int64_t pixel, int64_t channel, int pixels, int vectors,
                     int64_t n) {
    const bool weighted = function != TAPS_SUM && function != TAPS_MAX;
    Floats sums[8];
    UNROLLED
    for (int s = 0; s < pixels * vectors; s++)
        sums[s] = function == TAPS_MAX ? splat(-INFINITY)
                  : run->start         ? load_part((const float *)run->start + channel + s % vectors * LANES, n)
                                       : splat(0);
    for (int64_t tap = 0; tap < run->taps; tap++) {
        ptrdiff_t first = run->in_offsets[tap] + pixel * run->in_step + channel;
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            Floats weight = {0};
            if (weighted)
                weight = load_part((const float *)run->weights + run->weight_offsets[tap] + channel + v * LANES, n);
            UNROLLED
            for (int p = 0; p < pixels; p++)
                sums[p * vectors + v] =
                    add_tap(run, function, first + p * run->in_step + v * LANES, weight, sums[p * vectors + v], n);
        }
    }
    UNROLLED
    for (int s = 0; s < pixels * vectors; s++) {
        ptrdiff_t at = (pixel + s / vectors) * run->out_step + channel + s % vectors * LANES;
        Floats sum = function == TAPS_SUM ? sums[s] / run->divisor : sums[s];
        store_part((float *)run->out + at, function <= TAPS_SUM ? finish_lanes(&run->finish, sum, at, n) : sum, n);
    }
}

INLINE void tap_pixels(const TapRun *run, TapFunction function, int64_t pixel, int pixels, int vectors) {
    int64_t channel = 0;
    for (; channel + vectors * LANES <= run->channels; channel += vectors * LANES)
        tap_tile(run, function, pixel, channel, pixels, vectors, LANES);
    for (; channel < run->channels; channel += LANES)
        tap_tile(run, function, pixel, channel, pixels, 1, min_i64(LANES, run->channels - channel));
}

/* On a copy of the run, which the stores are then known not to change. */
#define DEFINE_TAPS(name, function)                                                                                    \
    static void name(const TapRun *shared) {                                                                           \
        const TapRun run = *shared;                                                                                    \
        int64_t pixel = 0;                                                                                             \
        for (; pixel + 4 <= run.pixels; pixel += 4)                                                                    \
            tap_pixels(&run, function, pixel, 4, 2);                                                                   \
        for (; pixel < run.pixels; pixel++)                                                                            \
            tap_pixels(&run, function, pixel, 1, 4);                                                                   \
    }

DEFINE_TAPS(taps_weighted, TAPS_WEIGHTED)
DEFINE_TAPS(taps_sum, TAPS_SUM)
DEFINE_TAPS(taps_max, TAPS_MAX)
DEFINE_TAPS(taps_u8, TAPS_U8)
DEFINE_TAPS(taps_i8, TAPS_I8)

static void (*const tap_kernels[TAP_FUNCTION_COUNT])(const TapRun *run) = {taps_weighted, taps_sum, taps_max, taps_u8,
                                                                           taps_i8};
