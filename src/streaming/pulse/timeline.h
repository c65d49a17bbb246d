/* How the extents of a graph grow with its time symbol. */
#pragma once

#include "graph/graph.h"

/* Every other symbol counts as 1. */
typedef struct Timeline {
    int symbol;
    int64_t step;    /* by which the symbol advances in each run */
    int64_t horizon; /* a number of steps that the model accepts, as large as was tried */
    bool is_bounded; /* it accepts no more */
    int symbol_count;
    int64_t *values;
} Timeline;

/* Lays steps of `frames` along `extent`. If some stride does not divide that, refuses with sizes that it does. */
fr_status timeline_open(const Graph *graph, int symbol, Dim extent, int64_t frames, Timeline *timeline,
                        fr_error *error);
fr_status timeline_add_symbols(Timeline *timeline, Symbols *symbols, fr_error *error); /* those made since */
void timeline_close(Timeline *timeline);

int64_t timeline_at(const Timeline *timeline, Dim dim, int64_t steps);
int64_t timeline_slope(const Timeline *timeline, Dim dim); /* its growth in one step */

/* Whether it is one number for every stream that is not very short, as `min(3, S)` is. */
bool timeline_settles(const Timeline *timeline, Dim dim, int64_t *number);

static inline bool is_timed(const Timeline *timeline, Dim dim) {
    return dim_mentions(dim, timeline->symbol);
}
