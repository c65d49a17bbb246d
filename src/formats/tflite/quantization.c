/* Between codes and real values, and TFLite's fixed-point arithmetic. */
#include "formats/tflite/operators.h"

#include <math.h>

/* False for an activation that is no clamp. */
static bool activation_bounds(int64_t activation, double *low, double *high) {
    *low = activation == LITE_NONE ? -INFINITY : activation == LITE_RELU_N1_TO_1 ? -1 : 0;
    *high = activation == LITE_RELU6 ? 6 : activation <= LITE_RELU ? INFINITY : 1;
    return activation == LITE_RELU_0_TO_1 || (activation >= LITE_NONE && activation <= LITE_RELU6);
}

Value *lite_activated(Builder *b, Value *x, int64_t activation) {
    double low, high;
    if (activation == LITE_NONE)
        return x;
    if (activation == LITE_RELU || activation == LITE_TANH)
        return build_unary(b, activation == LITE_RELU ? MAP_RELU : MAP_TANH, x);
    if (!activation_bounds(activation, &low, &high))
        return builder_fail(b, FR_UNSUPPORTED, "fused activation %lld is not supported", (long long)activation);
    return build_clamp(b, x, build_like(b, x, low), build_like(b, x, high));
}

bool lite_is_quantized(const LiteTensor *tensor) {
    return tensor->quantization.count == 1 && type_size(tensor->port.type) <= 2;
}

double lite_scale(const LiteTensor *tensor) {
    return tensor->quantization.scales[0];
}

bool lite_same_quantization(const LiteTensor *x, const LiteTensor *y) {
    return lite_is_quantized(x) && lite_is_quantized(y) && x->port.type == y->port.type &&
           lite_scale(x) == lite_scale(y) && x->quantization.zeros[0] == y->quantization.zeros[0];
}

static Value *build_list(Builder *b, fr_type type, int count, const void *elements) {
    Tensor list = tensor_over(type, count > 1, (int64_t[]){count}, (void *)elements);
    return elements ? builder_tensor(b, &list) : NULL;
}

Value *lite_scales(const TfCall *c, const LiteTensor *tensor) {
    return build_list(c->b, FR_F32, tensor->quantization.count, tensor->quantization.scales);
}

Value *lite_zeros(const TfCall *c, const LiteTensor *tensor) {
    const LiteQuantization *q = &tensor->quantization;
    bool uniform = true;
    for (int i = 1; i < q->count; i++)
        uniform &= q->zeros[i] == q->zeros[0];
    if (uniform)
        return q->count && q->zeros[0] ? build_integer(c->b, tensor->port.type, q->zeros[0]) : NULL;
    return build_cast(c->b, build_list(c->b, FR_I64, q->count, q->zeros), tensor->port.type);
}

static Value *converted(const TfCall *c, const Op *op, fr_type type, const LiteTensor *tensor, Value *x) {
    Value *operands[] = {x, lite_scales(c, tensor), lite_zeros(c, tensor)};
    for (int i = 1; i < COUNT_OF(operands); i++)
        if (rank_of(operands[i]))
            operands[i] = build_along(c->b, operands[i], tensor->quantization.axis, rank_of(x));
    return builder_op(c->b, op, &(QuantizeAttrs){type, op == &op_quantize}, COUNT_OF(operands), operands);
}

Value *lite_dequantized(const TfCall *c, const LiteTensor *tensor, Value *codes) {
    bool is_codes = codes && tensor->quantization.count && !type_is_float(type_of(codes));
    return is_codes ? converted(c, &op_dequantize, FR_F32, tensor, codes) : codes;
}

Value *lite_stored_as(const TfCall *c, const LiteTensor *tensor, Value *x) {
    if (tensor->quantization.count && type_is_float(type_of(x)))
        return converted(c, &op_quantize, tensor->port.type, tensor, x);
    return build_cast(c->b, x, tensor->port.type);
}

LiteFactor lite_factor(double real) {
    int shift = 0;
    double multiplier = isfinite(real) ? round(frexp(real, &shift) * 0x1p31) : 0;
    if (multiplier == 0x1p31) {
        multiplier /= 2;
        shift++;
    }
    return shift < -31 ? (LiteFactor){0} : (LiteFactor){(int32_t)multiplier, shift};
}

Value *lite_rescaled(Builder *b, Value *x, LiteFactor factor) {
    return BUILD(b, &op_map, &(MapAttrs){MAP_RESCALE}, x, build_integer(b, FR_I32, factor.multiplier),
                 build_integer(b, FR_I32, factor.shift));
}

/* The sums of 16-bit products: the multiplier is cut to 16 bits, and the result is rounded once. */
static Value *rescaled_wide(Builder *b, Value *x, Value *multipliers, Value *shifts) {
    Value *narrow =
        build_with(b, MAP_SHIFT_RIGHT, build_with(b, MAP_ADD, build_cast(b, multipliers, FR_I64), 0x1p15), 16);
    Value *places = build_sub(b, build_like(b, x, 14), build_cast(b, shifts, FR_I64));
    Value *halves =
        build_binary(b, MAP_SHIFT_RIGHT, build_mul(b, x, build_with(b, MAP_MIN, narrow, INT16_MAX)), places);
    return build_cast(b, build_with(b, MAP_SHIFT_RIGHT, build_with(b, MAP_ADD, halves, 1), 1), FR_I32);
}

Value *lite_rescaled_each(const TfCall *c, Value *x, int count, const double *reals) {
    int32_t *multipliers = TF_ARRAY(c->session, int32_t, count), *shifts = TF_ARRAY(c->session, int32_t, count);
    for (int i = 0; shifts && i < count; i++) {
        LiteFactor factor = lite_factor(reals[i]);
        multipliers[i] = factor.multiplier;
        shifts[i] = factor.shift;
    }
    Value *multiplier = build_list(c->b, FR_I32, count, multipliers), *shift = build_list(c->b, FR_I32, count, shifts);
    if (type_of(x) == FR_I64)
        return rescaled_wide(c->b, x, multiplier, shift);
    return BUILD(c->b, &op_map, &(MapAttrs){MAP_RESCALE}, x, multiplier, shift);
}

Value *lite_centred(Builder *b, const LiteTensor *tensor, Value *codes) {
    Value *wide = build_cast(b, codes, FR_I32);
    return tensor->quantization.zeros[0] ? build_with(b, MAP_SUB, wide, (double)tensor->quantization.zeros[0]) : wide;
}

Value *lite_codes(Builder *b, const LiteTensor *tensor, Value *steps, int64_t activation) {
    fr_type type = tensor->port.type;
    double low, high, zero = (double)tensor->quantization.zeros[0];
    if (!activation_bounds(activation, &low, &high))
        return builder_fail(b, FR_UNSUPPORTED, "fused activation %lld is not supported on integers",
                            (long long)activation);
    low = fmax(type_lowest(type), zero + roundf((float)(low / lite_scale(tensor))));
    high = fmin(type_highest(type), zero + roundf((float)(high / lite_scale(tensor))));
    Value *codes = zero ? build_with(b, MAP_ADD, steps, zero) : steps;
    return build_cast(b, build_clamp(b, codes, build_like(b, codes, low), build_like(b, codes, high)), type);
}
