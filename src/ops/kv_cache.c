/* Attention over keys and values that a state keeps. */
#include "ops/decoding.h"
#include "ops/loops.h"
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

static void infer_cache_op(Builder *b, const Node *node) {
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
    if (node->op == &op_cached_attention)
        first.shape.at[FEATURE] = value_extent(node->inputs[ATTENTION_V], FEATURE);
    builder_result_fact(b, &first, NULL);
    builder_result_fact(b, &node->inputs[ATTENTION_K]->fact, NULL);
    builder_result_fact(b, &node->inputs[ATTENTION_V]->fact, NULL);
}

static void load_head(const Tensor *tensor, const int64_t *at, Scalar *values) {
    load_run(tensor, offset_of(tensor, 3, at), tensor->strides[FEATURE], tensor->shape[FEATURE], values);
}

/* `x` has room for the head, its cosines and its sines. */
static void rotate_head(const Evaluation *e, const int64_t *at, int64_t size, Scalar *x) {
    Scalar *cosines = x + size, *sines = cosines + size;
    load_head(&e->in[CACHE_COSINES], (int64_t[]){at[BATCH], at[POSITION], 0}, cosines);
    load_head(&e->in[CACHE_SINES], (int64_t[]){at[BATCH], at[POSITION], 0}, sines);
    bool interleaved = ATTRS(e->node, CacheAttrs)->interleaved;
    for (int64_t pair = 0; pair < size / 2; pair++) {
        int64_t i = interleaved ? 2 * pair : pair, j = i + (interleaved ? 1 : size / 2);
        double first = x[i].real, second = x[j].real;
        x[i].real = first * cosines[i].real - second * sines[i].real;
        x[j].real = second * cosines[j].real + first * sines[j].real;
    }
}

static fr_status move_heads(const Evaluation *e, int input, const Tensor *to) {
    const Tensor *from = &e->in[input];
    int64_t size = from->shape[FEATURE], at[FR_MAX_RANK] = {0};
    Scalar *x = scalars_new(3 * size);
    if (!x)
        return fail_memory(e->error);
    for (int64_t done = 0; done < tensor_count(from); done += size, next_position(3, from->shape, at)) {
        int64_t position = at[POSITION];
        if (input != ATTENTION_Q)
            position += tensor_integer(&e->in[ATTENTION_LENGTHS], at[BATCH]) - from->shape[POSITION];
        if (position < 0 || position >= to->shape[POSITION])
            continue;
        load_head(from, at, x);
        if (input != CACHE_NEW_VALUES && optional_input(e, CACHE_COSINES))
            rotate_head(e, at, size, x);
        store_run(to, offset_of(to, 3, (int64_t[]){at[BATCH], position, at[HEAD]}), to->strides[FEATURE], size, x);
    }
    memory_free(x);
    return FR_OK;
}

static fr_status evaluate_cache_append(Evaluation *e) {
    TRY(move_heads(e, ATTENTION_Q, &e->out[ATTENTION_Q]));
    TRY(move_heads(e, CACHE_NEW_KEYS, &e->out[ATTENTION_K]));
    return move_heads(e, CACHE_NEW_VALUES, &e->out[ATTENTION_V]);
}

static void expand_cached_attention(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    Value *const *appended = builder_node(b, &op_cache_append, node->attrs, CACHE_INPUTS, inputs);
    if (!appended)
        return;
    Value *operands[] = {appended[0], appended[1], appended[2], [ATTENTION_LENGTHS] = inputs[ATTENTION_LENGTHS]};
    results[0] = builder_op(b, &op_attention, node->attrs, ATTENTION_INPUTS, operands);
    results[ATTENTION_K] = appended[ATTENTION_K];
    results[ATTENTION_V] = appended[ATTENTION_V];
}

static int overwritten_cache(const Node *node, int index) {
    (void)node;
    return index == 0 ? -1 : index;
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

#define CACHE_OP                                                                                                       \
    .flags = OP_ANY_STRIDES, .min_inputs = 3, .max_inputs = CACHE_INPUTS, .attrs_size = sizeof(CacheAttrs),            \
    .fields = cache_fields, .infer = infer_cache_op, .in_place = overwritten_cache

const Op op_cache_append = {.name = "cache_append", CACHE_OP, .evaluate = evaluate_cache_append};
const Op op_cached_attention = {.name = "cached_attention", CACHE_OP, .expand = expand_cached_attention};
