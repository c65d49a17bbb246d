#include "graph/polynomial.h"

#include "base/arithmetic.h"

#include <string.h>

int64_t floor_divide(int64_t a, int64_t b) {
    return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}

int64_t common_divisor(int64_t a, int64_t b) {
    uint64_t x = a < 0 ? -(uint64_t)a : (uint64_t)a, y = b < 0 ? -(uint64_t)b : (uint64_t)b;
    while (y) {
        uint64_t rest = x % y;
        x = y;
        y = rest;
    }
    return (int64_t)(x > INT64_MAX ? x / 2 : x);
}

/* Negative if `a` comes first. */
static int compare_terms(const Term *a, const Term *b) {
    int degree = term_degree(a), order = term_degree(b) - degree;
    for (int i = 0; !order && i < degree; i++)
        order = a->atoms[i]->id - b->atoms[i]->id;
    return order;
}

static Fault multiply_terms(const Term *a, const Term *b, Term *product) {
    int a_degree = term_degree(a), b_degree = term_degree(b);
    *product = (Term){0};
    if (!checked_mul(a->coefficient, b->coefficient, &product->coefficient))
        return FAULT_OVERFLOW;
    if (a_degree + b_degree > MAX_DEGREE)
        return FAULT_TOO_LARGE;
    for (int i = 0, j = 0; i + j < a_degree + b_degree;) {
        bool from_a = j == b_degree || (i < a_degree && a->atoms[i]->id < b->atoms[j]->id);
        product->atoms[i + j] = from_a ? a->atoms[i] : b->atoms[j];
        i += from_a;
        j += !from_a;
    }
    return FAULT_NONE;
}

bool term_divide(const Term *a, const Term *b, Term *quotient) {
    if (a->coefficient == INT64_MIN || a->coefficient % b->coefficient)
        return false;
    Term result = {.coefficient = a->coefficient / b->coefficient};
    int matched = 0;
    for (int i = 0, degree = term_degree(a); i < degree; i++) {
        if (a->atoms[i] == b->atoms[matched])
            matched++;
        else
            result.atoms[i - matched] = a->atoms[i];
    }
    *quotient = result;
    return matched == term_degree(b);
}

void polynomial_set(Polynomial *p, Dim dim) {
    p->fault = FAULT_NONE;
    p->count = dim.expression ? dim.expression->count : dim.value != 0;
    if (dim.expression)
        memcpy(p->terms, dim.expression->terms, (size_t)p->count * sizeof(Term));
    else
        p->terms[0] = (Term){.coefficient = dim.value};
}

void polynomial_add_term(Polynomial *p, const Term *term) {
    if (p->fault || !term->coefficient)
        return;
    int at = 0, order = 1;
    while (at < p->count && (order = compare_terms(&p->terms[at], term)) < 0)
        at++;
    Term *place = &p->terms[at];
    if (order && p->count == MAX_TERMS) {
        p->fault = FAULT_TOO_LARGE;
    } else if (order) {
        memmove(place + 1, place, (size_t)(p->count++ - at) * sizeof(Term));
        *place = *term;
    } else if (!checked_add(place->coefficient, term->coefficient, &place->coefficient)) {
        p->fault = FAULT_OVERFLOW;
    } else if (!place->coefficient) {
        memmove(place, place + 1, (size_t)(--p->count - at) * sizeof(Term));
    }
}

static void add_term_product(Polynomial *p, const Term *a, const Term *b) {
    Term product;
    if (p->fault)
        return;
    p->fault = multiply_terms(a, b, &product);
    polynomial_add_term(p, &product);
}

void polynomial_add_product(Polynomial *p, const Term *factor, Dim dim) {
    if (!dim.expression)
        add_term_product(p, factor, &(Term){.coefficient = dim.value});
    for (int i = 0; dim.expression && i < dim.expression->count; i++)
        add_term_product(p, factor, &dim.expression->terms[i]);
}

void polynomial_add(Polynomial *p, int64_t factor, Dim dim) {
    polynomial_add_product(p, &(Term){.coefficient = factor}, dim);
}

void polynomial_add_others(Polynomial *p, int64_t factor, const Term *terms, int count, const Term *left_out) {
    for (int i = 0; i < count; i++)
        if (&terms[i] != left_out)
            add_term_product(p, &(Term){.coefficient = factor}, &terms[i]);
}
