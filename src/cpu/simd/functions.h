/* Elementary functions on vectors, good to a few units in the last place. Polynomials are minimax fits, highest power
 * first. All keep NaN. */
#pragma once

#include "cpu/simd/normal_tail.h"
#include "cpu/simd/vector.h"

#define LOG2_E 1.44269504f
#define LN2_HIGH 0.693359375f /* short enough that its small multiples are exact */
#define LN2_LOW (-2.12194440e-4f)
#define ROUNDER 0x1.8p23f /* adding it rounds to an integer, which the low bits then hold */

INLINE Floats horner(Floats x, const float *coefficients, int count) {
    Floats sum = splat(coefficients[0]);
    UNROLLED
    for (int i = 1; i < count; i++)
        sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

#define POLYNOMIAL(x, ...) horner(x, (const float[]){__VA_ARGS__}, COUNT_OF(((const float[]){__VA_ARGS__})))

/* 2^n for n in the low bits, from -127 (which gives zero) to 128 (infinity). */
INLINE Floats power_of_two(Bits n) {
    return (Floats)((n + 127) << 23);
}

#ifdef SCALES_BY_POWERS
/* 2^x is `series` times `step` times the power of two at or below `exponent`. Steps are 32 to an octave. */
typedef struct PowerParts {
    Floats series, step, exponent;
} PowerParts;

INLINE PowerParts power_parts(Floats x) {
    static _Alignas(CACHE_LINE) const float steps[32] = {
        1,           1.02189715f, 1.04427378f, 1.0671404f,  1.09050773f, 1.11438674f, 1.13878863f, 1.16372486f,
        1.18920712f, 1.21524736f, 1.24185781f, 1.26905096f, 1.29683955f, 1.32523664f, 1.35425555f, 1.38390988f,
        1.41421356f, 1.44518081f, 1.47682615f, 1.50916443f, 1.54221083f, 1.57598085f, 1.61049033f, 1.64575548f,
        1.68179283f, 1.7186193f,  1.75625216f, 1.79470908f, 1.83400809f, 1.87416763f, 1.91520656f, 1.95714412f};
    const Floats shifted = x + ROUNDER / 32;
    return (PowerParts){POLYNOMIAL(less_nearest_32nd(x), 0.240226507f, 0.693157344f, 1),
                        pick_of_32(steps, (Words)shifted), shifted - ROUNDER / 32};
}

INLINE Floats one_plus_exp2(Floats x) {
    const PowerParts parts = power_parts(x);
    return multiply_add(parts.series, scale_by_power(parts.step, parts.exponent), splat(1));
}

INLINE Floats exp2_or_zero(Floats x) {
    const PowerParts parts = power_parts(x);
    return parts.series * scale_unless_below(parts.step, parts.exponent, -125);
}
#else
INLINE Floats exp2_quick(Floats x) {
    x = clamp(x, splat(-127), splat(128));
    const Floats shifted = x + ROUNDER, fraction = x - (shifted - ROUNDER);
    return POLYNOMIAL(fraction, 0.00132647425f, 0.009671518f, 0.0555073376f, 0.24022242f, 0.693146978f, 1) *
           power_of_two((Bits)shifted);
}

INLINE Floats one_plus_exp2(Floats x) {
    return exp2_quick(x) + 1;
}

/* Zero where it would be denormal, or nearly. */
INLINE Floats exp2_or_zero(Floats x) {
    Words vanishes = (Words)(x < -125);
    return choose(vanishes, splat(0), exp2_quick(choose(vanishes, splat(0), x)));
}
#endif

#define EXP_SERIES 0.00138825298f, 0.00836652227f, 0.0416671998f, 0.166665436f, 0.5f /* down to the square */

/* Splits e^x into 2^n (1 + the result). */
INLINE Floats exp_reduced(Floats x, Words *n) {
    Floats shifted = multiply_add(x, splat(LOG2_E), splat(ROUNDER)), whole = shifted - ROUNDER;
    Floats r = multiply_add(whole, splat(-LN2_LOW), multiply_add(whole, splat(-LN2_HIGH), x));
    *n = (Words)((Bits)shifted - (Bits)splat(ROUNDER));
    return multiply_add(POLYNOMIAL(r, EXP_SERIES), r * r, r);
}

INLINE Floats exponential(Floats x) {
    x = clamp(x, splat(-128), splat(89));
#ifdef SCALES_BY_POWERS
    Floats whole = round_even(x * LOG2_E);
    Floats r = multiply_add(whole, splat(-LN2_LOW), multiply_add(whole, splat(-LN2_HIGH), x));
    return scale_by_power(POLYNOMIAL(r, EXP_SERIES, 1, 1), whole);
#else
    Words n;
    Floats fraction = exp_reduced(x, &n) + 1;
    return fraction * power_of_two((Bits)(n >> 1)) * power_of_two((Bits)(n - (n >> 1)));
#endif
}

/* e^x - 1 for x from -87 to 88. */
INLINE Floats expm1_bounded(Floats x) {
    Words n;
    Floats fraction = exp_reduced(x, &n), scale = power_of_two((Bits)n);
    return multiply_add(fraction, scale, scale - 1);
}

INLINE Floats logarithm(Floats x) {
    Words is_denormal = (Words)x < 0x00800000; /* then its bits, as an integer, are x times 2^149 */
    Bits bits = (Bits)choose(is_denormal, to_floats((Words)x), x);
    Words exponent = (Words)(bits - 0x3f3504f3) >> 23; /* leaves a mantissa between sqrt(1/2) and sqrt(2) */
    Floats mantissa = (Floats)(bits - ((Bits)exponent << 23)), e = to_floats(exponent - (is_denormal & 149));
    Floats s = (mantissa - 1) / (mantissa + 1), square = s * s;
    Floats series = multiply_add(POLYNOMIAL(square, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3), square * s, s + s);
    Floats result = multiply_add(e, splat(LN2_HIGH), multiply_add(e, splat(LN2_LOW), series));
    result = choose(x < INFINITY, result, x);
    return choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), result));
}

INLINE Floats log_one_plus(Floats x) {
    Floats sum = x + 1; /* the quotient makes up for its rounding */
    return choose((sum == 1) | (x == INFINITY), x, logarithm(sum) * (x / (sum - 1)));
}

INLINE Floats hyperbolic_tangent(Floats x) {
    Floats e = expm1_bounded(lesser(splat(10), magnitude(x)) * 2);
    return with_sign_of(e / (e + 2), x);
}

/* numerator / (1 + 2^exponent) */
INLINE Floats logistic(Floats numerator, Floats exponent) {
    return numerator / one_plus_exp2(exponent);
}

/* From the smaller of y and 1 - y, so that a result near 1 is rounded once: exported losses take log(1 - y). */
INLINE Floats sigmoid(Floats x) {
    Floats lesser_side = logistic(splat(1), magnitude(x) * LOG2_E);
    return choose((Words)(x > 0), 1 - lesser_side, lesser_side);
}

INLINE Floats error_function(Floats x) {
    Floats a = lesser(splat(4), magnitude(x));
    Floats log_of_tail = a * POLYNOMIAL(a, -4.06505928e-05f, 0.000380568766f, -0.00125048791f, -0.000207518898f,
                                        0.0193230467f, -0.102814894f, -0.636616423f, -1.12837921f);
    return with_sign_of(magnitude(expm1_bounded(log_of_tail)), x);
}

#ifdef SCALES_BY_POWERS
INLINE Floats gelu(Floats x) {
    const Floats place = lesser(splat(TAIL_PIECES - 1), magnitude(x * TAIL_PIECES_PER_UNIT));
    const Words piece = (Words)(place + ROUNDER);
    Floats tail = pick_of_32(normal_tail[0], piece);
    UNROLLED
    for (int term = 1; term < TAIL_TERMS; term++)
        tail = multiply_add(tail, less_nearest_integer(place), pick_of_32(normal_tail[term], piece));
    return x * choose((Words)x >> 31, tail, 1 - tail);
}
#else
/* x Phi(x), from a fit of the tail's logarithm, which needs no division. At 15 the tail underflows to zero. */
INLINE Floats gelu(Floats x) {
    Floats a = lesser(splat(15), magnitude(x));
    Floats tail = exp2_quick(POLYNOMIAL(a, -1.06486985e-06f, 4.63812132e-05f, -0.00082078069f, 0.00814260098f,
                                        -0.0533770293f, -0.458881959f, -1.15114371f, -1));
    return x * choose((Words)x >> 31, tail, 1 - tail);
}
#endif

INLINE Floats gelu_tanh(Floats x) {
    const float factor = -2 * LOG2_E * 0.797884561f;
    return logistic(x, x * POLYNOMIAL(x * x, factor * 0.044715f, factor));
}

OUTLINE Floats sine_of_large(Floats x, bool cosine) {
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = cosine ? cosf(x[lane]) : sinf(x[lane]);
    return x;
}

INLINE Floats sine(Floats x, bool cosine) {
    const float half = cosine ? 0.5f : 0;
    Floats shifted = multiply_add(x, splat(0.318309886f), splat(half)) + ROUNDER, turns = shifted - ROUNDER - half;
    Floats r = multiply_add(turns, splat(-3.140625f), x); /* pi in parts whose multiples are exact */
    r = multiply_add(turns, splat(-0.0009670257568359375f), r);
    r = multiply_add(turns, splat(-6.2771141529083251953e-07f), r);
    r = multiply_add(turns, splat(-1.2154201256553420762e-10f), r);
    Floats square = r * r,
           series = POLYNOMIAL(square, 2.60497495e-06f, -0.000198092576f, 0.00833306183f, -0.166666594f);
    Floats result = (Floats)((Bits)multiply_add(series, square * r, r) ^ (Bits)shifted << 31);
    Words large = magnitude(x) > 8192;
    return any(large) ? choose(large, sine_of_large(x, cosine), result) : result;
}

/* Of an angle that is brought within pi/8 of zero, where the series is short. */
INLINE Floats arc_tangent(Floats x) {
    Floats size = magnitude(x);
    Words steep = size > 2.41421356f, middling = size > 0.414213562f;
    Floats t = choose(steep, splat(-1), choose(middling, size - 1, size)) /
               choose(steep, size, choose(middling, size + 1, splat(1)));
    Floats series = POLYNOMIAL(t * t, -1.f / 15, 1.f / 13, -1.f / 11, 1.f / 9, -1.f / 7, 1.f / 5, -1.f / 3);
    Floats base = choose(steep, splat((float)M_PI_2), choose(middling, splat((float)M_PI_4), splat(0)));
    return with_sign_of(base + multiply_add(series, t * t * t, t), x);
}

INLINE Floats round_down(Floats x) {
    Floats nearest = round_even(x);
    return choose(nearest > x, nearest - 1, nearest);
}

INLINE Floats round_away(Floats x) {
    Floats size = magnitude(x), nearest = round_even(size);
    return with_sign_of(choose(size - nearest == 0.5f, nearest + 1, nearest), x);
}

INLINE Words is_nan(Floats x) {
    return (Words)magnitude(x) > 0x7f800000;
}

#ifndef MASKS_LANES
INLINE Floats minimum(Floats a, Floats b) {
    return choose(is_nan(a), a, lesser(a, b));
}

INLINE Floats maximum(Floats a, Floats b) {
    return choose(is_nan(a), a, greater(a, b));
}
#endif
