/* The portable writers, one for each op, and what they share. */
#pragma once

#include "gpu/codegen/codegen.h"
#include "ops/ops.h"

void write_region(Codegen *gen, const Node *node);
void write_reduce(Codegen *gen, const Node *node);
void write_cumulate(Codegen *gen, const Node *node);
void write_top_k(Codegen *gen, const Node *node);
void write_fft(Codegen *gen, const Node *node);
void write_copy_node(Codegen *gen, const Node *node);
void write_concat(Codegen *gen, const Node *node);
void write_pad(Codegen *gen, const Node *node);
void write_diag_gather(Codegen *gen, const Node *node);
void write_gather(Codegen *gen, const Node *node);
void write_scatter(Codegen *gen, const Node *node);
void write_matmul(Codegen *gen, const Node *node);
void write_block_matmul(Codegen *gen, const Node *node);
void write_block_gather(Codegen *gen, const Node *node);
void write_conv(Codegen *gen, const Node *node);
void write_pool(Codegen *gen, const Node *node);
void write_resize(Codegen *gen, const Node *node);
void write_fused_attention(Codegen *gen, const Node *node);
void write_paged_attention(Codegen *gen, const Node *node);
void write_gated_delta(Codegen *gen, const Node *node);
void write_route(Codegen *gen, const Node *node);
void write_sample(Codegen *gen, const Node *node);
void write_recurrent(Codegen *gen, const Node *node);

bool region_has_kernel(const Node *node);
bool attention_has_kernel(const Node *node);
bool block_op_has_kernel(const Node *node);
bool paged_attention_has_kernel(const Node *node);
bool route_has_kernel(const Node *node);
bool gated_delta_has_kernel(const Node *node);

bool paged_attention_takes_layout(int input);

void write_converted(Codegen *gen, const Operand *to, const Operand *from); /* write_copy, with a cast */
fr_type anchor_type(const Node *node); /* of the op's result, before any epilogue */

/* An operand as unsigned integers, for kernels that only move it. */
Operand input_bits(const Node *node, int index);
Operand output_bits(const Node *node);

/* An offset for DiagGather that reads what `offset` does, and that an index can hold. */
Dim diagonal_offset(Dim offset, Dim queries, Dim available, Dim length);

static inline int widest_vector(fr_type type) {
    return (int)(VECTOR_BYTES / type_size(type));
}

#define STAGE_ENUM(gen, constant) stage_constant(gen, #constant, constant)

/* Defines NAME(each) as each(PREFIX0) each(PREFIX1) ... */
void stage_list(Codegen *gen, const char *name, const char *prefix, int count);
void stage_number(Codegen *gen, const char *name, fr_type type, double value); /* cast to the type */
void stage_type(Codegen *gen, const char *name, fr_type type);                 /* as it is computed on */

void stage_end_cover(Codegen *gen, Cover cover);
/* Ends the stage with `source`, and a thread for each `width` of COUNT = `count` elements. */
void stage_end_each(Codegen *gen, const char *source, Dim count, int width);
