/* For a device that has op_projection: a product with block-quantised weights becomes one, and in a decoder so does
 * any with constant weights. There it also takes in the norm or the gate before it, since at one token a run a launch
 * costs more than the work. */
#include "ops/decoding.h"
#include "passes/match/epilogue.h"
#include "passes/match/match.h"
#include "passes/stages.h"

typedef struct Projecting {
    const Capabilities *capabilities;
    bool is_decoder;
} Projecting;

typedef struct Match {
    ProjectionAttrs attrs;
    const Value *x, *factor, *shift;
} Match;

/* The operand of `x FUNCTION vector`, if nothing else reads the result. */
static const Value *match_with_vector(const Value *value, MapFunction function, const Value **vector) {
    const Node *node = value->uses == 1 ? match_map(value, function) : NULL;
    for (int side = 0; node && side < 2; side++) {
        const Value *other = node->inputs[side];
        if (other->kind == VALUE_CONSTANT && value_is_per_column(other) && same_shape(node->inputs[1 - side], value)) {
            *vector = other;
            return node->inputs[1 - side];
        }
    }
    return NULL;
}

/* Exports compute a half model's norm in f32, as the kernels do anyway. */
static const Value *skip_cast(const Value *value) {
    const Node *cast = value_made_by(value, &op_cast);
    return cast && type_is_float(value_type(cast->inputs[0])) ? cast->inputs[0] : value;
}

static bool match_norm(const Value *value, Match *match) {
    const Value *scaled = match_with_vector(value, MAP_ADD, &match->shift);
    const Value *normed = match_with_vector(scaled ? scaled : value, MAP_MUL, &match->factor);
    const Node *norm = normed ? value_made_by(skip_cast(normed), &op_norm) : NULL;
    if (!norm || normed->uses != 1)
        return false;
    match->x = value_type(norm->inputs[0]) == value_type(value) ? norm->inputs[0] : skip_cast(norm->inputs[0]);
    match->attrs.prologue = ATTRS(norm, NormAttrs)->rms ? PROLOGUE_RMS_NORM : PROLOGUE_LAYER_NORM;
    match->attrs.epsilon = ATTRS(norm, NormAttrs)->epsilon;
    return value_type(match->x) == value_type(value);
}

static bool match_gate(const Value *value, Match *match) {
    static const MapFunction activations[] = {MAP_SILU, MAP_GELU, MAP_GELU_TANH};
    const Node *product = value->uses == 1 ? match_map(value, MAP_MUL) : NULL;
    for (int i = 0; product && i < 2 * COUNT_OF(activations); i++) {
        const Value *gate = product->inputs[i % 2];
        match->x = match_unary(gate, activations[i / 2]);
        match->factor = product->inputs[1 - i % 2];
        match->attrs.prologue = PROLOGUE_GATE;
        match->attrs.activation = activations[i / 2];
        if (match->x && gate->uses == 1 && same_shape(match->x, match->factor))
            return true;
    }
    return false;
}

static Match match_prologue(const Value *x) {
    Match norm = {0}, gate = {0};
    return match_norm(x, &norm) ? norm : match_gate(x, &gate) ? gate : (Match){.x = x};
}

static Value *build_operand(Rewrite *r, const Match *match, const Value *old) {
    Value *value = rewrite_get(r, old);
    if (!value || match->attrs.prologue == PROLOGUE_GATE)
        return value;
    value = build_narrowed(r->b, value);
    Shape columns = {1, {value_extent(match->x, -1)}};
    return value ? build_broadcast(r->b, build_merge_axes(r->b, value, 0, value_rank(value)), &columns) : NULL;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    const Projecting *p = r->context;
    bool is_dense = node->op == &op_matmul && p->is_decoder && node->input_count == 2;
    if ((!is_dense && node->op != &op_block_matmul) || node->epilogue || inputs[1]->kind != VALUE_CONSTANT)
        return false;
    Match match = p->is_decoder ? match_prologue(node->inputs[0]) : (Match){.x = node->inputs[0]};
    if (!is_dense)
        match.attrs.blocks = *ATTRS(node, BlockAttrs);
    Value *operands[PROJECTION_INPUTS] = {rewrite_get(r, match.x)};
    for (int i = PROJECTION_WEIGHTS; i < node->input_count; i++)
        operands[i] = inputs[i];
    operands[PROJECTION_FACTOR] = build_operand(r, &match, match.factor);
    operands[PROJECTION_SHIFT] = build_operand(r, &match, match.shift);
    const Node *probe = builder_probe(r->b, &op_projection, &match.attrs, PROJECTION_INPUTS, operands);
    if (!probe || !device_supports(p->capabilities, probe))
        return false;
    rewrite_set(r, node->outputs[0], builder_op(r->b, &op_projection, &match.attrs, PROJECTION_INPUTS, operands));
    return true;
}

fr_status pass_projections(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Projecting p = {capabilities, (*graph)->slots.count && (graph_may_have(*graph, &op_cached_attention) ||
                                                            graph_may_have(*graph, &op_cache_append))};
    if (!capabilities->traits.fuses_projections || (!p.is_decoder && !graph_may_have(*graph, &op_block_matmul)))
        return FR_OK;
    return graph_rewrite(graph, &(Pass){.visit = visit, .keep_constants = capabilities->keep_constants}, &p, error);
}
