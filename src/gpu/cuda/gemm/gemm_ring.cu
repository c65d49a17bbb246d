/* The ring of STAGES blocks through which one thread feeds Hopper's product, by the TMA. See gemm_wgmma.cu.
 *
 * Follows: gemm_finish.cu, hopper.cu
 * Parameters:
 *   A_IS_BATCHED            whether the first operand's tensor map has an axis for the batch
 *   CONSUMERS, TEAMS, PAIR  as gemm_wgmma.cu says
 *   PARTS, PART*_AT         in which the image comes, each with a tensor map; the first channels of parts 1 to 3 */

/* In 3xTF32 a stage also has the remainders of its columns, which SPLITTERS warps work out once those have landed. */
#define STAGE_BYTES (ROW_BYTES + (1 + TF32X3) * COLUMN_BYTES)
#define SPLITTERS (TF32X3 ? 3 : 0)
#define CLUSTER (PAIR * SPLIT)
#define TEAM_WARPS (4 * CONSUMERS / TEAMS)
#define STRIPS (TILE_ROWS / 16 / TEAM_WARPS) /* of 64 rows, for each consumer */
#define PIECES (TILE_ROWS / 8 * BANDS)
#define SLOTS CEIL_DIV(PIECES, SPLIT) /* pieces that each group of a split finishes */
#define PARTIALS_AT (STAGES * STAGE_BYTES)
#define BARRIERS_AT (PARTIALS_AT + (SPLIT > 1 ? SLOTS * SPLIT * 1024 : 0))

struct Ring {
    u32 base;
    int stage, parity;

    __device__ u32 data() const { return base + stage * STAGE_BYTES; }
    __device__ u32 filled() const { return base + BARRIERS_AT + stage * 8; }
    __device__ u32 drained() const { return base + BARRIERS_AT + (STAGES + stage) * 8; }
    __device__ u32 turn(int team) const { return base + BARRIERS_AT + (2 * STAGES + team) * 8; }
    __device__ u32 received() const { return base + BARRIERS_AT + (2 * STAGES + 2) * 8; }
    __device__ u32 landed() const { return filled() + (TF32X3 ? 2 * STAGES + 3 : 0) * 8; }

    __device__ void advance() {
        if (++stage == STAGES) {
            stage = 0;
            parity ^= 1;
        }
    }

    __device__ void skip(u32 count) {
        parity ^= (stage + count) / STAGES & 1;
        stage = (stage + count) % STAGES;
    }
};

/* A group's part of the work. */
struct Share {
    int rank, first_tile, tile_step, first_block, end_block;
    bool runs_backward;
};

FUNCTION Share find_share(Env env, bool runs_backward) {
    int rank = blockIdx.x % CLUSTER, part = SPLIT > 1 ? rank : 0;
    return {rank,
            (int)(blockIdx.x / CLUSTER),
            (int)(gridDim.x / CLUSTER),
            (int)(part * BLOCKS / SPLIT),
            (int)((part + 1) * BLOCKS / SPLIT),
            runs_backward};
}

FUNCTION Place own_corner(Env env, Share share, int tile) {
    Place corner = tile_corner(env, tile, TILE_ROWS * PAIR, share.runs_backward);
    corner.row += PAIR > 1 ? share.rank * TILE_ROWS : 0;
    return corner;
}

FUNCTION void set_up_barriers(Ring ring, Share share) {
    UNROLL for (ring.stage = 0; ring.stage < STAGES; ring.stage++) {
        barrier_init(ring.filled(), 1 + SPLITTERS);
        if (TF32X3)
            barrier_init(ring.landed(), 1);
        barrier_init(ring.drained(), TEAM_WARPS * PAIR);
    }
    UNROLL for (int team = 0; TEAMS > 1 && team < TEAMS; team++) barrier_init(ring.turn(team), TEAM_WARPS);
    if (SPLIT > 1) {
        barrier_init(ring.received(), 1);
        barrier_expect(ring.received(), CEIL_DIV(PIECES - share.rank, SPLIT) * SPLIT * 1024);
    }
    publish_barriers();
}

struct TensorMaps {
    TensorMap at[PARTS];
};

FUNCTION void copy_rows(const TensorMap *maps, Ring ring, Window at, Tap tap) {
    const int firsts[] = {0, PART1_AT, PART2_AT, PART3_AT}, channel = tap.channel;
    const TensorMap *map = maps;
    UNROLL for (int part = 1; part < PARTS; part++) {
        if (channel >= firsts[part]) {
            map = maps + part;
            tap.channel = channel - firsts[part];
        }
    }
#if SPATIAL == 0
    asm volatile(TENSOR_COPY("3d", "tile") " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(ring.data()), "l"(map),
                 "r"(ring.filled()), "r"(tap.channel), "r"(at.x), "r"(at.image)
                 : "memory");
#elif SPATIAL == 1
    asm volatile(TENSOR_COPY("3d", "im2col") " [%0], [%1, {%3, %4, %5}], [%2], {%6};" ::"r"(ring.data()), "l"(map),
                 "r"(ring.filled()), "r"(tap.channel), "r"(at.x), "r"(at.image), "h"((u16)tap.x)
                 : "memory");
#elif SPATIAL == 2
    asm volatile(TENSOR_COPY("4d", "im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(ring.data()),
                 "l"(map), "r"(ring.filled()), "r"(tap.channel), "r"(at.x), "r"(at.y), "r"(at.image), "h"((u16)tap.x),
                 "h"((u16)tap.y)
                 : "memory");
#else
    asm volatile(
        TENSOR_COPY("5d", "im2col") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(ring.data()),
        "l"(map), "r"(ring.filled()), "r"(tap.channel), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.image), "h"((u16)tap.x),
        "h"((u16)tap.y), "h"((u16)tap.z)
        : "memory");
#endif
}

/* Also tells the stage's barriers to expect both operands. */
FUNCTION void copy_columns(Ring ring, Share share, const u8 *from) {
    barrier_expect(ring.filled(), ROW_BYTES + (TF32X3 ? 0 : COLUMN_BYTES));
    if (TF32X3)
        barrier_expect(ring.landed(), COLUMN_BYTES);
    if (PAIR > 1) {
        int half = share.rank * (COLUMN_BYTES / 2);
        copy_bytes_to_pair(ring.data() + ROW_BYTES + half, from + half, COLUMN_BYTES / 2, ring.landed());
    } else {
        copy_bytes(ring.data() + ROW_BYTES, from, COLUMN_BYTES, ring.landed());
    }
}

/* Weights do not depend on the kernel before, so they are on their way while it still runs. Gives the stages begun. */
FUNCTION int copy_weights_early(Env env, Ring ring, Share share) {
    Place corner = own_corner(env, share, share.first_tile);
    int count = MIN(STAGES, share.end_block - share.first_block);
#pragma unroll 1
    for (; ring.stage < count; ring.stage++)
        copy_columns(ring, share, packed_columns(env, corner, share.first_block + ring.stage));
    if (corner.row == 0) {
#pragma unroll 1
        for (int block = share.first_block + count; block < MIN(share.end_block, share.first_block + 48); block++)
            prefetch_bytes(packed_columns(env, corner, block), COLUMN_BYTES);
    }
    return count;
}

FUNCTION void feed(Env env, const TensorMap *maps, Ring ring, Share share) {
    EACH(part, PARTS)
    prefetch_map(maps + part);
    int begun = B_IS_CONSTANT ? copy_weights_early(env, ring, share) : 0;
#pragma unroll 1
    for (int tile = share.first_tile; tile < TILES; tile += share.tile_step) {
        Place corner = own_corner(env, share, tile);
        /* The lower tile of a pair may lie wholly outside. It then repeats the last row, and stores nothing. */
        int row = MIN(corner.row, ROWS - 1);
        Window origin = SPATIAL ? window_origin(env, row) : Window{corner.batch * A_IS_BATCHED, 0, 0, row};
        if (tile == share.first_tile)
            WAIT_FOR_INPUTS();
#pragma unroll 1
        for (int block = share.first_block; block < share.end_block; block++, begun--, ring.advance()) {
            if (begun <= 0) {
                barrier_wait(ring.drained(), ring.parity ^ 1);
                copy_columns(ring, share, packed_columns(env, corner, block));
            }
            copy_rows(maps, ring, origin, tap_of_block(env, corner, block));
        }
    }
    /* An arrival at a group that has ended is a fault, and no cluster barrier waits for one that is on its way. */
#pragma unroll 1
    for (int i = 0; PAIR > 1 && i < STAGES; i++, ring.advance())
        barrier_wait(ring.drained(), ring.parity ^ 1);
}

FUNCTION void release_stage(u32 drained) {
    int lane = threadIdx.x % 32;
    if (PAIR > 1 && lane < PAIR)
        barrier_arrive_at(drained, lane);
    if (PAIR == 1 && lane == 0)
        barrier_arrive(drained);
}

typedef sum_t Sums[STRIPS][TILE_COLUMNS / 2];
