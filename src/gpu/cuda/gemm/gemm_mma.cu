/* Matrix product and implicit-GEMM convolution by mma.sync, for every card with tensor cores.
 *
 * A group computes one tile. Its warps form SPLIT layers of ROW_WARPS by COLUMN_WARPS, and each layer takes its share
 * of every block's four steps, which keeps a small tile's multiprocessor busy.
 *
 * Follows: gemm_finish.cu, tf32x3.cu
 * Parameters:
 *   ROW_WARPS, COLUMN_WARPS   as above */

#define STAGE_BYTES (ROW_BYTES + COLUMN_BYTES)
#define WARPS (THREADS / 32)
#define STRIPS (TILE_ROWS / ROW_WARPS / 16) /* of one warp */
#define WARP_BANDS (BANDS / COLUMN_WARPS)
#define ROWS_PER_PASS (THREADS / 8)
#define PASSES CEIL_DIV(TILE_ROWS, ROWS_PER_PASS)
#define PIECES (TILE_ROWS / 8 * BANDS)

/* The rows of the first operand that a thread copies a chunk of. */
struct RowSources {
    index_t offsets[PASSES];
    Window origins[PASSES];
};

FUNCTION RowSources find_rows(Env env, Place corner) {
    RowSources rows;
    UNROLL for (int i = 0; i < PASSES; i++) {
        int row = MIN(corner.row + i * ROWS_PER_PASS + (int)threadIdx.x / 8, ROWS - 1);
#if SPATIAL
        Window at = rows.origins[i] = window_origin(env, row);
        rows.offsets[i] = at.image * A_STRIDE + at.z * STRIDE_Z + at.y * STRIDE_Y + at.x * STRIDE_X;
#else
        rows.offsets[i] = corner.batch * A_STRIDE + row * STRIDE_X;
#endif
    }
    return rows;
}

FUNCTION void copy_rows(Env env, const RowSources &rows, Place corner, int block, u32 stage) {
    Tap tap = tap_of_block(env, corner, block);
    int slot = threadIdx.x % 8, channel = tap.channel + slot * CHUNK;
    index_t shift = tap.z * STRIDE_Z + tap.y * STRIDE_Y + tap.x * STRIDE_X + channel;
    UNROLL for (int i = 0; i < PASSES; i++) {
        int row = i * ROWS_PER_PASS + threadIdx.x / 8;
        bool present = channel < CHANNELS;
#if SPATIAL
        Window at = rows.origins[i];
        present &= (u32)(at.x + tap.x) < (u32)IN_X;
        present &= SPATIAL < 2 || (u32)(at.y + tap.y) < (u32)IN_Y;
        present &= SPATIAL < 3 || (u32)(at.z + tap.z) < (u32)IN_Z;
#endif
        if (TILE_ROWS % ROWS_PER_PASS == 0 || row < TILE_ROWS)
            copy_chunk(stage + row * 128 + (slot ^ row % 8) * 16, A + (present ? rows.offsets[i] + shift : 0), present);
    }
}

FUNCTION void copy_columns(Env env, Place corner, int block, u32 stage) {
    const u8 *from = packed_columns(env, corner, block) + threadIdx.x * 16;
    UNROLL for (int at = 0; at < COLUMN_BYTES; at += THREADS * 16) {
        copy_chunk(stage + ROW_BYTES + at + threadIdx.x * 16, from + at, true);
    }
}

struct Role {
    int layer, strip, band; /* the warp's first */
};

typedef sum_t Sums[STRIPS][WARP_BANDS * 16];

#if ELEMENT_BYTES == 4 && !ROUNDS_TO_TF32 && !TF32X3
/* Without the tensor cores. Each thread works out the sums that they would have given it. */
FUNCTION void multiply_block(Sums &sums, Sums &, Role role, u32 stage) {
    int lane = threadIdx.x % 32;
    const u8 *data = (const u8 *)__cvta_shared_to_generic(stage);
    const u8 *rows = data + (role.strip * 16 + lane / 4) * 128;
    const u8 *columns = data + ROW_BYTES + (role.band * 32 + lane % 4 * 2) * 128;
#pragma unroll 2
    for (int i = 0; i < 8 / SPLIT; i++) {
        int slot = i * SPLIT + role.layer;
        float4 a[STRIPS * 2];
        UNROLL for (int h = 0; h < STRIPS * 2; h++) a[h] = *(const float4 *)(rows + h * 1024 + (slot ^ lane / 4) * 16);
        UNROLL for (int c = 0; c < WARP_BANDS * 8; c++) {
            float4 b = *(const float4 *)(columns + c / 2 * 1024 + c % 2 * 128 + (slot ^ (lane % 4 * 2 + c % 2)) * 16);
            UNROLL for (int h = 0; h < STRIPS * 2; h++) {
                f32 &sum = sums[h / 2][c / 2 * 4 + h % 2 * 2 + c % 2];
                sum = fmaf(a[h].w, b.w, fmaf(a[h].z, b.z, fmaf(a[h].y, b.y, fmaf(a[h].x, b.x, sum))));
            }
        }
    }
}
#else
FUNCTION void multiply_block(Sums &sums, Sums &corrections, Role role, u32 stage) {
    int lane = threadIdx.x % 32;
    u32 rows = stage + (role.strip * 16 + lane % 16) * 128;
    u32 columns = stage + ROW_BYTES + (role.band * 32 + lane / 16 * 8 + lane % 8) * 128;
    UNROLL for (int i = 0; i < 4 / SPLIT; i++) {
        int step = i * SPLIT + role.layer;
        u32 a[STRIPS][4];
        UNROLL for (int s = 0; s < STRIPS; s++) {
            load_matrices(a[s], rows + s * 16 * 128 + ((step * 2 + lane / 16) ^ lane % 8) * 16);
#if ROUNDS_TO_TF32
            UNROLL for (int j = 0; j < 4; j++) a[s][j] = round_to_tf32(a[s][j]);
#endif
        }
        UNROLL for (int c = 0; c < WARP_BANDS * 2; c++) {
            u32 b[4];
            load_matrices(b, columns + c * 16 * 128 + ((step * 2 + lane / 8 % 2) ^ lane % 8) * 16);
            UNROLL for (int s = 0; s < STRIPS; s++) {
                EACH(h, 2)
                multiply_add_fully(&sums[s][c * 8 + h * 4], &corrections[s][c * 8 + h * 4], a[s], b[2 * h],
                                   b[2 * h + 1]);
            }
        }
    }
}
#endif

KERNEL_HEAD(THREADS) ferrule_kernel(PARAMETERS, const Surroundings around) {
    BEGIN;
    int warp = threadIdx.x / 32;
    Role role = {warp / (ROW_WARPS * COLUMN_WARPS), warp / COLUMN_WARPS % ROW_WARPS * STRIPS,
                 warp % COLUMN_WARPS * WARP_BANDS};
    Place corner = tile_corner(env, blockIdx.x, TILE_ROWS, around.runs_backward);
    RowSources rows = find_rows(env, corner);
    u32 stages = shared_address(shared_memory);

    constexpr int OWN = STRIPS * WARP_BANDS * 2;
    auto own_piece = [&](int i) {
        return ((role.strip + i / 2 % STRIPS) * BANDS + role.band + i / (2 * STRIPS)) * 2 + i % 2;
    };
    auto locate = [&](int i) { return piece_place(corner, SPLIT > 1 ? i * WARPS + warp : own_piece(i)); };
    Finisher<(SPLIT > 1 ? CEIL_DIV(PIECES, WARPS) : OWN), (SPLIT > 1 ? 1 : 2 * STRIPS), SPARE_REGISTERS> finisher;

    if (!B_IS_CONSTANT)
        WAIT_FOR_INPUTS();
    for (int block = 0; block < MIN(STAGES - 1, BLOCKS); block++)
        copy_columns(env, corner, block, stages + block * STAGE_BYTES);
    if (B_IS_CONSTANT)
        WAIT_FOR_INPUTS();
    UNROLL for (int block = 0; block < STAGES - 1; block++) {
        if (block < BLOCKS)
            copy_rows(env, rows, corner, block, stages + block * STAGE_BYTES);
        commit_copies();
    }
    finisher.begin(env, locate);
    for (u32 at = (blockIdx.x * THREADS + threadIdx.x) * 128; at < around.upcoming_bytes;
         at += gridDim.x * THREADS * 128)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(around.upcoming_weights + at));

    Sums sums = {}, corrections = {};
    int reading = 0, writing = STAGES - 1;
#pragma unroll 1
    for (int block = 0; block < BLOCKS; block++) {
        await_copies<STAGES - 2>();
        __syncthreads();
        if (block + STAGES - 1 < BLOCKS) {
            copy_columns(env, corner, block + STAGES - 1, stages + writing * STAGE_BYTES);
            copy_rows(env, rows, corner, block + STAGES - 1, stages + writing * STAGE_BYTES);
        }
        commit_copies();
        multiply_block(sums, corrections, role, stages + reading * STAGE_BYTES);
        writing = reading;
        reading = reading + 1 == STAGES ? 0 : reading + 1;
    }
    EACH(s, STRIPS)
    apply_corrections(sums[s], corrections[s]);

    auto take = [&](int i, sum_t(&piece)[8]) {
        take_piece(piece, &sums[i / 2 % STRIPS][i / (2 * STRIPS) * 16], i % 2);
        return true;
    };
#if SPLIT == 1
    finisher.end(env, locate, take);
#else
    __syncthreads();
    UNROLL for (int i = 0; i < OWN; i++) {
        sum_t piece[8];
        take(i, piece);
        u8 *to = shared_memory + partial_offset(own_piece(i), role.layer);
        EACH(h, 2) {
            const sum_t *four = piece + 4 * h;
            *(u32x4 *)(to + h * 512) = {sum_bits(four[0]), sum_bits(four[1]), sum_bits(four[2]), sum_bits(four[3])};
        }
    }
    __syncthreads();
    finisher.end(env, locate, [&](int i, sum_t(&piece)[8]) {
        bool exists = i * WARPS + warp < PIECES;
        if (exists)
            add_partials(piece, shared_memory, i * WARPS + warp);
        return exists;
    });
#endif
}
