/* Attention and rotary embedding, in the default domain and as ONNX Runtime's contributed operators. */
#include "formats/layers/attention.h"
#include "formats/layers/indexing.h"
#include "formats/onnx/operators/quantized.h"

#include <math.h>

static Attending attending(const OnnxCall *c, Value *q, Value *k, Value *v) {
    Attending a = {.q = q, .k = k, .v = v};
    check_rank(c->b, q, 4, "the query");
    a.attrs.scale = attr_real(c, "scale", 0);
    if (a.attrs.scale == 0)
        a.attrs.scale = 1 / sqrt((double)lowering_demand_dim(c->b, extent_of(q, 3), "the size of a head"));
    a.attrs.softcap = fmax(attr_real(c, "softcap", 0), 0);
    return a;
}

/* From [B, S, H * D], or [B, H, S, D]. */
static Value *heads_of(const OnnxCall *c, Value *x, const char *count_name) {
    return rank_of(x) == 4 ? build_swap_axes(c->b, x, 1, 2) : build_split_heads(c->b, x, attr_count(c, count_name, 0));
}

static Value *merge_heads(Builder *b, Value *x) {
    return build_merge_axes(b, x, 2, 2);
}

/* Puts the optional `past` [B, H, P, D] before the heads, and gives them all in that layout too. */
static Value *extend_past(Builder *b, Value **heads, Value *past) {
    Value *present = build_swap_axes(b, *heads, 1, 2);
    if (past)
        present = build_concat(b, 2, VALUE_LIST(past, present));
    *heads = past ? build_swap_axes(b, present, 1, 2) : *heads;
    return present;
}

/* Query i sees the keys up to `past` + i. op_attention lines the last query up with the last key instead. */
static void hide_future(Builder *b, Attending *a, Dim past) {
    Dim queries = extent_of(a->q, 1), keys = extent_of(a->k, 1);
    a->attrs.causal = a->lengths || dim_same(dim_add(past, queries), keys);
    if (!a->attrs.causal)
        attending_mask(b, a, build_diagonal_mask(b, MAP_LESS_EQUAL, queries, keys, build_dim(b, FR_I32, past)));
}

static Dim past_length(const Value *past) {
    return past ? extent_of(past, 2) : DIM(0);
}

/* A mask that is too short hides the keys past its end. */
static Value *mask_of_all_keys(const OnnxCall *c, Value *mask, const Attending *a) {
    if (!mask || c->version < 24)
        return mask;
    mask = type_of(mask) == FR_BOOL ? mask : build_cast(c->b, mask, type_of(a->q));
    Value *hidden = build_like(c->b, mask, type_of(mask) == FR_BOOL ? 0 : -INFINITY);
    Dim missing = dim_sub(extent_of(a->k, 1), extent_of(mask, -1));
    return dim_is(extent_of(mask, -1), 1) ? mask : build_pad_axis(c->b, mask, -1, DIM(0), missing, hidden);
}

static void hide_outside_window(const OnnxCall *c, Attending *a, Dim past) {
    Builder *b = c->b;
    int64_t before = attr_int(c, "left_window_size", -1), after = attr_int(c, "right_window_size", -1);
    if (a->attrs.causal) {
        a->attrs.window = before >= 0 && before < 1 << 30 ? before + 1 : 0;
        return;
    }
    Value *first = a->lengths ? build_sub(b, build_along(b, a->lengths, 0, 4), build_dim(b, FR_I32, extent_of(a->q, 1)))
                              : build_dim(b, FR_I32, past);
    a->attrs.zero_hidden_rows |= before >= 0;
    attending_band(b, a, first, before, after);
}

static ScoreStage requested_stage(const OnnxCall *c) {
    int64_t mode = call_wants(c, 3) ? attr_int(c, "qk_matmul_output_mode", 0) : 0;
    return BUILDER_CHECK(c->b, mode >= 0 && mode <= 3, "qk_matmul_output_mode must be from 0 to 3") ? (ScoreStage)mode
                                                                                                    : SCORES_SCALED;
}

static void standard_attention(OnnxCall *c) {
    enum { Q, K, V, MASK, PAST_KEY, PAST_VALUE, LENGTHS };
    Builder *b = c->b;
    Attending a = attending(c, heads_of(c, c->in[Q], "q_num_heads"), heads_of(c, c->in[K], "kv_num_heads"),
                            heads_of(c, c->in[V], "kv_num_heads"));
    c->out[1] = extend_past(b, &a.k, c->in[PAST_KEY]);
    c->out[2] = extend_past(b, &a.v, c->in[PAST_VALUE]);
    a.lengths = c->in[LENGTHS] ? build_cast(b, c->in[LENGTHS], FR_I32) : NULL;
    a.attrs.zero_hidden_rows = c->in[MASK] || a.lengths;
    attending_mask(b, &a, mask_of_all_keys(c, c->in[MASK], &a));
    if (attr_int(c, "is_causal", 0))
        hide_future(b, &a, past_length(c->in[PAST_KEY]));
    hide_outside_window(c, &a, past_length(c->in[PAST_KEY]));
    Value *y = build_attention(b, &a);
    c->out[0] = rank_of(c->in[Q]) == 4 ? build_swap_axes(b, y, 1, 2) : merge_heads(b, y);
    c->out[3] = call_wants(c, 3) ? build_attention_scores(b, &a, requested_stage(c)) : NULL;
}

/* The tables are [positions, pairs] if there are `positions`, and otherwise already [B, S, pairs]. */
static Value *rotated(const OnnxCall *c, Value *heads, Value *const *tables, Value *positions,
                      const char *interleaved) {
    Dim pairs = DIM(attr_int(c, "rotary_embedding_dim", 0) / 2);
    Value *rows[2];
    for (int i = 0; i < 2; i++) {
        Value *table = dim_is(pairs, 0) ? tables[i] : build_slice(c->b, tables[i], -1, DIM(0), pairs, 1);
        rows[i] = positions ? build_gather(c->b, table, positions, 0) : table;
    }
    return build_rotate_heads(c->b, heads, rows[0], rows[1], attr_int(c, interleaved, 0));
}

/* `first` has an element for each batch item, or one for all. Gives [B or 1, count]. */
static Value *positions_from(Builder *b, Value *first, Dim count) {
    return build_add(b, build_unsqueeze(b, build_flat(b, first), 1), build_positions(b, type_of(first), count));
}

static void rotary_embedding(OnnxCall *c) {
    Builder *b = c->b;
    bool contributed = c->mode;
    Value *x = c->in[0], *const *tables = c->in + 1 + contributed, *positions = c->in[contributed ? 1 : 3];
    Dim size = dim_mul(extent_of(tables[0], -1), DIM(2));
    Value *heads = rank_of(x) == 3 && !attr_int(c, "num_heads", 0)
                       ? build_split_axis(b, x, 2, dim_div(extent_of(x, 2), size), size)
                       : heads_of(c, x, "num_heads");
    if (positions && rank_of(positions) < 2)
        positions = positions_from(b, positions, extent_of(heads, 1));
    Value *y = rotated(c, heads, tables, positions, "interleaved");
    c->out[0] = rank_of(x) == 4 ? build_swap_axes(b, y, 1, 2) : merge_heads(b, y);
}

enum {
    GROUP_PAST_KEY = 3,
    GROUP_PAST_VALUE,
    GROUP_LAST_POSITIONS,
    GROUP_TOTAL_LENGTH,
    GROUP_TABLES,
    GROUP_POSITIONS = 9,
    GROUP_BIAS,
    GROUP_SINKS,
    GROUP_KEY_SCALE,
    GROUP_VALUE_SCALE,
    GROUP_QUERY_GAIN,
    GROUP_KEY_GAIN,
    GROUP_QUERY_LENGTHS
};

static Attending grouped_heads(const OnnxCall *c) {
    Builder *b = c->b;
    int64_t queries = attr_count(c, "num_heads", 0), keys = attr_count(c, "kv_num_heads", 0);
    if (c->in[1])
        return attending(c, build_split_heads(b, c->in[0], queries), build_split_heads(b, c->in[1], keys),
                         build_split_heads(b, c->in[2], keys));
    Value *all = build_split_heads(b, c->in[0], queries + 2 * keys);
    return attending(c, build_slice(b, all, 2, DIM(0), DIM(queries), 1),
                     build_slice(b, all, 2, DIM(queries), DIM(keys), 1),
                     build_slice(b, all, 2, DIM(queries + keys), DIM(keys), 1));
}

static Value *placed_heads(const OnnxCall *c, Value *heads, Value *gain, const char *epsilon, Value *positions) {
    if (gain) {
        double amount = attr_real(c, epsilon, attr_real(c, "qk_norm_epsilon", 1e-6F));
        heads = build_mul(c->b, build_norm(c->b, heads, 3, amount, true), gain);
    }
    if (!attr_int(c, "do_rotary", 0))
        return heads;
    positions = c->in[GROUP_POSITIONS] ? c->in[GROUP_POSITIONS] : positions;
    return rotated(c, heads, c->in + GROUP_TABLES, positions, "rotary_interleaved");
}

/* The past may be exactly as long as what it holds, or a buffer with room to spare. Either way each batch item's new
 * entries go right after its old ones. */
static Value *cached_heads(Builder *b, Value **heads, Value *past, Value *positions, Dim total) {
    if (!past)
        past = build_full(b, type_of(*heads),
                          SHAPE(extent_of(*heads, 0), extent_of(*heads, 2), DIM(0), extent_of(*heads, 3)), 0);
    Value *present = build_cache_write(b, past, *heads, positions, dim_max(total, extent_of(past, 2)));
    *heads = build_swap_axes(b, build_slice(b, present, 2, DIM(0), total, 1), 1, 2);
    return present;
}

static void group_query_attention(OnnxCall *c) {
    Builder *b = c->b;
    if (c->in[GROUP_KEY_SCALE] || c->in[GROUP_VALUE_SCALE] || c->in[GROUP_QUERY_LENGTHS] ||
        attr_int(c, "sliding_window_cache", 0))
        builder_fail(b, FR_UNSUPPORTED, "quantised or window-sized caches and query_seqlens are not supported");
    Attending a = grouped_heads(c);
    Dim total = build_read_dim(b, c->in[GROUP_TOTAL_LENGTH]);
    Value *fresh = build_dim(b, FR_I32, extent_of(a.q, 1));
    Value *held = build_with(b, MAP_ADD, build_flat(b, build_cast(b, c->in[GROUP_LAST_POSITIONS], FR_I32)), 1);
    /* A prompt that is padded on the right holds fewer keys than it has queries, and still starts at 0. */
    Value *written = build_binary(b, MAP_MAX, held, fresh);
    Value *positions = positions_from(b, build_sub(b, written, fresh), extent_of(a.q, 1));
    a.q = placed_heads(c, a.q, c->in[GROUP_QUERY_GAIN], "q_norm_epsilon", positions);
    a.k = placed_heads(c, a.k, c->in[GROUP_KEY_GAIN], "k_norm_epsilon", positions);
    c->out[1] = cached_heads(b, &a.k, c->in[GROUP_PAST_KEY], positions, total);
    c->out[2] = cached_heads(b, &a.v, c->in[GROUP_PAST_VALUE], positions, total);
    a.attrs.causal = attr_int(c, "causal", 1);
    a.attrs.window = attr_int(c, "local_window_size", -1) > 0 ? attr_int(c, "local_window_size", -1) : 0;
    a.lengths = a.attrs.causal ? written : held;
    a.sinks = c->in[GROUP_SINKS] || attr_int(c, "smooth_softmax", 0) != 1 ? c->in[GROUP_SINKS] : build_like(b, a.q, 0);
    attending_mask(b, &a, c->in[GROUP_BIAS]);
    c->out[0] = merge_heads(b, build_attention(b, &a));
    if (call_wants(c, 3))
        c->out[3] = build_attention_scores(
            b, &a, attr_int(c, "qk_output", 0) == 2 ? SCORES_NORMALISED : SCORES_CAPPED_AND_MASKED);
}

/* A vector gives each batch item's end, and if it is twice as long, then each one's start. */
static Value *keys_in_range(Builder *b, const Attending *a, Value *bounds) {
    Dim batch = extent_of(a->q, 0), count = extent_of(bounds, 0);
    Value *key = build_positions(b, type_of(bounds), extent_of(a->k, 1));
    Value *before_end =
        build_binary(b, MAP_LESS, key, build_along(b, build_slice(b, bounds, 0, DIM(0), batch, 1), 0, 4));
    Dim start_count = dim_mul(dim_equal(count, dim_mul(batch, DIM(2))), batch);
    if (dim_same(count, batch) || dim_is(start_count, 0))
        return before_end;
    Value *starts = build_slice(b, bounds, 0, batch, start_count, 1);
    starts = build_pad_axis(b, starts, 0, DIM(0), dim_sub(batch, start_count), NULL);
    return build_binary(b, MAP_AND, before_end, build_binary(b, MAP_GREATER_EQUAL, key, build_along(b, starts, 0, 4)));
}

/* Padding is not hidden outright, but gets a large negative score. */
static void mask_padding(const OnnxCall *c, Attending *a, Value *mask) {
    Builder *b = c->b;
    if (!mask || !check_rank_between(b, mask, 1, 3, "the mask"))
        return;
    Value *visible = rank_of(mask) == 1 ? keys_in_range(b, a, mask) : build_with(b, MAP_GREATER, mask, 0);
    for (int rank = rank_of(visible); rank < 4; rank++)
        visible = build_unsqueeze(b, visible, 1);
    double filter = fmax(attr_real(c, "mask_filter_value", -10000), type_lowest(type_of(a->q)));
    attending_mask(b, a, build_select(b, visible, build_like(b, a->q, 0), build_like(b, a->q, filter)));
}

static Value *masked_attention(const OnnxCall *c, Attending *a, Value *padding, Value *bias, Dim past) {
    mask_padding(c, a, padding);
    attending_mask(c->b, a, bias);
    if (attr_int(c, "unidirectional", 0))
        hide_future(c->b, a, past);
    return merge_heads(c->b, build_attention(c->b, a));
}

static void multi_head_attention(OnnxCall *c) {
    enum { Q, K, V, BIAS, PADDING, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH };
    Builder *b = c->b;
    if (c->in[PAST_LENGTH])
        builder_fail(b, FR_UNSUPPORTED, "a cache that is shared between past and present is not supported");
    Value *heads[3];
    Dim start = DIM(0);
    for (int i = Q; i <= V; i++) {
        int packed = rank_of(c->in[Q]) == 5 ? Q : i != Q && rank_of(c->in[K]) == 5 ? K : -1;
        heads[i] = packed >= 0 ? build_index(b, c->in[packed], 3, DIM(i - packed)) : heads_of(c, c->in[i], "num_heads");
        Shape features = {2, {extent_of(heads[i], 2), extent_of(heads[i], 3)}};
        /* Keys and values that arrive as a cache have had their bias. */
        if (c->in[BIAS] && rank_of(c->in[i]) != 4)
            heads[i] = build_add(
                b, heads[i],
                build_reshape(b, build_slice(b, c->in[BIAS], 0, start, shape_count(&features), 1), &features));
        start = dim_add(start, shape_count(&features));
    }
    Attending a = attending(c, heads[Q], heads[K], heads[V]);
    c->out[1] = extend_past(b, &a.k, c->in[PAST_KEY]);
    c->out[2] = extend_past(b, &a.v, c->in[PAST_VALUE]);
    c->out[0] = masked_attention(c, &a, c->in[PADDING], c->in[SCORE_BIAS], past_length(c->in[PAST_KEY]));
    c->out[3] = call_wants(c, 3) ? build_attention_scores(b, &a, SCORES_CAPPED_AND_MASKED) : NULL;
}

/* `projected` has q, k and v side by side, and the optional `past` stacks keys and values. */
static void self_attention(OnnxCall *c, Value *projected, Value *padding, Value *past, Value *bias) {
    Builder *b = c->b;
    if (attr_int(c, "do_rotary", 0) || attr_int(c, "past_present_share_buffer", 0))
        builder_fail(b, FR_UNSUPPORTED, "do_rotary and past_present_share_buffer are not supported");
    Ints sizes = attr_axis_ints(c, "qkv_hidden_sizes", 3, 0);
    Value *heads[3];
    Dim start = DIM(0);
    for (int i = 0; i < 3; i++) {
        Dim size = sizes.at[i] ? DIM(sizes.at[i]) : dim_div(extent_of(projected, 2), DIM(3));
        heads[i] = build_split_heads(b, build_slice(b, projected, 2, start, size, 1), attr_count(c, "num_heads", 0));
        start = dim_add(start, size);
    }
    Attending a = attending(c, heads[0], heads[1], heads[2]);
    Value *keys = extend_past(b, &a.k, past ? build_index(b, past, 0, DIM(0)) : NULL);
    Value *values = extend_past(b, &a.v, past ? build_index(b, past, 0, DIM(1)) : NULL);
    c->out[0] = masked_attention(c, &a, padding, bias, past ? extent_of(past, 3) : DIM(0));
    c->out[1] = call_wants(c, 1) ? build_stack(b, 0, VALUE_LIST(keys, values)) : NULL;
}

static void projecting_attention(OnnxCall *c) {
    self_attention(c, build_biased(c->b, build_matmul(c->b, c->in[0], c->in[1]), c->in[2]), c->in[3], c->in[4],
                   c->in[5]);
}

static void quantized_attention(OnnxCall *c) {
    Value *projected = build_quantized_matmul(c->b, (Quantized){c->in[0], c->in[3], c->in[6]},
                                              (Quantized){c->in[1], c->in[4], c->in[7]}, NULL);
    self_attention(c, build_add(c->b, build_cast(c->b, projected, type_of(c->in[2])), c->in[2]), c->in[5], c->in[8],
                   NULL);
}

static const OnnxOperator operators[] = {
    {"Attention", standard_attention, 3, 0, ANY_DEVICE,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
     "softmax_precision"},
    {"RotaryEmbedding", rotary_embedding, 3, false, ANY_DEVICE, "interleaved num_heads rotary_embedding_dim"},
};

static const OnnxOperator contributed[] = {
    {"Attention", projecting_attention, 2, 0, ANY_DEVICE,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale "
     "unidirectional"},
    {"GroupQueryAttention", group_query_attention, 1, 0, ANY_DEVICE,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads "
     "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap "
     "v_quant_type"},
    {"MultiHeadAttention", multi_head_attention, 1, 0, ANY_DEVICE, "mask_filter_value num_heads scale unidirectional"},
    {"QAttention", quantized_attention, 5, 0, ANY_DEVICE,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"RotaryEmbedding", rotary_embedding, 4, true, ANY_DEVICE,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
};

const OnnxOperatorSet onnx_attention = OPERATOR_SET("", operators);
const OnnxOperatorSet onnx_contributed_attention = OPERATOR_SET(CONTRIBUTED, contributed);
