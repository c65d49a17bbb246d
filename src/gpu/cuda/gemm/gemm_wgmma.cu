/* Matrix product and implicit-GEMM convolution for Hopper.
 *
 * One thread feeds a ring of STAGES blocks through the TMA, and CONSUMERS warp groups multiply them. The consumers form
 * TEAMS teams: one works on each tile together; two take tiles in turn, so that one's epilogue hides behind the other's
 * products. A group stays for as many tiles as there are. A cluster is either a PAIR of tiles, one above the other,
 * that share the copies of their columns, or one tile whose depth is SPLIT among its groups.
 *
 * Follows: gemm.cu
 * Parameters:
 *   A_IS_BATCHED                            whether the first operand's tensor map has an axis for the batch
 *   CONSUMERS, TEAMS, PAIR                  as above
 *   RESIDENT                                groups that a multiprocessor is to hold at once
 *   CONSUMER_REGISTERS, PRODUCER_REGISTERS  for each thread of either role */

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
};

FUNCTION Share find_share(Env env) {
    int rank = blockIdx.x % CLUSTER, part = SPLIT > 1 ? rank : 0;
    return {rank, (int)(blockIdx.x / CLUSTER), (int)(gridDim.x / CLUSTER), (int)(part * BLOCKS / SPLIT),
            (int)((part + 1) * BLOCKS / SPLIT)};
}

FUNCTION Place own_corner(Env env, Share share, int tile) {
    Place corner = tile_corner(env, tile, TILE_ROWS * PAIR);
    corner.row += PAIR > 1 ? share.rank * TILE_ROWS : 0;
    return corner;
}

FUNCTION void set_up_barriers(Ring ring, Share share) {
    UNROLL for (ring.stage = 0; ring.stage < STAGES; ring.stage++) {
        barrier_init(ring.filled(), 1);
        barrier_init(ring.drained(), TEAM_WARPS * PAIR);
    }
    UNROLL for (int team = 0; TEAMS > 1 && team < TEAMS; team++) barrier_init(ring.turn(team), TEAM_WARPS);
    if (SPLIT > 1) {
        barrier_init(ring.received(), 1);
        barrier_expect(ring.received(), CEIL_DIV(PIECES - share.rank, SPLIT) * SPLIT * 1024);
    }
    publish_barriers();
}

FUNCTION void copy_rows(const TensorMap *map, Ring ring, Window at, Tap tap) {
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

/* Also tells the stage's barrier to expect both operands. */
FUNCTION void copy_columns(Ring ring, Share share, const u8 *from) {
    barrier_expect(ring.filled(), STAGE_BYTES);
    if (PAIR > 1) {
        int half = share.rank * (COLUMN_BYTES / 2);
        copy_bytes_to_pair(ring.data() + ROW_BYTES + half, from + half, COLUMN_BYTES / 2, ring.filled());
    } else {
        copy_bytes(ring.data() + ROW_BYTES, from, COLUMN_BYTES, ring.filled());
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

FUNCTION void feed(Env env, const TensorMap *map, Ring ring, Share share) {
    prefetch_map(map);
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
            copy_rows(map, ring, origin, tap_of_block(env, corner, block));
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

typedef f32 Sums[STRIPS][TILE_COLUMNS / 2];

FUNCTION void multiply_tile(Sums &sums, Ring &ring, int blocks, int consumer, int team) {
    u32 previous = 0;
#pragma unroll 1
    for (int block = 0; block < blocks; block++, ring.advance()) {
        u64 a = matrix_descriptor(ring.data() + consumer * STRIPS * 64 * 128),
            b = matrix_descriptor(ring.data() + ROW_BYTES);
        barrier_wait(ring.filled(), ring.parity);
        begin_products();
        UNROLL for (int step = 0; step < 4; step++) {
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

/* `warp` counts within its team. */
FUNCTION void compute_tile(Env env, Ring &ring, Share share, Place corner, int warp, int team, int round) {
    constexpr int OWN = STRIPS * BANDS * 2;
    auto own_piece = [&](int i) {
        return (((warp / 4 * STRIPS + i / 2 % STRIPS) * 4 + warp % 4) * BANDS + i / (2 * STRIPS)) * 2 + i % 2;
    };
    auto locate = [&](int i) {
        if (SPLIT > 1)
            return piece_place(corner, (i * TEAM_WARPS + warp) * SPLIT + share.rank);
        Place first = piece_place(corner, 0);
        return Place{first.batch, first.row + (warp / 4 * STRIPS + i / 2 % STRIPS) * 64 + warp % 4 * 16 + i % 2 * 8,
                     first.column + i / (2 * STRIPS) * 32};
    };
    Finisher<(SPLIT > 1 ? CEIL_DIV(SLOTS, TEAM_WARPS) : OWN), SPARE_REGISTERS> finisher;
    if (round == 0)
        WAIT_FOR_INPUTS();
    finisher.begin(env, locate);

    /* Without the turn, a team could run a whole lap of the ring ahead and mistake the phase. */
    if (TEAMS > 1)
        barrier_wait(ring.turn(team), (round ^ team ^ 1) & 1);
    Sums sums;
    multiply_tile(sums, ring, share.end_block - share.first_block, warp / 4, team);

    auto take = [&](int i, f32(&piece)[8]) {
        take_piece(piece, &sums[i / 2 % STRIPS][i / (2 * STRIPS) * 16], i % 2);
        return true;
    };
#if SPLIT == 1
    finisher.end(env, locate, take);
#else
    UNROLL for (int i = 0; i < OWN; i++) {
        f32 piece[8];
        take(i, piece);
        u32 owner = (u32)own_piece(i) % SPLIT, barrier = peer_address(ring.received(), owner);
        u32 to = peer_address(ring.base + PARTIALS_AT + partial_offset((u32)own_piece(i) / SPLIT, share.rank), owner);
        send_four(to, barrier, piece);
        send_four(to + 512, barrier, piece + 4);
    }
    AWAIT_PHASE("cluster", ring.received(), 0);
    finisher.end(env, locate, [&](int i, f32(&piece)[8]) {
        int slot = i * TEAM_WARPS + warp;
        bool exists = slot * SPLIT + share.rank < PIECES;
        if (exists)
            add_partials(piece, shared_memory + PARTIALS_AT, slot);
        return exists;
    });
#endif
}

FUNCTION void compute(Env env, Ring ring, Share share, int warp) {
    int team = TEAMS > 1 ? warp / TEAM_WARPS : 0, round = 0;
    ring.skip(team * BLOCKS);
#pragma unroll 1
    for (int tile = share.first_tile + team * share.tile_step; tile < TILES; tile += TEAMS * share.tile_step) {
        compute_tile(env, ring, share, own_corner(env, share, tile), warp % TEAM_WARPS, team, round++);
        if (SPLIT > 1)
            break;
        if (TEAMS > 1)
            ring.skip(BLOCKS);
    }
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT)
#if CLUSTER > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        void ferrule_kernel(PARAMETERS, const Upcoming upcoming, const __grid_constant__ TensorMap map) {
    BEGIN;
    int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
    Ring ring = {shared_address(shared_memory), 0, 0};
    Share share = find_share(env);
    if (warp == 0 && elected())
        set_up_barriers(ring, share);
    __syncthreads();
    if (CLUSTER > 1)
        cluster_barrier();

    if (warp >= 4 * CONSUMERS) {
#if CONSUMER_REGISTERS
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER_REGISTERS));
#endif
        if (warp == 4 * CONSUMERS && elected()) {
            feed(env, &map, ring, share);
#pragma unroll 1
            for (u32 at = blockIdx.x * 4096; at < upcoming.bytes; at += gridDim.x * 4096)
                prefetch_bytes(upcoming.weights + at, 4096);
        }
    } else {
#if CONSUMER_REGISTERS
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS));
#endif
        compute(env, ring, share, warp);
    }
}
