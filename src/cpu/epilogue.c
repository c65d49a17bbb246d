#include "cpu/epilogue.h"

#include "passes/epilogue.h"

#include <math.h>

static int argument_count(const Step *step) {
    return step->kind == STEP_MAP ? map_info((MapFunction)step->index)->arity : step->kind == STEP_CAST;
}

/* The map that alone reads step `index`, and only once; or NULL. */
static const Step *sole_reader(const Region *region, int index) {
    const Step *reader = NULL;
    int uses = region->outputs[0] == index;
    for (const Step *step = region->steps + index; step < region->steps + region->step_count; step++)
        for (int a = 0; a < argument_count(step); a++)
            if (step->args[a] == index)
                reader = step, uses++;
    return uses == 1 && reader && reader->kind == STEP_MAP ? reader : NULL;
}

/* If step `*at` goes on to have an input added that `fits`, moves past the sum and returns the input; else -1. */
static int take_term(const Node *node, int *at, bool (*fits)(const Value *value)) {
    const Region *region = node->epilogue;
    const Step *sum = sole_reader(region, *at);
    const Step *term = sum && sum->index == MAP_ADD ? &region->steps[sum->args[sum->args[0] == *at]] : NULL;
    if (!term || term->kind != STEP_INPUT || !fits(node->inputs[node_own_input_count(node) + term->index]))
        return -1;
    *at = (int)(sum - region->steps);
    return node_own_input_count(node) + term->index;
}

static bool is_bias(const Value *value) {
    return value_is_per_column(value) && value_is_unit_stride(value, -1);
}

static float bound_of(const Region *region, const Step *clamp, int argument) {
    const Step *bound = &region->steps[clamp->args[argument]];
    return bound->kind == STEP_CONSTANT ? (float)bound->constant.real : NAN;
}

static void take_clamp(const Region *region, int *at, Head *head) {
    const Step *step = sole_reader(region, *at);
    if (!step || (step->index != MAP_RELU && step->index != MAP_CLAMP))
        return;
    head->low = step->index == MAP_RELU ? 0 : bound_of(region, step, 1);
    head->high = step->index == MAP_RELU ? INFINITY : bound_of(region, step, 2);
    head->clamps = head->low <= head->high;
    if (head->clamps)
        *at = (int)(step - region->steps);
}

bool epilogue_compile(CpuKernel *kernel, fr_type sums) {
    const Node *node = kernel->node;
    const Region *region = node->epilogue;
    if (!region)
        return true;
    int at = 0;
    while (region->steps[at].kind != STEP_ANCHOR && at + 1 < region->step_count)
        at++;
    bool anchored = region->steps[at].kind == STEP_ANCHOR;
    kernel->head.bias = take_term(node, &at, is_bias);
    if (sums == FR_F32 && result_holds_sums(node))
        kernel->head.addend = take_term(node, &at, value_is_dense);
    if (sums == FR_F32)
        take_clamp(region, &at, &kernel->head);
    if (anchored && at == region->outputs[0])
        return true;
    kernel->script = script_compile(kernel->simd, region, node_own_input_count(node), anchored ? at : -1);
    return kernel->script;
}

size_t epilogue_bind(Call *call) {
    return cpu_kernel(call)->script ? script_bind(call)->register_bytes : 0;
}
