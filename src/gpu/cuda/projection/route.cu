/* Sorts the pairs of a token and an expert by expert, and cuts each expert's into tiles for many_rows.cu. One group
 * does it all. The order within an expert varies, but no result depends on it.
 *
 * Parameters:
 *   EXPERTS, EXPERT_OFFSET(i), EXPERT_COUNT  each pair's expert, and how many there are
 *   PAIRS, ORDER                             their number, and the pairs as sorted
 *   TILES, MOST_TILES, TILE_ROWS             each is an expert, its first place in ORDER, its rows or 0, and a spare */

#define expert_of(pair) (int)MIN((u64)EXPERTS[EXPERT_OFFSET(pair)], EXPERT_COUNT - 1)

KERNEL {
    BEGIN;
    SHARED int counts[EXPERT_COUNT], places[EXPERT_COUNT];
    for (int expert = THREAD; expert < EXPERT_COUNT; expert += THREADS)
        counts[expert] = 0;
    WAIT_FOR_INPUTS();
    for (index_t tile = THREAD; tile < MOST_TILES; tile += THREADS)
        ((int4 *)TILES)[tile] = {};
    __syncthreads();
    for (index_t pair = THREAD; pair < PAIRS; pair += THREADS)
        atomicAdd(&counts[expert_of(pair)], 1);
    __syncthreads();
    for (int expert = THREAD; expert < EXPERT_COUNT; expert += THREADS) {
        int first = 0, tile = 0;
        for (int earlier = 0; earlier < expert; earlier++) {
            first += counts[earlier];
            tile += CEIL_DIV((u32)counts[earlier], TILE_ROWS);
        }
        places[expert] = first;
        for (int done = 0; done < counts[expert]; done += TILE_ROWS)
            ((int4 *)TILES)[tile++] = {expert, first + done, MIN(counts[expert] - done, TILE_ROWS), 0};
    }
    __syncthreads();
    for (index_t pair = THREAD; pair < PAIRS; pair += THREADS)
        ORDER[atomicAdd(&places[expert_of(pair)], 1)] = pair;
}
