/* Quantised values in regions. Each kernel stands for several steps, and gives their bits. */
#pragma once

#include "cpu/simd/casts.h"

/* x / divisor, held to 2^20 either way. A division takes several times as long as correcting a product by its exact
 * remainder. The divisor must be a usual one. */
typedef struct Divisor {
    Floats value, reciprocal, limit;
} Divisor;

INLINE Divisor divisor_of(float value) {
    return (Divisor){splat(value), splat(1 / value), splat(value * 0x1p20f)};
}

INLINE Floats bounded_quotient(Floats x, const Divisor *by) {
    x = clamp(x, -by->limit, by->limit);
    if (!FUSES)
        return x / by->value;
    Floats guess = x * by->reciprocal;
    return multiply_add(multiply_add(-guess, by->value, x), by->reciprocal, guess);
}

DEFINE_MAP_IF(true, dequantize, Floats, 3, (to_floats((Words)x) - y) * z)

#define MAP_ROWS(expression)                                                                                           \
    for (int64_t r = 0; r < rows; r++) {                                                                               \
        const char *from = (const char *)in->data + r * in->row_step;                                                  \
        char *to = (char *)out->data + r * out->row_step;                                                              \
        const ptrdiff_t step = in->step;                                                                               \
        FOR_HOT_VECTORS(columns, Floats x = load_part(from + i * step, n);                                             \
                        store_part(to + i * 4, (Floats)(expression), n));                                              \
    }

static void quantize(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {
    const Quantizer *how = in[1].data;
    const Divisor divisor = divisor_of(how->scale);
    const Floats zero = splat(how->zero), low = splat(how->low), high = splat(how->high);
    MAP_ROWS(__builtin_convertvector(clamp(round_even(bounded_quotient(x, &divisor)) + zero, low, high), Words) &
             ~is_nan(x))
}

INLINE Words look_up_lanes(const uint8_t *table, Words codes) {
    if (LANES < MAX_LANES) {
        for (int lane = 0; lane < LANES; lane++)
            codes[lane] = table[codes[lane] & 0xff];
        return codes;
    }
    Floats quarters[4];
    UNROLLED
    for (int i = 0; i < 4; i++)
        quarters[i] = permute(load(table + i * sizeof codes), codes >> 2);
    Words odd = (Words)((Bits)codes << 25) >> 31, upper = (Words)((Bits)codes << 24) >> 31;
    Floats words = choose(upper, choose(odd, quarters[3], quarters[2]), choose(odd, quarters[1], quarters[0]));
    return (Words)words >> ((codes & 3) << 3) & 0xff;
}

static void look_up(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {
    const uint8_t *table = in[1].data;
    MAP_ROWS(look_up_lanes(table, (Words)x))
}
