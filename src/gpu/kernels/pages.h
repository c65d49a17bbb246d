/* A step's tables (ops/decoder.h), and the KV cache's pages. Whatever the tables hold, no place is out of bounds.
 *
 * Parameters:
 *   POSITIONS, OWNERS, STARTS, PAGES    the tables, dense
 *   TOKENS, SEQUENCES, TABLE_WIDTH      their extents
 *   KEY_CACHE, VALUE_CACHE, PAGE_COUNT  the caches, dense
 *   CACHE_IS_FP8                        whether they hold E4M3, which meets the queries as f16
 *   PAGE_TOKENS                         in a page
 *   QUERY_HEADS, KEY_HEADS              counts of heads
 *   KEY_SIZE, VALUE_SIZE                features in a head */
#define WITHIN(x, end) (index_t) MIN((u32)(x), (u32)((end)-1))
#define position_of(token) WITHIN(POSITIONS[token], TABLE_WIDTH *PAGE_TOKENS)
#define owner_of(token) WITHIN(OWNERS[token], SEQUENCES)
#define start_of(sequence) WITHIN(STARTS[sequence], TOKENS + 1)

/* The row of a cache, to be multiplied by the size of a head. */
FUNCTION index_t cache_row(Env env, index_t sequence, index_t head, index_t position) {
    const index_t page =
        WITHIN(PAGES[sequence * TABLE_WIDTH + WITHIN(position / PAGE_TOKENS, TABLE_WIDTH)], PAGE_COUNT);
    return (page * KEY_HEADS + head) * PAGE_TOKENS + (u32)position % PAGE_TOKENS;
}

/* Some of one sequence's tokens; none if `count` is not positive. */
typedef struct {
    index_t sequence, first, count, keys;
    bool is_alone; /* the sequence has one token in this step */
} TokenTile;

/* Sequence s has the tiles from start / size + s on, so that TOKENS / size + SEQUENCES serve every step. */
FUNCTION TokenTile token_tile(Env env, index_t number, int size) {
    TokenTile tile = {0, 0, 0, 0, false};
    for (index_t high = SEQUENCES - 1; tile.sequence < high;) {
        const index_t middle = high - (high - tile.sequence) / 2;
        if (start_of(middle) / size + middle <= number)
            tile.sequence = middle;
        else
            high = middle - 1;
    }
    const index_t start = start_of(tile.sequence), end = start_of(tile.sequence + 1);
    tile.first = start + MAX(number - start / size - tile.sequence, 0) * size;
    tile.count = MIN(end - tile.first, size);
    tile.keys = tile.count > 0 ? position_of(tile.first + tile.count - 1) + 1 : 0;
    tile.is_alone = end - start == 1;
    return tile;
}
