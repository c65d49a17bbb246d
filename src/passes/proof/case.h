/* What the files of the prover share. */
#pragma once

#include "base/map.h"
#include "ops/map.h"
#include "passes/proof/proof.h"

/* Its expressions are in a table of symbols of its own, whose bounds are the ranges. */
struct Case {
    const Claim *claim;
    Symbols *symbols;
    VECTOR(unsigned) depends; /* by symbol */
    int time;                 /* the last variable's symbol, or -1 */
    int64_t period;           /* of the divisions that it has met */
    Map bound;                /* a symbol of the graph to its Dim */
    Map elements;             /* a value and an index to its Element */
    Map arguments;            /* a branch's input to the value that it stands for */
    Pool pool;
    int depth, steps;
    bool out_of_memory;
};

/* proof.c */
Dim case_fresh(Case *c, int64_t lowest, int64_t highest, unsigned depends); /* any number in that range */
Dim case_divide(Case *c, Dim x, Dim divisor);                               /* rounds down */
void case_remember(Case *c, Map *map, const void *key, size_t key_size, const void *value, size_t size);

/* arithmetic.c */
Element element_between(Case *c, fr_type type, double low, double high, unsigned depends);
Element element_unknown(Case *c, fr_type type, unsigned depends);
Element element_of_scalar(Case *c, fr_type type, Scalar value);
Element element_either(Case *c, fr_type type, Element a, Element b, unsigned depends);
Element element_cast(Case *c, Element x, fr_type type);
Element element_map(Case *c, MapFunction function, fr_type type, const Element *operands); /* as map_apply */

/* tables.c */
Element element_of_table(Case *c, const Tensor *table, const Dim *index);
