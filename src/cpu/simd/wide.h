/* Lanes of 64 bits, and the power function, which needs them. */
#pragma once

#include "cpu/simd/vector.h"

/* A kernel on them, or NULL where the scalar loop serves: in a small set, and on 32-bit ARM, whose vectors have none.
 */
#if ROOMY && !defined(__arm__)
#define IF_WIDE(kernel) (kernel)
#else
#define IF_WIDE(kernel) (true ? NULL : (kernel))
#endif

/* Two registers each. The compiler splits their arithmetic well and their comparisons badly, and no call takes one. */
typedef double WideReals __attribute__((vector_size(8 * LANES)));
typedef int64_t WideWords __attribute__((vector_size(8 * LANES)));
typedef uint64_t WideBits __attribute__((vector_size(8 * LANES)));

OUTLINE Floats power_of_lanes(Floats x, Floats y, Words lanes, Floats others) {
    for (int lane = 0; lane < LANES; lane++)
        if (lanes[lane])
            others[lane] = powf(x[lane], y[lane]);
    return others;
}

/* 2^(y log2 |x|) in doubles, good to 1e-10, so that a power that a float can hold comes out exact. */
INLINE Floats power(Floats x, Floats y) {
    const Floats size = magnitude(x);
    const Words exponent = (Words)((Bits)size - 0x3f3504f3) >> 23; /* leaves a mantissa from sqrt(1/2) to sqrt(2) */
    const WideReals mantissa = __builtin_convertvector((Floats)((Bits)size - ((Bits)exponent << 23)), WideReals);
    const WideReals s = (mantissa - 1) / (mantissa + 1), square = s * s;
    WideReals series = square * (1. / 13);
    UNROLLED
    for (int odd = 11; odd > 1; odd -= 2)
        series = (series + 1. / odd) * square;
    const WideReals logarithm = (series * s + s) * (2 * M_LOG2E) + __builtin_convertvector(exponent, WideReals);
    const WideReals product = logarithm * __builtin_convertvector(y, WideReals), shifted = product + 0x1.8p52;
    const WideReals rest = (product - (shifted - 0x1.8p52)) * M_LN2;
    static const double taylor[] = {1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1};
    series = rest * (1. / 362880) + taylor[0];
    UNROLLED
    for (int i = 1; i < COUNT_OF(taylor); i++)
        series = series * rest + taylor[i];
    Floats result = __builtin_convertvector((WideReals)((WideBits)series + ((WideBits)shifted << 52)), Floats);

    const Words is_zero = ((Words)x == 0) & (y > 0), is_whole = round_even(y) == y;
    const Words is_odd = round_even(y * 0.5f) != y * 0.5f;
    const Words is_usual = ((Words)size >= 0x00800000) & ((Words)size < 0x7f800000) & ((x > 0) | is_whole) &
                           (magnitude(__builtin_convertvector(product, Floats)) < 1000);
    result = (Floats)(((Words)result | ((Words)x & is_odd & INT32_MIN)) & ~is_zero);
    return any(~(is_usual | is_zero)) ? power_of_lanes(x, y, ~(is_usual | is_zero), result) : result;
}
