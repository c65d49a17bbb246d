/* Dims at given values of their symbols. This is on the path of every run: nothing here locks or allocates. */
#include "base/arithmetic.h"
#include "graph/polynomial.h"

static bool evaluate_atom(const Atom *atom, const int64_t *values, int64_t *result) {
    if (atom->kind == ATOM_SYMBOL) {
        *result = values ? values[atom->symbol] : SYMBOL_UNBOUND;
        return *result != SYMBOL_UNBOUND;
    }
    int64_t a, b;
    if (!dim_try_evaluate(atom->a, values, &a) || !dim_try_evaluate(atom->b, values, &b))
        return false;
    switch (atom->kind) {
    case ATOM_DIV:
        if (b == -1)
            return checked_mul(a, b, result);
        *result = floor_divide(a, b);
        break;
    case ATOM_MIN:
        *result = min_i64(a, b);
        break;
    case ATOM_MAX:
        *result = max_i64(a, b);
        break;
    case ATOM_BROADCAST:
        *result = a == 1 ? b : a;
        break;
    case ATOM_LESS:
        *result = a < b;
        break;
    case ATOM_EQUAL:
        *result = a == b;
        break;
    default:
        *result = a;
    }
    return true;
}

bool dim_try_evaluate(Dim dim, const int64_t *values, int64_t *result) {
    const DimExpression *e = dim.expression;
    int64_t sum = dim.value;
    for (int i = 0; e && i < e->count; i++) {
        const Term *term = &e->terms[i];
        int64_t product = term->coefficient, factor;
        for (int k = 0; k < MAX_DEGREE && term->atoms[k]; k++)
            if (!evaluate_atom(term->atoms[k], values, &factor) || !checked_mul(product, factor, &product))
                return false;
        if (!checked_add(sum, product, &sum))
            return false;
    }
    *result = sum;
    return !e || e->symbols;
}

int64_t dim_evaluate(Dim dim, const int64_t *values) {
    int64_t result = dim.value;
    return !dim.expression || dim_try_evaluate(dim, values, &result) ? result : 0;
}

/* Stops at, and returns, the first symbol for which `wanted` is true. */
static const Atom *find_symbol(Dim dim, bool (*wanted)(const Atom *symbol, void *context), void *context) {
    for (int i = 0; dim.expression && i < dim.expression->count; i++) {
        const Term *term = &dim.expression->terms[i];
        for (int k = 0; k < MAX_DEGREE && term->atoms[k]; k++) {
            const Atom *atom = term->atoms[k], *found;
            if (atom->kind == ATOM_SYMBOL && wanted(atom, context))
                return atom;
            if ((found = find_symbol(atom->a, wanted, context)) || (found = find_symbol(atom->b, wanted, context)))
                return found;
        }
    }
    return NULL;
}

static bool has_number(const Atom *symbol, void *number) {
    return symbol->symbol == *(int *)number;
}

bool dim_mentions(Dim dim, int symbol) {
    return find_symbol(dim, has_number, &symbol) != NULL;
}

typedef struct Visitor {
    void (*visit)(void *context, int symbol);
    void *context;
} Visitor;

static bool call_visitor(const Atom *symbol, void *context) {
    const Visitor *visitor = context;
    visitor->visit(visitor->context, symbol->symbol);
    return false;
}

void dim_visit_symbols(Dim dim, void (*visit)(void *context, int symbol), void *context) {
    find_symbol(dim, call_visitor, &(Visitor){visit, context});
}

static void mark(void *mentioned, int symbol) {
    ((bool *)mentioned)[symbol] = true;
}

void dim_mark_symbols(Dim dim, bool *mentioned) {
    dim_visit_symbols(dim, mark, mentioned);
}

typedef struct Equation {
    Dim dim;
    int64_t extent, *values;
    const Atom *unknown;
} Equation;

static bool is_another_unknown(const Atom *symbol, void *context) {
    const Equation *equation = context;
    return symbol != equation->unknown && equation->values[symbol->symbol] == SYMBOL_UNBOUND;
}

/* How an expression moves as the unknown grows. Those of a sum's terms combine by `|`. */
enum { STEADY = 0, RISES = 1, FALLS = 2, WANDERS = RISES | FALLS };

static unsigned scaled_trend(unsigned trend, int64_t factor) {
    return factor > 0 ? trend : factor < 0 ? (trend & RISES) << 1 | trend >> 1 : STEADY;
}

static unsigned trend_of(Dim dim, const int64_t *values);

static unsigned atom_trend(const Atom *atom, const int64_t *values) {
    if (atom->kind == ATOM_SYMBOL)
        return values[atom->symbol] == SYMBOL_UNBOUND ? RISES : STEADY;
    unsigned a = trend_of(atom->a, values), b = trend_of(atom->b, values);
    int64_t divisor;
    if (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX || atom->kind == ATOM_GROUP)
        return a | b;
    if (atom->kind == ATOM_DIV && dim_try_evaluate(atom->b, values, &divisor))
        return scaled_trend(a, divisor);
    return a | b ? WANDERS : STEADY;
}

static unsigned term_trend(const Term *term, const int64_t *values) {
    unsigned trend = STEADY;
    int moving = 0, sign = term->coefficient < 0 ? -1 : 1;
    bool may_be_negative = false;
    for (int k = 0, degree = term_degree(term); k < degree; k++) {
        int64_t value;
        if (evaluate_atom(term->atoms[k], values, &value)) {
            sign *= (value > 0) - (value < 0);
            continue;
        }
        trend |= atom_trend(term->atoms[k], values);
        may_be_negative |= term->atoms[k]->bounds.low < 0;
        moving++;
    }
    return scaled_trend(moving > 1 && may_be_negative ? WANDERS : trend, sign);
}

static unsigned trend_of(Dim dim, const int64_t *values) {
    unsigned trend = STEADY;
    for (int i = 0; dim.expression && i < dim.expression->count; i++)
        trend |= term_trend(&dim.expression->terms[i], values);
    return trend;
}

static bool is_linear(const Equation *equation) {
    const DimExpression *e = equation->dim.expression;
    int symbol = equation->unknown->symbol;
    for (int i = 0; i < e->count; i++) {
        const Term *term = &e->terms[i];
        for (int k = 0, power = 0, degree = term_degree(term); k < degree; k++) {
            const Atom *atom = term->atoms[k];
            power += atom == equation->unknown;
            if (power > 1 || dim_mentions(atom->a, symbol) || dim_mentions(atom->b, symbol))
                return false;
        }
    }
    return true;
}

static bool value_at(const Equation *equation, int64_t guess, int64_t *result) {
    int64_t *place = &equation->values[equation->unknown->symbol];
    *place = guess;
    bool sound = dim_try_evaluate(equation->dim, equation->values, result);
    *place = SYMBOL_UNBOUND;
    return sound;
}

static DimSolution accept(const Equation *equation, int64_t guess) {
    Interval range = interval_load(&equation->unknown->bounds);
    int64_t found;
    if (guess < range.low || guess > range.high || !value_at(equation, guess, &found) || found != equation->extent)
        return DIM_CONFLICTS;
    equation->values[equation->unknown->symbol] = guess;
    return DIM_SOLVED;
}

static DimSolution solve_linear(const Equation *equation) {
    int64_t at_zero, at_one, slope, distance;
    if (!value_at(equation, 0, &at_zero) || !value_at(equation, 1, &at_one) ||
        __builtin_sub_overflow(at_one, at_zero, &slope) ||
        __builtin_sub_overflow(equation->extent, at_zero, &distance) || distance == INT64_MIN)
        return DIM_CONFLICTS;
    if (!slope)
        return distance ? DIM_CONFLICTS : DIM_UNDETERMINED;
    return accept(equation, distance / slope);
}

/* An overflow counts as having gone past the extent. */
static bool falls_short(const Equation *equation, int64_t guess, unsigned trend) {
    int64_t found;
    return value_at(equation, guess, &found) && (trend == RISES ? found < equation->extent : found > equation->extent);
}

/* Doubles the step and then halves it, so the cost is the logarithm of the answer. */
static DimSolution solve_monotonic(const Equation *equation, unsigned trend) {
    Interval range = interval_load(&equation->unknown->bounds);
    int64_t low = clamp_i64(range.low, -EXTENT_CEILING, EXTENT_CEILING), high = low;
    for (int64_t step = 1; high < min_i64(range.high, EXTENT_CEILING) && falls_short(equation, high, trend);
         step *= 2) {
        low = high + 1;
        high = min_i64(high + step, range.high);
    }
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (falls_short(equation, middle, trend))
            low = middle + 1;
        else
            high = middle;
    }
    return accept(equation, low);
}

DimSolution dim_solve(Dim dim, int64_t extent, int64_t *values) {
    int64_t found;
    if (dim_try_evaluate(dim, values, &found))
        return found == extent ? DIM_SOLVED : DIM_CONFLICTS;
    Equation equation = {dim, extent, values, NULL};
    equation.unknown = find_symbol(dim, is_another_unknown, &equation);
    if (!equation.unknown)
        return DIM_CONFLICTS;
    if (dim_atom(dim) == equation.unknown)
        return accept(&equation, extent);
    if (find_symbol(dim, is_another_unknown, &equation))
        return DIM_UNDETERMINED;
    if (is_linear(&equation))
        return solve_linear(&equation);
    unsigned trend = trend_of(dim, values);
    return trend == RISES || trend == FALLS ? solve_monotonic(&equation, trend) : DIM_UNDETERMINED;
}
