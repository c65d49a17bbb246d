/* Winograd's transforms, on a vector of channels at a time. F(2, 3) interpolates at 0, 1, -1 and infinity. F(4, 3) does
 * so at 0, +-NEAR, +-FAR and infinity, which round several times less than the customary 1 and 2. */
#pragma once

#include "cpu/simd/vector.h"

#define NEAR 0.625f
#define FAR 1.5f
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* Transforms one row or column of a tile. */
typedef void LineTransform(Floats *to, const Floats *from, int size);

INLINE Floats plus_times(Floats x, float factor, Floats y) {
    return multiply_add(splat(factor), y, x);
}

INLINE void weight_line(Floats *to, const Floats *g, int size) {
    to[0] = g[0] * (size == 2 ? 1 : 1 / (NEAR2 * FAR2));
    to[size + 1] = g[2];
    UNROLLED
    for (int i = 1; i < size; i += 2) {
        float point = size == 2 ? 1 : i == 1 ? NEAR : FAR, square = point * point;
        float scale = size == 2 ? 0.5f : 0.5f / (square * (2 * square - NEAR2 - FAR2));
        Floats even = plus_times(g[0], square, g[2]);
        to[i] = plus_times(even, point, g[1]) * scale;
        to[i + 1] = plus_times(even, -point, g[1]) * scale;
    }
}

/* Undoes weight_line, to within rounding. */
INLINE void tap_line(Floats *g, const Floats *from, int size) {
    g[0] = from[0] * (size == 2 ? 1 : NEAR2 * FAR2);
    g[1] = (from[1] - from[2]) * (size == 2 ? 1 : NEAR * (NEAR2 - FAR2));
    g[2] = from[size + 1];
}

INLINE void input_line(Floats *to, const Floats *d, int size) {
    if (size == 2) {
        to[0] = d[0] - d[2], to[1] = d[1] + d[2], to[2] = d[2] - d[1], to[3] = d[3] - d[1];
        return;
    }
    Floats near_even = plus_times(d[4], -FAR2, d[2]), near_odd = plus_times(d[3], -FAR2, d[1]);
    Floats far_even = plus_times(d[4], -NEAR2, d[2]), far_odd = plus_times(d[3], -NEAR2, d[1]);
    to[0] = plus_times(plus_times(d[4], -(NEAR2 + FAR2), d[2]), NEAR2 * FAR2, d[0]);
    to[1] = plus_times(near_even, NEAR, near_odd), to[2] = plus_times(near_even, -NEAR, near_odd);
    to[3] = plus_times(far_even, FAR, far_odd), to[4] = plus_times(far_even, -FAR, far_odd);
    to[5] = plus_times(plus_times(d[5], -(NEAR2 + FAR2), d[3]), NEAR2 * FAR2, d[1]);
}

INLINE void output_line(Floats *to, const Floats *m, int size) {
    Floats near_sum = m[1] + m[2], near_difference = m[1] - m[2];
    if (size == 2) {
        to[0] = m[0] + near_sum, to[1] = near_difference + m[3];
        return;
    }
    Floats far_sum = m[3] + m[4], far_difference = m[3] - m[4];
    to[0] = m[0] + near_sum + far_sum;
    to[1] = plus_times(near_difference * NEAR, FAR, far_difference);
    to[2] = plus_times(near_sum * NEAR2, FAR2, far_sum);
    to[3] = plus_times(plus_times(m[5], NEAR2 * NEAR, near_difference), FAR2 * FAR, far_difference);
}

/* Transforms the columns and then the rows of a square. `line` makes `after` from `before`, `read` is element (y, x),
 * and `write` stores `value` there. */
#define TRANSFORM_SQUARE_OF(type, line, from_side, to_side, read, ...)                                                 \
    do {                                                                                                               \
        type halfway[6][6], column[6], after[6];                                                                       \
        for (int x = 0; x < (from_side); x++) {                                                                        \
            const type *before = column;                                                                               \
            UNROLLED for (int y = 0; y < (from_side); y++) column[y] = (read);                                         \
            line;                                                                                                      \
            UNROLLED for (int y = 0; y < (to_side); y++) halfway[y][x] = after[y];                                     \
        }                                                                                                              \
        for (int y = 0; y < (to_side); y++) {                                                                          \
            const type *before = halfway[y];                                                                           \
            line;                                                                                                      \
            UNROLLED for (int x = 0; x < (to_side); x++) {                                                             \
                type value = after[x];                                                                                 \
                __VA_ARGS__;                                                                                           \
            }                                                                                                          \
        }                                                                                                              \
    } while (0)
#define TRANSFORM_SQUARE(line, ...) TRANSFORM_SQUARE_OF(Floats, line(after, before, size), __VA_ARGS__)

INLINE void store_pixel(float *out, ptrdiff_t offset, int64_t channel, Floats value, const Finish *finish, int64_t n) {
    if (offset >= 0)
        store_part(out + offset + channel, finish_lanes(finish, value, offset + channel, n), n);
}

/* A transform mixes a tile's pixels, so a NaN or an infinity in one would spoil results whose window does not hold it.
 */
OUTLINE void winograd_direct(float *out, const ptrdiff_t *offsets, const void *const *pixels, const float *weights,
                             bool are_taps, int64_t depth, const float *bias, const Finish *finish, int64_t channels,
                             int size) {
    const int side = size + 2;
    const int64_t width = round_up(channels, LANES);
    FOR_VECTORS(channels, {
        Floats sums[16] = {{0}}, taps[3][3];
        for (int64_t k = 0; k < depth; k++) {
            if (!FEW_LOOPS && are_taps)
                for (int tap = 0; tap < 9; tap++)
                    taps[tap / 3][tap % 3] = load(weights + (k * 9 + tap) * width + i);
            else
                TRANSFORM_SQUARE(tap_line, side, 3, load(weights + ((y * side + x) * depth + k) * width + i),
                                 taps[y][x] = value);
            for (int at = 0; at < size * size; at++)
                for (int tap = 0; tap < 9; tap++)
                    sums[at] = plus_times(
                        sums[at], ((const float *)pixels[(at / size + tap / 3) * side + at % size + tap % 3])[k],
                        taps[tap / 3][tap % 3]);
        }
        for (int at = 0; at < size * size; at++)
            store_pixel(out, offsets[at], i, sums[at] + (bias ? load_part(bias + i, n) : splat(0)), finish, n);
    });
}

#define DEFINE_WINOGRAD(tile_size)                                                                                     \
    static void winograd_weights_##tile_size(float *to, ptrdiff_t step, const float *taps, int64_t count) {            \
        const int size = tile_size, side = size + 2;                                                                   \
        for (int64_t i = 0; i < count; i += LANES)                                                                     \
            TRANSFORM_SQUARE(weight_line, 3, side, load(taps + (y * 3 + x) * count + i),                               \
                             store(to + (y * side + x) * step + i, value));                                            \
    }                                                                                                                  \
    static void winograd_input_##tile_size(float *to, ptrdiff_t step, const void *const *pixels, int64_t channels) {   \
        const int size = tile_size, side = size + 2;                                                                   \
        FOR_HOT_VECTORS(channels, TRANSFORM_SQUARE(input_line, side, side,                                             \
                                                   load_part((const float *)pixels[y * side + x] + i, n),              \
                                                   store_part(to + (y * side + x) * step + i, value, n)));             \
    }                                                                                                                  \
    static bool winograd_output_##tile_size(float *out, const ptrdiff_t *offsets, const float *from, ptrdiff_t step,   \
                                            const float *bias, const Finish *shared, int64_t channels) {               \
        const int size = tile_size, side = size + 2;                                                                   \
        const Finish finish = *shared;                                                                                 \
        Floats poison = splat(0); /* stays 0 unless it meets a sum that is not finite */                               \
        FOR_HOT_VECTORS(channels, {                                                                                    \
            Floats start = bias ? load_part(bias + i, n) : splat(0), all = splat(0);                                   \
            TRANSFORM_SQUARE(output_line, side, size, load_part(from + (y * side + x) * step + i, n),                  \
                             (all += value, store_pixel(out, offsets[y * size + x], i, value + start, &finish, n)));   \
            poison += all * 0;                                                                                         \
        });                                                                                                            \
        return !any(poison != 0);                                                                                      \
    }                                                                                                                  \
    static void winograd_direct_##tile_size(float *out, const ptrdiff_t *offsets, const void *const *pixels,           \
                                            const float *weights, bool are_taps, int64_t depth, const float *bias,     \
                                            const Finish *finish, int64_t channels) {                                  \
        winograd_direct(out, offsets, pixels, weights, are_taps, depth, bias, finish, channels, tile_size);            \
    }

DEFINE_WINOGRAD(2)
DEFINE_WINOGRAD(4)

static const WinogradKernels winograd_kernels[] = {
    {2, winograd_weights_2, winograd_input_2, winograd_output_2, winograd_direct_2},
    {4, winograd_weights_4, winograd_input_4, winograd_output_4, winograd_direct_4}};
