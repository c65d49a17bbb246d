/* op_projection: kernels/few_rows.cu for a few rows, and for more the product's kernels, after stages that apply the
 * prologue and expand the codes. */
#pragma once

#include "gpu/cuda/product.h"

bool projection_is_supported(const CudaDevice *device, const Node *node);
bool projection_is_quantized(const Node *node); /* false for any other op */

/* Sets the operands of a product: rows [..., K], and [N, K] as only a dense projection really has it. */
void projection_describe(const Node *node, Product *product);

/* The codes, scales and zero points as kernels/steps.cu lays them out. */
Shape packed_codes_shape(const Node *node);
void write_packed_codes(Recipe *r, const Node *node, const Operand *to);

/* Writes the whole node if its rows are few. */
bool write_few_rows(Recipe *r, const Node *node, const Product *product, Buffer *weights);

Operand write_prologue(Recipe *r, const Node *node, const Product *product);                        /* in scratch */
Operand write_expanded_codes(Recipe *r, const Node *node, const Product *product, Buffer *weights); /* likewise */

/* decoding_attention.c */
bool cached_attention_is_supported(const CudaDevice *device, const Node *node);
void write_decoding_attention(Recipe *r, const Node *node); /* for one query in each sequence */
