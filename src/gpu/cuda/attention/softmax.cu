/* What the attention kernels share: which keys a query sees, and the running softmax over accumulators.
 *
 * Keys lie interleaved in shared memory, so that of each run of 32 a thread scores eight adjacent ones, for two queries
 * eight rows apart. `scores` holds runs of 16 values, as the tensor cores give them. Plain scores need no runs, so
 * their WARP_KEYS may be any multiple of 16, and those keys then lie in order.
 *
 * Follows: warp.cu, pages.h
 * Parameters:
 *   OUT                                             the result
 *   IS_PAGED, [SINKS]                               whether it is op_paged_attention, and its score for each head
 *   IS_RAGGED, [SPANS, SPAN_*]                      whether it is op_ragged_attention; its table, a row's stride there,
 *                                                   and where each field lies
 *   HEADS, [QUERIES, KEYS, TILES]                   extents, and a head's tiles of queries; HEADS and TILES divide
 *   DEPTH, VALUE_DEPTH, VALUE_SIZE                  the heads' padded sizes, and a value's true one
 *   TILE_QUERIES, WARP_KEYS, STRIPS, SPLIT, FEEDERS  the tile config, as attention.cu describes it
 *   SCALE, SCALE_IS_POSITIVE, SOFTCAP, HAS_SOFTCAP  of the scores
 *   CAUSAL, WINDOW                                  which keys a query sees; a WINDOW of 0 is none
 *   HAS_BIAS, [BIAS], BIAS_*                        added to the scores, or a mask if BIAS_IS_MASK; its strides,
 *                                                   and the batch items after which it repeats, or 0
 *   [SECOND]                                        added to the bias, and described as that is
 *   FILLS_HIDDEN, HIDDEN_SCORE, DROPS_HIDDEN        whether a hidden key has a finite score, which, and whether its
 *                                                   weight goes
 *   HAS_RELATIVE, [RELATIVE], RELATIVE_*            scores by distance: their strides, scale, offset and length
 *   HAS_LENGTHS, [LENGTHS, LENGTHS_STRIDE]          the keys of each sequence */

#define LOG2_E 1.44269504f
/* Whether scores stay unscaled until the exponential, where the scale costs nothing. */
#define PLAIN_SCORES (!HAS_BIAS && !HAS_RELATIVE && !HAS_SOFTCAP && SCALE_IS_POSITIVE)

#define RUNS (WARP_KEYS / 32)
#define KEYS_INTERLEAVE (WARP_KEYS % 32 == 0)
#define WORKERS (THREADS - FEEDERS)
#define ROUND_KEYS (SPLIT * WARP_KEYS)
#define PITCH (ELEMENT_BYTES * DEPTH + 16) /* an odd number of chunks, which spreads eight rows over all banks */

typedef f32 Scores[STRIPS][WARP_KEYS / 2];
typedef f32 Results[STRIPS][VALUE_DEPTH / 2];

struct Head {
    int batch, head;
    int keys, queries; /* that exist */
    int shift;         /* from a query's number to its position among the keys */
    int tile_start;    /* the group's first query */
    index_t first_row; /* of the result, that query 0 has */
    int first_biased;  /* the position in the bias of query 0, and of key 0 */
};

/* each_tile calls `visit(head)` for each of the group's tiles. Late queries go first: they have the most keys when
 * attention is causal. */
#if IS_PAGED
/* A sequence of one token has a tile's number too, and is another kernel's. There may be thousands, so a group has up
 * to 32 numbers, and each lane looks at one. */
template <typename Visit> FUNCTION void each_tile(Env env, Visit visit) {
    int step = HEADS_div(gridDim.x), first = HEADS_div(gridDim.x - 1 - blockIdx.x);
    int end = TOKENS / TILE_QUERIES + SEQUENCES, own = first + threadIdx.x % 32 * step;
    TokenTile tile = token_tile(env, MIN(own, end - 1), TILE_QUERIES);
    int has_work = !tile.is_alone && tile.count > 0;
    NO_UNROLL for (int number = first, lane = 0, done = 0; number < end; number += step, lane++) {
        if (!__shfl_sync(0xffffffffu, has_work, lane))
            continue;
        if (done++)
            __syncthreads();
        tile = token_tile(env, number, TILE_QUERIES);
        visit(Head{(int)tile.sequence, (int)HEADS_mod(blockIdx.x), (int)tile.keys, (int)tile.count,
                   (int)(tile.keys - tile.count), 0, tile.first});
    }
}
#else
FUNCTION Head head_of_tile(Env env, int tile) {
    int number = TILES_div(tile), batch = HEADS_div(number), head = HEADS_mod(number), keys = KEYS;
    int tile_start = (int)(TILES - 1 - TILES_mod(tile)) * TILE_QUERIES;
#if IS_RAGGED
    const i32 *span = SPANS + batch * SPAN_STRIDE;
    keys = span[SPAN_COUNT];
    return {batch, head, keys, keys, 0, tile_start, span[SPAN_START], span[SPAN_FIRST]};
#else
#if HAS_LENGTHS
    keys = checked_length(env, LENGTHS[batch * LENGTHS_STRIDE], keys);
#endif
    return {batch, head, keys, (int)QUERIES, keys - (int)QUERIES, tile_start, (index_t)batch * QUERIES};
#endif
}

template <typename Visit> FUNCTION void each_tile(Env env, Visit visit) {
    Head head = head_of_tile(env, blockIdx.x);
    if (!IS_RAGGED || head.tile_start < head.queries)
        visit(head);
}
#endif

FUNCTION int first_key(Head head, int query) {
    return WINDOW ? MAX(query + head.shift - WINDOW + 1, 0) : 0;
}

FUNCTION int end_key(Head head, int query) {
    return CAUSAL ? MIN(query + head.shift + 1, head.keys) : head.keys;
}

/* The keys that a tile's rounds cover. */
FUNCTION int rounds_begin(Head head) {
    return first_key(head, head.tile_start) / 32 * 32;
}

FUNCTION int rounds_end(Head head) {
    return end_key(head, head.tile_start + TILE_QUERIES - 1);
}

#if HAS_BIAS
struct __align__(8 * sizeof(BIAS_type)) EightBiases {
    BIAS_type at[8];
};

struct Bias {
    const BIAS_type *first;
    index_t period, batch, head, row, column;
};

#define BIAS_OF(X) (Bias{X, X##_PERIOD, X##_BATCH, X##_HEAD, X##_ROW, X##_COLUMN})

FUNCTION EightBiases load_biases(Env env, Bias bias, Head head, int query, int key) {
    query += head.first_biased;
    key += head.first_biased;
    u32 item = bias.period ? (u32)head.batch % (u32)MAX(bias.period, 1) : head.batch;
    const BIAS_type *row = bias.first + (index_t)item * bias.batch + head.head * bias.head + query * bias.row;
    bool aligned =
        ((u32)(u64)bias.first / sizeof(BIAS_type) | bias.batch | bias.head | bias.row | KEYS | head.first_biased) % 8 ==
        0;
    if (bias.column == 1 && aligned)
        return *(const EightBiases *)(row + MIN(key, KEYS - 8));
    EightBiases biases;
    UNROLL for (int i = 0; i < 8; i++) biases.at[i] = row[MIN(key + i, KEYS - 1) * bias.column];
    return biases;
}

/* Rounded as the model's own sum would be, where a mask swallows the other term. */
FUNCTION EightBiases add_biases(EightBiases biases, const EightBiases &others) {
    if (sizeof(BIAS_type) == 2 && !IS_BF16) {
        u32 *pairs = (u32 *)&biases;
        EACH(i, 4)
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(pairs[i]) : "r"(0x3c003c00), "r"(((const u32 *)&others)[i]));
    } else {
        EACH(i, 8)
        biases.at[i] = BIAS_narrow(BIAS_widen(biases.at[i]) + BIAS_widen(others.at[i]));
    }
    return biases;
}
#endif

/* What is added to one run's scores, loaded ahead of them. */
struct Terms {
#if HAS_BIAS
    EightBiases biases[2];
#endif
#ifdef SECOND
    EightBiases second[2];
#endif
#if HAS_RELATIVE
    RELATIVE_type relative[2][8];
#endif
};

/* `query` and `key` are the thread's first. */
FUNCTION Terms load_terms(Env env, Head head, int query, int key) {
    Terms terms;
    UNROLL for (int half = 0; half < 2; half++) {
        int row = MIN(query + half * 8, head.queries - 1);
#if HAS_BIAS
        terms.biases[half] = load_biases(env, BIAS_OF(BIAS), head, row, key);
#endif
#ifdef SECOND
        terms.second[half] = load_biases(env, BIAS_OF(SECOND), head, row, key);
#endif
#if HAS_RELATIVE
        index_t start = head.batch * RELATIVE_BATCH + head.head * RELATIVE_HEAD + row * RELATIVE_ROW;
        UNROLL for (int i = 0; i < 8; i++) {
            index_t at = RELATIVE_OFFSET + key + i - row;
            terms.relative[half][i] = at >= 0 && at < RELATIVE_LENGTH ? RELATIVE[start + at * RELATIVE_COLUMN] : 0;
        }
#endif
    }
    return terms;
}

FUNCTION f32 &score_at(f32 *run, int half, int i) {
    return run[i / 2 * 4 + half * 2 + i % 2];
}

FUNCTION void add_terms(f32 *run, const Terms &terms) {
#if !PLAIN_SCORES
    UNROLL for (int half = 0; half < 2; half++) {
#ifdef SECOND
        const EightBiases biases = add_biases(terms.biases[half], terms.second[half]);
#elif HAS_BIAS
        const EightBiases biases = terms.biases[half];
#endif
        UNROLL for (int i = 0; i < 8; i++) {
            f32 score = score_at(run, half, i) * SCALE;
#if HAS_SOFTCAP
            score = SOFTCAP * tanh(score * (1 / SOFTCAP));
#endif
#if HAS_RELATIVE
            score += RELATIVE_SCALE * RELATIVE_widen(terms.relative[half][i]);
#endif
#if HAS_BIAS && BIAS_IS_MASK
            score = biases.at[i] ? score : FILLS_HIDDEN ? HIDDEN_SCORE : -F32_INFINITY;
#elif HAS_BIAS
            score += BIAS_widen(biases.at[i]);
            score = FILLS_HIDDEN && score == -F32_INFINITY ? HIDDEN_SCORE : score;
#endif
            score_at(run, half, i) = score;
        }
    }
#endif
}

FUNCTION void hide_keys(f32 (&scores)[WARP_KEYS / 2], Head head, int query, int key) {
    UNROLL for (int half = 0; half < 2; half++) {
        int first = first_key(head, query + half * 8) - key, end = end_key(head, query + half * 8) - key;
        UNROLL for (int i = 0; i < WARP_KEYS / 4; i++) {
            int own = KEYS_INTERLEAVE ? i / 8 * 32 + i % 8 : i / 2 * 8 + i % 2;
            if (own >= end || (WINDOW && own < first))
                score_at(scores, half, i) = -F32_INFINITY;
        }
    }
}

FUNCTION f32 weight_of(f32 difference) {
    return quick_exp2(difference * (PLAIN_SCORES ? SCALE * LOG2_E : LOG2_E));
}

/* A peak that can be subtracted: a row that has seen no key yet has weights of zero, not NaN. */
FUNCTION f32 usable_peak(f32 peak) {
    return peak == -F32_INFINITY ? 0 : peak;
}

FUNCTION f32 quad_max(f32 x) {
    x = fmaxf(x, __shfl_xor_sync(0xffffffffu, x, 1));
    return fmaxf(x, __shfl_xor_sync(0xffffffffu, x, 2));
}

FUNCTION f32 quad_sum(f32 x) {
    x += __shfl_xor_sync(0xffffffffu, x, 1);
    return x + __shfl_xor_sync(0xffffffffu, x, 2);
}

/* For a thread's two queries. A total covers only the thread's own keys. */
struct Softmax {
    f32 peaks[2] = {-F32_INFINITY, -F32_INFINITY}, totals[2] = {0, 0};

    /* Turns scores into weights, and gives the factors by which the earlier weights have shrunk. */
    template <int COUNT> __device__ __forceinline__ void absorb(f32 (&scores)[COUNT], f32 (&shrink)[2]) {
        UNROLL for (int half = 0; half < 2; half++) {
            f32 even = peaks[half], odd = even;
            UNROLL for (int i = half * 2; i < COUNT; i += 4) even = fmaxf(even, scores[i]),
                                                             odd = fmaxf(odd, scores[i + 1]);
            f32 peak = quad_max(fmaxf(even, odd)), base = usable_peak(peak), sums[2] = {0, 0};
            shrink[half] = weight_of(peaks[half] - base);
            peaks[half] = peak;
            UNROLL for (int i = 0; i < COUNT / 2; i++) {
                f32 &score = scores[i / 2 * 4 + half * 2 + i % 2];
                bool is_dropped = HAS_BIAS && DROPS_HIDDEN && score == HIDDEN_SCORE;
                /* A mask's huge finite values must be subtracted before anything multiplies them. */
                score = PLAIN_SCORES ? quick_exp2(fmaf(score, SCALE * LOG2_E, -base * (SCALE * LOG2_E)))
                                     : weight_of(score - base);
                sums[i % 2] += score;
                score = is_dropped ? 0 : score;
            }
            totals[half] = totals[half] * shrink[half] + (sums[0] + sums[1]);
        }
    }
};

/* The weights of 16 keys, as the first operand of the product with the values. */
FUNCTION void narrow_weights(u32 (&to)[4], const f32 *weights) {
    UNROLL for (int i = 0; i < 4; i++) to[i] = narrow_pair(weights[2 * i], weights[2 * i + 1]);
}

/* Each of SPLIT parts of a group leaves, for each query, a line of unnormalised results, its peak and its total. */
#define LINE (VALUE_DEPTH + 8)

FUNCTION void leave_results(f32 *lines, const f32 (&results)[VALUE_DEPTH / 2], const Softmax &softmax) {
    int lane = threadIdx.x % 32;
    UNROLL for (int half = 0; half < 2; half++) {
        f32 *line = lines + (half * 8 + lane / 4) * LINE, total = quad_sum(softmax.totals[half]);
        UNROLL for (int i = 0; i < VALUE_DEPTH / 8; i++) {
            *(float2 *)(line + i * 8 + lane % 4 * 2) = {results[i * 4 + half * 2], results[i * 4 + half * 2 + 1]};
        }
        if (lane % 4 == 0)
            *(float2 *)(line + VALUE_DEPTH) = {softmax.peaks[half], total};
    }
}

FUNCTION void merge_parts(Env env, Head head, f32 (&merged)[8], const f32 *line, int column) {
#ifdef SINKS
    const f32 sink = SINKS_get(head.head) * (PLAIN_SCORES ? 1 / SCALE : 1);
#define HAS_SINK 1
#else
    const f32 sink = -F32_INFINITY;
#define HAS_SINK 0
#endif
    f32 peak = sink;
    UNROLL for (int part = 0; part < SPLIT; part++) peak = fmaxf(peak, line[part * TILE_QUERIES * LINE + VALUE_DEPTH]);
    f32 total = HAS_SINK ? weight_of(sink - usable_peak(peak)) : 0;
    UNROLL for (int part = 0; part < SPLIT; part++, line += TILE_QUERIES * LINE) {
        f32 weight = SPLIT > 1 || HAS_SINK ? weight_of(line[VALUE_DEPTH] - usable_peak(peak)) : 1;
        float4 low = *(const float4 *)(line + column), high = *(const float4 *)(line + column + 4);
        f32 values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        UNROLL for (int i = 0; i < 8; i++) merged[i] = part ? merged[i] + weight * values[i] : weight * values[i];
        total += weight * line[VALUE_DEPTH + 1];
    }
    f32 factor = total == 0 ? 0 : quick_divide(1, total);
    UNROLL for (int i = 0; i < 8; i++) merged[i] *= factor;
}

FUNCTION void store_results(Env env, Head head, int first_query, const f32 *lines) {
    constexpr int CHUNKS = CEIL_DIV(VALUE_SIZE, 8);
#pragma unroll 2
    for (u32 item = threadIdx.x; item < TILE_QUERIES * CHUNKS; item += WORKERS) {
        int row = item / CHUNKS, column = item % CHUNKS * 8;
        if (first_query + row >= head.queries)
            break;
        f32 merged[8];
        merge_parts(env, head, merged, lines + row * LINE, column);
        OUT_type *to = OUT + ((head.first_row + first_query + row) * HEADS + head.head) * VALUE_SIZE + column;
#if VALUE_SIZE % 8 == 0
        struct __align__(16) {
            OUT_type at[8];
        }
        eight;
        UNROLL for (int i = 0; i < 8; i++) eight.at[i] = OUT_narrow(merged[i]);
        *(decltype(eight) *)to = eight;
#else
        UNROLL for (int i = 0; i < 8; i++) {
            if (column + i < VALUE_SIZE)
                to[i] = OUT_narrow(merged[i]);
        }
#endif
    }
}
