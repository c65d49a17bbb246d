#include "passes/match/epilogue.h"

#include "ops/ops.h"
#include "passes/match/match.h"

/* Walks from the epilogue's output back to its anchor, taking off one term at a time. */
typedef struct Peeler {
    const Node *node;
    const Step *steps, *at;
} Peeler;

bool value_is_per_column(const Value *value) {
    for (int axis = 0; axis + 1 < value_rank(value); axis++)
        if (!dim_is(value->layout.strides[axis], 0) && !dim_is(value_extent(value, axis), 1))
            return false;
    return true;
}

/* For `x FUNCTION term` in either order, moves on to x and returns the term. */
static const Step *peel_term(Peeler *p, MapFunction function, StepKind kind) {
    if (p->at->kind != STEP_MAP || p->at->index != (int)function)
        return NULL;
    for (int side = 0; side < 2; side++) {
        const Step *term = &p->steps[p->at->args[side]];
        if (term->kind == kind) {
            p->at = &p->steps[p->at->args[1 - side]];
            return term;
        }
    }
    return NULL;
}

static int peel_addend(Peeler *p) {
    const Step *term = peel_term(p, MAP_ADD, STEP_INPUT);
    return term ? node_own_input_count(p->node) + term->index : -1;
}

static bool read_parameter(const Peeler *p, int argument, double *number) {
    const Step *step = &p->steps[p->at->args[argument]];
    *number = step->constant.real;
    return step->kind == STEP_CONSTANT;
}

static bool is_activation(const Peeler *p, SimpleEpilogue *simple) {
    static const MapFunction plain[] = {MAP_RELU,    MAP_GELU, MAP_GELU_TANH, MAP_SILU,
                                        MAP_SIGMOID, MAP_TANH, MAP_HARD_SWISH};
    if (p->at->kind != STEP_MAP)
        return false;
    if (p->at->index == MAP_CLAMP)
        return read_parameter(p, 1, &simple->low) && read_parameter(p, 2, &simple->high);
    if (p->at->index == MAP_PRELU)
        return read_parameter(p, 1, &simple->slope);
    for (int i = 0; i < COUNT_OF(plain); i++)
        if (p->at->index == (int)plain[i])
            return true;
    return false;
}

static bool place_addend(const Node *node, int input, SimpleEpilogue *simple) {
    int *place = simple->bias < 0 && value_is_per_column(node->inputs[input]) ? &simple->bias : &simple->residual;
    if (*place >= 0)
        return false;
    *place = input;
    return true;
}

bool epilogue_is_simple(const Node *node, SimpleEpilogue *simple) {
    *simple = (SimpleEpilogue){.scale = 1, .bias = -1, .residual = -1, .activation = NO_ACTIVATION};
    const Region *region = node->epilogue;
    if (!region)
        return true;
    Peeler p = {node, region->steps, &region->steps[region->outputs[0]]};
    if (!type_is_float(p.at->type))
        return false;

    int addend = peel_addend(&p);
    if (is_activation(&p, simple)) {
        simple->activation = (MapFunction)p.at->index;
        simple->residual = addend;
        simple->residual_last = addend >= 0;
        p.at = &p.steps[p.at->args[0]];
        addend = peel_addend(&p);
    }
    for (; addend >= 0; addend = peel_addend(&p))
        if (!place_addend(node, addend, simple))
            return false;
    const Step *scale = peel_term(&p, MAP_MUL, STEP_CONSTANT);
    if (scale)
        simple->scale = scale->constant.real;
    return p.at->kind == STEP_ANCHOR;
}

const Value *epilogue_step_bias(const Node *node, const Step *step) {
    if (step->kind != STEP_MAP || step->index != MAP_ADD)
        return NULL;
    const Step *steps = node->epilogue->steps;
    int side = steps[step->args[1]].kind == STEP_ANCHOR;
    const Step *other = &steps[step->args[1 - side]];
    if (steps[step->args[side]].kind != STEP_ANCHOR || other->kind != STEP_INPUT)
        return NULL;
    const Value *input = skip_broadcast(node->inputs[node_own_input_count(node) + other->index]);
    return input->kind == VALUE_CONSTANT && value_is_per_column(input) ? input : NULL;
}
