/* The vector layer in plain C, for whatever the compiler makes of it. */
#pragma once

#define LANES 4
#define TILE_VECTORS 2
#define COMPACT 1
#define FUSES 0
#include "cpu/simd/four_lanes.h"

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return a * b + c;
}

INLINE Floats lesser(Floats a, Floats b) {
    return choose(a < b, a, b);
}

INLINE Floats greater(Floats a, Floats b) {
    return choose(a > b, a, b);
}

INLINE Floats square_root(Floats x) {
    return square_root_by_lane(x);
}

INLINE Floats round_even(Floats x) {
    return round_by_adding(x);
}

INLINE Words least(Words a, Words b) {
    return (Words)choose(a < b, (Floats)a, (Floats)b);
}

INLINE Words most(Words a, Words b) {
    return (Words)choose(a > b, (Floats)a, (Floats)b);
}

INLINE Words look_up_bytes(Words table, Words indices) {
    uint8_t levels[sizeof table], bytes[sizeof indices];
    memcpy(levels, &table, sizeof table);
    memcpy(bytes, &indices, sizeof indices);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = levels[bytes[i]];
    return (Words)load(bytes);
}

INLINE Words add_pair_products(Words sum, Words a, Words b) {
#ifdef __SSE2__
    return (Words)((Bits)sum + (Bits)__builtin_ia32_pmaddwd128((Halves)a, (Halves)b));
#else
    Words low = ((Words)((Bits)a << 16) >> 16) * ((Words)((Bits)b << 16) >> 16), high = (a >> 16) * (b >> 16);
    return (Words)((Bits)sum + (Bits)low + (Bits)high);
#endif
}

INLINE Words rounded_high_product(Words a, Words b) {
    for (int lane = 0; lane < LANES; lane++)
        a[lane] = (int32_t)(((int64_t)a[lane] * b[lane] + (1 << 30)) >> 31);
    return a;
}

INLINE Wides wides_of(Words low, Words high) {
    return (Wides){{low, high}};
}

INLINE Words high_words(Words a, Words b, Wides addend) {
    for (int lane = 0; lane < LANES; lane++)
        a[lane] = (int32_t)(((int64_t)a[lane] * b[lane] + (uint32_t)addend.parts[0][lane]) >> 32);
    return (Words)((Bits)a + (Bits)addend.parts[1]);
}

INLINE Floats permute(Floats x, Words lanes) {
    return (Floats){x[lanes[0]], x[lanes[1]], x[lanes[2]], x[lanes[3]]};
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

INLINE Floats load_f16(const void *from) {
    const uint16_t *halves = from;
    return (Floats){f16_to_f32(halves[0]), f16_to_f32(halves[1]), f16_to_f32(halves[2]), f16_to_f32(halves[3])};
}

INLINE void store_f16(void *to, Floats x) {
    store_f16_by_lane(to, x);
}
