/* The element-wise functions, as ops/map.h defines them. Operands are plain names, so a macro may repeat them.
 * real_NAME works on the float type T. integer_NAME works on T, through the unsigned U of at least 32 bits, where
 * overflow wraps. quick_NAME stands in for real_NAME on f32 when only halves depend on it. */

#define SATURATE(From, To, x, lowest, highest)                                                                         \
    (x != x ? (To)0 : x <= (From)lowest ? lowest : x >= (From)highest ? highest : (To)x)

/* A float of this size has its units in its lowest bits, so adding it rounds to even. See codegen/quantizing.c. */
#define CODE_SHIFT 12582912.0f
#define shifted_code(x, lowest, highest) (fmin(fmax(x, (f32)(lowest)), (f32)(highest)) + CODE_SHIFT)
#define centred_u8(code, zero) (bits_f32(0x4b400000u | (u32)(code)) - (CODE_SHIFT + zero))
#define centred_i8(code, zero) (bits_f32(0x4b400080u ^ (u32)(u8)(code)) - (CODE_SHIFT + 128 + zero))

#ifndef nearest_u8
#define nearest_u8(x) (u8)(x != x ? 0 : f32_bits(shifted_code(x, 0, 255)))
#define nearest_i8(x) (i8)(x != x ? 0 : f32_bits(shifted_code(x, -128, 127)))
#endif

#define real_abs(T, x) fabs(x)
#define real_neg(T, x) (-x)
#define real_sign(T, x) (x > 0 ? (T)1 : x < 0 ? (T)-1 : x)
#define real_square(T, x) (x * x)
#define real_sqrt(T, x) sqrt(x)
#define real_rsqrt(T, x) rsqrt(x)
#define real_recip(T, x) (1 / x)
#define real_exp(T, x) exp(x)
#define real_expm1(T, x) expm1(x)
#define real_log(T, x) log(x)
#define real_log1p(T, x) log1p(x)
#define real_ceil(T, x) ceil(x)
#define real_floor(T, x) floor(x)
#define real_trunc(T, x) trunc(x)
#define real_round(T, x) round(x)
#define real_round_even(T, x) rint(x)
#define real_sin(T, x) sin(x)
#define real_cos(T, x) cos(x)
#define real_tan(T, x) tan(x)
#define real_asin(T, x) asin(x)
#define real_acos(T, x) acos(x)
#define real_atan(T, x) atan(x)
#define real_sinh(T, x) sinh(x)
#define real_cosh(T, x) cosh(x)
#define real_tanh(T, x) tanh(x)
#define real_asinh(T, x) asinh(x)
#define real_acosh(T, x) acosh(x)
#define real_atanh(T, x) atanh(x)
#define real_erf(T, x) erf(x)
#define real_sigmoid(T, x) (1 / (1 + exp(-x)))
#define real_silu(T, x) (x / (1 + exp(-x)))
#define real_softplus(T, x) (real_relu(T, x) + log1p(exp(-fabs(x))))
#define real_hard_swish(T, x) (x * (fmin(fmax(x + 3, (T)0), (T)6) * ((T)1 / 6)))
#define real_is_nan(T, x) (x != x)
#define real_is_inf(T, x) (fabs(x) == (T)F32_INFINITY)

/* A constant of the type T, written twice because Metal has no double literals. */
#define REAL_f32(digits) digits##f
#define REAL_f64(digits) digits
#define GELU_ARGUMENT(T, x) (x * (REAL_##T(1.5957691216057308) + REAL_##T(0.07135481627260025) * x * x))
#define real_gelu(T, x) (x / 2 * (1 + erf(x * REAL_##T(0.7071067811865476))))
#define real_gelu_tanh(T, x) (x / (1 + exp(-GELU_ARGUMENT(T, x))))

#define real_add(T, x, y) (x + y)
#define real_sub(T, x, y) (x - y)
#define real_mul(T, x, y) (x * y)
#define real_div(T, x, y) (x / y)
#define real_floor_div(T, x, y) floor(x / y)
#define real_rem(T, x, y) fmod(x, y)
#define real_mod(T, x, y) (fmod(x, y) != 0 && (x < 0) != (y < 0) ? fmod(x, y) + y : fmod(x, y))
#define real_pow(T, x, y) pow(x, y)
#ifndef real_min
#define real_min(T, x, y) (x < y || x != x ? x : y)
#define real_max(T, x, y) (x > y || x != x ? x : y)
#define real_relu(T, x) (x < 0 ? (T)0 : x)
#endif
#define real_atan2(T, x, y) atan2(x, y)
#define real_prelu(T, x, slope) (x < 0 ? x * slope : x)
#define real_clamp(T, x, low, high) real_min(T, real_max(T, x, low), high)

#define IS_SIGNED(T) ((T)-1 < 0)
#define IS_MINUS_ONE(T, x) (IS_SIGNED(T) && x == (T)-1)
#define SIGNS_DIFFER(T, x, y) (IS_SIGNED(T) && ((i64)x < 0) != ((i64)y < 0))
#define SAFE_DIVISOR(T, y) (y == 0 || IS_MINUS_ONE(T, y) ? (T)1 : y) /* where a division would trap */
#define SHIFTS_OUT(T, count) ((u64)count >= 8 * sizeof(T))

#define integer_abs(T, U, x) (x > 0 ? x : integer_neg(T, U, x))
#define integer_neg(T, U, x) (T)(0 - (U)x)
#define integer_sign(T, U, x) (x > 0 ? (T)1 : x == 0 ? (T)0 : (T)-1)
#define integer_square(T, U, x) integer_mul(T, U, x, x)
#define integer_ceil(T, U, x) x
#define integer_floor(T, U, x) x
#define integer_trunc(T, U, x) x
#define integer_round(T, U, x) x
#define integer_round_even(T, U, x) x
#define integer_relu(T, U, x) MAX(x, (T)0)
#define integer_not(T, U, x) (T)(~x)
#define integer_is_nan(T, U, x) 0
#define integer_is_inf(T, U, x) 0
#define integer_add(T, U, x, y) (T)((U)x + (U)y)
#define integer_sub(T, U, x, y) (T)((U)x - (U)y)
#define integer_mul(T, U, x, y) (T)((U)x * (U)y)
#define integer_div(T, U, x, y)                                                                                        \
    (y == 0 ? (T)0 : IS_MINUS_ONE(T, y) ? integer_neg(T, U, x) : (T)(x / SAFE_DIVISOR(T, y)))
#define integer_rem(T, U, x, y) (T)(x % SAFE_DIVISOR(T, y))
#define ROUNDED_UP(T, U, x, y) (integer_rem(T, U, x, y) != 0 && SIGNS_DIFFER(T, x, y))
#define integer_floor_div(T, U, x, y) (T)(integer_div(T, U, x, y) - (ROUNDED_UP(T, U, x, y) ? 1 : 0))
#define integer_mod(T, U, x, y) (T)(integer_rem(T, U, x, y) + (ROUNDED_UP(T, U, x, y) ? y : (T)0))
#define integer_pow(T, U, x, y)                                                                                        \
    (IS_SIGNED(T) && (i64)y < 0 && x != 1 && x != (T)-1 ? (T)0 : (T)wrapped_power((u64)x, (u64)y))
#define integer_min(T, U, x, y) MIN(x, y)
#define integer_max(T, U, x, y) MAX(x, y)
#define integer_prelu(T, U, x, slope) (x > 0 ? x : integer_mul(T, U, x, slope))
#define integer_and(T, U, x, y) (T)(x & y)
#define integer_or(T, U, x, y) (T)(x | y)
#define integer_xor(T, U, x, y) (T)(x ^ y)
#define integer_shift_left(T, U, x, count) (SHIFTS_OUT(T, count) ? (T)0 : (T)((U)x << (int)count))
#define integer_shift_right(T, U, x, count)                                                                            \
    (!SHIFTS_OUT(T, count) ? (T)(x >> (int)count) : IS_SIGNED(T) && (i64)x < 0 ? (T)-1 : (T)0)
#define integer_clamp(T, U, x, low, high) MIN(MAX(x, low), high)
#define integer_rescale(T, U, x, multiplier, shift) rescaled(x, multiplier, shift)

/* The same for every type. */
#define any_equal(x, y) (x == y)
#define any_not_equal(x, y) (x != y)
#define any_less(x, y) (x < y)
#define any_less_equal(x, y) (x <= y)
#define any_greater(x, y) (x > y)
#define any_greater_equal(x, y) (x >= y)
#define any_select(condition, x, y) (condition ? x : y)

FUNCTION u64 wrapped_power(u64 base, u64 exponent) {
    u64 power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

FUNCTION i32 rescaled(i32 x, i32 multiplier, i32 shift) {
    int left = MIN(MAX(shift, 0), 32), right = -MIN(MAX(shift, -62), 0);
    i64 product = (i64)(i32)(u32)((u64)x << left) * multiplier;
    i64 high = MIN((product + (1 << 30)) >> 31, (i64)0x7fffffff);
    i64 mask = ((i64)1 << right) - 1;
    return (i32)((high >> right) + ((high & mask) > (mask >> 1) + (high < 0 ? 1 : 0) ? 1 : 0));
}

/* Abramowitz and Stegun's 7.1.26 for the tail of the normal distribution, within 1e-7. */
FUNCTION f32 gelu_by_polynomial(f32 x) {
    f32 t = quick_divide(1.0f, fma(fabs(x), 0.2316419f, 1.0f));
    f32 sum = fma(fma(fma(fma(0.5307027f, t, -0.726576f), t, 0.7107069f), t, -0.14224837f), t, 0.1274148f);
    f32 tail = sum * t * quick_exp(-0.5f * x * x);
    return x * (x < 0 ? tail : 1 - tail);
}

#define quick_div(x, y) quick_divide(x, y)
#ifndef quick_sigmoid
#define quick_sigmoid(x) quick_divide(1.0f, 1 + quick_exp(-x))
#endif
#ifndef quick_silu
#define quick_silu(x) quick_divide(x, 1 + quick_exp(-x))
#endif
#ifndef quick_gelu
#define quick_gelu(x) gelu_by_polynomial(x)
#endif
#ifndef quick_gelu_tanh
#define quick_gelu_tanh(x) quick_divide(x, 1 + quick_exp(-GELU_ARGUMENT(f32, x)))
#endif
