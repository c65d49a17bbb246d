/* Random stacks of layers, streamed on each device, against the whole sequence on the reference. */
#include "runtime/fixture.h"
#include "streaming/layers.h"
#include "streaming/streaming.h"

enum { LENGTHS = 5, ROWS = 2 };

typedef struct Trial {
    Random random;
    Stack stack;
    int64_t pulse;
    Runner oracle;
    Pipe pipe;
} Trial;

typedef struct Tally {
    int streams, short_streams, restarts;
} Tally;

/* False if the model takes no sequence of that length. */
static bool run_whole(Trial *trial, const Tensor *x, Tensor *y) {
    fr_error error;
    fr_status status = runner_try(&trial->oracle, x, y, &error);
    if (status != FR_OK && status != FR_INVALID_INPUT)
        FAIL("%s", error.message);
    return status == FR_OK;
}

static void check_length(Trial *trial, int64_t length, Tally *tally) {
    Tensor x = random_tensor(&trial->random, FR_F32, EXTENTS(ROWS, length, CHANNELS)), expected;
    if (run_whole(trial, &x, &expected)) {
        assert_streams_as(&trial->pipe, &trial->random, &x, &expected);
        tally->streams++;
        tally->short_streams += length < trial->pulse;
        tensor_release(&expected);
    }
    tensor_release(&x);
}

static void compare_row(const Tensor *found, const Tensor *expected, int64_t row) {
    fr_error error;
    Tensor a = frames_between(found, found->shape[1] - expected->shape[1], found->shape[1]), b = *expected;
    ASSERT_OK(tensor_slice(&a, 0, row, 1, 1, &error));
    ASSERT_OK(tensor_slice(&b, 0, row, 1, 1, &error));
    ASSERT_WITHIN(&a, &b, 1e-4);
}

/* Row 1 begins again in mid-stream, and row 0 must not notice. */
static void check_restart(Trial *trial, Tally *tally) {
    fr_error error;
    int64_t cut = trial->pulse * random_between(&trial->random, 1, 4), length = cut + 150;
    Tensor x = random_tensor(&trial->random, FR_F32, EXTENTS(ROWS, length, CHANNELS)), results[3] = {0};
    Tensor later = frames_between(&x, cut, length);
    streamer_reset(trial->pipe.streamer);
    pipe_push(&trial->pipe, &x, 0, cut);
    fr_status status = streamer_restart(trial->pipe.streamer, 1, &error);
    assert_true(status == FR_OK || status == FR_UNSUPPORTED);
    if (status == FR_OK && run_whole(trial, &x, &results[0]) && run_whole(trial, &later, &results[1])) {
        pipe_push(&trial->pipe, &x, cut, length);
        ASSERT_OK(streamer_flush(trial->pipe.streamer, &error));
        results[2] = pipe_pull(&trial->pipe, 0);
        compare_row(&results[2], &results[0], 0);
        compare_row(&results[2], &results[1], 1);
        tally->restarts++;
    }
    release_tensors(results, 3);
    tensor_release(&x);
}

static int first_stack(void) {
    const char *first = getenv("FERRULE_FUZZ_FIRST");
    return first ? (int)strtol(first, NULL, 10) : 0;
}

TEST(streamed_stacks_equal_whole_sequences) {
    if (OPTIONS.device->backend == &reference_backend)
        SKIP("the reference is the oracle here");
    bool compiles = !OPTIONS.device->backend->on_host;
    int count = compiles ? test_cases(2, 25) : test_cases(30, 1000);
    Tally tally = {0};
    for (int i = first_stack(); i < first_stack() + count; i++) {
        Trial trial = {.random = random_seeded((uint64_t)i)};
        trial.stack = random_stack(&trial.random, (int)random_between(&trial.random, 1, compiles ? 3 : 5));
        trial.pulse = trial.stack.period * random_between(&trial.random, 1, 7);
        print_message("stack %d, pulse %d:%s\n", i, (int)trial.pulse, trial.stack.layers);
        trial.oracle = runner_open(trial.stack.graph, NULL);
        trial.pipe = pipe_open(trial.stack.graph, trial.pulse, &OPTIONS);
        for (int k = 0; k < LENGTHS; k++)
            check_length(&trial, random_between(&trial.random, 1, trial.pulse * (1 + k) + 15 * (int64_t)k), &tally);
        check_restart(&trial, &tally);
        pipe_close(&trial.pipe);
        runner_close(&trial.oracle);
        graph_release(trial.stack.graph);
    }
    print_message("%d streams, %d shorter than a pulse, %d restarts\n", tally.streams, tally.short_streams,
                  tally.restarts);
    assert_true(tally.streams >= 2 * count);
    assert_true(count < 20 || (tally.short_streams > 0 && tally.restarts > count / 4));
}

int main(void) {
    struct CMUnitTest tests[] = {cmocka_unit_test(streamed_stacks_equal_whole_sequences)};
    return run_on_every_device(tests, COUNT_OF(tests));
}
