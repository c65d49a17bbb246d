/* Adds up the PARTS of a product whose depth was cut, always in the same order, and finishes the result.
 *
 * Follows: epilogue.h
 * Parameters:
 *   PARTIAL, PARTS         the parts' sums, and their number
 *   COUNT, RESULT_COLUMNS  the result's elements, and its columns (a divisor) */
KERNEL {
    BEGIN;
    const index_t position = (GROUP * THREADS + THREAD) * WIDTH;
    WAIT_FOR_INPUTS();
    if (position >= COUNT)
        return;
    PARTIAL_value parts[PARTS][WIDTH];
    EACH(part, PARTS)
        PARTIAL_load(part * COUNT + position, parts[part]);
    anchor_t results[WIDTH];
    EACH(i, WIDTH) {
        PARTIAL_value sum = 0;
        EACH(part, PARTS)
            sum += parts[part][i];
        results[i] = (anchor_t)sum;
    }
    finish(env, RESULT_COLUMNS_div(position), RESULT_COLUMNS_mod(position), results);
}
