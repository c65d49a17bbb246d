#include "cpu/avx512/vector.h"

#define QUAD_TYPE FR_U8
#include "cpu/simd/quads.h"

/* Written out because GCC copies the sum to another register and back around the intrinsic. */
INLINE Floats add_quads(Floats a, Floats b, Floats sum) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

DEFINE_MULTIPLY(multiply_quads, add_quads, false)

const Multiplier avx512_quads = {PACK_BYTE_QUADS, LANES, PANEL, QUAD_TYPE, multiply_quads, convert_to_quads};

void avx512_codes_by_quads(const CodeStrip *strip) {
    multiply_codes(strip, add_quads, false);
}
