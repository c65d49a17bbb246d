/* Element-wise functions on what is known of their operands: exactly on expressions, and else on bounds. */
#include "passes/proof/case.h"

#include <math.h>

static bool is_whole(Element x) {
    return x.divisor == 1;
}

static bool is_point(Element x) {
    return is_whole(x) ? dim_is_constant(x.dim) : x.low == x.high;
}

static double rounded(double number, fr_type type) {
    return scalar_cast((Scalar){.real = number}, FR_F64, type).real;
}

static int64_t saturated(double number) {
    return scalar_cast((Scalar){.real = number}, FR_F64, FR_I64).integer;
}

/* Whether the type holds every whole number in the element's range. */
static bool fits(Element x, fr_type type) {
    if (!type_is_float(type))
        return type == FR_I64 || (x.low >= type_lowest(type) && x.high <= type_highest(type));
    double odd = 2 * floor(fmax(fabs(x.low), fabs(x.high)) / 2) + 1;
    return odd < 0x1p52 && rounded(odd, type) == odd;
}

Element element_of_dim(Case *c, Dim dim) {
    unsigned depends = case_depends(c, dim);
    if (!dim_is_valid(dim))
        dim = case_fresh(c, INT64_MIN, INT64_MAX, 0);
    int64_t low = dim_lowest(dim), high = dim_highest(dim);
    if (low == high)
        return (Element){(double)low, (double)low, DIM(low), 1, 0};
    return (Element){(double)low, (double)high, dim, 1, depends};
}

Element element_between(Case *c, fr_type type, double low, double high, unsigned depends) {
    if (!type_is_float(type))
        return element_of_dim(c, case_fresh(c, saturated(low), saturated(high), depends));
    if (isnan(low) || isnan(high))
        return element_unknown(c, type, depends);
    low = rounded(low, type), high = rounded(high, type);
    if (low == high && low == floor(low) && fabs(low) < 0x1p31)
        return element_of_dim(c, DIM((int64_t)low));
    return (Element){low, high, DIM(0), 0, low == high ? 0 : depends};
}

Element element_unknown(Case *c, fr_type type, unsigned depends) {
    if (type_is_integer(type) || type == FR_BOOL)
        return element_between(c, type, type_lowest(type), type_highest(type), depends);
    return (Element){-INFINITY, INFINITY, DIM(0), 0, depends};
}

Element element_of_scalar(Case *c, fr_type type, Scalar value) {
    if (type_is_float(type))
        return element_between(c, type, value.real, value.real, 0);
    return type == FR_U64 && value.integer < 0 ? element_unknown(c, type, 0) : element_of_dim(c, DIM(value.integer));
}

Element element_either(Case *c, fr_type type, Element a, Element b, unsigned depends) {
    if (a.divisor && a.divisor == b.divisor && dim_same(a.dim, b.dim))
        return a;
    return element_between(c, type, fmin(a.low, b.low), fmax(a.high, b.high), depends | a.depends | b.depends);
}

static Element truth(Case *c, bool surely, bool possibly, unsigned depends) {
    return element_between(c, FR_BOOL, surely, possibly, depends);
}

Element element_undecided(Case *c, unsigned depends) {
    return truth(c, false, true, depends);
}

Element element_is_zero(Case *c, Element x) {
    return truth(c, x.low == 0 && x.high == 0, x.low <= 0 && x.high >= 0, x.depends);
}

Element element_at_most(Case *c, Element x, double limit) {
    return truth(c, x.high <= limit, x.low <= limit, x.depends);
}

static Element negated(Case *c, Element x) {
    return element_of_dim(c, dim_sub(DIM(1), x.dim));
}

/* Towards zero. */
static Dim truncated(Case *c, Dim x, Dim divisor) {
    if (dim_highest(x) <= 0)
        return dim_mul(case_divide(c, dim_mul(x, DIM(-1)), divisor), DIM(-1));
    return dim_add(case_divide(c, x, divisor), case_fresh(c, 0, dim_lowest(x) < 0, case_depends(c, x)));
}

Element element_cast(Case *c, Element x, fr_type type) {
    if (type == FR_BOOL)
        return negated(c, element_is_zero(c, x));
    if (type_is_float(type))
        return is_whole(x) && fits(x, type) ? x : element_between(c, type, x.low, x.high, x.depends);
    if (!type_is_integer(type) || !fits(x, type))
        return element_unknown(c, type, x.depends);
    if (x.divisor > 1)
        return element_of_dim(c, truncated(c, x.dim, DIM(x.divisor)));
    return is_whole(x) ? x : element_between(c, type, trunc(x.low), trunc(x.high), x.depends);
}

/* The difference is compared, so that what both sides share cancels. */
static Element less(Case *c, Element a, Element b) {
    if (is_whole(a) && is_whole(b))
        return element_of_dim(c, dim_less(dim_sub(a.dim, b.dim), DIM(0)));
    return truth(c, a.high < b.low, a.low < b.high, a.depends | b.depends);
}

static Element equal(Case *c, Element a, Element b) {
    if (is_whole(a) && is_whole(b))
        return element_of_dim(c, dim_equal(dim_sub(a.dim, b.dim), DIM(0)));
    return truth(c, a.low == b.high && a.high == b.low, a.low <= b.high && b.low <= a.high, a.depends | b.depends);
}

static Element compare(Case *c, MapFunction function, const Element *x) {
    bool is_equality = function == MAP_EQUAL || function == MAP_NOT_EQUAL;
    bool swaps = function == MAP_GREATER || function == MAP_LESS_EQUAL;
    bool negates = function == MAP_NOT_EQUAL || function == MAP_LESS_EQUAL || function == MAP_GREATER_EQUAL;
    Element result = (is_equality ? equal : less)(c, x[swaps], x[!swaps]);
    return negates ? negated(c, result) : result;
}

static bool apply_to_dims(Case *c, MapFunction function, fr_type type, Dim x, Dim y, Dim *result) {
    static Dim (*const plain[MAP_FUNCTION_COUNT])(Dim, Dim) = {
        [MAP_ADD] = dim_add, [MAP_SUB] = dim_sub, [MAP_MUL] = dim_mul, [MAP_MIN] = dim_min, [MAP_MAX] = dim_max};
    static Dim (*const logical[MAP_FUNCTION_COUNT])(Dim, Dim) = {[MAP_AND] = dim_min, [MAP_OR] = dim_max};
    bool is_bool = type == FR_BOOL, divides = dim_lowest(y) > 0;
    if (plain[function] || (is_bool && logical[function]))
        *result = (plain[function] ? plain : logical)[function](x, y);
    else if (is_bool && (function == MAP_NOT || function == MAP_XOR))
        *result = dim_equal(x, function == MAP_NOT ? DIM(0) : dim_sub(DIM(1), y));
    else if (function == MAP_NEG || function == MAP_ABS || function == MAP_RELU)
        *result =
            dim_max(function == MAP_RELU ? DIM(0) : dim_sub(DIM(0), x), function == MAP_NEG ? dim_sub(DIM(0), x) : x);
    else if (divides && (function == MAP_FLOOR_DIV || (function == MAP_DIV && !type_is_float(type))))
        *result = (function == MAP_DIV ? truncated : case_divide)(c, x, y);
    else if (divides && (function == MAP_MOD || function == MAP_REM))
        *result = dim_sub(x, dim_mul((function == MAP_REM ? truncated : case_divide)(c, x, y), y));
    else
        return false;
    return true;
}

/* A float quotient stays exact until it is rounded, as in floor(position / chunk). */
static bool apply_to_quotient(Case *c, MapFunction function, const Element *x, Element *result) {
    if (x[0].divisor && (function == MAP_FLOOR || function == MAP_CEIL || function == MAP_TRUNC)) {
        Dim raised = dim_add(x[0].dim, DIM(function == MAP_CEIL ? x[0].divisor - 1 : 0));
        *result = element_of_dim(c, (function == MAP_TRUNC ? truncated : case_divide)(c, raised, DIM(x[0].divisor)));
        return true;
    }
    if ((function != MAP_DIV && function != MAP_MUL) || !is_whole(x[0]) || !is_point(x[1]))
        return false;
    double divisor = function == MAP_DIV ? x[1].low : 1 / x[1].low;
    if (!(divisor >= 1 && divisor < 0x1p24 && divisor == floor(divisor)))
        return false;
    *result = (Element){x[0].low / divisor, x[0].high / divisor, x[0].dim, (int64_t)divisor, x[0].depends};
    return true;
}

/* A function that is monotonic in each operand has its extremes at the corners of their bounds. */
static Element apply_to_bounds(Case *c, MapFunction function, fr_type type, const Element *x, unsigned depends) {
    static const bool is_monotonic[MAP_FUNCTION_COUNT] = {
        [MAP_NEG] = true,  [MAP_SIGN] = true,  [MAP_SQRT] = true,  [MAP_EXP] = true,  [MAP_LOG] = true,
        [MAP_CEIL] = true, [MAP_FLOOR] = true, [MAP_TRUNC] = true, [MAP_RELU] = true, [MAP_ADD] = true,
        [MAP_SUB] = true,  [MAP_MUL] = true,   [MAP_MIN] = true,   [MAP_MAX] = true};
    if (!type_is_float(type) || !(is_monotonic[function] || (function == MAP_DIV && x[1].low * x[1].high > 0)))
        return element_unknown(c, type, depends);
    double low = INFINITY, high = -INFINITY;
    for (int corner = 0; corner < 4; corner++) {
        Scalar operands[] = {{corner & 1 ? x[0].high : x[0].low}, {corner & 2 ? x[1].high : x[1].low}};
        double number = map_apply(function, type, operands).real;
        if (isnan(number))
            return element_unknown(c, type, depends);
        low = fmin(low, number), high = fmax(high, number);
    }
    return element_between(c, type, low, high, depends);
}

Element element_map(Case *c, MapFunction function, fr_type type, const Element *operands) {
    const MapInfo *info = map_info(function);
    fr_type result_type = info->gives_bool ? FR_BOOL : type;
    Element x[3] = {0}, result;
    Scalar points[3];
    bool all_points = true, all_whole = true;
    unsigned depends = 0;
    for (int i = 0; i < info->arity; i++) {
        x[i] = operands[i];
        points[i] = type_is_float(type) ? (Scalar){.real = x[i].low} : (Scalar){.integer = x[i].dim.value};
        all_points &= is_point(x[i]);
        all_whole &= is_whole(x[i]);
        depends |= x[i].depends;
    }
    if (function == MAP_SELECT)
        return is_point(x[0]) ? x[x[0].low > 0 ? 1 : 2] : element_either(c, type, x[1], x[2], x[0].depends);
    if (all_points)
        return element_of_scalar(c, result_type, map_apply(function, type, points));
    if (function == MAP_CLAMP)
        return element_map(c, MAP_MIN, type, (Element[]){element_map(c, MAP_MAX, type, x), x[2]});
    if (info->gives_bool)
        return info->arity == 2 ? compare(c, function, x) : element_unknown(c, FR_BOOL, depends);
    Dim exact;
    if (all_whole && apply_to_dims(c, function, type, x[0].dim, x[1].dim, &exact)) {
        result = element_of_dim(c, exact);
        return type == FR_BOOL ? result : element_cast(c, result, type);
    }
    if ((type == FR_F32 || type == FR_F64) && apply_to_quotient(c, function, x, &result))
        return result;
    return apply_to_bounds(c, function, type, x, depends);
}
