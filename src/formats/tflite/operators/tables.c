/* Functions of 16-bit codes. TFLite approximates them, by several steps, so a true value would not agree with it. */
#include "base/arithmetic.h"
#include "formats/tflite/operators.h"

#include <math.h>

enum { ONE = INT16_MAX, CODES = 1 << 16, SEGMENTS = 512, SEGMENT_BITS = 7 };

static int saturate(int64_t x) {
    return (int)clamp_i64(x, INT16_MIN, INT16_MAX);
}

/* Of numbers with 15 fractional bits. */
static int times(int x, int y) {
    return saturate((x * y + (1 << 14)) >> 15);
}

static int shifted_down(int x, int places) {
    int half = 1 << (places - 1);
    return x >= 0 ? (x + half) >> places : -((half - x) >> places);
}

static int fixed(double x, int fractional_bits) {
    return (int)lround(ldexp(x, fractional_bits));
}

/* exp(-magnitude): a Taylor series around -1/8 for what is left over from whole quarters, and a factor for each bit of
 * those. `factors` are exp(-1/4), exp(-1/2) and so on, then exp(-1/8). */
enum { FACTORS = 7 };

static int exp_of_negative(int magnitude, int integer_bits, const int *factors) {
    int quarter = 1 << (13 - integer_bits), rest = (-magnitude & (quarter - 1)) - quarter,
        quarters = (magnitude + rest) / quarter;
    if (magnitude == 0 || quarters >= 1 << FACTORS)
        return magnitude ? 0 : ONE;
    int x = rest * (1 << integer_bits) + (1 << 12), square = times(x, x);
    int higher = times(shifted_down(times(square, square), 2) + times(square, x), (1 << 15) / 3 + 1);
    int y = saturate(factors[FACTORS] + times(factors[FACTORS], x + shifted_down(higher + square, 1)));
    for (int bit = 0; bit < FACTORS; bit++)
        y = quarters >> bit & 1 ? times(y, factors[bit]) : y;
    return y;
}

/* 2 / (1 + x) with 13 fractional bits, by three steps of Newton's method. */
static int twice_reciprocal(int x) {
    int half = (x + ONE + 1) / 2, y = fixed(48.0 / 17, 13) + times(half, fixed(-32.0 / 17, 13));
    for (int i = 0; i < 3; i++)
        y += 4 * times(y, (1 << 13) - times(half, y));
    return y;
}

Value *lite_squashing_table(const TfCall *c, MapFunction function, int integer_bits) {
    int16_t *table = tf_session_count(c->session, c->b, CODES / 64) ? TF_ARRAY(c->session, int16_t, CODES) : NULL;
    if (!table)
        return NULL;
    int factors[FACTORS + 1];
    for (int i = 0; i <= FACTORS; i++)
        factors[i] = fixed(exp(-ldexp(1, i < FACTORS ? i - 2 : -3)), 15);
    bool is_tanh = function == MAP_TANH;
    table[CODES / 2] = is_tanh ? 0 : 1 << 14;
    for (int magnitude = 1; magnitude <= CODES / 2; magnitude++) {
        int reciprocal = twice_reciprocal(exp_of_negative(magnitude, integer_bits + is_tanh, factors));
        int y = saturate(is_tanh ? 4 * (reciprocal - (1 << 13)) : 2 * reciprocal);
        table[CODES / 2 - magnitude] = (int16_t)(is_tanh ? -y : ONE - y);
        if (magnitude < CODES / 2)
            table[CODES / 2 + magnitude] = (int16_t)y;
    }
    Tensor tensor = tensor_over(FR_I16, 1, (int64_t[]){CODES}, table);
    return builder_tensor(c->b, &tensor);
}

/* In steps of the result, at a position counted in segments. Outside its domain a function gives an extreme. */
static double sampled(const TfCall *c, double position) {
    float scale = (float)lite_scale(lite_input(c, 0)), unit = (float)lite_scale(lite_output(c, 0));
    float x = scale * INT16_MIN + (float)position * (scale * UINT16_MAX / SEGMENTS);
    float y = c->mode == MAP_EXP ? expf(x) : c->mode == MAP_LOG ? logf(x) : 1 / sqrtf(x);
    if (c->mode != MAP_EXP && x <= 0)
        y = unit * (c->mode == MAP_LOG ? INT16_MIN : INT16_MAX);
    return y * (CODES / (unit * UINT16_MAX));
}

/* A segment's start is moved by half of the error that interpolation makes at its middle. */
static int32_t knot(const TfCall *c, int segment) {
    double start = round(sampled(c, segment));
    double error = round((sampled(c, segment + 1) + start) / 2) - round(sampled(c, segment + 0.5));
    double moved = segment < SEGMENTS && isfinite(error) ? start - round(error / 2) : start;
    return (int32_t)fmax(INT16_MIN, fmin(moved, INT16_MAX));
}

bool lite_interpolate_codes(TfCall *c) {
    Builder *b = c->b;
    const LiteTensor *x = lite_input(c, 0), *y = lite_output(c, 0);
    if (!lite_is_quantized(x) || x->port.type != FR_I16 || x->quantization.zeros[0] || y->quantization.zeros[0])
        return false;
    int32_t knots[SEGMENTS + 1];
    for (int i = 0; i <= SEGMENTS; i++)
        knots[i] = knot(c, i);
    Tensor tensor = tensor_over(FR_I32, 1, (int64_t[]){SEGMENTS + 1}, knots);
    Value *table = builder_tensor(b, &tensor),
          *position = build_with(b, MAP_SUB, build_cast(b, c->in[0], FR_I32), INT16_MIN);
    Value *segment = build_with(b, MAP_SHIFT_RIGHT, position, SEGMENT_BITS),
          *start = build_gather(b, table, segment, 0);
    Value *rise = build_sub(b, build_gather(b, table, build_with(b, MAP_ADD, segment, 1), 0), start);
    Value *part = build_mul(b, rise, build_with(b, MAP_AND, position, (1 << SEGMENT_BITS) - 1));
    part = build_with(b, MAP_SHIFT_RIGHT, build_with(b, MAP_ADD, part, 1 << (SEGMENT_BITS - 1)), SEGMENT_BITS);
    c->out[0] = lite_codes(b, y, build_add(b, start, part), LITE_NONE);
    return true;
}
