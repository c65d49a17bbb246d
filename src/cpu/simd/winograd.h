/* WinogradKernels. */
#pragma once

#include "cpu/simd/winograd_lines.h"

/* Transforms the columns of a tile and then its rows: `down` and `across` make `after` from `before`. `read` is element
 * (y, x), and the last statement stores `value` there. */
#define TRANSFORM_TILE(type, down, across, from_rows, from_columns, to_rows, to_columns, read, ...)                    \
    do {                                                                                                               \
        type halfway[MAX_TILE_SIDE][MAX_TILE_SIDE], column[MAX_TILE_SIDE], after[MAX_TILE_SIDE];                       \
        for (int x = 0; x < (from_columns); x++) {                                                                     \
            const type *before = column;                                                                               \
            UNROLLED for (int y = 0; y < (from_rows); y++) column[y] = (read);                                         \
            down;                                                                                                      \
            UNROLLED for (int y = 0; y < (to_rows); y++) halfway[y][x] = after[y];                                     \
        }                                                                                                              \
        for (int y = 0; y < (to_rows); y++) {                                                                          \
            const type *before = halfway[y];                                                                           \
            across;                                                                                                    \
            UNROLLED for (int x = 0; x < (to_columns); x++) {                                                          \
                type value = after[x];                                                                                 \
                __VA_ARGS__;                                                                                           \
            }                                                                                                          \
        }                                                                                                              \
    } while (0)

/* The same for floats, by the kinds `rows` and `columns`. `from` and `to` are fields of their axes. */
#define TRANSFORM(line, from, to, ...)                                                                                 \
    TRANSFORM_TILE(Floats, line(after, before, rows), line(after, before, columns), line_axes[rows].from,              \
                   line_axes[columns].from, line_axes[rows].to, line_axes[columns].to, __VA_ARGS__)

/* Of element (y, x), among those that the field counts. */
#define AT(field) (y * line_axes[columns].field + x)

INLINE void store_pixel(float *out, ptrdiff_t offset, int64_t channel, Floats value, const Finish *finish, int64_t n) {
    if (offset >= 0)
        store_part(out + offset + channel, finish_lanes(finish, value, offset + channel, n), n);
}

typedef void TapRecovery(Floats *taps, const float *weights, ptrdiff_t step);

/* A transform mixes a tile's pixels, so a NaN or an infinity in one would spoil results whose window does not hold it.
 */
OUTLINE void winograd_direct(float *out, const ptrdiff_t *offsets, const void *const *pixels, const float *weights,
                             bool are_taps, int64_t depth, const float *bias, const Finish *finish, int64_t channels,
                             LineKind rows, LineKind columns, TapRecovery *recover) {
    const WinogradAxis down = line_axes[rows], across = line_axes[columns];
    const int64_t width = round_up(channels, LANES), count = down.taps * across.taps;
    FOR_VECTORS(channels, {
        Floats sums[16] = {{0}}, taps[MAX_TILE_TAPS];
        for (int64_t k = 0; k < depth; k++) {
            for (int tap = 0; !FEW_LOOPS && are_taps && tap < count; tap++)
                taps[tap] = load(weights + (k * count + tap) * width + i);
            if (FEW_LOOPS || !are_taps)
                recover(taps, weights + k * width + i, (ptrdiff_t)(depth * width));
            for (int at = 0; at < down.size * across.size; at++) {
                const void *const *corner =
                    pixels + at / across.size * down.stride * across.side + at % across.size * across.stride;
                for (int y = 0; y < down.taps; y++)
                    for (int x = 0; x < across.taps; x++)
                        sums[at] = plus_times(sums[at], ((const float *)corner[y * across.side + x])[k],
                                              taps[y * across.taps + x]);
            }
        }
        for (int at = 0; at < down.size * across.size; at++)
            store_pixel(out, offsets[at], i, sums[at] + (bias ? load_part(bias + i, n) : splat(0)), finish, n);
    });
}

INLINE Floats load_fetching(const float *from, ptrdiff_t ahead, int64_t n) {
    if (ROOMY)
        fetch(from, ahead);
    return load_part(from, n);
}

INLINE void transform_input(float *to, ptrdiff_t step, const void *const *pixels, ptrdiff_t ahead, int64_t channels,
                            LineKind rows, LineKind columns) {
    FOR_HOT_VECTORS(channels,
                    TRANSFORM(input_line, side, side, load_fetching((const float *)pixels[AT(side)] + i, ahead, n),
                              store_part(to + AT(side) * step + i, value, n)));
}

INLINE bool transform_output(float *out, const ptrdiff_t *offsets, const float *from, ptrdiff_t step, const float *bias,
                             Finish finish, int64_t channels, LineKind rows, LineKind columns) {
    Floats poison = splat(0); /* stays 0 unless it meets a sum that is not finite */
    FOR_HOT_VECTORS(channels, {
        Floats start = bias ? load_part(bias + i, n) : splat(0), all = splat(0);
        TRANSFORM(output_line, side, size, load_part(from + AT(side) * step + i, n),
                  (all += value, store_pixel(out, offsets[AT(size)], i, value + start, &finish, n)));
        poison += all * 0;
    });
    return !any(poison != 0);
}

#define DEFINE_WINOGRAD(name, down, across)                                                                            \
    static void winograd_weights_##name(float *to, ptrdiff_t step, const float *from, int64_t count) {                 \
        const LineKind rows = down, columns = across;                                                                  \
        for (int64_t i = 0; i < count; i += LANES)                                                                     \
            TRANSFORM(weight_line, taps, forms, load(from + AT(taps) * count + i),                                     \
                      store(to + AT(forms) * step + i, value));                                                        \
    }                                                                                                                  \
    static void winograd_taps_##name(Floats *to, const float *from, ptrdiff_t step) {                                  \
        const LineKind rows = down, columns = across;                                                                  \
        TRANSFORM(tap_line, forms, taps, load(from + AT(forms) * step), to[AT(taps)] = value);                         \
    }                                                                                                                  \
    static void winograd_input_##name(float *to, ptrdiff_t step, const void *const *pixels, ptrdiff_t ahead,           \
                                      int64_t channels) {                                                              \
        transform_input(to, step, pixels, ahead, channels, down, across);                                              \
    }                                                                                                                  \
    static bool winograd_output_##name(float *out, const ptrdiff_t *offsets, const float *from, ptrdiff_t step,        \
                                       const float *bias, const Finish *finish, int64_t channels) {                    \
        return transform_output(out, offsets, from, step, bias, *finish, channels, down, across);                      \
    }                                                                                                                  \
    static void winograd_direct_##name(float *out, const ptrdiff_t *offsets, const void *const *pixels,                \
                                       const float *weights, bool are_taps, int64_t depth, const float *bias,          \
                                       const Finish *finish, int64_t channels) {                                       \
        winograd_direct(out, offsets, pixels, weights, are_taps, depth, bias, finish, channels, down, across,          \
                        winograd_taps_##name);                                                                         \
    }
#define LIST_WINOGRAD(name, down, across)                                                                              \
    {"winograd_" #name,       {AXIS_OF_##down, AXIS_OF_##across},                                                      \
     winograd_weights_##name, winograd_input_##name,                                                                   \
     winograd_output_##name,  winograd_direct_##name},

#define USUAL_WINOGRADS(X) X(2x2, THREE_BY_2, THREE_BY_2) X(4x4, THREE_BY_4, THREE_BY_4)
#if ROOMY
#define EACH_WINOGRAD(X)                                                                                               \
    USUAL_WINOGRADS(X)                                                                                                 \
    X(strided, THREE_STRIDED, THREE_STRIDED)                                                                           \
    X(5_by_5, FIVE_BY_2, FIVE_BY_2)                                                                                    \
    X(1_by_3, ONE_TAP, THREE_BY_4)                                                                                     \
    X(3_by_1, THREE_BY_4, ONE_TAP)                                                                                     \
    X(1_by_5, ONE_TAP, FIVE_BY_2)                                                                                      \
    X(1_by_7, ONE_TAP, SEVEN_BY_2)                                                                                     \
    X(7_by_1, SEVEN_BY_2, ONE_TAP)
#else
#define EACH_WINOGRAD USUAL_WINOGRADS
#endif

EACH_WINOGRAD(DEFINE_WINOGRAD)

static const WinogradKernels winograd_kernels[] = {EACH_WINOGRAD(LIST_WINOGRAD){0}};
