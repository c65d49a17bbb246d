/* Each row of the result, RUN elements long, is a row of every part in turn. A thread moves one vector.
 *
 * Parameters:
 *   PARTS(each)           lists the parts: each has packs, and its _start and _end in a row
 *   Y, COUNT, RUN, WIDTH  the result, its elements, those of a row (a divisor), and those of a vector */
#define TAKE_PART(part)                                                                                                \
    if (column >= part##_start && column < part##_end) {                                                               \
        part##_pack taken = part##_fetch(env, row, column - part##_start, true);                                       \
        EACH(i, WIDTH)                                                                                                 \
            pack.at[i] = taken.at[i];                                                                                  \
    }

KERNEL {
    BEGIN;
    const index_t position = (GROUP * THREADS + THREAD) * WIDTH;
    const index_t row = RUN_div(position), column = RUN_mod(position);
    WAIT_FOR_INPUTS();
    if (position >= COUNT)
        return;
    Y_pack pack = Y_fetch(env, 0, 0, false);
    PARTS(TAKE_PART)
    Y_put(env, row, column, pack);
}
