/* What the writers of attention share, a driver's own among them. */
#pragma once

#include "gpu/ops/factor.h"

#define MOST_ATTENTION_FEATURES 256 /* of the values, in one launch */
#define ATTENTION_TILE_SIDE 64

/* Each ends a stage that has declared its heads and scores. `y` is the dense result, and `features` are those of the
 * launch. The second takes one query in a group. */
void end_tiled_attention(Codegen *gen, const Operand *y, int64_t features, Dim heads, Dim tiles);

typedef struct RowAttention {
    Operand y, partial;
    Dim rows, queries;
    int64_t first_feature, features;
    int parts, width;
} RowAttention;

RowAttention begin_row_attention(Codegen *gen, const Operand *y, int64_t features, Dim most_keys);
void end_row_attention(Codegen *gen, const RowAttention *attention);

/* paged_attention.c */
fr_type paged_operand_type(const Node *node);                   /* in which queries and keys are multiplied */
void stage_pages(Codegen *gen, const Node *node);               /* kernels/pages.h */
void stage_new_entries(Codegen *gen, const Node *node);         /* and kernels/new_entries.h */
Operand write_appended_entries(Codegen *gen, const Node *node); /* gives the queries, in scratch */
