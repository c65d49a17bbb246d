/* A region without reductions, over COUNT elements in vectors of WIDTH. All loads are issued before the first use.
 * With a PITCH, threads follow the result's memory, where a gap comes after each RUN of elements.
 *
 * Parameters:
 *   COUNT, WIDTH, ITEMS  as above; the vectors of one thread
 *   [PITCH, RUN]         as above; PITCH is a divisor */
FUNCTION index_t position_of(Env env, int item) {
    const index_t slot = ((GROUP * ITEMS + item) * THREADS + THREAD) * WIDTH;
#ifdef PITCH
    return PITCH_mod(slot) < RUN ? PITCH_div(slot) * RUN + PITCH_mod(slot) : COUNT;
#else
    return slot;
#endif
}

KERNEL {
    BEGIN;
    const Totals none = {0};
    Fetched fetched[ITEMS];
    index_t at[ITEMS];
    EACH(item, ITEMS) {
        at[item] = position_of(env, item);
        fetch_constants(env, 0, at[item], at[item] < COUNT, &fetched[item]);
    }
    WAIT_FOR_INPUTS();
    EACH(item, ITEMS)
        fetch_variables(env, 0, at[item], at[item] < COUNT, &fetched[item]);
    EACH(item, ITEMS) {
        if (at[item] < COUNT)
            emit(env, fetched[item], none, 0, at[item]);
    }
}
