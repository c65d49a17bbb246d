/* Random stacks of layers that can stream, over x [B, T, CHANNELS]. */
#pragma once

#include "support/graphs.h"

enum { CHANNELS = 4 };

typedef struct Stack {
    Graph *graph;
    int64_t period; /* of the pulses that its strides divide */
    char layers[256];
} Stack;

Stack random_stack(Random *random, int depth);

/* One convolution over time with random weights. */
Value *conv_layer(Builder *b, Random *random, Value *x, int64_t kernel, int64_t stride, int64_t dilation,
                  int64_t before, int64_t after);

/* Self-attention in which a chunk of queries sees its own chunk, `back` earlier ones and `ahead` later ones. */
Value *chunked_attention(Builder *b, Random *random, Value *x, int64_t chunk, int64_t back, int64_t ahead,
                         bool relative);
