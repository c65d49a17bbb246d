/* What attention.h gives the attention kernels, over a paged KV cache. A head's number counts tiles of queries and
 * then heads; a tile is one token unless TILED. The batches of K and V count sequences and then key heads.
 *
 * Follows: pages.h, factor.h
 * Parameters:
 *   Q*, K*, V*                  the three factors, but for where K and V lie
 *   TILED, TILE_SIDE            as above; tokens in a tile
 *   FIRST_FEATURE               of the values that this launch gives
 *   SCALE, [SOFTCAP], WINDOW    as in attention.h
 *   [SINKS]                     dense */
#define DEPTH KEY_SIZE
#define Y_PITCH VALUE_SIZE

typedef index_t K_Place;

FUNCTION K_Place K_place(Env env, index_t batch, index_t key) {
    return cache_row(env, batch / KEY_HEADS, batch % KEY_HEADS, key) * KEY_SIZE;
}

FUNCTION bool K_locate(Env env, K_Place place, index_t k, PRIVATE index_t *offset) {
    *offset = place + k;
    return true;
}

typedef struct {
    index_t batch, feature;
} V_Place;

FUNCTION V_Place V_place(Env env, index_t batch, index_t feature) {
    const V_Place place = {batch, FIRST_FEATURE + feature};
    return place;
}

FUNCTION bool V_locate(Env env, V_Place place, index_t key, PRIVATE index_t *offset) {
    *offset = cache_row(env, place.batch / KEY_HEADS, place.batch % KEY_HEADS, key) * VALUE_SIZE + place.feature;
    return true;
}

DEFINE_FACTOR(K)
DEFINE_FACTOR(V)

typedef struct {
    index_t number, key_number; /* the batches of Q, and of K and V */
    index_t first_line;         /* of Q */
    index_t queries, keys;
} Head;

FUNCTION Head head_of(Env env, index_t number) {
    const index_t token = number / QUERY_HEADS;
#if TILED
    const TokenTile tile = token_tile(env, token, TILE_SIDE);
#else
    const TokenTile tile = {owner_of(token), token, 1, position_of(token) + 1, true};
#endif
    const index_t own = number % QUERY_HEADS;
    const Head head = {own, tile.sequence * KEY_HEADS + own / (QUERY_HEADS / KEY_HEADS), tile.first, tile.count,
                       tile.keys};
    return head;
}

FUNCTION index_t result_row(Env env, Head head, index_t query) {
    return (head.first_line + query) * QUERY_HEADS + head.number;
}
