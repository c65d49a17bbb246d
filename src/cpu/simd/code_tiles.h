/* Products of integer codes with rows of signed bytes. One row meets the codes as they are unpacked, in one stream.
 * For more, a band is unpacked once into a panel of bytes, which then meets a few rows at a time. */
#pragma once

#include "cpu/simd/code_units.h"

enum { CODE_ROWS = 4, FETCH_AHEAD = 2048 };

/* How an instruction set multiplies bytes. */
typedef struct ByteProducts {
    Accumulate *add_quads; /* to 32 bits; or NULL, and then pairs are added in 16 bits for as long as they fit */
    bool takes_unsigned;   /* codes of 128 and more; otherwise wide codes are made signed */
} ByteProducts;

#define FOR_CODE_TILE(...) UNROLLED for (int r = 0; r < height; r++) FOR_BAND(__VA_ARGS__)

/* `run` is how many quads of these codes can be added in 16 bits. It is 1 for those that need all eight bits. */
INLINE void add_quad(ByteProducts how, int run, int quad, Bits codes, Floats x, Words *sum, Halves *partial) {
    if (how.add_quads) {
        *sum = (Words)how.add_quads((Floats)codes, x, (Floats)*sum);
        return;
    }
    Halves pairs =
        run == 1 ? signed_byte_pair_products((Words)codes, (Words)x) : byte_pair_products((Words)codes, (Words)x);
    *partial = quad % run ? *partial + pairs : pairs;
    KEEP_IN_ORDER(*partial);
    if (quad % run == run - 1)
        *sum = add_pair_products(*sum, (Words)*partial, splat_word(0x10001));
}

INLINE bool are_signed(ByteProducts how, int run) {
    return run == 1 && !how.takes_unsigned;
}

/* `quads` is 4 or 8, for the size of a group. */
INLINE void multiply_code_row(const CodeStrip *strip, const char *band, int64_t row, int64_t column, CodeForm form,
                              int quads, int run, ByteProducts how) {
    const PackedCodes b = strip->b->packed;
    const uint32_t flip = are_signed(how, run) ? 0x80808080 : 0;
    const Words levels = (Words)((Bits)load(strip->b->levels) ^ flip);
    const char *a = strip->a + row * strip->a_step;
    const Group *group = strip->groups + row * strip->group_step;
    Floats totals[CODE_VECTORS];
    FOR_BAND(totals[v] = splat(0))
    FOR_UNITS(&b, band, {
        UNROLLED
        for (int line = 0; line <= (form.low_bits + form.high_bits) * BAND_BYTES / CACHE_LINE; line++)
            fetch(unit, FETCH_AHEAD + line * CACHE_LINE);
        UNROLLED
        for (int first = 0; first < UNIT_QUADS; first += quads, group++) {
            Words sums[CODE_VECTORS];
            Halves partials[CODE_VECTORS];
            FOR_BAND(sums[v] = flip ? splat_word(0) : (Words)splat_bits(&group->offset), partials[v] = (Halves){0})
            UNROLLED
            for (int q = 0; q < quads; q++, a += 4)
                FOR_BAND(add_quad(how, run, q,
                                  code_quad(unit, first + q, v, form, levels) ^ (form.has_levels ? 0 : flip),
                                  splat_bits(a), &sums[v], &partials[v]))
            FOR_BAND(totals[v] = multiply_add(to_floats(sums[v]) * group->scale,
                                              group_scales(&b, chunk, at + 4 * first, v), totals[v]))
            if (b.layout.minima)
                FOR_BAND(totals[v] =
                             multiply_add(group_minima(&b, chunk, at + 4 * first, v), splat(group->sum), totals[v]))
        }
    });
    store_band(strip, row, column, totals);
}

/* False if it has no loop for the layout. */
INLINE bool multiply_row_directly(const CodeStrip *strip, const char *band, int64_t row, int64_t column,
                                  ByteProducts how) {
    const CodeMatrix *b = strip->b;
    const int bits = b->packed.layout.kind == CODE_LEVEL ? 0 : b->packed.layout.bits, quads = b->group_size / 4;
    const bool is_commonest = bits == 4 && quads == 8;
    if (FEW_LOOPS && !is_commonest)
        return false;
    if (is_commonest)
        multiply_code_row(strip, band, row, column, (CodeForm){4, 0, false}, 8, 8, how);
    else if (bits == 6 && quads == 4)
        multiply_code_row(strip, band, row, column, (CodeForm){4, 2, false}, 4, 2, how);
    else if (bits == 8 && quads == 8)
        multiply_code_row(strip, band, row, column, (CodeForm){8, 0, false}, 8, 1, how);
    else if (bits == 5 && quads == 8)
        multiply_code_row(strip, band, row, column, (CodeForm){4, 1, false}, 8, 4, how);
    else if (bits == 3 && quads == 4)
        multiply_code_row(strip, band, row, column, (CodeForm){2, 1, false}, 4, 4, how);
    else if (bits == 2 && quads == 4)
        multiply_code_row(strip, band, row, column, (CodeForm){2, 0, false}, 4, 4, how);
    else if (bits == 0 && quads == 8 && b->run == 1)
        multiply_code_row(strip, band, row, column, (CodeForm){4, 0, true}, 8, 1, how);
    else if (bits == 0 && quads == 8 && b->run >= 4)
        multiply_code_row(strip, band, row, column, (CodeForm){4, 0, true}, 8, 4, how);
    else
        return false;
    return true;
}

/* For each group: its quads, its scales and its minima, a band of each. */
OUTLINE void unpack_panel(Floats *to, const CodeMatrix *matrix, const char *band, uint32_t flip) {
    const PackedCodes *b = &matrix->packed;
    const int size = matrix->group_size, vectors = size / 4 * CODE_VECTORS;
    FOR_UNITS(b, band, {
        for (int line = 0; line <= b->unit_bytes; line += CACHE_LINE)
            fetch(unit, FETCH_AHEAD + line);
        unpack_unit(to, matrix, unit, flip);
        if (size < UNIT_VALUES)
            memmove(to + vectors + 2 * CODE_VECTORS, to + vectors, (size_t)vectors * sizeof *to);
        for (int first = 0; first < UNIT_VALUES; first += size, to += vectors + 2 * CODE_VECTORS) {
            FOR_BAND(store(to + vectors + v, group_scales(b, chunk, at + first, v)))
            if (b->layout.minima)
                FOR_BAND(store(to + vectors + CODE_VECTORS + v, group_minima(b, chunk, at + first, v)))
        }
    });
}

INLINE void multiply_code_tile(const CodeStrip *strip, int64_t row, int64_t column, int height, int quads, int run,
                               ByteProducts how) {
    const Floats *panel = strip->panel;
    const ptrdiff_t a_step = strip->a_step, group_step = strip->group_step;
    const char *a = strip->a + row * a_step;
    const Group *group = strip->groups + row * group_step, *end = group + strip->b->groups;
    Floats totals[CODE_ROWS][CODE_VECTORS];
    FOR_CODE_TILE(totals[r][v] = splat(0))
    /* In a loop of their own, where the totals stay in registers. */
    for (int64_t i = 0, count = strip->b->packed.layout.minima ? end - group : 0; i < count; i++)
        FOR_CODE_TILE(totals[r][v] = multiply_add(load(panel + (i * (quads + 2) + quads + 1) * CODE_VECTORS + v),
                                                  splat(group[r * group_step + i].sum), totals[r][v]))
    for (; group < end; group++, panel += 2 * CODE_VECTORS) {
        Words sums[CODE_ROWS][CODE_VECTORS];
        Halves partials[CODE_ROWS][CODE_VECTORS];
        FOR_CODE_TILE(partials[r][v] = (Halves){0}, sums[r][v] = are_signed(how, run)
                                                                     ? splat_word(0)
                                                                     : (Words)splat_bits(&group[r * group_step].offset))
        UNROLLED
        for (int q = 0; q < quads; q++, a += 4, panel += CODE_VECTORS)
            FOR_CODE_TILE(
                add_quad(how, run, q, (Bits)load(panel + v), splat_bits(a + r * a_step), &sums[r][v], &partials[r][v]))
        FOR_CODE_TILE(totals[r][v] = multiply_add(to_floats(sums[r][v]) * group[r * group_step].scale, load(panel + v),
                                                  totals[r][v]))
    }
    for (int r = 0; r < height && row + r < strip->rows; r++)
        store_band(strip, row + r, column, totals[r]);
}

/* The last tile reads rows past the strip's, which exist. */
INLINE void multiply_code_panel(const CodeStrip *strip, int64_t column, int quads, int run, ByteProducts how) {
    for (int64_t row = 0; row < strip->rows; row += COMPACT ? 1 : CODE_ROWS)
        multiply_code_tile(strip, row, column, COMPACT ? 1 : CODE_ROWS, quads, run, how);
}

INLINE void multiply_codes(const CodeStrip *strip, ByteProducts how) {
    const CodeMatrix *b = strip->b;
    const char *band = strip->bands;
    const int quads = b->group_size / 4, run = b->run;
    for (int64_t column = 0; column < strip->columns; column += BAND, band += b->packed.band_bytes) {
        int64_t row = 0;
        while (!COMPACT && strip->rows < CODE_ROWS - 1 && row < strip->rows &&
               multiply_row_directly(strip, band, row, column, how))
            row++;
        if (row)
            continue;
        unpack_panel(strip->panel, b, band, are_signed(how, run) ? 0x80808080 : 0);
        if (are_signed(how, run) && quads == 8)
            multiply_code_panel(strip, column, 8, 1, how);
        else if (are_signed(how, run))
            multiply_code_panel(strip, column, 4, 1, how);
        else if (!FEW_LOOPS && quads == 8 && (how.add_quads || run == 8))
            multiply_code_panel(strip, column, 8, 8, how);
        else if (quads == 8)
            multiply_code_panel(strip, column, 8, 4, how);
        else if (!FEW_LOOPS && (how.add_quads || run >= 4))
            multiply_code_panel(strip, column, 4, 4, how);
        else
            multiply_code_panel(strip, column, 4, 2, how);
    }
}
