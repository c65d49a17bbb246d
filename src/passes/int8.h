/* Float products and convolutions on 8-bit operands. Their weights get a scale for each channel of the result. */
#pragma once

#include "passes/passes.h"

typedef enum Int8Form {
    INT8_NONE,
    INT8_BY_ROW, /* a product's activations, at a scale that each run finds for each row */
    INT8_FIXED   /* activations that are clipped to a range */
} Int8Form;

typedef struct Int8Layer {
    Int8Form form;
    float low, high;     /* of INT8_FIXED: finite, on either side of zero */
    const double *means; /* of each channel of the activations, or NULL */
} Int8Layer;

/* Whether it has constant float weights that are worth rounding, and the options do not keep it in f32. */
bool int8_suits(const Node *node, const PortableOptions *options);

/* `layers` goes by node id, and leaves subgraphs alone. With NULL, every product that suits goes by row. */
fr_status graph_to_int8(Graph **graph, const Int8Layer *layers, const PortableOptions *options, fr_error *error);
