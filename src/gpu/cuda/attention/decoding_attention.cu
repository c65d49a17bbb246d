/* The norms, the rotation, the cache write and attention, for one new token in a sequence (flash decoding).
 *
 * A cluster takes one key head and up to eight of the query heads that share it, as the rows of tensor-core products.
 * Its warps take turns at tiles of keys, which go from memory straight to registers. Each warp then sends its sums for
 * head h to group h % CLUSTER, which merges them. Features are in RUNS of 64, and padded with zeros.
 *
 * Follows: new_entries.h, warp.cu, hopper.cu, fp8.cu
 * Parameters:
 *   OUT, [SINKS]          the dense result; a score for each head
 *   CLUSTER               groups in a cluster; 1 needs no Hopper
 *   SHARING, TEAMS        query heads for each key head, and the clusters that they need
 *   RUNS                  of 64 features in a head
 *   IS_ALONE              whether every sequence has one token. If not, the others are passed over
 *   READS_EARLY           whether the tables and the old keys may be read before the inputs are ready
 *   WINDOW                keys that a query sees, or 0 for all
 *   SCALE                 of the scores
 *   HAS_SOFTCAP, SOFTCAP  their bound, through tanh */

#define WARPS (THREADS / 32)
#define PARTS (CLUSTER * WARPS)
#define TEAM_HEADS 8
#define OWN_HEADS CEIL_DIV(MIN(SHARING, TEAM_HEADS), WARPS) /* whose queries a warp fetches */
#define WIDTH (RUNS * 64)
#define LINE (WIDTH + 4)                         /* a part's sums, its peak and its total */
#define TILE 16                                  /* keys, which lie in one page */
#define FRESH_AT (TEAM_HEADS * WARPS * LINE * 4) /* the queries, the new key and the new value */
#define BARRIER_AT (FRESH_AT + (TEAM_HEADS + 2) * WIDTH * 2)
#define LOG2_E 1.44269504f

struct Work {
    index_t sequence, token;
    int key_head, first_head, heads;
    int begin, end; /* of the keys; the last is the token's own */
};

#if CACHE_IS_FP8
typedef u32x2 Entries; /* eight of the cache's */
#else
typedef u32x4 Entries;
#endif

struct Tile {
    Entries keys[2][RUNS * 2], values[4][RUNS];
};

struct Sums {
    f32 at[RUNS][16];
    f32 peak, total;
};

FUNCTION u16 *fresh_line(int line) {
    return (u16 *)(shared_memory + FRESH_AT) + line * WIDTH;
}

/* Calls `visit(chunk in the tile, key, feature, is_value)` for each chunk that this lane holds. */
template <typename Visit> FUNCTION void each_chunk(Tile &tile, int first, Visit visit) {
    int quad = threadIdx.x % 32 / 4, part = threadIdx.x % 4;
    EACH(n, 2)
    EACH(j, RUNS * 2)
    visit(tile.keys[n][j], first + n * 8 + quad, (j * 4 + part) * 8, false);
    EACH(n, 4)
    EACH(run, RUNS)
    visit(tile.values[n][run], first + n / 2 * 8 + part * 2 + n % 2, (run * 8 + quad) * 8, true);
}

/* What lies at the token's own place and beyond is never used: the last key stands for all of those, and all but one
 * are hidden. */
FUNCTION void load_tile(Env env, const Work &work, Tile &tile, int first) {
    i64 row = cache_row(env, work.sequence, work.key_head, first) - first;
    each_chunk(tile, first, [&](Entries &chunk, int key, int feature, bool is_value) {
        auto from = (is_value ? VALUE_CACHE : KEY_CACHE) + (row + MIN(key, work.end - 1)) * KEY_SIZE + feature;
        chunk = KEY_SIZE < WIDTH && feature >= KEY_SIZE ? Entries{} : *(const Entries *)from;
    });
}

FUNCTION void add_new_entry(const Work &work, Tile &tile, int first) {
#ifdef NEW_KEY
    each_chunk(tile, first, [&](Entries &chunk, int key, int feature, bool is_value) {
        if (key >= work.end - 1)
            chunk = ((const Entries *)fresh_line(TEAM_HEADS + is_value))[feature / 8];
    });
#endif
}

/* The warp's tiles after its first, up to 32 of them. */
FUNCTION void prefetch_keys(Env env, const Work &work, int first) {
#if CLUSTER > 1
    int key = first + (THREAD % 32 + 1) * PARTS * TILE;
    if (key >= work.end)
        return;
    i64 at = (i64)cache_row(env, work.sequence, work.key_head, key) * KEY_SIZE;
    prefetch_bytes(KEY_CACHE + at, TILE * KEY_SIZE * sizeof(KEY_CACHE_type));
    prefetch_bytes(VALUE_CACHE + at, TILE * KEY_SIZE * sizeof(KEY_CACHE_type));
#endif
}

/* A lane's features of one head. Every load is made, from a place that exists, so that all are in flight together. */
struct Features {
    f32 at[WIDTH / 32], squares;
};

#define FETCH_FEATURES(features, X, head)                                                                              \
    features.squares = 0;                                                                                              \
    EACH(i_, WIDTH / 32) {                                                                                             \
        int f = MIN(i_ * 32 + THREAD % 32, KEY_SIZE - 1);                                                              \
        f32 given = X##get(X##at(work.token, head, f));                                                                \
        features.at[i_] = TURNED(X, work.token, head, f);                                                              \
        features.squares += i_ * 32 + THREAD % 32 < KEY_SIZE ? given * given : 0;                                      \
    }

/* To a fresh line, and to `cached` unless that is null. A key or a value has the cache's type there too. */
FUNCTION void put_features(Features features, bool is_normed, int line, bool is_entry, KEY_CACHE_type *cached) {
    for (int mask = 16; is_normed && mask; mask /= 2)
        features.squares += __shfl_xor_sync(0xffffffffu, features.squares, mask);
    EACH(i, WIDTH / 32) {
        int f = i * 32 + threadIdx.x % 32;
        f32 value = storable(features.at[i] * (is_normed ? norm_factor(features.squares) : 1));
        KEY_CACHE_type bits = KEY_CACHE_narrow(value);
        if (CACHE_IS_FP8 && !is_entry)
            fresh_line(line)[f] = f < KEY_SIZE ? f32_to_f16(value) : 0;
        else
            ((KEY_CACHE_type *)fresh_line(line))[f] = f < KEY_SIZE ? bits : 0;
        if (cached && f < KEY_SIZE)
            cached[f] = bits;
    }
}

/* A warp takes whole heads. The last two also take the key and the value. */
FUNCTION void stage_fresh(Env env, const Work &work, bool writes_cache) {
    int warp = THREAD / 32;
    Features queries[OWN_HEADS];
    EACH(i, OWN_HEADS) {
        int head = work.first_head + MIN(i * WARPS + warp, work.heads - 1);
        FETCH_FEATURES(queries[i], QUERY_, head)
    }
#ifdef NEW_KEY
    if (warp >= WARPS - 2) {
        i64 at = (i64)cache_row(env, work.sequence, work.key_head, work.end - 1) * KEY_SIZE;
        Features entry;
        if (warp == WARPS - 2) {
            FETCH_FEATURES(entry, NEW_KEY_, work.key_head)
            put_features(entry, NEW_KEY_IS_NORMED, TEAM_HEADS, true, writes_cache ? KEY_CACHE + at : nullptr);
        } else {
            EACH(i, WIDTH / 32)
            entry.at[i] =
                NEW_VALUE_get(NEW_VALUE_at(work.token, work.key_head, MIN(i * 32 + THREAD % 32, KEY_SIZE - 1)));
            put_features(entry, false, TEAM_HEADS + 1, true, writes_cache ? VALUE_CACHE + at : nullptr);
        }
    }
#endif
    EACH(i, OWN_HEADS)
    put_features(queries[i], QUERY_IS_NORMED, i * WARPS + warp, false, nullptr);
}

/* A product of which only the first eight rows are in use. */
FUNCTION void multiply_heads(f32 &first, f32 &second, u32 a0, u32 a1, u32 b0, u32 b1) {
    f32 sums[4] = {first, second, 0, 0};
    const u32 a[4] = {a0, 0, a1, 0};
    multiply_add(sums, a, b0, b1);
    first = sums[0];
    second = sums[1];
}

FUNCTION u32 feature_pair(u32x4 first, u32x4 second, int feature) {
    const u32 a[4] = {first.x, first.y, first.z, first.w}, b[4] = {second.x, second.y, second.z, second.w};
    return feature % 2 ? a[feature / 2] >> 16 | b[feature / 2] & 0xffff0000u
                       : a[feature / 2] & 0xffff | b[feature / 2] << 16;
}

FUNCTION void attend(const Work &work, const Tile &tile, int first, Sums &sums) {
    int quad = threadIdx.x % 32 / 4, part = threadIdx.x % 4;
    f32 scores[4] = {}, peak = sums.peak;
    EACH(j, RUNS * 2) {
        u32x4 query = *(const u32x4 *)(fresh_line(MIN(quad, OWN_HEADS * WARPS - 1)) + (j * 4 + part) * 8);
        EACH(n, 2) {
            u32x4 key = widened(tile.keys[n][j]);
            multiply_heads(scores[2 * n], scores[2 * n + 1], query.x, query.y, key.x, key.y);
            multiply_heads(scores[2 * n], scores[2 * n + 1], query.z, query.w, key.z, key.w);
        }
    }
    EACH(i, 4) {
        f32 score =
            HAS_SOFTCAP ? tanh(scores[i] * (SCALE / SOFTCAP)) * (SOFTCAP * LOG2_E) : scores[i] * (SCALE * LOG2_E);
        int key = first + i / 2 * 8 + part * 2 + i % 2;
        scores[i] = key < work.end && (!WINDOW || key >= work.begin) ? score : -F32_INFINITY;
        peak = fmaxf(peak, scores[i]);
    }
    peak = fmaxf(peak, __shfl_xor_sync(0xffffffffu, peak, 1));
    peak = fmaxf(peak, __shfl_xor_sync(0xffffffffu, peak, 2));
    f32 fade = quick_exp2(sums.peak - peak);
    sums.peak = peak;
    sums.total *= fade;
    EACH(i, 4)
    sums.total += scores[i] = quick_exp2(scores[i] - peak);
    u32 early = narrow_pair(scores[0], scores[1]), late = narrow_pair(scores[2], scores[3]);
    EACH(run, RUNS) {
        EACH(i, 16)
        sums.at[run][i] *= fade;
        u32x4 values[4];
        EACH(n, 4)
        values[n] = widened(tile.values[n][run]);
        EACH(f, 8)
        multiply_heads(sums.at[run][f], sums.at[run][8 + f], early, late, feature_pair(values[0], values[1], f),
                       feature_pair(values[2], values[3], f));
    }
}

FUNCTION void send(int to, int head, const f32 *four) {
#if CLUSTER > 1
    u32 base = peer_address(shared_address(shared_memory), head % CLUSTER);
    send_four(base + to * 4, base + BARRIER_AT, four);
#else
    *(float4 *)((f32 *)shared_memory + to) = {four[0], four[1], four[2], four[3]};
#endif
}

FUNCTION void send_sums(const Work &work, Sums &sums, int part) {
    int head = threadIdx.x % 32 / 4, line = (head / CLUSTER * PARTS + part) * LINE;
    sums.total += __shfl_xor_sync(0xffffffffu, sums.total, 1);
    sums.total += __shfl_xor_sync(0xffffffffu, sums.total, 2);
    if (head >= work.heads)
        return;
    EACH(run, RUNS)
    EACH(i, 4)
    send(line + run * 64 + threadIdx.x % 4 * 16 + i * 4, head, sums.at[run] + i * 4);
    const f32 tally[4] = {sums.peak, sums.total, 0, 0};
    if (threadIdx.x % 4 == 0)
        send(line + WIDTH, head, tally);
}

/* SHARERS threads take one feature of each run. */
FUNCTION void merge(Env env, const Work &work, int own, int parts) {
    constexpr int SHARERS = THREADS / 64;
    const f32 *lines = (const f32 *)shared_memory + own / CLUSTER * PARTS * LINE;
    int head = work.first_head + own, feature = THREAD / SHARERS;
#ifdef SINKS
    const f32 sink = SINKS_get(head) * LOG2_E;
#else
    const f32 sink = -F32_INFINITY;
#endif
    f32 peak = sink, total = 0, sums[RUNS] = {};
    for (int part = THREAD % 32; part < parts; part += 32)
        peak = fmaxf(peak, lines[part * LINE + WIDTH]);
    for (int mask = 16; mask; mask /= 2)
        peak = fmaxf(peak, __shfl_xor_sync(0xffffffffu, peak, mask));
#pragma unroll 4
    for (int part = THREAD % SHARERS; part < parts; part += SHARERS) {
        const f32 *line = lines + part * LINE;
        f32 weight = quick_exp2(line[WIDTH] - peak);
        total += weight * line[WIDTH + 1];
        EACH(run, RUNS)
        sums[run] += weight * line[run * 64 + feature];
    }
    for (int mask = SHARERS / 2; mask; mask /= 2) {
        total += __shfl_xor_sync(0xffffffffu, total, mask);
        EACH(run, RUNS)
        sums[run] += __shfl_xor_sync(0xffffffffu, sums[run], mask);
    }
    total += quick_exp2(sink - peak);
    EACH(run, RUNS)
    if (THREAD % SHARERS == 0 && run * 64 + feature < KEY_SIZE)
        OUT_set((work.token * QUERY_HEADS + head) * KEY_SIZE + run * 64 + feature, sums[run] / total);
}

extern "C" __global__ __launch_bounds__(THREADS, RUNS == 1   ? 512 / THREADS
                                                 : RUNS == 2 ? 384 / THREADS
                                                             : 1)
#if CLUSTER > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        void ferrule_kernel(PARAMETERS) {
    BEGIN;
    if (!READS_EARLY)
        WAIT_FOR_INPUTS();
    int rank = blockIdx.x % CLUSTER, team = blockIdx.x / CLUSTER % TEAMS, part = THREAD / 32 * CLUSTER + rank;
    int shared_head = blockIdx.x / (CLUSTER * TEAMS), key_head = shared_head % KEY_HEADS,
        sequence = shared_head / KEY_HEADS;
    Work work = {sequence, IS_ALONE ? MIN(sequence, TOKENS - 1) : start_of(sequence), key_head,
                 key_head * SHARING + team * TEAM_HEADS, MIN(SHARING - team * TEAM_HEADS, TEAM_HEADS)};
    if (!IS_ALONE && start_of(sequence + 1) - work.token != 1) {
        WAIT_FOR_INPUTS();
        return;
    }
    work.end = position_of(work.token) + 1;
    work.begin = WINDOW ? MAX(work.end - WINDOW, 0) : 0;
    int aligned = work.begin / TILE * TILE, first = aligned + part * TILE;
    int parts = MIN(CEIL_DIV(work.end - aligned, TILE), PARTS);
    Tile tile;
    if (part < parts)
        load_tile(env, work, tile, first);
    prefetch_keys(env, work, first);
#if CLUSTER > 1
    u32 barrier = shared_address(shared_memory) + BARRIER_AT;
    if (THREAD == 0) {
        barrier_init(barrier, 1);
        publish_barriers();
        if (rank < work.heads)
            barrier_expect(barrier, CEIL_DIV(work.heads - rank, CLUSTER) * parts * LINE * 4);
    }
    cluster_barrier();
#endif
    WAIT_FOR_INPUTS();

    stage_fresh(env, work, IS_ALONE && rank == CLUSTER - 1 && team == 0);
    __syncthreads();
    LET_NEXT_KERNEL_START(); /* only now, or its weights would hold up the queries */
    if (part < parts) {
        Sums sums = {{}, -F32_INFINITY, 0};
        NO_UNROLL for (;; load_tile(env, work, tile, first)) {
            if (first + TILE >= work.end)
                add_new_entry(work, tile, first);
            attend(work, tile, first, sums);
            if ((first += PARTS * TILE) >= work.end)
                break;
        }
        send_sums(work, sums, part);
    }
#if CLUSTER > 1
    if (rank < work.heads)
        barrier_wait(barrier, 0);
#else
    __syncthreads();
#endif
    for (int own = rank; own < work.heads; own += CLUSTER)
        merge(env, work, own, parts);
}
