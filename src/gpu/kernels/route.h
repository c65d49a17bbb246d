/* op_route in one launch. A group takes a token, and each thread finds an expert's rank by counting those ahead of it.
 *
 * Parameters:
 *   SCORES, SCORE_ROW(t), SCORE_PITCH  the router's
 *   SHARES, EXPERTS                    the dense results
 *   EXPERT_COUNT, CHOSEN               in all, and for a token
 *   RENORMALISES                       whether the shares of the chosen add up to 1 */

/* In the order of the scores, with NaN first, as op_top_k has it. */
FUNCTION u32 key_of(f32 score) {
    return score != score ? ~0u : score < 0 ? ~f32_bits(score) : f32_bits(score) | 0x80000000u;
}

KERNEL {
    BEGIN;
    SHARED u32 keys[EXPERT_COUNT];
    SHARED f32 best[CHOSEN];
    const index_t row = SCORE_ROW(GROUP);
    WAIT_FOR_INPUTS();
    for (int expert = THREAD; expert < EXPERT_COUNT; expert += THREADS)
        keys[expert] = key_of(SCORES_get(row + expert * SCORE_PITCH));
    BARRIER();
    for (int expert = THREAD; expert < EXPERT_COUNT; expert += THREADS) {
        const u32 own = keys[expert];
        const f32 score = SCORES_get(row + expert * SCORE_PITCH);
        int rank = 0;
        UNROLL_BY_8 for (int other = 0; other < EXPERT_COUNT; other++) rank +=
            (keys[other] > own) | ((keys[other] == own) & (other < expert));
        if (rank < CHOSEN) {
            best[rank] = score;
            EXPERTS[GROUP * CHOSEN + rank] = expert;
        }
    }
    BARRIER();
    if (THREAD < CHOSEN) {
        f32 total = 0;
        UNROLL_BY_8 for (int i = 0; i < (RENORMALISES ? CHOSEN : EXPERT_COUNT); i++) total +=
            exp((RENORMALISES ? best[i % CHOSEN] : SCORES_get(row + i * SCORE_PITCH)) - best[0]);
        SHARES_set(GROUP * CHOSEN + THREAD, exp(best[THREAD] - best[0]) / total);
    }
    REJOIN();
}
