#include "ops/rules.h"

enum { POSITION = 1, FEATURE = 3 };

static void infer_ragged_attention(Builder *b, const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q];
    Shape shape = q->fact.shape;
    shape.at[FEATURE] = value_extent(node->inputs[ATTENTION_V], FEATURE);
    builder_result(b, value_type(q), &shape);
}

/* Attention over the padded batch, in which a token that was left out is a copy of a kept one, and is hidden. */
static void expand_ragged_attention(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    Value *padded[ATTENTION_BIAS + 1] = {[ATTENTION_BIAS] = inputs[ATTENTION_BIAS]};
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++)
        padded[i] = build_gather(b, build_squeeze(b, inputs[i], 0), inputs[RAGGED_TARGETS], 0);
    Value *all = build_merge_axes(b, builder_op(b, &op_attention, node->attrs, COUNT_OF(padded), padded), 0, 2);
    results[0] = build_unsqueeze(b, build_gather(b, all, inputs[RAGGED_SOURCES], 0), 0);
}

/* As if the rows were of one length, which costs the least. */
static Dim ragged_attention_flops(const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q], *v = node->inputs[ATTENTION_V];
    Dim keys = dim_div(value_extent(q, POSITION), value_extent(node->inputs[RAGGED_SPANS], 0));
    Dim depth = dim_add(value_extent(q, FEATURE), value_extent(v, FEATURE));
    return dim_mul(dim_mul(DIM(2), depth), dim_mul(shape_product(&q->fact.shape, 0, FEATURE), keys));
}

const Op op_ragged_attention = {
    .name = "ragged_attention",
    .flags = OP_SETS_PRECISION,
    .min_inputs = RAGGED_INPUTS,
    .max_inputs = RAGGED_INPUTS,
    .attrs_size = sizeof(AttentionAttrs),
    .fields = attention_fields,
    .infer = infer_ragged_attention,
    .expand = expand_ragged_attention,
    .flops = ragged_attention_flops,
};
