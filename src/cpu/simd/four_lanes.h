/* The part of the vector layer that is the same wherever a vector has four lanes and no masks. */
#pragma once

#include "cpu/simd/vector.h"

INLINE Floats splat(float x) {
    return (Floats){x, x, x, x};
}

OUTLINE Floats load_some(const void *from, int64_t count) {
    Floats x = {0};
    memcpy(&x, from, 4);
    if (count > 1)
        x[1] = splat_bits((const char *)from + 4)[0];
    if (count > 2)
        x[2] = splat_bits((const char *)from + 8)[0];
    return x;
}

OUTLINE void store_some(void *to, Floats x, int64_t count) {
    for (int lane = 0; lane < count; lane++)
        memcpy((char *)to + 4 * lane, (char *)&x + 4 * lane, 4);
}

INLINE Floats load_part(const void *from, int64_t count) {
    return __builtin_expect(count == LANES, 1) ? load(from) : load_some(from, count);
}

INLINE void store_part(void *to, Floats x, int64_t count) {
    if (__builtin_expect(count == LANES, 1))
        store(to, x);
    else
        store_some(to, x, count);
}

INLINE Floats choose(Words mask, Floats if_set, Floats if_clear) {
    return (Floats)((mask & (Words)if_set) | (~mask & (Words)if_clear));
}

INLINE bool any(Words mask) {
    return mask[0] | mask[1] | mask[2] | mask[3];
}

INLINE float lane_sum(Floats x) {
    return (x[0] + x[1]) + (x[2] + x[3]);
}

INLINE void transpose_square(Floats rows[LANES]) {
    Floats a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        rows[lane] = (Floats){a[lane], b[lane], c[lane], d[lane]};
}

INLINE Halves byte_pair_products(Words codes, Words x) {
    return ((Halves)codes & 0xff) * ((Halves)((Bits)x << 8) >> 8) + ((Halves)codes >> 8) * ((Halves)x >> 8);
}

INLINE Halves signed_byte_pair_products(Words codes, Words x) {
    return ((Halves)((Bits)codes << 8) >> 8) * ((Halves)((Bits)x << 8) >> 8) + ((Halves)codes >> 8) * ((Halves)x >> 8);
}

/* Turns the indices of lanes into those of their bytes, for look_up_bytes. */
INLINE Words bytes_of_lanes(Words lanes) {
    return lanes * 0x04040404 + 0x03020100;
}

/* The rest are for sets that lack an instruction. */

INLINE Floats square_root_by_lane(Floats x) {
    return (Floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE Floats round_by_adding(Floats x) {
    Floats size = magnitude(x);
    return choose(size < 0x1p23f, with_sign_of(size + 0x1p23f - 0x1p23f, x), x);
}

INLINE void store_f16_by_lane(void *to, Floats x) {
    for (int lane = 0; lane < LANES; lane++)
        ((uint16_t *)to)[lane] = f32_to_f16(x[lane]);
}
