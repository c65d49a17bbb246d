/* Reductions of dense rows of floats. */
#pragma once

#include "cpu/simd/functions.h"

typedef Floats Fold(Floats x, Floats so_far);

INLINE Floats fold_sum(Floats x, Floats so_far) {
    return x + so_far;
}

INLINE Floats fold_square(Floats x, Floats so_far) {
    return multiply_add(x, x, so_far);
}

INLINE Floats fold_row(const float *row, int64_t count, float identity, Fold *fold, Fold *join) {
    Floats parts[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
    for (; count >= 4 * LANES; count -= 4 * LANES, row += 4 * LANES) {
        UNROLLED
        for (int v = 0; v < 4; v++)
            parts[v] = fold(load(row + v * LANES), parts[v]);
    }
    for (; ROOMY && count >= LANES; count -= LANES, row += LANES)
        parts[0] = fold(load(row), parts[0]);
    FOR_VECTORS(count, parts[0] = fold(choose(first_lanes(n), load_part(row + i, n), splat(identity)), parts[0]));
    return join(join(parts[0], parts[1]), join(parts[2], parts[3]));
}

/* `quickly` may lose a NaN, but a sum keeps it. Infinities of both signs also make one, so then it looks again. */
INLINE Floats fold_extreme(const float *row, int64_t count, float identity, Fold *fold, Fold *quickly) {
    Floats parts[4] = {splat(identity), splat(identity), splat(identity), splat(identity)}, sum = {0};
    int64_t done = 0;
    for (; ROOMY && done + 4 * LANES <= count; done += 4 * LANES) {
        Floats x[4];
        UNROLLED
        for (int v = 0; v < 4; v++)
            parts[v] = quickly(x[v] = load(row + done + v * LANES), parts[v]);
        sum += (x[0] + x[1]) + (x[2] + x[3]);
    }
    done = any(is_nan(sum)) ? 0 : done;
    const Floats rest = fold_row(row + done, count - done, identity, fold, fold);
    return done ? fold(quickly(quickly(parts[0], parts[1]), quickly(parts[2], parts[3])), rest) : rest;
}

/* The join of all lanes, in the first. */
INLINE float join_lanes(Floats x, Fold *join) {
    UNROLLED
    for (int round = 0; round < __builtin_ctz(LANES); round++)
        x = join(x, permute(x, lane_numbers() ^ 1 << round));
    return x[0];
}

/* Lane r gets the join of the lanes of x[r], in the order of join_lanes, for the first `rows`. It spoils x. */
INLINE Floats join_each(Floats x[LANES], int64_t rows, Fold *join) {
    if (!ROOMY || rows < LANES / 4) {
        float joined[LANES];
        store(joined, splat(0));
        for (int64_t r = 0; r < rows; r++)
            joined[r] = join_lanes(x[r], join);
        return load(joined);
    }
    for (int64_t r = rows; r < LANES; r++)
        x[r] = x[0]; /* zeros would become a call to memset */
    UNROLLED
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        const Words is_odd = (lane_numbers() & 1 << round) != 0;
        UNROLLED
        for (int i = 0; i < LANES / 2 >> round; i++)
            x[i] = join(choose(is_odd, x[2 * i + 1], x[2 * i]),
                        permute(choose(is_odd, x[2 * i], x[2 * i + 1]), lane_numbers() ^ 1 << round));
    }
    return x[0];
}

/* In stretches, so that the error does not grow with the row. */
INLINE double sum_row(const float *row, int64_t count, Fold *fold) {
    enum { STRETCH = 4096 };
    double sum = 0;
    for (int64_t i = 0; i < count; i += STRETCH)
        sum += lane_sum(fold_row(row + i, min_i64(STRETCH, count - i), 0, fold, fold_sum));
    return sum;
}

INLINE const float *row_of(const Plane *plane, int64_t row) {
    return (const float *)((char *)plane->data + row * plane->row_step);
}

INLINE void store_row_result(const Plane *out, int64_t row, float result) {
    for (int lane = 0; lane < MAX_LANES; lane += LANES)
        store((float *)row_of(out, row) + lane, splat(result));
}

/* Rows of at most a vector each are turned on their side, so that each lane folds one. */
INLINE void fold_short_rows(const Plane *out, const Plane *in, int64_t rows, int64_t count, float identity, Fold *fold,
                            bool averages) {
    const Plane to = *out, from = *in;
    for (int64_t first = 0; first < rows; first += LANES) {
        Floats square[LANES], folded = splat(identity);
        UNROLLED
        for (int r = 0; r < LANES; r++)
            square[r] = load_part(row_of(&from, min_i64(first + r, rows - 1)), count);
        transpose_square(square);
        for (int64_t i = 0; i < count; i++)
            folded = fold(square[i], folded);
        float results[LANES];
        store(results, averages ? folded / (float)count : folded);
        for (int64_t r = 0; r < min_i64(LANES, rows - first); r++)
            store_row_result(&to, first + r, results[r]);
    }
}

/* Of each lane's share of the row less `centre`, or of their squares. */
INLINE Floats sum_lanes(const float *row, int64_t count, float centre, Fold *fold) {
    enum { STRETCH = 64 * LANES };
    Floats total = {0};
    for (; count >= 4 * LANES;) {
        Floats parts[4] = {{0}};
        for (int64_t left = STRETCH; left > 0 && count >= 4 * LANES;
             left -= 4 * LANES, count -= 4 * LANES, row += 4 * LANES) {
            UNROLLED
            for (int v = 0; v < 4; v++)
                parts[v] = fold(load(row + v * LANES) - centre, parts[v]);
        }
        total += (parts[0] + parts[1]) + (parts[2] + parts[3]);
    }
    FOR_HOT_VECTORS(count, {
        const Floats x = load_part(row + i, n) - centre;
        total = fold(n == LANES ? x : choose(first_lanes(n), x, splat(0)), total);
    });
    return total;
}

/* A norm's steps, for a lane's worth of rows at once: on short ones the work across lanes would cost the most. */
INLINE void normalize_rows(const Plane *out, const Plane *in, int64_t rows, int64_t count, bool centres) {
    const Plane to = *out, from = in[0];
    const float epsilon = *(const float *)in[1].data;
    for (int64_t first = 0; first < rows; first += LANES) {
        const int64_t some = min_i64(LANES, rows - first);
        Floats sums[LANES];
        float means[LANES], factors[LANES];
        for (int64_t r = 0; centres && r < some; r++)
            sums[r] = sum_lanes(row_of(&from, first + r), count, 0, fold_sum);
        store(means, centres ? join_each(sums, some, fold_sum) / (float)count : splat(0));
        for (int64_t r = 0; r < some; r++)
            sums[r] = sum_lanes(row_of(&from, first + r), count, means[r], fold_square);
        store(factors, 1 / square_root(join_each(sums, some, fold_sum) / (float)count + epsilon));
        for (int64_t r = 0; r < some; r++) {
            const float *row = row_of(&from, first + r), mean = means[r], factor = factors[r];
            float *result = (float *)row_of(&to, first + r);
            FOR_HOT_VECTORS(count, {
                fetch(row + i, rows * from.row_step);
                store_part(result + i, (load_part(row + i, n) - mean) * factor, n);
            });
        }
    }
}

OUTLINE void normalize_centred(const Plane *out, const Plane *in, int64_t rows, int64_t count) {
    normalize_rows(out, in, rows, count, true);
}

OUTLINE void normalize_uncentred(const Plane *out, const Plane *in, int64_t rows, int64_t count) {
    normalize_rows(out, in, rows, count, false);
}

#define DEFINE_REDUCTION(name, identity, fold, averages, expression)                                                   \
    static void name(const Plane *out, const Plane *in, int64_t rows, int64_t count) {                                 \
        if (ROOMY && count > 0 && count <= LANES) {                                                                    \
            fold_short_rows(out, in, rows, count, identity, fold, averages);                                           \
            return;                                                                                                    \
        }                                                                                                              \
        for (int64_t r = 0; r < rows; r++) {                                                                           \
            const float *row = row_of(in, r);                                                                          \
            store_row_result(out, r, (float)(expression));                                                             \
        }                                                                                                              \
    }

#define DEFINE_SUM(name, fold, averages)                                                                               \
    DEFINE_REDUCTION(name, 0, fold, averages, sum_row(row, count, fold) / ((averages) ? (double)count : 1))
#define DEFINE_EXTREME(name, identity, fold, quickly)                                                                  \
    DEFINE_REDUCTION(name, identity, fold, false, join_lanes(fold_extreme(row, count, identity, fold, quickly), fold))

DEFINE_SUM(reduce_sum, fold_sum, false)
DEFINE_SUM(reduce_mean, fold_sum, true)
DEFINE_SUM(reduce_mean_square, fold_square, true)
DEFINE_EXTREME(reduce_min, INFINITY, minimum, lesser)
DEFINE_EXTREME(reduce_max, -INFINITY, maximum, greater)

static PlaneKernel *const reductions[REDUCE_FUNCTION_COUNT] = {[REDUCE_SUM] = reduce_sum,
                                                               [REDUCE_MEAN] = reduce_mean,
                                                               [REDUCE_MEAN_SQUARE] = reduce_mean_square,
                                                               [REDUCE_MIN] = reduce_min,
                                                               [REDUCE_MAX] = reduce_max};
