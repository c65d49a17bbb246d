/* Ops that carry a state along time: running sums, recurrent layers and scans. */
#include "streaming/pulse/pulser.h"

enum { MAX_CARRIED = 32 };

/* Steps through `count` frames of a run from `first`: updates `states`, and gives the results that have a time axis. */
typedef void (*Stepper)(const Cut *cut, int64_t first, int64_t count, Value **states, Value **results);

/* Time is the first axis of these inputs and of the result. */
static bool reach_leading(const Cut *cut, bool is_scanned, int axis, Span *needed) {
    if (!is_scanned || axis != 0 || cut->axis != 0 || cut->wanted->count != 1)
        return false;
    *needed = *cut->span;
    return true;
}

static Value *frames_of(const Cut *cut, int input, int64_t first, int64_t count) {
    return build_slice(cut->p->b, cut_input(cut, input), 0, DIM(first), DIM(count), 1);
}

/* A delay puts the stream's first frame inside a run. So the run is split there, and in that one run the second part
 * begins from the initial states. */
static void carry_states(const Cut *cut, Stepper step, int state_count, Value *const *initial, int result_count,
                         Value **states, Value **results) {
    Pulser *p = cut->p;
    Builder *b = p->b;
    int64_t pulse = cut->span->pulse, split = -cut->span->start - divide_down(-cut->span->start, pulse) * pulse;
    Value *slots[MAX_CARRIED], *earlier[MAX_CARRIED] = {0};
    for (int i = 0; i < state_count && !builder_failed(b); i++)
        states[i] = slots[i] = new_slot(p, &initial[i]->fact, NULL);
    if (split && !builder_failed(b))
        step(cut, 0, split, states, earlier);
    Span at_split = span_moved(cut->span, pulse, cut->span->start + split, 1);
    Value *position = build_squeeze(b, shared_positions(p, &at_split, 0, 1), 0);
    for (int i = 0; i < state_count && !builder_failed(b); i++) {
        Value *begins = build_binary(b, MAP_EQUAL, position, row_origins(p, &initial[i]->fact.shape, pulse));
        states[i] = build_select(b, begins, initial[i], states[i]);
    }
    if (!builder_failed(b))
        step(cut, split, pulse - split, states, results);
    for (int i = 0; i < state_count && !builder_failed(b); i++)
        builder_set_slot(b, slots[i], states[i]);
    for (int i = 0; split && i < result_count; i++)
        results[i] = build_concat(b, 0, VALUE_LIST(earlier[i], results[i]));
}

static bool reach_recurrent(const Cut *cut, int input, int axis, Span *needed) {
    return !ATTRS(cut->node, RecurrentAttrs)->reverse && reach_leading(cut, input == RECURRENT_X, axis, needed);
}

/* How many of these frames each row has. Past the end a state must stand still if anything reads the last one. */
static Value *steps_left(const Cut *cut, int64_t first, int64_t count, Dim rows) {
    Pulser *p = cut->p;
    Builder *b = p->b;
    Value *given = cut_input(cut, RECURRENT_LENGTHS), *end = NULL;
    bool is_read = false;
    for (int i = 1; i < cut->node->output_count; i++)
        is_read |= cut->node->outputs[i]->uses > 0;
    if (given)
        end = build_add(b, build_cast(b, given, FR_I64), row_origins(p, &given->fact.shape, cut->span->pulse));
    else if (is_read)
        end = stream_length(p, value_extent(cut->result, 0));
    else
        return NULL;
    Span span = span_moved(cut->span, cut->span->pulse, cut->span->start + first, 1);
    Value *left = build_sub(b, end, shared_positions(p, &span, 0, 1));
    left = build_clamp(b, left, build_integer(b, FR_I64, 0), build_integer(b, FR_I64, count));
    return build_broadcast(b, build_cast(b, left, FR_I32), &(Shape){1, {rows}});
}

static void step_recurrent(const Cut *cut, int64_t first, int64_t count, Value **states, Value **results) {
    int state_count = cut->node->output_count - 1;
    Value *inputs[RECURRENT_INPUTS] = {
        [RECURRENT_X] = frames_of(cut, RECURRENT_X, first, count),
        [RECURRENT_WEIGHTS] = cut_input(cut, RECURRENT_WEIGHTS),
        [RECURRENT_HIDDEN] = states[0],
        [RECURRENT_CELL] = state_count > 1 ? states[1] : NULL,
        [RECURRENT_GATE_BIAS] = cut_input(cut, RECURRENT_GATE_BIAS),
        [RECURRENT_LENGTHS] = steps_left(cut, first, count, value_extent(states[0], 0)),
    };
    Value *const *outputs = builder_node(cut->p->b, &op_recurrent, cut->node->attrs, RECURRENT_INPUTS, inputs);
    for (int i = 0; outputs && i < state_count; i++)
        states[i] = outputs[1 + i];
    results[0] = outputs ? outputs[0] : NULL;
}

static void carry_recurrent(const Cut *cut) {
    Pulser *p = cut->p;
    int state_count = cut->node->output_count - 1;
    Value *initial[] = {cut_input(cut, RECURRENT_HIDDEN), cut_input(cut, RECURRENT_CELL)}, *states[2] = {0};
    carry_states(cut, step_recurrent, state_count, initial, 1, states, &track_of(p, cut->result)->current);
    for (int i = 0; i < state_count && i < COUNT_OF(states); i++)
        rewrite_set(p->r, cut->node->outputs[1 + i], states[i]);
    const Timeline *timeline = &p->timeline;
    int64_t beyond =
        timeline_at(timeline, value_extent(cut->result, 0), timeline->horizon) - timeline->horizon * cut->span->pulse;
    p->tail = max_i64(p->tail, divide_up(beyond - cut->span->start, cut->span->pulse));
}

static bool body_mentions_time(const Pulser *p, const Graph *body) {
    for (int i = 0; i < body->values.count; i++)
        if (is_timed(&p->timeline, shape_count(&body->values.at[i]->fact.shape)))
            return true;
    for (int i = 0; i < body->nodes.count; i++)
        if (attributes_mention_time(p, body->nodes.at[i]))
            return true;
    return false;
}

static bool reach_scan(const Cut *cut, int input, int axis, Span *needed) {
    const ScanAttrs *attrs = cut->node->attrs;
    return cut->node->output_count <= MAX_CARRIED &&
           reach_leading(cut, input >= attrs->carried && input < attrs->carried + attrs->scanned, axis, needed);
}

static void step_scan(const Cut *cut, int64_t first, int64_t count, Value **states, Value **results) {
    const Node *node = cut->node;
    const ScanAttrs *attrs = node->attrs;
    Value **inputs = builder_allocate(cut->p->b, (size_t)node->input_count, sizeof(Value *));
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = i < attrs->carried                    ? states[i]
                    : i < attrs->carried + attrs->scanned ? frames_of(cut, i, first, count)
                                                          : cut_input(cut, i);
    Value *const *outputs = inputs ? builder_node(cut->p->b, &op_scan, attrs, node->input_count, inputs) : NULL;
    for (int i = 0; outputs && i < node->output_count; i++)
        *(i < attrs->carried ? &states[i] : &results[i - attrs->carried]) = outputs[i];
}

static void carry_scan(const Cut *cut) {
    int carried = (int)ATTRS(cut->node, ScanAttrs)->carried, stacked = cut->node->output_count - carried;
    if (body_mentions_time(cut->p, ATTRS(cut->node, ScanAttrs)->body)) {
        refuse(cut->p, cut->node, "needs the length of the whole sequence");
        return;
    }
    Value *initial[MAX_CARRIED], *states[MAX_CARRIED], *results[MAX_CARRIED] = {0};
    for (int i = 0; i < carried; i++)
        initial[i] = cut_input(cut, i);
    carry_states(cut, step_scan, carried, initial, stacked, states, results);
    for (int i = 0; i < stacked; i++)
        track_of(cut->p, cut->node->outputs[carried + i])->current = results[i];
}

static bool reach_cumulate(const Cut *cut, int input, int axis, Span *needed) {
    (void)input;
    if (ATTRS(cut->node, CumulateAttrs)->reverse || axis != cut->axis || cut->wanted->count != 1)
        return false;
    *needed = *cut->span;
    return true;
}

static void carry_cumulate(const Cut *cut) {
    Builder *b = cut->p->b;
    const CumulateAttrs *attrs = cut->node->attrs;
    bool sums = attrs->function == REDUCE_SUM;
    MapFunction join = sums ? MAP_ADD : MAP_MUL;
    Value *neutral = build_like(b, cut->result, !sums), *x = cut_filled(cut, 0, neutral, true, false);
    Value *total = build_reduce_axis(b, attrs->function, x, cut->axis);
    Value *before = total ? new_slot(cut->p, &total->fact, neutral) : NULL;
    builder_set_slot(b, before, build_binary(b, join, before, total));
    track_of(cut->p, cut->result)->current = build_binary(b, join, cut_build(cut, attrs, x), before);
}

const Rule carried_rules[] = {
    {&op_recurrent, reach_recurrent, NULL, carry_recurrent},
    {&op_scan, reach_scan, NULL, carry_scan},
    {&op_cumulate, reach_cumulate, NULL, carry_cumulate},
    {0},
};
