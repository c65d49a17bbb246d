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

enum { BYTE_VECTORS = 4 }; /* whose bytes fill one */

#define ROW_OF(plane) ((char *)(plane).data + r * (plane).row_step)

/* Stores `codes`, an expression of the row `r`, the column `i` and the count `n`, as bytes within the bounds. */
#define STORE_CODES(codes)                                                                                             \
    for (int64_t r = 0; r < rows; r++) {                                                                               \
        char *to = ROW_OF(*out);                                                                                       \
        int64_t i = 0;                                                                                                 \
        for (const int64_t n = LANES; ROOMY && i + BYTE_VECTORS * n <= columns;) {                                     \
            Words results[BYTE_VECTORS];                                                                               \
            UNROLLED for (int v = 0; v < BYTE_VECTORS; v++, i += n) results[v] = (codes);                              \
            store_clamped_bytes(to + i - BYTE_VECTORS * n, results, how.low, how.high);                                \
        }                                                                                                              \
        for (; i < columns; i += LANES) {                                                                              \
            const int64_t n = min_i64(LANES, columns - i);                                                             \
            store_bytes(to + i, least(most(codes, splat_word(how.low)), splat_word(how.high)), n);                     \
        }                                                                                                              \
    }

/* Of a number, and not yet held to the bounds. */
INLINE Words codes_of(Floats x, const Divisor *divisor, int32_t zero) {
    return (Words)((Bits)(bounded_quotient(x, divisor) + ROUNDER) + ((Bits)splat_word(zero) - (Bits)splat(ROUNDER)));
}

INLINE Words codes_or_zero(Floats x, const Divisor *divisor, int32_t zero) {
    return codes_of(x, divisor, zero) & ~is_nan(x);
}

static void quantize(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {
    const Quantizer how = *(const Quantizer *)in[1].data;
    const Divisor divisor = divisor_of(how.scale);
    const Plane from = in[0];
    STORE_CODES(codes_or_zero(load_part(ROW_OF(from) + i * from.step, n), &divisor, how.zero))
}

INLINE Floats decoded(const char *codes, const Scaling *coding, bool is_signed, int64_t n) {
    return (to_floats(load_bytes(codes, is_signed, n)) - coding->zero) * coding->scale;
}

INLINE void add_codes_of(const Plane *out, const Plane *in, int64_t rows, int64_t columns, bool is_signed) {
    const CodedSum sum = *(const CodedSum *)in[2].data;
    const Quantizer how = sum.result;
    const Divisor divisor = divisor_of(how.scale);
    const Plane x = in[0], y = in[1];
    STORE_CODES(codes_of(decoded(ROW_OF(x) + i, &sum.terms[0], is_signed, n) +
                             decoded(ROW_OF(y) + i, &sum.terms[1], is_signed, n),
                         &divisor, how.zero))
}

OUTLINE void add_codes(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {
    if (((const CodedSum *)in[2].data)->is_signed)
        add_codes_of(out, in, rows, columns, true);
    else
        add_codes_of(out, in, rows, columns, false);
}

/* The low half of a code picks from each of the table's sixteen parts, and its other bits choose among those. */
INLINE Words look_up_vector(const Words parts[16], Words codes) {
    typedef int8_t Signed __attribute__((vector_size(sizeof codes)));
    Words found[16];
    UNROLLED
    for (int part = 0; part < 16; part++)
        found[part] = look_up_bytes(parts[part], codes & 0x0f0f0f0f);
    UNROLLED
    for (int bit = 0; bit < 4; bit++) {
        Words is_set = (Words)((Signed)((Bits)codes << (3 - bit)) < 0);
        UNROLLED
        for (int i = 0; i < 8 >> bit; i++)
            found[i] = found[2 * i] ^ (is_set & (found[2 * i] ^ found[2 * i + 1]));
    }
    return found[0];
}

/* Narrow vectors would take longer than single bytes do. */
static void look_up(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {
    const bool by_vectors = ROOMY && LANES > 4;
    const uint8_t *table = in[1].data;
    Words parts[16];
    for (int part = 0; by_vectors && part < 16; part++)
        parts[part] = (Words)permute(load_part(table + 16 * part, 4), lane_numbers() & 3);
    for (int64_t r = 0; r < rows; r++) {
        const uint8_t *from = (const uint8_t *)ROW_OF(*in);
        uint8_t *to = (uint8_t *)ROW_OF(*out);
        const int64_t words = by_vectors ? columns / 4 : 0;
        FOR_HOT_VECTORS(words,
                        store_part(to + 4 * i, (Floats)look_up_vector(parts, (Words)load_part(from + 4 * i, n)), n));
        for (int64_t i = 4 * words; i < columns; i++)
            to[i] = table[from[i]];
    }
}
