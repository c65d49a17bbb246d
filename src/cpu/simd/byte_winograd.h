/* Winograd's F(4, 3) on integers, at the points 0, +-1, +-2 and infinity, with its fractions multiplied out.
 *
 * A tile's values grow to at most 100 times a byte and the weights to 144 times, so both fit 16 bits. The products and
 * the last transform wrap, and give 576 times each sum modulo 2^32. Nine has an inverse there, which leaves 64 times.
 */
#pragma once

#include "cpu/simd/winograd.h"

#define TRANSFORM_SQUARE(type, line, from, to, ...)                                                                    \
    TRANSFORM_TILE(type, line(after, before), line(after, before), from, from, to, to, __VA_ARGS__)
#define INVERSE_OF_NINE 0x38e38e39u

/* The rows of 24 G, but for a factor of 4 in the last, which the output takes. */
INLINE void byte_weight_line(Halves *to, const Halves *g) {
    const Halves ends = g[0] + g[2], far = g[0] + g[2] * 4;
    to[0] = g[0] * 6, to[5] = g[2] * 6;
    to[1] = (ends + g[1]) * -4, to[2] = (ends - g[1]) * -4;
    to[3] = far + g[1] + g[1], to[4] = far - g[1] - g[1];
}

INLINE void byte_input_line(Halves *to, const Halves *d) {
    const Halves near_even = d[4] - d[2] * 4, near_odd = d[3] - d[1] * 4, far_even = d[4] - d[2], far_odd = d[3] - d[1];
    to[0] = far_even + (d[0] - d[2]) * 4, to[5] = d[5] - d[3] - far_odd * 4;
    to[1] = near_even + near_odd, to[2] = near_even - near_odd;
    to[3] = far_even + far_odd * 2, to[4] = far_even - far_odd * 2;
}

INLINE void byte_output_line(Bits *to, const Bits *m) {
    const Bits near_sum = m[1] + m[2], near_difference = m[1] - m[2], far_sum = m[3] + m[4];
    const Bits far_difference = (m[3] - m[4]) * 2;
    to[0] = m[0] + near_sum + far_sum, to[1] = near_difference + far_difference;
    to[2] = near_sum + far_sum * 4, to[3] = near_difference + (far_difference + m[5]) * 4;
}

OUTLINE void byte_winograd_weights(int32_t *to, ptrdiff_t step, const int8_t *taps, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        TRANSFORM_SQUARE(Halves, byte_weight_line, 3, 6,
                         widened_bytes(taps + 2 * ((y * 3 + x) * count + i), 0, 2 * LANES),
                         store(to + (y * 6 + x) * step + i, (Floats)value));
}

INLINE void transform_bytes(int32_t *to, ptrdiff_t step, const void *const *pixels, int64_t i, uint8_t flip,
                            int64_t n) {
    TRANSFORM_SQUARE(Halves, byte_input_line, 6, 6, widened_bytes((const char *)pixels[y * 6 + x] + i, flip, n),
                     store(to + (y * 6 + x) * step + i / 2, (Floats)value));
}

OUTLINE void byte_winograd_input(int32_t *to, ptrdiff_t step, const void *const *pixels, bool is_signed,
                                 int64_t channels) {
    int64_t i = 0;
    for (; i + 2 * LANES <= channels; i += 2 * LANES)
        transform_bytes(to, step, pixels, i, is_signed ? 0 : 0x80, 2 * LANES);
    if (i < channels)
        transform_bytes(to, step, pixels, i, is_signed ? 0 : 0x80, channels - i);
}

OUTLINE void byte_winograd_output(int32_t *out, ptrdiff_t line_step, const int32_t *from, ptrdiff_t step,
                                  const int32_t *start, int64_t channels) {
    for (int64_t i = 0; i < channels; i += LANES)
        TRANSFORM_SQUARE(Bits, byte_output_line, 6, 4, (Bits)load(from + (y * 6 + x) * step + i), {
            int32_t *at = out + y * line_step + x * MAX_PANEL + i;
            store(at, (Floats)((Bits)((Words)(value * INVERSE_OF_NINE) >> 6) + (Bits)load(start ? start + i : at)));
        });
}

static const ByteWinogradKernels byte_winograd = {byte_winograd_weights, byte_winograd_input, byte_winograd_output};
