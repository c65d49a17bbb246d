/* The vector layer on ARM. The 32-bit form has half the registers and fewer instructions, and they take denormal floats
 * for zero. */
#pragma once

#define LANES 4
#ifdef __aarch64__
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
#include "cpu/simd/four_lanes.h"

#include <arm_neon.h>

#ifdef __aarch64__
INLINE Floats square_root(Floats x) {
    return vsqrtq_f32(x);
}

INLINE Floats round_even(Floats x) {
    return vrndnq_f32(x);
}

INLINE Words add_neighbours(Words low, Words high) {
    return vpaddq_s32(low, high);
}

INLINE Words look_up_bytes(Words table, Words indices) {
    return (Words)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}
#else
INLINE Floats square_root(Floats x) {
    return square_root_by_lane(x);
}

INLINE Floats round_even(Floats x) {
    return round_by_adding(x);
}

INLINE Words add_neighbours(Words low, Words high) {
    return vcombine_s32(vpadd_s32(vget_low_s32(low), vget_high_s32(low)),
                        vpadd_s32(vget_low_s32(high), vget_high_s32(high)));
}

INLINE Words look_up_bytes(Words table, Words indices) {
    uint8x8x2_t halves = {{vget_low_u8((uint8x16_t)table), vget_high_u8((uint8x16_t)table)}};
    return (Words)vcombine_u8(vtbl2_u8(halves, vget_low_u8((uint8x16_t)indices)),
                              vtbl2_u8(halves, vget_high_u8((uint8x16_t)indices)));
}
#endif

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return vfmaq_f32(c, a, b);
}

INLINE Floats lesser(Floats a, Floats b) {
    return vminq_f32(a, b);
}

INLINE Floats greater(Floats a, Floats b) {
    return vmaxq_f32(a, b);
}

INLINE Words least(Words a, Words b) {
    return vminq_s32(a, b);
}

INLINE Words most(Words a, Words b) {
    return vmaxq_s32(a, b);
}

INLINE Words add_pair_products(Words sum, Words a, Words b) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    int32x4_t high = vmull_s16(vget_high_s16((int16x8_t)a), vget_high_s16((int16x8_t)b));
    return (Words)((Bits)sum + (Bits)add_neighbours(low, high));
}

INLINE Words rounded_high_product(Words a, Words b) {
    return vqrdmulhq_s32(a, b);
}

INLINE Wides wides_of(Words low, Words high) {
    int32x4x2_t pairs = vzipq_s32(low, high);
    return (Wides){{pairs.val[0], pairs.val[1]}};
}

INLINE Words high_words(Words a, Words b, Wides addend) {
    return vuzpq_s32((int32x4_t)vmlal_s32((int64x2_t)addend.parts[0], vget_low_s32(a), vget_low_s32(b)),
                     (int32x4_t)vmlal_s32((int64x2_t)addend.parts[1], vget_high_s32(a), vget_high_s32(b)))
        .val[1];
}

INLINE Floats permute(Floats x, Words lanes) {
    return (Floats)look_up_bytes((Words)x, bytes_of_lanes(lanes));
}

INLINE Words load_u8(const void *from) {
    return (Words)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)splat_bits(from)))));
}

INLINE Words load_i8(const void *from) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)splat_bits(from)))));
}

INLINE void store_low_bytes(void *to, Words x) {
    int32_t word = look_up_bytes(x, splat_word(0x0c080400))[0];
    memcpy(to, &word, sizeof word);
}

INLINE Floats load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE void store_f16(void *to, Floats x) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}
