/* Flash attention by mma.sync, for heads of any size: DEPTH and VALUE_DEPTH are their sizes rounded up to 16.
 *
 * A group takes TILE_QUERIES queries of one head, and the keys in rounds. A warp takes STRIPS times 16 of the queries
 * and WARP_KEYS of each round's keys; the SPLIT warps that share queries merge their results at the end. */

#define ROUND_KEYS (SPLIT * WARP_KEYS)
#define RUNS (WARP_KEYS / 32)
#define PITCH (2 * DEPTH + 16) /* an odd number of chunks, which spreads eight rows over all banks */
#define VALUE_PITCH (2 * VALUE_DEPTH + 16)
#define STAGES_AT (TILE_QUERIES * PITCH)
#define STAGE_BYTES (ROUND_KEYS * (PITCH + VALUE_PITCH))

struct Rows {
    const u16 *first;
    index_t stride, element_stride;
    int count; /* the rest are zeros */
};

template <int COUNT, int SIZE, bool ALIGNED, bool INTERLEAVES> FUNCTION void copy_rows(int to, Rows rows) {
    constexpr int CHUNKS = CEIL_DIV(SIZE, 16) * 2;
#pragma unroll(ALIGNED ? 16 : 1)
    for (int pass = 0; pass < COUNT * CHUNKS; pass += THREADS) {
        u32 item = pass + threadIdx.x;
        if (COUNT * CHUNKS % THREADS && item >= COUNT * CHUNKS)
            break;
        int place = item / CHUNKS, column = item % CHUNKS * 8, row = INTERLEAVES ? interleaved(place) : place;
        u8 *target = shared_memory + to + place * (CHUNKS + 1) * 16 + column * 2;
        if (ALIGNED) {
            bool present = row < rows.count && column < SIZE;
            copy_chunk(shared_address(target), rows.first + (present ? row * rows.stride + column : 0), present);
        } else {
            UNROLL for (int i = 0; i < 8; i++) {
                bool present = row < rows.count && column + i < SIZE;
                ((u16 *)target)[i] = present ? rows.first[row * rows.stride + (column + i) * rows.element_stride] : 0;
            }
        }
    }
}

#define ROWS_OF(X, head_number, first, end)                                                                            \
    Rows {                                                                                                             \
        X + head.batch *X##_BATCH + (head_number)*X##_HEAD + (first)*X##_ROW, X##_ROW, X##_COLUMN,                     \
            (int)(end) - (first)                                                                                       \
    }

FUNCTION void copy_round(Env env, Head head, int first, int stage) {
    int shared_head = SHARING_div(head.head), to = STAGES_AT + stage * STAGE_BYTES;
    copy_rows<ROUND_KEYS, HEAD_SIZE, K_IS_ALIGNED, true>(to, ROWS_OF(K, shared_head, first, head.keys));
    copy_rows<ROUND_KEYS, VALUE_SIZE, V_IS_ALIGNED, true>(to + ROUND_KEYS * PITCH,
                                                          ROWS_OF(V, shared_head, first, head.keys));
}

FUNCTION void score_keys(f32 (&scores)[STRIPS][WARP_KEYS / 2], u32 queries, u32 keys) {
    int lane = threadIdx.x % 32;
    queries += lane % 16 * PITCH + lane / 16 * 16;
    keys += (lane / 16 * 8 + lane % 8) * PITCH + lane / 8 % 2 * 16;
    UNROLL for (int step = 0; step < DEPTH / 16; step++) {
        u32 a[STRIPS][4], b[4];
        UNROLL for (int s = 0; s < STRIPS; s++) load_matrices(a[s], queries + s * 16 * PITCH + step * 32);
        UNROLL for (int k = 0; k < WARP_KEYS / 16; k++) {
            load_matrices(b, keys + k * 16 * PITCH + step * 32);
            UNROLL for (int s = 0; s < STRIPS; s++) {
                multiply_add(&scores[s][k * 8], a[s], b[0], b[1]);
                multiply_add(&scores[s][k * 8 + 4], a[s], b[2], b[3]);
            }
        }
    }
}

FUNCTION void add_values(f32 (&results)[STRIPS][VALUE_DEPTH / 2], const f32 (&weights)[STRIPS][WARP_KEYS / 2],
                         u32 values) {
    int lane = threadIdx.x % 32;
    values += lane % 16 * VALUE_PITCH + lane / 16 * 16;
    UNROLL for (int k = 0; k < WARP_KEYS / 16; k++) {
        u32 a[STRIPS][4], b[4];
        UNROLL for (int s = 0; s < STRIPS; s++) narrow_weights(a[s], &weights[s][k * 8]);
        UNROLL for (int c = 0; c < VALUE_DEPTH / 16; c++) {
            load_matrices_transposed(b, values + k * 16 * VALUE_PITCH + c * 32);
            UNROLL for (int s = 0; s < STRIPS; s++) {
                multiply_add(&results[s][c * 8], a[s], b[0], b[1]);
                multiply_add(&results[s][c * 8 + 4], a[s], b[2], b[3]);
            }
        }
    }
}

KERNEL {
    BEGIN;
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, part = warp % SPLIT, row = warp / SPLIT * STRIPS * 16;
    /* Late queries first: they have the most keys when attention is causal. */
    int tile_start = (TILES - 1 - TILES_mod(blockIdx.x)) * TILE_QUERIES;
    int query = tile_start + row, last_query = query + STRIPS * 16 - 1;
    WAIT_FOR_INPUTS();
    Head head = find_head(env, TILES_div(blockIdx.x));
    int begin = first_key(head, tile_start) / 32 * 32, end = end_key(head, tile_start + TILE_QUERIES - 1);
    copy_rows<TILE_QUERIES, HEAD_SIZE, Q_IS_ALIGNED, false>(0, ROWS_OF(Q, head.head, tile_start, QUERIES));
    if (begin < end)
        copy_round(env, head, begin, 0);
    commit_copies();

    f32 results[STRIPS][VALUE_DEPTH / 2] = {};
    Softmax softmax[STRIPS];
    u32 base = shared_address(shared_memory);
#pragma unroll 1
    for (int first = begin, stage = 0; first < end; first += ROUND_KEYS, stage ^= 1) {
        int key = first + part * WARP_KEYS, own_query = query + lane / 4, own_key = key + lane % 4 * 8;
        Terms terms[STRIPS][RUNS];
        UNROLL for (int s = 0; s < STRIPS; s++) {
            UNROLL for (int r = 0; r < RUNS; r++) terms[s][r] =
                load_terms(env, head, own_query + s * 16, own_key + r * 32);
        }
        await_copies<0>();
        __syncthreads();
        if (first + ROUND_KEYS < end)
            copy_round(env, head, first + ROUND_KEYS, stage ^ 1);
        commit_copies();
        if (query >= QUERIES || key >= end_key(head, last_query) || key + WARP_KEYS <= first_key(head, query))
            continue;

        u32 keys = base + STAGES_AT + stage * STAGE_BYTES;
        f32 scores[STRIPS][WARP_KEYS / 2] = {};
        score_keys(scores, base + row * PITCH, keys + part * WARP_KEYS * PITCH);
        UNROLL for (int s = 0; s < STRIPS; s++) {
            UNROLL for (int r = 0; r < RUNS; r++) add_terms(&scores[s][r * 16], terms[s][r]);
        }
        if (key + WARP_KEYS > end_key(head, query) || key < first_key(head, last_query)) {
            UNROLL for (int s = 0; s < STRIPS; s++) {
                UNROLL for (int r = 0; r < RUNS; r++)
                    hide_keys(&scores[s][r * 16], head, own_query + s * 16, own_key + r * 32);
            }
        }
        UNROLL for (int s = 0; s < STRIPS; s++) {
            f32 shrink[2];
            softmax[s].absorb(scores[s], shrink);
            UNROLL for (int i = 0; i < VALUE_DEPTH / 2; i++) results[s][i] *= shrink[i / 2 % 2];
        }
        add_values(results, scores, keys + ROUND_KEYS * PITCH + part * WARP_KEYS * VALUE_PITCH);
    }

    await_copies<0>();
    __syncthreads();
    f32 *lines = (f32 *)shared_memory;
    UNROLL for (int s = 0; s < STRIPS; s++) {
        leave_results(lines + (part * TILE_QUERIES + row + s * 16) * LINE, results[s], softmax[s]);
    }
    __syncthreads();
    store_results(env, head, tile_start, lines);
}
