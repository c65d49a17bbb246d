/* Quantised values in regions. Each kernel stands for several steps, and gives their bits. */
#pragma once

#include "cpu/simd/casts.h"
#include "cpu/simd/estimates.h"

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

#define ROW_OF(plane) ((char *)(plane).data + r * (plane).row_step)

/* Stores `codes`, an expression of the row `r`, the column `i` and the count `n`, as bytes within the bounds.
 * `estimate` is another, which serves instead where it can, if there is a margin. */
#define STORE_CODES(codes, estimate, margin)                                                                           \
    const CodeBounds bounds = code_bounds(how.low, how.high, margin);                                                  \
    for (int64_t r = 0; r < rows; r++) {                                                                               \
        char *to = ROW_OF(target);                                                                                     \
        int64_t done = 0;                                                                                              \
        for (const int64_t n = LANES; ROOMY && done + BYTE_VECTORS * n <= columns; done += BYTE_VECTORS * n) {         \
            Floats estimates[BYTE_VECTORS];                                                                            \
            Words results[BYTE_VECTORS];                                                                               \
            bool doubts = true;                                                                                        \
            if (ESTIMATES && (margin)) {                                                                               \
                UNROLLED for (int64_t v = 0, i = done; v < BYTE_VECTORS; v++, i += n) estimates[v] = (estimate);       \
                store(to + done, (Floats)round_estimates(estimates, &bounds, &doubts));                                \
            }                                                                                                          \
            if (__builtin_expect(!doubts, ESTIMATES))                                                                  \
                continue;                                                                                              \
            UNROLLED for (int64_t v = 0, i = done; v < BYTE_VECTORS; v++, i += n) results[v] = (codes);                \
            store_clamped_bytes(to + done, results, how.low, how.high);                                                \
        }                                                                                                              \
        for (int64_t i = done; i < columns; i += LANES) {                                                              \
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
    const Plane from = in[0], target = *out;
    const int32_t margin = estimate_margin(0, how.zero, how.low, how.high);
    const Floats scale = splat(CODE_UNIT / how.scale), offset = splat(estimate_offset(how.zero, margin));
    STORE_CODES(codes_or_zero(load_part(ROW_OF(from) + i * from.step, n), &divisor, how.zero),
                multiply_add(load_part(ROW_OF(from) + i * from.step, n), scale, offset), margin)
}

INLINE Floats decoded(const char *codes, const Scaling *coding, bool is_signed, int64_t n) {
    return (to_floats(load_bytes(codes, is_signed, n)) - coding->zero) * coding->scale;
}

INLINE void add_codes_of(const Plane *out, const Plane *in, int64_t rows, int64_t columns, bool is_signed) {
    const CodedSum sum = *(const CodedSum *)in[2].data;
    const Quantizer how = sum.result;
    const Divisor divisor = divisor_of(how.scale);
    const Plane x = in[0], y = in[1], target = *out;
    double scales[2], reach = 0, start = how.zero;
    for (int i = 0; i < 2; i++) {
        scales[i] = (double)sum.terms[i].scale / how.scale;
        reach += (UINT8_MAX + fabs((double)sum.terms[i].zero)) * fabs(scales[i]);
        start -= sum.terms[i].zero * scales[i];
    }
    const int32_t margin = reach <= FARTHEST_REACH ? estimate_margin(reach, how.zero, how.low, how.high) : 0;
    const Floats x_scale = splat((float)(scales[0] * CODE_UNIT)), y_scale = splat((float)(scales[1] * CODE_UNIT));
    const Floats offset = splat(estimate_offset(start, margin));
    STORE_CODES(codes_of(decoded(ROW_OF(x) + i, &sum.terms[0], is_signed, n) +
                             decoded(ROW_OF(y) + i, &sum.terms[1], is_signed, n),
                         &divisor, how.zero),
                multiply_add(to_floats(load_bytes(ROW_OF(x) + i, is_signed, n)), x_scale,
                             multiply_add(to_floats(load_bytes(ROW_OF(y) + i, is_signed, n)), y_scale, offset)),
                margin)
}

OUTLINE void add_codes(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {
    if (((const CodedSum *)in[2].data)->is_signed)
        add_codes_of(out, in, rows, columns, true);
    else
        add_codes_of(out, in, rows, columns, false);
}

#ifdef MASKS_LANES
INLINE void split_table(Words parts[16], const uint8_t *table) {
    for (int part = 0; part < 4; part++) {
        const uint8_t *low = table + part / 2 * 128 + part % 2 * 32;
        parts[part] = (Words)((Bits)(widened_bytes(low, 0, 2 * LANES) & 0xff) |
                              (Bits)(widened_bytes(low + 64, 0, 2 * LANES) & 0xff) << 8);
    }
}

INLINE Words look_up_vector(const Words parts[16], Words codes) {
    return pick_of_256((const Halves[]){(Halves)parts[0], (Halves)parts[1], (Halves)parts[2], (Halves)parts[3]}, codes);
}
#else
INLINE void split_table(Words parts[16], const uint8_t *table) {
    for (int part = 0; part < 16; part++)
        parts[part] = (Words)permute(load_part(table + 16 * part, 4), lane_numbers() & 3);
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
#endif

/* Narrow vectors would take longer than single bytes do. */
static void look_up(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {
    const bool by_vectors = ROOMY && LANES > 4;
    const uint8_t *table = in[1].data;
    Words parts[16];
    if (by_vectors)
        split_table(parts, table);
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
