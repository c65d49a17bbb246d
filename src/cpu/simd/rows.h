/* RowKernels. */
#pragma once

#include "cpu/simd/reductions.h"

enum { ROWS_AHEAD = 16 }; /* a long cache of keys and values comes from main memory */
enum { TRANSPOSED_BAND = 128, MOST_INTERLEAVED = 3 };

static void row_scale(float *to, const float *from, float factor, int64_t count) {
    FOR_HOT_VECTORS(count, store_part(to + i, load_part(from + i, n) * factor, n));
}

static void row_add_scaled(float *to, const float *from, float factor, int64_t count) {
    FOR_HOT_VECTORS(count,
                    store_part(to + i, multiply_add(load_part(from + i, n), splat(factor), load_part(to + i, n)), n));
}

static void row_hide(float *row, const uint8_t *visible, int64_t count) {
    FOR_HOT_VECTORS(count, {
        Words hidden = load_bytes(visible + i, false, n) == 0;
        store_part(row + i, choose(hidden, splat(-INFINITY), load_part(row + i, n)), n);
    });
}

static int64_t row_fill_hidden(float *row, float filler, int64_t count) {
    Words found = {0};
    FOR_HOT_VECTORS(count, {
        Floats x = load_part(row + i, n);
        found -= x == -INFINITY;
        store_part(row + i, choose(x == -INFINITY, splat(filler), x), n);
    });
    return (int64_t)lane_sum(to_floats(found));
}

/* A denormal weight adds nothing beside the largest, which is 1, and would slow every product that reads it. */
INLINE Floats exponentiate(float *row, float top, int64_t count) {
    Floats sum = {0};
    FOR_HOT_VECTORS(count, {
        const Floats x = exp2_or_zero((load_part(row + i, n) - top) * LOG2_E);
        store_part(row + i, x, n);
        sum += n == LANES ? x : choose(first_lanes(n), x, splat(0));
    });
    return sum;
}

/* A maximum may pass over a NaN, which then reaches the total. */
static void row_weigh(float *scores, ptrdiff_t step, int64_t rows, int64_t count, float *tops, float *totals,
                      float *shrinks) {
    FOR_VECTORS(rows, {
        Floats lanes[LANES];
        for (int64_t r = 0; r < n; r++)
            lanes[r] = fold_row(scores + (i + r) * step, count, -INFINITY, greater, greater);
        const Floats old = load_part(tops + i, n), found = join_each(lanes, n, greater);
        const Words rises = (Words)(found > old);
        const Floats shrink = choose(rises, exp2_or_zero((old - found) * LOG2_E), splat(1));
        store_part(tops + i, choose(rises, found, old), n);
        store_part(shrinks + i, shrink, n);
        for (int64_t r = 0; r < n; r++)
            lanes[r] = exponentiate(scores + (i + r) * step, tops[i + r] == -INFINITY ? 0 : tops[i + r], count);
        store_part(totals + i, multiply_add(load_part(totals + i, n), shrink, join_each(lanes, n, fold_sum)), n);
    });
}

INLINE void dot_some(float *to, const float *x, const float *rows, ptrdiff_t step, int count, int64_t length) {
    Floats sums[4] = {0};
    FOR_HOT_VECTORS(length, {
        Floats common = load_part(x + i, n);
        UNROLLED
        for (int r = 0; r < count; r++) {
            fetch(rows + r * step + i, ROWS_AHEAD * step * 4);
            sums[r] = multiply_add(common, load_part(rows + r * step + i, n), sums[r]);
        }
    });
    UNROLLED
    for (int r = 0; r < count; r++)
        to[r] = lane_sum(sums[r]);
}

static void row_dots(float *to, const float *x, const float *rows, ptrdiff_t step, int64_t count, int64_t length) {
    int64_t r = 0;
    for (; r + 4 <= count; r += 4)
        dot_some(to + r, x, rows + r * step, step, 4, length);
    for (; r < count; r++)
        dot_some(to + r, x, rows + r * step, step, 1, length);
}

INLINE void mix_some(float *to, const float *weights, const float *rows, ptrdiff_t step, int64_t count, int vectors,
                     int64_t n) {
    Floats sums[8];
    UNROLLED
    for (int v = 0; v < vectors; v++)
        sums[v] = load_part(to + v * LANES, n);
    for (int64_t r = 0; r < count; r++) {
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            fetch(rows + r * step + v * LANES, ROWS_AHEAD * step * 4);
            sums[v] = multiply_add(splat(weights[r]), load_part(rows + r * step + v * LANES, n), sums[v]);
        }
    }
    UNROLLED
    for (int v = 0; v < vectors; v++)
        store_part(to + v * LANES, sums[v], n);
}

static void row_mix(float *to, const float *weights, const float *rows, ptrdiff_t step, int64_t count, int64_t length) {
    int64_t done = 0;
    for (; done + 8 * LANES <= length; done += 8 * LANES)
        mix_some(to + done, weights, rows + done, step, count, 8, LANES);
    for (; done + 4 * LANES <= length; done += 4 * LANES)
        mix_some(to + done, weights, rows + done, step, count, 4, LANES);
    FOR_HOT_VECTORS(length - done, mix_some(to + done + i, weights, rows + done + i, step, count, 1, n));
}

INLINE void add_up_some(float *to, const float *rows, ptrdiff_t step, int64_t count, int vectors, int64_t n,
                        Fold *fold) {
    Floats sums[4] = {0};
    for (int64_t r = 0; r < count; r++) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[v] = fold(load_part(rows + r * step + v * LANES, n), sums[v]);
    }
    UNROLLED
    for (int v = 0; v < vectors; v++)
        store_part(to + v * LANES, load_part(to + v * LANES, n) + sums[v], n);
}

INLINE void add_up_by(float *to, const float *rows, ptrdiff_t step, int64_t count, int64_t length, Fold *fold) {
    int64_t done = 0;
    for (; done + 4 * LANES <= length; done += 4 * LANES)
        add_up_some(to + done, rows + done, step, count, 4, LANES, fold);
    FOR_HOT_VECTORS(length - done, add_up_some(to + done + i, rows + done + i, step, count, 1, n, fold));
}

OUTLINE void row_add_up(float *to, const float *rows, ptrdiff_t step, int64_t count, int64_t length, bool squares) {
    if (squares)
        add_up_by(to, rows, step, count, length, fold_square);
    else
        add_up_by(to, rows, step, count, length, fold_sum);
}

INLINE void transpose_block(float *to, ptrdiff_t to_step, const float *from, ptrdiff_t from_step, int64_t rows,
                            int64_t columns) {
    Floats square[LANES];
    uintptr_t line = (uintptr_t)from; /* hidden from the compiler, which would spill an address for each */
    UNROLLED
    for (int c = 0; c < LANES; c++, line += (uintptr_t)from_step * 4) {
        __asm__("" : "+r"(line));
        const float *source = (const float *)line; /* NOLINT(performance-no-int-to-ptr) */
        square[c] = c < columns ? load_part(source, rows) : splat(0);
        if (ROOMY && __builtin_constant_p(columns))
            fetch(source, 2 * CACHE_LINE);
    }
    transpose_square(square);
    UNROLLED
    for (int r = 0; r < LANES; r++) {
        if (r >= rows)
            break;
        to += r ? to_step : 0;
        __asm__("" : "+r"(to));
        store_part(to, square[r], columns);
    }
}

/* A few long rows become one, as a picture's colours do when it is brought to channels-last. */
INLINE void interleave(float *to, const float *from, ptrdiff_t from_step, int64_t count, int ways) {
    for (int64_t i = 0; i < count; i += LANES, to += ways * LANES) {
        Floats x[MOST_INTERLEAVED];
        UNROLLED
        for (int way = 0; way < ways; way++)
            x[way] = load(from + way * from_step + i);
        UNROLLED
        for (int v = 0; v < ways; v++) {
            const Words places = lane_numbers() + v * LANES;
            Floats mixed = permute(x[0], places / ways);
            UNROLLED
            for (int way = 1; way < ways; way++)
                mixed = choose(places % ways == way, permute(x[way], places / ways), mixed);
            store(to + v * LANES, mixed);
        }
    }
}

/* A band of the source's rows is used up while its pages and lines are at hand. */
static void row_transpose(void *to, ptrdiff_t to_step, const void *from, ptrdiff_t from_step, int64_t rows,
                          int64_t columns) {
    int64_t first = 0;
    if (ROOMY && columns == MOST_INTERLEAVED && to_step == columns)
        interleave(to, from, from_step, first = rows - rows % LANES, MOST_INTERLEAVED);
    for (int64_t band = 0; band < columns; band += TRANSPOSED_BAND)
        for (int64_t r = first; r < rows; r += LANES)
            for (int64_t c = band; c < min_i64(columns, band + TRANSPOSED_BAND); c += LANES) {
                float *target = (float *)to + r * to_step + c;
                const float *source = (const float *)from + c * from_step + r;
                if (r + LANES <= rows && c + LANES <= columns)
                    transpose_block(target, to_step, source, from_step, LANES, LANES);
                else
                    transpose_block(target, to_step, source, from_step, min_i64(LANES, rows - r),
                                    min_i64(LANES, columns - c));
            }
}

static void row_search(int64_t *to, const float *from, ptrdiff_t step, int64_t rows, int64_t columns, float sign) {
    FOR_VECTORS(columns, {
        Floats best = load_part(from + i, n) * sign, found = {0};
        for (int32_t row = 1; row < rows; row++) {
            Floats x = load_part(from + row * step + i, n) * sign;
            Words wins = ~(x <= best) & ~is_nan(best);
            best = choose(wins, x, best);
            found = choose(wins, (Floats)splat_word(row), found);
        }
        for (int64_t lane = 0; lane < n; lane++)
            to[i + lane] = ((Words)found)[lane];
    });
}

static void row_lstm(float *hidden, float *cell, const float *gates, ptrdiff_t step, int64_t count) {
    FOR_VECTORS(count, {
        Floats kept = logistic(load_part(cell + i, n), load_part(gates + 2 * step + i, n) * -LOG2_E);
        Floats fresh = hyperbolic_tangent(load_part(gates + 3 * step + i, n));
        Floats state = kept + logistic(fresh, load_part(gates + i, n) * -LOG2_E);
        store_part(cell + i, state, n);
        store_part(hidden + i, logistic(hyperbolic_tangent(state), load_part(gates + step + i, n) * -LOG2_E), n);
    });
}

/* In the high half of each word. */
INLINE Bits nearest_bf16(Floats x) {
    const Bits bits = (Bits)x;
    return (Bits)choose(is_nan(x), splat(NAN), (Floats)(bits + 0x7fff + (bits >> 16 & 1))) & 0xffff0000;
}

OUTLINE void row_round_pairs(void *to, const float *low, const float *high, int64_t count) {
    FOR_HOT_VECTORS(count, {
        Bits second = high ? nearest_bf16(load_part(high + i, n)) : (Bits){0};
        store_part((float *)to + i, (Floats)(nearest_bf16(load_part(low + i, n)) >> 16 | second), n);
    });
}

static const RowKernels row_kernels = {row_scale,     row_add_scaled, row_hide, row_fill_hidden,
                                       row_weigh,     row_dots,       row_mix,  ROOMY ? row_add_up : NULL,
                                       row_transpose, row_search,     row_lstm, FEW_LOOPS ? NULL : row_round_pairs};
