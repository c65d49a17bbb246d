/* Recognises the work around a product that op_projection can do itself. */
#pragma once

#include "graph/rewrite.h"
#include "ops/decoding.h"
#include "ops/map.h"

typedef struct PrologueMatch {
    ProjectionAttrs attrs;
    const Value *x, *factor, *shift; /* a norm may lack the last two */
} PrologueMatch;

/* Either may leave anything in `match` when it fails. */
bool match_norm(const Value *value, PrologueMatch *match);
bool match_gate(const Value *value, PrologueMatch *match);

/* The x of `x FUNCTION vector`, where that is a constant that all rows share. */
const Value *match_with_vector(const Value *value, MapFunction function, const Value **vector);

bool has_constant_matrix(const Node *node); /* a matmul, of which that is the second operand */

/* Such a vector of the old graph, with one axis. Takes NULL. */
Value *build_vector(Rewrite *r, const Value *old, Dim columns);
