/* What instructions that multiply four bytes to a lane have in common. The includer defines QUAD_TYPE. */
#pragma once

#include "cpu/simd/code_tiles.h"
#include "cpu/simd/multiply.h"

/* Bytes of the other signedness move by 128, as their zero point is then taken to. */
static void convert_to_quads(void *to, const void *from, fr_type type, int32_t zero, int64_t count) {
    (void)zero;
    uint8_t flip = type == QUAD_TYPE ? 0 : 0x80, *out = to;
    const uint8_t *in = from;
    int64_t words = count / 4;
    FOR_VECTORS(words, store_part(out + 4 * i, (Floats)((Bits)load_part(in + 4 * i, n) ^ flip * 0x01010101u), n));
    for (int64_t i = 4 * words; i < round_up(count, 4); i++)
        out[i] = i < count ? in[i] ^ flip : 0;
}
