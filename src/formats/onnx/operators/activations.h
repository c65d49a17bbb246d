/* Activations that a fused or recurrent operator names in an attribute. */
#pragma once

#include "formats/onnx/operators.h"

typedef struct Activation {
    const struct ActivationKind *kind; /* NULL after a failure */
    double alpha, beta;
} Activation;

/* Takes as many numbers from `alphas` and `betas` as it needs, and its defaults when they run out. */
Activation activation_named(Builder *b, const char *name, Reals *alphas, Reals *betas);
bool activation_is(const Activation *activation, MapFunction function);
Value *build_activation(Builder *b, const Activation *activation, Value *x);
