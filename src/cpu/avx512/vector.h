/* The vector layer on AVX-512 F, BW, DQ and VL. */
#pragma once

#define LANES 16
#define TILE_VECTORS 4
#include "cpu/simd/vector.h"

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

INLINE Words rounded_high_product(Words a, Words b) {
    __m512i half = _mm512_set1_epi64(1 << 30);
    __m512i even = _mm512_add_epi64(_mm512_mul_epi32((__m512i)a, (__m512i)b), half);
    __m512i odd = _mm512_mul_epi32(_mm512_srli_epi64((__m512i)a, 32), _mm512_srli_epi64((__m512i)b, 32));
    odd = _mm512_add_epi64(odd, half);
    return (Words)_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 31), _mm512_add_epi64(odd, odd));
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
