/* Common subexpression elimination (CSE): the nodes that a builder was asked for, so that an equal one gets the same
 * results. Private to src/graph. */
#pragma once

#include "base/map.h"
#include "graph/graph.h"

typedef struct CseEntry {
    const Node *node;
    Value *const *results;
} CseEntry;

/* Most values have one reader, so the first is kept by the value's id. That spares a large graph a miss of the
 * processor's cache for each node. */
typedef struct CseTable {
    VECTOR(CseEntry) first; /* by the id of a node's newest input */
    Map others;             /* a node's hash to its entry */
    Pool pool;
} CseTable;

Value *const *cse_find(const CseTable *cse, const Node *node);        /* NULL if it is new */
bool cse_add(CseTable *cse, const Node *node, Value *const *results); /* false if memory ran out */
void cse_free(CseTable *cse);
