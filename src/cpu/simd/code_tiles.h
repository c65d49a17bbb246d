/* Products of 4-bit codes with rows of signed bytes, a band by a few rows at a time. The codes are one stream, which
 * the processor fetches ahead better unaided. */
#pragma once

#include "cpu/simd/vector.h"

enum { BAND = CODE_VECTORS * LANES, CODE_ROWS = 4 };

#define FOR_BAND(...)                                                                                                  \
    UNROLLED for (int v = 0; v < CODE_VECTORS; v++) {                                                                  \
        __VA_ARGS__;                                                                                                   \
    }
#define FOR_CODE_TILE(...) UNROLLED for (int r = 0; r < height; r++) FOR_BAND(__VA_ARGS__)
#define GROUP(r) group[(r)*strip->group_step]

/* Reads what precedes a block's words, and returns their address. */
INLINE const char *read_block(const CodeMatrix *b, const char *block, Floats scales[], Floats zeros[]) {
    FOR_BAND(scales[v] = b->half_scales ? load_f16(block + v * sizeof(Floats) / 2) : load(block + v * sizeof(Floats)))
    block += b->half_scales ? BAND * sizeof(uint16_t) : BAND * sizeof(float);
    FOR_BAND(zeros[v] = b->has_zeros ? load(block + v * sizeof(Floats)) : splat(b->zero))
    return b->has_zeros ? block + BAND * sizeof(float) : block;
}

INLINE void store_band(const CodeStrip *strip, int64_t row, int64_t column, const Floats sums[]){FOR_BAND({
    int64_t first = column + v * LANES, n = min_i64(LANES, strip->columns - first);
    if (n > 0) {
        Floats sum = strip->start ? sums[v] + load_part(strip->start + first, n) : sums[v];
        ptrdiff_t at = (ptrdiff_t)(row * strip->c_step + first);
        store_part(strip->c + at, finish_lanes(&strip->finish, sum, at, n), n);
    }
})}

/* With `in_halves`, the partial sums are pairs of i16, which hold those of MAX_GROUP_WORDS words. */
INLINE void code_tile(const CodeStrip *strip, const char *block, int64_t row, int64_t column, int height,
                      Accumulate *accumulate, bool in_halves) {
    const CodeMatrix b = strip->b;
    const char *a = strip->a + row * strip->a_step;
    const Group *group = strip->groups + row * strip->group_step;
    Floats totals[CODE_ROWS][CODE_VECTORS], sums[CODE_ROWS][CODE_VECTORS], scales[CODE_VECTORS], zeros[CODE_VECTORS];
    FOR_CODE_TILE(totals[r][v] = splat(0))
    for (int64_t left = b.blocks; left > 0; left--) {
        const char *words = read_block(&b, block, scales, zeros);
        for (block += b.block_bytes; words < block; group++) {
            FOR_CODE_TILE(sums[r][v] = in_halves ? splat(0) : splat_bits(&GROUP(r).offset))
            for (int64_t w = 0; w < b.group_words; w++, a += 8, words += CODE_VECTORS * sizeof(Floats)) {
                Bits codes[CODE_VECTORS];
                FOR_BAND(codes[v] = (Bits)load(words + v * sizeof(Floats)))
                FOR_CODE_TILE(sums[r][v] = accumulate((Floats)(codes[v] & 0x0f0f0f0f),
                                                      splat_bits(a + r * strip->a_step), sums[r][v]))
                FOR_CODE_TILE(sums[r][v] = accumulate((Floats)(codes[v] >> 4 & 0x0f0f0f0f),
                                                      splat_bits(a + r * strip->a_step + 4), sums[r][v]))
            }
            if (in_halves)
                FOR_CODE_TILE(sums[r][v] = (Floats)add_pair_products(splat_word(GROUP(r).offset), (Words)sums[r][v],
                                                                     splat_word(0x10001)))
            FOR_CODE_TILE(sums[r][v] = to_floats((Words)sums[r][v]))
            if (b.has_zeros)
                FOR_CODE_TILE(sums[r][v] = multiply_add(-zeros[v], splat(GROUP(r).sum), sums[r][v]))
            FOR_CODE_TILE(totals[r][v] = multiply_add(sums[r][v], scales[v] * GROUP(r).scale, totals[r][v]))
        }
    }
    UNROLLED
    for (int r = 0; r < height; r++)
        store_band(strip, row + r, column, totals[r]);
}

INLINE void multiply_codes(const CodeStrip *strip, Accumulate *accumulate, bool in_halves) {
    const char *band = strip->b.data;
    for (int64_t column = 0; column < strip->columns; column += BAND, band += strip->b.blocks * strip->b.block_bytes) {
        int64_t row = 0;
        for (; !COMPACT && row + CODE_ROWS <= strip->rows; row += CODE_ROWS)
            code_tile(strip, band, row, column, CODE_ROWS, accumulate, in_halves);
        for (; row < strip->rows; row++)
            code_tile(strip, band, row, column, 1, accumulate, in_halves);
    }
}
