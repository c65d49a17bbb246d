/* A projection of up to eight rows (GEMV), at the speed at which its weights can be read.
 *
 * A group takes every GROUPSth strip of 16 columns, and its warps take turns at the strip's steps, each 64 deep. The
 * weights are the tensor cores' first operand, and the rows their second. Each warp streams its steps through a ring of
 * its own, which it fills before the kernels ahead of this one are done.
 *
 * Follows: warp.cu, steps.cu, prologue.cu
 * Parameters:
 *   WEIGHTS                        packed by pack_codes.cu if IS_QUANTIZED, and otherwise by pack_columns.cu
 *   RESULT                         with an epilogue of width 1
 *   IS_QUANTIZED, IS_BF16          the weights' form, and the rows' type
 *   COLUMNS, STRIPS, STEP_BYTES    the weights' columns, their strips of 16, and the size of a step
 *   GROUPS                         along the grid's x
 *   SLOTS, BATCH                   steps in a warp's ring, and in one cp.async group
 *   ROW_PITCH                      bytes between rows in shared memory
 *   SUMS_AT, PARTIALS_AT, RING_AT  offsets there of the rows' block sums, the warps' partial sums, and the rings */

#define WARPS (THREADS / 32)
#define WARP_STEPS CEIL_DIV(STEPS, WARPS)
#define ROUND_STRIPS (8 / GROUP_ROWS) /* whose sums are finished together */
#define FINISHERS 128

/* A code needs no conversion. As the low bits of an f16 it is a subnormal number, the code times 2^-24, and four bits
 * further up it is 16 times that. As those of the bf16 128, it is 128 plus the code. */
#define CODE_BASE (IS_BF16 ? 128.0f : 0.0f)
#define CODE_UNIT(is_second) (IS_BF16 || !IS_QUANTIZED ? 1.0f : (is_second) ? 0x1p-20f : 0x1p-24f)

FUNCTION u32 code_pair(u32 word, int j) {
    return IS_BF16 ? word >> 4 * j & 0x000f000f | 0x43004300 : word >> j / 2 * 8 & 0x000f000f << j % 2 * 4;
}

#define FITS_RING (SLOTS == CEIL_DIV(STRIPS, GROUPS) * WARP_STEPS)
#define STEP_PITCH ((index_t)STEP_BYTES * (IS_QUANTIZED ? 1 : STRIPS))
#define STRIP_PITCH ((index_t)STEP_BYTES * (IS_QUANTIZED ? STEPS : 1))

FUNCTION bool has_step(Env env, int turn) {
    return STEPS % WARPS == 0 || turn * WARPS + THREAD / 32 < STEPS;
}

/* Starts the copy of the warp's step for a turn at a strip, which may lie past the last. */
FUNCTION void feed(Env env, u32 slot, int strip, int turn) {
    int lane = threadIdx.x % 32;
    const u8 *from =
        WEIGHTS + (threadIdx.x / 32 * STEP_PITCH + lane * 16) + strip * STRIP_PITCH + turn * WARPS * STEP_PITCH;
    bool is_wanted = strip < STRIPS && has_step(env, turn);
    EACH(i, CEIL_DIV(STEP_BYTES, 512))
    if (is_wanted && (i * 512 + 512 <= STEP_BYTES || i * 512 + lane * 16 < STEP_BYTES))
        copy_chunk(slot + i * 512 + lane * 16, from + i * 512, true);
}

/* Sum i is for row 2 * (lane % 4) + i % 2, and column lane / 4 + i / 2 * 8. It counts in CODE_UNITs. */
FUNCTION void multiply_step(f32 (&sums)[4], int slot_at, int step) {
    u32 lane = threadIdx.x % 32;
#if IS_QUANTIZED
    const u32x4 *rows = (const u32x4 *)(shared_memory + lane / 4 % GROUP_ROWS * ROW_PITCH + step * 128) + lane % 4;
    u32x4 codes = *(const u32x4 *)(shared_memory + slot_at + lane * 16);
    u32 words[4] = {codes.x, codes.y, codes.z, codes.w};
    Blocks blocks = load_blocks(shared_memory + slot_at, lane / 4);
    const f32 *row_sums = (const f32 *)(shared_memory + SUMS_AT) + step * 2 * GROUP_ROWS;
    EACH(block, 2) {
        f32 products[4] = {};
        u32x4 row = rows[block * 4];
        EACH(half, 2) {
            u32 weights[4];
            EACH(j, 4)
            weights[j] = code_pair(words[block * 2 + half], j);
            multiply_add(products, weights, half ? row.z : row.x, half ? row.w : row.y);
        }
        UNROLL for (int i = 0; i < 4; i += GROUP_ROWS == 1 ? 2 : 1) {
            f32 row_sum = row_sums[block * GROUP_ROWS + (lane % 4 * 2 + i % 2) % GROUP_ROWS];
            f32 zero = (CODE_BASE + blocks.zeros[block * 2 + i / 2]) * CODE_UNIT(i / 2);
            sums[i] = fmaf(fmaf(-zero, row_sum, products[i]), blocks.scales[block * 2 + i / 2], sums[i]);
        }
    }
#else
    u32 base = shared_address(shared_memory), rows[2][4];
    EACH(block, 2)
    load_matrices(rows[block], base + lane % GROUP_ROWS * ROW_PITCH + step * 128 + block * 64 + lane / 8 * 16);
    EACH(k, 4) {
        u32 weights[4];
        load_matrices(weights, base + slot_at + lane % 16 * 128 + ((k * 2 + lane / 16) ^ lane % 8) * 16);
        multiply_add(sums, weights, rows[k / 2][k % 2 * 2], rows[k / 2][k % 2 * 2 + 1]);
    }
#endif
}

/* The ring is emptied and filled BATCH steps at a time, which divides both SLOTS and WARP_STEPS. */
FUNCTION void multiply_strip(Env env, f32 (&sums)[4], int strip, int ring_at, int &slot) {
#pragma unroll 1
    for (int turn = 0; turn < WARP_STEPS; turn += BATCH) {
        if (!FITS_RING) {
            await_copies<SLOTS / BATCH - 1>();
            __syncwarp();
        }
        int slot_at = ring_at + slot * STEP_BYTES;
        EACH(i, BATCH)
        if (has_step(env, turn + i))
            multiply_step(sums, slot_at + i * STEP_BYTES, (turn + i) * WARPS + threadIdx.x / 32);
        slot = !FITS_RING && slot + BATCH == SLOTS ? 0 : slot + BATCH;
        if (FITS_RING)
            continue;
        u32 ahead = turn + SLOTS;
        __syncwarp();
        EACH(i, BATCH)
        feed(env, shared_address(shared_memory) + slot_at + i * STEP_BYTES, strip + ahead / WARP_STEPS * GROUPS,
             ahead % WARP_STEPS + i);
        commit_copies();
    }
}

/* Leaves the group's rows in shared memory, and for codes also the sum of each block of them. */
FUNCTION void stage_rows(Env env, Gains gains) {
    int row = THREAD / TEAM;
    f32 *slots = (f32 *)(shared_memory + PARTIALS_AT);
    run_prologue(env, (index_t)blockIdx.y * GROUP_ROWS + row, gains, slots, [&](int column, u32x4 chunk) {
        if (column < STEPS * 64)
            *(u32x4 *)(shared_memory + row * ROW_PITCH + column * 2) = chunk;
#if IS_QUANTIZED
        u32 pairs[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
        f32 sum = 0;
        EACH(i, 4)
        sum += X_widen((u16)pairs[i]) + X_widen((u16)(pairs[i] >> 16));
        sum += __shfl_xor_sync(0xffffffffu, sum, 1);
        sum += __shfl_xor_sync(0xffffffffu, sum, 2);
        if (column % 32 == 0 && column < STEPS * 64)
            ((f32 *)(shared_memory + SUMS_AT))[column / 32 * GROUP_ROWS + row] = sum;
#endif
    });
}

/* The element of a round that a thread finishes. */
struct Finish {
    index_t row, column;
    bool is_wanted;
    Fetched_1 fetched;
};

FUNCTION Finish begin_finish(Env env, int first_strip) {
    int position = (first_strip + THREAD / (16 * GROUP_ROWS) * GROUPS) * 16 + THREAD % 16;
    Finish finish;
    finish.row = (index_t)blockIdx.y * GROUP_ROWS + THREAD / 16 % GROUP_ROWS;
    finish.column = IS_QUANTIZED ? position : interleaved(position);
    finish.is_wanted = THREAD < FINISHERS && finish.row < ROWS && finish.column < COLUMNS;
    if (finish.is_wanted)
        finish.fetched = fetch_1(env, finish.row, finish.column);
    return finish;
}

FUNCTION void end_finish(Env env, const Finish &finish, const f32 *partials) {
    if (!finish.is_wanted)
        return;
    anchor_t sum = 0;
    EACH(warp, WARPS)
    sum += partials[warp * FINISHERS + THREAD];
    RESULT_value result;
    apply_1(env, finish.fetched, finish.row, finish.column, &sum, &result);
    store_1(env, finish.row, finish.column, &result);
}

extern "C" __global__ __launch_bounds__(THREADS, 2) void ferrule_kernel(PARAMETERS) {
    BEGIN;
    LET_NEXT_KERNEL_START();
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, ring_at = RING_AT + warp * SLOTS * STEP_BYTES, slot = 0;
    f32 *partials = (f32 *)(shared_memory + PARTIALS_AT);
    Gains gains = fetch_gains(env, 0);
    EACH(i, SLOTS) {
        feed(env, shared_address(shared_memory) + ring_at + i * STEP_BYTES, blockIdx.x + i / WARP_STEPS * GROUPS,
             i % WARP_STEPS);
        if (i % BATCH == BATCH - 1)
            commit_copies();
    }
    WAIT_FOR_INPUTS();
    Finish finish = begin_finish(env, blockIdx.x);
    stage_rows(env, gains);
    if (FITS_RING)
        await_copies<0>();

    for (int first = blockIdx.x; first < STRIPS; first += ROUND_STRIPS * GROUPS) {
        if (first != blockIdx.x)
            finish = begin_finish(env, first);
        __syncthreads();
        NO_UNROLL for (int i = 0; i < ROUND_STRIPS && first + i * GROUPS < STRIPS; i++) {
            f32 sums[4] = {};
            multiply_strip(env, sums, first + i * GROUPS, ring_at, slot);
            UNROLL for (int k = 0; k < 4; k += GROUP_ROWS == 1 ? 2 : 1) {
                int row = lane % 4 * 2 + k % 2;
                if (row < GROUP_ROWS)
                    partials[warp * FINISHERS + (i * GROUP_ROWS + row) * 16 + lane / 4 + k / 2 * 8] =
                        sums[k] * (1 / CODE_UNIT(k / 2));
            }
        }
        __syncthreads();
        end_finish(env, finish, partials);
    }
}
