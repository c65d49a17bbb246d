/* Quantisation. Integer tensors are plain: scales and zero points are operands of these ops. */
#pragma once

#include "graph/op.h"
#include "tensor/blocks.h"

/* Inputs: x, a float scale, and an optional zero point of the integer type; both broadcast to x by NumPy's rule.
 * quantize gives saturate(round(x / scale) + zero) in `type`; dequantize gives (x - zero) * scale in `type`.
 * Both expand to maps once the passes have found the integer products between them. */
typedef struct QuantizeAttrs {
    fr_type type;
    bool round_away; /* ties away from zero (TFLite) instead of to even (ONNX) */
} QuantizeAttrs;
extern const Op op_quantize;
extern const Op op_dequantize;

/* A block-quantised matrix [N, K] is three operands, with any strides, so that both ONNX's separate arrays and Q4_0's
 * 18-byte blocks are views of a file:
 *   codes u8 [N, blocks, block_size * bits / 8]; scales float [N, blocks];
 *   zero points, optional, u8 or the scales' type, [N, blocks], else 2^(bits - 1).
 * An element is (code - zero) * scale. blocks = ceil(K / block_size). */
typedef struct BlockAttrs {
    int64_t bits; /* 2, 4 or 8 */
    int64_t block_size;
    int64_t columns;       /* K */
    bool split_nibbles;    /* byte j holds elements j and j + block_size / 2 (Q4_0), not 2j and 2j + 1 */
    bool int8_activations; /* block_matmul may quantise x to 8 bits */
    fr_type type;          /* of the result */
} BlockAttrs;

static inline BitPlane block_plane(const BlockAttrs *attrs) {
    return (BitPlane){(int)attrs->bits, attrs->split_nibbles ? attrs->block_size / 2 : 1, 0};
}

/* From u8 [rows, blocks, bytes of the plane] to u8 [rows, blocks, codes]. */
Value *build_codes(Builder *b, BitPlane plane, Value *bytes);

extern const Op op_block_dequantize; /* codes, scales, zeros: gives [N, K] */
extern const Op op_block_matmul;     /* x [..., K], codes, scales, zeros: gives [..., N]; may have an epilogue */
extern const Op op_block_gather;     /* indices [...], codes, scales, zeros: gives those rows, [..., K] */
