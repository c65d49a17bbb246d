/* The vector layer, on the compiler's vector types, which bring the arithmetic and comparison operators.
 *
 * An instruction set's vector.h defines LANES and TILE_VECTORS (a product's tile is TILE_ROWS by that many registers),
 * includes this file, and defines the functions that it declares. With MASKS_LANES or SCALES_BY_POWERS it has
 * instructions for a few more, and with ROUNDS_ESTIMATES for those of estimates.h. */
#pragma once

#include "base/arithmetic.h"
#include "cpu/kernel_set.h"

#include <math.h>
#include <string.h>

#ifdef SMALLEST /* of a last resort, in a build that is made small */
#define INLINE static inline __attribute__((unused))
#else
#define INLINE static inline __attribute__((always_inline, unused))
#endif
#define OUTLINE static __attribute__((noinline, unused)) /* for rare paths, which would swell every kernel */

/* Unrolling keeps arrays of vectors in registers. Under a sanitizer it would only cost minutes of compiling. */
#if defined(__SANITIZE_ADDRESS__) || defined(SMALLEST)
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

/* A build that is made small has fewer and shorter loops over packed weights. */
#ifdef FEW_LOOPS
#define UNROLLED_IF_ROOM _Pragma("GCC unroll 2")
#else
#define FEW_LOOPS 0
#define UNROLLED_IF_ROOM UNROLLED
#endif

/* Keeps the compiler from regrouping a tile's integer additions, which runs it out of registers. */
#if defined(__x86_64__)
#define KEEP_IN_ORDER(sum) __asm__("" : "+v"(sum))
#else
#define KEEP_IN_ORDER(sum) (void)(sum)
#endif

/* A compact set leaves out the variants that are only quicker. */
#ifndef COMPACT
#define COMPACT 0
#endif

#if COMPACT || FEW_LOOPS
#define ROOMY 0
#else
#define ROOMY 1
#endif

/* Whether multiply_add rounds once. */
#ifndef FUSES
#define FUSES 1
#endif

/* WebAssembly's engines compile it again. They issue all of a block's loads first, so an unrolled loop spills. */
#ifdef __wasm__
#define COMPILED_AGAIN 1
#else
#define COMPILED_AGAIN 0
#endif

/* A set that is short of registers takes fewer than TILE_ROWS at a time. */
#ifndef TILE_HEIGHT
#define TILE_HEIGHT TILE_ROWS
#endif

enum { PANEL = LANES * TILE_VECTORS, CACHE_LINE = 64 };

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Words __attribute__((vector_size(4 * LANES))); /* a comparison gives -1 or 0 in each */
typedef uint32_t Bits __attribute__((vector_size(4 * LANES))); /* for arithmetic that wraps */
typedef int16_t Halves __attribute__((vector_size(4 * LANES)));

/* A 64-bit number for each lane, as the instruction set likes to hold them. */
typedef struct Wides {
    Words parts[2];
} Wides;

/* Adds products of the words of a and b to each lane, whatever the words hold. */
typedef Floats Accumulate(Floats a, Floats b, Floats sum);

INLINE Floats splat(float x);
INLINE Floats load_part(const void *from, int64_t count); /* 1 to LANES words, then zeros */
INLINE void store_part(void *to, Floats x, int64_t count);
INLINE Floats multiply_add(Floats a, Floats b, Floats c);
INLINE Floats lesser(Floats a, Floats b); /* NaN if b is, as is `greater` */
INLINE Floats greater(Floats a, Floats b);
INLINE Floats choose(Words mask, Floats if_set, Floats if_clear);
INLINE bool any(Words mask);
INLINE Floats square_root(Floats x);
INLINE Floats round_even(Floats x);
INLINE float lane_sum(Floats x);
INLINE void transpose_square(Floats rows[LANES]);
INLINE Words least(Words a, Words b);
INLINE Words most(Words a, Words b);
INLINE Words add_pair_products(Words sum, Words a, Words b); /* of the two i16 in each word */
INLINE Halves byte_pair_products(Words codes, Words x);      /* of bytes below 128 and signed bytes, two to each i16 */
INLINE Halves signed_byte_pair_products(Words codes, Words x); /* the same of any signed bytes, and those above -128 */
INLINE Words look_up_bytes(Words table, Words indices);        /* below 16, in a table that repeats every 16 bytes */
INLINE Words rounded_high_product(Words a, Words b);           /* (a * b + 2^30) >> 31, in 64 bits */
INLINE Wides wides_of(Words low, Words high);
INLINE Words high_words(Words a, Words b, Wides addend); /* (a * b + addend) >> 32 */
INLINE Floats permute(Floats x, Words lanes);
INLINE Words load_u8(const void *from);
INLINE Words load_i8(const void *from);
INLINE void store_low_bytes(void *to, Words x);
INLINE Floats load_f16(const void *from);
INLINE void store_f16(void *to, Floats x);

INLINE Floats load(const void *from) {
    Floats x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(void *to, Floats x) {
    memcpy(to, &x, sizeof x);
}

/* Into the first-level cache. There need be no object at the address. */
INLINE void fetch(const void *base, ptrdiff_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)bytes)); /* NOLINT(performance-no-int-to-ptr) */
}

/* Into the second. */
INLINE void fetch_far(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE Floats splat_bits(const void *word) {
    float x;
    memcpy(&x, word, sizeof x);
    return splat(x);
}

INLINE Words splat_word(int32_t x) {
    return (Words){0} + x;
}

INLINE Words lane_numbers(void) {
    static const int32_t numbers[MAX_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (Words)load(numbers);
}

INLINE Words first_lanes(int64_t count) {
    return lane_numbers() < splat_word((int32_t)count);
}

INLINE Floats to_floats(Words x) {
    return __builtin_convertvector(x, Floats);
}

INLINE Floats magnitude(Floats x) {
    return (Floats)((Words)x & INT32_MAX);
}

INLINE Floats with_sign_of(Floats positive, Floats x) {
    return (Floats)((Words)positive | ((Words)x & INT32_MIN));
}

INLINE Floats clamp(Floats x, Floats low, Floats high) {
    return lesser(high, greater(low, x));
}

#ifdef MASKS_LANES
INLINE Words load_some_bytes(const void *from, bool is_signed, int64_t count);
INLINE void store_some_bytes(void *to, Words x, int64_t count);
INLINE void store_clamped_bytes(void *to, const Words x[4], int32_t low, int32_t high);
INLINE Floats minimum(Floats a, Floats b); /* NaN if either is, as is `maximum` */
INLINE Floats maximum(Floats a, Floats b);
/* Entry i of the table is byte i / 64 % 2 of half i % 64 of its pair of vectors i / 128. */
INLINE Words pick_of_256(const Halves table[4], Words bytes);
INLINE Floats pick_of_32(const float *table, Words indices); /* by their low bits */
#else
INLINE void store_clamped_bytes(void *to, const Words x[4], int32_t low, int32_t high) {
    UNROLLED
    for (int v = 0; v < 4; v++)
        store_low_bytes((char *)to + v * LANES, least(most(x[v], splat_word(low)), splat_word(high)));
}

OUTLINE Words load_some_bytes(const void *from, bool is_signed, int64_t count) {
    uint8_t padded[LANES] = {0};
    memcpy(padded, from, (size_t)count);
    return is_signed ? load_i8(padded) : load_u8(padded);
}

OUTLINE void store_some_bytes(void *to, Words x, int64_t count) {
    uint8_t padded[LANES];
    store_low_bytes(padded, x);
    memcpy(to, padded, (size_t)count);
}
#endif

/* The first `count` of a vector's worth of bytes, widened. */
INLINE Words load_bytes(const void *from, bool is_signed, int64_t count) {
    return count < LANES ? load_some_bytes(from, is_signed, count) : is_signed ? load_i8(from) : load_u8(from);
}

/* The first `count` of twice a vector's worth of bytes, with `flip` added, as signed ones. */
INLINE Halves widened_bytes(const void *from, uint8_t flip, int64_t count);

#ifndef MASKS_LANES
INLINE Halves widened_bytes(const void *from, uint8_t flip, int64_t count) {
    int8_t bytes __attribute__((vector_size(2 * LANES))) = {0};
    memcpy(&bytes, from, (size_t)count);
    return __builtin_convertvector(bytes ^ (int8_t)flip, Halves);
}
#endif

INLINE void store_bytes(void *to, Words x, int64_t count) {
    if (count < LANES)
        store_some_bytes(to, x, count);
    else
        store_low_bytes(to, x);
}

INLINE Floats finish_lanes(const Finish *finish, Floats sum, ptrdiff_t offset, int64_t count) {
    if (finish->addend)
        sum += load_part(finish->addend + offset, count);
    return finish->clamps ? clamp(sum, splat(finish->low), splat(finish->high)) : sum;
}

/* Runs the statement for each vector of a row, with `i` its first place and `n` its length. Every element meets the
 * same instructions, however rows are cut. */
#define FOR_VECTORS(count, ...)                                                                                        \
    do {                                                                                                               \
        for (int64_t i = 0; i < (count); i += LANES) {                                                                 \
            const int64_t n = min_i64(LANES, (count)-i);                                                               \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
    } while (0)

/* The same for short statements that run often, at twice the code: `n` is a constant but for the last vector. */
#if COMPACT
#define FOR_HOT_VECTORS FOR_VECTORS
#else
#define FOR_HOT_VECTORS(count, ...)                                                                                    \
    do {                                                                                                               \
        int64_t i = 0;                                                                                                 \
        for (const int64_t n = LANES; i + n <= (count); i += n) {                                                      \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
        const int64_t n = (count)-i;                                                                                   \
        if (n > 0) {                                                                                                   \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
    } while (0)
#endif
