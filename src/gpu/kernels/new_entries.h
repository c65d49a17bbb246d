/* A step's queries and new keys through their norms and their rotation. Each operand NAME with heads has
 * NAME_at(token, head, feature), an offset.
 *
 * Follows: pages.h
 * Parameters:
 *   QUERY, [NEW_KEY, NEW_VALUE]      this step's projections
 *   [QUERY_GAINS, KEY_GAINS], EPSILON  of their norms, dense
 *   [COSINE, SINE], TURNED_SIZE      the angles, dense, and how many features turn
 *   INTERLEAVED                      whether adjacent features pair up, and not the two halves
 *   LARGEST_ENTRY                    that the queries' type holds, when they are ready */
#define HEAD_OFFSET(STRIDE, t, h, f) ((t)*STRIDE##0 + (h)*STRIDE##1 + (f)*STRIDE##2)
#define LEADS_PAIR(f) (INTERLEAVED ? (f) % 2 == 0 : (f) < TURNED_SIZE / 2)

#ifdef QUERY_GAINS
#define QUERY_gain(f) QUERY_GAINS_get(f)
#define QUERY_IS_NORMED 1
#else
#define QUERY_gain(f) 1
#define QUERY_IS_NORMED 0
#endif
#ifdef KEY_GAINS
#define NEW_KEY_gain(f) KEY_GAINS_get(f)
#define NEW_KEY_IS_NORMED 1
#else
#define NEW_KEY_gain(f) 1
#define NEW_KEY_IS_NORMED 0
#endif

/* A feature of X, QUERY_ or NEW_KEY_, but for its norm's factor, which commutes with the rotation. */
#define GAINED(X, t, h, f) (X##get(X##at(t, h, f)) * X##gain(f))
#ifdef COSINE
#define PARTNER(f) ((f) + (LEADS_PAIR(f) ? 1 : -1) * (INTERLEAVED ? 1 : TURNED_SIZE / 2))
#define TURNED(X, t, h, f)                                                                                             \
    (TURNED_SIZE < KEY_SIZE && (f) >= TURNED_SIZE                                                                      \
         ? GAINED(X, t, h, f)                                                                                          \
         : GAINED(X, t, h, f) * COSINE_get((t)*TURNED_SIZE + (f)) +                                                    \
               GAINED(X, t, h, PARTNER(f)) * SINE_get((t)*TURNED_SIZE + (f)) * (LEADS_PAIR(f) ? -1 : 1))
#else
#define TURNED GAINED
#endif

#define norm_factor(squares) rsqrt((squares) * (1.0f / KEY_SIZE) + EPSILON)

/* NaN stays. */
FUNCTION f32 storable(f32 x) {
    return x > LARGEST_ENTRY ? LARGEST_ENTRY : x < -LARGEST_ENTRY ? -LARGEST_ENTRY : x;
}
