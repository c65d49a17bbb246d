#include "passes/device/region_draft.h"

#include "passes/match/index_form.h"
#include "passes/match/match.h"

enum { FEW_INPUTS = 16 };

static bool leaf_step(const Value *value, const Shape *shape, Step *step) {
    const Value *base = value->layout.base;
    double number = 0;
    IndexForm form;
    *step = (Step){.type = value_type(value)};
    if (base->kind == VALUE_CONSTANT && tensor_count(base->constant) > 0 && value_uniform(base, &number)) {
        step->kind = STEP_CONSTANT;
        step->constant = scalar_load(step->type, base->constant->data);
        return true;
    }
    if (value_made_by(base, &op_dims) && ATTRS(base->producer, DimsAttrs)->values.rank == 1) {
        step->kind = STEP_DIM;
        step->dim = ATTRS(base->producer, DimsAttrs)->values.at[0];
        return true;
    }
    if (!value_made_by(base, &op_iota) || !index_form(value, shape, &form) || !dim_is(form.offset, 0))
        return false;
    step->kind = STEP_IOTA;
    step->index = index_form_axis(&form);
    return step->index >= 0 && form.steps[step->index] == 1;
}

bool draft_computes(const Value *value) {
    Step step;
    return leaf_step(value, &value->fact.shape, &step);
}

void draft_begin(RegionDraft *draft, const Shape *shape) {
    draft->region = (Region){.shape = *shape, .steps = draft->steps};
    draft->overflowed = false;
}

static int add_step(RegionDraft *draft, Step step, const Value *source) {
    if (draft->region.step_count == REGION_MAX_STEPS) {
        draft->overflowed = true;
        return 0;
    }
    draft->steps[draft->region.step_count] = step;
    draft->sources[draft->region.step_count] = source;
    return draft->region.step_count++;
}

static int find_step(const RegionDraft *draft, const Value *value) {
    for (int i = 0; i < draft->region.step_count; i++)
        if (draft->sources[i] == value)
            return i;
    return -1;
}

bool draft_has(const RegionDraft *draft, const Value *value) {
    return find_step(draft, value) >= 0;
}

static int step_of(RegionDraft *draft, const Value *value) {
    int known = find_step(draft, value);
    if (known >= 0)
        return known;
    Step step;
    if (leaf_step(value, &draft->region.shape, &step))
        return add_step(draft, step, value);
    if (draft->region.input_count == REGION_MAX_INPUTS) {
        draft->overflowed = true;
        return 0;
    }
    draft->inputs[draft->region.input_count] = value;
    return add_step(draft, (Step){.kind = STEP_INPUT, .type = value_type(value), .index = draft->region.input_count++},
                    value);
}

void draft_anchor(RegionDraft *draft, const Value *result) {
    add_step(draft, (Step){.kind = STEP_ANCHOR, .type = value_type(result)}, result);
}

/* A vector of extents is a chain of selects on the position. */
static void add_dims(RegionDraft *draft, const Node *node) {
    const DimsAttrs *attrs = node->attrs;
    int chosen = add_step(draft, (Step){.kind = STEP_DIM, .type = attrs->type, .dim = attrs->values.at[0]}, NULL);
    int position = attrs->values.rank > 1 ? add_step(draft, (Step){.kind = STEP_IOTA, .type = FR_I32}, NULL) : 0;
    for (int i = 1; i < attrs->values.rank; i++) {
        int place = add_step(draft, (Step){.kind = STEP_CONSTANT, .type = FR_I32, .constant.integer = i}, NULL);
        int here = add_step(
            draft, (Step){.kind = STEP_MAP, .type = FR_BOOL, .index = MAP_EQUAL, .args = {position, place}}, NULL);
        int dim = add_step(draft, (Step){.kind = STEP_DIM, .type = attrs->type, .dim = attrs->values.at[i]}, NULL);
        chosen = add_step(
            draft, (Step){.kind = STEP_MAP, .type = attrs->type, .index = MAP_SELECT, .args = {here, dim, chosen}},
            NULL);
    }
    draft->sources[chosen] = node->outputs[0];
}

void draft_add(RegionDraft *draft, const Node *node) {
    Step step = {.kind = STEP_CAST, .type = value_type(node->outputs[0])};
    if (node->op == &op_dims) {
        add_dims(draft, node);
        return;
    }
    if (node->op == &op_iota) {
        step.kind = STEP_IOTA;
        step.index = (int)ATTRS(node, IotaAttrs)->axis;
    } else if (node->op == &op_map) {
        step.kind = STEP_MAP;
        step.index = (int)ATTRS(node, MapAttrs)->function;
    } else if (node->op == &op_reduce) {
        step.kind = STEP_REDUCE;
        step.index = (int)ATTRS(node, ReduceAttrs)->function;
    }
    for (int i = 0; i < node->input_count; i++)
        step.args[i] = step_of(draft, node->inputs[i]);
    add_step(draft, step, node->outputs[0]);
}

void draft_output(RegionDraft *draft, const Value *value) {
    Region *region = &draft->region;
    if (region->output_count == REGION_MAX_OUTPUTS) {
        draft->overflowed = true;
        return;
    }
    draft->outputs[region->output_count] = value;
    region->per_row[region->output_count] = !shape_same(&value->fact.shape, &region->shape);
    region->outputs[region->output_count++] = step_of(draft, value);
}

bool draft_is_supported(const RegionDraft *draft, const Node *anchor, const Capabilities *capabilities) {
    const Region *region = &draft->region;
    RegionAttrs attrs = {region};
    Node probe = anchor ? *anchor : (Node){.op = &op_region, .name = "region", .attrs = &attrs};
    Value broadcasts[REGION_MAX_INPUTS], *few[FEW_INPUTS + REGION_MAX_INPUTS];
    if (draft->overflowed)
        return false;
    Value **inputs = probe.input_count <= FEW_INPUTS ? few : NEW_ARRAY(Value *, probe.input_count + REGION_MAX_INPUTS);
    if (!inputs)
        return false;
    for (int i = 0; i < probe.input_count; i++)
        inputs[i] = probe.inputs[i];
    for (int i = 0; i < region->input_count; i++) {
        const Value *input = draft->inputs[i];
        broadcasts[i] = (Value){.fact = {value_type(input), region->shape, NULL},
                                .layout = layout_broadcast(input, &region->shape),
                                .is_static = input->is_static};
        inputs[probe.input_count++] = &broadcasts[i];
    }
    probe.inputs = inputs;
    probe.outputs = (Value **)draft->outputs;
    probe.output_count = region->output_count;
    probe.epilogue = anchor ? region : NULL;
    bool is_supported = capabilities->supports(capabilities->device, &probe);
    memory_free(inputs == few ? NULL : (void *)inputs);
    return is_supported;
}

void draft_emit(Rewrite *r, const RegionDraft *draft, const Node *anchor) {
    const Region *region = &draft->region;
    Value **inputs = builder_allocate(r->b, (size_t)(anchor ? anchor->input_count : 0) + (size_t)region->input_count,
                                      sizeof(Value *));
    int count = 0;
    if (!inputs)
        return;
    for (; anchor && count < anchor->input_count; count++)
        inputs[count] = rewrite_get(r, anchor->inputs[count]);
    for (int i = 0; i < region->input_count; i++)
        inputs[count++] = build_broadcast(r->b, rewrite_get(r, draft->inputs[i]), &region->shape);
    if (anchor) {
        r->b->name = anchor->name;
        rewrite_set(r, draft->outputs[0],
                    builder_op_with_epilogue(r->b, anchor->op, anchor->attrs, region, count, inputs));
        return;
    }
    Value *const *results = builder_node(r->b, &op_region, &(RegionAttrs){region}, count, inputs);
    for (int i = 0; results && i < region->output_count; i++)
        rewrite_set(r, draft->outputs[i], results[i]);
}
