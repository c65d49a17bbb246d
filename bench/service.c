/* A text encoder as a service on CUDA: what ever-changing shapes cost, and how states on several threads add up.
 * Tokens come from the host, and results stay on the GPU. Times are by the wall clock.
 *
 *     bench_service [MODEL.onnx]     by default the zoo's minilm, which bench/gpu.py exports */
#include "base/os/clock.h"
#include "support/test.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { REQUESTS = 10000, SETTLING = 200, SAMPLE_EVERY = 5, MOST_BATCH = 64, LONGEST = 512, STATES = 8 };
enum { SHORT_LENGTH = 32, SHORT_RUNS = 5000 };

static fr_error error;

static void check(fr_status status) {
    if (status == FR_OK)
        return;
    (void)fprintf(stderr, "%s\n", error.message);
    exit(1);
}

typedef struct Caller {
    fr_state *state;
    fr_tensor *results; /* room for the largest */
    int64_t width;
} Caller;

/* Every input is the same array of ones: valid tokens, none masked. */
static fr_tensor *tokens(int64_t batch, int64_t length) {
    static int64_t ones[MOST_BATCH * LONGEST];
    for (int i = ones[0] ? COUNT_OF(ones) : 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    fr_tensor *tensor;
    check(fr_tensor_wrap(NULL, ones, FR_I64, 2, (int64_t[]){batch, length}, NULL, NULL, NULL, &tensor, &error));
    return tensor;
}

static Caller open_caller(const fr_plan *plan) {
    const fr_port *output = fr_model_output(fr_plan_model(plan), 0);
    Caller caller = {.width = output->shape[2]};
    check(fr_state_new(plan, NULL, &caller.state, &error));
    check(fr_tensor_new(fr_plan_device(plan), output->type, 3, (int64_t[]){MOST_BATCH, LONGEST, caller.width}, 0,
                        &caller.results, &error));
    return caller;
}

static void close_caller(Caller *caller) {
    fr_tensor_free(caller->results);
    fr_state_free(caller->state);
}

/* The milliseconds of the last of so many runs. */
static double serve(const Caller *caller, int64_t batch, int64_t length, int runs) {
    fr_tensor *input = tokens(batch, length), *output;
    check(fr_tensor_restride(caller->results, 0, fr_tensor_type(caller->results), 3,
                             (int64_t[]){batch, length, caller->width}, NULL, &output, &error));
    double start = 0;
    for (int i = 0; i < runs; i++) {
        start = clock_ms();
        check(fr_state_run(caller->state, 2, (const fr_tensor *[]){input, input}, 1, &output, 0, &error));
    }
    double milliseconds = clock_ms() - start;
    fr_tensor_free(input);
    fr_tensor_free(output);
    return milliseconds;
}

static int ascending(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* All requests are served, and then a sample of them again, until each is a warm replay. */
static void changing_shapes(const fr_plan *plan) {
    static struct {
        int64_t batch, length;
        double milliseconds;
    } requests[REQUESTS];
    static double added[REQUESTS];
    Random random = random_seeded(1);
    Caller caller = open_caller(plan);
    double total = 0, sampled = 0, warm = 0;
    for (int i = 0; i < REQUESTS; i++) {
        requests[i].batch = random_between(&random, 1, MOST_BATCH);
        requests[i].length = random_between(&random, 8, LONGEST);
        total += requests[i].milliseconds = serve(&caller, requests[i].batch, requests[i].length, 1);
    }
    int count = 0;
    for (int i = 0; i < REQUESTS; i += SAMPLE_EVERY) {
        double replay = serve(&caller, requests[i].batch, requests[i].length, 3);
        sampled += requests[i].milliseconds;
        warm += replay;
        if (i >= SETTLING)
            added[count++] = requests[i].milliseconds - replay;
    }
    qsort(added, (size_t)count, sizeof *added, ascending);
    printf("%d requests of random shape: %.0f ms, %.2f times their warm replays\n", REQUESTS, total, sampled / warm);
    printf("added to a request: median %.3f ms, 99th percentile %.3f ms\n", added[count / 2], added[count * 99 / 100]);
    close_caller(&caller);
}

static void *serve_short(void *caller) {
    serve(caller, 1, SHORT_LENGTH, SHORT_RUNS);
    return NULL;
}

static double requests_per_second(const fr_plan *plan, int states) {
    Caller callers[STATES];
    pthread_t threads[STATES];
    for (int i = 0; i < states; i++) {
        callers[i] = open_caller(plan);
        serve(&callers[i], 1, SHORT_LENGTH, 3);
    }
    double start = clock_ms();
    for (int i = 0; i < states; i++)
        pthread_create(&threads[i], NULL, serve_short, &callers[i]);
    for (int i = 0; i < states; i++)
        pthread_join(threads[i], NULL);
    double seconds = (clock_ms() - start) / 1000;
    for (int i = 0; i < states; i++)
        close_caller(&callers[i]);
    return states * SHORT_RUNS / seconds;
}

int main(int argc, char **argv) {
    const char *const options[] = {"device=cuda", "shape=input_ids=1,32", "shape=attention_mask=1,32", NULL};
    fr_model *model;
    fr_plan *plan;
    if (fr_model_load(argc > 1 ? argv[1] : "build/zoo16/minilm/model.onnx", NULL, &model, &error) != FR_OK ||
        fr_plan_new(model, options, &plan, &error) != FR_OK) {
        printf("%s: %s\n", argc > 1 ? "failed" : "skipped", error.message);
        return argc > 1;
    }
    changing_shapes(plan);
    double one = requests_per_second(plan, 1), many = requests_per_second(plan, STATES);
    printf("batch 1: %.0f requests a second on one state, %.0f on %d (%.2f times)\n", one, many, STATES, many / one);
    fr_plan_free(plan);
    fr_model_free(model);
    return 0;
}
