/* The part of a layer that takes each token alone: an MLP, a mixture of experts, or both. */
#include "formats/families/model.h"

#include <math.h>

static Value *build_gated(const Model *m, Value *gate, Value *up) {
    Builder *b = m->b;
    if (!m->family->clamps_gate)
        return build_mul(b, build_unary(b, m->activation, gate), up);
    double limit = setting_number(m, NULL, "swiglu_limit", 7), slope = setting_number(m, NULL, "swiglu_alpha", 1.702);
    gate = build_with(b, MAP_MIN, gate, limit);
    up = build_with(b, MAP_ADD, build_with(b, MAP_MAX, build_with(b, MAP_MIN, up, limit), -limit), 1);
    return build_mul(b, build_mul(b, gate, build_unary(b, MAP_SIGMOID, build_with(b, MAP_MUL, gate, slope))), up);
}

static Value *build_gated_halves(const Model *m, Value *both) {
    Builder *b = m->b;
    int64_t half = column_count(both) / 2, step = m->family->clamps_gate && !m->is_gguf ? 2 : 1;
    BUILDER_CHECK(b, column_count(both) % 2 == 0, "the gate of layer %d has no two halves", m->layer);
    return build_gated(m, build_slice(b, both, -1, DIM(0), DIM(half), step),
                       build_slice(b, both, -1, DIM(step == 2 ? 1 : half), DIM(half), step));
}

static Value *build_mlp(const Model *m, Value *x) {
    Value *gate = has_weight(m, GATE) ? build_projected(m, GATE, x) : NULL, *up = build_projected(m, UP, x);
    Value *inner = gate                 ? build_gated(m, gate, up)
                   : m->family->is_gpt2 ? build_unary(m->b, m->activation, up)
                                        : build_gated_halves(m, up);
    return build_projected(m, DOWN, inner);
}

/* GGUF keeps a router in float32, but a GPU may round it as it does the layer's other matrices. */
static Value *build_router_scores(const Model *m, Value *x) {
    Part part = read_part(m, ROUTER, -1);
    part.attrs.half_activations |= m->has_narrow_weights;
    return build_product(m, ROUTER, &part, x);
}

static Value *build_experts(const Model *m, Value *x, Value *scores) {
    Builder *b = m->b;
    RouteAttrs attrs = {setting_count(m, "expert_used_count", "num_experts_per_tok|top_k_experts", 0),
                        setting_count(m, "expert_weights_norm", "norm_topk_prob",
                                      m->is_gguf || m->family->windows != WINDOWS_ON_REQUEST)};
    Value *const *best = builder_node(b, &op_route, &attrs, 1, &scores);
    if (!best)
        return NULL;
    int64_t count = column_count(scores);
    Value *shares = best[0], *experts = best[1];
    if (m->family->norms_values)
        shares = build_mul(b, shares, build_gather(b, build_parameter(m, EXPERT_GAINS), experts, 0));
    bool are_joined = has_weight(m, EXPERT_GATES_UPS);
    Value *both = build_routed(m, are_joined ? EXPERT_GATES_UPS : EXPERT_GATES, are_joined ? ROLE_NONE : EXPERT_UPS,
                               count, build_unsqueeze(b, x, 1), experts);
    Value *each = build_routed(m, EXPERT_DOWNS, ROLE_NONE, count, build_gated_halves(m, both), experts);
    /* Term by term, so that the sum fuses with what follows. */
    each = build_mul(b, each, build_unsqueeze(b, shares, 2));
    Value *sum = build_index(b, each, 1, DIM(0));
    for (int64_t i = 1; i < attrs.chosen; i++)
        sum = build_add(b, sum, build_index(b, each, 1, DIM(i)));
    return sum;
}

Value *build_feed_forward(const Model *m, Value *x) {
    Builder *b = m->b;
    Value *normed = build_normed(m, MLP_NORM, x);
    if (!has_weight(m, ROUTER))
        return build_mlp(m, normed);
    if (!m->family->norms_values)
        return build_experts(m, normed, build_router_scores(m, normed));
    Value *gains = build_with(b, MAP_MUL, build_parameter(m, ROUTER_GAINS), 1 / sqrt((double)column_count(x)));
    Value *scores = build_router_scores(m, build_mul(b, build_norm(b, x, -1, m->epsilon, true), gains));
    Value *shared = build_normed(m, AFTER_SHARED_NORM, build_mlp(m, normed));
    return build_add(b, shared,
                     build_normed(m, AFTER_EXPERTS_NORM, build_experts(m, build_normed(m, EXPERTS_NORM, x), scores)));
}
