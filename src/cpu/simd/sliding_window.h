/* Windows that keep channels apart, or nearly: depthwise convolution, narrow groups and pooling. */
#pragma once

#include "cpu/simd/conv_dots.h"
#include "cpu/simd/functions.h"

enum { TAP_PIXELS = 4, TAP_VECTORS = 2, SLIDE = 3 };

/* `pixels` by `vectors` sums in registers, each of `n` channels. */
typedef struct TapTile {
    TapFunction function;
    int pixels, vectors;
    int64_t n;
} TapTile;

#define FOR_PIXELS(...)                                                                                                \
    UNROLLED for (int p = 0; p < tile.pixels; p++) {                                                                   \
        __VA_ARGS__;                                                                                                   \
    }
#define FOR_CHANNELS(...)                                                                                              \
    UNROLLED for (int v = 0; v < tile.vectors; v++) {                                                                  \
        __VA_ARGS__;                                                                                                   \
    }

INLINE bool is_on_bytes(TapFunction function) {
    return function == TAPS_U8 || function == TAPS_I8;
}

INLINE Floats tap_input(const TapRun *run, TapTile tile, ptrdiff_t at) {
    if (is_on_bytes(tile.function))
        return (Floats)load_bytes((const uint8_t *)run->in + at, tile.function == TAPS_I8, tile.n);
    return load_part((const float *)run->in + at, tile.n);
}

INLINE Floats tap_weight(const TapRun *run, TapTile tile, int64_t tap, int64_t channel) {
    if (tile.function >= TAPS_SUM && tile.function <= TAPS_MAX_I8)
        return splat(0);
    return load_part((const float *)run->weights + run->weight_offsets[tap] + channel, tile.n);
}

INLINE Floats greater_bytes(Floats a, Floats b, bool is_signed) {
    typedef int8_t Signed __attribute__((vector_size(sizeof a)));
    typedef uint8_t Unsigned __attribute__((vector_size(sizeof a)));
    Words wins = is_signed ? (Words)((Signed)a > (Signed)b) : (Words)((Unsigned)a > (Unsigned)b);
    return (Floats)((wins & (Words)a) | (~wins & (Words)b));
}

INLINE Floats add_tap(TapFunction function, Floats x, Floats weight, Floats sum) {
    if (function == TAPS_MAX_U8 || function == TAPS_MAX_I8)
        return greater_bytes(x, sum, function == TAPS_MAX_I8);
    if (is_on_bytes(function))
        return (Floats)add_pair_products((Words)sum, (Words)x, (Words)weight);
    return function == TAPS_SUM ? sum + x : function == TAPS_MAX ? maximum(x, sum) : multiply_add(x, weight, sum);
}

/* Taps that are a pixel apart share their loads. */
INLINE bool slides(const TapRun *run, TapTile tile, int64_t tap) {
    return tile.pixels > 1 && tile.vectors > 1 && (tile.function == TAPS_WEIGHTED || is_on_bytes(tile.function)) &&
           tap + SLIDE <= run->taps && run->in_offsets[tap + 1] - run->in_offsets[tap] == run->in_step &&
           run->in_offsets[tap + 2] - run->in_offsets[tap + 1] == run->in_step;
}

INLINE void add_taps(const TapRun *run, TapTile tile, int64_t tap, int count, ptrdiff_t first, int64_t channel,
                     Floats sums[TAP_PIXELS]) {
    Floats weights[SLIDE];
    UNROLLED
    for (int k = 0; k < count; k++)
        weights[k] = tap_weight(run, tile, tap + k, channel);
    UNROLLED
    for (int i = 0; i < tile.pixels + count - 1; i++) {
        Floats x = tap_input(run, tile, first + i * run->in_step + channel);
        FOR_PIXELS(if (i >= p && i - p < count) sums[p] = add_tap(tile.function, x, weights[i - p], sums[p]))
    }
}

/* Each lane takes the channels of its group in turn. Their weights are `weight_step` apart. */
INLINE void add_group_tap(const TapRun *run, TapTile tile, int64_t tap, ptrdiff_t first, int64_t channel,
                          Floats sums[TAP_PIXELS]) {
    Floats x[TAP_PIXELS];
    Words source = lane_numbers() >> run->spread & -run->group;
    const float *in = (const float *)run->in + first + (channel >> run->spread);
    FOR_PIXELS(x[p] = load_part(in + p * run->in_step, tile.n >> run->spread))
    for (int32_t k = 0; k < run->group; k++, source += 1) {
        Floats weight = tap_weight(run, tile, tap, channel + k * run->weight_step);
        FOR_PIXELS(sums[p] = multiply_add(permute(x[p], source), weight, sums[p]))
    }
}

INLINE void tap_tile(const TapRun *run, TapTile tile, int64_t pixel, int64_t channel, const Floats starts[]) {
    Floats sums[TAP_VECTORS][TAP_PIXELS];
    FOR_CHANNELS(FOR_PIXELS(sums[v][p] = starts[v]))
    for (int64_t tap = 0; tap < run->taps; tap++) {
        ptrdiff_t first = run->in_offsets[tap] + pixel * run->in_step;
        if (tile.function == TAPS_GROUPED) {
            FOR_CHANNELS(add_group_tap(run, tile, tap, first, channel + v * LANES, sums[v]))
        } else if (slides(run, tile, tap)) {
            FOR_CHANNELS(add_taps(run, tile, tap, SLIDE, first, channel + v * LANES, sums[v]))
            tap += SLIDE - 1;
        } else {
            FOR_CHANNELS(add_taps(run, tile, tap, 1, first, channel + v * LANES, sums[v]))
        }
    }
    const ptrdiff_t at = pixel * run->out_step + channel;
    const Finish *finish = &run->finish;
    if (tile.function == TAPS_SUM && run->divisor != 1)
        FOR_CHANNELS(FOR_PIXELS(sums[v][p] /= run->divisor))
    if (tile.function <= TAPS_SUM && finish->addend)
        FOR_CHANNELS(FOR_PIXELS(sums[v][p] += load_part(finish->addend + at + p * run->out_step + v * LANES, tile.n)))
    if (tile.function <= TAPS_SUM && finish->clamps)
        FOR_CHANNELS(FOR_PIXELS(sums[v][p] = clamp(sums[v][p], splat(finish->low), splat(finish->high))))
    FOR_PIXELS(FOR_CHANNELS(store_part((float *)run->out + at + p * run->out_step + v * LANES, sums[v][p], tile.n)))
}

/* Bytes are multiplied as they are, so their sums start short by the zero point times the weights. */
INLINE Floats tap_start(const TapRun *run, TapTile tile, int64_t channel) {
    if (tile.function == TAPS_MAX)
        return splat(-INFINITY);
    if (tile.function == TAPS_MAX_I8)
        return (Floats)splat_word(~0x7f7f7f7f);
    Floats start = run->start ? load_part((const float *)run->start + channel, tile.n) : splat(0);
    for (int64_t tap = 0; is_on_bytes(tile.function) && tap < run->taps; tap++)
        start = add_tap(tile.function, (Floats)splat_word(-run->zero), tap_weight(run, tile, tap, channel), start);
    return start;
}

INLINE void tap_channels(const TapRun *run, TapFunction function, int64_t pixel, int64_t channel, int vectors,
                         int64_t n) {
    const TapTile tile = {function, TAP_PIXELS, vectors, n}, single = {function, 1, vectors, n};
    Floats starts[TAP_VECTORS];
    FOR_CHANNELS(starts[v] = tap_start(run, tile, channel + v * LANES))
    for (; pixel + TAP_PIXELS <= run->pixels; pixel += TAP_PIXELS)
        tap_tile(run, tile, pixel, channel, starts);
    for (; pixel < run->pixels; pixel++)
        tap_tile(run, single, pixel, channel, starts);
}

/* Floats go a few pixels at a time, so that a large image is read nearly in order. Bytes are a quarter of the size, and
 * cost more to start. */
INLINE void tap_run(TapRun run, TapFunction function) {
    const bool in_pairs = ROOMY || (!COMPACT && (function == TAPS_WEIGHTED || is_on_bytes(function)));
    for (int64_t first = 0, end = run.pixels; first < end; first = run.pixels) {
        run.pixels = is_on_bytes(function) ? end : min_i64(end, first + 2 * TAP_PIXELS);
        int64_t channel = 0;
        for (; in_pairs && channel + TAP_VECTORS * LANES <= run.channels; channel += TAP_VECTORS * LANES)
            tap_channels(&run, function, first, channel, TAP_VECTORS, LANES);
        for (; channel < run.channels; channel += LANES)
            tap_channels(&run, function, first, channel, 1, min_i64(LANES, run.channels - channel));
    }
}

/* On a copy of the run, which the stores are then known not to change. */
#define DEFINE_TAPS(name, function)                                                                                    \
    static void name(const TapRun *run) {                                                                              \
        tap_run(*run, function);                                                                                       \
    }

DEFINE_TAPS(taps_weighted, TAPS_WEIGHTED)
DEFINE_TAPS(taps_grouped, TAPS_GROUPED)
DEFINE_TAPS(taps_sum, TAPS_SUM)
DEFINE_TAPS(taps_max, TAPS_MAX)
DEFINE_TAPS(taps_max_u8, TAPS_MAX_U8)
DEFINE_TAPS(taps_max_i8, TAPS_MAX_I8)
DEFINE_TAPS(taps_u8, TAPS_U8)
DEFINE_TAPS(taps_i8, TAPS_I8)

static void (*const tap_kernels[TAP_FUNCTION_COUNT])(const TapRun *run) = {
    taps_weighted, taps_grouped, taps_sum, taps_max, taps_max_u8, taps_max_i8, taps_u8, taps_i8, taps_dots};
