#include "tensor/type.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef enum TypeClass { CLASS_OPAQUE, CLASS_BOOL, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_FLOAT, CLASS_BOXED } TypeClass;

/* Which codes of a narrow float format are not numbers. */
typedef enum Specials {
    SPECIALS_IEEE,      /* the top exponent: infinity and NaN */
    SPECIALS_TOP_NAN,   /* all ones */
    SPECIALS_MINUS_NAN, /* the code of minus zero */
    SPECIALS_NONE
} Specials;

typedef struct TypeInfo {
    const char *name;
    TypeClass class;
    int bits;
    /* Floats only. */
    double highest;
    int mantissa_bits, bias;
    Specials specials;
} TypeInfo;

#define POINTER_BITS ((int)sizeof(void *) * 8)

static const TypeInfo types[TYPE_COUNT] = {
    [FR_NO_TYPE] = {.name = "none"},
    [FR_BOOL] = {"bool", CLASS_BOOL, .bits = 1},
    [FR_I8] = {"i8", CLASS_SIGNED, .bits = 8},
    [FR_I16] = {"i16", CLASS_SIGNED, .bits = 16},
    [FR_I32] = {"i32", CLASS_SIGNED, .bits = 32},
    [FR_I64] = {"i64", CLASS_SIGNED, .bits = 64},
    [FR_U8] = {"u8", CLASS_UNSIGNED, .bits = 8},
    [FR_U16] = {"u16", CLASS_UNSIGNED, .bits = 16},
    [FR_U32] = {"u32", CLASS_UNSIGNED, .bits = 32},
    [FR_U64] = {"u64", CLASS_UNSIGNED, .bits = 64},
    [FR_F16] = {"f16", CLASS_FLOAT, 16, 65504, 10, 15, SPECIALS_IEEE},
    [FR_BF16] = {"bf16", CLASS_FLOAT, 16, 0x1.fep127, 7, 127, SPECIALS_IEEE},
    [FR_F32] = {"f32", CLASS_FLOAT, 32, .highest = FLT_MAX},
    [FR_F64] = {"f64", CLASS_FLOAT, 64, .highest = DBL_MAX},
    [FR_I4] = {"i4", CLASS_SIGNED, .bits = 4},
    [FR_U4] = {"u4", CLASS_UNSIGNED, .bits = 4},
    [FR_I2] = {"i2", CLASS_SIGNED, .bits = 2},
    [FR_U2] = {"u2", CLASS_UNSIGNED, .bits = 2},
    [FR_F8E4M3FN] = {"f8e4m3fn", CLASS_FLOAT, 8, 448, 3, 7, SPECIALS_TOP_NAN},
    [FR_F8E4M3FNUZ] = {"f8e4m3fnuz", CLASS_FLOAT, 8, 240, 3, 8, SPECIALS_MINUS_NAN},
    [FR_F8E5M2] = {"f8e5m2", CLASS_FLOAT, 8, 57344, 2, 15, SPECIALS_IEEE},
    [FR_F8E5M2FNUZ] = {"f8e5m2fnuz", CLASS_FLOAT, 8, 57344, 2, 16, SPECIALS_MINUS_NAN},
    [FR_F8E8M0] = {"f8e8m0", CLASS_FLOAT, 8, 0x1p127, 0, 127, SPECIALS_TOP_NAN},
    [FR_F4E2M1] = {"f4e2m1", CLASS_FLOAT, 4, 6, 1, 1, SPECIALS_NONE},
    [FR_Q4_0] = {"q4_0", CLASS_OPAQUE, .bits = 18 * 8},
    [FR_STRING] = {"string", CLASS_BOXED, .bits = POINTER_BITS},
    [FR_SEQUENCE] = {"sequence", CLASS_BOXED, .bits = POINTER_BITS},
    [FR_OPTIONAL] = {"optional", CLASS_BOXED, .bits = POINTER_BITS},
    [FR_MAP] = {"map", CLASS_BOXED, .bits = POINTER_BITS},
};

static const TypeInfo *info_of(fr_type type) {
    return &types[(unsigned)type < TYPE_COUNT ? type : FR_NO_TYPE];
}

size_t type_size(fr_type type) {
    return (size_t)(info_of(type)->bits + 7) / 8;
}

const char *type_name(fr_type type) {
    return info_of(type)->name;
}

fr_type type_named(const char *name) {
    for (int type = 0; type < TYPE_COUNT; type++)
        if (!strcmp(types[type].name, name))
            return (fr_type)type;
    return FR_NO_TYPE;
}

bool type_is_float(fr_type type) {
    return info_of(type)->class == CLASS_FLOAT;
}

bool type_is_integer(fr_type type) {
    return info_of(type)->class == CLASS_SIGNED || info_of(type)->class == CLASS_UNSIGNED;
}

bool type_is_signed(fr_type type) {
    return info_of(type)->class == CLASS_SIGNED || (type_is_float(type) && type != FR_F8E8M0);
}

bool type_is_common(fr_type type) {
    return type >= FR_BOOL && type <= FR_F64;
}

bool type_is_boxed(fr_type type) {
    return info_of(type)->class == CLASS_BOXED;
}

static uint64_t low_bits(int count) {
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static uint64_t highest_integer(const TypeInfo *info) {
    return low_bits(info->bits - (info->class == CLASS_SIGNED));
}

double type_highest(fr_type type) {
    return type_is_float(type) ? info_of(type)->highest : (double)highest_integer(info_of(type));
}

double type_lowest(fr_type type) {
    if (type == FR_F8E8M0)
        return 0x1p-127;
    if (!type_is_signed(type))
        return 0;
    return type_is_float(type) ? -type_highest(type) : -ldexp(1, info_of(type)->bits - 1);
}

static double decode_narrow(const TypeInfo *info, uint64_t code) {
    unsigned sign_bit = 1U << (info->bits - 1), magnitude = (unsigned)code & (sign_bit - 1);
    int exponent = (int)(magnitude >> info->mantissa_bits);
    unsigned hidden = 1U << info->mantissa_bits, mantissa = magnitude & (hidden - 1);
    if (info->specials == SPECIALS_MINUS_NAN && code == sign_bit)
        return NAN;
    double value = ldexp(exponent ? hidden + mantissa : 2 * mantissa, exponent - info->bias - info->mantissa_bits);
    if (value > info->highest)
        value = info->specials == SPECIALS_IEEE && !mantissa ? INFINITY : NAN;
    return code & sign_bit ? -value : value;
}

/* The code of a NaN, or of a number too large for the format. */
static unsigned encode_special(const TypeInfo *info, bool is_nan, unsigned sign) {
    unsigned sign_bit = 1U << (info->bits - 1), hidden = 1U << info->mantissa_bits;
    if (info->specials == SPECIALS_IEEE)
        return sign | (sign_bit - hidden) | (is_nan ? hidden / 2 : 0);
    if (info->specials == SPECIALS_MINUS_NAN || (info->specials == SPECIALS_NONE && is_nan))
        return sign_bit;
    return sign | (sign_bit - 1);
}

/* Straight from the double: going through a float would round twice. */
static unsigned encode_narrow(const TypeInfo *info, double value) {
    unsigned sign = signbit(value) ? 1U << (info->bits - 1) : 0;
    if (!isfinite(value))
        return encode_special(info, isnan(value), sign);
    int least = 1 - info->bias, exponent = value == 0 || ilogb(value) < least ? least : ilogb(value);
    double steps = nearbyint(ldexp(fabs(value), info->mantissa_bits - exponent));
    if (ldexp(steps, exponent - info->mantissa_bits) > info->highest)
        return encode_special(info, false, sign);
    if (steps == 0 && info->specials == SPECIALS_MINUS_NAN)
        return 0;
    return sign | (((unsigned)(exponent - least) << info->mantissa_bits) + (unsigned)steps);
}

/* Powers of two alone: no sign, no zero, and ties go up. */
static unsigned encode_e8m0(double value) {
    if (!(value > 0) || value >= 0x1.8p127)
        return UINT8_MAX;
    return value <= 0x1p-127 ? 0 : (unsigned)(ilogb(value) + 127) + (ldexp(value, -ilogb(value)) >= 1.5);
}

typedef union Bits {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
} Bits;

static uint64_t load_code(const void *element, size_t size) {
    Bits bits;
    if (size == 8)
        return memcpy(&bits, element, 8), bits.u64;
    if (size == 4)
        return memcpy(&bits, element, 4), bits.u32;
    if (size == 2)
        return memcpy(&bits, element, 2), bits.u16;
    return size == 1 ? *(const uint8_t *)element : 0;
}

static void store_code(void *element, size_t size, uint64_t code) {
    if (size == 8)
        memcpy(element, &code, 8);
    else if (size == 4)
        memcpy(element, &(uint32_t){(uint32_t)code}, 4);
    else if (size == 2)
        memcpy(element, &(uint16_t){(uint16_t)code}, 2);
    else if (size == 1)
        *(uint8_t *)element = (uint8_t)code;
}

static Scalar decode(fr_type type, uint64_t code) {
    const TypeInfo *info = info_of(type);
    switch (type) {
    case FR_BOOL:
        return (Scalar){.integer = code != 0};
    case FR_F16:
        return (Scalar){.real = f16_to_f32((uint16_t)code)};
    case FR_BF16:
        return (Scalar){.real = bf16_to_f32((uint16_t)code)};
    case FR_F32:
        return (Scalar){.real = (Bits){.u32 = (uint32_t)code}.f32};
    case FR_F64:
        return (Scalar){.real = (Bits){.u64 = code}.f64};
    case FR_F8E8M0:
        return (Scalar){.real = code == UINT8_MAX ? NAN : ldexp(1, (int)code - info->bias)};
    default:
        break;
    }
    if (info->class == CLASS_FLOAT)
        return (Scalar){.real = decode_narrow(info, code)};
    uint64_t sign_bit = info->class == CLASS_SIGNED ? UINT64_C(1) << (info->bits - 1) : 0;
    return (Scalar){.integer = (int64_t)(((code & low_bits(info->bits)) ^ sign_bit) - sign_bit)};
}

static uint64_t encode(fr_type type, Scalar value) {
    const TypeInfo *info = info_of(type);
    switch (type) {
    case FR_BOOL:
        return value.integer != 0;
    case FR_F32:
        return (Bits){.f32 = (float)value.real}.u32;
    case FR_F64:
        return (Bits){.f64 = value.real}.u64;
    case FR_F8E8M0:
        return encode_e8m0(value.real);
    default:
        break;
    }
    return info->class == CLASS_FLOAT ? encode_narrow(info, value.real)
                                      : (uint64_t)value.integer & low_bits(info->bits);
}

Scalar scalar_load(fr_type type, const void *element) {
    return decode(type, load_code(element, type_size(type)));
}

void scalar_store(fr_type type, void *element, Scalar value) {
    store_code(element, type_size(type), encode(type, value));
}

static int64_t saturate(double value, fr_type to) {
    if (isnan(value))
        return 0;
    if (value <= type_lowest(to))
        return (int64_t)type_lowest(to);
    if (value >= type_highest(to))
        return (int64_t)highest_integer(info_of(to));
    return value < 0 ? (int64_t)value : (int64_t)(uint64_t)value;
}

/* For a narrower target, bits that a double cannot hold are gathered in one sticky bit, so that it rounds once. */
static double widen_integer(int64_t value, fr_type from, fr_type to) {
    bool negative = value < 0 && from != FR_U64;
    uint64_t magnitude = negative ? -(uint64_t)value : (uint64_t)value, lost = low_bits(64 - DBL_MANT_DIG);
    if (to != FR_F64 && magnitude >> DBL_MANT_DIG && magnitude & lost)
        magnitude = (magnitude & ~lost) | (lost + 1);
    return negative ? -(double)magnitude : (double)magnitude;
}

Scalar scalar_cast(Scalar value, fr_type from, fr_type to) {
    if (type_is_float(from) && !type_is_float(to))
        return (Scalar){.integer = to == FR_BOOL ? value.real != 0 : saturate(value.real, to)};
    if (!type_is_float(from) && type_is_float(to))
        value = (Scalar){.real = widen_integer(value.integer, from, to)};
    return decode(to, encode(to, value));
}

double element_real(fr_type type, const void *element) {
    Scalar value = scalar_load(type, element);
    return type_is_float(type) ? value.real : widen_integer(value.integer, type, FR_F64);
}

int64_t element_integer(fr_type type, const void *element) {
    Scalar value = scalar_load(type, element);
    return type_is_float(type) ? saturate(value.real, FR_I64) : value.integer;
}

void element_set_real(fr_type type, void *element, double value) {
    Scalar real = {.real = value};
    scalar_store(type, element, type_is_float(type) ? real : scalar_cast(real, FR_F64, type));
}

void element_set_integer(fr_type type, void *element, int64_t value) {
    scalar_store(type, element, scalar_cast((Scalar){.integer = value}, FR_I64, type));
}
