#include "ops/decoding.h"
#include "ops/rules.h"

enum { BATCH, POSITION, HEAD, FEATURE };

static void check_new_entries(Builder *b, const Node *node, int cache, int fresh) {
    Shape shape = node->inputs[cache]->fact.shape;
    shape.at[POSITION] = value_extent(node->inputs[ATTENTION_Q], POSITION);
    if (check_type(b, node->inputs[fresh], value_type(node->inputs[cache]), "a new entry"))
        require_shape(b, node->inputs[fresh], &shape, "there must be a new entry for each query");
}

static void check_angles(Builder *b, const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q];
    Shape shape = q->fact.shape;
    shape.at[HEAD] = DIM(1);
    builder_require_equal(b, dim_mod(shape.at[FEATURE], DIM(2)), DIM(0), "rotated features must come in pairs");
    for (int i = CACHE_COSINES; i <= CACHE_SINES; i++)
        if (check_present(b, node, i, i + 1) && check_type(b, node->inputs[i], value_type(q), "cos and sin"))
            require_shape(b, node->inputs[i], &shape, "cos and sin must be [batch, queries, 1, features]");
}

static void infer_cached_attention(Builder *b, const Node *node) {
    if (!BUILDER_CHECK(b, node->input_count == CACHE_INPUTS, "it takes %d inputs", CACHE_INPUTS) ||
        !check_present(b, node, ATTENTION_LENGTHS, CACHE_COSINES) ||
        !BUILDER_CHECK(b, !node->inputs[ATTENTION_BIAS] && !node->inputs[ATTENTION_RELATIVE], "it takes no bias") ||
        !check_attention(b, node))
        return;
    check_new_entries(b, node, ATTENTION_K, CACHE_NEW_KEYS);
    check_new_entries(b, node, ATTENTION_V, CACHE_NEW_VALUES);
    if (node->inputs[CACHE_COSINES] || node->inputs[CACHE_SINES])
        check_angles(b, node);
    Fact first = node->inputs[ATTENTION_Q]->fact;
    first.shape.at[FEATURE] = value_extent(node->inputs[ATTENTION_V], FEATURE);
    builder_result_fact(b, &first, NULL);
    builder_result_fact(b, &node->inputs[ATTENTION_K]->fact, NULL);
    builder_result_fact(b, &node->inputs[ATTENTION_V]->fact, NULL);
}

static void refuse_to_run(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    (void)inputs, (void)results;
    builder_fail(b, FR_UNSUPPORTED, "%s runs only in a decoder", node_label(node).chars);
}

#define ATTENTION_FIELD(member, kind)                                                                                  \
    { #member, kind, offsetof(CacheAttrs, attention.member), NULL }

static const Field cache_fields[] = {ATTENTION_FIELD(scale, FIELD_REAL),
                                     ATTENTION_FIELD(softcap, FIELD_REAL),
                                     ATTENTION_FIELD(window, FIELD_INT),
                                     ATTENTION_FIELD(causal, FIELD_BOOL),
                                     ATTENTION_FIELD(zero_hidden_rows, FIELD_BOOL),
                                     FIELD(CacheAttrs, interleaved, FIELD_BOOL),
                                     {0}};

const Op op_cached_attention = {
    .name = "cached_attention",
    .min_inputs = 3,
    .max_inputs = CACHE_INPUTS,
    .attrs_size = sizeof(CacheAttrs),
    .fields = cache_fields,
    .infer = infer_cached_attention,
    .expand = refuse_to_run,
    .in_place = overwrites_own_input,
};
