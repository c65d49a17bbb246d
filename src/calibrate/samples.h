/* A set of samples, cut into the inputs of single runs. */
#pragma once

#include "runtime/runtime.h"

typedef struct Samples {
    int count; /* of inputs */
    int64_t runs;
    const Tensor **all; /* by input */
    int64_t *each;      /* likewise: how much of its first axis a run takes, 0 for one slice of it, or -1 for all */
} Samples;

/* `given` goes by the ports of `source`, and the samples by the inputs of its `graph`. They point into both `given` and
 * the pool. */
fr_status samples_cut(const Source *source, const Graph *graph, const Tensor *const *given, Pool *pool,
                      Samples *samples, fr_error *error);

/* Is lent the outputs of one run. */
typedef void TakeOutputs(void *context, int64_t run, const Tensor *outputs);

/* Prepares the graph, and runs `runs` of the samples, evenly spread. */
fr_status samples_run(const Samples *samples, Graph *graph, const PlanOptions *options, int64_t runs, TakeOutputs *take,
                      void *context, fr_error *error);
