/* A consumer's products for one tile, with both operands in shared memory.
 *
 * Follows: gemm_ring.cu
 * Parameters:
 *   BLOCK_STEPS  of 32 bytes, that a block holds: fewer than four if the channels are few */

FUNCTION void multiply_tile(Sums &sums, Ring &ring, int blocks, int consumer, int team) {
    u32 previous = 0;
#pragma unroll 1
    for (int block = 0; block < blocks; block++, ring.advance()) {
        u64 a = matrix_descriptor(ring.data() + consumer * STRIPS * 64 * 128),
            b = matrix_descriptor(ring.data() + ROW_BYTES);
        barrier_wait(ring.filled(), ring.parity);
        begin_products();
        UNROLL for (int step = 0; step < BLOCK_STEPS; step++) {
            UNROLL for (int s = 0; s < STRIPS; s++) {
                multiply_strip(sums[s], a + (s * 64 * 128 + step * 32) / 16, b + step * 32 / 16, block | step);
            }
        }
        commit_products();
        await_products<1>();
        if (block > 0)
            release_stage(previous);
        previous = ring.drained();
    }
    if (TEAMS > 1 && threadIdx.x % 32 == 0)
        barrier_arrive(ring.turn(team ^ 1));
    await_products<0>();
    release_stage(previous);
    UNROLL for (int s = 0; s < STRIPS; s++) pin_sums(sums[s]);
}
