/* The best BEST elements of each of LINES lines. Lines are cut into RUNS runs of RUN elements, and groups sort those by
 * a bitonic network. If a line has several, each run leaves its best KEPT in KEYS and PLACES, and a second launch,
 * which RANKS, finds the place of each of those by searching the other runs.
 *
 * Follows: map.h
 * Parameters:
 *   X, X_LINE(i), X_PITCH, Y, Y_LINE(i), Y_PITCH, FOUND  the operand, the values and their places
 *   LINES, LENGTH, BEST, LARGEST, INTEGERS               extents, and the order to sort by
 *   RUN, RUNS, KEPT, [KEYS, PLACES], RANKS               as above; RUNS and KEPT are divisors
 *   [SLOTS], [COUNT]                                     the elements that a sorting group holds; the kept ones of
 *                                                        all runs, for ranking */

/* The least key comes first, and then the lowest place. */
FUNCTION key_t key_of(X_value x) {
    const key_t sign = (key_t)1 << (8 * sizeof(key_t) - 1);
#if INTEGERS
    const key_t ascending = IS_SIGNED(X_value) ? (key_t)x ^ sign : (key_t)x;
#else
    const key_t bits = JOIN(X_value, _bits)(x), ascending = x != x ? ~(key_t)0 : x < 0 ? ~bits : bits | sign;
#endif
    return LARGEST ? ~ascending : ascending;
}

FUNCTION void emit(Env env, index_t line, index_t rank, index_t place) {
    const index_t at = Y_LINE(line) + rank * Y_PITCH;
    Y[at] = X[X_LINE(line) + place * X_PITCH];
    FOUND[at] = place;
}

#if RANKS
/* How many of a run's keys come before `key`. Those of an earlier run win ties. */
FUNCTION index_t count_before(Env env, GLOBAL const key_t *keys, key_t key, bool earlier) {
    index_t low = 0, high = KEPT;
    while (low < high) {
        const index_t middle = (low + high) / 2;
        const bool before = keys[middle] < key || (earlier && keys[middle] == key);
        low = before ? middle + 1 : low;
        high = before ? high : middle;
    }
    return low;
}

KERNEL {
    BEGIN;
    const index_t position = GROUP * THREADS + THREAD, line = RUNS_div(KEPT_div(position));
    const index_t own = RUNS_mod(KEPT_div(position));
    WAIT_FOR_INPUTS();
    if (position >= COUNT)
        return;
    index_t rank = KEPT_mod(position);
    for (index_t run = 0; run < RUNS && rank < BEST; run++)
        rank += run == own ? 0 : count_before(env, KEYS + (line * RUNS + run) * KEPT, KEYS[position], run < own);
    if (rank < BEST)
        emit(env, line, rank, own * RUN + PLACES[position]);
}
#else
KERNEL {
    BEGIN;
    SHARED key_t keys[SLOTS];
    SHARED u16 places[SLOTS];
    WAIT_FOR_INPUTS();
    for (int slot = THREAD; slot < SLOTS; slot += THREADS) {
        const index_t run = GROUP * (SLOTS / RUN) + slot / RUN, line = RUNS_div(run);
        const index_t place = RUNS_mod(run) * RUN + slot % RUN;
        keys[slot] = line < LINES && place < LENGTH ? key_of(X_get(X_LINE(line) + place * X_PITCH)) : ~(key_t)0;
        places[slot] = (u16)(slot % RUN);
    }
    BARRIER();
    /* Each merge first compares mirrored slots, so that every comparison sorts upwards. */
    for (int size = 2, distance = 1; size <= RUN;) {
        for (int pair = THREAD; pair < SLOTS / 2; pair += THREADS) {
            const int low = 2 * pair - (pair & (distance - 1)),
                      high = low ^ (2 * distance == size ? size - 1 : distance);
            const key_t low_key = keys[low], high_key = keys[high];
            const u16 low_place = places[low], high_place = places[high];
            if (high_key < low_key || (high_key == low_key && high_place < low_place)) {
                keys[low] = high_key;
                keys[high] = low_key;
                places[low] = high_place;
                places[high] = low_place;
            }
        }
        BARRIER();
        size *= distance == 1 ? 2 : 1;
        distance = distance == 1 ? size / 2 : distance / 2;
    }
    for (int slot = THREAD; slot < SLOTS; slot += THREADS) {
        const index_t run = GROUP * (SLOTS / RUN) + slot / RUN, rank = slot % RUN;
        if (RUNS_div(run) >= LINES || rank >= KEPT)
            continue;
#ifdef KEYS
        KEYS[run * KEPT + rank] = keys[slot];
        PLACES[run * KEPT + rank] = places[slot];
#else
        emit(env, run, rank, places[slot]);
#endif
    }
    REJOIN();
}
#endif
