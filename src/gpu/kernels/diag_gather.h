/* y[..., i, k] = x[..., i, OFFSET + k - i], or zero outside the row. Reads have no alignment, but writes are vectors.
 *
 * Parameters:
 *   X, ROW_OFFSET(i), STRIDE, AVAILABLE  the operand: where a row starts, its step and its length
 *   Y, COUNT, LENGTH, QUERIES            the result: its elements, and as divisors its last two extents
 *   OFFSET, ITEMS                        as above; the vectors of one thread */
KERNEL {
    BEGIN;
    const index_t first = (GROUP * (ITEMS * THREADS) + THREAD) * Y_WIDTH;
    Y_value values[ITEMS][Y_WIDTH];
    WAIT_FOR_INPUTS();
    EACH(item, ITEMS) {
        const index_t position = first + item * (THREADS * Y_WIDTH), row = LENGTH_div(position);
        const index_t start = OFFSET + LENGTH_mod(position) - QUERIES_mod(row);
        const index_t available = position < COUNT ? AVAILABLE : 0, base = ROW_OFFSET(row) + start * STRIDE;
        EACH(i, Y_WIDTH)
            values[item][i] = (size_index_t)(start + i) < (size_index_t)available ? X[base + i * STRIDE] : 0;
    }
    EACH(item, ITEMS) {
        const index_t position = first + item * (THREADS * Y_WIDTH);
        if (position < COUNT)
            Y_store(position, values[item]);
    }
}
