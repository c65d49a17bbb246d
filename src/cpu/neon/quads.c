#include "cpu/neon/vector.h"

#define QUAD_TYPE FR_I8
#include "cpu/simd/quads.h"

INLINE Floats add_quads(Floats a, Floats b, Floats sum) {
    return (Floats)vdotq_s32((Words)sum, (int8x16_t)b, (int8x16_t)a);
}

DEFINE_QUADS(neon_quads, add_quads)
