/* Ops on a matrix [N, K] that stays as its file stores it: block-quantised, or in narrow floats. */
#pragma once

#include "graph/op.h"
#include "tensor/blocks.h"

/* A matrix is one or more parts, each with some of its rows, so that joining matrices copies nothing. A part is three
 * operands, with any strides; trailing ones that are absent may be left out.
 *
 * With a `format`, the first is the file's blocks, u8 [rows, blocks, bytes of a block], and the others are absent.
 * Without one, an element is (code - zero) * scale, and blocks = ceil(K / block_size):
 *   codes u8 [rows, blocks, block_size * bits / 8]; scales float [rows, blocks];
 *   zero points, optional, u8 or the scales' type, [rows, blocks], else 2^(bits - 1). */
enum { PART_CODES, PART_SCALES, PART_ZEROS, PART_OPERANDS };

/* Codes that are small floats have no zero points. E2M1's scales are E8M0, held as u8. */
typedef enum FloatCodes { FLOAT_CODES_NONE, FLOAT_CODES_E4M3, FLOAT_CODES_E2M1 } FloatCodes;

typedef struct BlockAttrs {
    BlockFormatId format;
    int64_t bits; /* 2, 4 or 8 */
    int64_t block_size;
    bool split_nibbles; /* byte j holds elements j and j + block_size / 2 (Q4_0), not 2j and 2j + 1 */
    FloatCodes float_codes;

    int64_t columns;         /* K */
    int64_t experts, stacks; /* of op_routed_matmul */
    bool int8_activations;   /* a CPU's product may round x to 8 bits */
    bool half_activations;   /* a GPU's may round both of its operands to 16 */
    bool fp8_activations;    /* or round x to E4M3, with a scale for each row */
    bool stays_on_host;      /* since the GPU has no room for the matrix; set by the device stage */
    fr_type type;            /* of the result */
} BlockAttrs;

static inline BitPlane block_plane(const BlockAttrs *attrs) {
    return (BitPlane){(int)attrs->bits, attrs->split_nibbles ? attrs->block_size / 2 : 1, 0};
}

extern const Op op_block_dequantize; /* one part: gives [N, K] */
extern const Op op_block_gather;     /* indices [...], one part: gives those rows, [..., K] */
extern const Op op_block_matmul;     /* x [..., K], parts: gives [..., N]; may have an epilogue */

/* A mixture of experts' product, which reads only the experts that are chosen. Inputs: x [T, 1 or k, K], the experts
 * [T, k] that each token is routed to, and parts. Gives [T, k, stacks * n]. The matrix is [stacks, experts, n, K], so
 * that one product serves an MLP's gate and up. */
extern const Op op_routed_matmul;
enum { ROUTED_X, ROUTED_EXPERTS, ROUTED_PARTS };
enum { MOST_EXPERTS = 1 << 12, MOST_CHOSEN = 64 };

static inline bool node_multiplies_blocks(const Node *node) {
    return node->op == &op_block_matmul || node->op == &op_routed_matmul;
}

/* As a product's matrix, or as a table of rows. */
static inline bool node_reads_blocks(const Node *node) {
    return node_multiplies_blocks(node) || node->op == &op_block_gather;
}

/* The input at which the parts begin, for these four ops and op_projection. */
int first_part_input(const Node *node);

/* For shape rules. Gives N, or fails the builder. */
Dim check_block_matrix(Builder *b, const Node *node);
void infer_block_product(Builder *b, const Node *node, const Value *experts, Shape *result); /* `experts` may be NULL */

extern const char *const float_codes_names[];

#define BLOCK_FIELDS(Attrs, prefix)                                                                                    \
    {"format", FIELD_ENUM, offsetof(Attrs, prefix format), block_format_names},                                        \
        {"bits", FIELD_INT, offsetof(Attrs, prefix bits), NULL},                                                       \
        {"block_size", FIELD_INT, offsetof(Attrs, prefix block_size), NULL},                                           \
        {"columns", FIELD_INT, offsetof(Attrs, prefix columns), NULL},                                                 \
        {"split_nibbles", FIELD_BOOL, offsetof(Attrs, prefix split_nibbles), NULL},                                    \
        {"float_codes", FIELD_ENUM, offsetof(Attrs, prefix float_codes), float_codes_names},                           \
        {"experts", FIELD_INT, offsetof(Attrs, prefix experts), NULL},                                                 \
        {"stacks", FIELD_INT, offsetof(Attrs, prefix stacks), NULL},                                                   \
        {"int8_activations", FIELD_BOOL, offsetof(Attrs, prefix int8_activations), NULL},                              \
        {"half_activations", FIELD_BOOL, offsetof(Attrs, prefix half_activations), NULL},                              \
        {"fp8_activations", FIELD_BOOL, offsetof(Attrs, prefix fp8_activations), NULL},                                \
        {"stays_on_host", FIELD_BOOL, offsetof(Attrs, prefix stays_on_host), NULL}, {                                  \
        "type", FIELD_TYPE, offsetof(Attrs, prefix type), NULL                                                         \
    }
