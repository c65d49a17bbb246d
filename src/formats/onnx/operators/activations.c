#include "formats/onnx/operators/activations.h"

#include "base/text.h"
#include "formats/layers/layers.h"

#include <math.h>

typedef struct ActivationKind {
    const char *name;
    Value *(*build)(Builder *b, Value *x, double alpha, double beta); /* NULL for `function` */
    MapFunction function;
    int parameter_count;
    double alpha, beta;
} ActivationKind;

static Value *affine(Builder *b, Value *x, double alpha, double beta) {
    return build_with(b, MAP_ADD, build_scaled(b, x, alpha), beta);
}

static Value *clip(Builder *b, Value *x, double alpha, double beta) {
    return build_clamp(b, x, build_like(b, x, alpha), build_like(b, x, beta));
}

static Value *elu(Builder *b, Value *x, double alpha, double beta) {
    (void)beta;
    return build_elu(b, x, alpha);
}

static Value *leaky_relu(Builder *b, Value *x, double alpha, double beta) {
    (void)beta;
    return build_leaky_relu(b, x, alpha);
}

static Value *scaled_tanh(Builder *b, Value *x, double alpha, double beta) {
    return build_scaled(b, build_unary(b, MAP_TANH, build_scaled(b, x, beta)), alpha);
}

static Value *softsign(Builder *b, Value *x, double alpha, double beta) {
    (void)alpha, (void)beta;
    return build_softsign(b, x);
}

static Value *thresholded_relu(Builder *b, Value *x, double alpha, double beta) {
    (void)beta;
    return build_select(b, build_with(b, MAP_GREATER, x, alpha), x, build_like(b, x, 0));
}

static const ActivationKind kinds[] = {
    {"Affine", affine, .parameter_count = 2, .alpha = 1},
    {"Clip", clip, .parameter_count = 2, .alpha = -INFINITY, .beta = INFINITY},
    {"Elu", elu, .parameter_count = 1, .alpha = 1},
    {"HardSigmoid", build_hard_sigmoid, .parameter_count = 2, .alpha = 0.2F, .beta = 0.5},
    {"HardSwish", .function = MAP_HARD_SWISH},
    {"LeakyRelu", leaky_relu, .parameter_count = 1, .alpha = 0.01F},
    {"Relu", .function = MAP_RELU},
    {"ScaledTanh", scaled_tanh, .parameter_count = 2, .alpha = 1, .beta = 1},
    {"Selu", build_selu, .parameter_count = 2, .alpha = 1.6732632F, .beta = 1.0507010F},
    {"Sigmoid", .function = MAP_SIGMOID},
    {"Softplus", .function = MAP_SOFTPLUS},
    {"Softsign", softsign, .parameter_count = 0},
    {"Tanh", .function = MAP_TANH},
    {"ThresholdedRelu", thresholded_relu, .parameter_count = 1, .alpha = 1},
};

static double take(Reals *numbers, bool needed, double fallback) {
    if (!needed || numbers->count == 0)
        return fallback;
    numbers->count--;
    return *numbers->at++;
}

Activation activation_named(Builder *b, const char *name, Reals *alphas, Reals *betas) {
    for (const ActivationKind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        if (equal_ignoring_case(kind->name, name)) {
            double alpha = take(alphas, kind->parameter_count > 0, kind->alpha);
            return (Activation){kind, alpha, take(betas, kind->parameter_count > 1, kind->beta)};
        }
    }
    builder_fail(b, FR_UNSUPPORTED, "the activation '%s' is not supported", name);
    return (Activation){0};
}

bool activation_is(const Activation *activation, MapFunction function) {
    return activation->kind && !activation->kind->build && activation->kind->function == function;
}

Value *build_activation(Builder *b, const Activation *activation, Value *x) {
    const ActivationKind *kind = activation->kind;
    if (!kind)
        return NULL;
    return kind->build ? kind->build(b, x, activation->alpha, activation->beta) : build_unary(b, kind->function, x);
}
