/* Where the heads of op_attention lie. Q, K and V are factors whose batches are heads.
 *
 * Follows: factor.h, status.h
 * Parameters:
 *   Q*, K*, V*               the three factors
 *   DEPTH, HEADS, HEADS_PER_KEY  of a query; the last two are divisors
 *   [LENGTHS, LENGTH_PITCH]  the keys of each sequence */
#define Y_PITCH V_LINES
#define FIRST_FEATURE 0

typedef struct {
    index_t number, key_number; /* among the query heads, and the key heads, of all batch items */
    index_t first_line;         /* of Q */
    index_t queries, keys;
} Head;

FUNCTION Head head_of(Env env, index_t number) {
    Head head = {number, HEADS_PER_KEY_div(number), 0, Q_LINES, K_LINES};
#ifdef LENGTHS
    head.keys = checked_length(env, LENGTHS[HEADS_div(number) * LENGTH_PITCH], head.keys);
#endif
    return head;
}

FUNCTION index_t result_row(Env env, Head head, index_t query) {
    return (HEADS_div(head.number) * Q_LINES + query) * HEADS + HEADS_mod(head.number);
}
