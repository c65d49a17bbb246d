/* The CPU as a device: its options, its threads and the floating-point mode. */
#include "base/os/clock.h"
#include "base/os/native.h"
#include "base/os/threads.h"
#include "cpu/cpu.h"
#include "support/graphs.h"
#include "support/run.h"

#include <fenv.h>
#include <float.h>
#include <stdlib.h>
#if defined(__linux__) || defined(__APPLE__)
#define CAN_FORK
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

enum { POOL_SIZE = 4, MOST_TASKS = 40 };

static Runner runner_on_cpu(Graph *graph, int threads) {
    fr_error error;
    Device *device;
    ASSERT_OK(device_open(&cpu_backend, &(DeviceOptions){.threads = threads}, &device, &error));
    Runner runner = runner_open(graph, &(PlanOptions){.device = device});
    device_release(device);
    return runner;
}

/* Enough work in each node for several threads. */
static Graph *two_layers(Random *random, const Tensor *x) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Value *y = build_matmul(&b, input_like(&b, "x", x), random_constant(&b, random, FR_F32, EXTENTS(90, 500)));
    y = build_norm(&b, build_unary(&b, MAP_GELU, y), -1, 1e-5, false);
    return finish_graph(&b, build_matmul(&b, y, random_constant(&b, random, FR_F32, EXTENTS(500, 70))));
}

TEST(bad_options_are_refused_by_name) {
    fr_error error;
    Device *device;
    ASSERT_FAILS(device_open(&cpu_backend, &(DeviceOptions){.kernels = "mmx"}, &device, &error), FR_DEVICE_UNAVAILABLE,
                 cpu_kernel_set_name(0));
    ASSERT_FAILS(device_open(&cpu_backend, &(DeviceOptions){.threads = -1}, &device, &error), FR_INVALID_ARGUMENT,
                 "threads");
    ASSERT_FAILS(device_open(&cpu_backend, &(DeviceOptions){.index = 1}, &device, &error), FR_DEVICE_UNAVAILABLE,
                 "one");
}

typedef struct Ledger {
    atomic_int done[MOST_TASKS], busy[POOL_SIZE], clashes;
} Ledger;

static void sign(const void *context, int64_t task, int thread) {
    Ledger *ledger = (Ledger *)context;
    ledger->clashes += ledger->busy[thread]++;
    ledger->done[task]++;
    ledger->busy[thread]--;
}

TEST(each_task_runs_once_and_alone_on_its_thread) {
    Threads *pool = threads_new(POOL_SIZE);
    for (int job = 0; job < 2000; job++) {
        Ledger ledger = {0};
        threads_run(pool, job % MOST_TASKS, sign, &ledger);
        for (int task = 0; task < MOST_TASKS; task++)
            assert_int_equal(ledger.done[task], task < job % MOST_TASKS);
        assert_int_equal(ledger.clashes, 0);
        if (job % 500 == 0) {
            threads_rest(pool);
            for (double end = clock_ms() + 2; clock_ms() < end;) /* so that the next job finds the threads asleep */
                thread_yield();
        }
    }
    threads_free(pool);
}

TEST(the_default_follows_the_affinity_mask) {
#ifdef __linux__
    cpu_set_t before, one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    ASSERT_BETWEEN(threads_available(), 1, CPU_COUNT(&before));
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    int available = threads_available();
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    assert_int_equal(available, 1);
#else
    SKIP("only Linux has affinity masks");
#endif
}

TEST(the_number_of_threads_changes_no_bit) {
    Random random = random_seeded(1);
    Tensor x = random_tensor(&random, FR_F32, EXTENTS(50, 90)), results[POOL_SIZE];
    Graph *graph = two_layers(&random, &x);
    for (int i = 0; i < POOL_SIZE; i++) {
        Runner runner = runner_on_cpu(graph, i + 1);
        runner_run(&runner, &x, &results[i]);
        runner_close(&runner);
        assert_true(tensor_equal(&results[i], &results[0]));
    }
    release_tensors(results, POOL_SIZE);
    tensor_release(&x);
    graph_release(graph);
}

TEST(a_state_survives_fork) {
#ifndef CAN_FORK
    SKIP("this system has no fork");
#else
    if (getenv("FERRULE_TEST_EMULATED"))
        SKIP("qemu-user cannot start threads after a fork");
    fr_error error;
    Random random = random_seeded(2);
    Tensor x = random_tensor(&random, FR_F32, EXTENTS(50, 90)), before, after;
    Graph *graph = two_layers(&random, &x);
    Runner runner = runner_on_cpu(graph, 3);
    runner_run(&runner, &x, &before);
    usleep(20000); /* a sanitizer's own locks do not survive the fork of a thread that is still starting */
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        bool same = runner_try(&runner, &x, &after, &error) == FR_OK && tensor_equal(&before, &after);
        runner_close(&runner);
        _exit(!same);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    runner_close(&runner);
    tensor_release(&before);
    tensor_release(&x);
    graph_release(graph);
#endif
}

#ifndef __wasm__
/* There are enough elements for the pool's threads to take some. */
static void check_denormals(bool flush) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Random random = random_seeded(3);
    Tensor x = random_tensor_between(&random, FR_F32, EXTENTS(1 << 18), FLT_MIN, 2 * FLT_MIN), y;
    Graph *graph = finish_graph(&b, build_with(&b, MAP_MUL, input_like(&b, "x", &x), 0.25));
    Device *device;
    ASSERT_OK(device_open(&cpu_backend, &(DeviceOptions){.threads = 3, .flush_denormals = flush}, &device, &error));
    fesetround(FE_UPWARD);
    run_graph(graph, device, &x, &y);
    volatile float smallest = FLT_MIN, one = 1, denormal = smallest / 4, rounded = one + smallest;
    fesetround(FE_TONEAREST);
    assert_true(denormal > 0 && rounded > 1);
    for (int64_t i = 0; i < tensor_count(&y); i++)
        assert_true(tensor_real(&y, i) == (flush ? 0 : (float)(tensor_real(&x, i) / 4)));
    device_release(device);
    tensor_release(&x);
    tensor_release(&y);
    graph_release(graph);
}

TEST(a_run_flushes_denormals_only_if_asked_and_restores_the_callers_mode) {
    check_denormals(false);
    check_denormals(true);
}
#else
TEST(a_run_flushes_denormals_only_if_asked_and_restores_the_callers_mode) {
    SKIP("WebAssembly has one mode");
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_options_are_refused_by_name),
        cmocka_unit_test(each_task_runs_once_and_alone_on_its_thread),
        cmocka_unit_test(the_default_follows_the_affinity_mask),
        cmocka_unit_test(the_number_of_threads_changes_no_bit),
        cmocka_unit_test(a_state_survives_fork),
        cmocka_unit_test(a_run_flushes_denormals_only_if_asked_and_restores_the_callers_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
