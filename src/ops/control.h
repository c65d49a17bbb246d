/* Control flow, and ops whose results' shapes depend on data. */
#pragma once

#include "graph/op.h"

/* Inputs: a bool with one element, then `then_inputs` values for then_graph, then else_graph's. The branches' results
 * agree in type and rank; an extent that differs, or that only a branch binds, becomes a fresh symbol. */
typedef struct IfAttrs {
    Graph *then_graph, *else_graph;
    int64_t then_inputs;
} IfAttrs;
extern const Op op_if;

/* Inputs: the most trips (optional, i64), whether to start (optional, bool), `carried` initial values, then values
 * that each trip gets unchanged. The body takes the trip number (i64 scalar), the carried values and the unchanged
 * ones; it gives whether to go on (bool, one element), the carried values, and any number of values to stack along a
 * new first axis. Results: the last carried values, then the stacks.
 * A carried extent that varies is a fresh symbol in the body's input, bound again on each trip. */
typedef struct LoopAttrs {
    Graph *body;
    int64_t carried;
} LoopAttrs;
extern const Op op_loop;

/* Inputs: `carried` initial values, `scanned` values that are read along their first axis, then unchanged ones. The
 * body takes them in that order (a scanned one without that axis), and gives the carried values, in the same shapes,
 * and values to stack. Every result's shape is known beforehand. The runtime runs it as it runs a loop. */
typedef struct ScanAttrs {
    Graph *body;
    int64_t carried, scanned;
} ScanAttrs;
extern const Op op_scan;

/* The input again, a small integer tensor, with a fresh symbol for each element as its `dims`. */
extern const Op op_bind_dims;

extern const Op op_nonzero; /* i64 [count, rank]: the positions of the elements that are not zero, in row-major order */
