/* Delays, refusals and the stream's own rules. */
#include "base/os/mutex.h"
#include "runtime/fixture.h"
#include "streaming/layers.h"
#include "streaming/streaming.h"
#include "support/heap.h"

#ifdef __linux__
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

static Random seeded = {1};
static atomic_long locks;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
void __real_mutex_lock(Mutex *mutex);

void __wrap_mutex_lock(Mutex *mutex) {
    locks++;
    __real_mutex_lock(mutex);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static Value *begin(Builder *b, fr_error *error) {
    builder_begin(b, NULL, error);
    return input_of(b, "x", FR_F32, "B,T,4");
}

static Pipe pipe_of(Builder *b, Value *y, int64_t pulse, const PlanOptions *options) {
    Graph *graph = finish_graph(b, y);
    Pipe pipe = pipe_open(graph, pulse, options);
    graph_release(graph);
    return pipe;
}

static void assert_delay(Builder *b, Value *y, int64_t pulse, int64_t delay, const PlanOptions *options) {
    Pipe pipe = pipe_of(b, y, pulse, options);
    assert_int_equal(streamer_delay(pipe.streamer, 0), delay);
    pipe_close(&pipe);
}

static void assert_refused(Builder *b, Value *y, int64_t pulse, const char *words, const PlanOptions *options) {
    fr_error error;
    Pipe pipe;
    Graph *graph = finish_graph(b, y);
    ASSERT_FAILS(pipe_try(graph, pulse, options, &pipe, &error), FR_UNSUPPORTED, words);
    graph_release(graph);
}

TEST(the_delay_is_the_look_ahead_and_no_more) {
    fr_error error;
    Builder b;
    assert_delay(&b, conv_layer(&b, &seeded, begin(&b, &error), 3, 1, 4, 8, 0), 1, 0, &OPTIONS);
    assert_delay(&b, conv_layer(&b, &seeded, begin(&b, &error), 3, 1, 4, 4, 4), 3, 4, &OPTIONS);
    assert_delay(&b, conv_layer(&b, &seeded, begin(&b, &error), 3, 2, 1, 1, 1), 2, 0, &OPTIONS);
    assert_delay(&b, chunked_attention(&b, &seeded, begin(&b, &error), 4, 2, 0, true), 8, 0, &OPTIONS);
    assert_delay(&b, chunked_attention(&b, &seeded, begin(&b, &error), 4, 2, 1, false), 4, 4, &OPTIONS);

    /* Padding the whole receptive field up front is causal too. */
    Value *x = build_pad_axis(&b, begin(&b, &error), 1, DIM(14), DIM(0), NULL);
    for (int64_t dilation = 1; dilation <= 4; dilation *= 2)
        x = conv_layer(&b, &seeded, x, 3, 1, dilation, 0, 0);
    assert_delay(&b, x, 2, 0, &OPTIONS);

    /* Centred frames of 8, 4 apart: the first is whole once frame 4 has come, which is in the second pulse. */
    PadAttrs centred = {{3, {DIM(0), DIM(4)}}, {3, {DIM(0), DIM(4)}}, PAD_REFLECT};
    x = begin(&b, &error);
    assert_delay(&b, conv_layer(&b, &seeded, BUILD(&b, &op_pad, &centred, x), 8, 4, 1, 0, 0), 4, 1, &OPTIONS);
}

TEST(what_cannot_stream_is_refused_by_name) {
    fr_error error;
    Builder b;
    Value *x = begin(&b, &error);
    b.name = "average";
    assert_refused(&b, build_sub(&b, x, build_reduce_axis(&b, REDUCE_MEAN, x, 1)), 4,
                   "node 'average' (reduce) needs the whole sequence", &OPTIONS);
    x = begin(&b, &error);
    b.name = "backwards";
    assert_refused(&b, build_reverse(&b, x, 1), 4, "node 'backwards' (slice) needs an unbounded future", &OPTIONS);
    x = begin(&b, &error);
    b.name = "global";
    assert_refused(&b, chunked_attention(&b, &seeded, x, 1, 3, 1 << 30, false), 4, "node 'global'", &OPTIONS);
    x = begin(&b, &error);
    b.name = "per frame";
    assert_refused(&b, build_div(&b, x, build_cast(&b, build_dim(&b, FR_I64, value_extent(x, 1)), FR_F32)), 4,
                   "node 'per frame' (map) needs the length", &OPTIONS);
}

TEST(a_pulse_that_the_strides_do_not_divide_gets_the_nearest_that_work) {
    fr_error error;
    Builder b;
    for (int64_t pulse = 4; pulse <= 8; pulse += 4) {
        Value *x = conv_layer(&b, &seeded, begin(&b, &error), 3, 2, 1, 1, 1);
        assert_refused(&b, conv_layer(&b, &seeded, x, 3, 3, 1, 0, 0), pulse,
                       pulse == 4 ? "size that works is 6" : "sizes that work are 6 and 12", &OPTIONS);
    }
}

TEST(a_recurrent_layer_gives_its_last_state_at_the_flush) {
    fr_error error;
    Builder b;
    Value *x = conv_layer(&b, &seeded, begin(&b, &error), 3, 1, 2, 1, 3);
    Value *hidden = build_full(&b, FR_F32, &(Shape){2, {value_extent(x, 0), DIM(CHANNELS)}}, 0.5);
    Value *const *results = builder_node(
        &b, &op_recurrent, &(RecurrentAttrs){.cell = CELL_RNN},
        VALUE_LIST(build_swap_axes(&b, x, 0, 1), random_constant(&b, &seeded, FR_F32, EXTENTS(4, 4)), hidden));
    Graph *graph = finish_graph(&b, results ? results[1] : NULL);
    Pipe pipe = pipe_open(graph, 2, &OPTIONS);
    for (int64_t length = 1; length < 8; length++) {
        Tensor tensors[3] = {random_tensor(&seeded, FR_F32, EXTENTS(3, length, CHANNELS))};
        run_graph(graph, NULL, &tensors[0], &tensors[1]);
        streamer_reset(pipe.streamer);
        pipe_push(&pipe, &tensors[0], 0, length);
        ASSERT_OK(streamer_flush(pipe.streamer, &error));
        tensors[2] = pipe_pull(&pipe, 0);
        ASSERT_CLOSE(&tensors[2], &tensors[1]);
        release_tensors(tensors, 3);
    }
    pipe_close(&pipe);
    graph_release(graph);
}

TEST(a_stream_refuses_what_would_break_it_and_goes_on) {
    fr_error error;
    Builder b;
    Value *x = begin(&b, &error);
    Value *table = random_constant(&b, &seeded, FR_F32, EXTENTS(40, CHANNELS));
    Pipe pipe = pipe_of(&b, build_add(&b, x, build_slice(&b, table, 0, DIM(0), value_extent(x, 1), 1)), 4, &OPTIONS);
    Tensor frames = random_tensor(&seeded, FR_F32, EXTENTS(2, 41, CHANNELS));
    Tensor other = random_tensor(&seeded, FR_F32, EXTENTS(3, 1, CHANNELS));
    ASSERT_FAILS(streamer_flush(pipe.streamer, &error), FR_INVALID_ARGUMENT, "nothing was pushed");
    ASSERT_FAILS(streamer_push(pipe.streamer, (const Tensor *[]){NULL}, &error), FR_INVALID_INPUT, "'x' is missing");
    ASSERT_FAILS(streamer_push(pipe.streamer, (const Tensor *[]){&frames}, &error), FR_LIMIT_EXCEEDED, "at most 40");
    pipe_push(&pipe, &frames, 0, 39);
    ASSERT_FAILS(streamer_push(pipe.streamer, (const Tensor *[]){&other}, &error), FR_INVALID_INPUT, "f32[3,1,4]");
    ASSERT_FAILS(streamer_restart(pipe.streamer, 0, &error), FR_UNSUPPORTED, "absolute positions");
    ASSERT_OK(streamer_flush(pipe.streamer, &error));
    ASSERT_FAILS(streamer_push(pipe.streamer, (const Tensor *[]){&frames}, &error), FR_INVALID_ARGUMENT, "flushed");
    Tensor all = pipe_pull(&pipe, 0);
    assert_int_equal(all.shape[1], 39);
    release_tensors((Tensor[]){all, frames, other}, 3);
    pipe_close(&pipe);
}

typedef struct Loop {
    Pipe pipe;
    Tensor frames, room;
} Loop;

static bool keep_streaming(Loop *loop, int pushes) {
    fr_error error;
    int64_t count;
    while (pushes--)
        if (streamer_push(loop->pipe.streamer, (const Tensor *[]){&loop->frames}, &error) ||
            streamer_pull(loop->pipe.streamer, 0, &loop->room, &count, &error))
            return false;
    return true;
}

static Loop warm_loop(const PlanOptions *options) {
    fr_error error;
    Builder b;
    Value *x = conv_layer(&b, &seeded, begin(&b, &error), 3, 1, 8, 12, 4);
    Loop loop = {.pipe = pipe_of(&b, chunked_attention(&b, &seeded, x, 4, 2, 0, true), 4, options)};
    loop.frames = random_tensor(&seeded, FR_F32, EXTENTS(2, 5, CHANNELS));
    loop.room = random_tensor(&seeded, FR_F32, EXTENTS(2, 8, CHANNELS));
    assert_true(keep_streaming(&loop, 20));
    return loop;
}

static void close_loop(Loop *loop) {
    release_tensors((Tensor[]){loop->frames, loop->room}, 2);
    pipe_close(&loop->pipe);
}

TEST(a_pulse_into_the_callers_buffers_allocates_nothing_and_is_one_replay) {
    const Backend *backend = OPTIONS.device->backend;
    if (backend == &reference_backend)
        SKIP("the reference loops take working memory from the heap");
    Loop loop = warm_loop(&OPTIONS);
    long before = heap_allocations();
    assert_true(keep_streaming(&loop, 40));
    assert_int_equal(heap_allocations(), before);
    assert_int_equal(state_figures(loop.pipe.runner.state).host_nodes, 0);
    assert_int_equal(state_figures(loop.pipe.runner.state).replays, backend->record != NULL);
    close_loop(&loop);
}

/* In seccomp's strict mode, the kernel ends a process that does anything but read, write and exit. */
TEST(a_pulse_on_one_thread_takes_no_lock_and_makes_no_system_call) {
#ifndef __linux__
    SKIP("only Linux has seccomp");
#else
    enum { CLEAN, FAULTY, NO_SECCOMP };
    if (strcmp(OPTIONS.device->backend->name, "cpu") != 0)
        SKIP("it is promised of the CPU alone");
    Loop loop = warm_loop(&OPTIONS);
    pid_t child = fork();
    if (child == 0) {
        long before = locks;
        syscall(SYS_exit, prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)      ? NO_SECCOMP
                          : keep_streaming(&loop, 100) && locks == before ? CLEAN
                                                                          : FAULTY);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    close_loop(&loop);
    if (WIFEXITED(status) && WEXITSTATUS(status) == NO_SECCOMP)
        SKIP("this process cannot enter seccomp's strict mode");
    assert_int_equal(status, CLEAN);
#endif
}

int main(void) {
    struct CMUnitTest anywhere[] = {
        cmocka_unit_test(the_delay_is_the_look_ahead_and_no_more),
        cmocka_unit_test(what_cannot_stream_is_refused_by_name),
        cmocka_unit_test(a_pulse_that_the_strides_do_not_divide_gets_the_nearest_that_work),
        cmocka_unit_test(a_stream_refuses_what_would_break_it_and_goes_on),
    };
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recurrent_layer_gives_its_last_state_at_the_flush),
        cmocka_unit_test(a_pulse_into_the_callers_buffers_allocates_nothing_and_is_one_replay),
        cmocka_unit_test(a_pulse_on_one_thread_takes_no_lock_and_makes_no_system_call),
    };
    return run_on_device(&reference_backend, NULL, anywhere, COUNT_OF(anywhere)) +
           run_on_every_device(tests, COUNT_OF(tests));
}
