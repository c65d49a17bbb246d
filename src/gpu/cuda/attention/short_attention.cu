/* Attention over so few keys that a query's scores all fit in registers, for Hopper. Flash attention's groups would
 * spend most of their short lives waiting for their first keys, and each would fetch the same ones.
 *
 * A group stays for many tiles, each TILE_QUERIES queries of one head. Its feeders copy whole tiles, with their keys
 * and values, into a ring of STAGES. TEAMS warp groups take the strips of 64 queries in turn, from one tile on into the
 * next, so that one's softmax runs while another's products do.
 *
 * Follows: attention_copies.cu
 * Parameters:
 *   ALL_TILES, RUNS_BACKWARD            of all heads, and whether the last goes first
 *   SHARING                             query heads for each key head (a divisor)
 *   TEAMS, STAGES, WORKER_REGISTERS     as above; what the feeders leave to each of the other threads
 *   STAGE_BYTES, VALUES_AT, QUERIES_AT  a stage's size, and the places in it of what follows the keys
 *   BARRIERS_AT                         in shared memory */

#define TILE_STRIPS (TILE_QUERIES / 64)
/* Past this, a thread has no registers to hold its terms while the scores are worked out. */
#define LOADS_TERMS_EARLY (WARP_KEYS <= 128)

enum { HAS_KEYS, HAS_VALUES, IS_DRAINED };

/* A turn counts the group's own tiles. */
FUNCTION u32 barrier_of(int event, int turn) {
    return shared_address(shared_memory) + BARRIERS_AT + (event * STAGES + turn % STAGES) * 8;
}

/* Left alone, the teams keep in step, and the tensor cores idle through every softmax. So they take turns at it. */
FUNCTION u32 softmax_barrier(int strip) {
    return barrier_of(IS_DRAINED, 0) + (STAGES + strip % TEAMS) * 8;
}

FUNCTION void begin_softmax(int strip) {
    if (strip > 0)
        barrier_wait(softmax_barrier(strip - 1), (strip - 1) / TEAMS % 2);
}

FUNCTION void end_softmax(int strip) {
    if (threadIdx.x % 32 == 0)
        barrier_arrive(softmax_barrier(strip));
}

FUNCTION bool has_turn(Env env, int turn) {
    return blockIdx.x + turn * gridDim.x < ALL_TILES;
}

FUNCTION Head head_of_turn(Env env, int turn) {
    int tile = blockIdx.x + turn * gridDim.x;
    return head_of_tile(env, RUNS_BACKWARD ? (int)ALL_TILES - 1 - tile : tile);
}

FUNCTION void announce(int event, int turn) {
    if (Q_IS_ALIGNED && K_IS_ALIGNED && V_IS_ALIGNED) {
        barrier_arrive_after_copies(barrier_of(event, turn));
        return;
    }
    commit_copies();
    await_copies<0>();
    barrier_arrive(barrier_of(event, turn));
}

FUNCTION void await(int event, int turn) {
    barrier_wait(barrier_of(event, turn), turn / STAGES % 2);
    publish_stores();
}

FUNCTION void feed(Env env) {
    NO_UNROLL for (int turn = 0; has_turn(env, turn); turn++) {
        Head head = head_of_turn(env, turn);
        int to = turn % STAGES * STAGE_BYTES, shared_head = SHARING_div(head.head);
        barrier_wait(barrier_of(IS_DRAINED, turn), turn / STAGES % 2 ^ 1);
        copy_rows<TILE_QUERIES, HEAD_SIZE, Q_IS_ALIGNED, false>(to + QUERIES_AT, QUERY_ROWS);
        copy_rows<WARP_KEYS, HEAD_SIZE, K_IS_ALIGNED, true>(to, K_ROWS(shared_head, 0));
        announce(HAS_KEYS, turn);
        copy_rows<WARP_KEYS, VALUE_SIZE, V_IS_ALIGNED, true>(to + VALUES_AT, V_ROWS(shared_head, 0));
        announce(HAS_VALUES, turn);
    }
    commit_copies();
    await_copies<0>();
}

/* Through `lines`, where the warp's 16 queries lay, so that a lane stores 16 adjacent bytes. */
FUNCTION void store_rows(Env env, Head head, int first_query, u8 *lines, const Results &results,
                         const Softmax &softmax) {
    constexpr int CHUNKS = VALUE_SIZE / 8;
    int lane = threadIdx.x % 32;
    EACH(half, 2) {
        f32 total = quad_sum(softmax.totals[half]), factor = total == 0 ? 0 : quick_divide(1, total);
        u32 *line = (u32 *)(lines + (half * 8 + lane / 4) * PITCH) + lane % 4;
        EACH(i, CHUNKS)
        line[i * 4] = narrow_pair(results[0][i * 4 + half * 2] * factor, results[0][i * 4 + half * 2 + 1] * factor);
    }
    __syncwarp();
    OUT_type *to = OUT + ((head.first_row + first_query) * HEADS + head.head) * VALUE_SIZE;
    EACH(pass, CEIL_DIV(16 * CHUNKS, 32)) {
        int row = (pass * 32 + lane) / CHUNKS, chunk = (pass * 32 + lane) % CHUNKS;
        if (row < 16 && first_query + row < head.queries)
            *(u32x4 *)(to + row * HEADS * VALUE_SIZE + chunk * 8) = *(const u32x4 *)(lines + row * PITCH + chunk * 16);
    }
}

/* `row` is the warp's first, within the tile. */
FUNCTION void attend(Env env, Head head, int strip, int row) {
    int turn = strip / TILE_STRIPS, lane = threadIdx.x % 32, stage = turn % STAGES * STAGE_BYTES,
        lines = stage + QUERIES_AT + row * PITCH;
    int query = head.tile_start + row + lane / 4, key = lane % 4 * (KEYS_INTERLEAVE ? 8 : 2);
    bool has_queries = head.tile_start + row < head.queries; /* or else it only keeps its warp group company */
    u32 base = shared_address(shared_memory);
    Terms terms[MAX(RUNS, 1)];
    EACH(r, LOADS_TERMS_EARLY ? RUNS : 0)
    terms[r] = load_terms(env, head, query, key + r * 32);

    Scores scores;
    Softmax softmax;
    await(HAS_KEYS, turn);
    score_keys(scores, base + lines + lane % 16 * PITCH + lane / 16 * 16, base + stage, 0);
    if (has_queries) {
        EACH(r, RUNS)
        add_terms(&scores[0][r * 16], LOADS_TERMS_EARLY ? terms[r] : load_terms(env, head, query, key + r * 32));
        if (CAUSAL || head.keys < WARP_KEYS)
            hide_keys(scores[0], head, query, key);
    }
    pin_sums(scores[0]);
    begin_softmax(strip);
    pin_sums(scores[0]);
    f32 shrink[2];
    if (has_queries)
        softmax.absorb(scores[0], shrink);
    pin_sums(scores[0]);
    end_softmax(strip);
    Results results = {};
    await(HAS_VALUES, turn);
    add_values(results, scores, base + stage + VALUES_AT, 0);
    if (has_queries)
        store_rows(env, head, head.tile_start + row, shared_memory + lines, results, softmax);
}

FUNCTION void work(Env env, int warp) {
    NO_UNROLL for (int strip = warp / 4; has_turn(env, strip / TILE_STRIPS); strip += TEAMS) {
        int turn = strip / TILE_STRIPS, first = strip % TILE_STRIPS * 64;
        Head head = head_of_turn(env, turn);
        /* Warps rotate, or else the same quarter of the multiprocessor would get every ragged end. */
        if (head.tile_start + first < head.queries) {
            attend(env, head, strip, first + (warp + turn) % 4 * 16);
        } else {
            begin_softmax(strip);
            end_softmax(strip);
            await(HAS_VALUES, turn);
        }
        __syncwarp();
        if (threadIdx.x % 32 == 0)
            barrier_arrive(barrier_of(IS_DRAINED, turn));
    }
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void ferrule_kernel(PARAMETERS) {
    BEGIN;
    int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
    if (threadIdx.x < STAGES) {
        barrier_init(barrier_of(HAS_KEYS, threadIdx.x), FEEDERS);
        barrier_init(barrier_of(HAS_VALUES, threadIdx.x), FEEDERS);
        barrier_init(barrier_of(IS_DRAINED, threadIdx.x), TILE_STRIPS * 4);
    }
    if (threadIdx.x < TEAMS)
        barrier_init(softmax_barrier(threadIdx.x), 4);
    __syncthreads();
    WAIT_FOR_INPUTS();
    if (warp >= 4 * TEAMS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(FEEDER_REGISTERS));
        feed(env);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(WORKER_REGISTERS));
        work(env, warp);
    }
}
