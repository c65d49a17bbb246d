/* op_projection: few_rows.cu for a few rows, and for more the product's kernels, after stages that apply the
 * prologue and expand the codes. */
#pragma once

#include "gpu/cuda/gemm/gemm.h"

bool projection_is_supported(const CudaDevice *device, const Node *node);
bool projection_is_quantized(const Node *node); /* false for any other op */

/* Sets the operands of a product: rows [..., K], and [N, K] as only a dense projection really has it. */
void projection_describe(const Node *node, CudaGemm *gemm);

/* The codes, scales and zero points as steps.cu lays them out. */
Shape packed_codes_shape(const Node *node);
void write_packed_codes(Codegen *gen, const Node *node, const Operand *to);

/* Writes the whole node if its rows are few. */
bool write_few_rows(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights);

Operand write_prologue(Codegen *gen, const Node *node, const CudaGemm *gemm);                        /* in scratch */
Operand write_expanded_codes(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights); /* likewise */

/* decoding_attention.c */
bool cached_attention_is_supported(const CudaDevice *device, const Node *node);
void write_decoding_attention(Codegen *gen, const Node *node); /* for one query in each sequence */
