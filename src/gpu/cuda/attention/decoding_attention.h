/* op_paged_attention for the sequences that have one token in the step. See decoding_attention.cu. */
#pragma once

#include "gpu/cuda/tuning/tuned_op.h"

bool decoding_attention_takes(const Chip *chip, const Node *node);

/* With `is_alone`, the step has no other sequences. */
void write_decoding_attention(Codegen *gen, const Node *node, bool is_alone);
