/* Running a case, and comparing. */
#include "support/cases.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MISMATCHES_SHOWN = 6 };

void case_begin(Case *c, Random *random) {
    *c = (Case){.b = &c->builder, .random = random, .looseness = 1};
    builder_begin(c->b, NULL, &c->error);
}

void case_finish(Case *c, Value *result) {
    c->graph = finish_graph(c->b, result);
    assert_true(c->graph->inputs.count <= CASE_MOST_PORTS && c->graph->outputs.count <= CASE_MOST_PORTS);
}

void case_forget_results(Case *c) {
    release_tensors(c->expected, CASE_MOST_PORTS);
}

void case_end(Case *c) {
    case_forget_results(c);
    release_tensors(c->inputs, CASE_MOST_PORTS);
    runner_close(&c->reference);
    graph_release(c->graph);
    graph_release(c->after);
}

void case_draw_inputs(Case *c) {
    for (int i = 0; i < symbols_count(c->graph->symbols); i++)
        c->symbols[i] = draw_extent(c->random, c->ranges[i][0], c->ranges[i][1]);
    for (int i = 0; i < c->graph->inputs.count; i++) {
        if (c->contents[i].is_given)
            continue;
        Tensor bound;
        fr_error error;
        ASSERT_OK(value_bind(c->graph->inputs.at[i], c->symbols, &bound, &error));
        tensor_release(&c->inputs[i]);
        c->inputs[i] = contents_tensor(c, bound.type, bound.rank, bound.shape, &c->contents[i], c->symbols);
    }
    case_forget_results(c);
}

static bool values_agree(const Case *c, const Tensor *found, const Tensor *expected, int64_t i) {
    if (!type_is_float(found->type))
        return memcmp(tensor_element(found, i), tensor_element(expected, i), type_size(found->type)) == 0;
    double x = tensor_real(found, i), y = tensor_real(expected, i);
    if (!isfinite(x) || !isfinite(y))
        return x == y || (isnan(x) && isnan(y)) || (c->with_special_values && !isfinite(x) && !isfinite(y));
    return fabs(x - y) <=
           (c->tolerance != 0 ? c->tolerance : type_tolerance(found->type) * c->looseness) * (1 + fabs(y));
}

static void print_mismatch(const Case *c, const Tensor *found, const Tensor *expected, int64_t at) {
    print_error("element %lld is %.17g, not %.17g", (long long)at, tensor_real(found, at), tensor_real(expected, at));
    for (int i = 0; i < c->graph->inputs.count; i++)
        if (tensor_same_shape(&c->inputs[i], found))
            print_error("; x%d has %.9g", i, tensor_real(&c->inputs[i], at));
    print_error("\n");
}

static fr_status compare(Case *c, int output, const Tensor *found) {
    const Tensor *expected = &c->expected[output];
    if (found->type != expected->type || !tensor_same_shape(found, expected))
        return fail(&c->error, FR_DEVICE_FAILURE, "y%d is %s, not %s", output, tensor_label(found).chars,
                    tensor_label(expected).chars);
    long long wrong = 0;
    for (int64_t at = 0; at < tensor_count(found); at++)
        if (!values_agree(c, found, expected, at) && wrong++ < MISMATCHES_SHOWN)
            print_mismatch(c, found, expected, at);
    return wrong ? fail(&c->error, FR_DEVICE_FAILURE, "%lld elements of y%d, %s, differ", wrong, output,
                        tensor_label(expected).chars)
                 : FR_OK;
}

void case_report(const Case *c) {
    Text text = {0};
    graph_print(c->graph, &text);
    for (int i = 0; i < c->graph->inputs.count; i++)
        text_printf(&text, "%s ", tensor_label(&c->inputs[i]).chars);
    (void)fprintf(stderr, "case %d: %s\n%s\n\n", c->number, c->error.message, text_view(&text));
    text_free(&text);
}

bool case_agrees(Case *c, Runner *runner, CaseRun *run) {
    Tensor found[CASE_MOST_PORTS] = {0};
    if (!c->reference.plan)
        c->reference = runner_open(c->graph, NULL);
    fr_status status = c->expected[0].type ? FR_OK : runner_try(&c->reference, c->inputs, c->expected, &c->error);
    if (status == FR_OK)
        status = run ? run(c, runner, c->expected, found) : runner_try(runner, c->inputs, found, &c->error);
    for (int i = 0; status == FR_OK && i < c->graph->outputs.count; i++)
        status = compare(c, i, &found[i]);
    release_tensors(found, c->graph->outputs.count);
    if (status != FR_OK)
        case_report(c);
    return status == FR_OK;
}
