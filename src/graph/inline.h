/* The steps of a rewrite, from which inlining is made too. */
#pragma once

#include "graph/rewrite.h"

/* rewrite.c */
typedef void (*RewriteBody)(Rewrite *r, void *argument);
void rewrite_for_inlining(Builder *b, const Graph *graph, RewriteBody body, void *argument); /* with no hooks */
bool rewrite_substitutes(const Rewrite *r, int symbol);
void rewrite_declare_state(Rewrite *r); /* slots and properties */
void rewrite_nodes(Rewrite *r);
void rewrite_set_slots(Rewrite *r);
void rewrite_requirements(Rewrite *r);

/* inline.c: maps the old graph's inputs to these values, and the symbols in their shapes to these extents. */
void rewrite_bind_inputs(Rewrite *r, Value *const *inputs);
