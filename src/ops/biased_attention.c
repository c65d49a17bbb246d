#include "ops/decoding.h"
#include "ops/rules.h"

static const int biases[] = {ATTENTION_BIAS, ATTENTION_SECOND_BIAS};

static void infer_biased_attention(Builder *b, const Node *node) {
    Node plain = *node;
    plain.input_count = ATTENTION_BIAS;
    op_attention.infer(b, &plain);
    const Value *q = node->inputs[ATTENTION_Q];
    if (!BUILDER_CHECK(b, !node_input(node, ATTENTION_RELATIVE) && !node_input(node, ATTENTION_LENGTHS),
                       "it takes no other terms"))
        return;
    for (int i = 0; i < COUNT_OF(biases); i++) {
        const Value *bias = node_input(node, biases[i]);
        if (!bias || !check_type(b, bias, value_type(q), "a bias") || !check_ranks(b, bias, 4, 4, "a bias"))
            continue;
        Shape shape = {4,
                       {value_extent(bias, 0), value_extent(q, 2), value_extent(q, 1),
                        value_extent(node->inputs[ATTENTION_K], 1)}};
        require_shape(b, bias, &shape, "a bias must be [batch items, heads, queries, keys]");
        if (!dim_same(shape.at[0], value_extent(q, 0)))
            builder_require_equal(b, dim_mod(value_extent(q, 0), shape.at[0]), DIM(0), "a bias must repeat whole");
    }
}

static Value *build_repeated(Builder *b, Value *bias, Dim batch) {
    if (dim_same(value_extent(bias, 0), batch))
        return bias;
    Shape shape = {5, {dim_div(batch, value_extent(bias, 0))}};
    for (int axis = 0; axis < 4; axis++)
        shape.at[1 + axis] = value_extent(bias, axis);
    return build_merge_axes(b, build_broadcast(b, bias, &shape), 0, 2);
}

static void expand_biased_attention(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    Dim batch = value_extent(node->outputs[0], 0);
    Value *bias = build_repeated(b, inputs[ATTENTION_BIAS], batch);
    if (node_input(node, ATTENTION_SECOND_BIAS))
        bias = build_add(b, bias, build_repeated(b, inputs[ATTENTION_SECOND_BIAS], batch));
    results[0] =
        BUILD(b, &op_attention, node->attrs, inputs[ATTENTION_Q], inputs[ATTENTION_K], inputs[ATTENTION_V], bias);
}

static Dim biased_attention_flops(const Node *node) {
    return op_attention.flops(node);
}

const Op op_biased_attention = {
    .name = "biased_attention",
    .flags = OP_ANY_STRIDES,
    .min_inputs = ATTENTION_BIAS + 1,
    .max_inputs = BIASED_ATTENTION_INPUTS,
    .attrs_size = sizeof(AttentionAttrs),
    .fields = attention_fields,
    .infer = infer_biased_attention,
    .expand = expand_biased_attention,
    .flops = biased_attention_flops,
};
