/* Takes away the launch of a norm that stands between two products with constant matrices.
 *
 * The first product gives the moments of its rows. The second multiplies those rows as they are, by a matrix that has
 * taken in the norm's gain, and scales its sums. Where the normed rows are a residual too, the epilogue that reads them
 * works them out again, from the statistics that the second product gives. */
#include "passes/match/epilogue.h"
#include "passes/match/match.h"
#include "passes/match/prologue.h"
#include "passes/stages.h"

enum { NORM_INPUTS = 5, NORM_STEPS = 12 }; /* that an epilogue may need for one norm */

typedef struct Norm {
    PrologueMatch match;
    const Node *first_product; /* of those that multiply the normed rows */
    bool is_candidate, is_residual;
    Value *statistics; /* in the new graph */
} Norm;

typedef struct Fusion {
    const Capabilities *capabilities;
    Norm **norms;        /* by the id of a norm's result */
    bool *gives_moments; /* by node id */
    Value **moments;     /* likewise, in the new graph */
} Fusion;

static Norm *norm_under(const Fusion *f, const Value *value) {
    Norm *norm = value ? f->norms[value->layout.base->id] : NULL;
    return norm && norm->is_candidate ? norm : NULL;
}

static bool has_same_rows(const Value *view) {
    return is_whole_storage(view) && value_rank(view) > 1 &&
           dim_same(value_extent(view, -1), value_extent(view->layout.base, -1));
}

static bool is_plain_projection(const Node *node) {
    const ProjectionAttrs *attrs = node->op == &op_projection ? node->attrs : NULL;
    return attrs && !attrs->blocks.columns && attrs->prologue == PROLOGUE_NONE;
}

static Value *matrix_of(const Node *product) {
    return product->inputs[product->op == &op_matmul ? 1 : PROJECTION_WEIGHTS];
}

static bool may_project(const Fusion *f, const Node *node) {
    if (!node || !(has_constant_matrix(node) || is_plain_projection(node)) ||
        !type_is_half(value_type(node->inputs[0])))
        return false;
    Value *inputs[PROJECTION_WEIGHTS + 1] = {node->inputs[0], [PROJECTION_WEIGHTS] = matrix_of(node)};
    Node probe = *node;
    probe.op = &op_projection;
    probe.attrs = &(ProjectionAttrs){0};
    probe.epilogue = NULL;
    probe.inputs = inputs;
    probe.input_count = COUNT_OF(inputs);
    return device_supports(f->capabilities, &probe);
}

/* A row that the second product has to work out again, a thread at a time, could give no moments. */
static bool may_give_moments(const Fusion *f, const Value *x) {
    const Node *product = x->layout.base->producer;
    return has_same_rows(x) && may_project(f, product) && value_type(x) == value_type(product->inputs[0]) &&
           dim_known_factor(value_extent(x, -1)) % MOMENT_COLUMNS == 0 && !norm_under(f, product->inputs[0]) &&
           !(product->op == &op_projection && ATTRS(product, ProjectionAttrs)->gates);
}

static bool has_room_for_norms(const Fusion *f, const Node *node) {
    int norms = 0;
    for (int i = node_own_input_count(node); i < node->input_count; i++)
        norms += norm_under(f, node->inputs[i]) != NULL;
    return node->epilogue->input_count + norms * NORM_INPUTS <= REGION_MAX_INPUTS &&
           node->epilogue->step_count + norms * NORM_STEPS <= REGION_MAX_STEPS;
}

static void note_use(const Fusion *f, const Node *node, int input) {
    Norm *norm = norm_under(f, node->inputs[input]);
    if (!norm || node_is_view(node))
        return;
    bool is_residual = input >= node_own_input_count(node);
    norm->is_residual |= is_residual;
    norm->is_candidate =
        has_same_rows(node->inputs[input]) &&
        (is_residual ? norm->first_product && norm->first_product != node && has_room_for_norms(f, node)
                     : input == 0 && may_project(f, node));
    if (!norm->first_product)
        norm->first_product = node;
}

static void rule_out(const Fusion *f, const Value *value) {
    Norm *norm = norm_under(f, value);
    if (norm)
        norm->is_candidate = false;
}

static void find_norms(Rewrite *r, Fusion *f) {
    for (int n = 0; n < r->old->nodes.count && !builder_failed(r->b); n++) {
        const Node *node = r->old->nodes.at[n];
        for (int i = 0; i < node->input_count; i++)
            note_use(f, node, i);
        Norm norm = {.is_candidate = true};
        if (node->output_count != 1 || !match_norm(node->outputs[0], &norm.match) || !may_give_moments(f, norm.match.x))
            continue;
        Norm *kept = f->norms[node->outputs[0]->id] = builder_allocate(r->b, 1, sizeof norm);
        if (kept)
            *kept = norm;
    }
    for (int i = 0; i < r->old->outputs.count; i++)
        rule_out(f, r->old->outputs.at[i].value);
    for (int i = 0; i < r->old->slots.count; i++)
        rule_out(f, r->old->slots.at[i].next);
}

static void begin(Rewrite *r) {
    Fusion *f = r->context;
    f->norms = builder_allocate(r->b, (size_t)r->old->values.count, sizeof(Norm *));
    f->gives_moments = builder_allocate(r->b, (size_t)r->old->nodes.count, sizeof(bool));
    f->moments = builder_allocate(r->b, (size_t)r->old->nodes.count, sizeof(Value *));
    if (builder_failed(r->b))
        return;
    find_norms(r, f);
    for (int i = 0; i < r->old->values.count && !builder_failed(r->b); i++)
        if (f->norms[i] && f->norms[i]->is_candidate)
            f->gives_moments[f->norms[i]->match.x->layout.base->producer->id] = true;
}

/* An epilogue that is being written again, with inputs in the new graph. */
typedef struct Epilogue {
    Rewrite *r;
    Region region;
    Step steps[REGION_MAX_STEPS];
    Value *inputs[REGION_MAX_INPUTS];
} Epilogue;

static int add_step(Epilogue *e, Step step) {
    e->steps[e->region.step_count] = step;
    return e->region.step_count++;
}

static int add_input(Epilogue *e, Value *value, fr_type type) {
    e->inputs[e->region.input_count] = build_broadcast(e->r->b, value, &e->region.shape);
    return add_step(e, (Step){.kind = STEP_INPUT, .type = type, .index = e->region.input_count++});
}

static int add_cast(Epilogue *e, int step, fr_type type) {
    return add_step(e, (Step){.kind = STEP_CAST, .type = type, .args = {step}});
}

static int add_map(Epilogue *e, MapFunction function, int step, Value *operand, fr_type type) {
    int other = add_input(e, operand, type);
    other = type == FR_F32 ? other : add_cast(e, other, FR_F32);
    return add_step(e, (Step){.kind = STEP_MAP, .type = FR_F32, .index = (int)function, .args = {step, other}});
}

static int add_normed_rows(Epilogue *e, const Norm *norm) {
    Builder *b = e->r->b;
    const PrologueMatch *match = &norm->match;
    fr_type type = value_type(match->x);
    Dim columns = value_extent(match->x, -1);
    Shape rows = e->region.shape;
    rows.at[rows.rank - 1] = DIM(1);
    int step = add_cast(e, add_input(e, build_reshape(b, rewrite_get(e->r, match->x), &e->region.shape), type), FR_F32);
    for (int i = match->attrs.prologue == PROLOGUE_RMS_NORM; i < 2; i++)
        step = add_map(e, i ? MAP_MUL : MAP_SUB, step,
                       build_reshape(b, build_index(b, norm->statistics, 1, DIM(i)), &rows), FR_F32);
    if (match->factor)
        step = add_map(e, MAP_MUL, step, build_vector(e->r, match->factor, columns), type);
    if (match->shift)
        step = add_map(e, MAP_ADD, step, build_vector(e->r, match->shift, columns), type);
    e->steps[step].type = type; /* a cast would round it */
    return step;
}

static const Value *input_of_step(const Node *node, const Step *step) {
    return step->kind == STEP_INPUT ? node->inputs[node_own_input_count(node) + step->index] : NULL;
}

/* The step that adds a constant vector to the sums, if nothing else reads either; or -1. */
static int find_bias(const Node *node, const Value **bias) {
    const Region *old = node->epilogue;
    int readers[REGION_MAX_STEPS] = {0};
    for (int i = 0; i < old->step_count; i++)
        for (int k = 0; k < step_argument_count(&old->steps[i]); k++)
            readers[old->steps[i].args[k]]++;
    for (int i = 0; i < old->step_count; i++) {
        const Step *step = &old->steps[i];
        const Value *added = epilogue_step_bias(node, step);
        if (added && readers[step->args[0]] + readers[step->args[1]] == 2) {
            *bias = added;
            return i;
        }
    }
    return -1;
}

/* Without the step `skipped`, if it is not -1, whose work the product now does. */
static void copy_epilogue(Epilogue *e, const Fusion *f, const Node *node, int skipped) {
    const Region *old = node->epilogue;
    int copies[REGION_MAX_STEPS], anchor = 0;
    e->region = (Region){.shape = old->shape, .output_count = 1, .steps = e->steps};
    for (int i = 0; i < old->step_count; i++) {
        Step step = old->steps[i];
        const Value *input = input_of_step(node, &step);
        if (input && skipped >= 0 && (old->steps[skipped].args[0] == i || old->steps[skipped].args[1] == i))
            continue;
        for (int k = 0; i != skipped && k < step_argument_count(&step); k++)
            step.args[k] = copies[step.args[k]];
        copies[i] = i == skipped           ? anchor
                    : norm_under(f, input) ? add_normed_rows(e, norm_under(f, input))
                    : input                ? add_input(e, rewrite_get(e->r, input), step.type)
                                           : add_step(e, step);
        anchor = step.kind == STEP_ANCHOR ? copies[i] : anchor;
    }
    e->region.outputs[0] = copies[old->outputs[0]];
}

static void take_norm(Rewrite *r, const Node *node, const Norm *norm, ProjectionAttrs *attrs, Value **operands) {
    const Fusion *f = r->context;
    const PrologueMatch *match = &norm->match;
    Dim depth = value_extent(match->x, -1);
    attrs->prologue = match->attrs.prologue;
    attrs->epsilon = match->attrs.epsilon;
    attrs->gives_statistics = norm->is_residual && norm->first_product == node;
    operands[PROJECTION_X] = build_reshape(r->b, rewrite_get(r, match->x), &node->inputs[0]->fact.shape);
    operands[PROJECTION_FACTOR] = match->factor ? build_vector(r, match->factor, depth)
                                                : build_full(r->b, value_type(match->x), &(Shape){1, {depth}}, 1);
    operands[PROJECTION_SHIFT] = build_vector(r, match->shift, depth);
    operands[PROJECTION_MOMENTS] = f->moments[match->x->layout.base->producer->id];
}

static bool reads_norm(const Fusion *f, const Node *node) {
    for (int i = 0; !node_is_view(node) && i < node->input_count; i++)
        if (norm_under(f, node->inputs[i]))
            return true;
    return false;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    const Fusion *f = r->context;
    if (!f->gives_moments[node->id] && !reads_norm(f, node))
        return false;
    Norm *norm = norm_under(f, node->inputs[0]);
    bool projects = norm || f->gives_moments[node->id];
    int own = node_own_input_count(node), count = projects ? PROJECTION_WEIGHTS + 1 : own;
    Value **operands = builder_allocate(r->b, (size_t)count + REGION_MAX_INPUTS, sizeof(Value *));
    if (!operands)
        return true;
    for (int i = 0; i < own; i++)
        operands[projects && i == own - 1 ? PROJECTION_WEIGHTS : i] = inputs[i];
    ProjectionAttrs attrs = node->op == &op_projection ? *ATTRS(node, ProjectionAttrs) : (ProjectionAttrs){0};
    attrs.gives_moments = f->gives_moments[node->id];
    if (norm)
        take_norm(r, node, norm, &attrs, operands);

    Epilogue e = {.r = r};
    const Value *bias = NULL;
    if (node->epilogue)
        copy_epilogue(&e, f, node, norm && !attrs.gates ? find_bias(node, &bias) : -1);
    if (bias)
        operands[PROJECTION_BIAS] = build_vector(r, bias, value_extent(node->outputs[0], -1));
    for (int i = 0; i < e.region.input_count; i++)
        operands[count++] = e.inputs[i];
    Value *y = builder_op_with_epilogue(r->b, projects ? &op_projection : node->op, projects ? &attrs : node->attrs,
                                        e.region.step_count > 1 ? &e.region : NULL, count, operands);
    rewrite_set(r, node->outputs[0], y);
    if (y && attrs.gives_moments)
        f->moments[node->id] = y->producer->outputs[1];
    if (y && attrs.gives_statistics)
        norm->statistics = y->producer->outputs[y->producer->output_count - 1];
    return true;
}

fr_status pass_fuse_norms(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    if (!capabilities->traits.fuses_projections || !graph_may_have(*graph, &op_norm))
        return FR_OK;
    Pass pass = {
        .begin = begin, .visit = visit, .skip_subgraphs = true, .keep_constants = capabilities->keep_constants};
    return graph_rewrite(graph, &pass, &(Fusion){.capabilities = capabilities}, error);
}
