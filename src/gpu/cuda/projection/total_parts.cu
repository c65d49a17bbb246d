/* Adds up what the parts of many_rows.cu left, in a fixed order. A thread gives WIDTH elements of the result.
 *
 * Follows: epilogue.h
 * Parameters:
 *   PARTIAL, SPLIT, ROWS, STRIPS  the sums, as [SPLIT][ROWS][STRIPS * 16]
 *   COLUMNS, [GATE(x)]            the weights' columns, and the function if pairs of them are gated
 *   COUNT, WIDTH                  of the result */
#ifdef GATE
#define SHARERS 2
#else
#define SHARERS 1
#endif

struct __align__(4 * SHARERS * WIDTH) Sums {
    f32 at[SHARERS * WIDTH];
};

KERNEL {
    BEGIN;
    index_t item = (GROUP * THREADS + THREAD) * WIDTH, row = item / (COLUMNS / SHARERS),
            column = item % (COLUMNS / SHARERS);
    WAIT_FOR_INPUTS();
    if (item >= COUNT)
        return;
    Epilogue fetched = fetch_epilogue(env, row, column);
    Sums total = {};
    EACH(part, SPLIT) {
        Sums sums = *(const Sums *)(PARTIAL + (part * ROWS + row) * (STRIPS * 16) + column * SHARERS);
        EACH(i, SHARERS * WIDTH)
        total.at[i] += sums.at[i];
    }
#ifdef GATE
    EACH(i, WIDTH)
    total.at[i] = GATE(total.at[2 * i]) * total.at[2 * i + 1];
#endif
    finish_fetched(env, fetched, row, column, total.at);
}
