/* What a layer's activations were like over the samples, and how they are best rounded. */
#pragma once

#include "passes/int8.h"

enum { BIN_SHIFT = 18, BIN_COUNT = 1 << (32 - BIN_SHIFT) }; /* a bin is a float's top bits: 32 to an octave */

/* Zeroed but for `means`, it has seen nothing. Zeros are not counted, since they round to themselves. */
typedef struct Activations {
    float low, high;
    bool has_non_finite;
    double rows, row_squares; /* the sum of the square of each row's largest magnitude */
    double *means;            /* by channel; their sums until the choice is made */
    int64_t counts[BIN_COUNT];
} Activations;

int64_t activations_channels(const Node *layer);
void activations_add(Activations *seen, const Tensor *dense_floats);
Int8Layer activations_choose(Activations *seen, const Node *layer);
