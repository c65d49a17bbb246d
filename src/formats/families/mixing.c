/* The part of a layer that looks at earlier tokens: attention, or a gated delta recurrence. */
#include "formats/families/model.h"

#include <math.h>

enum { LARGEST_HEAD = 1 << 10, GEMMA3_27B_LAYERS = 62 };

static Value *build_heads(const Model *m, Value *x, int64_t size) {
    bool divides =
        x && BUILDER_CHECK(m->b, column_count(x) % size == 0,
                           "a projection of layer %d does not give whole heads of %lld", m->layer, (long long)size);
    return divides ? build_split_axis(m->b, x, 1, DIM(column_count(x) / size), DIM(size)) : NULL;
}

/* GGUF has no key for Gemma 3's query_pre_attn_scalar. It is a head's size in all but the largest, which is told by its
 * depth, as llama.cpp does. */
static double score_scale(const Model *m, int64_t size, int64_t width) {
    const Family *family = m->family;
    bool is_gemma3 = family->scales_tokens && family->adds_one;
    double divisor = !is_gemma3    ? (double)size
                     : !m->is_gguf ? setting_number(m, NULL, "query_pre_attn_scalar", 256)
                                   : (double)(m->layers == GEMMA3_27B_LAYERS ? width / m->heads : size);
    double stated = setting_number(m, "attention.scale", NULL, 0);
    return stated != 0 ? stated : family->score_scale != 0 ? family->score_scale : 1 / sqrt(divisor);
}

static void project_heads(const Model *m, Value *x, int64_t size, bool shares_cache, Value *inputs[PAGED_INPUTS]) {
    Builder *b = m->b;
    int64_t queries = m->heads * size * (m->family->gates_attention ? 2 : 1);
    Value *q, *k = NULL, *v = NULL;
    if (has_weight(m, QUERIES_KEYS_VALUES)) {
        Value *all = build_projected(m, QUERIES_KEYS_VALUES, x);
        int64_t each = (column_count(all) - queries) / 2;
        BUILDER_CHECK(b, each > 0 && queries + 2 * each == column_count(all), "layer %d has too few keys and values",
                      m->layer);
        q = build_columns(b, all, 0, queries);
        k = build_columns(b, all, queries, each);
        v = build_columns(b, all, queries + each, each);
    } else {
        q = build_projected(m, QUERIES, x);
        k = shares_cache ? NULL : build_projected(m, KEYS, x);
        v = shares_cache || (m->family->norms_values && !has_weight(m, VALUES)) ? k : build_projected(m, VALUES, x);
    }
    BUILDER_CHECK(b, column_count(q) == queries, "the queries of layer %d are not %lld heads of %lld", m->layer,
                  (long long)m->heads, (long long)size);
    inputs[PAGED_QUERIES] = build_heads(m, q, queries / m->heads);
    if (shares_cache)
        return;
    inputs[PAGED_NEW_KEYS] = build_heads(m, k, size);
    inputs[PAGED_NEW_VALUES] = build_heads(m, v, size);
    if (m->family->norms_values)
        inputs[PAGED_NEW_VALUES] = build_norm(b, inputs[PAGED_NEW_VALUES], -1, m->epsilon, true);
}

/* Gemma 4's last layers have no keys and values, and read those of the latest layer of their kind. */
static bool shares_cache(const Model *m) {
    if (m->layer < m->layers - setting_count(m, "attention.shared_kv_layers", "num_kv_shared_layers", 0))
        return false;
    ignore_weight(m, KEYS);
    ignore_weight(m, VALUES);
    ignore_weight(m, KEY_NORM);
    return true;
}

static fr_type storage_for(const Model *m, const Part *weights) {
    BlockFormatId format = weights->attrs.format;
    return format == BLOCKS_F32 ? FR_NO_TYPE : format == BLOCKS_BF16 && !m->is_gguf ? FR_BF16 : FR_F16;
}

Value *build_attended(Model *m, Value *x, const Part *output) {
    Builder *b = m->b;
    const Family *family = m->family;
    m->heads = setting_count(m, "attention.head_count", "num_attention_heads|n_head", family->defaults.heads);
    int64_t size = m->heads ? output->attrs.columns / m->heads : 0, window = layer_window(m);
    if (!BUILDER_CHECK(b, size > 0 && size <= LARGEST_HEAD && size * m->heads == output->attrs.columns,
                       "layer %d does not have %lld heads of 1 to %d features", m->layer, (long long)m->heads,
                       LARGEST_HEAD))
        return NULL;
    bool shares = shares_cache(m);
    Value *inputs[PAGED_INPUTS] = {0}, **caches = m->caches[window != 0], *gate = NULL;
    project_heads(m, x, size, shares, inputs);
    if (family->gates_attention) {
        gate = build_columns(b, inputs[PAGED_QUERIES], size, size);
        inputs[PAGED_QUERIES] = build_columns(b, inputs[PAGED_QUERIES], 0, size);
    }
    if (!family->is_gpt2) {
        Angles *angles = &m->angles[window != 0];
        *angles = angles->head_size == size ? *angles : build_angles(m, size, window != 0);
        angles->head_size = size;
        inputs[PAGED_COSINES] = angles->cosines;
        inputs[PAGED_SINES] = angles->sines;
    }
    inputs[PAGED_QUERY_GAINS] = family->norms_heads ? build_gains(m, QUERY_NORM) : NULL;
    inputs[PAGED_KEY_GAINS] = family->norms_heads && !shares ? build_gains(m, KEY_NORM) : NULL;
    inputs[PAGED_SINKS] = family->has_sinks ? build_parameter(m, SINKS) : NULL;
    inputs[PAGED_KEYS] = caches[0];
    inputs[PAGED_VALUES] = caches[1];
    if (!BUILDER_CHECK(b, !shares || caches[0], "layer %d has no earlier cache to share", m->layer))
        return NULL;
    PagedAttrs attrs = {.scale = score_scale(m, size, column_count(x)),
                        .window = window < m->positions ? window : 0,
                        .interleaved = m->is_gguf && family->pairs_neighbours,
                        .epsilon = m->epsilon,
                        .storage = storage_for(m, output)};
    Value *y = decoder_attention(b, &m->step, &attrs, inputs);
    caches[0] = inputs[PAGED_KEYS];
    caches[1] = inputs[PAGED_VALUES];
    return build_merge_axes(b, gate ? build_mul(b, y, build_unary(b, MAP_SIGMOID, gate)) : y, 1, 2);
}

/* Of two roles, or of the one that holds both. */
static void project_pair(const Model *m, Value *x, const Role roles[3], int64_t first_count, Value **first,
                         Value **second) {
    Value *both = has_weight(m, roles[2]) ? build_projected(m, roles[2], x) : NULL;
    *first = both ? build_columns(m->b, both, 0, first_count) : build_projected(m, roles[0], x);
    *second = both ? build_columns(m->b, both, first_count, column_count(both) - first_count)
                   : build_projected(m, roles[1], x);
}

/* GGUF has -exp(A_log), and its value heads in another order. */
Value *build_recurrence(Model *m, Value *x) {
    Builder *b = m->b;
    Value *filter = build_parameter(m, DELTA_CONVOLUTION), *decay = build_parameter(m, DELTA_DECAY),
          *gains = build_parameter(m, DELTA_NORM);
    if (builder_failed(b) || !BUILDER_CHECK(b,
                                            value_rank(filter) >= 2 && value_rank(decay) == 1 &&
                                                value_rank(gains) == 1 && column_count(gains),
                                            "the recurrence of layer %d has weights of the wrong ranks", m->layer))
        return NULL;
    DeltaSizes z = {.channels = value_extent(filter, 0).value,
                    .taps = column_count(filter),
                    .heads = column_count(decay),
                    .key_size = setting_count(m, "ssm.state_size", "linear_key_head_dim", 128),
                    .value_size = column_count(gains)};
    Value *inputs[DELTA_INPUTS] = {0}, *gate, *rates, *steps;
    project_pair(m, x, (Role[]){DELTA_INPUT, DELTA_GATE, DELTA_INPUT_GATE}, z.channels, &inputs[DELTA_X], &gate);
    project_pair(m, x, (Role[]){DELTA_RATE, DELTA_STEP, DELTA_RATE_STEP}, z.heads, &rates, &steps);
    decay = m->is_gguf ? decay : build_unary(b, MAP_NEG, build_unary(b, MAP_EXP, decay));
    inputs[DELTA_FILTER] = build_reshape(b, filter, &(Shape){2, {DIM(z.channels), DIM(z.taps)}});
    inputs[DELTA_DECAYS] =
        build_mul(b, build_unary(b, MAP_SOFTPLUS, build_add(b, steps, build_parameter(m, DELTA_STEP_BIAS))), decay);
    inputs[DELTA_RATES] = build_unary(b, MAP_SIGMOID, rates);
    BUILDER_CHECK(b, z.taps > 1, "the recurrence of layer %d has no history", m->layer);
    Value *y = decoder_recurrence(b, &m->step, &(DeltaAttrs){.tiled = m->is_gguf}, &z, inputs);
    y = build_mul(b, build_norm(b, y, -1, m->epsilon, true), gains);
    return build_merge_axes(b, build_mul(b, y, build_unary(b, MAP_SILU, build_heads(m, gate, z.value_size))), 1, 2);
}
