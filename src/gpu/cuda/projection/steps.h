/* The layout in which CUDA's own kernels keep a block op's matrix. steps.cu describes it, and decodes it. */
#pragma once

#include "gpu/codegen/codegen.h"
#include "gpu/pieces.h"

enum { STRIP_COLUMNS = 16, STEP_DEPTH = 128 };

typedef struct Steps {
    BlockLayout layout;             /* with scales in f16, and any floats in the type of the product's operands */
    int64_t steps, strips, experts; /* the second of one expert */
    int scales_at, minima_at, subscales_at, subminima_at, step_bytes;
    int64_t strip_bytes, bytes;
} Steps;

Steps steps_describe(const Node *node, fr_type operand_type); /* of an op_projection; it reads no constant's data */
fr_status steps_upload(Uploader *uploader, const Node *node, const Steps *steps, Buffer *to, fr_error *error);
void stage_steps_layout(Codegen *gen, const Steps *steps); /* steps.cu */

/* The matrix as dense rows of f16, bf16 or E4M3, in the order of the product's columns; and the scales of the last. */
fr_status rows_upload(Uploader *uploader, const Node *node, fr_type type, Buffer *to, fr_error *error);
fr_status factors_upload(Uploader *uploader, const Node *node, const Operand *to, fr_error *error);
