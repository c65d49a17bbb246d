/* The factors of products: see kernels/factor.h. */
#pragma once

#include "gpu/ops/writers.h"

/* The kernel itself says where the elements of a paged one lie. */
typedef enum FactorKind { FACTOR_STRIDED, FACTOR_IMAGE, FACTOR_BLOCKS, FACTOR_PAGED } FactorKind;

typedef struct Factor {
    FactorKind kind;
    /* Strided: [batch..., lines..., depth...], with the depth from the axis `split`. Or the image, or the cache. */
    Operand operand;
    int split;
    Dim lines;
    Operand zeros;    /* [batch..., lines...], or FR_NO_TYPE */
    const Node *node; /* the convolution or block product, unless it is strided */
    bool along_depth;
    int width;
} Factor;

/* Each sets `along_depth`, and the widest `width` up to `most` that goes with it. */
void factor_read_along_depth(Codegen *gen, Factor *factor, int most);
void factor_read_across_lines(Codegen *gen, Factor *factor, int most); /* for strided factors */
void factor_read_best(Codegen *gen, Factor *factor, int most);

/* Needs `sum_t`. An image must be named A, and blocks B. */
void stage_factor(Codegen *gen, const char *name, const Factor *factor);

void stage_packed_codes(Codegen *gen, const Node *node, int run); /* kernels/packed_codes.h */
/* The part of its parameters that is a BlockLayout. The bias is added to each level, and is then the ZERO. */
void stage_block_layout(Codegen *gen, const BlockLayout *layout, int level_bias);

/* The declarations of kernels/window.h, for `image` and the node's result. */
void stage_window(Codegen *gen, const Node *node, const Window *window, const Dim *taps, const Operand *image);

/* A batch of a times b, each of `depth`, as the node's result. */
typedef struct PortableGemm {
    Factor a, b;
    Dim batches, depth;
    bool batch_in_columns; /* the matrices of a batch lie side by side in the result, as a convolution's groups do */
} PortableGemm;

void write_portable_gemm(Codegen *gen, const Node *node, PortableGemm *gemm);
fr_type gemm_sum_type(const Node *node);
