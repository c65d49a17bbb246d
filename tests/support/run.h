/* Running a graph on a device, for tests. Each fails the test on any error. */
#pragma once

#include "runtime/runtime.h"

typedef struct Runner {
    Plan *plan;
    State *state;
} Runner;

/* Prepares `graph`, which stays the caller's. `options` may be NULL; its device, if NULL, is the reference. */
Runner runner_open(Graph *graph, const PlanOptions *options);
void runner_close(Runner *runner);

/* `inputs` follow the graph's. The outputs are allocated on the host, and the caller releases them. */
void runner_run(Runner *runner, const Tensor *inputs, Tensor *outputs);
fr_status runner_try(Runner *runner, const Tensor *inputs, Tensor *outputs, fr_error *error);

/* All three at once. `device` may be NULL for the reference. */
void run_graph(Graph *graph, Device *device, const Tensor *inputs, Tensor *outputs);
