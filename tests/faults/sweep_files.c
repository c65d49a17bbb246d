/* `faults_sweep_files MODEL...` fails each host allocation in turn, from loading a model to its runs and reports. */
#include "faults/sweep.h"

#include "fuzz/exercise.h"
#include "support/heap.h"

#include <string.h>

static uint64_t digest_text(uint64_t digest, char *text) {
    digest = digest_bytes(digest, text, strlen(text));
    fr_text_free(text);
    return digest;
}

static fr_status make_up_afresh(const fr_model *model, int64_t extent, fr_tensor **inputs, fr_error *error) {
    ports_free(inputs);
    return inputs_make_up(model, extent, inputs, error);
}

static uint64_t run(const fr_model *model, fr_state *state, int64_t extent, uint64_t digest) {
    fr_error error;
    fr_tensor *inputs[MOST_PORTS] = {0}, *outputs[MOST_PORTS] = {0};
    int input_count = fr_model_input_count(model), output_count = fr_model_output_count(model);
    char *text;
    ATTEMPT(make_up_afresh(model, extent, inputs, &error));
    ATTEMPT(fr_state_run(state, input_count, (const fr_tensor *const *)inputs, output_count, outputs, 0, &error));
    for (int i = 0; i < output_count; i++) {
        ATTEMPT(fr_tensor_print(outputs[i], &text, &error));
        digest = digest_text(digest, text);
    }
    ports_free(inputs);
    ports_free(outputs);
    return digest;
}

static uint64_t load_and_run(const void *path) {
    static const char *const options[] = {"device=cpu", "threads=2", NULL};
    fr_error error;
    fr_model *model;
    fr_plan *plan;
    fr_state *state;
    char *outline;
    ATTEMPT(fr_model_load(path, NULL, &model, &error));
    ATTEMPT(fr_plan_new(model, options, &plan, &error));
    ATTEMPT(fr_state_new(plan, NULL, &state, &error));
    int32_t token = 0;
    if (is_decoder(model))
        ATTEMPT(exercise_generator(plan, &token, &error));
    uint64_t digest = (uint64_t)token;
    for (int i = 0; !is_decoder(model) && i < 3; i++)
        digest = run(model, state, 2 + i % 2, digest);
    ATTEMPT(fr_report_outline(model, options, &outline, &error));
    fr_text_free(outline);
    fr_state_free(state);
    fr_plan_free(plan);
    fr_model_free(model);
    return digest;
}

static void any_allocation_may_fail(void **path) {
    assert_true(sweep(&heap_fault, 100, load_and_run, *path) > 0);
}

int main(int argc, char **argv) {
    int failures = 0;
    for (int i = 1; i < argc; i++) {
        const struct CMUnitTest tests[] = {
            {.name = argv[i], .test_func = any_allocation_may_fail, .initial_state = argv[i]}};
        failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failures != 0;
}
