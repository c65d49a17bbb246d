#include "cpu/neon/vector.h"

#define QUAD_TYPE FR_I8
#include "cpu/simd/quads.h"

INLINE Floats add_quads(Floats a, Floats b, Floats sum) {
    return (Floats)vdotq_s32((Words)sum, (int8x16_t)b, (int8x16_t)a);
}

DEFINE_MULTIPLY(multiply_quads, add_quads, false)

const Multiplier neon_quads = {PACK_BYTE_QUADS, LANES, PANEL, QUAD_TYPE, multiply_quads, convert_to_quads};

void neon_codes_by_quads(const CodeStrip *strip) {
    multiply_codes(strip, add_quads, false);
}
