/* A projection of up to eight rows, at the speed at which its weights can be read.
 *
 * A group takes every GROUPSth strip of 16 columns, and its warps take turns at the strip's steps, each 64 deep. The
 * weights are the tensor cores' first operand, and the rows their second. Each warp streams its steps through a ring of
 * its own, which it fills before the kernels ahead of this one are done. */

#define WARPS (THREADS / 32)
#define WARP_STEPS CEIL_DIV(STEPS, WARPS)
#define ROW_PITCH (STEPS * 128 + 16)
#define ROUND_STRIPS (8 / GROUP_ROWS) /* whose sums are finished together */
#define FINISHERS 128

/* A code in the low bits of this number is that number plus the code, and needs no conversion. */
#define BASE (IS_BF16 ? 128.0f : 1024.0f)
#define BASE_BITS (IS_BF16 ? 0x43004300u : 0x64006400u)

struct Upcoming {
    const u8 *weights;
    u32 bytes;
};

struct Feeder {
    int strip, turn;
};

FUNCTION void feed(Env env, Feeder &feeder, u32 slot) {
    int lane = THREAD % 32, step = feeder.turn * WARPS + THREAD / 32;
    if (feeder.strip < STRIPS && (STEPS % WARPS == 0 || step < STEPS)) {
        index_t number = IS_QUANTIZED ? (index_t)feeder.strip * STEPS + step : (index_t)step * STRIPS + feeder.strip;
        const u8 *from = WEIGHTS + number * STEP_BYTES + lane * 16;
        EACH(i, CEIL_DIV(STEP_BYTES, 512))
        if (i * 512 + 512 <= STEP_BYTES || i * 512 + lane * 16 < STEP_BYTES)
            copy_chunk(slot + i * 512 + lane * 16, from + i * 512, true);
    }
    commit_copies();
    if (++feeder.turn == WARP_STEPS)
        feeder = {feeder.strip + GROUPS, 0};
}

/* Sum i is for row 2 * (lane % 4) + i % 2, and column lane / 4 + i / 2 * 8. */
FUNCTION void multiply_step(Env env, f32 (&sums)[4], int slot_at, int step) {
    int lane = THREAD % 32;
    u32 base = shared_address(shared_memory), rows[2][4];
    EACH(block, 2)
    load_matrices(rows[block], base + lane % GROUP_ROWS * ROW_PITCH + step * 128 + block * 64 + lane / 8 * 16);
#if IS_QUANTIZED
    u32x4 codes = *(const u32x4 *)(shared_memory + slot_at + lane * 16);
    u32 words[4] = {codes.x, codes.y, codes.z, codes.w};
    Blocks blocks = load_blocks(shared_memory + slot_at, lane / 4);
    const f32 *row_sums = (const f32 *)(shared_memory + SUMS_AT) + step * 2 * GROUP_ROWS;
    EACH(block, 2) {
        f32 products[4] = {};
        EACH(half, 2) {
            u32 weights[4];
            EACH(j, 4)
            weights[j] = words[block * 2 + half] >> 4 * j & 0x000f000f | BASE_BITS;
            multiply_add(products, weights, rows[block][half * 2], rows[block][half * 2 + 1]);
        }
        UNROLL for (int i = 0; i < 4; i += GROUP_ROWS == 1 ? 2 : 1) {
            f32 row_sum = row_sums[block * GROUP_ROWS + (lane % 4 * 2 + i % 2) % GROUP_ROWS];
            f32 product = fmaf(-BASE - blocks.zeros[block * 2 + i / 2], row_sum, products[i]);
            sums[i] = fmaf(product, blocks.scales[block * 2 + i / 2], sums[i]);
        }
    }
#else
    EACH(k, 4) {
        u32 weights[4];
        load_matrices(weights, base + slot_at + lane % 16 * 128 + ((k * 2 + lane / 16) ^ lane % 8) * 16);
        multiply_add(sums, weights, rows[k / 2][k % 2 * 2], rows[k / 2][k % 2 * 2 + 1]);
    }
#endif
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

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void ferrule_kernel(PARAMETERS, Upcoming upcoming) {
    BEGIN;
    if (EARLY)
        LET_NEXT_KERNEL_START();
    int lane = THREAD % 32, warp = THREAD / 32, ring_at = RING_AT + warp * SLOTS * STEP_BYTES, slot = 0;
    u32 base = shared_address(shared_memory);
    f32 *partials = (f32 *)(shared_memory + PARTIALS_AT);
    Gains gains = fetch_gains(env, 0);
    Feeder feeder = {(int)blockIdx.x, 0};
    EACH(i, SLOTS)
    feed(env, feeder, base + ring_at + i * STEP_BYTES);
#if PREFETCH == 1
    for (u32 at = (THREAD * GROUPS + blockIdx.x) * 4096; at < upcoming.bytes; at += GROUPS * THREADS * 4096)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(upcoming.weights + at), "r"(4096) : "memory");
#endif
    WAIT_FOR_INPUTS();
    Finish finish = begin_finish(env, blockIdx.x);
    stage_rows(env, gains);
#if PREFETCH == 2
    for (u32 at = (THREAD * GROUPS + blockIdx.x) * 4096; at < upcoming.bytes; at += GROUPS * THREADS * 4096)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(upcoming.weights + at), "r"(4096) : "memory");
#endif

    for (int first = blockIdx.x; first < STRIPS; first += ROUND_STRIPS * GROUPS) {
        if (first != blockIdx.x)
            finish = begin_finish(env, first);
        __syncthreads();
        NO_UNROLL for (int i = 0; i < ROUND_STRIPS && first + i * GROUPS < STRIPS; i++) {
            f32 sums[4] = {};
#pragma unroll 2
            for (int turn = 0; turn < WARP_STEPS; turn++) {
                await_copies<SLOTS - 1>();
                __syncwarp();
                if (STEPS % WARPS == 0 || turn * WARPS + warp < STEPS)
                    multiply_step(env, sums, ring_at + slot * STEP_BYTES, turn * WARPS + warp);
                __syncwarp();
                feed(env, feeder, base + ring_at + slot * STEP_BYTES);
                slot = slot + 1 == SLOTS ? 0 : slot + 1;
            }
            EACH(k, 4) {
                int row = lane % 4 * 2 + k % 2;
                if (row < GROUP_ROWS)
                    partials[warp * FINISHERS + (i * GROUP_ROWS + row) * 16 + lane / 4 + k / 2 * 8] = sums[k];
            }
        }
        __syncthreads();
        end_finish(env, finish, partials);
    }
}
