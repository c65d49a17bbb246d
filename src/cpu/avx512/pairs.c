#include "cpu/avx512/vector.h"

#include "cpu/simd/multiply.h"
#include "cpu/simd/pairs.h"

/* Written out because GCC copies the sum to another register and back around the intrinsic. */
INLINE Floats add_pairs(Floats a, Floats b, Floats sum) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

DEFINE_MULTIPLY(multiply_pairs, add_pairs, false)

const Multiplier avx512_pairs = {PACK_I16_PAIRS, LANES, PANEL, FR_NO_TYPE, multiply_pairs, .convert = convert_to_pairs};
