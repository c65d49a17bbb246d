/* Packs the constant operands of a block_matmul as a CodeMatrix. */
#pragma once

#include "cpu/kernel.h"
#include "ops/quantized.h"

bool code_matrix_supported(const Node *node);

/* Sets all but `data`, and returns the bytes that that takes. */
size_t code_matrix_describe(const Node *node, int lanes, CodeMatrix *matrix);
void code_matrix_pack(const Node *node, int lanes, const CodeMatrix *matrix, void *to);
