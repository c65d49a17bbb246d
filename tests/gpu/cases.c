/* Running a case on the GPU. */
#include "gpu/cases.h"

#include "base/map.h"

#include <stdlib.h>
#include <string.h>

enum { SHAPES_PER_CASE = 4 };

static fr_status run_guarded(Case *c, Runner *gpu, const Tensor *expected, Tensor *found) {
    int input_count = c->graph->inputs.count, output_count = c->graph->outputs.count;
    Tensor inputs[CASE_MOST_PORTS], outputs[CASE_MOST_PORTS];
    const Tensor *pointers[CASE_MOST_PORTS];
    for (int i = 0; i < input_count; i++) {
        inputs[i] = guarded_copy(&c->inputs[i]);
        pointers[i] = &inputs[i];
    }
    for (int i = 0; i < output_count; i++)
        outputs[i] = guarded_tensor(expected[i].type, expected[i].rank, expected[i].shape);
    fr_status status = state_run(gpu->state, pointers, outputs, 0, &c->error);
    for (int i = 0; status == FR_OK && i < output_count; i++) {
        found[i] = downloaded(&outputs[i]);
        if (!guards_are_intact(&outputs[i]))
            status = fail(&c->error, FR_DEVICE_FAILURE, "the bytes around y%d were written", i);
    }
    release_tensors(inputs, input_count);
    release_tensors(outputs, output_count);
    return status;
}

static fr_status prepare_on_gpu(Case *c, Runner *runner) {
    ShapeHint hints[CASE_MOST_PORTS];
    for (int i = 0; i < c->graph->inputs.count; i++) {
        hints[i] = (ShapeHint){.input = c->graph->inputs.at[i]->name, .rank = c->inputs[i].rank};
        memcpy(hints[i].shape, c->inputs[i].shape, sizeof hints[i].shape);
    }
    PlanOptions options = {
        .device = &test_gpu()->base, .strict_device = true, .hints = hints, .hint_count = c->graph->inputs.count};
    Source *source;
    TRY(source_of_graph(c->graph, &source, &c->error));
    fr_status status = plan_prepare(source, &options, &runner->plan, &c->error);
    source_release(source);
    return status == FR_OK ? state_open(runner->plan, NULL, &runner->state, &c->error) : status;
}

static bool graph_passes(Case *c) {
    Runner gpu = {0};
    case_draw_inputs(c);
    bool passes = prepare_on_gpu(c, &gpu) == FR_OK;
    if (!passes)
        case_report(c);
    for (int i = 0; passes && i < (symbols_count(c->graph->symbols) ? SHAPES_PER_CASE : 1); i++) {
        if (i > 0)
            case_draw_inputs(c);
        passes = case_agrees(c, &gpu, run_guarded);
    }
    if (!passes)
        print_error("with %d units and %lld groups along x\n", test_gpu()->limits.units,
                    (long long)test_gpu()->limits.groups[0]);
    runner_close(&gpu);
    return passes;
}

/* Small tensors reach the kernels for large ones on a device that claims to be small, and the reverse. A narrow grid
 * makes launches fold, and use 64-bit indices. Little room for parameters makes arguments spill. */
static void disguise(Case *c, GpuLimits *limits) {
    limits->units = PICK(c, 1, 1, 8, 132);
    if (chance(c, 15))
        limits->groups[0] = pick(c, 1, 3);
    if (limits->parameter_bytes && chance(c, 20))
        limits->parameter_bytes = 1;
}

static uint64_t seed_of(const char *name) {
    return hash_bytes(name, strlen(name), 0);
}

bool case_passes(CaseMaker make, const char *name, int number) {
    GpuDevice *gpu = test_gpu();
    const GpuLimits limits = gpu->limits;
    Random random = random_seeded(seed_of(name) + (uint64_t)number);
    Case c;
    case_begin(&c, &random);
    c.number = number;
    c.lacks_f64 = !limits.has_f64;
    make(&c);
    case_finish(&c, NULL);
    disguise(&c, &gpu->limits);
    bool passed = graph_passes(&c);
    gpu->limits = limits;
    case_end(&c);
    return passed;
}

void check_cases(CaseMaker make, const char *name, int quick, int full) {
    Random start = random_seeded(seed_of(name));
    const char *only = getenv("FERRULE_TEST_CASE");
    int first = (int)(only ? strtol(only, NULL, 10) : random_between(&start, 0, 999)), failures = 0;
    int count = only ? 1 : test_cases(quick, test_gpu()->base.is_real_gpu ? full : test_share(full));
    for (int number = first; number < first + count; number++)
        failures += !case_passes(make, name, number);
    assert_int_equal(failures, 0);
}
