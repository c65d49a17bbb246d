/* Flash attention, for heads of any size: DEPTH and VALUE_DEPTH are their sizes rounded up to 16.
 *
 * A group takes TILE_QUERIES queries of one head, and the keys in rounds. A warp set of SET_WARPS warps takes STRIPS
 * times 16 queries for each of its warps, and WARP_KEYS of each round's keys. The SPLIT warp sets that share queries
 * merge their results at the end. attention_mma.cu or attention_wgmma.cu lays out the keys and values, and multiplies.
 *
 * All threads copy the next round and then meet, unless FEEDERS others do the copying. Then no warp set waits for
 * another, so one's softmax runs while another's products do.
 *
 * Follows: attention_copies.cu
 * Parameters:
 *   SHARING                             query heads for each key head (a divisor)
 *   STRIPS, RESIDENT                    as above; groups that a multiprocessor is to hold at once
 *   [STAGES, BARRIERS_AT, WORKER_REGISTERS]  with feeders: rounds in their ring, its barriers' place, and what they
 *                                       leave to each of the other threads
 *   STAGE_BYTES, VALUES_AT, QUERIES_AT  in shared memory: a round's size, its values' place in it, and the queries'
 *                                       place */

#define SET_QUERIES (SET_WARPS * STRIPS * 16)

FUNCTION void copy_round(Env env, Head head, int first, int end, int stage) {
    int shared_head = SHARING_div(head.head), to = stage * STAGE_BYTES;
    if (first < end) {
        copy_rows<ROUND_KEYS, HEAD_SIZE, K_IS_ALIGNED, true>(to, K_ROWS(shared_head, first));
        copy_rows<ROUND_KEYS, VALUE_SIZE, V_IS_ALIGNED, true>(to + VALUES_AT, V_ROWS(shared_head, first));
    }
    commit_copies();
}

/* From scores to weights, with the results so far rescaled to match. `query` and `key` are the thread's first. */
FUNCTION void weigh(Scores &scores, Results &results, Softmax (&softmax)[STRIPS], const Terms (&terms)[STRIPS][RUNS],
                    Head head, int query, int key, bool some_are_hidden) {
    EACH(s, STRIPS)
    EACH(r, RUNS)
    add_terms(&scores[s][r * 16], terms[s][r]);
    if (some_are_hidden) {
        EACH(s, STRIPS)
        hide_keys(scores[s], head, query + s * 16, key);
    }
    EACH(s, STRIPS) {
        f32 shrink[2];
        softmax[s].absorb(scores[s], shrink);
        EACH(i, VALUE_DEPTH / 2)
        results[s][i] *= shrink[i / 2 % 2];
    }
}

#if FEEDERS
FUNCTION u32 filled(int round) {
    return shared_address(shared_memory) + BARRIERS_AT + round % STAGES * 8;
}

FUNCTION u32 drained(int round) {
    return filled(round) + STAGES * 8;
}

template <int PENDING> FUNCTION void announce(int round) {
    await_copies<PENDING>();
    publish_keys();
    barrier_arrive(filled(round));
}

/* With a stage to spare, two rounds are on their way at once. Rounds count on from one tile to the next. */
FUNCTION void feed(Env env, Head head, int &round) {
    int begin = rounds_begin(head), end = rounds_end(head);
    if (begin < end)
        copy_rows<TILE_QUERIES, HEAD_SIZE, Q_IS_ALIGNED, false>(QUERIES_AT, QUERY_ROWS);
    NO_UNROLL for (int first = begin; first < end; first += ROUND_KEYS, round++) {
        if (first > begin && STAGES < 3)
            announce<0>(round - 1);
        barrier_wait(drained(round), round / STAGES % 2 ^ 1);
        copy_round(env, head, first, end, round % STAGES);
        if (first > begin && STAGES >= 3)
            announce<1>(round - 1);
    }
    if (begin < end)
        announce<0>(round - 1);
}

/* Gives the round's stage. */
FUNCTION int begin_round(Env, Head, int round, int, int) {
    barrier_wait(filled(round), round / STAGES % 2);
    return round % STAGES;
}

FUNCTION void end_round(int round) {
    __syncwarp();
    if (threadIdx.x % 32 == 0)
        barrier_arrive(drained(round));
}

FUNCTION void workers_meet() {
    asm volatile("bar.sync %0, %1;" ::"n"(1), "n"(WORKERS) : "memory");
}
#else
FUNCTION int begin_round(Env env, Head head, int round, int first, int end) {
    await_copies<0>();
    publish_keys();
    __syncthreads();
    copy_round(env, head, first + ROUND_KEYS, end, round % 2 ^ 1);
    return round % 2;
}

FUNCTION void end_round(int) {}

FUNCTION void workers_meet() {
    await_copies<0>();
    __syncthreads();
}
#endif

FUNCTION void attend(Env env, Head head, int warp, int &round) {
    int begin = rounds_begin(head), end = rounds_end(head);
    int lane = threadIdx.x % 32, warp_set = warp / SET_WARPS;
    int part = warp_set % SPLIT, row = warp_set / SPLIT * SET_QUERIES + warp % SET_WARPS * 16;
    int own_query = head.tile_start + row + lane / 4;
    int query = head.tile_start + warp_set / SPLIT * SET_QUERIES, last_query = query + SET_QUERIES - 1;
    Results results = {};
    Softmax softmax[STRIPS];
    u32 base = shared_address(shared_memory);
    NO_UNROLL for (int first = begin; first < end; first += ROUND_KEYS, end_round(round++)) {
        int key = first + part * WARP_KEYS, own_key = key + lane % 4 * 8;
        Terms terms[STRIPS][RUNS];
        EACH(s, STRIPS)
        EACH(r, RUNS)
        terms[s][r] = load_terms(env, head, own_query + s * 16, own_key + r * 32);
        u32 stage = base + begin_round(env, head, round, first, end) * STAGE_BYTES;
        if (query >= head.queries || key >= end_key(head, last_query) || key + WARP_KEYS <= first_key(head, query))
            continue;

        Scores scores;
        score_keys(scores, base + QUERIES_AT + (row + lane % 16) * PITCH + lane / 16 * 16, stage, part);
        if (SET_WARPS == 1 || head.tile_start + row < head.queries) /* or else it only keeps its warp group company */
            weigh(scores, results, softmax, terms, head, own_query, own_key,
                  key + WARP_KEYS > end_key(head, query) || key < first_key(head, last_query));
        add_values(results, scores, stage + VALUES_AT, part);
    }

    workers_meet();
    f32 *lines = (f32 *)shared_memory;
    EACH(s, STRIPS)
    leave_results(lines + (part * TILE_QUERIES + row + s * 16) * LINE, results[s], softmax[s]);
    workers_meet();
    store_results(env, head, head.tile_start, lines);
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void ferrule_kernel(PARAMETERS) {
    BEGIN;
    int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
#if FEEDERS
    if (threadIdx.x < STAGES) {
        barrier_init(filled(threadIdx.x), FEEDERS);
        barrier_init(drained(threadIdx.x), WORKERS / 32);
    }
    __syncthreads();
#endif
    WAIT_FOR_INPUTS();
    int round = 0;
#if FEEDERS
    if (warp >= WORKERS / 32) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(FEEDER_REGISTERS));
        each_tile(env, [&](Head head) { feed(env, head, round); });
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(WORKER_REGISTERS));
        each_tile(env, [&](Head head) { attend(env, head, warp, round); });
    }
#else
    each_tile(env, [&](Head head) {
        copy_rows<TILE_QUERIES, HEAD_SIZE, Q_IS_ALIGNED, false>(QUERIES_AT, QUERY_ROWS);
        copy_round(env, head, rounds_begin(head), rounds_end(head), round % 2);
        attend(env, head, warp, round);
    });
#endif
}
