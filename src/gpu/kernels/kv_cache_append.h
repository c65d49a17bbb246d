/* Rotates the queries, and appends keys and values to the KV cache. A thread takes one feature of one query head, and
 * that of the key and the value with its number, if there are any.
 *
 * Follows: kv_cache_entries.h
 * Parameters:
 *   ROTATED                   the rotated queries, dense
 *   QUERIES, HEADS, FEATURES  divisors: new tokens in a sequence, query heads, and the larger head size
 *   COUNT                     threads with work */
KERNEL {
    BEGIN;
    const index_t item = GROUP * THREADS + THREAD, line = FEATURES_div(item), feature = FEATURES_mod(item);
    const index_t head = HEADS_mod(line), query = QUERIES_mod(HEADS_div(line)), batch = QUERIES_div(HEADS_div(line));
    WAIT_FOR_INPUTS();
    if (item >= COUNT)
        return;
    if (feature < KEY_SIZE)
        ROTATED_set(line * KEY_SIZE + feature, query_feature(batch, query, head, feature));
    if (head >= KEY_HEADS)
        return;
    const index_t position = MAX(LENGTHS[batch * LENGTH_PITCH], 0) - QUERIES + query;
    if (position < 0 || position >= CAPACITY)
        return;
    if (feature < KEY_SIZE)
        KEY_CACHE_set(KEY_CACHE_at(batch, position, head, feature), key_feature(batch, query, head, feature));
    if (feature < VALUE_SIZE)
        VALUE_CACHE_set(VALUE_CACHE_at(batch, position, head, feature), value_feature(batch, query, head, feature));
}
