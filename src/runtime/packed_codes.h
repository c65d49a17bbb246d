/* The layout in which the CPU and the portable GPU kernels keep a block op's matrix.
 *
 * A band is `band` of the product's columns, side by side. It is a run of chunks, each for BLOCK_CHUNK of the depth:
 * its scales, minima, subscales and subminima, each as [entry][column], and then its units of 32 codes, each as
 * [word][column]. A word has a byte for each of four adjacent codes. Narrow codes share the bytes, the earlier in the
 * lower bits: first come the words of their `low_bits`, and then those of their `high_bits`. A 16-bit unit is
 * [depth][column] for f16, and has two depths in a word for bf16. Each expert begins a band. */
#pragma once

#include "ops/block_matrix.h"
#include "runtime/weights.h"

enum { UNIT_VALUES = 32, CHUNK_UNITS = BLOCK_CHUNK / UNIT_VALUES };

typedef struct PackedCodes {
    BlockLayout layout;
    int low_bits, high_bits;
    int span_shift, group_shift; /* their logarithms */
    int64_t band, units;
    ptrdiff_t minima_at, subscales_at, subminima_at, units_at; /* in a chunk */
    ptrdiff_t unit_bytes, chunk_bytes, band_bytes;
    int64_t expert_bands;
    size_t bytes;
} PackedCodes;

static inline int low_code_bits(int bits) {
    return bits == 3 ? 2 : bits == 5 || bits == 6 ? 4 : bits;
}

static inline int scale_bytes(ScaleKind kind) {
    return kind == SCALE_F32 ? 4 : kind == SCALE_F16 ? 2 : kind == SCALE_POWER;
}

PackedCodes packed_codes_describe(const BlockMatrix *matrix, int64_t band);

/* Writes the band of that number, among those of all experts. */
void packed_codes_write(const PackedCodes *packed, const BlockMatrix *matrix, int64_t number, void *band);

/* The inverse, for one column of a band, from a depth that is a multiple of BLOCK_CHUNK. */
void packed_codes_read(const PackedCodes *packed, const void *band, int64_t column, int64_t first, BlockChunk *chunk);

void block_matrix_key(WeightStore *store, Digest *key, const Node *node); /* adds all that decides its values */
void block_matrix_packed(WeightStore *store, const Node *node);           /* weights_packed, for each operand */

/* For Kernel.absorbed. */
static inline uint32_t block_matrix_inputs(const Node *node) {
    int count = node_own_input_count(node);
    return (count < 32 ? (UINT32_C(1) << count) - 1 : UINT32_MAX) & UINT32_MAX << first_part_input(node);
}
