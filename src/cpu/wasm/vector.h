/* The vector layer on WebAssembly's 128-bit SIMD, which has no fused multiply-add. */
#pragma once

#define LANES 4
#define TILE_VECTORS 4
#define TILE_HEIGHT 2 /* on x86 an engine has 15 registers, and a product takes one besides its factors */
#define FUSES 0
#include "cpu/simd/four_lanes.h"

#include <wasm_simd128.h>

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return a * b + c;
}

/* The "pseudo" forms are one instruction on x86. */
INLINE Floats lesser(Floats a, Floats b) {
    return (Floats)wasm_f32x4_pmin((v128_t)b, (v128_t)a);
}

INLINE Floats greater(Floats a, Floats b) {
    return (Floats)wasm_f32x4_pmax((v128_t)b, (v128_t)a);
}

INLINE Floats square_root(Floats x) {
    return (Floats)wasm_f32x4_sqrt((v128_t)x);
}

INLINE Floats round_even(Floats x) {
    return (Floats)wasm_f32x4_nearest((v128_t)x);
}

INLINE Words least(Words a, Words b) {
    return wasm_i32x4_min(a, b);
}

INLINE Words most(Words a, Words b) {
    return wasm_i32x4_max(a, b);
}

INLINE Words add_pair_products(Words sum, Words a, Words b) {
    return wasm_i32x4_add(sum, wasm_i32x4_dot_i16x8(a, b));
}

INLINE Words look_up_bytes(Words table, Words indices) {
    return wasm_i8x16_swizzle(table, indices);
}

/* The first two lanes, then the others. */
INLINE Wides wides_of(Words low, Words high) {
    return (Wides){{wasm_i32x4_shuffle(low, high, 0, 4, 1, 5), wasm_i32x4_shuffle(low, high, 2, 6, 3, 7)}};
}

INLINE Wides add_wide_products(Words a, Words b, Wides addend) {
    return (Wides){{wasm_i64x2_add(wasm_i64x2_extmul_low_i32x4(a, b), addend.parts[0]),
                    wasm_i64x2_add(wasm_i64x2_extmul_high_i32x4(a, b), addend.parts[1])}};
}

INLINE Words high_words(Words a, Words b, Wides addend) {
    Wides sums = add_wide_products(a, b, addend);
    return wasm_i32x4_shuffle(sums.parts[0], sums.parts[1], 1, 3, 5, 7);
}

INLINE Words rounded_high_product(Words a, Words b) {
    Wides sums = add_wide_products(a, b, (Wides){{wasm_i64x2_splat(1 << 30), wasm_i64x2_splat(1 << 30)}});
    return wasm_i32x4_shuffle(wasm_i64x2_shl(sums.parts[0], 1), wasm_i64x2_shl(sums.parts[1], 1), 1, 3, 5, 7);
}

INLINE Floats permute(Floats x, Words lanes) {
    return (Floats)look_up_bytes((Words)x, bytes_of_lanes(lanes));
}

INLINE Words load_u8(const void *from) {
    return wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(from)));
}

INLINE Words load_i8(const void *from) {
    return wasm_i32x4_extend_low_i16x8(wasm_i16x8_extend_low_i8x16(wasm_v128_load32_zero(from)));
}

INLINE void store_low_bytes(void *to, Words x) {
    wasm_v128_store32_lane(to, wasm_i8x16_shuffle(x, x, 0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), 0);
}

/* The exponent moves by 112. A denormal half is a count of 2^-24, and infinities and NaNs get the last exponent. */
INLINE Floats load_f16(const void *from) {
    Words halves = wasm_u32x4_load16x4(from), size = halves & 0x7fff;
    Words normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & 112 << 23);
    Floats positive = choose(size < 0x400, to_floats(size) * 0x1p-24f, (Floats)normal);
    return with_sign_of(positive, (Floats)((Bits)halves << 16));
}

INLINE void store_f16(void *to, Floats x) {
    store_f16_by_lane(to, x);
}
