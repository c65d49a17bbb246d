/* What the runtime's tests share: terse graphs and tensors, and a run on every kind of device. */
#pragma once

#include "api/parts.h"
#include "ops/build.h"
#include "support/run.h"
#include "support/test.h"

#include <stdlib.h>
#include <string.h>

#define VECTOR_OF(type, c_type, ...)                                                                                   \
    tensor_over(type, 1, &(int64_t){COUNT_OF(((c_type[]){__VA_ARGS__}))}, (c_type[]){__VA_ARGS__})
#define FLOATS(...) VECTOR_OF(FR_F32, float, __VA_ARGS__)
#define SCALAR_OF(type, c_type, value) tensor_over(type, 0, NULL, &(c_type){value})

/* Checks a result's elements, then releases it. */
#define EXPECT(tensor, ...) expect_elements(tensor, COUNT_OF(((double[]){__VA_ARGS__})), (double[]){__VA_ARGS__})

static inline void expect_elements(Tensor *tensor, int count, const double *expected) {
    assert_int_equal(tensor_count(tensor), count);
    for (int i = 0; i < count; i++)
        if (tensor_real(tensor, i) != expected[i])
            FAIL("element %d is %g, expected %g", i, tensor_real(tensor, i), expected[i]);
    tensor_release(tensor);
}

static inline Dim symbol(Builder *b, const char *name) {
    return symbols_named(b->graph->symbols, name);
}

static inline Value *vector_input(Builder *b, const char *name, fr_type type, Dim extent) {
    return builder_input(b, name, &(Fact){.type = type, .shape = {1, {extent}}});
}

static inline Value *scalar_input(Builder *b, const char *name, fr_type type) {
    return builder_input(b, name, &(Fact){.type = type});
}

static inline Graph *finished(Builder *b) {
    Graph *graph = builder_finish(b);
    if (!graph)
        FAIL("%s", b->error->message);
    return graph;
}

static inline void keep_source(Source *source) {
    (void)source;
}

/* A source with one output, which the test owns. */
static inline Source test_source(int input_count, const Port *inputs, const Port *output,
                                 void (*lower)(const Source *source, Builder *b)) {
    return (Source){.references = 1,
                    .format = "test",
                    .origin = "test",
                    .input_count = input_count,
                    .output_count = 1,
                    .inputs = inputs,
                    .outputs = output,
                    .lower = lower,
                    .destroy = keep_source};
}

/* The devices of the test group in progress: cmocka's state. */
#define OPTIONS (*(const PlanOptions *)*cmocka_state)

static inline Runner prepared(Builder *b, PlanOptions options) {
    Graph *graph = finished(b);
    Runner runner = runner_open(graph, &options);
    graph_release(graph);
    return runner;
}

static inline int run_on_device(const Backend *backend, Device *host, struct CMUnitTest *tests, int count) {
    fr_error error;
    PlanOptions options = {.host = host};
    if (device_open(backend, &(DeviceOptions){.threads = 1}, &options.device, &error)) {
        print_message("skipped on %s: %s\n", backend->name, error.message);
        return error.status != FR_DEVICE_UNAVAILABLE;
    }
    print_message("on %s\n", backend->name);
    for (int i = 0; i < count; i++)
        tests[i].initial_state = &options;
    int failures = _cmocka_run_group_tests(backend->name, tests, (size_t)count, NULL, NULL);
    device_release(options.device);
    return failures;
}

/* Or on the one that FERRULE_TEST_DEVICE names. */
static inline int run_on_every_device(struct CMUnitTest *tests, int count) {
    const char *chosen = getenv("FERRULE_TEST_DEVICE");
    fr_error error;
    Device *host = NULL;
    int failures = 0;
    for (const BackendEntry *entry = all_backends; entry->name; entry++)
        if (entry->backend && !strcmp(entry->name, "cpu"))
            failures += device_open(entry->backend, &(DeviceOptions){.threads = 1}, &host, &error) != FR_OK;
    for (const BackendEntry *entry = all_backends; entry->name; entry++)
        if (entry->backend && (!chosen || !strcmp(chosen, entry->name)))
            failures += run_on_device(entry->backend, host, tests, count);
    device_release(host);
    return failures;
}
