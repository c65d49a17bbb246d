/* Running a case on the GPU and on the reference device. */
#include "gpu/cases.h"

#include "base/map.h"
#include "support/run.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHAPES_PER_CASE 4
#define MISMATCHES_SHOWN 6

typedef struct Trial {
    Case *c;
    Graph *graph;
    int64_t symbols[CASE_MOST_SYMBOLS];
    Tensor inputs[CASE_MOST_PORTS];
    fr_error error;
} Trial;

static void draw_inputs(Trial *t) {
    for (int i = 0; i < symbols_count(t->graph->symbols); i++)
        t->symbols[i] = draw_extent(&t->c->random, t->c->ranges[i][0], t->c->ranges[i][1]);
    for (int i = 0; i < t->graph->inputs.count; i++) {
        Tensor bound;
        fr_error error;
        ASSERT_OK(value_bind(t->graph->inputs.at[i], t->symbols, &bound, &error));
        tensor_release(&t->inputs[i]);
        t->inputs[i] = contents_tensor(t->c, bound.type, bound.rank, bound.shape, &t->c->contents[i], t->symbols);
    }
}

static bool values_agree(const Tensor *found, const Tensor *expected, int64_t i, double tolerance) {
    if (!type_is_float(found->type))
        return memcmp(tensor_element(found, i), tensor_element(expected, i), type_size(found->type)) == 0;
    double x = tensor_real(found, i), y = tensor_real(expected, i);
    if (!isfinite(x) || !isfinite(y))
        return x == y || (isnan(x) && isnan(y));
    return fabs(x - y) <= tolerance * (1 + fabs(y));
}

static void print_mismatch(const Trial *t, const Tensor *found, const Tensor *expected, int64_t at) {
    print_error("element %lld is %.17g, not %.17g", (long long)at, tensor_real(found, at), tensor_real(expected, at));
    for (int i = 0; i < t->graph->inputs.count; i++)
        if (tensor_same_shape(&t->inputs[i], found))
            print_error("; x%d has %.9g", i, tensor_real(&t->inputs[i], at));
    print_error("\n");
}

static fr_status compare(Trial *t, int output, const Tensor *guarded, const Tensor *expected) {
    if (!guards_are_intact(guarded))
        return fail(&t->error, FR_DEVICE_FAILURE, "the bytes around y%d were written", output);
    Tensor found = downloaded(guarded);
    long long wrong = 0;
    for (int64_t at = 0; at < tensor_count(&found); at++)
        if (!values_agree(&found, expected, at, type_tolerance(found.type) * t->c->looseness) &&
            wrong++ < MISMATCHES_SHOWN)
            print_mismatch(t, &found, expected, at);
    tensor_release(&found);
    if (wrong)
        return fail(&t->error, FR_DEVICE_FAILURE, "%lld elements of y%d, %s, differ", wrong, output,
                    tensor_label(expected).chars);
    return FR_OK;
}

static fr_status run_both(Trial *t, Runner *gpu, Runner *reference) {
    int input_count = t->graph->inputs.count, output_count = t->graph->outputs.count;
    Tensor expected[CASE_MOST_PORTS], inputs[CASE_MOST_PORTS], outputs[CASE_MOST_PORTS];
    const Tensor *pointers[CASE_MOST_PORTS];
    TRY(runner_try(reference, t->inputs, expected, &t->error));
    for (int i = 0; i < input_count; i++) {
        inputs[i] = guarded_copy(&t->inputs[i]);
        pointers[i] = &inputs[i];
    }
    for (int i = 0; i < output_count; i++)
        outputs[i] = guarded_tensor(expected[i].type, expected[i].rank, expected[i].shape);
    fr_status status = state_run(gpu->state, pointers, outputs, 0, &t->error);
    for (int i = 0; status == FR_OK && i < output_count; i++)
        status = compare(t, i, &outputs[i], &expected[i]);
    release_tensors(inputs, input_count);
    release_tensors(outputs, output_count);
    release_tensors(expected, output_count);
    return status;
}

static fr_status prepare_on_gpu(Trial *t, Runner *runner) {
    ShapeHint hints[CASE_MOST_PORTS];
    for (int i = 0; i < t->graph->inputs.count; i++) {
        hints[i] = (ShapeHint){.input = t->graph->inputs.at[i]->name, .rank = t->inputs[i].rank};
        memcpy(hints[i].shape, t->inputs[i].shape, sizeof hints[i].shape);
    }
    PlanOptions options = {
        .device = &test_gpu()->base, .strict_device = true, .hints = hints, .hint_count = t->graph->inputs.count};
    Source *source;
    TRY(source_of_graph(t->graph, &source, &t->error));
    fr_status status = plan_prepare(source, &options, &runner->plan, &t->error);
    source_release(source);
    return status == FR_OK ? state_open(runner->plan, NULL, &runner->state, &t->error) : status;
}

static void report(const Trial *t) {
    Text text = {0};
    graph_print(t->graph, &text);
    for (int i = 0; i < symbols_count(t->graph->symbols); i++)
        text_printf(&text, "s%d=%lld ", i, (long long)t->symbols[i]);
    const GpuLimits *limits = &test_gpu()->limits;
    (void)fprintf(stderr, "case %d with %d units and %lld groups along x: %s\n%s\n\n", t->c->number, limits->units,
                  (long long)limits->groups[0], t->error.message, text_view(&text));
    text_free(&text);
}

static bool graph_passes(Case *c, Graph *graph) {
    Trial t = {c, graph, .symbols = {0}};
    Runner reference = runner_open(graph, NULL), gpu = {0};
    draw_inputs(&t);
    fr_status status = prepare_on_gpu(&t, &gpu);
    for (int i = 0; status == FR_OK && i < (symbols_count(graph->symbols) ? SHAPES_PER_CASE : 1); i++) {
        if (i > 0)
            draw_inputs(&t);
        status = run_both(&t, &gpu, &reference);
    }
    if (status != FR_OK)
        report(&t);
    release_tensors(t.inputs, graph->inputs.count);
    runner_close(&gpu);
    runner_close(&reference);
    return status == FR_OK;
}

/* Small tensors reach the kernels for large ones on a device that claims to be small, and the reverse. A narrow grid
 * makes launches fold, and use 64-bit indices. Little room for parameters makes arguments spill. */
static void disguise(Case *c, GpuLimits *limits) {
    limits->units = PICK(c, 1, 1, 8, 132);
    if (chance(c, 15))
        limits->groups[0] = draw(c, 1, 3);
    if (limits->parameter_bytes && chance(c, 20))
        limits->parameter_bytes = 1;
}

static uint64_t seed_of(const char *name) {
    return hash_bytes(name, strlen(name), 0);
}

bool case_passes(CaseMaker make, const char *name, int number) {
    GpuDevice *gpu = test_gpu();
    const GpuLimits limits = gpu->limits;
    Builder b;
    fr_error error;
    Case c = {&b, random_seeded(seed_of(name) + (uint64_t)number), number, .looseness = 1};
    builder_begin(&b, NULL, &error);
    make(&c);
    Graph *graph = finish_graph(&b, NULL);
    disguise(&c, &gpu->limits);
    bool passed = graph_passes(&c, graph);
    gpu->limits = limits;
    graph_release(graph);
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
