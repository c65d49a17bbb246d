/* Exporters often name the extents of a mask apart from those of its tokens. Either may then be 1 and broadcast, and no
 * attention is recognised. So a plan has one variant for inputs in which such extents are equal, as they nearly always
 * are, and makes another if they ever differ. */
#pragma once

#include "graph/graph.h"

enum { MOST_TIES = 16 };

typedef struct InputAxis {
    int port, axis;
} InputAxis;

typedef struct Ties {
    InputAxis pairs[MOST_TIES][2];
    int count;
    bool are_assumed;
} Ties;

/* Finds the pairs, and gives each one symbol unless `inputs`, by port or NULL, has one that differs. */
fr_status graph_tie_extents(Graph **graph, const Tensor *const *inputs, bool keep_constants, Ties *ties,
                            fr_error *error);

/* An input of the wrong rank is left for the binding to refuse. */
static inline bool ties_hold(const Ties *ties, const Tensor *const *inputs) {
    for (int i = 0; inputs && i < ties->count; i++) {
        const InputAxis *pair = ties->pairs[i];
        const Tensor *x = inputs[pair[0].port], *y = inputs[pair[1].port];
        if (x && y && pair[0].axis < x->rank && pair[1].axis < y->rank &&
            x->shape[pair[0].axis] != y->shape[pair[1].axis])
            return false;
    }
    return true;
}
