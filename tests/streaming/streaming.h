/* Streaming a graph of one input [B, T, ...], for tests. */
#pragma once

#include "streaming/streamer.h"
#include "support/graphs.h"
#include "support/run.h"

typedef struct Pipe {
    Runner runner;
    Streamer *streamer;
} Pipe;

fr_status pipe_try(Graph *graph, int64_t frames, const PlanOptions *options, Pipe *pipe, fr_error *error);
Pipe pipe_open(Graph *graph, int64_t frames, const PlanOptions *options);
void pipe_close(Pipe *pipe);

Tensor frames_between(const Tensor *x, int64_t first, int64_t end); /* a view */
void pipe_push(Pipe *pipe, const Tensor *x, int64_t first, int64_t end);
Tensor pipe_pull(Pipe *pipe, int output); /* all that is ready, for the caller to release */

/* Resets the stream, pushes `x` and pulls in pieces of random sizes, and compares what comes with `expected`. */
void assert_streams_as(Pipe *pipe, Random *random, const Tensor *x, const Tensor *expected);
