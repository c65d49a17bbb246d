#include "ops/decoding.h"
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

enum { PAGE, HEAD, PLACE, FEATURE }; /* of a cache */

static void check_optional(Builder *b, const Node *node, int input, const Shape *shape, const char *what) {
    const Value *value = node->inputs[input];
    if (value && check_type(b, value, value_type(node->inputs[PAGED_QUERIES]), "an operand"))
        require_shape(b, value, shape, what);
}

static bool check_step(Builder *b, const Node *node) {
    Value *const *in = node->inputs;
    for (int i = PAGED_POSITIONS; i <= PAGED_PAGES; i++)
        if (!check_type(b, in[i], FR_I32, "a table of the step"))
            return false;
    if (!check_ranks(b, in[PAGED_PAGES], 2, 2, "the page table"))
        return false;
    Shape tokens = {1, {value_extent(in[PAGED_QUERIES], 0)}};
    require_shape(b, in[PAGED_POSITIONS], &tokens, "each token must have a position");
    require_shape(b, in[PAGED_OWNERS], &tokens, "each token must have an owner");
    builder_require_at_most(b, DIM(1), value_extent(in[PAGED_PAGES], 0), "a step must have a sequence");
    builder_require_at_most(b, DIM(1), value_extent(in[PAGED_PAGES], 1), "a sequence must have a page");
    builder_require_at_most(b, DIM(1), value_extent(in[PAGED_KEYS], PAGE), "a cache must have a page");
    return require_shape(b, in[PAGED_STARTS], &(Shape){1, {dim_add(value_extent(in[PAGED_PAGES], 0), DIM(1))}},
                         "each sequence must have a start and an end");
}

static bool check_caches(Builder *b, const Node *node) {
    const Value *q = node->inputs[PAGED_QUERIES], *keys = node->inputs[PAGED_KEYS],
                *values = node->inputs[PAGED_VALUES];
    if (!check_float(b, q, "the queries") || !check_ranks(b, q, 3, 3, "the queries") ||
        !check_float(b, keys, "the keys") || !check_ranks(b, keys, 4, 4, "the keys") ||
        !check_type(b, values, value_type(keys), "the values") || !check_ranks(b, values, 4, 4, "the values"))
        return false;
    Shape heads = {4,
                   {value_extent(q, 1), value_extent(q, 2), value_extent(keys, HEAD), value_extent(values, FEATURE)}};
    if (!BUILDER_CHECK(b, shape_is_constant(&heads) && shape_count(&heads).value > 0,
                       "the heads must have fixed sizes") ||
        !BUILDER_CHECK(b, heads.at[0].value % heads.at[2].value == 0,
                       "the query heads must share the key heads evenly"))
        return false;
    Shape shape = {4, {value_extent(keys, PAGE), heads.at[2], DIM(PAGE_TOKENS), heads.at[1]}};
    require_shape(b, keys, &shape, "the keys must be [pages, heads, a page's tokens, features]");
    shape.at[FEATURE] = heads.at[3];
    return require_shape(b, values, &shape, "the values must be [pages, heads, a page's tokens, features]");
}

static void infer_paged_attention(Builder *b, const Node *node) {
    const PagedAttrs *attrs = node->attrs;
    Value *const *in = node->inputs;
    if (!BUILDER_CHECK(b, node->input_count == PAGED_INPUTS, "it takes %d inputs", PAGED_INPUTS) ||
        !BUILDER_CHECK(b, attrs->window >= 0 && attrs->window <= INT32_MAX && attrs->softcap >= 0 && attrs->scale > 0,
                       "its window, scale or cap is out of range") ||
        !BUILDER_CHECK(b, !attrs->storage || attrs->storage == FR_F16 || attrs->storage == FR_BF16,
                       "its storage must be a half") ||
        !BUILDER_CHECK(b, !in[PAGED_NEW_KEYS] == !in[PAGED_NEW_VALUES] && !in[PAGED_COSINES] == !in[PAGED_SINES],
                       "keys come with values, and cosines with sines") ||
        !check_caches(b, node) || !check_step(b, node))
        return;
    Shape y = in[PAGED_QUERIES]->fact.shape, entries = y, features = {1, {y.at[2]}};
    entries.at[1] = value_extent(in[PAGED_KEYS], HEAD);
    check_optional(b, node, PAGED_NEW_KEYS, &entries, "each token must have a key");
    y.at[2] = entries.at[2] = value_extent(in[PAGED_VALUES], FEATURE);
    check_optional(b, node, PAGED_NEW_VALUES, &entries, "each token must have a value");
    Dim turned = in[PAGED_COSINES] && value_rank(in[PAGED_COSINES]) ? value_extent(in[PAGED_COSINES], -1) : DIM(0);
    BUILDER_CHECK(b, dim_is_constant(turned) && turned.value % 2 == 0 && turned.value <= features.at[0].value,
                  "rotated features must come in pairs, within a head");
    for (int i = 0; i < 2; i++) {
        check_optional(b, node, PAGED_COSINES + i, &(Shape){2, {y.at[0], turned}}, "each token must have its angles");
        check_optional(b, node, PAGED_QUERY_GAINS + i, &features, "each feature must have a gain");
    }
    check_optional(b, node, PAGED_SINKS, &(Shape){1, {y.at[1]}}, "each head must have a sink");
    builder_result(b, value_type(in[PAGED_QUERIES]), &y);
    for (int i = PAGED_KEYS; in[PAGED_NEW_KEYS] && i <= PAGED_VALUES; i++)
        builder_result_fact(b, &in[i]->fact, NULL);
}

static int64_t entry(const Tensor *table, int64_t index) {
    return ((const int32_t *)table->data)[index * table->strides[0]];
}

static int64_t page_of(const Tensor *pages, int64_t sequence, int64_t position) {
    return ((const int32_t *)pages->data)[sequence * pages->strides[0] + position / PAGE_TOKENS * pages->strides[1]];
}

static bool is_below(int64_t index, int64_t end) {
    return index >= 0 && index < end;
}

fr_status check_paged_step(const Tensor *in, fr_error *error) {
    const Tensor *pages = &in[PAGED_PAGES], *starts = &in[PAGED_STARTS], *positions = &in[PAGED_POSITIONS];
    int64_t tokens = positions->shape[0], sequences = pages->shape[0], room = pages->shape[1] * PAGE_TOKENS;
    bool sound = entry(starts, 0) == 0 && entry(starts, sequences) == tokens;
    for (int64_t s = 0; sound && s < sequences; s++) {
        int64_t first = entry(starts, s), end = entry(starts, s + 1);
        sound = first <= end && end <= tokens && (tokens != sequences || end == first + 1);
        for (int64_t t = first; sound && t < end; t++) {
            if (!is_below(entry(positions, t), room))
                return fail_index(entry(positions, t), room, error);
            sound = entry(&in[PAGED_OWNERS], t) == s && entry(positions, t) - entry(positions, first) == t - first;
        }
        for (int64_t at = 0; sound && first < end && at <= entry(positions, end - 1); at += PAGE_TOKENS)
            if (!is_below(page_of(pages, s, at), in[PAGED_KEYS].shape[PAGE]))
                return fail_index(page_of(pages, s, at), in[PAGED_KEYS].shape[PAGE], error);
    }
    return sound ? FR_OK : fail(error, FR_INVALID_INPUT, "the step's starts, owners and positions do not agree");
}

static int64_t cached_at(const Evaluation *e, const Tensor *cache, int64_t token, int64_t head, int64_t position) {
    int64_t page = page_of(&e->in[PAGED_PAGES], entry(&e->in[PAGED_OWNERS], token), position);
    return offset_of(cache, 3, (int64_t[]){page, head, position % PAGE_TOKENS});
}

/* One head of the queries or the new keys, after its norm and rotation. */
static void load_head(const Evaluation *e, int input, int64_t token, int64_t head, Scalar *x) {
    const PagedAttrs *attrs = e->node->attrs;
    const Tensor *from = &e->in[input], *cosines = optional_input(e, PAGED_COSINES);
    const Tensor *gains = optional_input(e, input == PAGED_QUERIES ? PAGED_QUERY_GAINS : PAGED_KEY_GAINS);
    int64_t size = from->shape[2], turned = cosines ? cosines->shape[1] : 0;
    load_run(from, offset_of(from, 2, (int64_t[]){token, head}), from->strides[2], size, x);
    double factor = 1 / sqrt(dot_reals(x, x, size) / (double)size + attrs->epsilon);
    for (int64_t i = 0; gains && i < size; i++)
        x[i].real *= factor * tensor_real(gains, i);
    for (int64_t pair = 0; pair < turned / 2; pair++) {
        int64_t i = attrs->interleaved ? 2 * pair : pair, j = i + (attrs->interleaved ? 1 : turned / 2);
        double first = x[i].real, second = x[j].real;
        const Tensor *sines = &e->in[PAGED_SINES];
        x[i].real = first * tensor_real(cosines, token * turned + i) - second * tensor_real(sines, token * turned + i);
        x[j].real = second * tensor_real(cosines, token * turned + j) + first * tensor_real(sines, token * turned + j);
    }
}

static void append(const Evaluation *e, int64_t token, int64_t head, Scalar *x) {
    const Tensor *keys = &e->out[PAGED_KEYS], *values = &e->out[PAGED_VALUES], *fresh = &e->in[PAGED_NEW_VALUES];
    int64_t position = entry(&e->in[PAGED_POSITIONS], token);
    load_head(e, PAGED_NEW_KEYS, token, head, x);
    store_run(keys, cached_at(e, keys, token, head, position), keys->strides[FEATURE], keys->shape[FEATURE], x);
    load_run(fresh, offset_of(fresh, 2, (int64_t[]){token, head}), fresh->strides[2], fresh->shape[2], x);
    store_run(values, cached_at(e, values, token, head, position), values->strides[FEATURE], fresh->shape[2], x);
}

/* `room` holds three heads. */
static void attend(const Evaluation *e, int64_t token, int64_t head, int64_t widest, Scalar *room) {
    const PagedAttrs *attrs = e->node->attrs;
    const Tensor *caches = optional_input(e, PAGED_NEW_KEYS) ? e->out : e->in, *sinks = optional_input(e, PAGED_SINKS);
    const Tensor *keys = &caches[PAGED_KEYS], *values = &caches[PAGED_VALUES], *y = &e->out[0];
    int64_t shared = head / (y->shape[1] / keys->shape[HEAD]), end = entry(&e->in[PAGED_POSITIONS], token) + 1;
    Scalar *query = room, *x = query + widest, *sums = x + widest;
    double peak = sinks ? tensor_real(sinks, head) : -INFINITY, total = sinks != NULL;
    load_head(e, PAGED_QUERIES, token, head, query);
    for (int64_t i = 0; i < y->shape[2]; i++)
        sums[i].real = 0;
    for (int64_t key = attrs->window ? max_i64(end - attrs->window, 0) : 0; key < end; key++) {
        load_run(keys, cached_at(e, keys, token, shared, key), keys->strides[FEATURE], keys->shape[FEATURE], x);
        double score = attrs->scale * dot_reals(query, x, keys->shape[FEATURE]);
        score = attrs->softcap > 0 ? attrs->softcap * tanh(score / attrs->softcap) : score;
        double fade = score > peak ? exp(peak - score) : 1, weight = score > peak ? 1 : exp(score - peak);
        peak = fmax(peak, score);
        total = total * fade + weight;
        load_run(values, cached_at(e, values, token, shared, key), values->strides[FEATURE], y->shape[2], x);
        for (int64_t i = 0; i < y->shape[2]; i++)
            sums[i].real = sums[i].real * fade + weight * x[i].real;
    }
    for (int64_t i = 0; i < y->shape[2]; i++)
        sums[i].real /= total;
    store_run(y, (token * y->shape[1] + head) * y->shape[2], 1, y->shape[2], sums);
}

static fr_status evaluate_paged_attention(Evaluation *e) {
    const int64_t *shape = e->out[0].shape, key_heads = e->in[PAGED_KEYS].shape[HEAD];
    TRY(check_paged_step(e->in, e->error));
    int64_t widest = max_i64(shape[2], e->in[PAGED_KEYS].shape[FEATURE]);
    Scalar *room = scalars_new(3 * widest);
    if (!room)
        return fail_memory(e->error);
    for (int64_t i = 0; optional_input(e, PAGED_NEW_KEYS) && i < shape[0] * key_heads; i++)
        append(e, i / key_heads, i % key_heads, room);
    for (int64_t i = 0; i < shape[0] * shape[1]; i++)
        attend(e, i / shape[1], i % shape[1], widest, room);
    memory_free(room);
    return FR_OK;
}

const Op op_paged_attention = {
    .name = "paged_attention",
    .flags = OP_ANY_STRIDES,
    .min_inputs = PAGED_NEW_KEYS,
    .max_inputs = PAGED_INPUTS,
    OP_ATTRS(PagedAttrs, FIELD(PagedAttrs, scale, FIELD_REAL), FIELD(PagedAttrs, softcap, FIELD_REAL),
             FIELD(PagedAttrs, window, FIELD_INT), FIELD(PagedAttrs, interleaved, FIELD_BOOL),
             FIELD(PagedAttrs, epsilon, FIELD_REAL), FIELD(PagedAttrs, storage, FIELD_TYPE)),
    .infer = infer_paged_attention,
    .evaluate = evaluate_paged_attention,
    .in_place = overwrites_own_input,
};
