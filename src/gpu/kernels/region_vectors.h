/* A region without reductions, over COUNT elements in vectors of WIDTH. All loads are issued before the first use. */
KERNEL {
    BEGIN;
    const index_t first = (GROUP * (ITEMS * THREADS) + THREAD) * WIDTH;
    const Totals none = {0};
    Fetched fetched[ITEMS];
#define AT(item) (first + (item) * (THREADS * WIDTH))
    EACH(item, ITEMS)
        fetch_constants(env, 0, AT(item), AT(item) < COUNT, &fetched[item]);
    WAIT_FOR_INPUTS();
    EACH(item, ITEMS)
        fetch_variables(env, 0, AT(item), AT(item) < COUNT, &fetched[item]);
    EACH(item, ITEMS) {
        if (AT(item) < COUNT)
            emit(env, fetched[item], none, 0, AT(item));
    }
}
