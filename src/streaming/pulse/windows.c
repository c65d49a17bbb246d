/* Builds windows: from a slot where the value is kept, and else from windows of its inputs. */
#include "streaming/pulse/pulser.h"

enum { MAX_WINDOW_DEPTH = 256 };

typedef struct WindowKey {
    int64_t value;
    Spans spans;
} WindowKey;

typedef struct HistoryKey {
    int64_t value, frames, grows, fill;
} HistoryKey;

static Value *remember(Pulser *p, Map *map, const void *key, size_t size, Value *value) {
    if (builder_failed(p->b))
        return NULL;
    return map_put(map, key, size, value) ? value : builder_fail(p->b, FR_OUT_OF_MEMORY, "out of host memory");
}

/* The newest frames, after `frames` older ones, which start out as `fill`. */
static Value *with_history(Pulser *p, const Value *value, int64_t frames, bool grows, Value *fill) {
    const Track *track = track_of(p, value);
    HistoryKey key = {value->id, frames, grows, fill ? fill->id : -1};
    Value *joined = frames || grows ? map_get(&p->histories, &key, sizeof key) : track->current;
    if (joined || builder_failed(p->b))
        return joined;
    int axis = track->newest.axes[0];
    Span older = {.pulse = track->newest.at[0].pulse, .count = frames, .grows = grows};
    Fact fact = track->current->fact;
    fact.shape.at[axis] = span_frames(p, &older);
    Value *slot = new_slot(p, &fact, fill);
    joined = build_concat(p->b, axis, VALUE_LIST(slot, track->current));
    builder_set_slot(p->b, slot, grows ? joined : build_slice(p->b, joined, axis, DIM(older.pulse), DIM(frames), 1));
    return remember(p, &p->histories, &key, sizeof key, joined);
}

static Value *kept_window(Pulser *p, const Value *value, const Span *span, Value *fill) {
    const Spans *newest = &track_of(p, value)->newest;
    if (span->stationary || span_is_merged(span) || span->pulse != newest->at[0].pulse)
        return builder_fail(p->b, FR_UNSUPPORTED, "the model cannot stream: node '%s' needs the whole of %s",
                            p->b->name, fact_label(&value->fact).chars);
    int64_t back = newest->at[0].start - span->start, older = max_i64(back, 0);
    return build_slice(p->b, with_history(p, value, older, span->grows, fill), newest->axes[0], DIM(older - back),
                       span_frames(p, span), 1);
}

Shape window_shape(Pulser *p, const Value *value, const Spans *spans) {
    Shape shape = value->fact.shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        const Span *span = span_along(spans, axis);
        shape.at[axis] =
            span ? dim_mul(dim_mul(span->outer, span->inner), span_frames(p, span)) : rewrite_dim(p->r, shape.at[axis]);
    }
    return shape;
}

static bool is_stationary(const Spans *spans) {
    return spans->count == 1 && spans->at[0].stationary;
}

/* Where the stream's data meets a value that depends on positions or the length. */
static void check_meeting(const Cut *cut, const Value *operand, const Spans *needed) {
    Pulser *p = cut->p;
    const Track *track = track_of(p, operand);
    if (!track_of(p, cut->result)->is_streamed || is_stationary(needed))
        return;
    if (track->is_late)
        refuse(p, cut->node, "needs the length of the whole sequence");
    if (p->can_restart && needed->count && !track->is_streamed)
        p->can_restart = !track->is_given && is_same_in_every_run(p, operand, needed);
}

static bool reach_or_refuse(const Cut *cut, int input, Spans *needed) {
    if (!cut_reach(cut, input, needed))
        refuse(cut->p, cut->node, "needs an unbounded future or the whole sequence");
    else
        check_meeting(cut, cut->node->inputs[input], needed);
    return !builder_failed(cut->p->b);
}

Value *cut_input(const Cut *cut, int input) {
    Spans needed;
    const Value *operand = input < cut->node->input_count ? cut->node->inputs[input] : NULL;
    return operand && reach_or_refuse(cut, input, &needed) ? window_of(cut->p, operand, &needed) : NULL;
}

Value *cut_filled(const Cut *cut, int input, Value *fill, bool front, bool back) {
    Pulser *p = cut->p;
    const Value *operand = cut->node->inputs[input];
    const Track *track = track_of(p, operand);
    int axis = cut_input_axis(cut, input);
    Spans needed;
    if (!reach_or_refuse(cut, input, &needed))
        return NULL;
    /* Without a delay, the only frames before the start are those that its slot begins with. */
    if (front && !back && track->is_kept && track->newest.at[0].start == 0 && !p->warm_up && fill->constant)
        return kept_window(p, operand, &needed.at[0], fill);
    return filled_outside(p, window_of(p, operand, &needed), axis, span_along(&needed, axis),
                          value_extent(operand, axis), fill, front, back);
}

static Value **cut_inputs(const Cut *cut, int first) {
    Value **inputs = builder_allocate(cut->p->b, (size_t)cut->node->input_count, sizeof(Value *));
    for (int i = first; inputs && i < cut->node->input_count; i++)
        inputs[i] = cut_input(cut, i);
    return builder_failed(cut->p->b) ? NULL : inputs;
}

Value *cut_build(const Cut *cut, const void *attrs, Value *first) {
    Value **inputs = cut_inputs(cut, 1);
    if (!inputs)
        return NULL;
    inputs[0] = first;
    return builder_op(cut->p->b, cut->node->op, attrs, cut->node->input_count, inputs);
}

/* A frame outside the stream must not hold an index that is out of range. */
static Value *sound_indices(const Cut *cut, int input, Value *indices) {
    const Value *operand = cut->node->inputs[input];
    Spans needed;
    cut_reach(cut, input, &needed);
    bool can_restart = cut->p->can_restart;
    for (int i = 0; i < needed.count && indices; i++)
        if (!needed.at[i].stationary && !span_is_merged(&needed.at[i]))
            indices =
                filled_outside(cut->p, indices, needed.axes[i], &needed.at[i], value_extent(operand, needed.axes[i]),
                               build_like(cut->p->b, indices, 0), true, true);
    cut->p->can_restart = can_restart; /* a row's earlier stream had sound indices too */
    return indices;
}

static Value *build_straight(const Cut *cut) {
    Pulser *p = cut->p;
    const Node *node = cut->node;
    Value **inputs = cut_inputs(cut, 0);
    if (!inputs)
        return NULL;
    if (node->op == &op_reshape || node->op == &op_broadcast)
        return BUILD(p->b, node->op, &(ShapeAttrs){window_shape(p, cut->result, cut->wanted)}, inputs[0]);
    if (node->op == &op_gather || node->op == &op_gather_elements || node->op == &op_block_gather) {
        int indices = node->op != &op_block_gather;
        inputs[indices] = sound_indices(cut, indices, inputs[indices]);
    }
    Value *const *results = copy_node(p, node, inputs);
    return results ? results[cut->result->index] : NULL;
}

/* Relative positions are read from a table that is worked out for one length. */
static bool is_relative_table(const Cut *cut) {
    if (!is_stationary(cut->wanted))
        return false;
    bool is_table = rule_for(cut);
    for (int i = 0; i < cut->node->input_count; i++) {
        const Track *track = cut->node->inputs[i] ? track_of(cut->p, cut->node->inputs[i]) : NULL;
        is_table |= track && track->is_late && !track->newest.count;
    }
    return is_table;
}

Value *window_computed(Pulser *p, const Value *value, const Spans *spans) {
    Cut cut = cut_of(p, value, spans);
    const Rule *rule = rule_for(&cut);
    if (p->depth == MAX_WINDOW_DEPTH)
        return refuse(p, cut.node, "is too deep inside a mask or an attention");
    const char *name = p->b->name;
    p->b->name = cut.node->name;
    p->depth++;
    Value *window = is_relative_table(&cut) ? probe_relative_table(p, value, &spans->at[0], spans->axes[0])
                    : !rule                 ? build_straight(&cut)
                    : rule->build           ? rule->build(&cut)
                                            : NULL;
    p->depth--;
    p->b->name = name;
    return window ? window : refuse(p, cut.node, "needs an unbounded future or the whole sequence");
}

Value *window_of(Pulser *p, const Value *value, const Spans *spans) {
    if (builder_failed(p->b))
        return NULL;
    if (!spans->count)
        return rewrite_get(p->r, value);
    if (track_of(p, value)->is_kept)
        return kept_window(p, value, &spans->at[0], NULL);
    WindowKey key = {value->id, *spans};
    Value *known = map_get(&p->windows, &key, sizeof key);
    return known ? known : remember(p, &p->windows, &key, sizeof key, window_computed(p, value, spans));
}
