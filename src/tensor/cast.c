/* Conversion of whole tensors. The 16-bit float conversions are here, without branches, so that its loops vectorise. */
#include "tensor/tensor.h"

typedef union Word {
    uint32_t bits;
    float real;
} Word;

enum { F32_MAGNITUDE = 0x7fffffff, F32_INFINITY = 0x7f800000, REBIAS = (127 - 15) << 23, BLOCK = 64 };

static inline uint32_t pick(bool condition, uint32_t if_true, uint32_t if_false) {
    uint32_t mask = -(uint32_t)condition;
    return (if_true & mask) | (if_false & ~mask);
}

static inline float widen_f16(uint16_t bits) {
    int32_t magnitude = bits & 0x7fff;
    uint32_t normal = ((uint32_t)magnitude << 13) + pick(magnitude >= 0x7c00, 2 * REBIAS, REBIAS);
    uint32_t subnormal = (Word){.real = (float)magnitude * 0x1p-24F}.bits;
    return (Word){.bits = (uint32_t)(bits & 0x8000) << 16 | pick(magnitude < 0x400, subnormal, normal)}.real;
}

static inline uint16_t narrow_f16(float value) {
    uint32_t bits = (Word){.real = value}.bits, magnitude = bits & F32_MAGNITUDE;
    uint32_t normal = (magnitude - REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* One ulp of 0.5 is the step between subnormal halves, so the addition does the rounding. */
    uint32_t subnormal = (Word){.real = (Word){.bits = magnitude}.real + 0.5F}.bits - (Word){.real = 0.5F}.bits;
    uint32_t finite = pick((int32_t)magnitude < 0x38800000, subnormal, normal);
    uint32_t special = pick((int32_t)magnitude > F32_INFINITY, 0x7e00, 0x7c00);
    return (uint16_t)((bits >> 16 & 0x8000) | pick((int32_t)magnitude >= 0x47800000, special, finite));
}

static inline float widen_bf16(uint16_t bits) {
    return (Word){.bits = (uint32_t)bits << 16}.real;
}

static inline uint16_t narrow_bf16(float value) {
    uint32_t bits = (Word){.real = value}.bits;
    bool is_nan = (int32_t)(bits & F32_MAGNITUDE) > F32_INFINITY;
    return (uint16_t)(pick(is_nan, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

float f16_to_f32(uint16_t bits) {
    return widen_f16(bits);
}

uint16_t f32_to_f16(float value) {
    return narrow_f16(value);
}

float bf16_to_f32(uint16_t bits) {
    return widen_bf16(bits);
}

uint16_t f32_to_bf16(float value) {
    return narrow_bf16(value);
}

static void widen_block(fr_type type, float *restrict to, const uint16_t *restrict from) {
    if (type == FR_F16)
        for (int i = 0; i < BLOCK; i++)
            to[i] = widen_f16(from[i]);
    else
        for (int i = 0; i < BLOCK; i++)
            to[i] = widen_bf16(from[i]);
}

static void narrow_block(fr_type type, uint16_t *restrict to, const float *restrict from) {
    if (type == FR_F16)
        for (int i = 0; i < BLOCK; i++)
            to[i] = narrow_f16(from[i]);
    else
        for (int i = 0; i < BLOCK; i++)
            to[i] = narrow_bf16(from[i]);
}

static void convert_block(fr_type to_type, void *to, fr_type from_type, const void *from) {
    float wide[BLOCK];
    if (from_type != FR_F32)
        widen_block(from_type, to_type == FR_F32 ? to : wide, from);
    if (to_type != FR_F32)
        narrow_block(to_type, to, from_type == FR_F32 ? from : wide);
}

static bool has_block_conversion(fr_type type) {
    return type == FR_F16 || type == FR_BF16 || type == FR_F32;
}

/* Both are dense, and their types differ. */
static void convert(const Tensor *to, const Tensor *from) {
    size_t count = (size_t)tensor_count(from), to_size = type_size(to->type), from_size = type_size(from->type), i = 0;
    char *target = to->data;
    const char *source = from->data;
    if (has_block_conversion(to->type) && has_block_conversion(from->type))
        for (; i + BLOCK <= count; i += BLOCK)
            convert_block(to->type, target + i * to_size, from->type, source + i * from_size);
    for (; i < count; i++) {
        Scalar value = scalar_load(from->type, source + i * from_size);
        scalar_store(to->type, target + i * to_size, scalar_cast(value, from->type, to->type));
    }
}

fr_status tensor_cast(const Tensor *from, fr_type type, Tensor *dense, fr_error *error) {
    if (from->type == type)
        return tensor_densify(from, dense, error);
    if (!type_is_number_or_bool(from->type) || !type_is_number_or_bool(type))
        return fail(error, FR_INVALID_ARGUMENT, "cannot cast %s to %s", type_name(from->type), type_name(type));
    Tensor source;
    TRY(tensor_densify(from, &source, error));
    fr_status status = tensor_allocate(type, source.rank, source.shape, dense, error);
    if (status == FR_OK)
        convert(dense, &source);
    tensor_release(&source);
    return status;
}
