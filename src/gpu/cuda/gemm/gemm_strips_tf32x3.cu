/* A consumer's products for one tile of float32. It splits its rows in registers, and finds its columns split in shared
 * memory, so that weights take no more room, and no more time to fetch, than they do in the file.
 *
 * Follows: gemm_ring.cu, tf32x3.cu
 * Parameters:
 *   PANELS  into which the columns are cut, for want of registers to hold a block's sums beside the totals */

#define PANEL_SUMS (TILE_COLUMNS / PANELS / 2)

/* `thread` counts among the splitters'. */
FUNCTION void split_columns(Env env, Ring ring, Share share, int thread) {
    constexpr int CHUNKS = COLUMN_BYTES / 16, TEAM = SPLITTERS * 32;
    NO_UNROLL for (int tile = share.first_tile; tile < TILES; tile += share.tile_step) {
        NO_UNROLL for (int block = share.first_block; block < share.end_block; block++, ring.advance()) {
            u32x4 *columns = (u32x4 *)(shared_memory + ring.stage * STAGE_BYTES + ROW_BYTES) + thread;
            barrier_wait(ring.landed(), ring.parity);
            EACH(round, CEIL_DIV(CHUNKS, 4 * TEAM)) {
                auto exists = [&](int i) {
                    return (round * 4 + i + 1) * TEAM <= CHUNKS || (round * 4 + i) * TEAM + thread % TEAM < CHUNKS;
                };
                u32x4 bits[4];
                EACH(i, 4)
                if (exists(i))
                    bits[i] = columns[(round * 4 + i) * TEAM];
                EACH(i, 4) {
                    u32x4 b = bits[i];
                    if (exists(i))
                        columns[CHUNKS + (round * 4 + i) * TEAM] = {
                            remainder_after(b.x, b.x), remainder_after(b.y, b.y), remainder_after(b.z, b.z),
                            remainder_after(b.w, b.w)};
                }
            }
            publish_stores();
            __syncwarp();
            if (thread % 32 == 0)
                barrier_arrive(ring.filled());
        }
    }
}

FUNCTION void load_rows(SplitRows (&rows)[4], Ring ring, int consumer) {
    int lane = threadIdx.x % 32, row = consumer * 64 + threadIdx.x / 32 % 4 * 16 + lane % 16;
    u32 bits[4][4];
    barrier_wait(ring.filled(), ring.parity);
    EACH(step, 4)
    load_matrices(bits[step], ring.data() + row * 128 + ((step * 2 + lane / 16) ^ lane % 8) * 16);
    EACH(step, 4) {
        rows[step].set(bits[step]);
        pin_sums(rows[step].high);
        pin_sums(rows[step].remainder);
    }
}

/* A panel's sums join the totals while the tensor cores work on the corrections. */
FUNCTION void multiply_tile(Sums &sums, Ring &ring, int blocks, int consumer, int) {
    f32 corrections[TILE_COLUMNS / 2], panel_sums[PANEL_SUMS];
    EACH(i, TILE_COLUMNS / 2)
    sums[0][i] = 0;
    NO_UNROLL for (int block = 0; block < blocks; block++, ring.advance()) {
        SplitRows rows[4];
        load_rows(rows, ring, consumer);
        u64 high = matrix_descriptor(ring.data() + ROW_BYTES), remainder = high + COLUMN_BYTES / 16;
        EACH(panel, PANELS) {
            begin_products();
            EACH(step, 4)
            multiply_panel(panel_sums, rows[step].high, high + (panel * COLUMN_BYTES / PANELS + step * 32) / 16, step);
            commit_products();
            UNROLL for (int step = panel * 4 / PANELS; step < (panel + 1) * 4 / PANELS; step++) {
                multiply_strip(corrections, rows[step].remainder, high + step * 32 / 16, block | step);
                multiply_strip(corrections, rows[step].high, remainder + step * 32 / 16, 1);
            }
            commit_products();
            await_products<1>();
            pin_sums(panel_sums);
            EACH(i, PANEL_SUMS)
            sums[0][panel * PANEL_SUMS + i] += panel_sums[i];
            pin_sums(sums[0]);
        }
        await_products<0>();
        release_stage(ring.drained());
    }
    pin_sums(corrections);
    apply_corrections(sums[0], corrections);
}
