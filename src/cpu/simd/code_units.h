/* Reads packed codes (runtime/packed_codes.h) a band at a time. */
#pragma once

#include "cpu/simd/vector.h"

enum { BAND = CODE_VECTORS * LANES, BAND_BYTES = BAND * 4, UNIT_QUADS = UNIT_VALUES / 4 };

#define FOR_BAND(...)                                                                                                  \
    UNROLLED for (int v = 0; v < CODE_VECTORS; v++) {                                                                  \
        __VA_ARGS__;                                                                                                   \
    }

/* What a loop must know of a layout at compile time. */
typedef struct CodeForm {
    int low_bits, high_bits;
    bool has_levels;
} CodeForm;

INLINE Bits unit_word(const char *unit, int index, int v) {
    return (Bits)load(unit + index * BAND_BYTES + v * (int)sizeof(Floats));
}

/* The codes of four adjacent depths, as unsigned bytes. Levels are counted from the matrix's zero. */
INLINE Bits code_quad(const char *unit, int quad, int v, CodeForm form, Words levels) {
    const int low = form.low_bits, high = form.high_bits;
    Bits codes = unit_word(unit, quad / (8 / low), v);
    if (low < 8)
        codes = codes >> quad % (8 / low) * low & ((1U << low) - 1) * 0x01010101U;
    if (high) {
        const int at = quad % (8 / high) * high;
        Bits word = unit_word(unit, low + quad / (8 / high), v);
        codes |= (at < low ? word << (low - at) : word >> (at - low)) & (((1U << high) - 1) << low) * 0x01010101U;
    }
    return form.has_levels ? (Bits)look_up_bytes(levels, (Words)codes) : codes;
}

INLINE Floats load_scales(ScaleKind kind, const char *entries, int entry, int v) {
    const int at = entry * BAND + v * LANES;
    if (kind == SCALE_F16)
        return load_f16(entries + 2 * at);
    if (kind == SCALE_F32)
        return load(entries + 4 * at);
    return (Floats)(most(load_u8(entries + at) - 1, splat_word(0)) << 23); /* the two that are denormal count as 0 */
}

/* Of the values from `at` on in a chunk, with both levels. */
INLINE Floats group_scales(const PackedCodes *b, const char *chunk, int at, int v) {
    Floats scales = load_scales(b->layout.scales, chunk, at >> b->span_shift, v);
    const char *subscales = chunk + b->subscales_at + (at >> b->group_shift) * BAND + v * LANES;
    return b->layout.has_subscales ? scales * to_floats(load_i8(subscales)) : scales;
}

INLINE Floats group_minima(const PackedCodes *b, const char *chunk, int at, int v) {
    Floats minima = load_scales(b->layout.minima, chunk + b->minima_at, at >> b->span_shift, v);
    const char *subminima = chunk + b->subminima_at + (at >> b->group_shift) * BAND + v * LANES;
    return b->layout.has_subscales ? minima * to_floats(load_i8(subminima)) : minima;
}

/* Runs the statement for each unit of a band, with `chunk`, `unit`, and `at` its first value's place in the chunk. */
#define FOR_UNITS(b, band, ...)                                                                                        \
    do {                                                                                                               \
        const char *chunk = (band), *unit = chunk + (b)->units_at;                                                     \
        int at = 0;                                                                                                    \
        for (int64_t left = (b)->units; left > 0; left--) {                                                            \
            __VA_ARGS__;                                                                                               \
            unit += (b)->unit_bytes;                                                                                   \
            if ((at += UNIT_VALUES) == BLOCK_CHUNK)                                                                    \
                at = 0, chunk = unit, unit += (b)->units_at;                                                           \
        }                                                                                                              \
    } while (0)

INLINE void unpack_unit_as(Floats *to, const char *unit, CodeForm form, Words levels, uint32_t flip) {
    UNROLLED
    for (int quad = 0; quad < UNIT_QUADS; quad++)
        FOR_BAND(store(to + quad * CODE_VECTORS + v, (Floats)(code_quad(unit, quad, v, form, levels) ^ flip)))
}

/* To the form of 8-bit codes, with the bits of `flip` inverted. */
OUTLINE void unpack_unit(Floats *to, const CodeMatrix *matrix, const char *unit, uint32_t flip) {
    const Words levels = (Words)load(matrix->levels);
    switch (matrix->packed.layout.kind == CODE_LEVEL ? 0 : matrix->packed.layout.bits) {
    case 0:
        unpack_unit_as(to, unit, (CodeForm){4, 0, true}, levels, flip);
        break;
    case 2:
        unpack_unit_as(to, unit, (CodeForm){2, 0, false}, levels, 0);
        break;
    case 3:
        unpack_unit_as(to, unit, (CodeForm){2, 1, false}, levels, 0);
        break;
    case 4:
        unpack_unit_as(to, unit, (CodeForm){4, 0, false}, levels, 0);
        break;
    case 5:
        unpack_unit_as(to, unit, (CodeForm){4, 1, false}, levels, 0);
        break;
    case 6:
        unpack_unit_as(to, unit, (CodeForm){4, 2, false}, levels, 0);
        break;
    default:
        unpack_unit_as(to, unit, (CodeForm){8, 0, false}, levels, flip);
    }
}

INLINE void store_band(const CodeStrip *strip, int64_t row, int64_t column, const Floats sums[]) {
    for (int v = 0; v < CODE_VECTORS; v++) {
        int64_t first = column + v * LANES, n = min_i64(LANES, strip->columns - first);
        if (n <= 0)
            break;
        Floats sum = strip->start ? sums[v] + load_part(strip->start + first, n) : sums[v];
        ptrdiff_t at = (ptrdiff_t)((strip->targets ? strip->targets[row] : row) * strip->c_step + first);
        store_part(strip->c + at, finish_lanes(&strip->finish, sum, at, n), n);
    }
}
