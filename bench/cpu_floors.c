/* The CPU back end against its floors, on one thread: products against the core's multiply-add peak, and the cost of
 * running a tiny model. Each figure is the best of many turns, since only interference makes one slower.
 *
 *     bench_cpu_floors [ROWS DEPTH COLUMNS] */
#include "base/os/clock.h"
#include "cpu/cpu.h"
#include "support/graphs.h"
#include "support/run.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHAINS = 12, PEAK_STEPS = 50000, TINY_RUNS = 200 };

#define SECONDS_EACH 1.5

/* Returns the operations that it did: independent multiply-adds on registers. */
#define DEFINE_PEAK(name, attribute, type, instruction, constraint)                                                    \
    attribute static double name(void) {                                                                               \
        type sums[CHAINS] = {0}, x = {0};                                                                              \
        for (int step = 0; step < PEAK_STEPS; step++)                                                                  \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) __asm__ volatile(                                \
                instruction : "+" constraint(sums[i]) : constraint(x));                                                \
        return 2.0 * PEAK_STEPS * CHAINS * sizeof(type) / sizeof(float);                                               \
    }

#define FLOATS(bytes) __attribute__((vector_size(bytes))) float

#if defined(__x86_64__)
DEFINE_PEAK(peak_avx512, __attribute__((target("avx512f"))), FLOATS(64), "vfmadd231ps %1, %1, %0", "v")
DEFINE_PEAK(peak_avx2, __attribute__((target("avx2,fma"))), FLOATS(32), "vfmadd231ps %1, %1, %0", "x")

static double peak_work(void) {
    const char *best = cpu_kernel_set_name(0);
    return strstr(best, "avx512") ? peak_avx512() : strstr(best, "avx2") ? peak_avx2() : 0;
}
#elif defined(__aarch64__)
DEFINE_PEAK(peak_work, , FLOATS(16), "fmla %0.4s, %1.4s, %1.4s", "w")
#else
static double peak_work(void) {
    return 0;
}
#endif

typedef struct Subject {
    Runner runner;
    Tensor x, y;
} Subject;

/* Takes over the graph, and checks one run against the reference. */
static Subject subject_of(Graph *graph, Tensor x) {
    fr_error error;
    Device *device;
    ASSERT_OK(device_open(&cpu_backend, &(DeviceOptions){.threads = 1}, &device, &error));
    Subject subject = {runner_open(graph, &(PlanOptions){.device = device}), x, {0}};
    Tensor expected;
    runner_run(&subject.runner, &x, &subject.y);
    run_graph(graph, NULL, &x, &expected);
    ASSERT_WITHIN(&subject.y, &expected, 1e-4);
    tensor_release(&expected);
    device_release(device);
    graph_release(graph);
    return subject;
}

static void subject_close(Subject *subject) {
    runner_close(&subject->runner);
    tensor_release(&subject->x);
    tensor_release(&subject->y);
}

static double milliseconds_of(Subject *subject, int runs) {
    fr_error error;
    double start = clock_ms();
    for (int i = 0; i < runs; i++)
        ASSERT_OK(state_run(subject->runner.state, &(const Tensor *){&subject->x}, &subject->y, 0, &error));
    return (clock_ms() - start) / runs;
}

/* Returns the share of the peak. */
static double time_product(Random *random, int64_t rows, int64_t depth, int64_t columns) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Tensor x = random_tensor(random, FR_F32, EXTENTS(rows, depth));
    Value *y = build_matmul(&b, input_like(&b, "x", &x), random_constant(&b, random, FR_F32, EXTENTS(depth, columns)));
    Subject subject = subject_of(finish_graph(&b, y), x);
    double best = INFINITY, peak = 0;
    for (double end = clock_ms() + 1e3 * SECONDS_EACH, start; (start = clock_ms()) < end;) {
        double work = peak_work();
        peak = fmax(peak, work / (clock_ms() - start) / 1e6);
        best = fmin(best, milliseconds_of(&subject, 1));
    }
    double rate = 2e-6 * (double)(rows * depth * columns) / best;
    printf("matmul %lldx%lldx%lld: %.1f GFLOP/s, %.1f%% of a peak of %.1f\n", (long long)rows, (long long)depth,
           (long long)columns, rate, 100 * rate / peak, peak);
    subject_close(&subject);
    return rate / peak;
}

/* Returns microseconds. */
static double time_tiny_model(Random *random) {
    static const int64_t widths[] = {16, 32, 32, 10};
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Tensor x = random_tensor(random, FR_F32, EXTENTS(1, widths[0]));
    Value *y = input_like(&b, "x", &x);
    for (int i = 1; i < COUNT_OF(widths); i++) {
        y = build_matmul(&b, y, random_constant(&b, random, FR_F32, EXTENTS(widths[i - 1], widths[i])));
        y = build_add(&b, y, random_constant(&b, random, FR_F32, EXTENTS(widths[i])));
        y = i + 1 < COUNT_OF(widths) ? build_unary(&b, MAP_RELU, y) : build_softmax(&b, y, -1, false);
    }
    Subject subject = subject_of(finish_graph(&b, y), x);
    double best = INFINITY;
    for (double end = clock_ms() + 1e3 * SECONDS_EACH; clock_ms() < end;)
        best = fmin(best, 1e3 * milliseconds_of(&subject, TINY_RUNS));
    printf("three small layers and a softmax: %.2f us a run\n", best);
    subject_close(&subject);
    return best;
}

int main(int count, char **arguments) {
    Random random = random_seeded(0);
    if (count == 4) {
        time_product(&random, strtol(arguments[1], NULL, 10), strtol(arguments[2], NULL, 10),
                     strtol(arguments[3], NULL, 10));
        return 0;
    }
    bool holds = time_product(&random, 1024, 1024, 1024) >= 0.9;
    holds &= time_product(&random, 128, 768, 3072) >= 0.8;
    holds &= time_tiny_model(&random) < 2;
    return !holds;
}
