/* What the runtime's tests share: terse graphs and tensors, and a run on every kind of device. */
#pragma once

#include "ops/build.h"
#include "support/run.h"
#include "support/test.h"

#include "cpu/cpu.h"
#ifdef FERRULE_HAS_OPENCL
#include "gpu/opencl/opencl.h"
#endif
#ifdef FERRULE_HAS_CUDA
#include "gpu/cuda/backend.h"
#endif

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

/* The devices of the test group in progress: cmocka's state. */
#define OPTIONS (*(const PlanOptions *)*cmocka_state)

static inline Runner prepared(Builder *b, PlanOptions options) {
    Graph *graph = finished(b);
    Runner runner = runner_open(graph, &options);
    graph_release(graph);
    return runner;
}

static inline int run_on_every_device(struct CMUnitTest *tests, int count) {
    static const Backend *const backends[] = {
        &reference_backend,
        &cpu_backend,
#ifdef FERRULE_HAS_OPENCL
        &opencl_backend,
#endif
#ifdef FERRULE_HAS_CUDA
        &cuda_backend,
#endif
    };
    fr_error error;
    PlanOptions options = {0};
    if (device_open(&cpu_backend, &(DeviceOptions){.threads = 1}, &options.host, &error))
        return 1;
    int failures = 0;
    for (int i = 0; i < COUNT_OF(backends); i++) {
        if (device_open(backends[i], &(DeviceOptions){.threads = 1}, &options.device, &error)) {
            print_message("skipped on %s: %s\n", backends[i]->name, error.message);
            failures += error.status != FR_DEVICE_UNAVAILABLE;
            continue;
        }
        print_message("on %s\n", backends[i]->name);
        for (int k = 0; k < count; k++)
            tests[k].initial_state = &options;
        failures += _cmocka_run_group_tests(backends[i]->name, tests, (size_t)count, NULL, NULL);
        device_release(options.device);
    }
    device_release(options.host);
    return failures;
}
