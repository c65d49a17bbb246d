#include "cpu/avx512/vector.h"

#include "cpu/simd/multiply.h"

INLINE Floats add_bf16_pairs(Floats a, Floats b, Floats sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

DEFINE_MULTIPLY(multiply_bf16, add_bf16_pairs, true)

static void convert_to_bf16(void *to, const void *from, fr_type type, int32_t zero, int64_t count) {
    (void)type, (void)zero;
    FOR_HOT_VECTORS(count, {
        __m256i halves = (__m256i)_mm512_cvtneps_pbh(load_part((const float *)from + i, n));
        _mm256_mask_storeu_epi16((uint16_t *)to + i, lane_mask(n + n % 2), halves);
    });
}

const Multiplier avx512_bf16 = {PACK_BF16_PAIRS, LANES, PANEL, FR_NO_TYPE, multiply_bf16, .convert = convert_to_bf16};
