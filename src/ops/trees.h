/* What op_trees' reference loops and its kernels share. */
#pragma once

#include "ops/search.h"

#include <math.h>

/* Between these two, NaN in `scores` stands for no vote so far. */
void trees_open_vote(TreeAggregate aggregate, double *scores, int64_t count);
void trees_close_vote(TreeAggregate aggregate, double *scores, int64_t count);

static inline void trees_vote(TreeAggregate aggregate, double *score, double weight) {
    *score = aggregate == TREES_SUM   ? *score + weight
             : aggregate == TREES_MIN ? fmin(*score, weight)
                                      : fmax(*score, weight);
}

fr_status fail_leafless_path(fr_error *error);
