/* The table of element-wise functions, and what each one computes. */
#include "base/arithmetic.h"
#include "ops/functions.h"

#include <math.h>

static double real_neg(double x) {
    return -x;
}

static double real_sign(double x) {
    return x > 0 ? 1 : x < 0 ? -1 : x;
}

static double real_square(double x) {
    return x * x;
}

static double real_rsqrt(double x) {
    return 1 / sqrt(x);
}

static double real_recip(double x) {
    return 1 / x;
}

static double real_relu(double x) {
    return x < 0 ? 0 : x;
}

static double real_sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double real_silu(double x) {
    return x * real_sigmoid(x);
}

static double real_softplus(double x) {
    return real_relu(x) + log1p(exp(-fabs(x)));
}

static double real_hard_swish(double x) {
    return x * fmax(0, fmin(1, x / 6 + 0.5));
}

static double real_gelu(double x) {
    return 0.5 * x * erfc(-x * M_SQRT1_2);
}

static double real_gelu_tanh(double x) {
    return x * real_sigmoid(2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
}

static double real_is_nan(double x) {
    return isnan(x) != 0;
}

static double real_is_inf(double x) {
    return isinf(x) != 0;
}

enum {
    FLOATS = MAP_ON_FLOATS,
    INTEGERS = MAP_ON_INTEGERS,
    NUMBERS = MAP_ON_FLOATS | MAP_ON_INTEGERS,
    BITS = MAP_ON_INTEGERS | MAP_ON_BOOLS,
    ALL = NUMBERS | MAP_ON_BOOLS
};

/* The constant, its name, arity, types, whether it gives bool, whether it commutes, and its function of one real. */
#define MAP_FUNCTIONS(X)                                                                                               \
    X(ABS, "abs", 1, NUMBERS, false, false, fabs)                                                                      \
    X(NEG, "neg", 1, NUMBERS, false, false, real_neg)                                                                  \
    X(SIGN, "sign", 1, NUMBERS, false, false, real_sign)                                                               \
    X(SQUARE, "square", 1, NUMBERS, false, false, real_square)                                                         \
    X(SQRT, "sqrt", 1, FLOATS, false, false, sqrt)                                                                     \
    X(RSQRT, "rsqrt", 1, FLOATS, false, false, real_rsqrt)                                                             \
    X(RECIP, "recip", 1, FLOATS, false, false, real_recip)                                                             \
    X(EXP, "exp", 1, FLOATS, false, false, exp)                                                                        \
    X(EXPM1, "expm1", 1, FLOATS, false, false, expm1)                                                                  \
    X(LOG, "log", 1, FLOATS, false, false, log)                                                                        \
    X(LOG1P, "log1p", 1, FLOATS, false, false, log1p)                                                                  \
    X(CEIL, "ceil", 1, FLOATS, false, false, ceil)                                                                     \
    X(FLOOR, "floor", 1, FLOATS, false, false, floor)                                                                  \
    X(TRUNC, "trunc", 1, FLOATS, false, false, trunc)                                                                  \
    X(ROUND, "round", 1, FLOATS, false, false, round)                                                                  \
    X(ROUND_EVEN, "round_even", 1, FLOATS, false, false, nearbyint)                                                    \
    X(SIN, "sin", 1, FLOATS, false, false, sin)                                                                        \
    X(COS, "cos", 1, FLOATS, false, false, cos)                                                                        \
    X(TAN, "tan", 1, FLOATS, false, false, tan)                                                                        \
    X(ASIN, "asin", 1, FLOATS, false, false, asin)                                                                     \
    X(ACOS, "acos", 1, FLOATS, false, false, acos)                                                                     \
    X(ATAN, "atan", 1, FLOATS, false, false, atan)                                                                     \
    X(SINH, "sinh", 1, FLOATS, false, false, sinh)                                                                     \
    X(COSH, "cosh", 1, FLOATS, false, false, cosh)                                                                     \
    X(TANH, "tanh", 1, FLOATS, false, false, tanh)                                                                     \
    X(ASINH, "asinh", 1, FLOATS, false, false, asinh)                                                                  \
    X(ACOSH, "acosh", 1, FLOATS, false, false, acosh)                                                                  \
    X(ATANH, "atanh", 1, FLOATS, false, false, atanh)                                                                  \
    X(ERF, "erf", 1, FLOATS, false, false, erf)                                                                        \
    X(RELU, "relu", 1, NUMBERS, false, false, real_relu)                                                               \
    X(SIGMOID, "sigmoid", 1, FLOATS, false, false, real_sigmoid)                                                       \
    X(SILU, "silu", 1, FLOATS, false, false, real_silu)                                                                \
    X(SOFTPLUS, "softplus", 1, FLOATS, false, false, real_softplus)                                                    \
    X(HARD_SWISH, "hard_swish", 1, FLOATS, false, false, real_hard_swish)                                              \
    X(GELU, "gelu", 1, FLOATS, false, false, real_gelu)                                                                \
    X(GELU_TANH, "gelu_tanh", 1, FLOATS, false, false, real_gelu_tanh)                                                 \
    X(NOT, "not", 1, BITS, false, false, NULL)                                                                         \
    X(IS_NAN, "is_nan", 1, FLOATS, true, false, real_is_nan)                                                           \
    X(IS_INF, "is_inf", 1, FLOATS, true, false, real_is_inf)                                                           \
    X(ADD, "add", 2, NUMBERS, false, true, NULL)                                                                       \
    X(SUB, "sub", 2, NUMBERS, false, false, NULL)                                                                      \
    X(MUL, "mul", 2, NUMBERS, false, true, NULL)                                                                       \
    X(DIV, "div", 2, NUMBERS, false, false, NULL)                                                                      \
    X(FLOOR_DIV, "floor_div", 2, NUMBERS, false, false, NULL)                                                          \
    X(REM, "rem", 2, NUMBERS, false, false, NULL)                                                                      \
    X(MOD, "mod", 2, NUMBERS, false, false, NULL)                                                                      \
    X(POW, "pow", 2, NUMBERS, false, false, NULL)                                                                      \
    X(MIN, "min", 2, ALL, false, true, NULL)                                                                           \
    X(MAX, "max", 2, ALL, false, true, NULL)                                                                           \
    X(ATAN2, "atan2", 2, FLOATS, false, false, NULL)                                                                   \
    X(PRELU, "prelu", 2, NUMBERS, false, false, NULL)                                                                  \
    X(AND, "and", 2, BITS, false, true, NULL)                                                                          \
    X(OR, "or", 2, BITS, false, true, NULL)                                                                            \
    X(XOR, "xor", 2, BITS, false, true, NULL)                                                                          \
    X(SHIFT_LEFT, "shift_left", 2, INTEGERS, false, false, NULL)                                                       \
    X(SHIFT_RIGHT, "shift_right", 2, INTEGERS, false, false, NULL)                                                     \
    X(EQUAL, "equal", 2, ALL, true, true, NULL)                                                                        \
    X(NOT_EQUAL, "not_equal", 2, ALL, true, true, NULL)                                                                \
    X(LESS, "less", 2, ALL, true, false, NULL)                                                                         \
    X(LESS_EQUAL, "less_equal", 2, ALL, true, false, NULL)                                                             \
    X(GREATER, "greater", 2, ALL, true, false, NULL)                                                                   \
    X(GREATER_EQUAL, "greater_equal", 2, ALL, true, false, NULL)                                                       \
    X(SELECT, "select", 3, ALL, false, false, NULL)                                                                    \
    X(CLAMP, "clamp", 3, NUMBERS, false, false, NULL)                                                                  \
    X(RESCALE, "rescale", 3, INTEGERS, false, false, NULL)

#define AS_NAME(constant, name, ...) [MAP_##constant] = (name),
#define AS_ROW(constant, name, arity, types, gives_bool, commutes, of_real)                                            \
    [MAP_##constant] = {{name, arity, types, gives_bool, commutes}, of_real},

const char *const map_function_names[MAP_FUNCTION_COUNT + 1] = {MAP_FUNCTIONS(AS_NAME)};

static const struct {
    MapInfo info;
    double (*of_real)(double);
} functions[MAP_FUNCTION_COUNT] = {MAP_FUNCTIONS(AS_ROW)};

const MapInfo *map_info(MapFunction function) {
    return &functions[function].info;
}

static double real_min(double x, double y) {
    return x < y || isnan(x) ? x : y;
}

static double real_max(double x, double y) {
    return x > y || isnan(x) ? x : y;
}

static double real_mod(double x, double y) {
    double rest = fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

/* Comparisons give 0 or 1. */
/* The quotient that devices see. A denormal one must keep its sign where a run flushes those to zero. */
static inline double as_float_quotient(double quotient) {
    return fabs(quotient) > 0x1p-150 && fabs(quotient) < 0x1p-126 ? quotient : (float)quotient;
}

static inline double of_reals(MapFunction function, fr_type type, double x, double y, double z) {
    switch (function) {
    case MAP_ADD:
        return x + y;
    case MAP_SUB:
        return x - y;
    case MAP_MUL:
        return x * y;
    case MAP_DIV:
        return x / y;
    case MAP_FLOOR_DIV:
        return floor(type == FR_F64 ? x / y : as_float_quotient(x / y));
    case MAP_REM:
        return fmod(x, y);
    case MAP_MOD:
        return real_mod(x, y);
    case MAP_POW:
        return pow(x, y);
    case MAP_MIN:
        return real_min(x, y);
    case MAP_MAX:
        return real_max(x, y);
    case MAP_ATAN2:
        return atan2(x, y);
    case MAP_PRELU:
        return x < 0 ? x * y : x;
    case MAP_EQUAL:
        return x == y;
    case MAP_NOT_EQUAL:
        return x != y;
    case MAP_LESS:
        return x < y;
    case MAP_LESS_EQUAL:
        return x <= y;
    case MAP_GREATER:
        return x > y;
    case MAP_GREATER_EQUAL:
        return x >= y;
    case MAP_CLAMP:
        return real_min(real_max(x, y), z);
    default:
        return functions[function].of_real(x);
    }
}

/* Integers below are the bits of a value that was widened to 64, so that arithmetic on them wraps. */

static bool is_negative(fr_type type, uint64_t x) {
    return type != FR_U64 && (int64_t)x < 0;
}

static bool is_less(fr_type type, uint64_t x, uint64_t y) {
    return type == FR_U64 ? x < y : (int64_t)x < (int64_t)y;
}

static uint64_t magnitude(fr_type type, uint64_t x) {
    return is_negative(type, x) ? -x : x;
}

static uint64_t integer_divide(MapFunction function, fr_type type, uint64_t x, uint64_t y) {
    if (y == 0)
        return 0;
    bool opposed = is_negative(type, x) != is_negative(type, y);
    uint64_t quotient = magnitude(type, x) / magnitude(type, y);
    quotient = opposed ? -quotient : quotient;
    if ((function == MAP_FLOOR_DIV || function == MAP_MOD) && opposed && quotient * y != x)
        quotient--;
    return function == MAP_DIV || function == MAP_FLOOR_DIV ? quotient : x - quotient * y;
}

static uint64_t integer_pow(fr_type type, uint64_t base, uint64_t exponent) {
    if (is_negative(type, exponent) && magnitude(type, base) != 1)
        return 0;
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

static uint64_t shift_right(fr_type type, uint64_t x, uint64_t count) {
    uint64_t sign = is_negative(type, x) ? UINT64_MAX : 0;
    return count < 64 ? ((x ^ sign) >> count) ^ sign : sign;
}

/* A positive shift is to the left, and wraps in 32 bits. */
static int64_t rescale(int64_t x, int64_t multiplier, int64_t shift) {
    int64_t left = clamp_i64(shift, 0, 32), right = clamp_i64(-shift, 0, 62);
    int64_t product = (int32_t)(uint32_t)((uint64_t)x << left) * multiplier;
    int64_t nudge = product >= 0 ? 1 << 30 : 1 - (1 << 30);
    int64_t high = min_i64((product + nudge) / (INT64_C(1) << 31), INT32_MAX);
    int64_t half = (INT64_C(1) << right) >> 1;
    return high >= 0 ? (high + half) >> right : -((half - high) >> right);
}

static uint64_t of_integers(MapFunction function, fr_type type, uint64_t x, uint64_t y, uint64_t z) {
    switch (function) {
    case MAP_ABS:
        return magnitude(type, x);
    case MAP_NEG:
        return -x;
    case MAP_SIGN:
        return is_negative(type, x) ? UINT64_MAX : x != 0;
    case MAP_SQUARE:
        return x * x;
    case MAP_RELU:
        return is_negative(type, x) ? 0 : x;
    case MAP_NOT:
        return type == FR_BOOL ? !x : ~x;
    case MAP_ADD:
        return x + y;
    case MAP_SUB:
        return x - y;
    case MAP_MUL:
        return x * y;
    case MAP_POW:
        return integer_pow(type, x, y);
    case MAP_MIN:
        return is_less(type, x, y) ? x : y;
    case MAP_MAX:
        return is_less(type, x, y) ? y : x;
    case MAP_PRELU:
        return is_negative(type, x) ? x * y : x;
    case MAP_AND:
        return x & y;
    case MAP_OR:
        return x | y;
    case MAP_XOR:
        return x ^ y;
    case MAP_SHIFT_LEFT:
        return y < 64 ? x << y : 0;
    case MAP_SHIFT_RIGHT:
        return shift_right(type, x, y);
    case MAP_EQUAL:
        return x == y;
    case MAP_NOT_EQUAL:
        return x != y;
    case MAP_LESS:
        return is_less(type, x, y);
    case MAP_LESS_EQUAL:
        return !is_less(type, y, x);
    case MAP_GREATER:
        return is_less(type, y, x);
    case MAP_GREATER_EQUAL:
        return !is_less(type, x, y);
    case MAP_CLAMP:
        return of_integers(MAP_MIN, type, is_less(type, x, y) ? y : x, z, 0);
    case MAP_RESCALE:
        return (uint64_t)rescale((int32_t)x, (int32_t)y, (int32_t)z);
    default:
        return integer_divide(function, type, x, y);
    }
}

void map_apply_run(MapFunction function, fr_type type, const Scalar *const operands[3], Scalar *results,
                   int64_t count) {
    const MapInfo *info = map_info(function);
    const Scalar *x = operands[0], *y = info->arity > 1 ? operands[1] : x, *z = info->arity > 2 ? operands[2] : x;
    if (function == MAP_SELECT) {
        for (int64_t i = 0; i < count; i++)
            results[i] = x[i].integer ? y[i] : z[i];
    } else if (type_is_float(type)) {
        for (int64_t i = 0; i < count; i++)
            results[i].real = of_reals(function, type, x[i].real, y[i].real, z[i].real);
        for (int64_t i = 0; info->gives_bool && i < count; i++)
            results[i].integer = results[i].real != 0;
    } else {
        for (int64_t i = 0; i < count; i++)
            results[i].integer = (int64_t)of_integers(function, type, (uint64_t)x[i].integer, (uint64_t)y[i].integer,
                                                      (uint64_t)z[i].integer);
        for (int64_t i = 0; !info->gives_bool && type != FR_I64 && i < count; i++)
            results[i] = scalar_cast(results[i], FR_I64, type);
    }
}

Scalar map_apply(MapFunction function, fr_type type, const Scalar *operands) {
    const Scalar *each[3] = {operands, operands, operands};
    for (int i = 1; i < map_info(function)->arity && i < 3; i++)
        each[i] = &operands[i];
    Scalar result;
    map_apply_run(function, type, each, &result, 1);
    return result;
}
