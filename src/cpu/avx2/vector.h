/* The vector layer on AVX2 with FMA and F16C. */
#pragma once

#define LANES 8
#define TILE_VECTORS 2
#include "cpu/simd/vector.h"

#include <immintrin.h>

INLINE Floats splat(float x) {
    return _mm256_set1_ps(x);
}

INLINE Floats load_part(const void *from, int64_t count) {
    if (__builtin_expect(count == LANES, 1))
        return load(from);
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
}

INLINE void store_part(void *to, Floats x, int64_t count) {
    if (__builtin_expect(count == LANES, 1))
        store(to, x);
    else
        _mm256_maskstore_ps(to, (__m256i)first_lanes(count), x);
}

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE Floats lesser(Floats a, Floats b) {
    return _mm256_min_ps(a, b);
}

INLINE Floats greater(Floats a, Floats b) {
    return _mm256_max_ps(a, b);
}

INLINE Floats choose(Words mask, Floats if_set, Floats if_clear) {
    return _mm256_blendv_ps(if_clear, if_set, (Floats)mask);
}

INLINE bool any(Words mask) {
    return _mm256_movemask_ps((Floats)mask);
}

INLINE Floats square_root(Floats x) {
    return _mm256_sqrt_ps(x);
}

INLINE Floats round_even(Floats x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE float lane_sum(Floats x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

INLINE void transpose_square(Floats rows[LANES]) {
    Floats pairs[LANES], quads[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    UNROLLED
    for (int i = 0; i < LANES; i += 2) {
        int first = i / 4 * 4 + i / 2 % 2;
        quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
    }
    UNROLLED
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

INLINE Words least(Words a, Words b) {
    return (Words)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

INLINE Words most(Words a, Words b) {
    return (Words)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE Words add_pair_products(Words sum, Words a, Words b) {
    Words result = (Words)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b));
    KEEP_IN_ORDER(result);
    return result;
}

INLINE Halves byte_pair_products(Words codes, Words x) {
    return (Halves)_mm256_maddubs_epi16((__m256i)codes, (__m256i)x);
}

INLINE Halves signed_byte_pair_products(Words codes, Words x) {
    return (Halves)_mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)codes), _mm256_sign_epi8((__m256i)x, (__m256i)codes));
}

INLINE Words look_up_bytes(Words table, Words indices) {
    return (Words)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

INLINE Words rounded_high_product(Words a, Words b) {
    __m256i half = _mm256_set1_epi64x(1 << 30);
    __m256i even = _mm256_add_epi64(_mm256_mul_epi32((__m256i)a, (__m256i)b), half);
    __m256i odd = _mm256_mul_epi32(_mm256_srli_epi64((__m256i)a, 32), _mm256_srli_epi64((__m256i)b, 32));
    odd = _mm256_add_epi64(odd, half);
    return (Words)_mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_add_epi64(odd, odd), 0xaa);
}

/* The even lanes, then the odd. */
INLINE Wides wides_of(Words low, Words high) {
    return (Wides){{(Words)_mm256_blend_epi32((__m256i)low, _mm256_slli_epi64((__m256i)high, 32), 0xaa),
                    (Words)_mm256_blend_epi32(_mm256_srli_epi64((__m256i)low, 32), (__m256i)high, 0xaa)}};
}

INLINE Words high_words(Words a, Words b, Wides addend) {
    __m256i even = _mm256_add_epi64(_mm256_mul_epi32((__m256i)a, (__m256i)b), (__m256i)addend.parts[0]);
    __m256i odd = _mm256_mul_epi32(_mm256_srli_epi64((__m256i)a, 32), _mm256_srli_epi64((__m256i)b, 32));
    odd = _mm256_add_epi64(odd, (__m256i)addend.parts[1]);
    return (Words)_mm256_blend_epi32(_mm256_srli_epi64(even, 32), odd, 0xaa);
}

INLINE Floats permute(Floats x, Words lanes) {
    return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
}

INLINE Words load_u8(const void *from) {
    return (Words)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

INLINE Words load_i8(const void *from) {
    return (Words)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}

INLINE void store_low_bytes(void *to, Words x) {
    __m256i bytes = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
}

INLINE Floats load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

INLINE void store_f16(void *to, Floats x) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
