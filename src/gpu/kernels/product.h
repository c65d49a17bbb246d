/* Where the sums of a product go. When the depth is cut into PARTS of SPAN, they wait in PARTIAL for product_total.h.
 */

/* WIDTH adjacent sums, which may lie outside the result. */
FUNCTION void deliver(Env env, index_t part, index_t batch, index_t row, index_t column, PRIVATE const sum_t *sums) {
    if (row >= A_LINES || column >= B_LINES)
        return;
    row += BATCH_IN_COLUMNS ? 0 : batch * A_LINES;
    column += BATCH_IN_COLUMNS ? batch * B_LINES : 0;
#if PARTS > 1
    PARTIAL_store(part * RESULT_COUNT + row * RESULT_COLUMNS + column, sums);
#else
    anchor_t results[WIDTH];
    EACH(i, WIDTH)
        results[i] = (anchor_t)sums[i];
    finish(env, row, column, results);
#endif
}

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
