/* Lays out a product's second operand as both product kernels want it in shared memory, so that a tile is one plain
 * copy: [batch][block][column][128 bytes of depth], with the columns interleaved and each column's eight chunks
 * swizzled. Every tap of a convolution starts a block of its own, and all padding is zero. A thread writes one chunk.
 *
 * Follows: warp.cu, taps.cu
 * Parameters:
 *   FROM, TO                                              the operand, and the packed one
 *   BATCHES, COLUMNS                                      the operand's extents
 *   BATCH_OFFSET(i), TAP_OFFSET(i), COLUMN_STRIDE, CHANNEL_STRIDE  where its elements lie
 *   PAIRS_HALVES                                          whether the halves of its columns are to alternate
 *   PADDED_COLUMNS, BLOCKS, BLOCKS_PER_TAP                the packed extents (divisors) */

#define BLOCK_DEPTH (8 * CHUNK)

KERNEL {
    BEGIN;
    WAIT_FOR_INPUTS();
    index_t item = (index_t)GROUP * THREADS + THREAD;
    index_t slot = item % 8, position = PADDED_COLUMNS_mod(item / 8), layer = PADDED_COLUMNS_div(item / 8);
    index_t block = BLOCKS_mod(layer), batch = BLOCKS_div(layer);
    if (batch >= BATCHES)
        return;

    index_t column = interleaved(position), tap = BLOCKS_PER_TAP_div(block);
    index_t depth = BLOCKS_PER_TAP_mod(block) * BLOCK_DEPTH + (slot ^ position % 8) * CHUNK;
    index_t given = PAIRS_HALVES ? column / 2 + column % 2 * (COLUMNS / 2) : column;
    __align__(16) FROM_type chunk[CHUNK];
    UNROLL for (int i = 0; i < CHUNK; i++) {
        Weight weight = weight_at(env, given, tap, depth + i);
        bool present = weight.exists && column < COLUMNS;
        index_t offset = weight.column * COLUMN_STRIDE + TAP_OFFSET(weight.tap) + weight.channel * CHANNEL_STRIDE;
        chunk[i] = present ? FROM[BATCH_OFFSET(batch) + offset] : 0;
#if ROUNDS_TO_TF32
        chunk[i] = bits_f32(round_to_tf32(f32_bits(chunk[i])));
#endif
    }
    ((u32x4 *)TO)[item] = *(const u32x4 *)chunk;
}
