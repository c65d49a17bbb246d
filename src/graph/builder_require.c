/* What shape rules demand of extents. */
#include "graph/builder_state.h"

bool builder_require(Builder *b, Dim holds, Dim x, Dim y, const char *what) {
    if (builder_failed(b) || dim_status(x, b->error) != FR_OK || dim_status(y, b->error) != FR_OK ||
        dim_status(holds, b->error) != FR_OK)
        return false;
    if (dim_is_constant(holds))
        return BUILDER_CHECK(b, holds.value, "%s, but found %s and %s", what, dim_label(x).chars, dim_label(y).chars);
    Map *known = &b->state->requirements;
    if (b->state->probing || map_get(known, &holds.expression, sizeof(void *)))
        return true;
    Requirement requirement = {holds, x, y, builder_current_name(b, ""), what};
    if (!VECTOR_PUSH(&b->graph->requirements, requirement) || !map_put(known, &holds.expression, sizeof(void *), what))
        builder_fail_memory(b);
    return !builder_failed(b);
}

bool builder_require_equal(Builder *b, Dim x, Dim y, const char *what) {
    return builder_require(b, dim_equal(x, y), x, y, what);
}

bool builder_require_at_most(Builder *b, Dim x, Dim y, const char *what) {
    return builder_require(b, dim_sub(DIM(1), dim_less(y, x)), x, y, what);
}

static Dim simpler(Dim x, Dim y) {
    return dim_is_simpler(y, x) ? y : x;
}

Dim builder_unify(Builder *b, Dim x, Dim y, const char *what) {
    builder_require_equal(b, x, y, what);
    return simpler(x, y);
}

static Dim small_value(void *context, int symbol, Dim itself) {
    return dim_min(dim_max(DIM(dim_lowest(itself)), DIM(2 + symbol + *(const int *)context)), DIM(dim_highest(itself)));
}

/* Whether `part` is `whole` until a table of positions runs out, as min(whole, n) is. A run past that point is tried
 * again at its very shapes. */
static bool is_capped(Dim part, Dim whole) {
    int64_t cap = dim_highest(part);
    if (cap <= 1 || cap == INT64_MAX)
        return false;
    bool agree = dim_highest(whole) > cap;
    for (int step = 0; step < 6; step += 5)
        agree &=
            dim_same(dim_replace_symbols(part, small_value, &step), dim_replace_symbols(whole, small_value, &step));
    return dim_same(part, dim_min(whole, DIM(cap))) || agree;
}

static Dim broadcast_extents(Builder *b, Dim x, Dim y) {
    if (dim_same(x, y) || dim_is(y, 1))
        return x;
    if (dim_is(x, 1))
        return y;
    if (is_capped(x, y) || is_capped(y, x))
        return builder_unify(b, x, y, "extents that broadcast must be equal or 1");
    Dim first = simpler(x, y), second = dim_same(first, x) ? y : x;
    Dim holds = dim_max(dim_equal(x, y), dim_max(dim_equal(first, DIM(1)), dim_equal(second, DIM(1))));
    builder_require(b, holds, x, y, "extents that broadcast must be equal or 1");
    /* Given the requirement, the order does not matter. */
    return simpler(dim_broadcast(first, second), dim_broadcast(second, first));
}

bool builder_broadcast(Builder *b, Shape *shape, const Shape *other) {
    Shape result = shape->rank >= other->rank ? *shape : *other;
    for (int i = 1; i <= shape->rank && i <= other->rank; i++)
        result.at[result.rank - i] = broadcast_extents(b, shape->at[shape->rank - i], other->at[other->rank - i]);
    *shape = result;
    return !builder_failed(b);
}

Dim builder_fresh(Builder *b) {
    Dim dim = builder_failed(b) ? DIM(0) : symbols_fresh(b->graph->symbols, 0, INT64_MAX);
    return builder_failed(b) || dim_status(dim, b->error) != FR_OK ? DIM(0) : dim;
}
