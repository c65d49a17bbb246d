/* CodeKernels. */
#pragma once

#include "cpu/simd/code_tiles.h"
#include "cpu/simd/reductions.h"

INLINE Floats add_byte_pairs(Floats codes, Floats x, Floats sum) {
    return (Floats)((Halves)sum + byte_pair_products((Words)codes, (Words)x));
}

static void codes_by_bytes(const CodeStrip *strip) {
    multiply_codes(strip, add_byte_pairs, true);
}

/* The codes of step `k` of a word. */
INLINE Floats code_of(Bits word, int bits, int k) {
    return to_floats((Words)(word >> (k % 4 * 8 + k / 4 * 4) & ((1u << bits) - 1)));
}

INLINE void float_tile(const CodeStrip *strip, const char *block, int64_t row, int64_t column, int bits) {
    const CodeMatrix b = strip->b;
    const float *a = (const float *)(strip->a + row * strip->a_step);
    const Group *group = strip->groups + row * strip->group_step;
    Floats totals[CODE_VECTORS], sums[2][CODE_VECTORS], scales[CODE_VECTORS], zeros[CODE_VECTORS];
    FOR_BAND(totals[v] = splat(0))
    for (int64_t left = b.blocks; left > 0; left--) {
        const char *words = read_block(&b, block, scales, zeros);
        for (block += b.block_bytes; words < block; group++) {
            FOR_BAND(sums[0][v] = zeros[v] * -group->sum, sums[1][v] = splat(0))
            for (int64_t w = 0; w < b.group_words; w++, a += 32 / bits, words += CODE_VECTORS * sizeof(Floats)) {
                UNROLLED
                for (int k = 0; k < 32 / bits; k++)
                    FOR_BAND(sums[k % 2][v] = multiply_add(code_of((Bits)load(words + v * sizeof(Floats)), bits, k),
                                                           splat(a[k]), sums[k % 2][v]))
            }
            FOR_BAND(totals[v] = multiply_add(sums[0][v] + sums[1][v], scales[v], totals[v]))
        }
    }
    store_band(strip, row, column, totals);
}

static void codes_by_floats(const CodeStrip *strip) {
    const char *band = strip->b.data;
    for (int64_t column = 0; column < strip->columns; column += BAND, band += strip->b.blocks * strip->b.block_bytes)
        for (int64_t row = 0; row < strip->rows; row++)
            if (strip->b.bits == 4)
                float_tile(strip, band, row, column, 4);
            else
                float_tile(strip, band, row, column, 8);
}

/* A vector of a group, from place `at` of a row; zeros past `end`. */
INLINE Floats load_padded(const float *row, int64_t at, int64_t end) {
    return at < end ? load_part(row + at, min_i64(LANES, end - at)) : splat(0);
}

static void group_floats(void *to, Group *groups, const float *from, int64_t count, const CodeMatrix *b) {
    for (int64_t g = 0, first = 0, size = b->group_size; g < b->groups; g++, first += size) {
        Floats sum = splat(0);
        for (int64_t at = first; at < first + size; at += LANES) {
            Floats x = load_padded(from, at, min_i64(count, first + size));
            store_part((float *)to + at, x, min_i64(LANES, first + size - at));
            sum += x;
        }
        groups[g] = (Group){1, lane_sum(sum), 0};
    }
}

INLINE Floats most_bits(Floats a, Floats b) {
    return (Floats)most((Words)a, (Words)b);
}

/* Writes whole vectors of bytes, so `to` needs room for one more. */
static void group_bytes(void *to, Group *groups, const float *from, int64_t count, const CodeMatrix *b) {
    for (int64_t g = 0, first = 0, size = b->group_size; g < b->groups; g++, first += size) {
        const int64_t end = min_i64(count, first + size);
        Words largest = {0}; /* as bits, by which NaN is the largest of all */
        for (int64_t at = first; at < end; at += LANES)
            largest = most(largest, (Words)magnitude(load_padded(from, at, end)));
        float scale = join_lanes((Floats)largest, most_bits) / 127, inverse = scale > 0 ? 1 / scale : 0;
        Floats sum = splat(0);
        for (int64_t at = first; at < first + size; at += LANES) {
            Floats shifted = multiply_add(load_padded(from, at, end), splat(inverse), splat(ROUNDER));
            store_low_bytes((char *)to + at, (Words)shifted);
            sum += shifted - ROUNDER;
        }
        float total = isfinite(scale) ? lane_sum(sum) : 0;
        groups[g] = (Group){scale, total, b->has_zeros ? 0 : (int32_t)(-b->zero * total)};
    }
}

INLINE void decode_words(float *to, ptrdiff_t step, const CodeMatrix *b, int64_t vector, int64_t first, int64_t depth,
                         int bits) {
    const int64_t steps = 32 / bits, own = vector % CODE_VECTORS;
    const char *block = b->data + (vector / CODE_VECTORS * b->blocks + first / steps / b->block_words) * b->block_bytes;
    for (int64_t w = first / steps % b->block_words; depth > 0; w = 0, block += b->block_bytes) {
        Floats scales[CODE_VECTORS], zeros[CODE_VECTORS];
        const char *words = read_block(b, block, scales, zeros) + own * (int64_t)sizeof(Floats);
        const Floats scale = scales[own], zero = zeros[own];
        for (; w < b->block_words && depth > 0; w++, depth -= steps, to += steps * step) {
            Bits word = (Bits)load(words + w * CODE_VECTORS * (int64_t)sizeof(Floats));
            UNROLLED
            for (int k = 0; k < 32 / bits; k++)
                store(to + k * step, (code_of(word, bits, k) - zero) * scale);
        }
    }
}

static void decode_codes(float *to, ptrdiff_t step, const CodeMatrix *b, int64_t vector, int64_t first, int64_t depth) {
    if (b->bits == 4)
        decode_words(to, step, b, vector, first, depth, 4);
    else
        decode_words(to, step, b, vector, first, depth, 8);
}

static const CodeKernels code_kernels = {codes_by_floats, codes_by_bytes, group_floats, group_bytes, decode_codes};
