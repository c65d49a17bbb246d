/* ADD and SUB on codes. TFLite widens both operands, rescales them to twice the larger scale, and rescales the sum. */
#include "base/arithmetic.h"
#include "formats/tflite/operators.h"

#include <math.h>

enum { BYTE_CODES = 256, PAIRS = BYTE_CODES * BYTE_CODES };

typedef struct Sum {
    const LiteTensor *operands[2], *result;
    int widening, sign; /* the sign of the second operand */
    LiteFactor shares[2], factor;
} Sum;

static Value *rescaled_sum(const TfCall *c, const Sum *sum) {
    Value *terms[2];
    for (int i = 0; i < 2; i++) {
        Value *wide = build_scaled(c->b, lite_centred(c->b, sum->operands[i], c->in[i]), 1 << sum->widening);
        terms[i] = lite_rescaled(c->b, wide, sum->shares[i]);
    }
    return lite_rescaled(c->b, build_binary(c->b, (MapFunction)c->mode, terms[0], terms[1]), sum->factor);
}

static int64_t rescale(int64_t x, LiteFactor factor) {
    Scalar operands[] = {{.integer = x}, {.integer = factor.multiplier}, {.integer = factor.shift}};
    return map_apply(MAP_RESCALE, FR_I32, operands).integer;
}

static int64_t lowest_step(const LiteTensor *tensor) {
    return (int64_t)type_lowest(tensor->port.type) - tensor->quantization.zeros[0];
}

/* What rescaled_sum gives for every pair of bytes, from the lowest, held to the result's range. */
static void tabulate(const Sum *sum, int16_t *steps) {
    int64_t terms[2][BYTE_CODES], low = lowest_step(sum->result);
    for (int i = 0; i < 2; i++)
        for (int code = 0; code < BYTE_CODES; code++)
            terms[i][code] = rescale((lowest_step(sum->operands[i]) + code) * (1 << sum->widening), sum->shares[i]);
    for (int i = 0; i < PAIRS; i++) {
        int64_t total = terms[0][i / BYTE_CODES] + sum->sign * terms[1][i % BYTE_CODES];
        steps[i] = (int16_t)clamp_i64(rescale(total, sum->factor), low, low + BYTE_CODES - 1);
    }
}

/* (x * gains[0] + y * gains[1] + offset) >> shift, with x and y counted from the lowest code. */
typedef struct Line {
    int64_t gains[2], offset;
    int shift;
} Line;

/* Finds an offset with which the line gives the whole table, and never leaves 32 bits. */
static bool fit_offset(Line *line, const int16_t *steps, int64_t low) {
    int64_t least = INT64_MIN, most = INT64_MAX, unit = INT64_C(1) << line->shift;
    for (int i = 0; i < PAIRS && least <= most; i++) {
        int64_t total = i / BYTE_CODES * line->gains[0] + i % BYTE_CODES * line->gains[1];
        least = max_i64(least, (steps[i] == low ? INT32_MIN : steps[i] * unit) - total);
        most = min_i64(most, (steps[i] == low + BYTE_CODES - 1 ? INT32_MAX : (steps[i] + 1) * unit - 1) - total);
    }
    line->offset = least;
    return least <= most;
}

static bool find_line(const TfCall *c, const Sum *sum, Line *line) {
    double ratios[2];
    for (int i = 0; i < 2; i++)
        ratios[i] = lite_scale(sum->operands[i]) / lite_scale(sum->result);
    line->shift = 30 - ilogb((ratios[0] + ratios[1] + 1.0 / BYTE_CODES) * BYTE_CODES);
    int16_t *steps =
        line->shift > 0 && tf_session_count(c->session, c->b, BYTE_CODES) ? NEW_ARRAY(int16_t, PAIRS) : NULL;
    bool found = false;
    if (steps)
        tabulate(sum, steps);
    for (int roundings = 0; steps && roundings < 4 && !found; roundings++) {
        line->gains[0] = (int64_t)ldexp(ratios[0], line->shift) + roundings % 2;
        line->gains[1] = sum->sign * ((int64_t)ldexp(ratios[1], line->shift) + roundings / 2);
        found = fit_offset(line, steps, lowest_step(sum->result));
    }
    memory_free(steps);
    return found;
}

/* Its partial sums may wrap. */
static Value *sum_on_line(const TfCall *c, const Sum *sum, Line line) {
    Builder *b = c->b;
    Value *total = NULL;
    for (int i = 0; i < 2; i++) {
        total = build_biased(b, build_scaled(b, build_cast(b, c->in[i], FR_I32), (double)line.gains[i]), total);
        line.offset -= (int64_t)type_lowest(sum->operands[i]->port.type) * line.gains[i];
    }
    return build_with(b, MAP_SHIFT_RIGHT, build_add(b, total, build_integer(b, FR_I32, (int32_t)line.offset)),
                      line.shift);
}

/* Three rescales cost more than the layer before them. For bytes one shift usually gives the same result for every
 * pair, and is used when trying them all shows that it does. */
bool lite_add_codes(TfCall *c) {
    Sum sum = {.operands = {lite_input(c, 0), lite_input(c, 1)}, .result = lite_output(c, 0)};
    fr_type type = sum.result->port.type;
    for (int i = 0; i < 2; i++)
        if (!lite_is_quantized(sum.operands[i]) || type_of(c->in[i]) != type || sum.operands[i]->port.type != type)
            return false;
    sum.widening = type_size(type) == 1 ? 20 : 15;
    sum.sign = c->mode == MAP_SUB ? -1 : 1;
    double common = 2 * fmax(lite_scale(sum.operands[0]), lite_scale(sum.operands[1]));
    for (int i = 0; i < 2; i++)
        sum.shares[i] = lite_factor(lite_scale(sum.operands[i]) / common);
    sum.factor = lite_factor(common / (1 << sum.widening) / lite_scale(sum.result));
    Line line;
    Value *steps =
        type_size(type) == 1 && find_line(c, &sum, &line) ? sum_on_line(c, &sum, line) : rescaled_sum(c, &sum);
    c->out[0] = lite_codes(c->b, sum.result, steps, tf_int(c, "activation", 0));
    return true;
}
