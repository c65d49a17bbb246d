/* The fixed part of an epilogue over `width` columns: see stage_epilogue in codegen.h.
 *
 * Parameters:
 *   RESULT, [WIDTH]  the result, and the most columns that a thread stores at once */
#define EPILOGUE_HEAD(width)                                                                                           \
    FUNCTION void apply_##width(Env env, Fetched_##width fetched, index_t row, index_t column,                         \
                                PRIVATE const anchor_t *sums, PRIVATE RESULT_value *results)

#define DEFINE_EPILOGUE(width)                                                                                         \
    FUNCTION Fetched_##width fetch_##width(Env env, index_t row, index_t column) {                                     \
        Fetched_##width fetched;                                                                                       \
        fetch_constants_##width(env, row, column, true, &fetched);                                                     \
        fetch_variables_##width(env, row, column, true, &fetched);                                                     \
        return fetched;                                                                                                \
    }                                                                                                                  \
    FUNCTION void store_##width(Env env, index_t row, index_t column, PRIVATE const RESULT_value *results) {           \
        OUT0_##width##_pack pack;                                                                                      \
        EACH(i, width)                                                                                                 \
            pack.at[i] = RESULT_narrow(results[i]);                                                                    \
        OUT0_##width##_put(env, row, column, pack);                                                                    \
    }                                                                                                                  \
    FUNCTION void finish_fetched_##width(Env env, Fetched_##width fetched, index_t row, index_t column,                \
                                         PRIVATE const anchor_t *sums) {                                               \
        RESULT_value results[width];                                                                                   \
        apply_##width(env, fetched, row, column, sums, results);                                                       \
        store_##width(env, row, column, results);                                                                      \
    }                                                                                                                  \
    FUNCTION void finish_##width(Env env, index_t row, index_t column, PRIVATE const anchor_t *sums) {                 \
        finish_fetched_##width(env, fetch_##width(env, row, column), row, column, sums);                               \
    }

/* For a kernel whose width is the macro WIDTH. A load cannot pass a store that might alias it, so a thread with several
 * vectors to finish calls fetch_epilogue for them all first. */
#define Epilogue JOIN(Fetched_, WIDTH)
#define fetch_epilogue JOIN(fetch_, WIDTH)
#define finish_fetched JOIN(finish_fetched_, WIDTH)
#define finish JOIN(finish_, WIDTH)
