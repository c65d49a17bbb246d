/* The nodes that a builder was asked for, so that an equal one gets the same results. Private to src/graph. */
#pragma once

#include "base/map.h"
#include "graph/graph.h"

typedef struct Twin {
    const Node *node;
    Value *const *results;
} Twin;

/* Most values have one reader, so the first is kept by the value's id. That spares a large graph a miss of the
 * processor's cache for each node. */
typedef struct Twins {
    VECTOR(Twin) first; /* by the id of a node's newest input */
    Map others;         /* a node's hash to its Twin */
    Pool pool;
} Twins;

Value *const *twins_find(const Twins *twins, const Node *node);        /* NULL if it is new */
bool twins_add(Twins *twins, const Node *node, Value *const *results); /* false if memory ran out */
void twins_free(Twins *twins);
