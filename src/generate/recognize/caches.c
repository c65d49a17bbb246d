/* Follows an attention's keys and values back to where they join a past, and builds one that keeps a cache instead. */
#include "generate/recognize/parts.h"

enum { BATCH, POSITION, HEAD, FEATURE };
enum { MAX_STEPS = 8 };

/* Heads [B, T, H, D], as strides into the storage of `base`. */
typedef struct Heads {
    const Value *base;
    Shape shape;
    Dim strides[4];
} Heads;

static Heads heads_of(const Value *value, const int *order) {
    Heads heads = {dim_is(value->layout.offset, 0) ? value->layout.base : NULL, {4, {{0}}}, {{0}}};
    for (int axis = 0; axis < 4; axis++) {
        heads.shape.at[axis] = value_extent(value, order[axis]);
        heads.strides[axis] = value->layout.strides[order[axis]];
    }
    return heads;
}

/* Whether they are all of their base, with its axes in this order. */
static bool lies_as(const Heads *heads, const int *order) {
    if (value_rank(heads->base) != 4)
        return false;
    Heads whole = heads_of(heads->base, order);
    for (int axis = 0; axis < 4; axis++)
        if (!dim_is(whole.shape.at[axis], 1) && !dim_same(whole.strides[axis], heads->strides[axis]))
            return false;
    return shape_same(&whole.shape, &heads->shape);
}

static const int as_they_are[] = {0, 1, 2, 3}, heads_first[] = {0, 2, 1, 3}, positions_last[] = {0, 3, 1, 2};

static const int *order_of(const Heads *heads) {
    static const int *const orders[] = {heads_first, as_they_are, positions_last};
    for (int i = 0; i < COUNT_OF(orders); i++)
        if (lies_as(heads, orders[i]))
            return orders[i];
    return NULL;
}

/* Back over a cast, a copy, or the repetition of each head for the queries that share it. */
static Heads step_back(const Node *node, const int *order) {
    const Value *x = node->input_count ? skip_copy(node->inputs[0]) : NULL;
    if (node->op == &op_cast || node->op == &op_copy)
        return heads_of(x, order);
    int repeats = order[HEAD] + 1, wider[4];
    if (node->op != &op_reshape || value_rank(x) != 5 ||
        !(dim_is(x->layout.strides[repeats], 0) || dim_is(value_extent(x, repeats), 1)))
        return (Heads){0};
    for (int axis = 0; axis < 4; axis++) {
        wider[axis] = order[axis] + (order[axis] >= repeats);
        if (axis != HEAD && !dim_same(value_extent(x, wider[axis]), value_extent(node->outputs[0], order[axis])))
            return (Heads){0};
    }
    return heads_of(x, wider);
}

static bool is_past(Value *value) {
    return skip_casts(value)->kind == VALUE_INPUT;
}

static bool writes_cache(const Node *node) {
    const Node *pad = node->op == &op_scatter_elements ? value_made_by(node->inputs[0], &op_pad) : NULL;
    return pad && is_past(pad->inputs[0]) && ATTRS(node, ScatterAttrs)->axis == heads_first[POSITION];
}

const Value *written_positions(const Decoding *d, const Node *node) {
    const Value *positions = writes_cache(node) ? node->inputs[1]->layout.base : NULL;
    return positions && dim_same(shape_count(&positions->fact.shape), dim_mul(d->step.batch, d->step.count)) ? positions
                                                                                                             : NULL;
}

static const Value *joined_entries(const Decoding *d, const Node *node, const int *order) {
    if (written_positions(d, node) && order == heads_first)
        return node->inputs[2];
    bool appends = node->op == &op_concat && node->input_count == 2 && is_past(node->inputs[0]) &&
                   ATTRS(node, AxisAttrs)->axis == order[POSITION];
    return appends ? node->inputs[1] : NULL;
}

/* The new entries [B, S, Hk, D] among the attention's keys or values; NULL if they join no past. */
static Value *build_new_entries(Rewrite *r, const Decoding *d, const Node *attention, int input) {
    Heads heads = heads_of(attention->inputs[input], as_they_are);
    for (int step = 0; step < MAX_STEPS && heads.base && heads.base->producer; step++) {
        const int *order = order_of(&heads);
        if (!order)
            break;
        const Value *fresh = joined_entries(d, heads.base->producer, order);
        if (fresh)
            return build_cast(r->b, build_transpose(r->b, rewrite_get(r, fresh), order),
                              value_type(attention->inputs[input]));
        heads = step_back(heads.base->producer, order);
    }
    return builder_fail(r->b, FR_UNSUPPORTED, NO_DECODER "the keys and values of %s do not extend a past",
                        node_label(attention).chars);
}

typedef struct Rotation {
    Value *operands[3]; /* as op_rotary's, but in the order of heads */
    bool interleaved;
} Rotation;

static bool find_rotation(Builder *b, Value *value, Rotation *rotation) {
    Heads heads = heads_of(value, as_they_are);
    const Node *rotary = value_made_by(heads.base, &op_rotary);
    const int *order = rotary ? order_of(&heads) : NULL;
    if (!order)
        return false;
    rotation->interleaved = ATTRS(rotary, RotaryAttrs)->interleaved;
    Shape angles = heads.shape;
    angles.at[HEAD] = DIM(1);
    for (int i = 0; i < 3; i++) {
        Value *x = build_transpose(b, build_to_rank(b, rotary->inputs[i], 4), order);
        if (i > 0 && (!(x = build_narrowed(b, x)) || !dim_is(value_extent(x, HEAD), 1)))
            return false;
        rotation->operands[i] = i > 0 ? build_broadcast(b, x, &angles) : x;
    }
    return true;
}

static void absorb_rotation(Builder *b, CacheAttrs *attrs, Value **inputs) {
    Rotation q, k;
    if (!find_rotation(b, inputs[ATTENTION_Q], &q) || !find_rotation(b, inputs[CACHE_NEW_KEYS], &k) ||
        q.operands[1] != k.operands[1] || q.operands[2] != k.operands[2] || q.interleaved != k.interleaved)
        return;
    inputs[ATTENTION_Q] = q.operands[0];
    inputs[CACHE_NEW_KEYS] = k.operands[0];
    inputs[CACHE_COSINES] = q.operands[1];
    inputs[CACHE_SINES] = q.operands[2];
    attrs->interleaved = q.interleaved;
}

Value *build_cached_attention(Rewrite *r, const Decoding *d, const Node *node) {
    const AttentionAttrs *given = node->attrs;
    CacheAttrs attrs = {
        .attention = {
            .scale = given->scale, .softcap = given->softcap, .window = d->windows[node->id], .causal = true}};
    Value *inputs[CACHE_INPUTS] = {
        [ATTENTION_Q] = rewrite_get(r, node->inputs[ATTENTION_Q]), [ATTENTION_LENGTHS] = d->step.lengths};
    for (int i = 0; i < 2 && (inputs[CACHE_NEW_KEYS + i] = build_new_entries(r, d, node, ATTENTION_K + i)); i++) {
        Fact cache = inputs[CACHE_NEW_KEYS + i]->fact;
        cache.shape.at[POSITION] = DIM(d->step.context);
        inputs[ATTENTION_K + i] =
            builder_slot(r->b, label_printf("cache.%d", r->b->graph->slots.count).chars, &cache, NULL);
    }
    if (builder_failed(r->b))
        return NULL;
    absorb_rotation(r->b, &attrs, inputs);
    return builder_op(r->b, &op_cached_attention, &attrs, CACHE_INPUTS, inputs);
}
