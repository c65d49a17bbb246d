#include "gpu/codegen/types.h"

#include <inttypes.h>
#include <string.h>

const char *dialect_stored(fr_type type) {
    return type_name(type == FR_BOOL ? FR_U8 : type);
}

const char *dialect_value(fr_type type) {
    return dialect_stored(type == FR_F8E4M3FN ? FR_F32 : type_widened(type));
}

const char *dialect_bits(size_t bytes) {
    return bytes == 1 ? "u8" : bytes == 2 ? "u16" : bytes == 4 ? "u32" : bytes == 8 ? "u32x2" : "u32x4";
}

const char *dialect_widen(fr_type type) {
    return type == FR_F16        ? "f16_to_f32"
           : type == FR_BF16     ? "bf16_to_f32"
           : type == FR_F8E4M3FN ? "e4m3_to_f32"
                                 : "AS_IS";
}

const char *dialect_narrow(fr_type type) {
    return type == FR_F16        ? "f32_to_f16"
           : type == FR_BF16     ? "f32_to_bf16"
           : type == FR_F8E4M3FN ? "f32_to_e4m3"
                                 : "AS_IS";
}

Label dialect_literal(fr_type type, Scalar value) {
    if (type == FR_F64)
        return label_printf("bits_f64(0x%" PRIx64 "UL)", (uint64_t)value.integer);
    if (!type_is_float(type))
        return label_printf("((%s)0x%" PRIx64 "UL)", dialect_value(type), (uint64_t)value.integer);
    float real = (float)value.real;
    uint32_t bits;
    memcpy(&bits, &real, sizeof bits);
    return label_printf("bits_f32(0x%" PRIx32 "u)", bits);
}

static Label saturating_cast(fr_type from, fr_type to, const char *operand) {
    int unused_bits = 64 - 8 * (int)type_size(to) + type_is_signed(to);
    uint64_t highest = UINT64_MAX >> unused_bits, lowest = type_is_signed(to) ? ~highest : 0;
    return label_printf("SATURATE(%s, %s, %s, %s, %s)", dialect_value(from), dialect_value(to), operand,
                        dialect_literal(to, (Scalar){.integer = (int64_t)lowest}).chars,
                        dialect_literal(to, (Scalar){.integer = (int64_t)highest}).chars);
}

Label dialect_cast(fr_type from, fr_type to, const char *operand) {
    if (to == FR_BOOL)
        return label_printf("(u8)(%s != 0)", operand);
    if (type_is_half(to))
        return label_printf("%s(%s((f32)%s))", dialect_widen(to), dialect_narrow(to), operand);
    if (type_is_float(from) && type_is_integer(to))
        return saturating_cast(from, to, operand);
    return label_printf("(%s)%s", dialect_value(to), operand);
}
