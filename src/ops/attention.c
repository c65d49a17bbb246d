#include "ops/decoding.h"
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>
#include <string.h>

/* The axes of q, k, v and the result. */
enum { BATCH, POSITION, HEAD, FEATURE };

static Shape shape_of_scores(const Value *q, Dim keys) {
    return (Shape){4, {value_extent(q, BATCH), value_extent(q, HEAD), value_extent(q, POSITION), keys}};
}

static void check_optional_inputs(Builder *b, const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q], *bias = node_input(node, ATTENTION_BIAS);
    const Value *relative = node_input(node, ATTENTION_RELATIVE), *lengths = node_input(node, ATTENTION_LENGTHS);
    Shape scores = shape_of_scores(q, value_extent(node->inputs[ATTENTION_K], POSITION));
    if (bias && (value_type(bias) == FR_BOOL || check_type(b, bias, value_type(q), "a bias that is not bool")))
        require_shape(b, bias, &scores, "the bias must be [batch, heads, queries, keys]");
    if (relative && check_type(b, relative, value_type(q), "the relative scores") &&
        check_ranks(b, relative, 4, 4, "the relative scores")) {
        scores.at[3] = value_extent(relative, 3);
        require_shape(b, relative, &scores, "the relative scores must be [batch, heads, queries, distances]");
    }
    if (lengths && check_type(b, lengths, FR_I32, "the lengths"))
        require_shape(b, lengths, &(Shape){1, {value_extent(q, BATCH)}}, "there must be a length for each batch item");
}

bool check_attention(Builder *b, const Node *node) {
    const AttentionAttrs *attrs = node->attrs;
    const Value *q = node->inputs[ATTENTION_Q], *k = node->inputs[ATTENTION_K], *v = node->inputs[ATTENTION_V];
    if (!check_float(b, q, "q") || !check_type(b, k, value_type(q), "k") || !check_type(b, v, value_type(q), "v") ||
        !check_ranks(b, q, 4, 4, "q") || !check_ranks(b, k, 4, 4, "k") || !check_ranks(b, v, 4, 4, "v") ||
        !BUILDER_CHECK(b,
                       isfinite(attrs->scale) && isfinite(attrs->relative_scale) && isfinite(attrs->softcap) &&
                           isfinite(attrs->hidden_score),
                       "the scales, the cap and the hidden score must be finite") ||
        !BUILDER_CHECK(b, attrs->softcap >= 0 && attrs->window >= 0, "the cap and the window must not be negative") ||
        !check_offset(b, DIM(attrs->window), "the window") || !check_offset(b, attrs->relative_offset, "the offset"))
        return false;
    for (int axis = BATCH; axis <= HEAD; axis++)
        builder_require_equal(b, value_extent(k, axis), value_extent(v, axis), "k and v must agree but for features");
    builder_require_equal(b, value_extent(q, BATCH), value_extent(k, BATCH), "q and k must have one batch size");
    builder_require_equal(b, value_extent(q, FEATURE), value_extent(k, FEATURE), "q and k must have one head size");
    if (builder_require_at_most(b, DIM(1), value_extent(k, HEAD), "there must be a key head"))
        builder_require_equal(b, dim_mod(value_extent(q, HEAD), value_extent(k, HEAD)), DIM(0),
                              "the key heads must divide the query heads");
    check_optional_inputs(b, node);
    return !builder_failed(b);
}

static void infer_attention(Builder *b, const Node *node) {
    if (!check_attention(b, node))
        return;
    const Value *q = node->inputs[ATTENTION_Q];
    Shape shape = q->fact.shape;
    shape.at[FEATURE] = value_extent(node->inputs[ATTENTION_V], FEATURE);
    builder_result(b, value_type(q), &shape);
}

/* One key head of one batch item, widened, and room for one query's work. */
typedef struct Head {
    const Evaluation *e;
    int64_t batch, length, depth, value_depth;
    Scalar *keys, *values, *query, *scores, *sums; /* one allocation */
} Head;

static void load_features(const Tensor *tensor, int64_t batch, int64_t position, int64_t head, Scalar *values) {
    load_run(tensor, offset_of(tensor, 3, (int64_t[]){batch, position, head}), tensor->strides[FEATURE],
             tensor->shape[FEATURE], values);
}

static double score_element(const Tensor *tensor, int64_t batch, int64_t head, int64_t query, int64_t column) {
    return element_real(tensor->type,
                        element_at(tensor, offset_of(tensor, 4, (int64_t[]){batch, head, query, column})));
}

static double score_of(const Head *h, int64_t head, int64_t query, int64_t key) {
    const AttentionAttrs *attrs = h->e->node->attrs;
    const Tensor *bias = optional_input(h->e, ATTENTION_BIAS), *relative = optional_input(h->e, ATTENTION_RELATIVE);
    double score = attrs->scale * dot_reals(h->query, h->keys + key * h->depth, h->depth);
    if (attrs->softcap > 0)
        score = attrs->softcap * tanh(score / attrs->softcap);
    if (relative) {
        int64_t column = dim_evaluate(attrs->relative_offset, h->e->symbols) + key - query;
        if (column >= 0 && column < relative->shape[3])
            score += attrs->relative_scale * score_element(relative, h->batch, head, query, column);
    }
    if (!bias)
        return score;
    double added = score_element(bias, h->batch, head, query, key);
    if (bias->type == FR_BOOL)
        return added != 0 ? score : -INFINITY;
    return score + added;
}

static void attend(const Head *h, int64_t head, int64_t query) {
    const AttentionAttrs *attrs = h->e->node->attrs;
    const Tensor *y = &h->e->out[0];
    int64_t own = query + h->length - y->shape[POSITION];
    int64_t first = attrs->window ? max_i64(0, own - attrs->window + 1) : 0;
    int64_t end = attrs->causal || attrs->window ? own + 1 : h->length;
    load_features(&h->e->in[ATTENTION_Q], h->batch, query, head, h->query);
    double peak = -INFINITY, total = 0;
    bool fills = attrs->hidden_score != 0;
    for (int64_t key = first; key < end; key++) {
        double score = h->scores[key].real = score_of(h, head, query, key);
        peak = fmax(peak, score == -INFINITY && fills ? attrs->hidden_score : score);
    }
    memset(h->sums, 0, (size_t)h->value_depth * sizeof(Scalar));
    for (int64_t key = first; key < end; key++) {
        bool is_hidden = h->scores[key].real == -INFINITY;
        if (is_hidden && !fills)
            continue;
        double weight = exp((is_hidden ? attrs->hidden_score : h->scores[key].real) - peak);
        total += weight;
        for (int64_t i = 0; i < h->value_depth && !(is_hidden && attrs->zero_hidden_rows); i++)
            h->sums[i].real += weight * h->values[key * h->value_depth + i].real;
    }
    for (int64_t i = 0; total != 0 && i < h->value_depth; i++)
        h->sums[i].real /= total;
    store_run(y, offset_of(y, 3, (int64_t[]){h->batch, query, head}), 1, h->value_depth, h->sums);
}

static void attend_to_head(const Head *h, int64_t key_head) {
    const Tensor *q = &h->e->in[ATTENTION_Q], *k = &h->e->in[ATTENTION_K], *v = &h->e->in[ATTENTION_V];
    for (int64_t key = 0; key < h->length; key++) {
        load_features(k, h->batch, key, key_head, h->keys + key * h->depth);
        load_features(v, h->batch, key, key_head, h->values + key * h->value_depth);
    }
    int64_t group = q->shape[HEAD] / k->shape[HEAD];
    for (int64_t head = key_head * group; head < (key_head + 1) * group; head++)
        for (int64_t query = 0; query < q->shape[POSITION]; query++)
            attend(h, head, query);
}

static fr_status evaluate_attention(Evaluation *e) {
    const Tensor *k = &e->in[ATTENTION_K], *lengths = optional_input(e, ATTENTION_LENGTHS);
    int64_t keys = k->shape[POSITION];
    if (tensor_count(&e->out[0]) == 0)
        return FR_OK;
    TRY(check_lengths(lengths, keys, e->error));
    Head h = {.e = e, .depth = k->shape[FEATURE], .value_depth = e->out[0].shape[FEATURE]};
    h.keys = scalars_new((keys + 1) * (h.depth + h.value_depth + 1));
    if (!h.keys)
        return fail_memory(e->error);
    h.values = h.keys + keys * h.depth;
    h.query = h.values + keys * h.value_depth;
    h.scores = h.query + h.depth;
    h.sums = h.scores + keys;
    for (; h.batch < k->shape[BATCH]; h.batch++) {
        h.length = lengths ? tensor_integer(lengths, h.batch) : keys;
        for (int64_t head = 0; head < k->shape[HEAD]; head++)
            attend_to_head(&h, head);
    }
    memory_free(h.keys);
    return FR_OK;
}

/* [B, H, S, n] times [B, Hk, n, m]. The query heads of a group stack as rows, so that no key head is repeated. */
static Value *grouped_product(Builder *b, Value *x, Value *y) {
    if (builder_failed(b))
        return NULL;
    Shape result = x->fact.shape, stacked = x->fact.shape;
    stacked.at[1] = value_extent(y, 1);
    stacked.at[2] = dim_mul(dim_div(result.at[1], stacked.at[1]), result.at[2]);
    result.at[3] = value_extent(y, 3);
    return build_reshape(b, build_matmul(b, build_reshape(b, x, &stacked), y), &result);
}

/* Which keys each query may see, as a bool that broadcasts to the scores. `length` is i32, [B, 1, 1, 1] or a scalar. */
static Value *build_visible(Builder *b, const AttentionAttrs *attrs, Dim queries, Dim keys, Value *length) {
    Value *key = build_iota(b, FR_I32, &(Shape){1, {keys}}, 0);
    if (!attrs->causal && !attrs->window)
        return build_binary(b, MAP_LESS, key, length);
    Value *query = build_iota(b, FR_I32, &(Shape){2, {queries, DIM(1)}}, 0);
    Value *own = build_add(b, query, build_sub(b, length, build_dim(b, FR_I32, queries)));
    Value *age = build_sub(b, own, key);
    return attrs->window ? build_within(b, age, DIM(attrs->window)) : build_with(b, MAP_GREATER_EQUAL, age, 0);
}

static Value *build_scores(Builder *b, const Node *node, Value *const *inputs) {
    const AttentionAttrs *attrs = node->attrs;
    fr_type type = working_type(result_type(node));
    Value *q = inputs[ATTENTION_Q], *k = inputs[ATTENTION_K], *hidden = build_real(b, type, -INFINITY);
    Dim keys = value_extent(k, POSITION);
    q = build_swap_axes(b, build_cast(b, q, type), POSITION, HEAD);
    k = build_move_axis(b, build_cast(b, k, type), POSITION, -1);
    Value *scores = grouped_product(b, q, k);
    scores = build_with(b, MAP_MUL, scores, attrs->softcap > 0 ? attrs->scale / attrs->softcap : attrs->scale);
    if (attrs->softcap > 0)
        scores = build_with(b, MAP_MUL, build_unary(b, MAP_TANH, scores), attrs->softcap);
    if (node_input(node, ATTENTION_RELATIVE)) {
        DiagGatherAttrs skew = {attrs->relative_offset, keys};
        Value *relative = build_cast(b, BUILD(b, &op_diag_gather, &skew, inputs[ATTENTION_RELATIVE]), type);
        scores = build_add(b, scores, build_with(b, MAP_MUL, relative, attrs->relative_scale));
    }
    Value *bias = node_input(node, ATTENTION_BIAS) ? inputs[ATTENTION_BIAS] : NULL;
    if (bias && value_type(bias) == FR_BOOL)
        scores = build_select(b, bias, scores, hidden);
    else if (bias)
        scores = build_add(b, scores, build_cast(b, bias, type));
    return scores;
}

static Value *build_weights(Builder *b, const Node *node, Value *scores, Value *length) {
    const AttentionAttrs *attrs = node->attrs;
    Dim queries = value_extent(node->inputs[ATTENTION_Q], POSITION),
        keys = value_extent(node->inputs[ATTENTION_K], POSITION);
    Value *is_hidden = build_with(b, MAP_EQUAL, scores, -INFINITY);
    if (attrs->hidden_score != 0)
        scores = build_select(b, is_hidden, build_like(b, scores, attrs->hidden_score), scores);
    if (length || attrs->causal || attrs->window) {
        Value *visible = build_visible(b, attrs, queries, keys, length ? length : build_dim(b, FR_I32, keys));
        scores = build_select(b, visible, scores, build_like(b, scores, -INFINITY));
    }
    Value *weights = build_softmax(b, scores, -1, false), *zero = build_like(b, scores, 0);
    if (!attrs->zero_hidden_rows)
        return weights;
    weights = attrs->hidden_score != 0 ? build_select(b, is_hidden, zero, weights) : weights;
    return build_select(b, build_with(b, MAP_EQUAL, build_reduce_axis(b, REDUCE_MAX, scores, -1), -INFINITY), zero,
                        weights);
}

static void expand_attention(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    Value *length = node_input(node, ATTENTION_LENGTHS) ? build_along(b, inputs[ATTENTION_LENGTHS], 0, 4) : NULL;
    Value *weights = build_weights(b, node, build_scores(b, node, inputs), length);
    Value *zero = build_like(b, weights, 0), *v = build_cast(b, inputs[ATTENTION_V], working_type(result_type(node)));
    v = build_swap_axes(b, v, POSITION, HEAD);
    if (length) { /* past its length a cache may hold anything, and zero times NaN is NaN */
        Value *key = build_iota(b, FR_I32, &(Shape){2, {value_extent(inputs[ATTENTION_V], POSITION), DIM(1)}}, 0);
        v = build_select(b, build_binary(b, MAP_LESS, key, length), v, zero);
    }
    results[0] = build_swap_axes(b, build_cast(b, grouped_product(b, weights, v), result_type(node)), 1, 2);
}

static Dim attention_flops(const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q], *v = node->inputs[ATTENTION_V];
    Shape scores = shape_of_scores(q, value_extent(v, POSITION));
    Dim depth = dim_add(value_extent(q, FEATURE), value_extent(v, FEATURE));
    return dim_mul(dim_mul(DIM(2), depth), shape_count(&scores));
}

const Field attention_fields[] = {FIELD(AttentionAttrs, scale, FIELD_REAL),
                                  FIELD(AttentionAttrs, softcap, FIELD_REAL),
                                  FIELD(AttentionAttrs, relative_scale, FIELD_REAL),
                                  FIELD(AttentionAttrs, relative_offset, FIELD_DIM),
                                  FIELD(AttentionAttrs, window, FIELD_INT),
                                  FIELD(AttentionAttrs, causal, FIELD_BOOL),
                                  FIELD(AttentionAttrs, zero_hidden_rows, FIELD_BOOL),
                                  FIELD(AttentionAttrs, hidden_score, FIELD_REAL),
                                  {0}};

const Op op_attention = {
    .name = "attention",
    .flags = OP_ANY_STRIDES | OP_SETS_PRECISION,
    .min_inputs = 3,
    .max_inputs = ATTENTION_INPUTS,
    .attrs_size = sizeof(AttentionAttrs),
    .fields = attention_fields,
    .infer = infer_attention,
    .evaluate = evaluate_attention,
    .expand = expand_attention,
    .flops = attention_flops,
};
