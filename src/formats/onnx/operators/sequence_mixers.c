/* The layers of recent language models, other than plain attention. */
#include "formats/layers/attention.h"
#include "formats/layers/linear_attention.h"
#include "formats/layers/windows.h"
#include "formats/onnx/operators.h"

#include <math.h>

static void gated_unit(OnnxCall *c) {
    Value *value = build_widened(c->b, c->in[1]);
    fr_type type = type_of(c->in[0]);
    c->in[0] = build_widened(c->b, c->in[0]);
    call_as(c, "", c->mode ? "Swish" : "Gelu");
    c->out[0] = build_cast(c->b, build_mul(c->b, c->out[0], value), type);
}

static void causal_conv(OnnxCall *c) {
    enum { X, WEIGHTS, BIAS, PAST };
    Builder *b = c->b;
    Value *x = c->in[X];
    if (!check_rank(b, x, 3, "the input") || !check_rank(b, c->in[WEIGHTS], 3, "the weights"))
        return;
    ConvAttrs attrs = {.window = window_plain(1), .groups = lowering_demand_dim(b, extent_of(x, 1), "the channels")};
    attrs.window.dilations.at[0] = attr_count(c, "dilation", 1);
    Dim history = dim_mul(dim_sub(extent_of(c->in[WEIGHTS], 2), DIM(1)), DIM(attrs.window.dilations.at[0]));
    Value *all =
        c->in[PAST] ? build_concat(b, 2, VALUE_LIST(c->in[PAST], x)) : build_pad_axis(b, x, 2, history, DIM(0), NULL);
    // One more step, dropped again, lets the window fit where the input is empty.
    attrs.window.after.at[0] = DIM(1);
    Value *y = BUILD(b, &op_conv, &attrs, build_channels_last(b, build_widened(b, all)),
                     build_channels_last(b, build_widened(b, c->in[WEIGHTS])));
    y = build_slice(b, y, 1, DIM(0), extent_of(x, 2), 1);
    y = build_biased(b, y, c->in[BIAS] ? build_widened(b, c->in[BIAS]) : NULL);
    if (attr_choice(c, "activation", 0, CHOICES("none", "silu", "swish")))
        y = build_unary(b, MAP_SILU, y);
    c->out[0] = build_cast(b, build_channels_first(b, y), type_of(x));
    c->out[1] = build_slice(b, all, 2, extent_of(x, 2), history, 1);
}

static Value *float_heads(Builder *b, Value *x, int64_t heads) {
    return x ? build_split_heads(b, build_cast(b, x, FR_F32), heads) : NULL;
}

static void linear_attention(OnnxCall *c) {
    enum { Q, K, V, PAST, DECAY, BETA };
    enum { GATED = 1, DELTA = 2 };
    Builder *b = c->b;
    int rule = attr_choice(c, "update_rule", GATED | DELTA, CHOICES("linear", "gated", "delta", "gated_delta"));
    if (!BUILDER_CHECK(b, !c->in[DECAY] == !(rule & GATED) && !c->in[BETA] == !(rule & DELTA),
                       "decay must be given just to a gated rule, and beta just to a delta rule"))
        return;
    int64_t keys = attr_count(c, "kv_num_heads", 0);
    int64_t heads = attr_int(c, "v_num_heads", 0) ? attr_count(c, "v_num_heads", 0) : keys;
    LinearAttention layer = {.q = float_heads(b, c->in[Q], attr_count(c, "q_num_heads", 0)),
                             .k = float_heads(b, c->in[K], keys),
                             .v = float_heads(b, c->in[V], heads),
                             .log_decay = float_heads(b, c->in[DECAY], heads),
                             .beta = c->in[BETA] ? build_unsqueeze(b, build_cast(b, c->in[BETA], FR_F32), 3) : NULL,
                             .keeps_states = call_wants(c, 2)};
    Dim depth = extent_of(layer.k, 3);
    double scale = attr_real(c, "scale", 0);
    layer.q =
        build_scaled(b, layer.q, scale ? scale : 1 / sqrt((double)lowering_demand_dim(b, depth, "a head's size")));
    layer.state =
        c->in[PAST] ? build_cast(b, c->in[PAST], FR_F32)
                    : build_full(b, FR_F32, SHAPE(extent_of(layer.k, 0), DIM(heads), depth, extent_of(layer.v, 3)), 0);
    LinearAttended results = build_linear_attention(b, &layer);
    fr_type state_type = type_of(c->in[c->in[PAST] ? PAST : Q]);
    c->out[0] = build_cast(b, build_merge_axes(b, results.y, 2, 2), type_of(c->in[Q]));
    c->out[1] = build_cast(b, results.state, state_type);
    c->out[2] = results.states ? build_cast(b, results.states, state_type) : NULL;
}

/* Each token meets every group's matrix in one product, and then keeps its own. */
static void grouped_matmul(OnnxCall *c) {
    enum { X, WEIGHTS, GROUPS, BIAS };
    Builder *b = c->b;
    if (!check_rank(b, c->in[X], 2, "the input") || !check_rank(b, c->in[WEIGHTS], 3, "the weights") ||
        !check_rank(b, c->in[GROUPS], 2, "the indices"))
        return;
    Value *weights = attr_int(c, "transB", 0) ? build_swap_axes(b, c->in[WEIGHTS], 1, 2) : c->in[WEIGHTS];
    Value *all = build_biased(b, build_swap_axes(b, build_matmul(b, c->in[X], weights), 0, 1), c->in[BIAS]);
    c->out[0] = BUILD(b, &op_gather_nd, &(GatherNdAttrs){1}, all, build_unsqueeze(b, c->in[GROUPS], 2));
}

static Value *modified(const OnnxCall *c, const char *name, Value *x) {
    const OnnxGraph *graph = attr_find(c, name) ? attr_graph(c, name) : NULL;
    if (!graph || !BUILDER_CHECK(c->b, graph->input_count == 1 && graph->output_count == 1,
                                 "%s must have one input and one output", name))
        return x;
    Value **results = call_graph(c, c->b, graph, &x);
    return results ? results[0] : NULL;
}

static void flex_attention(OnnxCall *c) {
    Builder *b = c->b;
    Attending a = {.q = build_swap_axes(b, c->in[0], 1, 2), .k = build_swap_axes(b, c->in[1], 1, 2)};
    if (!check_rank(b, a.q, 4, "the query") || !check_rank(b, a.k, 4, "the key") ||
        !check_rank(b, c->in[2], 4, "the value"))
        return;
    a.attrs.scale = attr_real(c, "scale", 1 / sqrt((double)lowering_demand_dim(b, extent_of(a.q, 3), "a head's size")));
    Value *scores = build_wide_scores(b, &a, SCORES_SCALED);
    scores = modified(c, "score_mod", build_cast(b, scores, attr_type(c, "softmax_precision", type_of(scores))));
    Value *weights = modified(c, "prob_mod", build_softmax(b, scores, 3, false));
    a.v = build_swap_axes(b, c->in[2], 1, 2);
    c->out[0] = build_swap_axes(b, build_weighted_values(b, &a, weights), 1, 2);
}

static const OnnxOperator operators[] = {
    {"CausalConvWithState", causal_conv, 2, 0, ANY_DEVICE, "activation dilation"},
    {"GeGLU", gated_unit, 2, false, ANY_DEVICE, "approximate"},
    {"GroupedMatMul", grouped_matmul, 3, 0, ANY_DEVICE, "transB"},
    {"LinearAttention", linear_attention, 3, 0, ANY_DEVICE,
     "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
    {"SwiGLU", gated_unit, 2, true, ANY_DEVICE, "alpha"},
};

static const OnnxOperator previews[] = {
    {"FlexAttention", flex_attention, 3, 0, ANY_DEVICE, "prob_mod scale score_mod softmax_precision"},
};

const OnnxOperatorSet onnx_mixers = OPERATOR_SET("", operators);
const OnnxOperatorSet onnx_previews = OPERATOR_SET(PREVIEW, previews);
