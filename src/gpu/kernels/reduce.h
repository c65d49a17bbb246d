/* Reduces X, seen as [KEPT, REDUCED], where the kept axes are the ones adjacent in memory, or where the position of an
 * extreme is wanted. A group takes COLUMNS vectors of results, and SLICES threads share each. When results are few,
 * the reduced axis is cut into PARTS whose totals a second launch, with X as those totals, reduces in turn.
 *
 * Follows: map.h
 * Parameters:
 *   X, Y, [FOUND]                                     the operand, the result, and the positions of its extremes
 *   KEPT, KEPT_OFFSET(i), REDUCED, REDUCED_OFFSET(i)  the two extents, and where their elements lie
 *   COLUMNS, BLOCKS, SPAN                             as above; the groups of one part (a divisor); the elements of
 *                                                     a part
 *   ITEMS                                             vectors that a thread loads at once
 *   FOLD*, COUNT, FIRST_LAUNCH, LAST_LAUNCH           how two elements combine; how many a mean is of; which launch
 *                                                     this is
 *   POSITIONS, LARGEST, LAST_INDEX                    whether a position is wanted, of which extreme, and of the
 *                                                     last of equal ones */
#define SLICES (THREADS / COLUMNS)

#if POSITIONS
typedef struct {
    FOLD_type value;
    index_t position; /* negative if there is none */
} Total;

FUNCTION Total combine(Total x, Total y) {
    bool x_nan = x.value != x.value, y_nan = y.value != y.value;
    bool wins_tie = LAST_INDEX ? x.position > y.position : x.position < y.position;
    bool beats = LARGEST ? x.value > y.value : x.value < y.value;
    bool better = x_nan || y_nan ? x_nan && (!y_nan || wins_tie) : beats || (x.value == y.value && wins_tie);
    return y.position < 0 || (x.position >= 0 && better) ? x : y;
}
#else
typedef struct {
    FOLD_type value;
} Total;

FUNCTION Total combine(Total x, Total y) {
    x.value = FOLD_combine(x.value, y.value);
    return x;
}
#endif

FUNCTION Total total_of(Env env, bool present, X_value element, index_t kept, index_t reduced) {
    Total total;
    total.value = !present ? FOLD_identity : FIRST_LAUNCH ? FOLD_term(element) : (FOLD_type)element;
#if POSITIONS && FIRST_LAUNCH
    total.position = present ? reduced : -1;
#elif POSITIONS
    total.position = present ? (index_t)FOUND[reduced * KEPT + kept] : -1;
#endif
    return total;
}

FUNCTION void store(Env env, index_t part, index_t kept, Total total) {
#if !LAST_LAUNCH
    Y[part * KEPT + kept] = total.value;
#if POSITIONS
    FOUND[part * KEPT + kept] = total.position;
#endif
#elif POSITIONS
    Y[kept] = MAX(total.position, 0);
#else
    Y_set(kept, FOLD_result(total.value, COUNT));
#endif
}

KERNEL {
    BEGIN;
    SHARED Total totals[THREADS * X_WIDTH];
    const int column = THREAD % COLUMNS, slice = THREAD / COLUMNS;
    const index_t part = BLOCKS_div(GROUP), kept = (BLOCKS_mod(GROUP) * COLUMNS + column) * X_WIDTH;
    const index_t end = kept < KEPT ? MIN((part + 1) * SPAN, REDUCED) : 0, base = KEPT_OFFSET(kept);
    WAIT_FOR_INPUTS();

    Total sums[X_WIDTH];
    EACH(i, X_WIDTH)
        sums[i] = total_of(env, false, 0, 0, 0);
    for (index_t next = part * SPAN + slice; next < end; next += ITEMS * SLICES) {
        X_value values[ITEMS][X_WIDTH];
        EACH(item, ITEMS) {
            const index_t at = next + item * SLICES;
            X_load_if(at < end, base + REDUCED_OFFSET(at), values[item]);
        }
        EACH(item, ITEMS) {
            const index_t at = next + item * SLICES;
            EACH(i, X_WIDTH)
                sums[i] = combine(sums[i], total_of(env, at < end, values[item][i], kept + i, at));
        }
    }

    /* A tree over the slices, four at a time. */
    EACH(i, X_WIDTH)
        totals[i * THREADS + THREAD] = sums[i];
    UNROLL for (int left = SLICES; left > 1; left = CEIL_DIV(left, 4)) {
        const int stride = CEIL_DIV(left, 4);
        BARRIER();
        if (slice < stride) {
            EACH(i, X_WIDTH) {
                EACH(j, MIN(left, 4) - 1)
                    sums[i] = combine(sums[i], totals[i * THREADS + THREAD + (j + 1) * stride * COLUMNS]);
                totals[i * THREADS + THREAD] = sums[i];
            }
        }
    }
    if (slice == 0 && kept < KEPT) {
        EACH(i, X_WIDTH)
            store(env, part, kept + i, sums[i]);
    }
    REJOIN();
}
