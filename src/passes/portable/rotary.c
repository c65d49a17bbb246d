/* Rotary embedding: x * cos + turn(x) * sin, or the two halves computed apart and joined. */
#include "passes/portable/rules.h"

/* Whether `part` is the first or second element of each of x's pairs. It is judged by where its elements lie. */
static bool is_pair_member(const Value *part, const Value *x, bool interleaved, int member) {
    int last = value_rank(x) - 1;
    if (!part || part->layout.base != x->layout.base || value_rank(part) != value_rank(x) + interleaved)
        return false;
    for (int axis = 0; axis < last; axis++)
        if (!dim_same(value_extent(part, axis), value_extent(x, axis)) ||
            !(dim_is(value_extent(x, axis), 1) || dim_same(part->layout.strides[axis], x->layout.strides[axis])))
            return false;
    Dim half = value_extent(part, last), stride = x->layout.strides[last];
    Dim start = dim_mul(DIM(member), interleaved ? stride : dim_mul(half, stride));
    return dim_same(dim_mul(half, DIM(2)), value_extent(x, last)) &&
           dim_same(part->layout.strides[last], dim_mul(stride, DIM(interleaved ? 2 : 1))) &&
           dim_same(part->layout.offset, dim_add(x->layout.offset, start));
}

/* Stacking gives each part a last axis of extent 1, after the negation or before it. */
static const Value *match_negated(Builder *b, const Value *value, bool interleaved) {
    const Node *stacked = interleaved ? value_made_by(value, &op_reshape) : NULL;
    Value *x = match_unary(stacked ? stacked->inputs[0] : value, MAP_NEG);
    return x && stacked ? build_reshape(b, x, &value->fact.shape) : x;
}

static bool is_turn_of(Builder *b, const Value *turned, const Value *x, bool *interleaved) {
    const Node *flatten = value_made_by(turned, &op_reshape);
    const Node *concat = value_made_by(flatten ? flatten->inputs[0] : turned, &op_concat);
    *interleaved = flatten != NULL;
    return concat && concat->input_count == 2 && same_shape(turned, x) &&
           ATTRS(concat, AxisAttrs)->axis == value_rank(concat->outputs[0]) - 1 &&
           is_pair_member(concat->inputs[1], x, *interleaved, 0) &&
           is_pair_member(match_negated(b, concat->inputs[0], *interleaved), x, *interleaved, 1);
}

static Value *sum_with_turn(Builder *b, const Node *node) {
    for (int choice = 0; choice < 8 && match_map(node->outputs[0], MAP_ADD); choice++) {
        int side = choice & 1, x_side = choice >> 1 & 1, turn_side = choice >> 2;
        const Node *straight = match_map(node->inputs[side], MAP_MUL),
                   *turned = match_map(node->inputs[1 - side], MAP_MUL);
        Value *x = straight ? straight->inputs[x_side] : NULL;
        RotaryAttrs attrs = {false};
        if (x && turned && value_rank(x) > 0 && type_is_float(value_type(x)) && same_shape(x, node->outputs[0]) &&
            is_turn_of(b, turned->inputs[turn_side], x, &attrs.interleaved))
            return BUILD(b, &op_rotary, &attrs, x, straight->inputs[1 - x_side], turned->inputs[1 - turn_side]);
    }
    return NULL;
}

static Value *other_factor(const Value *product, const Value *factor) {
    const Node *mul = match_map(product, MAP_MUL);
    if (!mul || (mul->inputs[0] != factor && mul->inputs[1] != factor))
        return NULL;
    return mul->inputs[mul->inputs[0] == factor];
}

/* The operand of a product that is one half of some tensor. */
static Value *match_half(const Value *product, int member) {
    const Node *mul = match_map(product, MAP_MUL);
    for (int side = 0; mul && side < 2; side++) {
        const Node *slice = value_made_by(mul->inputs[side], &op_slice);
        if (slice && same_shape(mul->inputs[side], product) &&
            is_pair_member(mul->inputs[side], slice->inputs[0], false, member))
            return mul->inputs[side];
    }
    return NULL;
}

static Value *build_twice(Builder *b, Value *half) {
    return build_concat(b, -1, 2, (Value *[]){half, half});
}

/* concat(a * cos - b * sin, b * cos + a * sin) */
static Value *joined_halves(Builder *b, const Node *node) {
    if (node->input_count != 2 || ATTRS(node, AxisAttrs)->axis != value_rank(node->outputs[0]) - 1)
        return NULL;
    const Node *sub = match_map(node->inputs[0], MAP_SUB), *add = match_map(node->inputs[1], MAP_ADD);
    const Value *first = sub && add ? match_half(sub->inputs[0], 0) : NULL,
                *second = first ? match_half(sub->inputs[1], 1) : NULL;
    if (!second || !type_is_float(value_type(first)) || first->producer->inputs[0] != second->producer->inputs[0])
        return NULL;
    Value *cosine = other_factor(sub->inputs[0], first), *sine = other_factor(sub->inputs[1], second);
    if (value_rank(cosine) == 0 || !same_shape(cosine, sine) ||
        !dim_same(value_extent(cosine, -1), value_extent(first, -1)))
        return NULL;
    for (int side = 0; side < 2; side++)
        if (other_factor(add->inputs[side], second) == cosine && other_factor(add->inputs[1 - side], first) == sine)
            return BUILD(b, &op_rotary, &(RotaryAttrs){false}, first->producer->inputs[0], build_twice(b, cosine),
                         build_twice(b, sine));
    return NULL;
}

const Rule rotary_rules[] = {{&op_map, sum_with_turn}, {&op_concat, joined_halves}, {NULL, NULL}};
