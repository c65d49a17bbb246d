/* Every scatter, into a Y that already holds the data. The updates are seen as LINES of LENGTH each, such that only
 * those of one line can meet. They must then apply in order, without atomics: so each of a line's OWNERS reads all its
 * indices, and applies the updates whose targets are its own.
 *
 * Follows: indices.h, map.h
 * Parameters:
 *   Y, DATA_LINE(i)                          the data, and where a line's targets start
 *   UPDATES, UPDATE_LINE(i), UPDATE_STEP(i)  the updates, and where they lie
 *   ENTRY_LINE(i), ENTRY_STEP(i)             where their tuples lie in the indices
 *   LINES, LENGTH, OWNERS, FOLD*             as above; how an update joins what is there */
#define BATCH 8

KERNEL {
    BEGIN;
    const index_t worker = GROUP * THREADS + THREAD, line = LINES_mod(worker), owner = LINES_div(worker);
    WAIT_FOR_INPUTS();
    if (owner >= OWNERS)
        return;
    const index_t base = DATA_LINE(line), entries = ENTRY_LINE(line), updates = UPDATE_LINE(line);
    for (index_t next = 0; next < LENGTH; next += BATCH) {
        index_t targets[BATCH];
        bool mine[BATCH];
        EACH(i, BATCH) {
            targets[i] = 0;
            const bool found = follow_indices(env, entries + ENTRY_STEP(MIN(next + i, LENGTH - 1)), &targets[i]);
            const u32 scrambled = (u32)targets[i] * 0x9e3779b1u;
            mine[i] = found && next + i < LENGTH && (index_t)multiply_high(scrambled, (u32)OWNERS) == owner;
        }
        EACH(i, BATCH) {
            if (mine[i]) {
                const Y_value old = Y_get(base + targets[i]), update = UPDATES_get(updates + UPDATE_STEP(next + i));
                Y_set(base + targets[i], FOLD_combine(old, update));
            }
        }
    }
}
