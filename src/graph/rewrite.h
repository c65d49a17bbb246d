/* How a pass works: it visits a graph's nodes in order and builds their replacements in a new graph. Time is linear,
 * and what a replacement leaves unused is dropped at the end. */
#pragma once

#include "graph/builder.h"

typedef struct Rewrite {
    Builder *b;       /* its `name` is already that of the node being visited */
    const Graph *old; /* has `uses` and `consumer`, which the new graph lacks until it is finished */
    void *context;
    struct RewriteState *state;
} Rewrite;

/* Every hook may be NULL. */
typedef struct Pass {
    /* Returns false to have the node copied. Otherwise it has called rewrite_set for each result that is still
     * needed. `inputs` are the node's inputs in the new graph; one that was never set is NULL. */
    bool (*visit)(Rewrite *r, const Node *node, Value *const *inputs);
    /* Runs first, once for each graph. It may map inputs and slots itself, and set `r->context` for this graph. */
    void (*begin)(Rewrite *r);
    /* Runs after the last node. It may declare the outputs itself; if it declares none they are carried over. */
    void (*end)(Rewrite *r);
    /* Optional: whether a requirement of the old graph is left out. */
    bool (*drops)(const Rewrite *r, const Requirement *requirement);
    bool skip_subgraphs; /* otherwise a copied node's subgraphs are rewritten by the same pass */
    bool keep_constants; /* for the builder */
} Pass;

/* Replaces `*graph` (releasing it) on success, and leaves it as it was on failure. Requirements, properties, slots and
 * value names are carried over. */
fr_status graph_rewrite(Graph **graph, const Pass *pass, void *context, fr_error *error);

Value *rewrite_get(Rewrite *r, const Value *old); /* brings constants over on first use; takes NULL */
void rewrite_set(Rewrite *r, const Value *old, Value *replacement);

/* For a value that is yet to be set, to one with other contents: its name, by which tools find it, is not passed on. */
void rewrite_forget_name(Rewrite *r, const Value *old);

/* Adds `node` again over other inputs, and maps its outputs to the results, which it returns. */
Value *const *rewrite_copy(Rewrite *r, const Node *node, Value *const *inputs);

/* From now on, copied facts, attributes and requirements have `replacement` for the symbol. Call it from `begin`. */
void rewrite_substitute(Rewrite *r, int symbol, Dim replacement);
Dim rewrite_dim(Rewrite *r, Dim dim); /* with those substitutions made */
Fact rewrite_fact(Rewrite *r, const Fact *old);

/* Adds the nodes of `graph`, which shares the builder's symbols and has no slots, over `inputs`. Symbols in its
 * inputs' shapes stand for the given values' extents. */
void builder_inline(Builder *b, const Graph *graph, Value *const *inputs, Value **outputs);
