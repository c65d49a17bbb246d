#include "cpu/avx512/vector.h"

#define QUAD_TYPE FR_U8
#include "cpu/simd/quads.h"

/* Written out because GCC copies the sum to another register and back around the intrinsic. */
INLINE Floats add_quads(Floats a, Floats b, Floats sum) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

DEFINE_QUADS(avx512_quads, add_quads)
