/* Element-wise functions on planes of lanes. */
#pragma once

#include "cpu/simd/functions.h"
#include "cpu/simd/wide.h"

typedef Floats LaneFunction(Floats x, Floats y, Floats z);

INLINE void map_vector(char *to, const Plane in[3], int64_t i, int64_t n, int arity, LaneFunction *function) {
    Floats x[3];
    UNROLLED
    for (int a = 0; a < 3; a++)
        x[a] = a < arity ? load_part((char *)in[a].data + i * in[a].step, n) : x[0];
    store_part(to + i * 4, function(x[0], x[1], x[2]), n);
}

INLINE void map_plane(const Plane *out, const Plane *given, int64_t rows, int64_t columns, int arity,
                      LaneFunction *function, bool hot) {
    Plane to = *out, in[3] = {given[0], given[arity > 1], given[arity - 1]};
    for (; rows > 0 && columns > 0; rows--) {
        if (hot)
            FOR_HOT_VECTORS(columns, map_vector(to.data, in, i, n, arity, function));
        else
            FOR_VECTORS(columns, map_vector(to.data, in, i, n, arity, function));
        to.data = (char *)to.data + to.row_step;
        UNROLLED
        for (int a = 0; a < arity; a++)
            in[a].data = (char *)in[a].data + in[a].row_step;
    }
}

/* Defines the PlaneKernel `name` from an expression of x, y and z, which have the given vector type. */
#define DEFINE_MAP_IF(hot, name, type, arity, expression)                                                              \
    INLINE Floats name##_lanes(Floats first, Floats second, Floats third) {                                            \
        type x = (type)first, y __attribute__((unused)) = (type)second, z __attribute__((unused)) = (type)third;       \
        return (Floats)(expression);                                                                                   \
    }                                                                                                                  \
    static void name(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {                               \
        map_plane(out, in, rows, columns, arity, name##_lanes, hot);                                                   \
    }
#define DEFINE_MAP(...) DEFINE_MAP_IF(false, __VA_ARGS__)

#define IS_HOT(function)                                                                                               \
    ((function) == MAP_ADD || (function) == MAP_SUB || (function) == MAP_MUL || (function) == MAP_RELU ||              \
     (function) == MAP_SILU || (function) == MAP_GELU ||                                                               \
     (ROOMY && ((function) == MAP_EXP || (function) == MAP_HARD_SWISH || (function) == MAP_GELU_TANH)))

/* What MAP_RESCALE makes of its multiplier and shift. */
typedef struct Rescaler {
    Words multiplier, left, right, dropped;
} Rescaler;

INLINE Rescaler rescaler_of(Words multiplier, Words shift) {
    Words zero = {0}, right = -most(least(shift, zero), zero - 31);
    return (Rescaler){multiplier, least(most(shift, zero), zero + 31), right,
                      (Words)(((Bits)splat_word(1) << (Bits)right) - 1)};
}

/* The second rounding takes ties away from zero. */
INLINE Words rescale_by(Words x, const Rescaler *by) {
    x = rounded_high_product((Words)((Bits)x << (Bits)by->left), by->multiplier);
    x = (Words)((Bits)x + (Bits)(x == INT32_MIN)); /* which only the square of the lowest gives, by wrapping */
    return (x >> by->right) - ((x & by->dropped) > (by->dropped >> 1) - (x >> 31));
}

/* Most rows have one multiplier and shift, which are then worked on once. */
static void integer_rescale(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {
    const Plane to = *out, x = in[0], multiplier = in[1], shift = in[2];
    for (int64_t r = 0; r < rows; r++) {
        char *result = (char *)to.data + r * to.row_step;
        const char *xs = (char *)x.data + r * x.row_step, *shifts = (char *)shift.data + r * shift.row_step;
        const char *multipliers = (char *)multiplier.data + r * multiplier.row_step;
        Rescaler by = {0};
        FOR_VECTORS(columns, {
            if (i == 0 || multiplier.step || shift.step)
                by = rescaler_of((Words)load_part(multipliers + i * multiplier.step, n),
                                 (Words)load_part(shifts + i * shift.step, n));
            store_part(result + i * 4, (Floats)rescale_by((Words)load_part(xs + i * x.step, n), &by), n);
        });
    }
}

#define COMPARISONS(X)                                                                                                 \
    X(EQUAL, 2, (x == y) & 1)                                                                                          \
    X(NOT_EQUAL, 2, (x != y) & 1)                                                                                      \
    X(LESS, 2, (x < y) & 1)                                                                                            \
    X(LESS_EQUAL, 2, (x <= y) & 1)                                                                                     \
    X(GREATER, 2, (x > y) & 1)                                                                                         \
    X(GREATER_EQUAL, 2, (x >= y) & 1)

#define FLOAT_MAPS(X)                                                                                                  \
    X(ABS, 1, magnitude(x))                                                                                            \
    X(NEG, 1, -x)                                                                                                      \
    X(SIGN, 1, choose(magnitude(x) > 0, with_sign_of(splat(1), x), x))                                                 \
    X(SQUARE, 1, (x * x))                                                                                              \
    X(SQRT, 1, square_root(x))                                                                                         \
    X(RSQRT, 1, 1 / square_root(x))                                                                                    \
    X(RECIP, 1, 1 / x)                                                                                                 \
    X(EXP, 1, exponential(x))                                                                                          \
    X(LOG, 1, logarithm(x))                                                                                            \
    X(LOG1P, 1, log_one_plus(x))                                                                                       \
    X(CEIL, 1, -round_down(-x))                                                                                        \
    X(FLOOR, 1, round_down(x))                                                                                         \
    X(TRUNC, 1, with_sign_of(round_down(magnitude(x)), x))                                                             \
    X(ROUND, 1, round_away(x))                                                                                         \
    X(ROUND_EVEN, 1, round_even(x))                                                                                    \
    X(SIN, 1, sine(x, false))                                                                                          \
    X(COS, 1, sine(x, true))                                                                                           \
    X(ATAN, 1, arc_tangent(x))                                                                                         \
    X(ASIN, 1, arc_tangent(x / square_root((1 - x) * (1 + x))))                                                        \
    X(ACOS, 1, 2 * arc_tangent(square_root((1 - x) / (1 + x))))                                                        \
    X(TANH, 1, hyperbolic_tangent(x))                                                                                  \
    X(ERF, 1, error_function(x))                                                                                       \
    X(RELU, 1, greater(splat(0), x))                                                                                   \
    X(SIGMOID, 1, sigmoid(x))                                                                                          \
    X(SILU, 1, logistic(x, (x * -LOG2_E)))                                                                             \
    X(SOFTPLUS, 1, greater(splat(0), x) + log_one_plus(exponential(-magnitude(x))))                                    \
    X(HARD_SWISH, 1, (x * (clamp(x + 3, splat(0), splat(6)) * (1.f / 6))))                                             \
    X(GELU, 1, gelu(x))                                                                                                \
    X(GELU_TANH, 1, gelu_tanh(x))                                                                                      \
    X(EXPM1, 1, choose(magnitude(x) < 16, expm1_bounded(clamp(x, splat(-16), splat(16))), exponential(x) - 1))         \
    X(IS_NAN, 1, is_nan(x) & 1)                                                                                        \
    X(IS_INF, 1, (magnitude(x) == INFINITY) & 1)                                                                       \
    X(ADD, 2, x + y)                                                                                                   \
    X(SUB, 2, x - y)                                                                                                   \
    X(MUL, 2, (x * y))                                                                                                 \
    X(DIV, 2, x / y)                                                                                                   \
    X(MIN, 2, minimum(x, y))                                                                                           \
    X(MAX, 2, maximum(x, y))                                                                                           \
    X(PRELU, 2, choose(x < 0, (x * y), x))                                                                             \
    X(SELECT, 3, choose((Words)x != 0, y, z))                                                                          \
    X(CLAMP, 3, minimum(z, maximum(y, x)))                                                                             \
    COMPARISONS(X)

/* As on i32. A narrower type's result must still be wrapped, and "not" is bitwise. */
#define INTEGER_MAPS(X)                                                                                                \
    X(ABS, 1, most(x, (Words) - (Bits)x))                                                                              \
    X(NEG, 1, -(Bits)x)                                                                                                \
    X(NOT, 1, ~x)                                                                                                      \
    X(ADD, 2, (Bits)x + (Bits)y)                                                                                       \
    X(SUB, 2, (Bits)x - (Bits)y)                                                                                       \
    X(MUL, 2, ((Bits)x * (Bits)y))                                                                                     \
    X(MIN, 2, least(x, y))                                                                                             \
    X(MAX, 2, most(x, y))                                                                                              \
    X(AND, 2, (x & y))                                                                                                 \
    X(OR, 2, x | y)                                                                                                    \
    X(XOR, 2, x ^ y)                                                                                                   \
    X(SHIFT_RIGHT, 2, x >> ((y | ((Bits)y > 31)) & 31))                                                                \
    X(SELECT, 3, choose(x != 0, (Floats)y, (Floats)z))                                                                 \
    X(CLAMP, 3, least(most(x, y), z))                                                                                  \
    COMPARISONS(X)

#define DEFINE_FLOAT_MAP(function, arity, expression)                                                                  \
    DEFINE_MAP_IF(IS_HOT(MAP_##function), float_##function, Floats, arity, expression)
#define DEFINE_INTEGER_MAP(function, arity, expression)                                                                \
    DEFINE_MAP_IF(IS_HOT(MAP_##function), integer_##function, Words, arity, expression)
#define LIST_FLOAT_MAP(function, arity, expression) [MAP_##function] = float_##function,
#define LIST_INTEGER_MAP(function, arity, expression) [MAP_##function] = integer_##function,

FLOAT_MAPS(DEFINE_FLOAT_MAP)
INTEGER_MAPS(DEFINE_INTEGER_MAP)
INLINE Floats product_plus(Floats x, Floats y, Floats z) {
    const Floats product = x * y; /* a statement of its own, which no compiler may fuse with the sum */
    return product + z;
}

#if ROOMY
DEFINE_MAP_IF(true, affine, Floats, 3, product_plus(x, y, z))
DEFINE_MAP_IF(true, rectified_affine, Floats, 3, greater(splat(0), product_plus(x, y, z)))
#define AFFINES                                                                                                        \
    { affine, rectified_affine }
#else
#define AFFINES                                                                                                        \
    { NULL, NULL }
#endif

DEFINE_MAP(float_power, Floats, 2, power(x, y))

/* The rest of a softmax only waits for memory, so this fetches the rows that come next. */
OUTLINE void exp_of_difference(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {
    const Plane to = *out, x = in[0], y = in[1];
    for (int64_t r = 0; r < rows; r++) {
        const char *xs = (char *)x.data + r * x.row_step, *ys = (char *)y.data + r * y.row_step;
        FOR_HOT_VECTORS(columns, {
            fetch(xs + i * x.step, rows * x.row_step);
            store_part((char *)to.data + r * to.row_step + i * 4,
                       exponential(load_part(xs + i * x.step, n) - load_part(ys + i * y.step, n)), n);
        });
    }
}

static PlaneKernel *const float_maps[MAP_FUNCTION_COUNT] = {[MAP_POW] = IF_WIDE(float_power),
                                                            FLOAT_MAPS(LIST_FLOAT_MAP)};
static PlaneKernel *const integer_maps[MAP_FUNCTION_COUNT] = {[MAP_RESCALE] = integer_rescale,
                                                              INTEGER_MAPS(LIST_INTEGER_MAP)};
