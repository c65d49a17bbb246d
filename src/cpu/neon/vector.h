/* The vector layer on 64-bit ARM. */
#pragma once

#define LANES 4
#define TILE_VECTORS 4
#include "cpu/simd/four_lanes.h"

#include <arm_neon.h>

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return vfmaq_f32(c, a, b);
}

INLINE Floats lesser(Floats a, Floats b) {
    return vminq_f32(a, b);
}

INLINE Floats greater(Floats a, Floats b) {
    return vmaxq_f32(a, b);
}

INLINE Floats square_root(Floats x) {
    return vsqrtq_f32(x);
}

INLINE Floats round_even(Floats x) {
    return vrndnq_f32(x);
}

INLINE Words least(Words a, Words b) {
    return vminq_s32(a, b);
}

INLINE Words most(Words a, Words b) {
    return vmaxq_s32(a, b);
}

INLINE Words add_pair_products(Words sum, Words a, Words b) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return (Words)((Bits)sum + (Bits)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b)));
}

INLINE Words look_up_bytes(Words table, Words indices) {
    return (Words)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

INLINE Words rounded_high_product(Words a, Words b) {
    return vqrdmulhq_s32(a, b);
}

INLINE Wides wides_of(Words low, Words high) {
    return (Wides){{vzip1q_s32(low, high), vzip2q_s32(low, high)}};
}

INLINE Words high_words(Words a, Words b, Wides addend) {
    return vuzp2q_s32((Words)vmlal_s32((int64x2_t)addend.parts[0], vget_low_s32(a), vget_low_s32(b)),
                      (Words)vmlal_high_s32((int64x2_t)addend.parts[1], a, b));
}

INLINE Floats permute(Floats x, Words lanes) {
    return (Floats)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(lanes * 0x04040404 + 0x03020100));
}

INLINE Words load_u8(const void *from) {
    return (Words)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)splat_bits(from)))));
}

INLINE Words load_i8(const void *from) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)splat_bits(from)))));
}

INLINE void store_low_bytes(void *to, Words x) {
    int32_t word = ((Words)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)splat_word(0x0c080400)))[0];
    memcpy(to, &word, sizeof word);
}

INLINE Floats load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE void store_f16(void *to, Floats x) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}
