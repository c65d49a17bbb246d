/* Element-wise functions: one table, used by op_map and by regions. */
#pragma once

#include "graph/region.h"

/* Operands share one type, which is the result's, except where noted. Integer arithmetic wraps. */
typedef enum MapFunction {
    /* One operand. */
    MAP_ABS,
    MAP_NEG,
    MAP_SIGN,
    MAP_SQUARE,
    MAP_SQRT,
    MAP_RSQRT,
    MAP_RECIP,
    MAP_EXP,
    MAP_EXPM1,
    MAP_LOG,
    MAP_LOG1P,
    MAP_CEIL,
    MAP_FLOOR,
    MAP_TRUNC,
    MAP_ROUND,      /* ties away from zero */
    MAP_ROUND_EVEN, /* ties to even */
    MAP_SIN,
    MAP_COS,
    MAP_TAN,
    MAP_ASIN,
    MAP_ACOS,
    MAP_ATAN,
    MAP_SINH,
    MAP_COSH,
    MAP_TANH,
    MAP_ASINH,
    MAP_ACOSH,
    MAP_ATANH,
    MAP_ERF,
    MAP_RELU, /* keeps NaN */
    MAP_SIGMOID,
    MAP_SILU,
    MAP_SOFTPLUS,
    MAP_HARD_SWISH,
    MAP_GELU,      /* by erf */
    MAP_GELU_TANH, /* the tanh approximation */
    MAP_NOT,       /* logical on bool, bitwise on integers, as are MAP_AND, MAP_OR and MAP_XOR */
    MAP_IS_NAN,    /* gives bool, as does MAP_IS_INF */
    MAP_IS_INF,

    /* Two operands. */
    MAP_ADD,
    MAP_SUB,
    MAP_MUL,
    MAP_DIV,       /* integers: towards zero; x / 0 is 0; the lowest / -1 wraps */
    MAP_FLOOR_DIV, /* integers: x / 0 is 0 */
    MAP_REM,       /* has the dividend's sign; integers: x % 0 is 0 */
    MAP_MOD,       /* has the divisor's sign; integers: x % 0 is 0 */
    MAP_POW,       /* integers: a negative exponent gives 0, unless the base is 1 or -1 */
    MAP_MIN,       /* NaN if either is, as is MAP_MAX */
    MAP_MAX,
    MAP_ATAN2,
    MAP_PRELU, /* x < 0 ? x * slope : x */
    MAP_AND,
    MAP_OR,
    MAP_XOR,
    MAP_SHIFT_LEFT, /* a count outside the width shifts every bit out; right shifts keep the sign */
    MAP_SHIFT_RIGHT,
    MAP_EQUAL, /* the six comparisons give bool; the first two take strings too */
    MAP_NOT_EQUAL,
    MAP_LESS,
    MAP_LESS_EQUAL,
    MAP_GREATER,
    MAP_GREATER_EQUAL,

    /* Three operands. */
    MAP_SELECT,  /* a bool condition, then the values for true and false, of any type */
    MAP_CLAMP,   /* min(max(x, low), high) */
    MAP_RESCALE, /* i32 x, multiplier, shift: TFLite's MultiplyByQuantizedMultiplier, which rounds twice */
    MAP_FUNCTION_COUNT
} MapFunction;

enum { MAP_ON_FLOATS = 1, MAP_ON_INTEGERS = 2, MAP_ON_BOOLS = 4 };

typedef struct MapInfo {
    const char *name; /* "add", "round_even": the constant's name in lower case */
    int arity;
    unsigned types; /* MAP_ON_... */
    bool gives_bool, commutes;
} MapInfo;

const MapInfo *map_info(MapFunction function);

/* The reference result. `type` is that of the last operand; an integer result is wrapped to it, a real one is not
 * rounded. */
Scalar map_apply(MapFunction function, fr_type type, const Scalar *operands);

/* Inputs broadcast by NumPy's rule. */
typedef struct MapAttrs {
    MapFunction function;
} MapAttrs;
extern const Op op_map;

/* Follows scalar_cast. Strings convert to and from numbers. `saturate` matters to 8-bit floats alone. */
typedef struct CastAttrs {
    fr_type type;
    bool saturate;
} CastAttrs;
extern const Op op_cast;

/* Inputs: the region's. Made by the device stage, after which no map, cast, iota or dims is left on common types. */
typedef struct RegionAttrs {
    const Region *region;
} RegionAttrs;
extern const Op op_region;

static inline bool step_is_elementwise(const Step *step) {
    return step->kind == STEP_MAP || step->kind == STEP_CAST;
}

static inline int step_argument_count(const Step *step) {
    if (step->kind == STEP_MAP)
        return map_info((MapFunction)step->index)->arity;
    return step->kind == STEP_CAST || step->kind == STEP_REDUCE;
}

/* No inputs. Each element is its position along `axis`. */
typedef struct IotaAttrs {
    fr_type type;
    Shape shape;
    int64_t axis;
} IotaAttrs;
extern const Op op_iota;

/* No inputs. The values of symbolic integers, as a vector or (one value) a scalar. */
typedef struct DimsAttrs {
    fr_type type;
    Shape values;
    bool scalar;
} DimsAttrs;
extern const Op op_dims;
