/* Products, activations and reductions on codes. Where TFLite divides scales as floats, so does this. */
#include "base/arithmetic.h"
#include "formats/tflite/operators.h"

static bool are_quantized(const TfCall *c, int count) {
    for (int i = 0; i < count; i++)
        if (!lite_is_quantized(lite_input(c, i)))
            return false;
    return true;
}

static float input_scale(const TfCall *c, int input) {
    return (float)lite_scale(lite_input(c, input));
}

static float output_scale(const TfCall *c) {
    return (float)lite_scale(lite_output(c, 0));
}

static Value *centred(const TfCall *c, int input) {
    return lite_centred(c->b, lite_input(c, input), c->in[input]);
}

static bool finish(TfCall *c, Value *steps, int64_t activation) {
    c->out[0] = lite_codes(c->b, lite_output(c, 0), steps, activation);
    return true;
}

bool lite_multiply_codes(TfCall *c) {
    if (!are_quantized(c, 2))
        return false;
    LiteFactor factor = lite_factor(input_scale(c, 0) * input_scale(c, 1) / output_scale(c));
    return finish(c, lite_rescaled(c->b, build_mul(c->b, centred(c, 0), centred(c, 1)), factor),
                  tf_int(c, "activation", 0));
}

/* QUANTIZE, and the clamps, whose variant is their activation. */
bool lite_requantize_codes(TfCall *c) {
    if (!are_quantized(c, 1))
        return false;
    double ratio = (double)input_scale(c, 0) / output_scale(c);
    LiteFactor factor = lite_factor(c->mode ? (float)ratio : ratio);
    return finish(c, ratio == 1 ? centred(c, 0) : lite_rescaled(c->b, centred(c, 0), factor), c->mode);
}

/* The slope is a second operand, or else an option. */
bool lite_leak_codes(TfCall *c) {
    Builder *b = c->b;
    if (!are_quantized(c, c->in[1] ? 2 : 1))
        return false;
    float slope = c->in[1] ? input_scale(c, 1) : (float)tf_real(c, "alpha", 0);
    Value *x = centred(c, 0);
    Value *negative = lite_rescaled(b, c->in[1] ? build_mul(b, x, centred(c, 1)) : x,
                                    lite_factor(input_scale(c, 0) * slope / output_scale(c)));
    Value *positive = lite_rescaled(b, x, lite_factor(input_scale(c, 0) / output_scale(c)));
    return finish(c, build_select(b, build_with(b, MAP_LESS, x, 0), negative, positive), LITE_NONE);
}

/* A mean's division is folded into the multiplier. */
bool lite_reduce_codes(TfCall *c) {
    if (!are_quantized(c, 1))
        return false;
    int64_t axes = tf_demand_axis_bits(c, c->in[1], rank_of(c->in[0]));
    Dim count = DIM(1);
    for (int axis = 0; axis < rank_of(c->in[0]); axis++)
        count = axes >> axis & 1 ? dim_mul(count, extent_of(c->in[0], axis)) : count;
    if (!axes || !dim_is_constant(count) || count.value <= 0)
        return false;
    LiteFactor factor = lite_factor((double)input_scale(c, 0) / output_scale(c));
    if (c->mode == REDUCE_MEAN) {
        int32_t shift = (int32_t)min_i64(63 - __builtin_clzll((uint64_t)count.value), min_i64(32, 31 + factor.shift));
        factor = (LiteFactor){(int32_t)(((int64_t)factor.multiplier << shift) / count.value), factor.shift - shift};
    }
    Value *sums = build_reduce(c->b, REDUCE_SUM, centred(c, 0), axes, tf_int(c, "keep_dims", 0));
    return finish(c, lite_rescaled(c->b, sums, factor), LITE_NONE);
}
