/* For back ends: recognises the epilogues that a hand-written or vendor kernel can apply. */
#pragma once

#include "graph/region.h"
#include "ops/map.h"

#define NO_ACTIVATION MAP_FUNCTION_COUNT

/* activation(scale * result + bias + residual), or with `residual_last`, activation(scale * result + bias) + residual.
 * Every term has the result's type. */
typedef struct SimpleEpilogue {
    double scale;
    int bias;     /* the node's input that varies along the last axis alone, with any stride there; or -1 */
    int residual; /* the node's input that is added whole, with any strides; or -1 */
    bool residual_last;
    /* NO_ACTIVATION, or MAP_ RELU, CLAMP, PRELU, GELU, GELU_TANH, SILU, SIGMOID, TANH or HARD_SWISH. */
    MapFunction activation;
    double low, high; /* of MAP_CLAMP */
    double slope;     /* of MAP_PRELU */
} SimpleEpilogue;

/* True for a node with no epilogue too. */
bool epilogue_is_simple(const Node *node, SimpleEpilogue *simple);

/* Whether strides are zero along every axis but the last. */
bool value_is_per_column(const Value *value);

/* The constant of that kind which a step of the node's epilogue adds to the sums themselves, or NULL. */
const Value *epilogue_step_bias(const Node *node, const Step *step);
