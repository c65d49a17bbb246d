/* op_gated_delta in two launches. In the first, which CONVOLVES, a thread takes one channel of one sequence. In the
 * second, SHARERS threads hold one column of one head's state in their registers, and take the sequence's tokens in
 * turn.
 *
 * Follows: team.h
 * Parameters:
 *   X, HISTORY, STATE, FILTER, DECAYS, RATES  the operands, dense
 *   POSITIONS, STARTS, CELLS                  the step's tables
 *   MIXED, Y                                  x after its convolution, and the result
 *   TOKENS, SEQUENCES, CELL_COUNT             extents
 *   CHANNELS, TAPS, HEADS, KEY_HEADS          and those of DeltaSizes
 *   KEY_SIZE, VALUE_SIZE, TILED, EPSILON      likewise, and the attributes
 *   CONVOLVES, SHARERS                        as above */
#define WITHIN(x, end) (index_t) MIN((u32)(x), (u32)((end)-1))

#if CONVOLVES
KERNEL {
    BEGIN;
    const index_t item = GROUP * THREADS + THREAD, sequence = item / CHANNELS, c = item % CHANNELS;
    WAIT_FOR_INPUTS();
    if (sequence >= SEQUENCES)
        return;
    const index_t first = WITHIN(STARTS[sequence], TOKENS + 1), end = WITHIN(STARTS[sequence + 1], TOKENS + 1);
    if (first >= end)
        return;
    GLOBAL f32 *history = HISTORY + WITHIN(CELLS[sequence], CELL_COUNT) * (TAPS - 1) * CHANNELS + c;
    f32 filter[TAPS], window[TAPS];
    EACH(tap, TAPS) {
        filter[tap] = FILTER[c * TAPS + tap];
        window[tap] = tap > 0 && POSITIONS[first] != 0 ? history[(tap - 1) * CHANNELS] : 0;
    }
    for (index_t token = first; token < end; token += 8) {
        f32 ahead[8];
        EACH(i, 8)
            ahead[i] = X[MIN(token + i, end - 1) * CHANNELS + c];
        EACH(i, 8) {
            if (token + i >= end)
                break;
            f32 sum = 0;
            EACH(tap, TAPS) {
                window[tap] = tap + 1 < TAPS ? window[(tap + 1) % TAPS] : ahead[i];
                sum += window[tap] * filter[tap];
            }
            MIXED[(token + i) * CHANNELS + c] = sum / (1 + exp(-sum));
        }
    }
    EACH(tap, TAPS - 1)
        history[tap * CHANNELS] = window[tap + 1];
}
#else
#define OWN CEIL_DIV(KEY_SIZE, SHARERS)
#define PARTS CEIL_DIV(VALUE_SIZE, THREADS / SHARERS) /* groups for one head */

typedef struct {
    f32 state_key, state_query, key_key, query_query, key_query;
} Products;

FUNCTION Products add_products(Products a, Products b) {
    const Products sum = {a.state_key + b.state_key, a.state_query + b.state_query, a.key_key + b.key_key,
                          a.query_query + b.query_query, a.key_query + b.key_query};
    return sum;
}

#if SHARERS > 1
FUNCTION Products team_products(Products products) {
    FOLD_LANES(Products, products, add_products, SHARERS)
    return products;
}
#else
#define team_products(products) (products)
#endif

typedef struct {
    f32 query[OWN], key[OWN], value, decay, rate;
} Token;

FUNCTION Token fetch_token(Env env, index_t token, int head, int column) {
    const int key_head = TILED ? head % KEY_HEADS : head / (HEADS / KEY_HEADS);
    GLOBAL const f32 *mixed = MIXED + token * CHANNELS;
    Token fetched;
    EACH(i, OWN) {
        const int at = i * SHARERS + THREAD % SHARERS;
        fetched.query[i] = at < KEY_SIZE ? mixed[key_head * KEY_SIZE + at] : 0;
        fetched.key[i] = at < KEY_SIZE ? mixed[(KEY_HEADS + key_head) * KEY_SIZE + at] : 0;
    }
    fetched.value = mixed[2 * KEY_HEADS * KEY_SIZE + head * VALUE_SIZE + column];
    fetched.decay = DECAYS[token * HEADS + head];
    fetched.rate = RATES[token * HEADS + head];
    return fetched;
}

/* All five products come from the state as it was, so that a token needs one exchange. */
KERNEL {
    BEGIN;
    const index_t sequence = GROUP / (PARTS * HEADS);
    const int head = (int)(GROUP / PARTS % HEADS),
              wanted = (int)(GROUP % PARTS) * (THREADS / SHARERS) + THREAD / SHARERS;
    const int column = MIN(wanted, VALUE_SIZE - 1), member = THREAD % SHARERS;
    WAIT_FOR_INPUTS();
    const index_t first = WITHIN(STARTS[sequence], TOKENS + 1), end = WITHIN(STARTS[sequence + 1], TOKENS + 1);
    if (first >= end)
        return;
    GLOBAL f32 *kept = STATE + (WITHIN(CELLS[sequence], CELL_COUNT) * HEADS + head) * (KEY_SIZE * VALUE_SIZE) + column;
    f32 state[OWN];
    EACH(i, OWN)
        state[i] =
            i * SHARERS + member < KEY_SIZE && POSITIONS[first] != 0 ? kept[(i * SHARERS + member) * VALUE_SIZE] : 0;
    Token next = fetch_token(env, first, head, column);
    for (index_t at = first; at < end; at++) {
        const Token token = next;
        next = fetch_token(env, MIN(at + 1, end - 1), head, column);
        Products p = {0, 0, 0, 0, 0};
        EACH(i, OWN) {
            const Products own = {state[i] * token.key[i], state[i] * token.query[i], token.key[i] * token.key[i],
                                  token.query[i] * token.query[i], token.key[i] * token.query[i]};
            p = add_products(p, own);
        }
        p = team_products(p);
        const f32 decay = exp(token.decay), key_factor = rsqrt(p.key_key + EPSILON);
        const f32 change = token.rate * (token.value - decay * key_factor * p.state_key) * key_factor;
        EACH(i, OWN)
            state[i] = state[i] * decay + token.key[i] * change;
        if (member == 0 && wanted < VALUE_SIZE)
            Y[(at * HEADS + head) * VALUE_SIZE + column] =
                (decay * p.state_query + change * p.key_query) * rsqrt((p.query_query + EPSILON) * KEY_SIZE);
    }
    EACH(i, OWN) {
        if (i * SHARERS + member < KEY_SIZE && wanted < VALUE_SIZE)
            kept[(i * SHARERS + member) * VALUE_SIZE] = state[i];
    }
}
#endif
