/* Running totals along LINES of LENGTH elements. A TEAM walks along each line, with ITEMS adjacent elements for each
 * member at a time, and the members' totals are scanned in shared memory by doubling.
 *
 * Follows: map.h
 * Parameters:
 *   X, X_LINE(i), X_PITCH, Y, Y_LINE(i), Y_PITCH  the operand and the result: where a line starts, and its step
 *   LINES, LENGTH, TEAM, ITEMS                    as above
 *   FOLD*, EXCLUSIVE, REVERSE                     how two elements combine; as in CumulateAttrs */

KERNEL {
    BEGIN;
    SHARED FOLD_type scanned[THREADS];
    const int member = THREAD % TEAM;
    const index_t line = GROUP * (THREADS / TEAM) + THREAD / TEAM, length = line < LINES ? LENGTH : 0;
    const index_t from = X_LINE(line), to = Y_LINE(line);
    FOLD_type carried = FOLD_identity;
    WAIT_FOR_INPUTS();
#define AT(item) (REVERSE ? LENGTH - 1 - (first + (item)) : first + (item))
    for (index_t start = 0; start < LENGTH; start += TEAM * ITEMS) {
        const index_t first = start + member * ITEMS;
        FOLD_type values[ITEMS], own = FOLD_identity, running = carried;
        EACH(i, ITEMS)
            values[i] = first + i < length ? X_get(from + AT(i) * X_PITCH) : FOLD_identity;
#if TEAM > 1
        EACH(i, ITEMS)
            own = FOLD_combine(own, values[i]);
        scanned[THREAD] = own;
        BARRIER();
        for (int distance = 1; distance < TEAM; distance *= 2) {
            const FOLD_type earlier = member >= distance ? scanned[THREAD - distance] : FOLD_identity;
            BARRIER();
            scanned[THREAD] = own = FOLD_combine(earlier, own);
            BARRIER();
        }
        const FOLD_type before = member ? scanned[THREAD - 1] : FOLD_identity,
                        all = scanned[THREAD - member + TEAM - 1];
        running = FOLD_combine(carried, before);
        carried = FOLD_combine(carried, all);
        BARRIER();
#endif
        EACH(i, ITEMS) {
            const FOLD_type next = FOLD_combine(running, values[i]);
            if (first + i < length)
                Y_set(to + AT(i) * Y_PITCH, EXCLUSIVE ? running : next);
            running = next;
        }
#if TEAM == 1
        carried = running;
#endif
    }
    REJOIN();
}
