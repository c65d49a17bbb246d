/* Matrix product and implicit-GEMM convolution for Hopper.
 *
 * One thread feeds a ring of STAGES blocks through the TMA, and CONSUMERS warp groups multiply them. The consumers form
 * TEAMS teams: one works on each tile together; two take tiles in turn, so that one's epilogue hides behind the other's
 * products. A group stays for as many tiles as there are. A cluster is either a PAIR of tiles, one above the other,
 * that share the copies of their columns, or one tile whose depth is SPLIT among its groups.
 *
 * Follows: gemm_ring.cu, gemm_strips.cu, gemm_strips_tf32x3.cu
 * Parameters:
 *   RESIDENT                                groups that a multiprocessor is to hold at once
 *   CONSUMER_REGISTERS, PRODUCER_REGISTERS  for each thread of either role */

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
    Finisher<(SPLIT > 1 ? CEIL_DIV(SLOTS, TEAM_WARPS) : OWN), (SPLIT > 1 ? 1 : 2 * STRIPS), SPARE_REGISTERS> finisher;
    if (round == 0)
        WAIT_FOR_INPUTS();
    finisher.begin(env, locate);

    /* Without the turn, a team could run a whole lap of the ring ahead and mistake the phase. */
    if (TEAMS > 1)
        barrier_wait(ring.turn(team), (round ^ team ^ 1) & 1);
    Sums sums;
    multiply_tile(sums, ring, share.end_block - share.first_block, warp / 4, team);

    auto take = [&](int i, sum_t(&piece)[8]) {
        take_piece(piece, &sums[i / 2 % STRIPS][i / (2 * STRIPS) * 16], i % 2);
        return true;
    };
#if SPLIT == 1
    finisher.end(env, locate, take);
#else
    UNROLL for (int i = 0; i < OWN; i++) {
        sum_t piece[8];
        take(i, piece);
        u32 owner = (u32)own_piece(i) % SPLIT, barrier = peer_address(ring.received(), owner);
        u32 to = peer_address(ring.base + PARTIALS_AT + partial_offset((u32)own_piece(i) / SPLIT, share.rank), owner);
        send_four(to, barrier, piece);
        send_four(to + 512, barrier, piece + 4);
    }
    AWAIT_PHASE("cluster", ring.received(), 0);
    finisher.end(env, locate, [&](int i, sum_t(&piece)[8]) {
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
        void ferrule_kernel(PARAMETERS, const Surroundings around, const __grid_constant__ TensorMaps maps) {
    BEGIN;
    int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
    Ring ring = {shared_address(shared_memory), 0, 0};
    Share share = find_share(env, around.runs_backward);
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
            feed(env, maps.at, ring, share);
#pragma unroll 1
            for (u32 at = blockIdx.x * 4096; at < around.upcoming_bytes; at += gridDim.x * 4096)
                prefetch_bytes(around.upcoming_weights + at, 4096);
        }
#if TF32X3
        if (warp > 4 * CONSUMERS)
            split_columns(env, ring, share, threadIdx.x - (4 * CONSUMERS + 1) * 32);
#endif
    } else {
#if CONSUMER_REGISTERS
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS));
#endif
        compute(env, ring, share, warp);
    }
}
