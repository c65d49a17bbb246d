/* A projection of a tile of rows by packed codes, which never reach memory as floats.
 *
 * The weights are the tensor cores' first operand, which may lie in registers, and the rows their second. Each warp
 * takes one strip, and the group shares TILE_ROWS rows. Both come through a ring of STAGES steps, by cp.async. The grid
 * is tiles of columns, by parts of the depth (split-K), by tiles of rows. Where rows are routed, a tile is one
 * expert's.
 *
 * Follows: warp.cu, hopper.cu, steps.cu, epilogue.h
 * Parameters:
 *   A, ROW_FACTORS, ROWS      what prologue_rows.cu left, in the fragments' order; and the result's rows
 *   [PARTIAL], SPLIT          the sums of the parts, if there are several, for total_parts.cu
 *   [ORDER, TILES], REPEATS   what route.cu left; and the result's rows for each of A
 *   COLUMNS, [GATE(x)]        the weights' columns, and the function if pairs of them are gated
 *   STEPS, STEP_BYTES         in a strip, and the size of one
 *   TILE_ROWS, USES_WGMMA     as above; whether warp groups multiply, and not warps
 *   STAGES, STAGE_BYTES       of the ring */

#define WARPS (THREADS / 32)
#define ROW_BYTES (TILE_ROWS * 256) /* two swizzled panels of 64 depths */
#define COPIES CEIL_DIV(TILE_ROWS * 16, THREADS)
#define AHEAD (STAGES - 1 - USES_WGMMA) /* the last step's products may still be reading their stage */

struct Tile {
    int expert, first, rows;
};

FUNCTION index_t result_row(Env env, Tile tile, int row) {
    row = tile.first + MIN(row, tile.rows - 1);
#ifdef ORDER
    return ORDER[row];
#else
    return row;
#endif
}

FUNCTION void copy_weights(const u8 *strip, int step, int stage) {
    int lane = threadIdx.x % 32;
    u32 to =
        shared_address(shared_memory) + stage * STAGE_BYTES + ROW_BYTES + threadIdx.x / 32 * STEP_BYTES + lane * 16;
    EACH(i, CEIL_DIV(STEP_BYTES, 512))
    if (i * 512 + 512 <= STEP_BYTES || i * 512 + lane * 16 < STEP_BYTES)
        copy_chunk(to + i * 512, strip + step * STEP_BYTES + i * 512 + lane * 16, true);
}

FUNCTION void copy_rows(const u16 *const (&rows)[COPIES], int step, int stage) {
    int chunk = threadIdx.x % 16;
    EACH(i, COPIES) {
        int row = (i * THREADS + threadIdx.x) / 16;
        u32 to = stage * STAGE_BYTES + chunk / 8 * (ROW_BYTES / 2) + row * 128 + ((chunk ^ row) & 7) * 16;
        if ((i + 1) * THREADS <= TILE_ROWS * 16 || row < TILE_ROWS)
            copy_chunk(shared_address(shared_memory) + to, rows[i] + step * 128 + chunk * 8, true);
    }
}

FUNCTION void multiply_step(f32 (&sums)[TILE_ROWS / 2], int stage) {
    u32 rows = shared_address(shared_memory) + stage * STAGE_BYTES;
    Step step = load_step(shared_memory + stage * STAGE_BYTES + ROW_BYTES + threadIdx.x / 32 * STEP_BYTES);
    EACH(panel, 2) {
        u32 weights[4][4];
#if USES_WGMMA
        await_products<1>();
#endif
        EACH(f, 4)
        decode_fragment(weights[f], step, panel * 4 + f);
#if USES_WGMMA
        EACH(i, 16)
        asm volatile("" : "+r"(weights[i / 4][i % 4])::"memory");
        begin_products();
        EACH(f, 4)
        multiply_rows(sums, weights[f], matrix_descriptor(rows + panel * (ROW_BYTES / 2)) + f * 2, 1);
        commit_products();
#else
        int lane = threadIdx.x % 32;
        EACH(pair, 2)
        EACH(j, TILE_ROWS / 8) {
            u32 b[4];
            load_matrices(b, rows + panel * (ROW_BYTES / 2) + (j * 8 + lane % 8) * 128 +
                                 ((pair * 4 + lane / 8) ^ lane % 8) * 16);
            multiply_add(&sums[4 * j], weights[2 * pair], b[0], b[1]);
            multiply_add(&sums[4 * j], weights[2 * pair + 1], b[2], b[3]);
        }
#endif
    }
}

/* Sum 4 j + i is for row 8 j + 2 (lane % 4) + i % 2, and column lane / 4 + i / 2 * 8. */
FUNCTION void finish_strip(Env env, Tile tile, int strip, const f32 (&sums)[TILE_ROWS / 2]) {
    int lane = threadIdx.x % 32, column = strip * 16 + lane / 4;
    const f32 factors[2] = {column_factor(env, tile.expert, column), column_factor(env, tile.expert, column + 8)};
    index_t rows[TILE_ROWS / 4];
    f32 row_factors[TILE_ROWS / 4];
    EACH(i, TILE_ROWS / 4) {
        rows[i] = result_row(env, tile, i / 2 * 8 + lane % 4 * 2 + i % 2);
        row_factors[i] = ROW_FACTORS[rows[i] / REPEATS];
    }
    EACH(i, TILE_ROWS / 4) {
        bool exists = i / 2 * 8 + lane % 4 * 2 + i % 2 < tile.rows;
        f32 pair[2];
        EACH(c, 2)
        pair[c] = sums[i / 2 * 4 + c * 2 + i % 2] * factors[c] * row_factors[i];
#if SPLIT > 1
        EACH(c, 2)
        if (exists)
            PARTIAL[((index_t)blockIdx.y * ROWS + rows[i]) * (STRIPS * 16) + column + c * 8] = pair[c];
#elif defined(GATE)
        /* A gate's lane finishes the first column with its neighbour, which finishes the second. */
        bool is_gate = column % 2 == 0;
        f32 other = __shfl_xor_sync(0xffffffffu, is_gate ? pair[1] : pair[0], 4);
        anchor_t gated = GATE(is_gate ? pair[0] : other) * (is_gate ? other : pair[1]);
        int own = is_gate ? column : column + 8;
        if (exists && own < COLUMNS)
            finish_1(env, rows[i], own / 2, &gated);
#else
        EACH(c, 2)
        if (exists && column + c * 8 < COLUMNS)
            finish_1(env, rows[i], column + c * 8, &pair[c]);
#endif
    }
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void ferrule_kernel(PARAMETERS) {
    BEGIN;
    LET_NEXT_KERNEL_START();
    int strip = blockIdx.x * WARPS + threadIdx.x / 32;
    int first = blockIdx.y * STEPS / SPLIT, count = (blockIdx.y + 1) * STEPS / SPLIT - first;
#ifdef TILES
    WAIT_FOR_INPUTS();
    Tile tile = *(const Tile *)(TILES + blockIdx.z * 4);
    if (tile.rows == 0)
        return;
#else
    Tile tile = {0, (int)blockIdx.z * TILE_ROWS, (int)MIN(ROWS - (index_t)blockIdx.z * TILE_ROWS, TILE_ROWS)};
#endif
    const u8 *weights = strip_at(env, tile.expert, MIN(strip, STRIPS - 1)) + first * STEP_BYTES;
    EACH(i, AHEAD)
    if (i < count)
        copy_weights(weights, i, i);
    WAIT_FOR_INPUTS();
    const u16 *rows[COPIES];
    EACH(i, COPIES)
    rows[i] = A + (result_row(env, tile, (i * THREADS + threadIdx.x) / 16) / REPEATS * STEPS + first) * 128;
    EACH(i, AHEAD) {
        if (i < count)
            copy_rows(rows, i, i);
        commit_copies();
    }

    f32 sums[TILE_ROWS / 2] = {};
    NO_UNROLL for (int step = 0, stage = 0; step < count; step++, stage = stage + 1 < STAGES ? stage + 1 : 0) {
        await_copies<AHEAD - 1>();
#if USES_WGMMA
        publish_stores();
#endif
        __syncthreads();
        if (step + AHEAD < count) {
            int later = stage + AHEAD < STAGES ? stage + AHEAD : stage + AHEAD - STAGES;
            copy_weights(weights, step + AHEAD, later);
            copy_rows(rows, step + AHEAD, later);
        }
        commit_copies();
        multiply_step(sums, stage);
    }
#if USES_WGMMA
    await_products<0>();
    pin_sums(sums);
#endif
    if (strip < STRIPS)
        finish_strip(env, tile, strip, sums);
}
