/* A region with reductions. A TEAM of threads takes each of the ROWS rows, and makes a pass over it for each fold and
 * one for the results.
 *
 * A HELD row is loaded once, into ITEMS vectors of each member's registers. A longer one is read again for each pass.
 * The longest are cut into PARTS of SPAN columns, a group each, and then every pass is a launch: it totals the partial
 * results of the KNOWN_FOLDS, and leaves its own for the next.
 *
 * Follows: team.h
 * Parameters:
 *   ROWS, COLUMNS, WIDTH                  extents, and the elements of a vector
 *   TEAM, ITEMS, HELD                     as above
 *   KNOWN_FOLDS(each), NEW_FOLDS(each)    list the folds that earlier launches did, and this one's
 *   EMITS, EMITS_ROWS                     whether this launch writes the results for each element, and those for
 *                                         each row
 *   SPLIT, [PARTS, SPAN, GROUPS_PER_ROW]  whether rows are cut, and how; the last is a divisor */
#define STRIDE (TEAM * WIDTH)

#if HELD
#define VISIT(action, fold)                                                                                            \
    EACH(item, ITEMS) {                                                                                                \
        const index_t column = start + item * STRIDE;                                                                  \
        action(fold, fetched[item], column);                                                                           \
    }
#else
#define VISIT(action, fold)                                                                                            \
    for (index_t next = start; next < end; next += ITEMS * STRIDE) {                                                   \
        EACH(item, ITEMS) {                                                                                            \
            const index_t column = next + item * STRIDE;                                                               \
            fetch_constants(env, row, column, column < end, &fetched[item]);                                           \
            fetch_variables(env, row, column, column < end, &fetched[item]);                                           \
        }                                                                                                              \
        EACH(item, ITEMS) {                                                                                            \
            const index_t column = next + item * STRIDE;                                                               \
            action(fold, fetched[item], column);                                                                       \
        }                                                                                                              \
    }
#endif

#define DEFINE_FOLD(fold) DEFINE_TEAM_FOLD(fold##_team, fold##_type, fold##_combine, TEAM)
#define DECLARE_SLOTS(fold) SHARED fold##_type fold##_slots[TEAM_SLOTS];
#define ADD_VECTOR(fold, vector, column) sum = fold##_add(env, vector, totals, row, column, column < end, sum)
#define EMIT_VECTOR(fold, vector, column)                                                                              \
    if (column < end)                                                                                                  \
    emit(env, vector, totals, row, column)
KNOWN_FOLDS(DEFINE_FOLD)
NEW_FOLDS(DEFINE_FOLD)

#define TOTAL_PARTS(fold)                                                                                              \
    {                                                                                                                  \
        fold##_type sum = fold##_identity;                                                                             \
        for (index_t i = member; i < PARTS; i += TEAM) {                                                               \
            fold##_type other = fold##_partial[row * PARTS + i];                                                       \
            sum = fold##_combine(sum, other);                                                                          \
        }                                                                                                              \
        sum = fold##_team(env, fold##_slots, sum);                                                                     \
        totals.fold##_total = fold##_result(sum, COLUMNS);                                                             \
    }

#if SPLIT
#define KEEP_TOTAL(fold)                                                                                               \
    if (member == 0)                                                                                                   \
        fold##_partial[GROUP] = sum;
#else
#define KEEP_TOTAL(fold) totals.fold##_total = fold##_result(sum, COLUMNS);
#endif

#define RUN_FOLD(fold)                                                                                                 \
    {                                                                                                                  \
        fold##_type sum = fold##_identity;                                                                             \
        VISIT(ADD_VECTOR, fold)                                                                                        \
        sum = fold##_team(env, fold##_slots, sum);                                                                     \
        KEEP_TOTAL(fold)                                                                                               \
    }

KERNEL {
    BEGIN;
    KNOWN_FOLDS(DECLARE_SLOTS)
    NEW_FOLDS(DECLARE_SLOTS)
    const int member = THREAD % TEAM;
#if SPLIT
    const index_t row = GROUPS_PER_ROW_div(GROUP), part = GROUPS_PER_ROW_mod(GROUP);
    const index_t start = part * SPAN + member * WIDTH, end = MIN((part + 1) * SPAN, COLUMNS);
#else
    const index_t row = GROUP * (THREADS / TEAM) + THREAD / TEAM, part = 0;
    const index_t start = member * WIDTH, end = row < ROWS ? COLUMNS : 0;
#endif
    Fetched fetched[ITEMS];
    Totals totals = {0};
#if HELD
    EACH(item, ITEMS)
        fetch_constants(env, row, start + item * STRIDE, start + item * STRIDE < end, &fetched[item]);
    WAIT_FOR_INPUTS();
    EACH(item, ITEMS)
        fetch_variables(env, row, start + item * STRIDE, start + item * STRIDE < end, &fetched[item]);
#else
    WAIT_FOR_INPUTS();
#endif

    KNOWN_FOLDS(TOTAL_PARTS)
    NEW_FOLDS(RUN_FOLD)

#if EMITS
    VISIT(EMIT_VECTOR, none)
#endif
#if EMITS_ROWS
    if (member == 0 && part == 0 && row < ROWS) {
        fetch_constants(env, row, 0, COLUMNS > 0, &fetched[0]);
        fetch_variables(env, row, 0, COLUMNS > 0, &fetched[0]);
        emit_row(env, fetched[0], totals, row, 0);
    }
#endif
    REJOIN();
}
