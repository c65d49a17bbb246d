/* Leaves the queries ready, and appends keys and values to the KV cache. A team takes one head of one token: a query's,
 * or a key's and its value's.
 *
 * Follows: new_entries.h, team.h, status.h
 * Parameters:
 *   READY, TEAM  the queries, dense, as the keys will meet them; and threads in a team
 *   LINES        heads of a token, of both kinds */
#define add(x, y) ((x) + (y))
#define OWN CEIL_DIV(KEY_SIZE, TEAM)

DEFINE_TEAM_FOLD(team_total, f32, add, TEAM)

KERNEL {
    BEGIN;
    SHARED f32 slots[TEAM_SLOTS];
    const index_t line = GROUP * (THREADS / TEAM) + THREAD / TEAM, token = MIN(line / LINES, TOKENS - 1);
    const int head = (int)(line % LINES), member = THREAD % TEAM;
    f32 features[OWN], squares = 0;
    WAIT_FOR_INPUTS();
    EACH(i, OWN) {
        const int f = MIN(i * TEAM + member, KEY_SIZE - 1);
        f32 given = 0;
        if (head < QUERY_HEADS) {
            given = QUERY_get(QUERY_at(token, head, f));
            features[i] = TURNED(QUERY_, token, head, f);
        }
#ifdef NEW_KEY
        else {
            given = NEW_KEY_get(NEW_KEY_at(token, head - QUERY_HEADS, f));
            features[i] = TURNED(NEW_KEY_, token, head - QUERY_HEADS, f);
        }
#endif
        squares += i * TEAM + member < KEY_SIZE ? given * given : 0;
    }
#if QUERY_IS_NORMED || NEW_KEY_IS_NORMED
    squares = team_total(env, slots, squares);
#endif
    const f32 factor = (head < QUERY_HEADS ? QUERY_IS_NORMED : NEW_KEY_IS_NORMED) ? norm_factor(squares) : 1;
    if (line < TOKENS * LINES && head < QUERY_HEADS) {
        for (int i = 0; i < OWN && i * TEAM + member < KEY_SIZE; i++)
            READY_set((token * QUERY_HEADS + head) * KEY_SIZE + i * TEAM + member, storable(features[i] * factor));
    }
#ifdef NEW_KEY
    if (line < TOKENS * LINES && head >= QUERY_HEADS) {
        const index_t position = position_of(token),
                      row = cache_row(env, owner_of(token), head - QUERY_HEADS, position);
        if (position != POSITIONS[token])
            refuse(env, REFUSED_INDEX, POSITIONS[token], TABLE_WIDTH * PAGE_TOKENS);
        for (int i = 0; i < OWN && i * TEAM + member < KEY_SIZE; i++)
            KEY_CACHE_set(row * KEY_SIZE + i * TEAM + member, storable(features[i] * factor));
        for (int f = member; f < VALUE_SIZE; f += TEAM)
            VALUE_CACHE_set(row * VALUE_SIZE + f, storable(NEW_VALUE_get(NEW_VALUE_at(token, head - QUERY_HEADS, f))));
    }
#endif
    REJOIN();
}
