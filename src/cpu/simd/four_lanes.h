/* The part of the vector layer that is the same wherever a vector has four lanes and no masks. */
#pragma once

#include "cpu/simd/vector.h"

INLINE Floats splat(float x) {
    return (Floats){x, x, x, x};
}

INLINE Floats load_part(const void *from, int64_t count) {
    if (count == LANES)
        return load(from);
    Words x = {0};
    UNROLLED
    for (int lane = 0; lane < LANES - 1; lane++) {
        int32_t word = 0;
        if (lane < count)
            memcpy(&word, (const int32_t *)from + lane, sizeof word);
        x[lane] = word;
    }
    return (Floats)x;
}

INLINE void store_part(void *to, Floats x, int64_t count) {
    if (count == LANES) {
        store(to, x);
        return;
    }
    UNROLLED
    for (int lane = 0; lane < LANES - 1; lane++) {
        int32_t word = ((Words)x)[lane];
        if (lane < count)
            memcpy((int32_t *)to + lane, &word, sizeof word);
    }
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

INLINE Words load_u8(const void *from) {
    const uint8_t *bytes = from;
    return (Words){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE Words load_i8(const void *from) {
    const int8_t *bytes = from;
    return (Words){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE void store_low_bytes(void *to, Words x) {
    uint8_t bytes[LANES] = {(uint8_t)x[0], (uint8_t)x[1], (uint8_t)x[2], (uint8_t)x[3]};
    memcpy(to, bytes, sizeof bytes);
}
