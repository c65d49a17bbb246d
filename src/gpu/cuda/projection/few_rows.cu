/* A projection of up to eight rows (GEMV), at the speed at which its weights can be read.
 *
 * A group takes every GROUPSth strip of 16 columns, and its warps take turns at the strip's steps. The weights are the
 * tensor cores' first operand, and the rows their second. Each warp streams its steps through a ring of its own. Unless
 * rows are routed, it fills that before the kernels ahead of this one are done.
 *
 * Follows: warp.cu, steps.cu, prologue.cu, epilogue.h
 * Parameters:
 *   WEIGHTS, HAS_STEPS           packed as steps.cu says, or else by pack_columns.cu in steps of a block
 *   [COLUMN_FACTORS]             of such weights in FP8
 *   COLUMNS, [GATE(x)]           the weights' columns, and the function if pairs of them are gated
 *   STRIPS, STEPS, STEP_BYTES    the packed extents, and the size of a step
 *   [EXPERTS, EXPERT_OFFSET(i)]  each row's expert
 *   RESULT_ROWS, REPEATS         the result's rows, and how many each row of X has
 *   GROUPS                       along the grid's x
 *   SLOTS                        steps in a warp's ring
 *   ROW_PITCH                    bytes between rows in shared memory
 *   PARTIALS_AT, RING_AT         offsets there of the warps' partial sums, and the rings */

#define WARPS (THREADS / 32)
#define WARP_STEPS CEIL_DIV(STEPS, WARPS)
#define ROUND_STRIPS (8 / GROUP_ROWS) /* whose sums are finished together */
#define FINISHERS 128
#define FITS_RING (SLOTS == CEIL_DIV(STRIPS, GROUPS) * WARP_STEPS)
/* A multiprocessor's loads return in order, so the next kernel's ring would hold up the rows of a short one. In a long
 * one it keeps the memory busy during the prologue. */
#ifdef EXPERTS
#define IS_SHORT 0
#else
#define IS_SHORT FITS_RING
#endif
#define FACTORS_AT (PARTIALS_AT - 128)

#if HAS_STEPS
#define STEP_PITCH ((index_t)STEP_BYTES)
#define STRIP_PITCH ((index_t)STRIP_BYTES)
#else
#define STEP_PITCH ((index_t)STEP_BYTES * STRIPS)
#define STRIP_PITCH ((index_t)STEP_BYTES)
#endif

FUNCTION bool has_step(int strip, int turn) {
    return strip < STRIPS && (STEPS % WARPS == 0 || turn * WARPS + threadIdx.x / 32 < STEPS);
}

/* `weights` is the warp's first step. */
FUNCTION const u8 *step_at(const u8 *weights, int strip, int turn) {
    return weights + strip * STRIP_PITCH + turn * WARPS * STEP_PITCH;
}

/* Starts the copy of the warp's step for a turn at a strip, which may lie past the last. */
FUNCTION void feed(const u8 *weights, int slot_at, int strip, int turn) {
    int lane = threadIdx.x % 32;
    const u8 *from = step_at(weights, strip, turn) + lane * 16;
    EACH(i, CEIL_DIV(STEP_BYTES, 512))
    if (has_step(strip, turn) && (i * 512 + 512 <= STEP_BYTES || i * 512 + lane * 16 < STEP_BYTES))
        copy_chunk(shared_address(shared_memory) + slot_at + i * 512 + lane * 16, from + i * 512, true);
    commit_copies();
}

FUNCTION void fill_ring(const u8 *weights, int ring_at) {
    EACH(i, SLOTS)
    feed(weights, ring_at + i * STEP_BYTES, blockIdx.x + i / WARP_STEPS * GROUPS, i % WARP_STEPS);
}

/* Sum i is for row 2 * (lane % 4) + i % 2, and column lane / 4 + i / 2 * 8. Two sets halve the chain of products. */
FUNCTION void multiply_step(f32 (&sums)[2][4], int slot_at, int at) {
    u32 lane = threadIdx.x % 32, weights[4];
#if HAS_STEPS
    const u32x4 *rows = (const u32x4 *)(shared_memory + lane / 4 % GROUP_ROWS * ROW_PITCH + at * 256) + lane % 4;
    Step step = load_step(shared_memory + slot_at);
    EACH(f, 8) {
        u32x4 row = rows[f / 2 * 4];
        decode_fragment(weights, step, f);
        multiply_add(sums[f % 2], weights, f % 2 ? row.z : row.x, f % 2 ? row.w : row.y);
    }
#else
    u32 base = shared_address(shared_memory), rows[2][4];
    EACH(block, 2)
    load_matrices(rows[block], base + lane % GROUP_ROWS * ROW_PITCH + at * 128 + block * 64 + lane / 8 * 16);
    EACH(k, 4) {
        load_matrices(weights, base + slot_at + lane % 16 * 128 + ((k * 2 + lane / 16) ^ lane % 8) * 16);
        multiply_add(sums[k % 2], weights, rows[k / 2][k % 2 * 2], rows[k / 2][k % 2 * 2 + 1]);
    }
#endif
}

FUNCTION void multiply_strip(f32 (&sums)[2][4], const u8 *weights, int strip, int ring_at, int &slot) {
#pragma unroll(WARP_STEPS <= 2 ? 2 : 1)
    for (int turn = 0; turn < WARP_STEPS; turn++) {
        if (!FITS_RING) {
            await_copies<SLOTS - 1>();
            __syncwarp();
        }
        int slot_at = ring_at + slot * STEP_BYTES;
        if (has_step(0, turn))
            multiply_step(sums, slot_at, turn * WARPS + threadIdx.x / 32);
        slot = !FITS_RING && slot + 1 == SLOTS ? 0 : slot + 1;
        if (FITS_RING)
            continue;
        u32 ahead = turn + SLOTS;
        __syncwarp();
        feed(weights, slot_at, strip + ahead / WARP_STEPS * GROUPS, ahead % WARP_STEPS);
    }
}

#ifdef GATE
#define SHARERS 2
#else
#define SHARERS 1
#endif

/* The element of a round that a thread finishes. */
struct Finish {
    index_t row, column;
    bool is_wanted;
    f32 factor;
    Fetched_1 fetched;
};

FUNCTION Finish begin_finish(Env env, int expert, int first_strip) {
    int position = (first_strip + THREAD / (16 * GROUP_ROWS) * GROUPS) * 16 + THREAD % 16;
    int column = HAS_STEPS ? position : interleaved(position);
    Finish finish;
    finish.row = (index_t)blockIdx.y * GROUP_ROWS + THREAD / 16 % GROUP_ROWS;
    finish.column = column / SHARERS;
    finish.is_wanted = THREAD < FINISHERS && finish.row < RESULT_ROWS && column < COLUMNS;
    finish.factor = 1;
    if (finish.is_wanted) {
        finish.fetched = fetch_1(env, finish.row, finish.column);
#if HAS_STEPS
        finish.factor = column_factor(env, expert, column);
#elif defined(COLUMN_FACTORS)
        finish.factor = COLUMN_FACTORS[column];
#endif
    }
    return finish;
}

FUNCTION void end_finish(Env env, const Finish &finish, const f32 *partials) {
    if (THREAD >= FINISHERS)
        return;
    anchor_t sum = 0;
    EACH(warp, WARPS)
    sum += partials[warp * FINISHERS + THREAD];
    sum = sum * finish.factor * ((const f32 *)(shared_memory + FACTORS_AT))[THREAD / 16 % GROUP_ROWS];
#ifdef GATE
    sum = GATE(sum) * __shfl_xor_sync(0xffffffffu, sum, 1);
#endif
    if (finish.is_wanted && THREAD % SHARERS == 0)
        finish_fetched_1(env, finish.fetched, finish.row, finish.column, &sum);
}

extern "C" __global__ __launch_bounds__(THREADS, 2) void ferrule_kernel(PARAMETERS) {
    BEGIN;
    if (!IS_SHORT)
        LET_NEXT_KERNEL_START();
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, ring_at = RING_AT + warp * SLOTS * STEP_BYTES, slot = 0;
    f32 *partials = (f32 *)(shared_memory + PARTIALS_AT);
    Gains gains = fetch_gains(env, 0);
#ifdef EXPERTS
    WAIT_FOR_INPUTS();
    const int expert = MIN((u64)EXPERTS[EXPERT_OFFSET((index_t)blockIdx.y)], EXPERT_COUNT - 1);
    const u8 *weights = strip_at(env, expert, 0) + warp * STEP_PITCH;
    fill_ring(weights, ring_at);
#else
    const int expert = 0;
    const u8 *weights = WEIGHTS + warp * STEP_PITCH;
    fill_ring(weights, ring_at);
    WAIT_FOR_INPUTS();
#endif
    Finish finish = begin_finish(env, expert, blockIdx.x);
    int row = THREAD / TEAM;
    f32 factor = stage_row(env, ((index_t)blockIdx.y * GROUP_ROWS + row) / REPEATS, gains, partials,
                           shared_memory + row * ROW_PITCH);
    if (IS_SHORT)
        LET_NEXT_KERNEL_START();
    if (THREAD % TEAM == 0)
        ((f32 *)(shared_memory + FACTORS_AT))[row] = factor;
    if (FITS_RING) {
        await_copies<0>();
        __syncwarp();
    }

    for (int first = blockIdx.x; first < STRIPS; first += ROUND_STRIPS * GROUPS) {
        if (first != blockIdx.x) {
            finish = begin_finish(env, expert, first);
            __syncthreads();
        }
        NO_UNROLL for (int i = 0; i < ROUND_STRIPS && first + i * GROUPS < STRIPS; i++) {
            f32 sums[2][4] = {};
            multiply_strip(sums, weights, first + i * GROUPS, ring_at, slot);
            UNROLL for (int k = 0; k < 4; k += GROUP_ROWS == 1 ? 2 : 1) {
                int own = lane % 4 * 2 + k % 2;
                if (own < GROUP_ROWS)
                    partials[warp * FINISHERS + (i * GROUP_ROWS + own) * 16 + lane / 4 + k / 2 * 8] =
                        sums[0][k] + sums[1][k];
            }
        }
        __syncthreads();
        end_finish(env, finish, partials);
    }
}
