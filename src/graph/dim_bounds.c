/* Bounds of expressions: interval arithmetic, sharpened by opening up min, max and division where that lets terms
 * cancel, as in S - min(S, 4) or S - 2*(S/2). */
#include "base/arithmetic.h"
#include "graph/polynomial.h"

enum { PROOF_STEPS = 48, PROOF_DEPTH = 8 };

/* A bound this large most likely comes from EXTENT_CEILING, and is reported as none. */
#define REPORTED_CEILING (INT64_C(1) << 40)

static bool is_infinite(int64_t end) {
    return end == INT64_MIN || end == INT64_MAX;
}

static int64_t add_ends(int64_t a, int64_t b, int64_t infinity) {
    int64_t sum;
    if (a == infinity || b == infinity)
        return infinity;
    return checked_add(a, b, &sum) ? sum : a < 0 ? INT64_MIN : INT64_MAX;
}

static int64_t multiply_ends(int64_t a, int64_t b) {
    int64_t product;
    if (!a || !b)
        return 0;
    if (is_infinite(a) || is_infinite(b) || !checked_mul(a, b, &product))
        return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
    return product;
}

static int64_t divide_end(int64_t end, int64_t divisor, int64_t infinity) {
    return end == infinity ? end : floor_divide(end, divisor);
}

static Interval multiply_intervals(Interval a, Interval b) {
    int64_t w = multiply_ends(a.low, b.low), x = multiply_ends(a.low, b.high);
    int64_t y = multiply_ends(a.high, b.low), z = multiply_ends(a.high, b.high);
    return (Interval){min_i64(min_i64(w, x), min_i64(y, z)), max_i64(max_i64(w, x), max_i64(y, z))};
}

static Interval quotient_bounds(Interval a, Interval b) {
    if (b.low < 0) {
        int64_t reach = max_i64(a.high, multiply_ends(a.low, -1));
        return (Interval){multiply_ends(reach, -1), reach};
    }
    int64_t least = max_i64(b.low, 1), most = max_i64(b.high, 1);
    Interval bounds = {divide_end(a.low, a.low < 0 ? least : most, INT64_MIN),
                       divide_end(a.high, a.high < 0 ? most : least, INT64_MAX)};
    return b.low ? bounds : (Interval){min_i64(bounds.low, 0), max_i64(bounds.high, 0)};
}

Interval atom_bounds(const Atom *atom) {
    Interval a = dim_interval(atom->a), b = dim_interval(atom->b);
    switch (atom->kind) {
    case ATOM_SYMBOL:
        return interval_load(&atom->bounds);
    case ATOM_DIV:
        return quotient_bounds(a, b);
    case ATOM_MIN:
        return (Interval){min_i64(a.low, b.low), min_i64(a.high, b.high)};
    case ATOM_MAX:
        return (Interval){max_i64(a.low, b.low), max_i64(a.high, b.high)};
    case ATOM_BROADCAST:
        return (Interval){min_i64(a.low, b.low), max_i64(a.high, b.high)};
    case ATOM_GROUP:
        return a;
    default:
        return (Interval){0, 1};
    }
}

static int64_t interval_floor(const Polynomial *p) {
    int64_t low = 0;
    for (int i = 0; i < p->count; i++) {
        const Term *term = &p->terms[i];
        Interval range = {term->coefficient, term->coefficient};
        for (int k = 0, degree = term_degree(term); k < degree; k++)
            range = multiply_intervals(range, interval_load(&term->atoms[k]->bounds));
        low = add_ends(low, range.low, INT64_MIN);
    }
    return low;
}

/* Whether the term is at least each of its two cases, rather than only at least the lesser. */
static bool above_both_cases(const Term *term) {
    return term->atoms[0]->kind == (term->coefficient > 0 ? ATOM_MAX : ATOM_MIN);
}

static bool can_open(const Atom *atom) {
    if (!atom)
        return false;
    if (atom->kind == ATOM_DIV)
        return dim_is_constant(atom->b) && atom->b.value > 0;
    return atom->kind == ATOM_MIN || atom->kind == ATOM_MAX || atom->kind == ATOM_BROADCAST;
}

/* Terms whose cases must all be examined go first, so that each case can then pick its best among the others. */
static const Term *term_to_open(const Polynomial *p) {
    const Term *outermost = NULL;
    for (int i = p->count - 1; i >= 0; i--) {
        const Term *term = &p->terms[i];
        if (!can_open(term_atom(term)))
            continue;
        if (term->atoms[0]->kind != ATOM_DIV && !above_both_cases(term))
            return term;
        outermost = outermost ? outermost : term;
    }
    return outermost;
}

typedef struct Proof {
    int steps, depth;
} Proof;

static int64_t lower_bound(const Polynomial *p, Proof *proof);

/* Of scale * (p - term) + coefficient * (operand - slack). */
static int64_t bound_of_case(const Polynomial *p, const Term *term, int64_t scale, Dim operand, int64_t slack,
                             Proof *proof) {
    Polynomial opened;
    polynomial_set(&opened, DIM(0));
    polynomial_add_others(&opened, scale, p->terms, p->count, term);
    polynomial_add(&opened, term->coefficient, operand);
    polynomial_add(&opened, term->coefficient, DIM(-slack));
    proof->depth++;
    int64_t bound = lower_bound(&opened, proof);
    proof->depth--;
    return bound;
}

static int64_t lower_bound(const Polynomial *p, Proof *proof) {
    if (p->fault)
        return INT64_MIN;
    int64_t plain = interval_floor(p);
    const Term *term = term_to_open(p);
    if (!term || proof->depth == PROOF_DEPTH || proof->steps++ >= PROOF_STEPS)
        return plain;
    const Atom *atom = term->atoms[0];
    if (atom->kind == ATOM_DIV) { /* a - (k - 1) <= k * (a / k) <= a */
        int64_t k = atom->b.value,
                scaled = bound_of_case(p, term, k, atom->a, term->coefficient > 0 ? k - 1 : 0, proof);
        return scaled == INT64_MIN ? plain : max_i64(plain, floor_divide(scaled - 1, k) + 1);
    }
    int64_t first = bound_of_case(p, term, 1, atom->a, 0, proof), second = bound_of_case(p, term, 1, atom->b, 0, proof);
    return max_i64(plain, above_both_cases(term) ? max_i64(first, second) : min_i64(first, second));
}

Interval polynomial_bounds(const Polynomial *p) {
    Polynomial negated;
    polynomial_set(&negated, DIM(0));
    polynomial_add_others(&negated, -1, p->terms, p->count, NULL);
    int64_t below = lower_bound(&negated, &(Proof){0});
    if (negated.fault) { /* the constant is INT64_MIN */
        polynomial_set(&negated, DIM(INT64_MAX));
        polynomial_add_others(&negated, -1, p->terms, p->count, &p->terms[p->count - 1]);
        below = lower_bound(&negated, &(Proof){0});
    }
    return (Interval){lower_bound(p, &(Proof){0}), below == INT64_MIN ? INT64_MAX : -below};
}

bool dim_proves_gap(Dim a, int64_t gap, Dim b) {
    int64_t highest = dim_interval(a).high, lowest = dim_interval(b).low;
    if (gap ? highest < lowest : highest <= lowest)
        return true;
    if (dim_is_constant(a) || dim_is_constant(b))
        return false;
    Polynomial difference;
    polynomial_set(&difference, b);
    polynomial_add(&difference, -1, a);
    return lower_bound(&difference, &(Proof){0}) >= gap;
}

int64_t dim_lowest(Dim dim) {
    int64_t low = dim_interval(dim).low;
    return dim.expression && low <= -REPORTED_CEILING ? INT64_MIN : low;
}

int64_t dim_highest(Dim dim) {
    int64_t high = dim_interval(dim).high;
    return dim.expression && high >= REPORTED_CEILING ? INT64_MAX : high;
}

int64_t dim_known_factor(Dim dim) {
    if (!dim.expression)
        return common_divisor(dim.value, 0);
    int64_t factor = dim_is_valid(dim) ? 0 : 1;
    for (int i = 0; i < dim.expression->count; i++) {
        const Term *term = &dim.expression->terms[i];
        int64_t product = term->coefficient, larger;
        for (int k = 0, degree = term_degree(term); k < degree; k++)
            product = checked_mul(product, term->atoms[k]->factor, &larger) ? larger : product;
        factor = common_divisor(factor, product);
    }
    return factor;
}
