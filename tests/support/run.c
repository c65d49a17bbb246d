#include "support/run.h"

#include "support/test.h"

enum { MAX_TEST_INPUTS = 64 };

Runner runner_open(Graph *graph, const PlanOptions *options) {
    fr_error error;
    PlanOptions chosen = options ? *options : (PlanOptions){0};
    Device *reference = NULL;
    if (!chosen.device) {
        ASSERT_OK(device_open(&reference_backend, &(DeviceOptions){0}, &reference, &error));
        chosen.device = reference;
    }
    Source *source;
    Runner runner;
    assert_non_null(graph);
    ASSERT_OK(source_of_graph(graph, &source, &error));
    ASSERT_OK(plan_prepare(source, &chosen, &runner.plan, &error));
    ASSERT_OK(state_open(runner.plan, NULL, &runner.state, &error));
    source_release(source);
    device_release(reference);
    return runner;
}

void runner_close(Runner *runner) {
    state_close(runner->state);
    plan_release(runner->plan);
}

fr_status runner_try(Runner *runner, const Tensor *inputs, Tensor *outputs, fr_error *error) {
    const Source *source = plan_source(runner->plan);
    const Tensor *pointers[MAX_TEST_INPUTS];
    assert_true(source->input_count <= MAX_TEST_INPUTS);
    for (int i = 0; i < source->input_count; i++)
        pointers[i] = &inputs[i];
    for (int i = 0; i < source->output_count; i++)
        outputs[i] = (Tensor){0};
    return state_run(runner->state, pointers, outputs, 0, error);
}

void runner_run(Runner *runner, const Tensor *inputs, Tensor *outputs) {
    fr_error error;
    ASSERT_OK(runner_try(runner, inputs, outputs, &error));
}

void run_graph(Graph *graph, Device *device, const Tensor *inputs, Tensor *outputs) {
    Runner runner = runner_open(graph, &(PlanOptions){.device = device});
    runner_run(&runner, inputs, outputs);
    runner_close(&runner);
}
