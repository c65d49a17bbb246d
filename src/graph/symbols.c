/* The table of symbols, atoms and expressions. What it hands out never moves, so readers need no lock. */
#include "base/arithmetic.h"
#include "base/limits.h"
#include "base/map.h"
#include "base/os/mutex.h"
#include "graph/polynomial.h"

#include <string.h>

/* One of the two is set. */
typedef struct Entry {
    Atom *atom;
    DimExpression *expression;
} Entry;

struct Symbols {
    atomic_int references;
    Mutex lock;
    Pool pool;
    Map by_name, by_atom, by_terms; /* each to a DimExpression */
    VECTOR(Dim) symbols;
    VECTOR(Entry) entries; /* by age */
};

#define INVALID                                                                                                        \
    {                                                                                                                  \
        .bounds = { INT64_MIN, INT64_MAX }                                                                             \
    }
static const DimExpression invalid[FAULT_COUNT] = {INVALID, INVALID, INVALID, INVALID, INVALID};

Dim dim_invalid(Fault fault) {
    return (Dim){.expression = &invalid[fault]};
}

bool dim_is_valid(Dim dim) {
    return !dim.expression || dim.expression->symbols;
}

fr_status dim_status(Dim dim, fr_error *error) {
    if (dim_is_valid(dim))
        return FR_OK;
    switch (dim.expression - invalid) {
    case FAULT_OVERFLOW:
        return fail(error, FR_LIMIT_EXCEEDED, "an extent or index overflows 64 bits");
    case FAULT_ZERO_DIVISOR:
        return fail(error, FR_INVALID_MODEL, "an extent or index is divided by zero");
    case FAULT_TOO_LARGE:
        return fail(error, FR_LIMIT_EXCEEDED, "a symbolic extent is too complex; give its symbols fixed values");
    default:
        return fail_memory(error);
    }
}

Symbols *symbols_new(void) {
    Symbols *symbols = NEW(Symbols);
    if (!symbols)
        return NULL;
    mutex_init(&symbols->lock);
    symbols->references = 1;
    return symbols;
}

Symbols *symbols_retain(Symbols *symbols) {
    if (symbols)
        atomic_fetch_add(&symbols->references, 1);
    return symbols;
}

void symbols_release(Symbols *symbols) {
    if (!symbols || atomic_fetch_sub(&symbols->references, 1) != 1)
        return;
    mutex_destroy(&symbols->lock);
    map_free(&symbols->by_name);
    map_free(&symbols->by_atom);
    map_free(&symbols->by_terms);
    VECTOR_FREE(&symbols->symbols);
    VECTOR_FREE(&symbols->entries);
    pool_free(&symbols->pool);
    memory_free(symbols);
}

static void store_bounds(SharedInterval *shared, Interval bounds) {
    shared->low = bounds.low;
    shared->high = bounds.high;
}

static void tighten(SharedInterval *shared, Interval bounds) {
    store_bounds(shared, (Interval){max_i64(shared->low, bounds.low), min_i64(shared->high, bounds.high)});
}

/* The functions whose names end in _locked expect the caller to hold the lock. */
static Dim intern_polynomial_locked(Symbols *symbols, const Polynomial *p) {
    size_t size = (size_t)p->count * sizeof(Term);
    DimExpression *e = map_get(&symbols->by_terms, p->terms, size);
    if (e)
        return (Dim){.expression = e};
    int weight = p->count, depth = 0;
    for (int i = 0; i < p->count; i++) {
        const Term *term = &p->terms[i];
        if (term->atoms[0] && term->coefficient == INT64_MIN)
            return dim_invalid(FAULT_OVERFLOW);
        for (int k = 0, degree = term_degree(term); k < degree; k++) {
            weight += term->atoms[k]->weight;
            depth = (int)max_i64(depth, term->atoms[k]->depth);
        }
    }
    if (weight > MAX_WEIGHT || depth > LIMIT_NESTING)
        return dim_invalid(FAULT_TOO_LARGE);
    const Term *terms = pool_copy(&symbols->pool, p->terms, size);
    e = terms ? POOL_NEW(&symbols->pool, DimExpression) : NULL;
    if (!e)
        return dim_invalid(FAULT_MEMORY);
    *e = (DimExpression){symbols, symbols->entries.count, weight, depth, .count = p->count, .terms = terms};
    store_bounds(&e->bounds, polynomial_bounds(p));
    if (!VECTOR_PUSH(&symbols->entries, (Entry){.expression = e}) || !map_put(&symbols->by_terms, terms, size, e))
        return dim_invalid(FAULT_MEMORY);
    return (Dim){.expression = e};
}

Dim intern_polynomial(Symbols *symbols, const Polynomial *p) {
    if (p->fault)
        return dim_invalid(p->fault);
    if (!p->count || !p->terms[0].atoms[0])
        return DIM(p->count ? p->terms[0].coefficient : 0);
    mutex_lock(&symbols->lock);
    Dim dim = intern_polynomial_locked(symbols, p);
    mutex_unlock(&symbols->lock);
    return dim;
}

/* Makes the expression that is this atom alone, and files it in `map`. */
static Dim add_atom_locked(Symbols *symbols, const Atom *pattern, Map *map, const void *key, size_t key_size) {
    Atom *atom = pool_copy(&symbols->pool, pattern, sizeof *pattern);
    if (!atom || !VECTOR_PUSH(&symbols->entries, (Entry){.atom = atom}))
        return dim_invalid(FAULT_MEMORY);
    atom->id = symbols->entries.count - 1;
    store_bounds(&atom->bounds, atom_bounds(atom));
    Polynomial p;
    polynomial_set(&p, DIM(1));
    p.terms[0].atoms[0] = atom;
    Dim dim = intern_polynomial_locked(symbols, &p);
    return !dim_is_valid(dim) || map_put(map, key, key_size, dim.expression) ? dim : dim_invalid(FAULT_MEMORY);
}

Dim intern_atom(Symbols *symbols, AtomKind kind, Dim a, Dim b) {
    const DimExpression none = {0}, *x = a.expression ? a.expression : &none, *y = b.expression ? b.expression : &none;
    bool is_operand = kind == ATOM_MIN || kind == ATOM_MAX || kind == ATOM_BROADCAST || kind == ATOM_GROUP;
    Atom atom = {.kind = kind,
                 .symbol = -1,
                 .a = a,
                 .b = b,
                 .weight = 1 + x->weight + y->weight,
                 .depth = 1 + (int)max_i64(x->depth, y->depth),
                 .factor = is_operand ? common_divisor(dim_known_factor(a), dim_known_factor(b)) : 1};
    int64_t key[] = {kind, a.value, x->id, b.value, y->id}; /* no expression has the id 0 */
    mutex_lock(&symbols->lock);
    Dim dim = {.expression = map_get(&symbols->by_atom, key, sizeof key)};
    if (!dim.expression)
        dim = add_atom_locked(symbols, &atom, &symbols->by_atom, key, sizeof key);
    mutex_unlock(&symbols->lock);
    return dim;
}

static Dim add_symbol_locked(Symbols *symbols, const char *name, int64_t lowest, int64_t highest) {
    size_t length = strlen(name);
    Atom atom = {.kind = ATOM_SYMBOL,
                 .symbol = symbols->symbols.count,
                 .name = pool_text(&symbols->pool, name, length),
                 .weight = 1,
                 .factor = 1,
                 .bounds = {lowest, lowest >= 0 && highest == INT64_MAX ? max_i64(lowest, EXTENT_CEILING) : highest}};
    if (!atom.name || !VECTOR_RESERVE(&symbols->symbols, symbols->symbols.count + 1))
        return dim_invalid(FAULT_MEMORY);
    Dim dim = add_atom_locked(symbols, &atom, &symbols->by_name, name, length);
    if (dim_is_valid(dim))
        symbols->symbols.at[symbols->symbols.count++] = dim;
    return dim;
}

Dim symbols_named(Symbols *symbols, const char *name) {
    mutex_lock(&symbols->lock);
    Dim dim = {.expression = map_get_text(&symbols->by_name, name)};
    if (!dim.expression)
        dim = add_symbol_locked(symbols, name, 0, INT64_MAX);
    mutex_unlock(&symbols->lock);
    return dim;
}

Dim symbols_fresh(Symbols *symbols, int64_t lowest, int64_t highest) {
    mutex_lock(&symbols->lock);
    Label name = label_printf("_n%d", symbols->symbols.count);
    for (int attempt = 1; map_get_text(&symbols->by_name, name.chars); attempt++)
        name = label_printf("_n%d_%d", symbols->symbols.count, attempt);
    Dim dim = add_symbol_locked(symbols, name.chars, lowest, highest);
    mutex_unlock(&symbols->lock);
    return dim;
}

int symbols_count(Symbols *symbols) {
    mutex_lock(&symbols->lock);
    int count = symbols->symbols.count;
    mutex_unlock(&symbols->lock);
    return count;
}

Dim symbols_dim(Symbols *symbols, int symbol) {
    mutex_lock(&symbols->lock);
    Dim dim = symbols->symbols.at[symbol];
    mutex_unlock(&symbols->lock);
    return dim;
}

const char *symbols_name(Symbols *symbols, int symbol) {
    return symbols_dim(symbols, symbol).expression->terms->atoms[0]->name;
}

int symbols_find(Symbols *symbols, const char *name) {
    mutex_lock(&symbols->lock);
    Dim dim = {.expression = map_get_text(&symbols->by_name, name)};
    mutex_unlock(&symbols->lock);
    return dim_symbol(dim);
}

void symbols_narrow(Symbols *symbols, int symbol, int64_t lowest, int64_t highest) {
    int first = symbols_dim(symbols, symbol).expression->terms->atoms[0]->id;
    mutex_lock(&symbols->lock);
    tighten(&symbols->entries.at[first].atom->bounds, (Interval){lowest, highest});
    for (int i = first + 1; i < symbols->entries.count; i++) {
        Entry entry = symbols->entries.at[i];
        if (entry.atom) {
            tighten(&entry.atom->bounds, atom_bounds(entry.atom));
            continue;
        }
        Polynomial p;
        polynomial_set(&p, (Dim){.expression = entry.expression});
        tighten(&entry.expression->bounds, polynomial_bounds(&p));
    }
    mutex_unlock(&symbols->lock);
}
