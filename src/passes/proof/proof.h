/* Proves claims about masks, and other values that follow from positions, for every length and position at once.
 *
 * A claim ranges over a few integer variables. It asks for single elements of values, at indices that are expressions
 * of the variables, and gets expressions or bounds back. Where those do not decide it, a variable's range is halved
 * and both halves are tried (branch and bound). Whatever cannot be followed is unbounded, so a proof errs one way. */
#pragma once

#include "graph/graph.h"

enum { MAX_PROOF_VARIABLES = 4 };

/* What is known of one element. Integers and bools always have an expression. */
typedef struct Element {
    double low, high;
    Dim dim;
    int64_t divisor;  /* the element is exactly dim / divisor; 0 if only its bounds are known */
    unsigned depends; /* a bit for each variable whose range may be why the bounds differ */
} Element;

typedef struct Case Case; /* one range for each variable */

typedef struct Range {
    int64_t first, last;
} Range;

typedef struct Claim {
    /* Gives a bool: true if the claim holds throughout the case. */
    Element (*test)(Case *c, const Dim *variables, void *context);
    /* Optional: an element of one of the graph's inputs, which are otherwise unknown. */
    bool (*input)(Case *c, const Value *input, const Dim *index, Dim *element, void *context);
    void *context;
    /* Earlier variables are halved first, and lower halves are tried first. The last variable may count time: where
     * it is divided by a constant, its remainders are tried one by one. */
    int count;
    Range ranges[MAX_PROOF_VARIABLES];
} Claim;

/* `*holds` is false for a claim that is false, and for one that is too hard. Fails only for lack of memory. */
fr_status prove(const Claim *claim, bool *holds, fr_error *error);

/* For `test`. */

void case_bind(Case *c, int symbol, Dim value); /* one of the graph's symbols; the others may have any value */
Dim case_dim(Case *c, Dim dim);                 /* an expression of the graph, in the case's variables */
unsigned case_depends(Case *c, Dim dim);        /* as in Element */

/* An index that stands for every element of the value. Set some of its axes to ask for fewer. */
void case_any_index(Case *c, const Value *value, Dim *index);

/* Indices outside the value do not count: the answer is about the ones inside. */
Element element_at(Case *c, const Value *value, const Dim *index);

Element element_of_dim(Case *c, Dim dim);
Element element_undecided(Case *c, unsigned depends); /* a bool */
Element element_is_zero(Case *c, Element x);
Element element_at_most(Case *c, Element x, double limit);
