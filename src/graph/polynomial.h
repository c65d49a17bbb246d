/* The inside of a Dim: a polynomial with integer coefficients over atoms. Private to the dim_*.c files. */
#pragma once

#include "graph/dim.h"

#include <stdatomic.h>

enum {
    MAX_DEGREE = 10,
    MAX_TERMS = 32,
    MAX_WEIGHT = 1 << 14 /* of an expression written out in full, which is what evaluating or printing it costs */
};

/* Comparisons take a symbol that is never negative and has no upper bound to be an extent, and so below this. That is
 * what lets a slice "to INT64_MAX" or "from INT64_MIN" simplify. */
#define EXTENT_CEILING (INT64_C(1) << 56)

/* INT64_MIN as the low end and INT64_MAX as the high end are infinite. */
typedef struct Interval {
    int64_t low, high;
} Interval;

/* Read without the lock. It only ever tightens, so any mix of old and new ends is true. */
typedef struct SharedInterval {
    _Atomic int64_t low, high;
} SharedInterval;

typedef enum AtomKind {
    ATOM_SYMBOL,
    ATOM_DIV,
    ATOM_MIN,
    ATOM_MAX,
    ATOM_BROADCAST,
    ATOM_LESS,
    ATOM_EQUAL,
    ATOM_GROUP /* `a` in brackets, where multiplying out would give too many terms */
} AtomKind;

typedef struct Atom {
    AtomKind kind;
    int id; /* by age, so greater than those of the atoms inside it */
    int symbol;
    const char *name;
    Dim a, b;
    int weight, depth;
    int64_t factor;
    SharedInterval bounds;
} Atom;

typedef struct Term {
    int64_t coefficient;
    const Atom *atoms[MAX_DEGREE]; /* by rising id, then NULL */
} Term;

typedef struct DimExpression {
    Symbols *symbols; /* NULL if it is invalid */
    int id, weight, depth;
    SharedInterval bounds;
    int count;
    const Term *terms;
} DimExpression;

typedef enum Fault { FAULT_NONE, FAULT_OVERFLOW, FAULT_ZERO_DIVISOR, FAULT_TOO_LARGE, FAULT_MEMORY, FAULT_COUNT } Fault;

/* A sum being worked on. Terms are in graded lexicographic order, so the constant is last; none is zero. */
typedef struct Polynomial {
    Fault fault; /* sticks */
    int count;
    Term terms[MAX_TERMS];
} Polynomial;

static inline Interval interval_load(const SharedInterval *shared) {
    return (Interval){shared->low, shared->high};
}

static inline Interval dim_interval(Dim dim) {
    return dim.expression ? interval_load(&dim.expression->bounds) : (Interval){dim.value, dim.value};
}

static inline int term_degree(const Term *term) {
    int degree = 0;
    while (degree < MAX_DEGREE && term->atoms[degree])
        degree++;
    return degree;
}

/* NULL unless the term is a multiple of one atom. */
static inline const Atom *term_atom(const Term *term) {
    return term->atoms[1] ? NULL : term->atoms[0];
}

/* NULL unless the Dim is one atom and nothing more. */
static inline const Atom *dim_atom(Dim dim) {
    const DimExpression *e = dim.expression;
    return e && e->count == 1 && e->terms->coefficient == 1 ? term_atom(e->terms) : NULL;
}

/* polynomial.c */
int64_t floor_divide(int64_t a, int64_t b); /* where that does not overflow; 0 if b is 0 */
int64_t common_divisor(int64_t a, int64_t b);
bool term_divide(const Term *a, const Term *b, Term *quotient); /* false unless exact */
void polynomial_set(Polynomial *p, Dim dim);
void polynomial_add_term(Polynomial *p, const Term *term);
void polynomial_add_product(Polynomial *p, const Term *factor, Dim dim);
void polynomial_add(Polynomial *p, int64_t factor, Dim dim);
void polynomial_add_others(Polynomial *p, int64_t factor, const Term *terms, int count, const Term *left_out);

/* dim_bounds.c */
Interval atom_bounds(const Atom *atom);
Interval polynomial_bounds(const Polynomial *p);
bool dim_proves_gap(Dim a, int64_t gap, Dim b); /* a + gap <= b always, for a gap of 0 or 1 */

/* symbols.c */
Dim dim_invalid(Fault fault);
Dim intern_polynomial(Symbols *symbols, const Polynomial *p);
Dim intern_atom(Symbols *symbols, AtomKind kind, Dim a, Dim b);
