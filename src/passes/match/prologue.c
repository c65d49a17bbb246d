#include "passes/match/prologue.h"

#include "passes/match/epilogue.h"
#include "passes/match/match.h"

const Value *match_with_vector(const Value *value, MapFunction function, const Value **vector) {
    const Node *node = match_map(value, function);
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

bool match_norm(const Value *value, PrologueMatch *match) {
    const Value *scaled = match_with_vector(value, MAP_ADD, &match->shift);
    const Value *normed = match_with_vector(scaled ? scaled : value, MAP_MUL, &match->factor);
    if (!normed && !scaled) /* its gain has gone into the weights */
        normed = value;
    const Node *norm = normed ? value_made_by(skip_cast(normed), &op_norm) : NULL;
    if (!norm || (normed != value && normed->uses != 1) || (scaled && scaled->uses != 1))
        return false;
    match->x = value_type(norm->inputs[0]) == value_type(value) ? norm->inputs[0] : skip_cast(norm->inputs[0]);
    match->attrs.prologue = ATTRS(norm, NormAttrs)->rms ? PROLOGUE_RMS_NORM : PROLOGUE_LAYER_NORM;
    match->attrs.epsilon = ATTRS(norm, NormAttrs)->epsilon;
    return value_type(match->x) == value_type(value);
}

bool match_gate(const Value *value, PrologueMatch *match) {
    static const MapFunction activations[] = {MAP_SILU, MAP_GELU, MAP_GELU_TANH};
    const Node *product = match_map(value, MAP_MUL);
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

bool has_constant_matrix(const Node *node) {
    return node->op == &op_matmul && node_own_input_count(node) == 2 && node->inputs[1]->kind == VALUE_CONSTANT &&
           value_rank(node->inputs[1]) == 2;
}

Value *build_vector(Rewrite *r, const Value *old, Dim columns) {
    Value *value = old ? build_narrowed(r->b, rewrite_get(r, old)) : NULL;
    return value ? build_broadcast(r->b, build_merge_axes(r->b, value, 0, value_rank(value)), &(Shape){1, {columns}})
                 : NULL;
}
