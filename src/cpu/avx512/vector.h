/* The vector layer on AVX-512 F, BW, DQ and VL. */
#pragma once

#define LANES 16
#define TILE_VECTORS 4
#define MASKS_LANES
#define SCALES_BY_POWERS
#define ROUNDS_ESTIMATES
#include "cpu/simd/estimates.h"

#include <immintrin.h>

INLINE __mmask16 lane_mask(int64_t count) {
    return (__mmask16)((1u << count) - 1);
}

INLINE Floats splat(float x) {
    return _mm512_set1_ps(x);
}

INLINE Floats load_part(const void *from, int64_t count) {
    if (__builtin_constant_p(count) && count == LANES)
        return load(from);
    return _mm512_maskz_loadu_ps(lane_mask(count), from);
}

INLINE void store_part(void *to, Floats x, int64_t count) {
    if (__builtin_constant_p(count) && count == LANES)
        store(to, x);
    else
        _mm512_mask_storeu_ps(to, lane_mask(count), x);
}

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Floats lesser(Floats a, Floats b) {
    return _mm512_min_ps(a, b);
}

INLINE Floats greater(Floats a, Floats b) {
    return _mm512_max_ps(a, b);
}

INLINE Floats minimum(Floats a, Floats b) {
    return _mm512_mask_min_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}

INLINE Floats maximum(Floats a, Floats b) {
    return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}

INLINE Floats choose(Words mask, Floats if_set, Floats if_clear) {
    return (Floats)((mask & (Words)if_set) | (~mask & (Words)if_clear));
}

INLINE bool any(Words mask) {
    return _mm512_movepi32_mask((__m512i)mask);
}

INLINE Floats square_root(Floats x) {
    return _mm512_sqrt_ps(x);
}

INLINE Floats round_even(Floats x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE float lane_sum(Floats x) {
    return _mm512_reduce_add_ps(x);
}

/* Four rounds of interleaving row i with row i + 8 move each bit of the row number into the lane number. */
INLINE void transpose_square(Floats rows[LANES]) {
    Words low = (lane_numbers() >> 1) + (lane_numbers() & 1) * LANES, high = low + LANES / 2;
    UNROLLED
    for (int round = 0; round < 4; round++) {
        Floats mixed[LANES];
        UNROLLED
        for (int i = 0; i < LANES; i++)
            mixed[i] = _mm512_permutex2var_ps(rows[i / 2], (__m512i)(i % 2 ? high : low), rows[i / 2 + LANES / 2]);
        UNROLLED
        for (int i = 0; i < LANES; i++)
            rows[i] = mixed[i];
    }
}

INLINE Words least(Words a, Words b) {
    return (Words)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

INLINE Words most(Words a, Words b) {
    return (Words)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

INLINE Words add_pair_products(Words sum, Words a, Words b) {
    Words result = (Words)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16((__m512i)a, (__m512i)b));
    __asm__("" : "+v"(result)); /* or the compiler regroups the additions of a tile, and runs out of registers */
    return result;
}

INLINE Halves byte_pair_products(Words codes, Words x) {
    return (Halves)_mm512_maddubs_epi16((__m512i)codes, (__m512i)x);
}

INLINE Halves signed_byte_pair_products(Words codes, Words x) {
    __mmask64 negative = _mm512_movepi8_mask((__m512i)codes);
    return (Halves)_mm512_maddubs_epi16(_mm512_abs_epi8((__m512i)codes),
                                        _mm512_mask_sub_epi8((__m512i)x, negative, _mm512_setzero_si512(), (__m512i)x));
}

INLINE Words look_up_bytes(Words table, Words indices) {
    return (Words)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

INLINE Words rounded_high_product(Words a, Words b) {
    __m512i half = _mm512_set1_epi64(1 << 30);
    __m512i even = _mm512_add_epi64(_mm512_mul_epi32((__m512i)a, (__m512i)b), half);
    __m512i odd = _mm512_mul_epi32(_mm512_srli_epi64((__m512i)a, 32), _mm512_srli_epi64((__m512i)b, 32));
    odd = _mm512_add_epi64(odd, half);
    return (Words)_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 31), _mm512_add_epi64(odd, odd));
}

/* The even lanes, then the odd. */
INLINE Wides wides_of(Words low, Words high) {
    return (Wides){{(Words)_mm512_mask_shuffle_epi32((__m512i)low, 0xaaaa, (__m512i)high, _MM_PERM_CCAA),
                    (Words)_mm512_mask_shuffle_epi32((__m512i)high, 0x5555, (__m512i)low, _MM_PERM_DDBB)}};
}

INLINE Words high_words(Words a, Words b, Wides addend) {
    __m512i even = _mm512_add_epi64(_mm512_mul_epi32((__m512i)a, (__m512i)b), (__m512i)addend.parts[0]);
    __m512i odd = _mm512_mul_epi32(_mm512_srli_epi64((__m512i)a, 32), _mm512_srli_epi64((__m512i)b, 32));
    odd = _mm512_add_epi64(odd, (__m512i)addend.parts[1]);
    return (Words)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB);
}

INLINE Floats permute(Floats x, Words lanes) {
    return _mm512_permutexvar_ps((__m512i)lanes, x);
}

INLINE Floats less_nearest_integer(Floats x) {
    return _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE Floats less_nearest_32nd(Floats x) {
    return _mm512_reduce_ps(x, 5 << 4 | _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE Floats scale_by_power(Floats x, Floats exponent) {
    return _mm512_scalef_ps(x, exponent);
}

INLINE Floats scale_unless_below(Floats x, Floats exponent, float lowest) {
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(exponent, splat(lowest), _CMP_NLT_UQ), x, exponent);
}

INLINE Floats pick_of_32(const float *table, Words indices) {
    return _mm512_permutex2var_ps(load(table), (__m512i)indices, load(table + LANES));
}

/* In the low byte of each half by its low six bits, and in the high byte by those and 64. */
INLINE __m512i pick_pairs(const Halves table[4], __m512i halves) {
    return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(halves, _mm512_set1_epi16(128)),
                                   _mm512_permutex2var_epi16((__m512i)table[0], halves, (__m512i)table[1]),
                                   _mm512_permutex2var_epi16((__m512i)table[2], halves, (__m512i)table[3]));
}

INLINE Words pick_of_256(const Halves table[4], Words bytes) {
    const __mmask64 odd_bytes = 0xaaaaaaaaaaaaaaaa;
    const __m512i even = pick_pairs(table, (__m512i)bytes),
                  odd = pick_pairs(table, _mm512_srli_epi16((__m512i)bytes, 8));
    return (Words)_mm512_mask_blend_epi8(_mm512_test_epi8_mask((__m512i)bytes, _mm512_set1_epi8(64)),
                                         _mm512_mask_blend_epi8(odd_bytes, even, _mm512_slli_epi16(odd, 8)),
                                         _mm512_mask_blend_epi8(odd_bytes, _mm512_srli_epi16(even, 8), odd));
}

INLINE Words load_some_bytes(const void *from, bool is_signed, int64_t count) {
    __m128i bytes = _mm_maskz_loadu_epi8(lane_mask(count), from);
    return (Words)(is_signed ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
}

INLINE Halves widened_bytes(const void *from, uint8_t flip, int64_t count) {
    const __m256i bytes = __builtin_constant_p(count) && count == 2 * LANES
                              ? _mm256_loadu_si256(from)
                              : _mm256_maskz_loadu_epi8((__mmask32)((1ull << count) - 1), from);
    return (Halves)_mm512_cvtepi8_epi16(bytes ^ _mm256_set1_epi8((char)flip));
}

INLINE void store_some_bytes(void *to, Words x, int64_t count) {
    _mm_mask_storeu_epi8(to, lane_mask(count), _mm512_cvtepi32_epi8((__m512i)x));
}

/* The bounds are those of signed bytes, or else of unsigned ones. */
INLINE void store_clamped_bytes(void *to, const Words x[4], int32_t low, int32_t high) {
    __m512i first = _mm512_packs_epi32((__m512i)x[0], (__m512i)x[1]);
    __m512i second = _mm512_packs_epi32((__m512i)x[2], (__m512i)x[3]);
    __m512i lows = _mm512_set1_epi8((char)low), highs = _mm512_set1_epi8((char)high);
    __m512i bytes = low < 0 ? _mm512_min_epi8(_mm512_max_epi8(_mm512_packs_epi16(first, second), lows), highs)
                            : _mm512_min_epu8(_mm512_max_epu8(_mm512_packus_epi16(first, second), lows), highs);
    store(to, permute((Floats)bytes, (lane_numbers() & 3) * 4 + (lane_numbers() >> 2)));
}

INLINE CodeBounds code_bounds(int32_t low, int32_t high, int32_t margin) {
    return (CodeBounds){(Words)_mm512_set1_epi8((char)low), (Words)_mm512_set1_epi8((char)high),
                        (Words)_mm512_set1_epi32(2 * margin), low < 0};
}

/* A word's high half is the code, and its low half the distance past a tie. What is no number, or too large for a word,
 * converts to one with a low half of zero. */
INLINE Words round_estimates(const Floats x[4], const CodeBounds *bounds, bool *doubts) {
    __m512i words[4];
    UNROLLED
    for (int v = 0; v < 4; v++)
        words[v] = _mm512_cvttps_epi32(x[v]);
    __m512i nearest = _mm512_min_epu16(_mm512_min_epu16(words[0], words[1]), _mm512_min_epu16(words[2], words[3]));
    *doubts = _mm512_cmplt_epu16_mask(nearest, (__m512i)bounds->margins) != 0;
    const __m512i highs = _mm512_set_epi16(63, 61, 59, 57, 55, 53, 51, 49, 47, 45, 43, 41, 39, 37, 35, 33, 31, 29, 27,
                                           25, 23, 21, 19, 17, 15, 13, 11, 9, 7, 5, 3, 1);
    __m512i first = _mm512_permutex2var_epi16(words[0], highs, words[1]);
    __m512i second = _mm512_permutex2var_epi16(words[2], highs, words[3]);
    __m512i low = (__m512i)bounds->low, high = (__m512i)bounds->high;
    __m512i bytes = bounds->is_signed ? _mm512_min_epi8(_mm512_max_epi8(_mm512_packs_epi16(first, second), low), high)
                                      : _mm512_min_epu8(_mm512_max_epu8(_mm512_packus_epi16(first, second), low), high);
    return (Words)_mm512_permutexvar_epi64(_mm512_set_epi64(7, 5, 3, 1, 6, 4, 2, 0), bytes);
}

INLINE void store_byte_range(void *to, Words bytes, int64_t first, int64_t count) {
    if (__builtin_constant_p(count) && count == sizeof bytes)
        store(to, (Floats)bytes);
    else if (__builtin_constant_p(first) && first == LANES * 2)
        _mm256_mask_storeu_epi8(to, (__mmask32)((1ull << count) - 1), _mm512_extracti64x4_epi64((__m512i)bytes, 1));
    else /* NOLINTNEXTLINE(performance-no-int-to-ptr): the bytes before `to` are not touched */
        _mm512_mask_storeu_epi8((void *)((uintptr_t)to - (uintptr_t)first), ~0ull >> (64 - count) << first,
                                (__m512i)bytes);
}

/* Unpacking works within each quarter of a vector, so the rows' words are first dealt out among those. */
INLINE void interleave_bytes(Words words[4], const uint8_t *const rows[3], uint8_t flip, int64_t count) {
    const __m512i zero = _mm512_setzero_si512();
    __m512i x[3];
    UNROLLED
    for (int k = 0; k < 3; k++) {
        x[k] = __builtin_constant_p(count) && count == sizeof zero
                   ? (__m512i)load(rows[k])
                   : _mm512_maskz_loadu_epi8(~0ull >> (64 - count), rows[k]);
        x[k] = (__m512i)permute((Floats)x[k], (lane_numbers() & 3) * 4 + (lane_numbers() >> 2)) ^
               _mm512_set1_epi8((char)flip);
    }
    words[0] = (Words)_mm512_unpacklo_epi16(_mm512_unpacklo_epi8(x[0], x[1]), _mm512_unpacklo_epi8(x[2], zero));
    words[1] = (Words)_mm512_unpackhi_epi16(_mm512_unpacklo_epi8(x[0], x[1]), _mm512_unpacklo_epi8(x[2], zero));
    words[2] = (Words)_mm512_unpacklo_epi16(_mm512_unpackhi_epi8(x[0], x[1]), _mm512_unpackhi_epi8(x[2], zero));
    words[3] = (Words)_mm512_unpackhi_epi16(_mm512_unpackhi_epi8(x[0], x[1]), _mm512_unpackhi_epi8(x[2], zero));
}

INLINE Words load_u8(const void *from) {
    return (Words)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

INLINE Words load_i8(const void *from) {
    return (Words)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

INLINE void store_low_bytes(void *to, Words x) {
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)x));
}

INLINE Floats load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE void store_f16(void *to, Floats x) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
