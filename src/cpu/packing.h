/* The second factor of a product, in the order that a Multiplier reads it: panel after panel, each as rows of words
 * that are padded to whole vectors. Bytes are followed by the sum of each column. */
#pragma once

#include "cpu/kernel.h"

static inline int steps_per_word(const Multiplier *multiplier) {
    return multiplier->packing == PACK_F32 ? 1 : multiplier->packing == PACK_BYTE_QUADS ? 4 : 2;
}

static inline bool has_unit(const Multiplier *multiplier) {
    return HAS_ROOM && multiplier->unit;
}

/* The words that a strip's depth is a multiple of. */
static inline int64_t depth_granule(const Multiplier *multiplier) {
    return has_unit(multiplier) ? UNIT_SIDE : HAS_ROOM && multiplier->pairs_words ? 2 : 1;
}

/* That many steps take, with the zeros that follow them. */
static inline int64_t padded_words(const Multiplier *multiplier, int64_t depth) {
    return round_up(ceil_div(depth, steps_per_word(multiplier)), depth_granule(multiplier));
}

bool is_product_of_bytes(const Node *node); /* with one zero point for the first factor */

bool is_centred(const Node *node); /* the weights less their zero points are signed bytes */

static inline const Multiplier *pairs_of(const KernelSet *set) {
    return HAS_ROOM && set->pairs ? set->pairs : &set->kernels->pairs;
}

/* For conv and deconv: floats, or a product of bytes with constant weights. */
bool gemm_types_supported(const Node *node);

/* The fastest for the node, if its weights are to be packed once. */
const Multiplier *multiplier_for(const CpuDevice *device, const Node *node);
const Multiplier *lane_multiplier_for(const CpuDevice *device, const Node *node); /* of those that take no matrices */

int64_t packed_words(const Multiplier *multiplier, int64_t depth, int64_t columns);

/* `weights` is [columns, depth...]. `zeros` may be NULL; its first element for these columns is at `first_zero`, unless
 * it has only one. */
void pack_matrix(const Kernels *simd, const Multiplier *multiplier, void *to, const Tensor *weights,
                 const Tensor *zeros, int64_t first_zero);

/* The same, with the depth cut into equal segments that each begin a word. */
void pack_in_segments(const Kernels *simd, const Multiplier *multiplier, void *to, const Tensor *weights,
                      const Tensor *zeros, int64_t first_zero, int64_t segments);

/* The constant zero points of a node's weights, or NULL. */
static inline const Tensor *weight_zeros(const Node *node) {
    return node_input(node, 3) ? node->inputs[3]->constant : NULL;
}

static inline int32_t zero_point_at(const Tensor *zeros, int64_t index) {
    return zeros ? (int32_t)tensor_integer(zeros, tensor_count(zeros) == 1 ? 0 : index) : 0;
}

/* Tells the runtime that the kernel keeps its own form of the weights and their zero points. */
static inline void absorb_weights(CpuKernel *kernel, int64_t words) {
    room_take(&kernel->weight_bytes, max_i64(words, 1), sizeof(float));
    kernel->kernel.absorbed = 1u << 1 | (node_input(kernel->node, 3) ? 1u << 3 : 0);
}
