/* Rows of bytes for a Multiplier of pairs. */
#pragma once

#include "cpu/simd/vector.h"

INLINE void subtract_bytes(int16_t *to, const uint8_t *from, uint8_t flip, int16_t zero, int count) {
    for (int i = 0; i < count; i++)
        to[i] = (int16_t)((from[i] ^ flip) - zero);
}

static void convert_to_pairs(void *restrict to, const void *restrict from, fr_type type, int32_t zero, int64_t count) {
    uint8_t flip = type == FR_I8 ? 0x80 : 0;
    int16_t *halves = to, offset = (int16_t)(zero + flip);
    const uint8_t *bytes = from;
    for (; count >= 16; count -= 16, halves += 16, bytes += 16)
        subtract_bytes(halves, bytes, flip, offset, 16);
    subtract_bytes(halves, bytes, flip, offset, (int)count);
    if (count % 2)
        halves[count] = 0;
}
