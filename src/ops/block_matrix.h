/* Reads the matrix of a block op (blocks.h) a chunk at a time, whatever its form. Every back end packs from this. */
#pragma once

#include "ops/blocks.h"

typedef struct BlockMatrix {
    const BlockAttrs *attrs;
    BlockLayout layout;
    int64_t rows, depth;
    int64_t experts, columns; /* 1 unless it is routed; and the rows of one expert, which are its product's columns */

    const Node *node;
    const Tensor *given; /* the node's inputs, or NULL for its constants */
    int first_input, parts;
    int64_t part_rows; /* if all parts have as many; otherwise 0 */
} BlockMatrix;

/* False unless its operands are constants that a BlockLayout holds without changing a value. */
bool block_matrix_can_pack(const Node *node);

/* Without a look at the scales, which may turn out to fit f16. */
BlockLayout block_matrix_layout(const Node *node);

/* `given` may be NULL. With a format, or if it can be packed. */
BlockMatrix block_matrix_of(const Node *node, const Tensor *given);

typedef struct BlockRow {
    const BlockMatrix *matrix;
    const Tensor *operands[PART_OPERANDS];
    int64_t index; /* in its part */
} BlockRow;

BlockRow block_matrix_row(const BlockMatrix *matrix, int64_t expert, int64_t column);

/* From `first`, a multiple of BLOCK_CHUNK. Past the row's end, the codes and scales are zero. */
void block_row_read(const BlockRow *row, int64_t first, BlockChunk *chunk);
void block_row_read_scales(const BlockRow *row, int64_t first, BlockChunk *chunk); /* quicker, without sound codes */
