/* Attention for a few queries, as when decoding. A group takes one query and one of PARTS runs of its keys. Each thread
 * scores a key, and then ACROSS threads share each key's values. With several parts, a group leaves its sums, its peak
 * and its total in PARTIAL, for attention_merge.h.
 *
 * Follows: attention.h, team.h
 * Parameters:
 *   [Y], [PARTIAL]          the result, or with several parts their sums
 *   QUERIES, PARTS, ACROSS  in one head (a divisor); as above */
#define SLICES (THREADS / ACROSS)
#define SHARERS 8
#define add(x, y) ((x) + (y))

DEFINE_TEAM_FOLD(group_peak, f32, fmax, THREADS)
DEFINE_TEAM_FOLD(group_total, f32, add, THREADS)

/* The query's product with key `first + THREAD`. So that neighbours read adjacent memory, SHARERS threads each take a
 * part of the depth of all their keys, and exchange the sums through `parts`. */
FUNCTION f32 key_product(Env env, Head head, Q_Line query, index_t first, index_t end, LOCAL f32 *parts) {
    const int member = THREAD % SHARERS, team = THREAD - member;
    f32 sums[SHARERS];
    EACH(n, SHARERS)
        sums[n] = 0;
    for (index_t depth = member * K_WIDTH; depth < DEPTH; depth += SHARERS * K_WIDTH) {
        f32 left[K_WIDTH];
        EACH(i, K_WIDTH / Q_WIDTH)
            Q_decode(query, Q_fetch(env, query, depth + i * Q_WIDTH, true), left + i * Q_WIDTH);
        EACH(n, SHARERS) {
            const K_Line line = K_line(env, head.key_number, first + team + n);
            f32 right[K_WIDTH];
            K_decode(line, K_fetch(env, line, depth, first + team + n < end), right);
            EACH(i, K_WIDTH)
                sums[n] += left[i] * right[i];
        }
    }
    EACH(n, SHARERS)
        parts[(team + n) * (SHARERS + 1) + member] = sums[n];
    BARRIER();
    f32 product = 0;
    EACH(n, SHARERS)
        product += parts[THREAD * (SHARERS + 1) + n];
    return product;
}

KERNEL {
    BEGIN;
    SHARED f32 weights[THREADS * V_WIDTH];
    SHARED f32 parts[THREADS * (SHARERS + 1)];
    SHARED f32 slots[TEAM_SLOTS];
    const index_t part = GROUP % PARTS, query = QUERIES_mod(GROUP / PARTS);
    const int feature = THREAD % ACROSS * V_WIDTH, slice = THREAD / ACROSS;
    f32 sums[V_WIDTH];
    EACH(i, V_WIDTH)
        sums[i] = 0;
    WAIT_FOR_INPUTS();

    const Head head = head_of(env, QUERIES_div(GROUP / PARTS));
    f32 peak = first_peak(head), total = part == 0 && THREAD == 0 ? FIRST_TOTAL : 0;
    const Q_Line q = Q_line(env, head.number, head.first_line + query);
    const V_Line v = V_line(env, head.key_number, feature);
    const index_t end = end_key(env, head, query);
    for (index_t key = first_key(env, head, query) + part * THREADS; key < end; key += PARTS * THREADS) {
        const f32 product = key_product(env, head, q, key, end, parts);
        const f32 score = score_of(env, head, query, key + THREAD, product);
        const f32 highest = group_peak(env, slots, fmax(score, peak));
        const f32 fade = weight_of(peak, highest), weight = weight_of(score, highest);
        peak = highest;
        total = total * fade + weight;
        weights[THREAD] = kept_weight(score, weight);
        BARRIER();
        EACH(i, V_WIDTH)
            sums[i] *= fade;
        UNROLL_BY_8 for (int at = slice; at < THREADS; at += SLICES) {
            f32 values[V_WIDTH];
            V_decode(v, V_fetch(env, v, key + at, key + at < end), values);
            EACH(i, V_WIDTH)
                sums[i] += weights[at] * values[i];
        }
        BARRIER();
    }

    EACH(i, V_WIDTH)
        weights[THREAD * V_WIDTH + i] = sums[i];
    total = group_total(env, slots, total);
    if (THREAD < V_LINES) {
        f32 sum = 0;
        UNROLL_BY_8 for (int i = 0; i < SLICES; i++) sum += weights[i * (ACROSS * V_WIDTH) + THREAD];
        const index_t row = result_row(env, head, query);
#if PARTS > 1
        GLOBAL f32 *partial = PARTIAL + (row * PARTS + part) * (V_LINES + 2);
        partial[THREAD] = sum;
        if (THREAD == 0) {
            partial[V_LINES] = peak;
            partial[V_LINES + 1] = total;
        }
#else
        Y_set(row * Y_PITCH + FIRST_FEATURE + THREAD, normalised(sum, total));
#endif
    }
    REJOIN();
}
