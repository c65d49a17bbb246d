/* Bytes from an Estimator, in the sets that have a quick way to round and check four vectors at once. */
#pragma once

#include "cpu/simd/vector.h"

enum { BYTE_VECTORS = 4 }; /* whose bytes fill one */

#if defined(ROUNDS_ESTIMATES) && ROOMY
enum { ESTIMATES = true };
#else
enum { ESTIMATES = false };
#endif

typedef struct CodeBounds {
    Words low, high, margins; /* as the instruction set likes to hold them */
    bool is_signed;
} CodeBounds;

#ifdef ROUNDS_ESTIMATES
INLINE CodeBounds code_bounds(int32_t low, int32_t high, int32_t margin);
/* Four vectors of estimates to one of bytes within the bounds. `doubts` gets whether any is too near a tie, or no
 * number. */
INLINE Words round_estimates(const Floats x[4], const CodeBounds *bounds, bool *doubts);
INLINE void store_byte_range(void *to, Words bytes, int64_t first, int64_t count); /* the first of them at `to` */
/* Word i gets byte i of each row, with `flip` added, and then a zero. */
INLINE void interleave_bytes(Words words[4], const uint8_t *const rows[3], uint8_t flip, int64_t count);
#else /* these only let the callers compile */
INLINE CodeBounds code_bounds(int32_t low, int32_t high, int32_t margin) {
    return (CodeBounds){splat_word(low), splat_word(high), splat_word(margin), low < 0};
}

INLINE Words round_estimates(const Floats x[4], const CodeBounds *bounds, bool *doubts) {
    (void)x;
    *doubts = true;
    return bounds->low;
}

INLINE void store_byte_range(void *to, Words bytes, int64_t first, int64_t count) {
    memcpy(to, (const char *)&bytes + first, (size_t)count);
}

INLINE void interleave_bytes(Words words[4], const uint8_t *const rows[3], uint8_t flip, int64_t count) {
    memset(words, 0, 4 * sizeof *words);
    for (int64_t i = 0; i < 3 * count; i++)
        ((uint8_t *)words)[i / 3 * 4 + i % 3] = rows[i % 3][i / 3] ^ flip;
}
#endif

/* The sums of `height` rows of `width` vectors, which fill no more than BYTE_VECTORS. False if they are in doubt. */
INLINE bool store_estimated(char *to, ptrdiff_t step, const Words *sums, const float *scales, const float *offsets,
                            const CodeBounds *bounds, int height, int width, int64_t columns) {
    Floats estimates[BYTE_VECTORS];
    UNROLLED
    for (int i = 0; i < BYTE_VECTORS; i++)
        estimates[i] = i < height * width ? multiply_add(to_floats(sums[i]), load(scales + i % width * LANES),
                                                         load(offsets + i % width * LANES))
                                          : estimates[0];
    bool doubts;
    const Words bytes = round_estimates(estimates, bounds, &doubts);
    UNROLLED
    for (int r = 0; r < height; r++)
        store_byte_range(to + r * step, bytes, r * width * LANES, columns);
    return !doubts;
}

/* The rows that have a bit in `doubts`. They have waited, since a call would spill their neighbours' registers. */
OUTLINE void requantize_doubts(const Requantizer *q, char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step,
                               uint64_t doubts, int64_t column, int64_t columns) {
    for (; doubts; doubts &= doubts - 1) {
        const int r = __builtin_ctzll(doubts);
        q->estimator.exactly(q, &(Plane){to + r * to_step, 0, 1}, &(Plane){(char *)from + r * from_step, 0, 4}, 1,
                             column, columns);
    }
}
