#include "streaming/streaming.h"

#include "streaming/pulse/pulse.h"

fr_status pipe_try(Graph *graph, int64_t frames, const PlanOptions *options, Pipe *pipe, fr_error *error) {
    Source *whole, *pulsed;
    *pipe = (Pipe){0};
    TRY(source_of_graph(graph, &whole, error));
    fr_status status = pulse_source(whole, &(PulseOptions){.frames = frames}, &pulsed, error);
    source_release(whole);
    TRY(status);
    status = plan_prepare(pulsed, options, &pipe->runner.plan, error);
    source_release(pulsed);
    if (status == FR_OK)
        status = state_open(pipe->runner.plan, NULL, &pipe->runner.state, error);
    if (status == FR_OK)
        status = streamer_open(pipe->runner.plan, pipe->runner.state, &pipe->streamer, error);
    if (status != FR_OK)
        pipe_close(pipe);
    return status;
}

Pipe pipe_open(Graph *graph, int64_t frames, const PlanOptions *options) {
    fr_error error;
    Pipe pipe;
    ASSERT_OK(pipe_try(graph, frames, options, &pipe, &error));
    return pipe;
}

void pipe_close(Pipe *pipe) {
    streamer_close(pipe->streamer);
    runner_close(&pipe->runner);
}

Tensor frames_between(const Tensor *x, int64_t first, int64_t end) {
    fr_error error;
    Tensor part = *x;
    ASSERT_OK(tensor_slice(&part, 1, first < end ? first : 0, end - first, 1, &error));
    return part;
}

void pipe_push(Pipe *pipe, const Tensor *x, int64_t first, int64_t end) {
    fr_error error;
    Tensor part = frames_between(x, first, end);
    ASSERT_OK(streamer_push(pipe->streamer, (const Tensor *[]){&part}, &error));
}

Tensor pipe_pull(Pipe *pipe, int output) {
    fr_error error;
    Tensor frames = {0};
    int64_t count;
    ASSERT_OK(streamer_pull(pipe->streamer, output, &frames, &count, &error));
    return frames;
}

static int64_t pull_into(Pipe *pipe, const Tensor *found, int64_t first, int64_t most) {
    fr_error error;
    int64_t end = first + most < found->shape[1] ? first + most : found->shape[1], count;
    Tensor room = frames_between(found, first, end);
    ASSERT_OK(streamer_pull(pipe->streamer, 0, &room, &count, &error));
    return first + count;
}

void assert_streams_as(Pipe *pipe, Random *random, const Tensor *x, const Tensor *expected) {
    fr_error error;
    Tensor found = random_tensor(random, expected->type, expected->rank, expected->shape);
    int64_t pushed = 0, pulled = 0;
    streamer_reset(pipe->streamer);
    do {
        int64_t end = random_between(random, pushed, pushed + 20 < x->shape[1] ? pushed + 20 : x->shape[1]);
        pipe_push(pipe, x, pushed, end);
        pushed = end;
        pulled = pull_into(pipe, &found, pulled, random_between(random, 0, 30));
    } while (pushed < x->shape[1]);
    ASSERT_OK(streamer_flush(pipe->streamer, &error));
    assert_int_equal(pull_into(pipe, &found, pulled, found.shape[1]), found.shape[1]);
    Tensor rest = pipe_pull(pipe, 0);
    assert_int_equal(rest.shape[1], 0);
    ASSERT_WITHIN(&found, expected, 1e-4);
    tensor_release(&rest);
    tensor_release(&found);
}
