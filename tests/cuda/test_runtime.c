/* Whole plans on CUDA: changing shapes, replay, tuning and its cache, memory, and several threads. */
#include "cuda/cases.h"
#include "cuda/devices.h"
#include "gpu/cuda/backend.h"
#include "support/run.h"

#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEADS = 2, HEAD = 32, WIDTH = HEADS * HEAD, THREADS = 4 };

static Value *project(Builder *b, Random *random, Value *x) {
    Value *weights = build_with(b, MAP_MUL, random_constant(b, random, FR_F16, EXTENTS(WIDTH, WIDTH)), 0.125);
    return build_add(b, build_matmul(b, x, weights), random_constant(b, random, FR_F16, EXTENTS(WIDTH)));
}

static Value *attend(Builder *b, Random *random, Value *x) {
    Value *normed = build_norm(b, x, -1, 1e-5, false), *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = build_split_axis(b, project(b, random, normed), 2, DIM(HEADS), DIM(HEAD));
    Value *attended = builder_op(b, &op_attention, &(AttentionAttrs){.scale = 0.2}, 3, parts);
    return build_add(b, project(b, random, build_merge_axes(b, attended, 2, 2)), x);
}

/* A transformer's attention blocks, over an input of that shape. */
static Graph *blocks_graph(const char *shape, int blocks) {
    fr_error error;
    Builder b;
    Random random = random_seeded(1);
    builder_begin(&b, NULL, &error);
    Value *x = input_of(&b, "x", FR_F16, shape);
    for (int i = 0; i < blocks; i++)
        x = attend(&b, &random, x);
    return finish_graph(&b, x);
}

static Graph *block_graph(const char *shape) {
    return blocks_graph(shape, 1);
}

static void check_run(Runner *runner, Graph *graph, Random *random, int64_t batch, int64_t length) {
    Tensor x = random_tensor(random, FR_F16, EXTENTS(batch, length, WIDTH)), found, expected;
    runner_run(runner, &x, &found);
    run_graph(graph, NULL, &x, &expected);
    ASSERT_CLOSE(&found, &expected);
    release_tensors((Tensor[]){x, found, expected}, 3);
}

TEST(one_plan_serves_every_shape_without_compiling) {
    Device *device = open_cuda((DeviceOptions){0});
    Graph *graph = block_graph("B,S,64");
    Runner runner = runner_open(graph, &(PlanOptions){.device = device, .strict_device = true});
    Random random = random_seeded(2);
    int compiles = device->compiles;
    for (int i = 0; i < test_cases(6, 50); i++)
        check_run(&runner, graph, &random, random_between(&random, 1, 4), random_between(&random, 1, i % 2 ? 150 : 20));
    assert_int_equal(device->compiles, compiles);
    runner_close(&runner);
    graph_release(graph);
    device_release(device);
}

/* The products around a norm must agree on its moments in each class of sizes, and attention that was picked for few
 * keys must give way to another when there are more. */
TEST(picks_for_the_hinted_shape_leave_other_shapes_right) {
    static const int64_t shapes[][2] = {{2, 40}, {3, 30}, {1, 90}, {1, 7}, {4, 100}};
    Device *device = open_cuda((DeviceOptions){0});
    Graph *graph = blocks_graph("B,S,64", 3);
    force_configs(device, "teams");
    Runner runner = runner_open(graph, &(PlanOptions){.device = device,
                                                      .strict_device = true,
                                                      .hints = &(ShapeHint){"x", 3, {2, 40, WIDTH}},
                                                      .hint_count = 1});
    Random random = random_seeded(8);
    int compiles = device->compiles;
    for (int i = 0; i < COUNT_OF(shapes); i++)
        check_run(&runner, graph, &random, shapes[i][0], shapes[i][1]);
    assert_int_equal(device->compiles, compiles);
    assert_int_equal(state_figures(runner.state).kernels, 1 + 3 * 3);
    runner_close(&runner);
    graph_release(graph);
    device_release(device);
}

TEST(a_product_writes_over_its_residual) {
    enum { ROWS = 128, BYTES = ROWS * WIDTH * 2 };
    Device *device = open_cuda((DeviceOptions){0});
    fr_error error;
    Builder b;
    Random random = random_seeded(9);
    builder_begin(&b, NULL, &error);
    Value *x = project(&b, &random, input_of(&b, "x", FR_F16, "1,128,64"));
    for (int i = 0; i < 2; i++)
        x = build_add(&b, project(&b, &random, build_unary(&b, MAP_RELU, project(&b, &random, x))), x);
    Graph *graph = finish_graph(&b, project(&b, &random, x));
    Runner runner = runner_open(graph, &(PlanOptions){.device = device, .strict_device = true});
    check_run(&runner, graph, &random, 1, ROWS);
    assert_int_equal(state_figures(runner.state).arena_bytes, 2 * BYTES);
    runner_close(&runner);
    graph_release(graph);
    device_release(device);
}

static Tensor on_device(Runner *runner, const Tensor *host) {
    fr_error error;
    Tensor tensor;
    ASSERT_OK(
        device_tensor(plan_device(runner->plan), MEMORY_DEVICE, host->type, host->rank, host->shape, &tensor, &error));
    ASSERT_OK(device_copy(state_stream(runner->state), &tensor, host, &error));
    return tensor;
}

TEST(a_replay_follows_moved_inputs_and_outputs) {
    enum { RUNS = 5 };
    fr_error error;
    Device *device = open_cuda((DeviceOptions){0});
    Graph *graph = block_graph("2,24,64");
    Runner runner = runner_open(graph, &(PlanOptions){.device = device});
    Random random = random_seeded(3);
    Tensor inputs[RUNS], outputs[RUNS];
    for (int i = 0; i < RUNS; i++) {
        Tensor x = random_tensor(&random, FR_F16, EXTENTS(2, 24, WIDTH)), expected;
        run_graph(graph, NULL, &x, &expected);
        inputs[i] = on_device(&runner, &x);
        outputs[i] = on_device(&runner, &x);
        ASSERT_OK(state_run(runner.state, (const Tensor *[]){&inputs[i]}, &outputs[i], 0, &error));
        assert_int_equal(state_figures(runner.state).replays, i > 0);
        ASSERT_OK(device_copy(state_stream(runner.state), &x, &outputs[i], &error));
        ASSERT_CLOSE(&x, &expected);
        release_tensors((Tensor[]){x, expected}, 2);
    }
    release_tensors(inputs, RUNS);
    release_tensors(outputs, RUNS);
    runner_close(&runner);
    graph_release(graph);
    device_release(device);
}

TEST(a_freed_result_serves_the_next_run_and_a_held_one_does_not) {
    fr_error error;
    Device *device = open_cuda((DeviceOptions){0});
    Graph *graph = block_graph("2,24,64");
    Runner runner = runner_open(graph, &(PlanOptions){.device = device});
    Stream *stream = state_stream(runner.state), *other;
    ASSERT_OK(device->backend->open_stream(device, NULL, &other, &error));
    Random random = random_seeded(7);
    Tensor held = {0};
    const void *addresses[6];
    for (int i = 0; i < COUNT_OF(addresses); i++) {
        Tensor x = random_tensor(&random, FR_F16, EXTENTS(2, 24, WIDTH)), expected, input, result = {0};
        run_graph(graph, NULL, &x, &expected);
        ASSERT_OK(device_tensor(device, MEMORY_DEVICE, x.type, x.rank, x.shape, &input, &error));
        ASSERT_OK(device_copy(other, &input, &x, &error));
        ASSERT_OK(device->backend->follow(stream, other->native, &error));
        ASSERT_OK(state_run(runner.state, (const Tensor *[]){&input}, &result, RUN_RESULTS_ON_DEVICE, &error));
        ASSERT_OK(device_copy(stream, &x, &result, &error));
        ASSERT_CLOSE(&x, &expected);
        addresses[i] = result.buffer->handle;
        assert_true(i < 1 || addresses[i] != addresses[i - 1]);
        assert_true(i < 2 || addresses[i] == addresses[i - 2]);
        release_tensors((Tensor[]){x, expected, input, held}, 4);
        held = result;
    }
    tensor_release(&held);
    device->backend->close_stream(other);
    runner_close(&runner);
    graph_release(graph);
    device_release(device);
}

typedef struct Caller {
    Runner runner;
    const Tensor *input, *expected;
    int runs, same;
} Caller;

static void *call_repeatedly(void *context) {
    Caller *caller = context;
    fr_error error;
    Tensor found;
    for (int i = 0; i < caller->runs && runner_try(&caller->runner, caller->input, &found, &error) == FR_OK; i++) {
        caller->same += memcmp(found.data, caller->expected->data, tensor_bytes(&found)) == 0;
        tensor_release(&found);
    }
    return NULL;
}

TEST(states_on_several_threads_give_the_same_bits) {
    fr_error error;
    Device *device = open_cuda((DeviceOptions){0});
    Graph *graph = block_graph("2,24,64");
    Runner runner = runner_open(graph, &(PlanOptions){.device = device});
    Random random = random_seeded(4);
    Tensor x = random_tensor(&random, FR_F16, EXTENTS(2, 24, WIDTH)), expected;
    runner_run(&runner, &x, &expected);
    Caller callers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        callers[i] = (Caller){{runner.plan, NULL}, &x, &expected, is_simulated(device) ? 3 : 250, 0};
        ASSERT_OK(state_open(runner.plan, NULL, &callers[i].runner.state, &error));
        assert_int_equal(pthread_create(&threads[i], NULL, call_repeatedly, &callers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(callers[i].same, callers[i].runs);
        state_close(callers[i].runner.state);
    }
    release_tensors((Tensor[]){x, expected}, 2);
    runner_close(&runner);
    graph_release(graph);
    device_release(device);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

/* Gives the number of programs that it needed. */
static int run_tuned(Graph *graph, const char *folder, bool read_only, const Tensor *x, Tensor *result) {
    Device *device =
        open_cuda((DeviceOptions){.tune = true, .threads = 1, .cache_folder = folder, .cache_read_only = read_only});
    run_graph(graph, device, x, result);
    int modules = device->compiles;
    device_release(device);
    return modules;
}

TEST(a_replica_takes_its_picks_from_the_cache) {
    device_release(open_cuda((DeviceOptions){0}));
    fr_error error;
    Builder b;
    Random random = random_seeded(5);
    builder_begin(&b, NULL, &error);
    Tensor x = random_tensor(&random, FR_F16, EXTENTS(8, WIDTH)), first, second;
    Graph *graph = finish_graph(&b, project(&b, &random, input_like(&b, "x", &x)));
    char folder[] = "/tmp/ferrule-cache-XXXXXX";
    assert_non_null(mkdtemp(folder));
    int tuning_modules = run_tuned(graph, folder, false, &x, &first);
    int replica_modules = run_tuned(graph, folder, true, &x, &second);
    assert_int_equal(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    assert_int_equal(replica_modules, 2); /* one packs the weights, and one is the pick */
    assert_true(tuning_modules > replica_modules);
    assert_memory_equal(first.data, second.data, tensor_bytes(&first));
    release_tensors((Tensor[]){x, first, second}, 3);
    graph_release(graph);
}

TEST(large_transfers_come_back_whole) {
    fr_error error;
    Device *device = open_cuda((DeviceOptions){0});
    Random random = random_seeded(6);
    Stream *stream;
    Tensor sent = random_tensor(&random, FR_U8, EXTENTS(5000001)), held, back;
    ASSERT_OK(device->backend->open_stream(device, NULL, &stream, &error));
    ASSERT_OK(device_tensor(device, MEMORY_DEVICE, FR_U8, 1, sent.shape, &held, &error));
    ASSERT_OK(device_tensor(NULL, MEMORY_DEVICE, FR_U8, 1, sent.shape, &back, &error));
    ASSERT_OK(device_copy(stream, &held, &sent, &error));
    ASSERT_OK(device_copy(stream, &back, &held, &error));
    assert_memory_equal(back.data, sent.data, tensor_bytes(&sent));
    release_tensors((Tensor[]){sent, held, back}, 3);
    device->backend->close_stream(stream);
    device_release(device);
}

TEST(bad_requests_are_named) {
    fr_error error;
    Device *device = open_cuda((DeviceOptions){0}), *other;
    Buffer *buffer;
    ASSERT_FAILS(device_open(&cuda_backend, &(DeviceOptions){.index = 999}, &other, &error), FR_DEVICE_UNAVAILABLE,
                 "no CUDA device 999");
    ASSERT_FAILS(device_open(&cuda_backend, &(DeviceOptions){.kernels = "avx2"}, &other, &error), FR_INVALID_ARGUMENT,
                 "no kernel set 'avx2'");
    ASSERT_FAILS(device->backend->borrow(device, &error, 16, &buffer, &error), FR_INVALID_ARGUMENT,
                 "not an address of CUDA memory");
    ASSERT_FAILS(device_buffer(device, MEMORY_DEVICE, (size_t)1 << 44, &buffer, &error), FR_OUT_OF_MEMORY,
                 "cannot allocate");
    device_release(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_plan_serves_every_shape_without_compiling),
                                       cmocka_unit_test(picks_for_the_hinted_shape_leave_other_shapes_right),
                                       cmocka_unit_test(a_product_writes_over_its_residual),
                                       cmocka_unit_test(a_replay_follows_moved_inputs_and_outputs),
                                       cmocka_unit_test(a_freed_result_serves_the_next_run_and_a_held_one_does_not),
                                       cmocka_unit_test(states_on_several_threads_give_the_same_bits),
                                       cmocka_unit_test(a_replica_takes_its_picks_from_the_cache),
                                       cmocka_unit_test(large_transfers_come_back_whole),
                                       cmocka_unit_test(bad_requests_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
