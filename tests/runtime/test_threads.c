/* Threads with their own states on one plan, which is fresh so that they race to fill its caches. */
#include "base/os/native.h"
#include "cpu/cpu.h"
#include "runtime/fixture.h"
#include "support/graphs.h"

enum { THREADS = 8, WIDTH = 64, MOST_ROWS = 48 };

static float numbers[MOST_ROWS * WIDTH];

typedef struct Model {
    Source source;
    bool pins_rows; /* so that each count of rows is a variant, and there are more than a plan keeps */
} Model;

static void lower(const Source *source, Builder *b) {
    Value *x = lowering_input(b, 0, NULL), *rows = lowering_input(b, 1, NULL);
    if (((const Model *)source)->pins_rows && !lowering_demand(b, rows, "the rows"))
        return;
    Random random = {1};
    Value *y = build_matmul(b, x, random_constant(b, &random, FR_F32, EXTENTS(WIDTH, 8 * WIDTH)));
    builder_output(b, "y", build_norm(b, build_unary(b, MAP_TANH, y), -1, 1e-5, false));
}

static fr_status run_rows(State *state, int64_t rows, Tensor *result, fr_error *error) {
    Tensor x = tensor_over(FR_F32, EXTENTS(rows, WIDTH), numbers), count = SCALAR_OF(FR_I64, int64_t, rows);
    *result = (Tensor){0};
    return state_run(state, (const Tensor *[]){&x, &count}, result, 0, error);
}

typedef struct Worker {
    Thread thread;
    Plan *plan;
    int first, same;
    const Tensor *expected; /* by rows */
} Worker;

static void *work(void *context) {
    Worker *worker = context;
    fr_error error;
    State *state;
    if (state_open(worker->plan, NULL, &state, &error))
        return NULL;
    for (int run = 0; run < MOST_ROWS; run++) {
        int at = (worker->first + run) % MOST_ROWS;
        Tensor result;
        worker->same += !run_rows(state, at + 1, &result, &error) && tensor_equal(&result, &worker->expected[at]);
        tensor_release(&result);
    }
    state_close(state);
    return NULL;
}

static void race(bool pins_rows) {
    fr_error error;
    Port inputs[] = {{.name = "x", .type = FR_F32, .rank = 2, .extents = {-1, WIDTH}, .symbols = {"rows"}},
                     {.name = "count", .type = FR_I64}};
    Model model = {test_source(2, inputs, &(Port){.name = "y"}, lower), pins_rows};
    PlanOptions options = {.plan_memory_limit = 1 << 30};
    ASSERT_OK(device_open(&cpu_backend, &(DeviceOptions){.threads = 3}, &options.device, &error));
    Runner alone;
    Tensor expected[MOST_ROWS];
    ASSERT_OK(plan_prepare(&model.source, &options, &alone.plan, &error));
    ASSERT_OK(state_open(alone.plan, NULL, &alone.state, &error));
    for (int i = 0; i < MOST_ROWS; i++)
        ASSERT_OK(run_rows(alone.state, i + 1, &expected[i], &error));
    runner_close(&alone);

    Plan *plan;
    Worker workers[THREADS];
    ASSERT_OK(plan_prepare(&model.source, &options, &plan, &error));
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (Worker){.plan = plan, .first = i / 2 * 5, .expected = expected};
        workers[i].thread = (Thread){.main = work, .context = &workers[i]};
        assert_true(thread_start(&workers[i].thread, 1 << 20));
    }
    for (int i = 0; i < THREADS; i++)
        thread_join(&workers[i].thread);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(workers[i].same, MOST_ROWS);
    release_tensors(expected, MOST_ROWS);
    plan_release(plan);
    device_release(options.device);
}

TEST(eight_threads_give_the_bits_of_one) {
    race(false);
}

TEST(and_so_they_do_while_variants_come_and_go) {
    race(true);
}

int main(void) {
    Random random = random_seeded(1);
    for (int i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)random_real(&random, -1, 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(eight_threads_give_the_bits_of_one),
                                       cmocka_unit_test(and_so_they_do_while_variants_come_and_go)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
