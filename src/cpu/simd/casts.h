/* Casts between lanes, and the loads and stores of types that are narrower than a lane. */
#pragma once

#include "cpu/simd/maps.h"

INLINE Words saturate(Floats x, float low, float high) {
    return __builtin_convertvector(clamp(choose(is_nan(x), splat(0), x), splat(low), splat(high)), Words);
}

INLINE Floats round_to_f16(Floats x) {
    uint16_t halves[LANES];
    store_f16(halves, x);
    return load_f16(halves);
}

INLINE Floats round_to_bf16(Floats x) {
    Bits bits = (Bits)x;
    return choose(is_nan(x), splat(NAN), (Floats)((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000u));
}

DEFINE_MAP_IF(true, copy_words, Floats, 1, x)

/* No float holds the highest i32, so the last 127 are added by a mask. */
DEFINE_MAP(float_to_i32, Floats, 1, saturate(x, -0x1p31f, 0x1.fffffep30f) | ((x >= 0x1p31f) & 127))
DEFINE_MAP(float_to_i16, Floats, 1, saturate(x, INT16_MIN, INT16_MAX))
DEFINE_MAP(float_to_i8, Floats, 1, saturate(x, INT8_MIN, INT8_MAX))
DEFINE_MAP(float_to_u8, Floats, 1, saturate(x, 0, UINT8_MAX))
DEFINE_MAP(float_to_bool, Floats, 1, (x != 0) & 1)
DEFINE_MAP(float_to_f16, Floats, 1, round_to_f16(x))
DEFINE_MAP(float_to_bf16, Floats, 1, round_to_bf16(x))
DEFINE_MAP(integer_to_f32, Words, 1, to_floats(x))
DEFINE_MAP(integer_to_i16, Bits, 1, (Words)(x << 16) >> 16)
DEFINE_MAP(integer_to_i8, Bits, 1, (Words)(x << 24) >> 24)
DEFINE_MAP(integer_to_u8, Words, 1, x & 0xff)
DEFINE_MAP(integer_to_bool, Words, 1, (x != 0) & 1)

/* Defines a PlaneKernel from a statement that sets `wide`, of the given type, from the floats `x`. */
#define DEFINE_WIDENING(name, type, statement)                                                                         \
    static void name(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {                               \
        const Plane to = *out, from = *in;                                                                             \
        for (int64_t r = 0; r < rows; r++)                                                                             \
            FOR_HOT_VECTORS(columns, {                                                                                 \
                const Floats x = load_part((char *)from.data + r * from.row_step + i * from.step, n);                  \
                type wide;                                                                                             \
                statement;                                                                                             \
                memcpy((char *)to.data + r * to.row_step + i * 8, &wide, (size_t)n * 8);                               \
            });                                                                                                        \
    }

OUTLINE void saturate_to_i64(WideWords *to, Floats x) {
    for (int lane = 0; lane < LANES; lane++)
        (*to)[lane] = saturated_i64(x[lane]);
}

DEFINE_WIDENING(float_to_f64, WideReals, wide = __builtin_convertvector(x, WideReals))
DEFINE_WIDENING(float_to_i64, WideWords, {
    if (any((Words)magnitude(x) >= (Words)splat(0x1p31f)))
        saturate_to_i64(&wide, x);
    else
        wide = __builtin_convertvector(__builtin_convertvector(x, Words), WideWords);
})

static PlaneKernel *const from_float[TYPE_COUNT] = {
    [FR_I32] = float_to_i32,   [FR_I16] = float_to_i16,          [FR_I8] = float_to_i8,
    [FR_U8] = float_to_u8,     [FR_BOOL] = float_to_bool,        [FR_F16] = float_to_f16,
    [FR_BF16] = float_to_bf16, [FR_F64] = IF_WIDE(float_to_f64), [FR_I64] = IF_WIDE(float_to_i64)};
static PlaneKernel *const from_integer[TYPE_COUNT] = {[FR_F32] = integer_to_f32,
                                                      [FR_I16] = integer_to_i16,
                                                      [FR_I8] = integer_to_i8,
                                                      [FR_U8] = integer_to_u8,
                                                      [FR_BOOL] = integer_to_bool};

/* Defines a PlaneKernel from a statement that turns one whole vector at `from` into one at `to`. */
#define DEFINE_TRANSFER(name, to_size, from_size, statement)                                                           \
    INLINE void name##_vector(void *to, const void *from) {                                                            \
        statement;                                                                                                     \
    }                                                                                                                  \
    static void name(const Plane *out, const Plane *in, int64_t rows, int64_t columns) {                               \
        for (int64_t r = 0; r < rows; r++)                                                                             \
            transfer_row((char *)out->data + r * out->row_step, to_size, (char *)in->data + r * in->row_step,          \
                         from_size, columns, name##_vector);                                                           \
    }

INLINE void transfer_row(char *to, size_t to_size, const char *from, size_t from_size, int64_t count,
                         void (*transfer)(void *to, const void *from)) {
    for (; count >= LANES; count -= LANES, to += LANES * to_size, from += LANES * from_size)
        transfer(to, from);
    if (count) {
        Floats source = {0}, result;
        memcpy(&source, from, (size_t)count * from_size);
        transfer(&result, &source);
        memcpy(to, &result, (size_t)count * to_size);
    }
}

typedef int16_t Shorts __attribute__((vector_size(2 * LANES), aligned(1), may_alias));

DEFINE_TRANSFER(widen_i16, 4, 2, store(to, (Floats) __builtin_convertvector(*(const Shorts *)from, Words)))
DEFINE_TRANSFER(widen_bf16, 4, 2, store(to, (Floats)(__builtin_convertvector(*(const Shorts *)from, Bits) << 16)))
DEFINE_TRANSFER(narrow_i16, 2, 4, *(Shorts *)to = __builtin_convertvector((Words)load(from), Shorts))
DEFINE_TRANSFER(widen_bool, 4, 1, store(to, (Floats)((load_u8(from) != 0) & 1)))
DEFINE_TRANSFER(widen_u8, 4, 1, store(to, (Floats)load_u8(from)))
DEFINE_TRANSFER(widen_i8, 4, 1, store(to, (Floats)load_i8(from)))
DEFINE_TRANSFER(widen_f16, 4, 2, store(to, load_f16(from)))
DEFINE_TRANSFER(narrow_bytes, 1, 4, store_low_bytes(to, (Words)load(from)))
DEFINE_TRANSFER(narrow_f16, 2, 4, store_f16(to, load(from)))

static PlaneKernel *const widen[TYPE_COUNT] = {[FR_BOOL] = widen_bool, [FR_U8] = widen_u8,   [FR_I8] = widen_i8,
                                               [FR_I16] = widen_i16,   [FR_F16] = widen_f16, [FR_BF16] = widen_bf16};
static PlaneKernel *const narrow[TYPE_COUNT] = {[FR_BOOL] = narrow_bytes,
                                                [FR_U8] = narrow_bytes,
                                                [FR_I8] = narrow_bytes,
                                                [FR_I16] = narrow_i16,
                                                [FR_F16] = narrow_f16};
