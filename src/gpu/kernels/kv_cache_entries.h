/* One feature of a query or a new key after its rotary embedding, and of a new value. Each operand NAME with heads has
 * NAME_at(batch, position, head, feature), an offset.
 *
 * Parameters:
 *   QUERY, NEW_KEY, NEW_VALUE  this step's projections
 *   KEY_CACHE, VALUE_CACHE     the KV cache, of CAPACITY positions
 *   [COSINE, SINE]             the rotary embedding's tables
 *   INTERLEAVED                whether it pairs adjacent features, and not the two halves of a head
 *   LENGTHS, LENGTH_PITCH      each sequence's length with this step's tokens, and the stride between sequences
 *   CAPACITY                   positions in the cache
 *   QUERY_HEADS, KEY_HEADS     counts of heads
 *   KEY_SIZE, VALUE_SIZE       features in a head */
#define HEAD_OFFSET(STRIDE, b, p, h, f) ((b)*STRIDE##0 + (p)*STRIDE##1 + (h)*STRIDE##2 + (f)*STRIDE##3)

#ifdef COSINE
#define LEADS_PAIR(f) (INTERLEAVED ? (f) % 2 == 0 : (f) < KEY_SIZE / 2)
#define PARTNER(f) ((f) + (LEADS_PAIR(f) ? 1 : -1) * (INTERLEAVED ? 1 : KEY_SIZE / 2))
#define TURNED(X, b, p, h, f)                                                                                          \
    (X##_get(X##_at(b, p, h, f)) * COSINE_get(COSINE_at(b, p, 0, f)) +                                                 \
     X##_get(X##_at(b, p, h, PARTNER(f))) * SINE_get(SINE_at(b, p, 0, f)) * (LEADS_PAIR(f) ? -1 : 1))
#else
#define TURNED(X, b, p, h, f) X##_get(X##_at(b, p, h, f))
#endif

#define query_feature(b, p, h, f) TURNED(QUERY, b, p, h, f)
#define key_feature(b, p, h, f) TURNED(NEW_KEY, b, p, h, f)
#define value_feature(b, p, h, f) NEW_VALUE_get(NEW_VALUE_at(b, p, h, f))
