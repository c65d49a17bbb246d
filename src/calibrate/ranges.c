#include "calibrate/ranges.h"

#include "ops/linear.h"

#include <math.h>
#include <string.h>

int64_t activations_channels(const Node *layer) {
    const Tensor *weights = layer->inputs[1]->constant;
    return layer->op == &op_matmul ? weights->shape[0]
                                   : weights->shape[weights->rank - 1] * ATTRS(layer, ConvAttrs)->groups;
}

void activations_add(Activations *seen, const Tensor *dense_floats) {
    const int64_t count = tensor_count(dense_floats), width = dense_floats->shape[dense_floats->rank - 1];
    for (const float *row = dense_floats->data; count && row < (const float *)dense_floats->data + count;
         row += width) {
        float low = 0, high = 0;
        for (int64_t i = 0; i < width; i++) {
            uint32_t bits;
            memcpy(&bits, &row[i], sizeof bits);
            seen->counts[bits >> BIN_SHIFT] += row[i] != 0;
            seen->means[i] += row[i];
            seen->has_non_finite |= !isfinite(row[i]);
            low = row[i] < low ? row[i] : low;
            high = row[i] > high ? row[i] : high;
        }
        seen->low = fminf(seen->low, low);
        seen->high = fmaxf(seen->high, high);
        seen->row_squares += (double)fmaxf(high, -low) * fmaxf(high, -low);
        seen->rows++;
    }
}

static double middle_of(uint32_t bin) {
    const uint32_t bits = bin << BIN_SHIFT | 1U << (BIN_SHIFT - 1);
    float middle;
    memcpy(&middle, &bits, sizeof middle);
    return middle;
}

/* The sum of the squared errors of clipping and of rounding. */
static double error_within(const Activations *seen, double low, double high) {
    const double step = (high - low) / UINT8_MAX;
    double sum = 0;
    for (uint32_t bin = 0; bin < BIN_COUNT; bin++) {
        if (!seen->counts[bin])
            continue;
        const double x = middle_of(bin), beyond = fmax(x - high, low - x);
        sum += (double)seen->counts[bin] * (beyond > 0 ? beyond * beyond : fmin(x * x, step * step / 12));
    }
    return sum;
}

/* Draws one of the layer's ends in, to where that error is least. */
static void tighten(const Activations *seen, Int8Layer *layer, float *end) {
    enum { TRIES = 32 };
    const float widest = *end;
    float best = widest;
    double least = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        *end = widest * exp2f((float)-i / 8);
        double error = error_within(seen, layer->low, layer->high);
        if (error < least)
            least = error, best = *end;
    }
    *end = best;
}

Int8Layer activations_choose(Activations *seen, const Node *layer) {
    const bool multiplies = layer->op == &op_matmul;
    if (seen->has_non_finite || seen->low == seen->high) /* the samples say nothing of its range */
        return (Int8Layer){.form = multiplies ? INT8_BY_ROW : INT8_NONE};
    for (int64_t i = 0; i < activations_channels(layer); i++)
        seen->means[i] /= seen->rows;
    Int8Layer choice = {INT8_FIXED, seen->low, seen->high, seen->means};
    if (!multiplies) {
        tighten(seen, &choice, &choice.high);
        tighten(seen, &choice, &choice.low);
        return choice;
    }
    /* A transformer has a few large activations that must not be clipped. Where they would cost the rest more than a
     * bit, each row gets its own scale. */
    const double step = ((double)seen->high - seen->low) / UINT8_MAX;
    choice.form = step <= 2 * sqrt(seen->row_squares / seen->rows) / INT8_MAX ? INT8_FIXED : INT8_BY_ROW;
    return choice;
}
