/* What a run allocates and compiles, and whose memory it uses. */
#include "base/os/native.h"
#include "runtime/fixture.h"
#include "runtime/prepare/plan.h"
#include "support/heap.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 32, HEADS = 2, MOST_ROWS = 8, MOST_LENGTH = 96 };

static float numbers[MOST_ROWS * MOST_LENGTH * WIDTH];

static Tensor activations(int64_t rows, int64_t length) {
    return tensor_over(FR_F32, 3, (int64_t[]){rows, length, WIDTH}, numbers);
}

static Value *projected(Builder *b, Value *x, int64_t which) {
    Tensor weights = tensor_over(FR_F32, 2, (int64_t[]){WIDTH, WIDTH}, numbers + which * WIDTH * WIDTH);
    return build_matmul(b, x, builder_tensor(b, &weights));
}

/* One attention layer over any batch and length. */
static Graph *layer(fr_error *error) {
    Builder b;
    builder_begin(&b, NULL, error);
    Fact fact = {.type = FR_F32};
    if (!builder_failed(&b))
        fact.shape = (Shape){3, {symbol(&b, "batch"), symbol(&b, "length"), DIM(WIDTH)}};
    Value *x = builder_input(&b, "x", &fact), *heads[3];
    for (int i = 0; i < 3; i++)
        heads[i] = build_split_axis(&b, projected(&b, x, i), 2, DIM(HEADS), DIM(WIDTH / HEADS));
    Value *attended =
        build_merge_axes(&b, builder_op(&b, &op_attention, &(AttentionAttrs){.scale = 0.25}, 3, heads), 2, 2);
    builder_output(&b, "y", build_norm(&b, build_add(&b, x, projected(&b, attended, 3)), 2, 1e-5, false));
    return builder_finish(&b);
}

static Runner prepared_layer(const PlanOptions *options) {
    fr_error error;
    Graph *graph = layer(&error);
    Runner runner = runner_open(graph, options);
    graph_release(graph);
    return runner;
}

static void expect_close(const Tensor *found, const Tensor *expected) {
    assert_true(tensor_same_shape(found, expected));
    for (int64_t i = 0; i < tensor_count(found); i++)
        if (!(fabs(tensor_real(found, i) - tensor_real(expected, i)) < 1e-4))
            FAIL("element %d is %g, expected %g", (int)i, tensor_real(found, i), tensor_real(expected, i));
}

TEST(fifty_shapes_need_no_compile_in_their_second_half) {
    Runner runner = prepared_layer(&OPTIONS), oracle = prepared_layer(NULL);
    Random random = {1};
    int compiles = 0;
    for (int i = 0; i < 50; i++) {
        if (i == 25)
            compiles = OPTIONS.device->compiles;
        Tensor x = activations(random_between(&random, 1, MOST_ROWS), 1 + i * 37 % MOST_LENGTH), found, expected;
        runner_run(&runner, &x, &found);
        runner_run(&oracle, &x, &expected);
        expect_close(&found, &expected);
        tensor_release(&found);
        tensor_release(&expected);
    }
    assert_int_equal(OPTIONS.device->compiles, compiles);
    runner_close(&runner);
    runner_close(&oracle);
}

TEST(a_run_at_a_known_shape_allocates_nothing_but_its_results) {
    if (OPTIONS.device->backend == &reference_backend)
        SKIP("the reference loops take working memory from the heap");
    fr_error error;
    Runner runner = prepared_layer(&OPTIONS);
    Tensor inputs[] = {activations(2, 16), activations(1, 7)}, outputs[2] = {0}, result;
    for (int run = 0; run < 10; run++) {
        long before = heap_allocations();
        ASSERT_OK(state_run(runner.state, (const Tensor *[]){&inputs[run % 2]}, &outputs[run % 2], 0, &error));
        if (run >= 4) /* each shape has been bound, and then recorded */
            assert_int_equal(heap_allocations(), before);
    }
    long before = heap_allocations();
    ASSERT_OK(tensor_allocate(FR_F32, 3, inputs[0].shape, &result, &error));
    long for_one_tensor = heap_allocations() - before;
    tensor_release(&result);
    runner_run(&runner, &inputs[0], &result);
    assert_int_equal(heap_allocations(), before + 2 * for_one_tensor);
    assert_true(tensor_equal(&result, &outputs[0]));
    tensor_release(&result);
    tensor_release(&outputs[0]);
    tensor_release(&outputs[1]);
    runner_close(&runner);
}

TEST(a_replay_follows_device_tensors_that_move) {
    fr_error error;
    Runner runner = prepared_layer(&OPTIONS);
    Stream *stream = state_stream(runner.state);
    Tensor kept[6][2] = {0};
    for (int run = 0; run < COUNT_OF(kept); run++) {
        Tensor x = activations(2, 16), expected, found;
        x.data = numbers + run;
        ASSERT_OK(device_tensor(OPTIONS.device, MEMORY_DEVICE, FR_F32, 3, x.shape, &kept[run][0], &error));
        ASSERT_OK(device_copy(stream, &kept[run][0], &x, &error));
        ASSERT_OK(
            state_run(runner.state, (const Tensor *[]){&kept[run][0]}, &kept[run][1], RUN_RESULTS_ON_DEVICE, &error));
        assert_true(device_holds(OPTIONS.device, &kept[run][1]));
        assert_int_equal(state_figures(runner.state).replays, run && OPTIONS.device->backend->record);
        ASSERT_OK(tensor_allocate(FR_F32, 3, x.shape, &found, &error));
        ASSERT_OK(device_copy(stream, &found, &kept[run][1], &error));
        Runner oracle = prepared_layer(NULL);
        runner_run(&oracle, &x, &expected);
        expect_close(&found, &expected);
        tensor_release(&found);
        tensor_release(&expected);
        runner_close(&oracle);
    }
    for (int run = 0; run < COUNT_OF(kept); run++) {
        tensor_release(&kept[run][0]);
        tensor_release(&kept[run][1]);
    }
    runner_close(&runner);
}

TEST(an_output_may_be_the_input_or_have_strides) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Value *x = vector_input(&b, "x", FR_F32, DIM(4));
    builder_output(&b, "y", build_add(&b, x, build_with(&b, MAP_MUL, build_reverse(&b, x, 0), 10)));
    Runner runner = prepared(&b, OPTIONS);
    Tensor both = FLOATS(1, 2, 3, 4), wide = FLOATS(0, 0, 0, 0, 0, 0, 0, 0), spaced = wide, wrong = FLOATS(0, 0);
    ASSERT_OK(tensor_slice(&spaced, 0, 1, 4, 2, &error));
    ASSERT_OK(state_run(runner.state, (const Tensor *[]){&both}, &spaced, 0, &error));
    ASSERT_OK(state_run(runner.state, (const Tensor *[]){&both}, &both, 0, &error));
    ASSERT_FAILS(state_run(runner.state, (const Tensor *[]){&both}, &wrong, 0, &error), FR_INVALID_INPUT,
                 "'y' is f32[4]");
    ASSERT_FAILS(state_run(runner.state, (const Tensor *[]){&wrong}, &both, 0, &error), FR_INVALID_INPUT,
                 "'x' is f32[2]");
    ASSERT_FAILS(state_run(runner.state, (const Tensor *[]){NULL}, &both, 0, &error), FR_INVALID_INPUT,
                 "'x' is missing");
    EXPECT(&wide, 0, 41, 0, 32, 0, 23, 0, 14);
    EXPECT(&both, 41, 32, 23, 14);
    runner_close(&runner);
}

TEST(the_arena_reuses_what_is_dead) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Tensor input = activations(4, 64), result;
    Value *x = builder_input(&b, "x", &(Fact){.type = FR_F32, .shape = shape_of_extents(3, input.shape)});
    for (int i = 0; i < 20; i++)
        x = build_unary(&b, MAP_TANH, projected(&b, x, 0));
    builder_output(&b, "y", x);
    Runner runner = prepared(&b, OPTIONS);
    runner_run(&runner, &input, &result);
    assert_true(state_figures(runner.state).arena_bytes < 10 * tensor_bytes(&input));
    tensor_release(&result);
    runner_close(&runner);
}

TEST(the_memory_cap_refuses_a_large_shape_and_spares_the_state) {
    fr_error error;
    PlanOptions options = OPTIONS;
    options.memory_limit = 3 * sizeof numbers;
    Runner runner = prepared_layer(&options);
    Tensor large = activations(MOST_ROWS, MOST_LENGTH), small = activations(1, 2), result;
    ASSERT_FAILS(runner_try(&runner, &large, &result, &error), FR_OUT_OF_MEMORY, "cap");
    runner_run(&runner, &small, &result);
    tensor_release(&result);
    runner_close(&runner);
}

TEST(states_share_what_the_weights_leave_of_the_plans_cap) {
    fr_error error;
    Tensor x = activations(MOST_ROWS, MOST_LENGTH), result;
    Runner first = prepared_layer(&OPTIONS), second;
    runner_run(&first, &x, &result);
    tensor_release(&result);
    PlanOptions options = OPTIONS;
    options.plan_memory_limit = atomic_load(&first.plan->budget.taken) + sizeof numbers;
    runner_close(&first);

    first = second = prepared_layer(&options);
    ASSERT_OK(state_open(first.plan, NULL, &second.state, &error));
    runner_run(&first, &x, &result);
    tensor_release(&result);
    ASSERT_FAILS(runner_try(&second, &x, &result, &error), FR_OUT_OF_MEMORY, "the plan past its cap");
    state_trim(first.state);
    runner_run(&second, &x, &result);
    tensor_release(&result);

    Plan *refused;
    options.plan_memory_limit = sizeof(float[WIDTH][WIDTH]);
    ASSERT_FAILS(plan_prepare(first.plan->source, &options, &refused, &error), FR_OUT_OF_MEMORY, "cap");
    state_close(second.state);
    runner_close(&first);
}

typedef struct Worker {
    Thread thread;
    Runner runner;
    const Tensor *expected;
    bool agreed;
} Worker;

enum { SHAPES = 3 };

static void *work(void *context) {
    Worker *worker = context;
    worker->agreed = true;
    for (int run = 0; run < 4 * SHAPES; run++) {
        fr_error error;
        Tensor x = activations(1 + run % SHAPES, 16), result = {0};
        worker->agreed &= !state_run(worker->runner.state, (const Tensor *[]){&x}, &result, 0, &error) &&
                          tensor_equal(&result, &worker->expected[run % SHAPES]);
        tensor_release(&result);
    }
    return NULL;
}

TEST(eight_states_on_one_plan_give_the_same_bits) {
    fr_error error;
    Runner runner = prepared_layer(&OPTIONS);
    Tensor expected[SHAPES];
    for (int i = 0; i < SHAPES; i++)
        runner_run(&runner, (Tensor[]){activations(1 + i, 16)}, &expected[i]);
    Worker workers[8];
    for (Worker *worker = workers; worker < workers + COUNT_OF(workers); worker++) {
        worker->expected = expected;
        ASSERT_OK(state_open(runner.plan, NULL, &worker->runner.state, &error));
        worker->thread = (Thread){.main = work, .context = worker};
        assert_true(thread_start(&worker->thread, 1 << 20));
    }
    for (Worker *worker = workers; worker < workers + COUNT_OF(workers); worker++) {
        thread_join(&worker->thread);
        state_close(worker->runner.state);
        assert_true(worker->agreed);
    }
    for (int i = 0; i < SHAPES; i++)
        tensor_release(&expected[i]);
    runner_close(&runner);
}

int main(void) {
    Random random = random_seeded(3);
    for (int i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)random_real(&random, -0.5, 0.5);
    struct CMUnitTest tests[] = {
        cmocka_unit_test(fifty_shapes_need_no_compile_in_their_second_half),
        cmocka_unit_test(a_run_at_a_known_shape_allocates_nothing_but_its_results),
        cmocka_unit_test(a_replay_follows_device_tensors_that_move),
        cmocka_unit_test(an_output_may_be_the_input_or_have_strides),
        cmocka_unit_test(the_arena_reuses_what_is_dead),
        cmocka_unit_test(the_memory_cap_refuses_a_large_shape_and_spares_the_state),
        cmocka_unit_test(states_share_what_the_weights_leave_of_the_plans_cap),
        cmocka_unit_test(eight_states_on_one_plan_give_the_same_bits),
    };
    return run_on_every_device(tests, COUNT_OF(tests));
}
