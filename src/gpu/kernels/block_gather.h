/* Rows of a block op's matrix. A thread decodes one run of one.
 *
 * Follows: packed_codes.h, status.h
 * Parameters:
 *   INDICES, INDEX_OFFSET(i), Y  the rows that are wanted, and the result
 *   ROWS, DEPTH, RUNS, COUNT     of the matrix; runs in a row, and in the result */
KERNEL {
    BEGIN;
    const index_t item = GROUP * THREADS + THREAD, k = item % RUNS * CODE_RUN;
    WAIT_FOR_INPUTS();
    if (item >= COUNT)
        return;
    const index_t row = checked_index(env, INDICES[INDEX_OFFSET(item / RUNS)], ROWS);
    const Codes codes = read_codes(env, MAX(row, 0), k);
    EACH(i, CODE_RUN) {
        if (k + i < DEPTH)
            Y_set(item / RUNS * DEPTH + k + i, row < 0 ? 0 : code_value(codes, i));
    }
}
