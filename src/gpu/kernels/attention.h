/* What the attention kernels share: which keys a query sees, and its scores. The lines of Q and K are positions, and
 * those of V are features.
 *
 * Follows: attention_heads.h, attention_pages.h
 * Parameters:
 *   SCALE, [SOFTCAP]                               of the scores
 *   CAUSAL, WINDOW                                 which keys a query sees; a WINDOW of 0 is none
 *   [BIAS, BIAS_ROW(i), BIAS_PITCH, BIAS_IS_MASK]  added to the scores, or a mask of them
 *   [HIDDEN_SCORE, DROPS_HIDDEN]                   the finite score of a hidden key, and whether its weight goes
 *   [RELATIVE, RELATIVE_ROW(i), RELATIVE_PITCH]    scores by distance
 *   [RELATIVE_SCALE, RELATIVE_OFFSET, DISTANCES]   their factor, the place of distance 0, and their number */
#define HIDDEN (-F32_INFINITY)

/* A softmax begins with its sink, which has a weight of 1 at that peak. */
#ifdef SINKS
#define first_peak(head) SINKS_get((head).number)
#define FIRST_TOTAL 1
#else
#define first_peak(head) HIDDEN
#define FIRST_TOTAL 0
#endif

FUNCTION index_t end_key(Env env, Head head, index_t query) {
    return CAUSAL ? MAX(MIN(query + 1 - head.queries, 0) + head.keys, 0) : head.keys;
}

FUNCTION index_t first_key(Env env, Head head, index_t query) {
    return WINDOW ? MAX(end_key(env, head, query) - WINDOW, 0) : 0;
}

FUNCTION f32 score_of(Env env, Head head, index_t query, index_t key, f32 product) {
    const bool visible = query < head.queries && key >= first_key(env, head, query) && key < end_key(env, head, query);
    const index_t row = head.number * Q_LINES + query;
#ifdef SOFTCAP
    f32 score = SOFTCAP * tanh(product * (SCALE / SOFTCAP));
#else
    f32 score = product * SCALE;
#endif
#ifdef RELATIVE
    const index_t column = RELATIVE_OFFSET + key - query;
    if (visible && (size_index_t)column < (size_index_t)DISTANCES)
        score += RELATIVE_SCALE * RELATIVE_get(RELATIVE_ROW(row) + column * RELATIVE_PITCH);
#endif
#ifdef BIAS
    const BIAS_value bias = visible ? BIAS_get(BIAS_ROW(row) + key * BIAS_PITCH) : 0;
    score = !BIAS_IS_MASK ? score + bias : bias != 0 ? score : HIDDEN;
#endif
#ifdef HIDDEN_SCORE
    score = score == HIDDEN ? HIDDEN_SCORE : score;
#endif
    return visible ? score : HIDDEN;
}

/* exp(score - peak), where a row with nothing visible so far has no weight. */
FUNCTION f32 weight_of(f32 score, f32 peak) {
    return quick_exp(score - (peak == HIDDEN ? 0 : peak));
}

/* What the value is multiplied by, once the weight has gone into the total. */
FUNCTION f32 kept_weight(f32 score, f32 weight) {
#ifdef HIDDEN_SCORE
    return DROPS_HIDDEN && score == HIDDEN_SCORE ? 0 : weight;
#else
    return weight;
#endif
}

FUNCTION f32 normalised(f32 sum, f32 total) {
    return total == 0 ? 0 : sum / total;
}
