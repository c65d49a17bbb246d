/* Copies a product's first operand, whatever its strides, into dense rows padded with zeros to whole chunks. A thread
 * writes one chunk, and neighbouring threads follow the axis along which the source is contiguous.
 *
 * Follows: warp.cu
 * Parameters:
 *   FROM, TO                                  the operand, and the dense one
 *   ROWS, ROW_OFFSET(i), DEPTH, DEPTH_STRIDE  its extents, and where its elements lie
 *   CHUNKS, ALONG_DEPTH                       in a row of the result; whether the source is contiguous that way */

KERNEL {
    BEGIN;
    WAIT_FOR_INPUTS();
    index_t item = (index_t)GROUP * THREADS + THREAD;
#if ALONG_DEPTH
    index_t row = CHUNKS_div(item), slot = CHUNKS_mod(item);
#else
    /* In pairs, which fill a sector of the target. */
    index_t row = ROWS_mod(item / 2), slot = ROWS_div(item / 2) * 2 + item % 2;
#endif
    if (row >= ROWS || slot >= CHUNKS)
        return;

    index_t start = ROW_OFFSET(row);
    __align__(16) FROM_type chunk[CHUNK];
    UNROLL for (int i = 0; i < CHUNK; i++) {
        index_t depth = slot * CHUNK + i;
        chunk[i] = depth < DEPTH ? FROM[start + depth * DEPTH_STRIDE] : 0;
    }
    ((u32x4 *)TO)[row * CHUNKS + slot] = *(const u32x4 *)chunk;
}
