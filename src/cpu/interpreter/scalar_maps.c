#include "cpu/interpreter/scalar_maps.h"

#include "base/arithmetic.h"

#include <math.h>

#define ELEMENT(type, plane) (*(type *)((char *)(plane).data + r * (plane).row_step + i * (plane).step))
#define IS_DENSE(type, plane) ((plane).step == (ptrdiff_t)sizeof(type))

/* Dense rows go this many elements at a time, which compilers turn into vector instructions. */
#ifdef FEW_LOOPS
enum { GROUP = 1 };
#else
enum { GROUP = 4 };
#endif
#define FOR_GROUP _Pragma("GCC unroll 4") for (int j = 0; j < GROUP; j++)

/* Defines a PlaneKernel from an expression of x, y and z. The last two have one type. */
#define DEFINE_LOOP(name, result, first, others, arity, expression)                                                    \
    static inline result name##_of(first x, __attribute__((unused)) others y, __attribute__((unused)) others z) {      \
        return (result)(expression);                                                                                   \
    }                                                                                                                  \
    static void name(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {                               \
        const Plane to = *out, xs = in[0], ys = in[(arity) > 1], zs = in[(arity)-1];                                   \
        const bool dense =                                                                                             \
            GROUP > 1 && IS_DENSE(result, to) && IS_DENSE(first, xs) && IS_DENSE(others, ys) && IS_DENSE(others, zs);  \
        for (int64_t r = 0, i = 0; r < rows; r++, i = 0) {                                                             \
            for (; dense && i + GROUP <= columns; i += GROUP) {                                                        \
                result group[GROUP];                                                                                   \
                FOR_GROUP {                                                                                            \
                    group[j] =                                                                                         \
                        name##_of((&ELEMENT(first, xs))[j], (&ELEMENT(others, ys))[j], (&ELEMENT(others, zs))[j]);     \
                }                                                                                                      \
                FOR_GROUP {                                                                                            \
                    (&ELEMENT(result, to))[j] = group[j];                                                              \
                }                                                                                                      \
            }                                                                                                          \
            for (; i < columns; i++)                                                                                   \
                ELEMENT(result, to) = name##_of(ELEMENT(first, xs), ELEMENT(others, ys), ELEMENT(others, zs));         \
        }                                                                                                              \
    }

/* Each row has the function, the types of its result and of its first operand, its arity and its expression. */
#define COMPARISONS(X, name, type)                                                                                     \
    X(name, type, EQUAL, int32_t, type, 2, x == y)                                                                     \
    X(name, type, NOT_EQUAL, int32_t, type, 2, x != y)                                                                 \
    X(name, type, LESS, int32_t, type, 2, x < y)                                                                       \
    X(name, type, LESS_EQUAL, int32_t, type, 2, x <= y)                                                                \
    X(name, type, GREATER, int32_t, type, 2, x > y)                                                                    \
    X(name, type, GREATER_EQUAL, int32_t, type, 2, x >= y)

/* The unsigned type wraps, and selects without a branch. */
#define I64_MAPS(X)                                                                                                    \
    X(i64, uint64_t, ADD, uint64_t, uint64_t, 2, x + y)                                                                \
    X(i64, uint64_t, SUB, uint64_t, uint64_t, 2, x - y)                                                                \
    X(i64, uint64_t, MUL, uint64_t, uint64_t, 2, (x * y))                                                              \
    X(i64, uint64_t, SELECT, uint64_t, int32_t, 3, z ^ ((y ^ z) & -(uint64_t)(x != 0)))                                \
    X(i64, int64_t, MIN, int64_t, int64_t, 2, min_i64(x, y))                                                           \
    X(i64, int64_t, MAX, int64_t, int64_t, 2, max_i64(x, y))                                                           \
    X(i64, int64_t, CLAMP, int64_t, int64_t, 3, min_i64(max_i64(x, y), z))                                             \
    COMPARISONS(X, i64, int64_t)

#define F64_MAPS(X)                                                                                                    \
    X(f64, double, ADD, double, double, 2, x + y)                                                                      \
    X(f64, double, SUB, double, double, 2, x - y)                                                                      \
    X(f64, double, MUL, double, double, 2, (x * y))                                                                    \
    X(f64, double, DIV, double, double, 2, x / y)                                                                      \
    COMPARISONS(X, f64, double)

#define F32_MAPS(X)                                                                                                    \
    X(f32, float, POW, float, float, 2, powf(x, y))                                                                    \
    X(f32, float, REM, float, float, 2, fmodf(x, y))

#define DEFINE_MAP(name, type, function, result, first, arity, expression)                                             \
    DEFINE_LOOP(name##_##function, result, first, type, arity, expression)
#define LIST_MAP(name, type, function, ...) [MAP_##function] = name##_##function,

I64_MAPS(DEFINE_MAP)
F64_MAPS(DEFINE_MAP)
F32_MAPS(DEFINE_MAP)

PlaneKernel *scalar_map_loop(MapFunction function, fr_type type) {
    static PlaneKernel *const of_i64[MAP_FUNCTION_COUNT] = {I64_MAPS(LIST_MAP)};
    static PlaneKernel *const of_f64[MAP_FUNCTION_COUNT] = {F64_MAPS(LIST_MAP)};
    static PlaneKernel *const of_f32[MAP_FUNCTION_COUNT] = {F32_MAPS(LIST_MAP)};
    PlaneKernel *const *maps = type == FR_I64 ? of_i64 : type == FR_F64 ? of_f64 : type == FR_F32 ? of_f32 : NULL;
    return maps ? maps[function] : NULL;
}

#define CASTS(X)                                                                                                       \
    X(I64, int64_t, F32, float, x)                                                                                     \
    X(I64, int64_t, F64, double, x)                                                                                    \
    X(I64, int64_t, I32, uint32_t, x)                                                                                  \
    X(I64, int64_t, BOOL, int32_t, x != 0)                                                                             \
    X(I32, int32_t, I64, int64_t, x)                                                                                   \
    X(F32, float, I64, int64_t, saturated_i64(x))                                                                      \
    X(F32, float, F64, double, x)                                                                                      \
    X(F64, double, F32, float, x)

#define DEFINE_CAST(from, from_type, to, to_type, expression)                                                          \
    DEFINE_LOOP(from##_to_##to, to_type, from_type, from_type, 1, expression)
#define LIST_CAST(from, from_type, to, ...) {FR_##from, FR_##to, from##_to_##to},

CASTS(DEFINE_CAST)

PlaneKernel *scalar_cast_loop(fr_type from, fr_type to) {
    static const struct {
        fr_type from, to;
        PlaneKernel *kernel;
    } casts[] = {CASTS(LIST_CAST)};
    for (int i = 0; i < COUNT_OF(casts); i++)
        if (casts[i].from == from && casts[i].to == to)
            return casts[i].kernel;
    return NULL;
}

/* In doubles and in order, as the reference has it: apart, one lane could overflow while another holds a zero. */
static void multiply_rows(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        double product = 1;
        for (int64_t i = 0; i < columns; i++)
            product *= ELEMENT(float, *in);
        for (int64_t i = 0; i < MAX_LANES; i++)
            ELEMENT(float, *out) = (float)product;
    }
}

PlaneKernel *scalar_reduction_loop(ReduceFunction function, fr_type type) {
    return function == REDUCE_PRODUCT && type == FR_F32 ? multiply_rows : NULL;
}
