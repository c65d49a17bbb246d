/* Rotation, the cache write and attention, for one new token in each sequence (flash decoding).
 *
 * A cluster takes one key head and up to eight of the query heads that share it, as the rows of tensor-core products.
 * Its warps take turns at tiles of keys, which go from memory straight to registers. Each warp then sends its sums for
 * head h to group h, which merges them. Features are in RUNS of 64, and padded with zeros.
 *
 * Follows: kv_cache_entries.h, warp.cu, hopper.cu
 * Parameters:
 *   OUT                   the dense result
 *   CLUSTER               groups in a cluster
 *   SHARING, TEAMS        query heads for each key head, and the clusters that they need
 *   RUNS                  of 64 features in a head
 *   WINDOW                keys that a query sees, or 0 for all
 *   SCALE                 of the scores
 *   HAS_SOFTCAP, SOFTCAP  their bound, through tanh */

#define WARPS (THREADS / 32)
#define PARTS (CLUSTER * WARPS)
#define WIDTH (RUNS * 64)
#define LINE (WIDTH + 4)            /* a part's sums, its peak and its total */
#define TILE 16                     /* keys */
#define FRESH_AT (PARTS * LINE * 4) /* the queries, the new key and the new value */
#define BARRIER_AT (FRESH_AT + (CLUSTER + 2) * WIDTH * 2)
#define LOG2_E 1.44269504f

struct Work {
    index_t batch;
    int key_head, first_head, heads;
    int begin, end; /* of the keys; the last is the new one */
};

struct Tile {
    u32x4 keys[2][RUNS * 2], values[4][RUNS];
};

struct Sums {
    f32 at[RUNS][16];
    f32 peak, total;
};

/* Volatile, since it is read once before it is sure to have been written. */
FUNCTION void find_keys(Env env, Work &work) {
    int length = *(volatile const i32 *)(LENGTHS + work.batch * LENGTH_PITCH);
    work.end = MIN(MAX(length, 0), CAPACITY);
    work.begin = WINDOW ? MAX(work.end - WINDOW, 0) : 0;
}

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

FUNCTION u16 *cached(Env env, const Work &work, int key, int feature, bool is_value) {
    return is_value ? VALUE_CACHE + VALUE_CACHE_at(work.batch, key, work.key_head, feature)
                    : KEY_CACHE + KEY_CACHE_at(work.batch, key, work.key_head, feature);
}

/* What lies at the new key's place and beyond is never used: add_new_entry replaces it, and all but one are hidden. */
FUNCTION void load_tile(Env env, const Work &work, Tile &tile, int first) {
    each_chunk(tile, first, [&](u32x4 &chunk, int key, int feature, bool is_value) {
        bool is_padding = KEY_SIZE < WIDTH && feature >= KEY_SIZE;
        chunk = is_padding ? u32x4{} : *(const u32x4 *)cached(env, work, MIN(key, work.end - 1), feature, is_value);
    });
}

FUNCTION void add_new_entry(const Work &work, Tile &tile, int first) {
    each_chunk(tile, first, [&](u32x4 &chunk, int key, int feature, bool is_value) {
        if (key >= work.end - 1)
            chunk = *(const u32x4 *)(fresh_line(CLUSTER + is_value) + feature);
    });
}

FUNCTION void prefetch_keys(Env env, const Work &work, int part) {
    int lane = THREAD % 32;
    for (int key = work.begin + part * TILE + lane; lane < TILE && key < work.end; key += PARTS * TILE)
        EACH(i, 2 * RUNS)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(cached(env, work, key, i / 2 * 64, i % 2)) : "memory");
}

/* Every load is made, from a place that exists, so that all are in flight together. */
FUNCTION void stage_fresh(Env env, const Work &work, bool writes_cache) {
    f32 queries[CLUSTER * WIDTH / THREADS];
    EACH(i, CLUSTER * WIDTH / THREADS) {
        int item = i * THREADS + THREAD, head = work.first_head + MIN(item / WIDTH, work.heads - 1);
        queries[i] = query_feature(work.batch, 0, head, MIN(item % WIDTH, KEY_SIZE - 1));
    }
    int feature = MIN(THREAD, KEY_SIZE - 1);
    f32 entry[2] = {key_feature(work.batch, 0, work.key_head, feature),
                    value_feature(work.batch, 0, work.key_head, feature)};
    EACH(i, CLUSTER * WIDTH / THREADS)
    fresh_line(0)[i * THREADS + THREAD] = (i * THREADS + THREAD) % WIDTH < KEY_SIZE ? OUT_narrow(queries[i]) : 0;
    EACH(i, 2) {
        if (THREAD < WIDTH)
            fresh_line(CLUSTER + i)[THREAD] = THREAD < KEY_SIZE ? OUT_narrow(entry[i]) : 0;
        if (writes_cache && THREAD < KEY_SIZE && work.end > 0)
            *cached(env, work, work.end - 1, THREAD, i) = OUT_narrow(entry[i]);
    }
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
        u32x4 query = *(const u32x4 *)(fresh_line(quad) + (j * 4 + part) * 8);
        EACH(n, 2) {
            multiply_heads(scores[2 * n], scores[2 * n + 1], query.x, query.y, tile.keys[n][j].x, tile.keys[n][j].y);
            multiply_heads(scores[2 * n], scores[2 * n + 1], query.z, query.w, tile.keys[n][j].z, tile.keys[n][j].w);
        }
    }
    EACH(i, 4) {
        f32 score =
            HAS_SOFTCAP ? tanh(scores[i] * (SCALE / SOFTCAP)) * (SOFTCAP * LOG2_E) : scores[i] * (SCALE * LOG2_E);
        scores[i] = first + i / 2 * 8 + part * 2 + i % 2 < work.end ? score : -F32_INFINITY;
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
        EACH(f, 8)
        multiply_heads(sums.at[run][f], sums.at[run][8 + f], early, late,
                       feature_pair(tile.values[0][run], tile.values[1][run], f),
                       feature_pair(tile.values[2][run], tile.values[3][run], f));
    }
}

FUNCTION void send_sums(const Work &work, Sums &sums, int part) {
    int head = threadIdx.x % 32 / 4;
    sums.total += __shfl_xor_sync(0xffffffffu, sums.total, 1);
    sums.total += __shfl_xor_sync(0xffffffffu, sums.total, 2);
    if (head >= work.heads)
        return;
    u32 base = peer_address(shared_address(shared_memory), head), line = base + part * LINE * 4;
    EACH(run, RUNS)
    EACH(i, 4)
    send_four(line + (run * 64 + threadIdx.x % 4 * 16 + i * 4) * 4, base + BARRIER_AT, sums.at[run] + i * 4);
    const f32 tally[4] = {sums.peak, sums.total, 0, 0};
    if (threadIdx.x % 4 == 0)
        send_four(line + WIDTH * 4, base + BARRIER_AT, tally);
}

/* A quad of threads takes one feature of each run. */
FUNCTION void merge(Env env, const Work &work, int head, int parts) {
    const f32 *lines = (const f32 *)shared_memory;
    f32 peak = -F32_INFINITY, total = 0, sums[RUNS] = {};
    for (int part = THREAD % 32; part < parts; part += 32)
        peak = fmaxf(peak, lines[part * LINE + WIDTH]);
    for (int mask = 16; mask; mask /= 2)
        peak = fmaxf(peak, __shfl_xor_sync(0xffffffffu, peak, mask));
#pragma unroll 4
    for (int part = THREAD % 4; part < parts; part += 4) {
        const f32 *line = lines + part * LINE;
        f32 weight = quick_exp2(line[WIDTH] - peak);
        total += weight * line[WIDTH + 1];
        EACH(run, RUNS)
        sums[run] += weight * line[run * 64 + THREAD / 4];
    }
    for (int mask = 2; mask; mask /= 2) {
        total += __shfl_xor_sync(0xffffffffu, total, mask);
        EACH(run, RUNS)
        sums[run] += __shfl_xor_sync(0xffffffffu, sums[run], mask);
    }
    EACH(run, RUNS)
    if (THREAD % 4 == 0 && run * 64 + THREAD / 4 < KEY_SIZE)
        OUT_set((work.batch * QUERY_HEADS + head) * KEY_SIZE + run * 64 + THREAD / 4, parts ? sums[run] / total : 0);
}

extern "C" __global__ __launch_bounds__(THREADS, RUNS == 1 ? 2 : 1)
    __cluster_dims__(CLUSTER, 1, 1) void ferrule_kernel(PARAMETERS) {
    BEGIN;
    LET_NEXT_KERNEL_START();
    int rank = blockIdx.x % CLUSTER, team = blockIdx.x / CLUSTER % TEAMS, part = THREAD / 32 * CLUSTER + rank;
    int shared_head = blockIdx.x / (CLUSTER * TEAMS), key_head = shared_head % KEY_HEADS;
    Work work = {shared_head / KEY_HEADS, key_head, key_head * SHARING + team * CLUSTER,
                 MIN(SHARING - team * CLUSTER, CLUSTER)};
    u32 barrier = shared_address(shared_memory) + BARRIER_AT;
    if (THREAD == 0) {
        barrier_init(barrier, 1);
        publish_barriers();
    }
    find_keys(env, work);
    prefetch_keys(env, work, part);
    cluster_barrier();
    WAIT_FOR_INPUTS();

    find_keys(env, work);
    stage_fresh(env, work, rank == CLUSTER - 1 && team == 0);
    int first = work.begin + part * TILE, parts = MIN(CEIL_DIV(work.end - work.begin, TILE), PARTS);
    Tile tile;
    if (part < parts)
        load_tile(env, work, tile, first);
    if (THREAD == 0 && rank < work.heads)
        barrier_expect(barrier, parts * LINE * 4);
    __syncthreads();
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
    if (rank < work.heads) {
        barrier_wait(barrier, 0);
        merge(env, work, work.first_head + rank, parts);
    }
}
