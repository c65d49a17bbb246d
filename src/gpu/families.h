/* The portable writers, one for each family of ops, and what they share. */
#pragma once

#include "gpu/recipe.h"
#include "ops/ops.h"

void write_region(Recipe *r, const Node *node);
void write_reduce(Recipe *r, const Node *node);
void write_cumulate(Recipe *r, const Node *node);
void write_top_k(Recipe *r, const Node *node);
void write_fft(Recipe *r, const Node *node);
void write_copy_node(Recipe *r, const Node *node);
void write_concat(Recipe *r, const Node *node);
void write_pad(Recipe *r, const Node *node);
void write_diag_gather(Recipe *r, const Node *node);
void write_gather(Recipe *r, const Node *node);
void write_scatter(Recipe *r, const Node *node);
void write_matmul(Recipe *r, const Node *node);
void write_block_matmul(Recipe *r, const Node *node);
void write_conv(Recipe *r, const Node *node);
void write_pool(Recipe *r, const Node *node);
void write_resize(Recipe *r, const Node *node);
void write_fused_attention(Recipe *r, const Node *node);
void write_recurrent(Recipe *r, const Node *node);

bool region_has_kernel(const Node *node);
bool attention_has_kernel(const Node *node);

void write_converted(Recipe *r, const Operand *to, const Operand *from); /* write_copy, with a cast */
fr_type anchor_type(const Node *node);                                   /* of the op's result, before any epilogue */

/* An operand as unsigned integers, for kernels that only move it. */
Operand input_bits(const Node *node, int index);
Operand output_bits(const Node *node);

/* An offset for DiagGather that reads what `offset` does, and that an index can hold. */
Dim diagonal_offset(Dim offset, Dim queries, Dim available, Dim length);

static inline int widest_vector(fr_type type) {
    return (int)(VECTOR_BYTES / type_size(type));
}

#define STAGE_ENUM(r, constant) stage_constant(r, #constant, constant)

/* Defines NAME(each) as each(PREFIX0) each(PREFIX1) ... */
void stage_list(Recipe *r, const char *name, const char *prefix, int count);
void stage_number(Recipe *r, const char *name, fr_type type, double value); /* cast to the type */
void stage_type(Recipe *r, const char *name, fr_type type);                 /* as it is computed on */

void stage_end_cover(Recipe *r, Cover cover);
/* Ends the stage with `source`, and a thread for each `width` of COUNT = `count` elements. */
void stage_end_each(Recipe *r, const char *source, Dim count, int width);
