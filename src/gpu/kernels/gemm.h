/* Where the sums of a product go. When the depth is cut into PARTS of SPAN, they wait in PARTIAL for gemm_total.h.
 *
 * Follows: factor.h, epilogue.h
 * Parameters:
 *   A*, B*                                          the two factors
 *   DEPTH, PARTS, SPAN                              as above
 *   TILE_ROWS, TILE_COLUMNS, OWN_ROWS, OWN_COLUMNS  the sums of a group, and those of a thread
 *   TILES_DOWN, TILES_ACROSS                        of one product (divisors)
 *   BATCH_IN_COLUMNS                                whether the batches lie side by side in the result, as a
 *                                                   convolution's groups do
 *   [PARTIAL, RESULT_COUNT, RESULT_COLUMNS]         for split-K: the parts' sums, and the result's elements and
 *                                                   columns */

/* A group's share of the product. */
typedef struct {
    index_t part, batch, row, column, start, end;
} Share;

FUNCTION Share share_of(Env env) {
    const index_t strip = TILES_ACROSS_div(GROUP), matrix = TILES_DOWN_div(strip);
    Share share;
    share.column = TILES_ACROSS_mod(GROUP) * TILE_COLUMNS;
    share.row = TILES_DOWN_mod(strip) * TILE_ROWS;
    share.part = matrix % PARTS;
    share.batch = matrix / PARTS;
    share.start = share.part * SPAN;
    share.end = PARTS > 1 ? MIN(share.start + SPAN, DEPTH) : DEPTH;
    return share;
}

/* Where WIDTH adjacent sums go, with what their epilogue reads already on its way. */
typedef struct {
    index_t row, column;
    bool inside;
#if PARTS == 1
    Epilogue fetched;
#endif
} Target;

/* By row and column in the group's tile, which may overhang the result. */
FUNCTION Target target_of(Env env, Share share, int row, int column) {
    Target target;
    target.inside = share.row + row < A_LINES && share.column + column < B_LINES;
    target.row = MIN(share.row + row, A_LINES - 1) + (BATCH_IN_COLUMNS ? 0 : share.batch * A_LINES);
    target.column = MIN(share.column + column, B_LINES - WIDTH) + (BATCH_IN_COLUMNS ? share.batch * B_LINES : 0);
#if PARTS == 1
    target.fetched = fetch_epilogue(env, target.row, target.column);
#endif
    return target;
}

FUNCTION void deliver(Env env, Share share, Target target, PRIVATE const sum_t *sums) {
    if (!target.inside)
        return;
#if PARTS > 1
    PARTIAL_store(share.part * RESULT_COUNT + target.row * RESULT_COLUMNS + target.column, sums);
#else
    anchor_t results[WIDTH];
    EACH(i, WIDTH)
        results[i] = (anchor_t)sums[i];
    finish_fetched(env, target.fetched, target.row, target.column, results);
#endif
}
