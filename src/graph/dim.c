/* Arithmetic on Dims, and the simplifications that keep them canonical and small. */
#include "base/arithmetic.h"
#include "graph/polynomial.h"

/* An expression heavier than this gives up its canonical form to stop growing. */
enum { COMPACT_WEIGHT = 24 };

/* Past this, moving a constant into [0, divisor) could make a sound expression overflow. */
#define LARGE_DIVISOR (INT64_C(1) << 32)

#define PASS_INVALID(a, b)                                                                                             \
    do {                                                                                                               \
        if (!dim_is_valid(a) || !dim_is_valid(b))                                                                      \
            return dim_is_valid(a) ? (b) : (a);                                                                        \
    } while (0)

static bool both_constant(Dim a, Dim b) {
    return !a.expression && !b.expression;
}

static Symbols *table_of(Dim a, Dim b) {
    return a.expression ? a.expression->symbols : b.expression ? b.expression->symbols : NULL;
}

int dim_symbol(Dim dim) {
    const Atom *atom = dim_atom(dim);
    return atom ? atom->symbol : -1;
}

int dim_weight(Dim dim) {
    return dim.expression ? dim.expression->weight : 0;
}

bool dim_is_simpler(Dim a, Dim b) {
    if (!a.expression || !b.expression)
        return !a.expression && b.expression;
    int order = a.expression->weight - b.expression->weight;
    return order ? order < 0 : a.expression->id < b.expression->id;
}

static Dim grouped(Dim dim) {
    return !dim.expression || dim_atom(dim) ? dim : intern_atom(dim.expression->symbols, ATOM_GROUP, dim, DIM(0));
}

static Dim extreme(AtomKind kind, Dim a, Dim b);

/* x - min(x, c) is max(x - c, 0), which names x once. Without this each slice of a slice would double its extent. */
static Dim compacted(Dim sum) {
    const DimExpression *e = sum.expression;
    for (int i = 0; dim_weight(sum) > COMPACT_WEIGHT && i < e->count; i++) {
        const Atom *atom = term_atom(&e->terms[i]);
        int64_t sign = e->terms[i].coefficient;
        if (!atom || (atom->kind != ATOM_MIN && atom->kind != ATOM_MAX) || !dim_is_constant(atom->b))
            continue;
        Polynomial first, second;
        polynomial_set(&first, DIM(0));
        polynomial_add_others(&first, 1, e->terms, e->count, &e->terms[i]);
        second = first;
        polynomial_add(&first, sign, atom->a);
        polynomial_add(&second, sign, atom->b);
        if (first.fault || second.fault || (first.count && first.terms[0].atoms[0]))
            continue;
        AtomKind kind = (atom->kind == ATOM_MIN) == (sign > 0) ? ATOM_MIN : ATOM_MAX;
        return extreme(kind, intern_polynomial(e->symbols, &second), intern_polynomial(e->symbols, &first));
    }
    return sum;
}

static Dim add_multiple(Dim a, int64_t factor, Dim b) {
    PASS_INVALID(a, b);
    if (dim_is(b, 0))
        return a;
    Polynomial sum;
    polynomial_set(&sum, a);
    polynomial_add(&sum, factor, b);
    if (sum.fault == FAULT_TOO_LARGE)
        return add_multiple(grouped(a), factor, grouped(b));
    return compacted(intern_polynomial(table_of(a, b), &sum));
}

Dim dim_add(Dim a, Dim b) {
    int64_t sum;
    if (both_constant(a, b))
        return checked_add(a.value, b.value, &sum) ? DIM(sum) : dim_invalid(FAULT_OVERFLOW);
    return add_multiple(a, 1, b);
}

Dim dim_sub(Dim a, Dim b) {
    int64_t difference;
    if (both_constant(a, b))
        return __builtin_sub_overflow(a.value, b.value, &difference) ? dim_invalid(FAULT_OVERFLOW) : DIM(difference);
    return add_multiple(a, -1, b);
}

Dim dim_mul(Dim a, Dim b) {
    int64_t value;
    if (both_constant(a, b))
        return checked_mul(a.value, b.value, &value) ? DIM(value) : dim_invalid(FAULT_OVERFLOW);
    PASS_INVALID(a, b);
    if (!a.expression)
        return dim_mul(b, a);
    if (dim_is(b, 1))
        return a;
    Polynomial product;
    polynomial_set(&product, DIM(0));
    for (int i = 0; i < a.expression->count; i++)
        polynomial_add_product(&product, &a.expression->terms[i], b);
    if (product.fault == FAULT_TOO_LARGE)
        return dim_mul(grouped(a), grouped(b));
    return intern_polynomial(a.expression->symbols, &product);
}

/* The term that is x / k for a constant k, if there is exactly one. */
static const Term *inner_quotient(const Polynomial *p) {
    const Term *found = NULL;
    for (int i = 0; i < p->count; i++) {
        const Atom *atom = term_atom(&p->terms[i]);
        if (!atom || atom->kind != ATOM_DIV || !dim_is_constant(atom->b) || p->terms[i].coefficient != 1)
            continue;
        if (found)
            return NULL;
        found = &p->terms[i];
    }
    return found;
}

/* No coefficient of `rest` is a multiple of the divisor. */
static Dim divide_rest(Symbols *symbols, Polynomial *rest, int64_t divisor) {
    int64_t common = divisor, merged_divisor;
    for (int i = 0; i < rest->count && rest->terms[i].atoms[0]; i++)
        common = common_divisor(common, rest->terms[i].coefficient);
    for (int i = 0; i < rest->count; i++)
        rest->terms[i].coefficient = floor_divide(rest->terms[i].coefficient, common);
    rest->count -= rest->count && !rest->terms[rest->count - 1].coefficient;
    divisor /= common;

    const Term *inner = inner_quotient(rest);
    if (inner && checked_mul(inner->atoms[0]->b.value, divisor, &merged_divisor) && merged_divisor < LARGE_DIVISOR) {
        Polynomial merged; /* (x / k + y) / n is (x + k * y) / (k * n) */
        polynomial_set(&merged, inner->atoms[0]->a);
        polynomial_add_others(&merged, inner->atoms[0]->b.value, rest->terms, rest->count, inner);
        if (!merged.fault)
            return dim_div(intern_polynomial(symbols, &merged), DIM(merged_divisor));
    }
    Dim dividend = intern_polynomial(symbols, rest);
    if (divisor == 1 || !dim_is_valid(dividend))
        return dividend;
    Interval range = dim_interval(dividend);
    if (range.low > INT64_MIN && range.high < INT64_MAX &&
        floor_divide(range.low, divisor) == floor_divide(range.high, divisor))
        return DIM(floor_divide(range.low, divisor));
    return intern_atom(symbols, ATOM_DIV, dividend, DIM(divisor));
}

static Dim divide_by_constant(const DimExpression *e, int64_t divisor) {
    Polynomial whole, rest;
    polynomial_set(&whole, DIM(0));
    polynomial_set(&rest, DIM(0));
    for (int i = 0; i < e->count; i++) {
        Term term = e->terms[i];
        int64_t coefficient = term.coefficient, remainder = coefficient % divisor;
        bool splits = !remainder || (!term.atoms[0] && divisor < LARGE_DIVISOR);
        term.coefficient = splits ? floor_divide(coefficient, divisor) : 0;
        polynomial_add_term(&whole, &term);
        term.coefficient = !splits ? coefficient : remainder < 0 ? remainder + divisor : remainder;
        polynomial_add_term(&rest, &term);
    }
    return dim_add(intern_polynomial(e->symbols, &whole), divide_rest(e->symbols, &rest, divisor));
}

/* Long division by a symbolic divisor. False if anything is left over. */
static bool divide_exactly(Dim a, Dim b, Polynomial *quotient) {
    Polynomial rest;
    polynomial_set(&rest, a);
    polynomial_set(quotient, DIM(0));
    while (rest.count && !rest.fault && !quotient->fault) {
        Term step;
        if (!term_divide(&rest.terms[0], &b.expression->terms[0], &step))
            return false;
        polynomial_add_term(quotient, &step);
        step.coefficient = -step.coefficient;
        polynomial_add_product(&rest, &step, b);
    }
    return !rest.fault && !quotient->fault;
}

static bool divide_terms(Dim dim, const Term *divisor, Polynomial *quotient) {
    polynomial_set(quotient, dim);
    for (int i = 0; i < quotient->count; i++)
        if (!term_divide(&quotient->terms[i], divisor, &quotient->terms[i]))
            return false;
    return true;
}

static Dim divide_by_expression(Dim a, Dim b) {
    const DimExpression *e = b.expression;
    Polynomial top, bottom;
    Term content = {0};
    for (int i = 0; i < e->count; i++)
        content.coefficient = common_divisor(content.coefficient, e->terms[i].coefficient);
    Dim primitive = divide_terms(b, &content, &bottom) ? intern_polynomial(e->symbols, &bottom) : b;
    PASS_INVALID(a, primitive);
    if (divide_exactly(a, primitive, &top))
        return dim_div(intern_polynomial(e->symbols, &top), DIM(dim_same(primitive, b) ? 1 : content.coefficient));
    for (int k = 0, degree = term_degree(e->terms); k < degree; k++) {
        Term shared = {1, {e->terms->atoms[k]}};
        if (divide_terms(a, &shared, &top) && divide_terms(b, &shared, &bottom))
            return dim_div(intern_polynomial(e->symbols, &top), intern_polynomial(e->symbols, &bottom));
    }
    if (dim_proves_gap(DIM(0), 0, a) && dim_proves_gap(a, 1, b))
        return DIM(0);
    return intern_atom(e->symbols, ATOM_DIV, a, b);
}

Dim dim_div(Dim a, Dim b) {
    PASS_INVALID(a, b);
    if (b.expression)
        return divide_by_expression(a, b);
    if (!b.value)
        return dim_invalid(FAULT_ZERO_DIVISOR);
    if (b.value == 1 || b.value == -1)
        return dim_mul(a, b);
    if (!a.expression)
        return DIM(floor_divide(a.value, b.value));
    if (b.value < 0)
        return dim_div(dim_mul(a, DIM(-1)), dim_mul(b, DIM(-1)));
    return divide_by_constant(a.expression, b.value);
}

Dim dim_ceil_div(Dim a, Dim b) {
    if (both_constant(a, b) && b.value != 0 && b.value != -1)
        return DIM(floor_divide(a.value, b.value) + (a.value % b.value != 0));
    if (dim_is_constant(b) && b.value > 0)
        return dim_add(dim_div(dim_sub(a, DIM(1)), b), DIM(1));
    return dim_mul(dim_div(dim_mul(a, DIM(-1)), b), DIM(-1));
}

Dim dim_mod(Dim a, Dim b) {
    return dim_sub(a, dim_mul(dim_div(a, b), b));
}

/* For operations that commute: older expressions first, constants last. */
static Dim intern_in_order(AtomKind kind, Dim a, Dim b) {
    bool swap = !a.expression || (b.expression && b.expression->id < a.expression->id);
    return intern_atom(table_of(a, b), kind, swap ? b : a, swap ? a : b);
}

/* Whether the min or max of the two is always `a`. */
static bool prevails(AtomKind kind, Dim a, Dim b) {
    return dim_is_valid(b) && (kind == ATOM_MIN ? dim_proves_gap(a, 0, b) : dim_proves_gap(b, 0, a));
}

/* If `x` is min(p, q) + c and `other` prevails over q + c, then p + c serves for `x`. So too for max. */
static Dim without_beaten_operand(AtomKind kind, Dim x, Dim other) {
    const DimExpression *e = x.expression;
    if (!e || e->count > 2 || e->terms[0].coefficient != 1 || (e->count == 2 && e->terms[1].atoms[0]))
        return x;
    const Atom *atom = term_atom(e->terms);
    if (!atom || atom->kind != kind)
        return x;
    Dim shift = DIM(e->count == 2 ? e->terms[1].coefficient : 0);
    Dim p = dim_add(atom->a, shift), q = dim_add(atom->b, shift);
    Dim kept = prevails(kind, other, q) ? p : prevails(kind, other, p) ? q : x;
    return dim_is_valid(kept) && dim_weight(kept) < dim_weight(x) ? kept : x;
}

static Dim extreme(AtomKind kind, Dim a, Dim b) {
    PASS_INVALID(a, b);
    if (dim_same(a, b) || prevails(kind, a, b))
        return a;
    if (prevails(kind, b, a))
        return b;
    Dim x = without_beaten_operand(kind, a, b), y = without_beaten_operand(kind, b, x);
    return dim_same(x, a) && dim_same(y, b) ? intern_in_order(kind, a, b) : extreme(kind, x, y);
}

Dim dim_min(Dim a, Dim b) {
    return extreme(ATOM_MIN, a, b);
}

Dim dim_max(Dim a, Dim b) {
    return extreme(ATOM_MAX, a, b);
}

static bool broadcasts_over(Dim whole, Dim part) {
    const Atom *atom = dim_atom(whole);
    return dim_same(whole, part) ||
           (atom && atom->kind == ATOM_BROADCAST && (broadcasts_over(atom->a, part) || broadcasts_over(atom->b, part)));
}

Dim dim_broadcast(Dim a, Dim b) {
    PASS_INVALID(a, b);
    if (dim_is(a, 1))
        return b;
    Interval range = dim_interval(a);
    if (range.low > 1 || range.high < 1 || dim_is(b, 1) || broadcasts_over(a, b))
        return a;
    const Atom *atom = dim_atom(b);
    if (atom && atom->kind == ATOM_BROADCAST && dim_same(atom->a, a))
        return b;
    return intern_atom(table_of(a, b), ATOM_BROADCAST, a, b);
}

Dim dim_less(Dim a, Dim b) {
    PASS_INVALID(a, b);
    if (dim_proves_gap(a, 1, b))
        return DIM(1);
    return dim_proves_gap(b, 0, a) ? DIM(0) : intern_atom(table_of(a, b), ATOM_LESS, a, b);
}

Dim dim_equal(Dim a, Dim b) {
    PASS_INVALID(a, b);
    if (dim_same(a, b) || (dim_proves_gap(a, 0, b) && dim_proves_gap(b, 0, a)))
        return DIM(1);
    return dim_proves_gap(a, 1, b) || dim_proves_gap(b, 1, a) ? DIM(0) : intern_in_order(ATOM_EQUAL, a, b);
}

Dim dim_select(Dim condition, Dim if_one, Dim if_zero) {
    if (dim_is_constant(condition))
        return condition.value ? if_one : if_zero;
    return dim_add(dim_mul(condition, if_one), dim_mul(dim_sub(DIM(1), condition), if_zero));
}

static Dim replace_in_atom(const Atom *atom, DimReplacer replace, void *context, Symbols *symbols) {
    static Dim (*const operations[])(Dim, Dim) = {
        [ATOM_DIV] = dim_div,   [ATOM_MIN] = dim_min,     [ATOM_MAX] = dim_max,  [ATOM_BROADCAST] = dim_broadcast,
        [ATOM_LESS] = dim_less, [ATOM_EQUAL] = dim_equal, [ATOM_GROUP] = dim_add};
    if (atom->kind == ATOM_SYMBOL)
        return replace(context, atom->symbol, symbols_dim(symbols, atom->symbol));
    Dim a = dim_replace_symbols(atom->a, replace, context), b = dim_replace_symbols(atom->b, replace, context);
    if (dim_same(a, atom->a) && dim_same(b, atom->b))
        return intern_atom(symbols, atom->kind, a, b);
    return atom->kind == ATOM_DIV && dim_is(b, 0) ? b : operations[atom->kind](a, b);
}

Dim dim_replace_symbols(Dim dim, DimReplacer replace, void *context) {
    if (!dim.expression || !dim_is_valid(dim))
        return dim;
    Dim sum = DIM(0);
    for (int i = 0; i < dim.expression->count; i++) {
        const Term *term = &dim.expression->terms[i];
        Dim product = DIM(term->coefficient);
        for (int k = 0, degree = term_degree(term); k < degree; k++)
            product = dim_mul(product, replace_in_atom(term->atoms[k], replace, context, dim.expression->symbols));
        sum = dim_add(sum, product);
    }
    return sum;
}

typedef struct Substitution {
    int symbol;
    Dim replacement;
} Substitution;

static Dim substitute_one(void *context, int symbol, Dim itself) {
    const Substitution *substitution = context;
    return symbol == substitution->symbol ? substitution->replacement : itself;
}

Dim dim_substitute(Dim dim, int symbol, Dim replacement) {
    if (!dim_mentions(dim, symbol))
        return dim;
    return dim_replace_symbols(dim, substitute_one, &(Substitution){symbol, replacement});
}
