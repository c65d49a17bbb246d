/* The search over cases. */
#include "base/arithmetic.h"
#include "passes/proof/case.h"

#include <string.h>

enum { MAX_CASES = 1 << 12, MAX_PERIOD = 1 << 10 };

/* The first range is of the time's remainder by its period; the claim's own follow. */
typedef struct Box {
    Range at[1 + MAX_PROOF_VARIABLES];
    int64_t period;
} Box;

typedef struct Search {
    const Claim *claim;
    int cases;
    bool out_of_memory;
} Search;

void case_remember(Case *c, Map *map, const void *key, size_t key_size, const void *value, size_t size) {
    const void *copy = pool_copy(&c->pool, value, size);
    c->out_of_memory |= !copy || !map_put(map, key, key_size, copy);
}

Dim case_fresh(Case *c, int64_t lowest, int64_t highest, unsigned depends) {
    if (lowest >= highest)
        return DIM(lowest);
    Dim fresh = symbols_fresh(c->symbols, lowest, highest);
    c->out_of_memory |= !dim_is_valid(fresh) || !VECTOR_PUSH(&c->depends, depends);
    return c->out_of_memory ? DIM(lowest) : fresh;
}

typedef struct Dependence {
    const Case *c;
    unsigned bits;
} Dependence;

static void note_dependence(void *context, int symbol) {
    Dependence *dependence = context;
    dependence->bits |= dependence->c->depends.at[symbol];
}

unsigned case_depends(Case *c, Dim dim) {
    Dependence dependence = {c, 0};
    fr_error error;
    if (dim_status(dim, &error) == FR_OK)
        dim_visit_symbols(dim, note_dependence, &dependence);
    else
        c->out_of_memory |= error.status == FR_OUT_OF_MEMORY;
    return dependence.bits;
}

Dim case_divide(Case *c, Dim x, Dim divisor) {
    if (c->time >= 0 && dim_is_constant(divisor) && divisor.value > 1 && dim_mentions(x, c->time)) {
        Dim slope = dim_sub(dim_substitute(x, c->time, DIM(1)), dim_substitute(x, c->time, DIM(0)));
        int64_t period = c->period, step = dim_is_constant(slope) ? slope.value % divisor.value : 0;
        while (period <= MAX_PERIOD && dim_mul(DIM(step), DIM(period)).value % divisor.value)
            period += c->period;
        c->period = period <= MAX_PERIOD ? period : c->period;
    }
    return dim_div(x, divisor);
}

void case_bind(Case *c, int symbol, Dim value) {
    case_remember(c, &c->bound, &symbol, sizeof symbol, &value, sizeof value);
}

static Dim value_of_symbol(void *context, int symbol, Dim itself) {
    Case *c = context;
    const Dim *bound = map_get(&c->bound, &symbol, sizeof symbol);
    if (bound)
        return *bound;
    Dim fresh = case_fresh(c, dim_lowest(itself), dim_highest(itself), 0);
    case_bind(c, symbol, fresh);
    return fresh;
}

Dim case_dim(Case *c, Dim dim) {
    return dim_replace_symbols(dim, value_of_symbol, c);
}

/* `*period` is what the case asks for on top of the box's. */
static Element test_box(Search *s, const Box *box, int64_t *period) {
    const Claim *claim = s->claim;
    Case c = {.claim = claim, .symbols = symbols_new(), .period = 1};
    Element verdict = {0};
    if (c.symbols) {
        Dim all[1 + MAX_PROOF_VARIABLES], *time = &all[claim->count];
        for (int i = 0; i <= claim->count; i++)
            all[i] = case_fresh(&c, box->at[i].first, box->at[i].last, 1u << i);
        c.time = dim_symbol(*time);
        *time = dim_add(dim_mul(*time, DIM(box->period)), all[0]);
        verdict = claim->test(&c, all + 1, claim->context);
    }
    s->out_of_memory |= c.out_of_memory || !c.symbols;
    *period = c.period;
    map_free(&c.bound);
    map_free(&c.elements);
    map_free(&c.arguments);
    pool_free(&c.pool);
    VECTOR_FREE(&c.depends);
    symbols_release(c.symbols);
    return verdict;
}

static bool holds_in(Search *s, Box box) {
    int64_t period;
    Element verdict = test_box(s, &box, &period);
    if (verdict.low == verdict.high || s->out_of_memory || ++s->cases > MAX_CASES)
        return verdict.low > 0;
    Range *time = &box.at[s->claim->count];
    if (period > 1 && box.period == 1 && time->first == 0) {
        box.period = period;
        box.at[0].last = period - 1;
        time->last /= period;
        return holds_in(s, box);
    }
    for (int i = 0; i <= s->claim->count; i++) {
        if (!(verdict.depends >> i & 1))
            continue;
        Box upper = box;
        box.at[i].last = box.at[i].first + (box.at[i].last - box.at[i].first) / 2;
        upper.at[i].first = box.at[i].last + 1;
        return holds_in(s, box) && holds_in(s, upper);
    }
    return false;
}

fr_status prove(const Claim *claim, bool *holds, fr_error *error) {
    Search search = {.claim = claim};
    Box box = {.period = 1};
    memcpy(box.at + 1, claim->ranges, sizeof claim->ranges);
    *holds = false;
    for (int i = 0; i < claim->count; i++)
        *holds |= claim->ranges[i].first > claim->ranges[i].last;
    *holds = *holds || holds_in(&search, box);
    return search.out_of_memory ? fail_memory(error) : FR_OK;
}
