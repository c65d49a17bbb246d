/* Follows time through the graph: each value's time axes, their pulses and their delays. */
#include "streaming/pulse/pulser.h"

enum { MAX_DELAY = 1 << 28, MAX_PULSE = 1 << 24, MAX_WARM_UP = 1 << 20 };

typedef struct Mention {
    const Timeline *timeline;
    bool found;
} Mention;

static void note_time(void *context, Dim dim) {
    Mention *mention = context;
    mention->found |= is_timed(mention->timeline, dim);
}

bool attributes_mention_time(const Pulser *p, const Node *node) {
    Mention mention = {&p->timeline, false};
    node_visit_dims(node, note_time, &mention);
    return mention.found;
}

static Spans time_axes(Pulser *p, const Value *value) {
    Spans spans = {0};
    for (int axis = 0; axis < value_rank(value); axis++) {
        Dim extent = value_extent(value, axis);
        if (!is_timed(&p->timeline, extent))
            continue;
        int64_t pulse = timeline_slope(&p->timeline, extent);
        if (spans.count == MAX_TIME_AXES || pulse < 1 || pulse > MAX_PULSE) {
            if (value->producer)
                refuse(p, value->producer, pulse < 1 ? "takes a set part of the sequence" : "needs the whole sequence");
            builder_fail(p->b, FR_UNSUPPORTED, "the model cannot stream: input '%s' is %s", value->name,
                         fact_label(&value->fact).chars);
            break;
        }
        spans.axes[spans.count] = axis;
        spans.at[spans.count++] = (Span){.pulse = pulse, .count = pulse, .outer = DIM(1), .inner = DIM(1)};
    }
    return spans;
}

/* An axis that a reshape merged with others stays so in what follows. The stream's own data has the last word. */
static void inherit_merging(const Pulser *p, const Value *result, int axis, Span *span) {
    const Node *node = result->producer;
    bool is_settled = false;
    for (int i = 0; i < node->input_count && !is_settled; i++) {
        const Track *track = node->inputs[i] ? track_of(p, node->inputs[i]) : NULL;
        const Span *from = track ? span_along(&track->newest, straight_axis(node, result, i, axis)) : NULL;
        if (from)
            *span = *from;
        else if (track && node->op == &op_reshape && track->newest.count == 1)
            span_reshaped(&track->newest.at[0], &node->inputs[0]->fact.shape, track->newest.axes[0],
                          &result->fact.shape, axis, span);
        is_settled = from && track->is_streamed;
    }
    span->count = span->pulse;
}

static bool has_arrived(const Track *track, const Spans *needed) {
    for (int i = 0; i < needed->count; i++) {
        const Span *newest = &track->newest.at[i], *span = &needed->at[i];
        if (span->stationary)
            continue;
        if (span->pulse == newest->pulse ? span_end(span) > span_end(newest) : track->is_streamed)
            return false;
    }
    return true;
}

/* Any other time axis is held far back, so that it asks for nothing new. */
static bool can_compute(Pulser *p, const Value *result, int index, int64_t delay) {
    Spans wanted = track_of(p, result)->newest, needed;
    for (int i = 0; i < wanted.count; i++)
        wanted.at[i].start = i == index ? -delay : -(int64_t)MAX_DELAY;
    Cut cut = cut_of(p, result, &wanted);
    for (int i = 0; i < cut.node->input_count; i++)
        if (cut.node->inputs[i] &&
            !(cut_reach(&cut, i, &needed) && has_arrived(track_of(p, cut.node->inputs[i]), &needed)))
            return false;
    return true;
}

/* A frame that exists only if the stream goes on must wait until it does. */
static int64_t least_delay(const Pulser *p, const Value *value, int axis, const Span *span) {
    const Timeline *timeline = &p->timeline;
    int64_t merged = max_i64(1, timeline_at(timeline, dim_mul(span->outer, span->inner), 0));
    return timeline->horizon * span->pulse -
           timeline_at(timeline, value_extent(value, axis), timeline->horizon) / merged;
}

static bool find_delay(Pulser *p, const Value *result, int index) {
    Spans *newest = &track_of(p, result)->newest;
    int64_t low = least_delay(p, result, newest->axes[index], &newest->at[index]), high = low;
    newest->at[index].start = -low;
    if (low < -MAX_DELAY || low > MAX_DELAY)
        return false;
    for (int64_t gap = 1; !can_compute(p, result, index, high); gap *= 2) {
        if (gap > MAX_DELAY / 2 || builder_failed(p->b))
            return false;
        low = high + 1;
        high += gap;
    }
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (can_compute(p, result, index, middle))
            high = middle;
        else
            low = middle + 1;
    }
    newest->at[index].start = -high;
    return true;
}

/* A mirrored border begins with frames from further on, which the first windows that hold it must wait for. */
static int64_t first_run_of_border(const Cut *cut) {
    const PadAttrs *attrs = cut->node->attrs;
    const Span *from = cut->span ? span_along(&track_of(cut->p, cut->node->inputs[0])->newest, cut->axis) : NULL;
    if (!from || attrs->mode == PAD_CONSTANT)
        return ANY_RUN;
    int64_t before = timeline_at(&cut->p->timeline, attrs->before.at[cut->axis], cut->p->timeline.horizon);
    return divide_down((attrs->mode == PAD_EDGE ? 0 : before - (attrs->mode == PAD_SYMMETRIC)) - from->start,
                       from->pulse);
}

/* Padding is cheaper applied to each reader's window than computed ahead of the stream. */
static void decide_keeping(Pulser *p, const Value *result) {
    const Node *node = result->producer;
    Track *track = track_of(p, result);
    Span *span = &track->newest.at[0];
    Cut cut = cut_of(p, result, &track->newest);
    if (node->op == &op_pad)
        track->first_run = max_i64(track->first_run, first_run_of_border(&cut));
    bool only_moves = node_is_view(node) || node->op == &op_pad || node->op == &op_concat;
    track->is_kept = track->is_streamed && track->newest.count == 1 && !span_is_merged(span) &&
                     !(only_moves && (span->start > 0 || track->first_run != ANY_RUN));
    if (!track->is_kept)
        return;
    if (track->first_run != ANY_RUN)
        span->start = min_i64(span->start, -track->first_run * span->pulse);
    track->first_run = ANY_RUN;
    p->warm_up = max_i64(p->warm_up, divide_up(span->start, span->pulse));
    if (p->warm_up > MAX_WARM_UP)
        refuse(p, node, "has too much padding before the sequence");
}

/* Comparing positions with the length gives the same early on, whatever the length turns out to be. */
static void settle_comparison(Pulser *p, const Value *result) {
    Track *track = track_of(p, result);
    int64_t delay;
    if (!track->is_late || track->is_given || track->newest.count != 1 || value_type(result) != FR_BOOL ||
        !probe_settled_delay(p, result, &delay))
        return;
    track->is_late = false;
    p->compares_length = true;
    track->newest.at[0].start = min_i64(track->newest.at[0].start, -delay);
}

static void follow_timed(Pulser *p, const Value *result) {
    Track *track = track_of(p, result);
    for (int i = 0; i < track->newest.count; i++)
        inherit_merging(p, result, track->newest.axes[i], &track->newest.at[i]);
    /* What does not depend on data may never be asked for a moving window, so it is refused only then. */
    for (int i = 0; i < track->newest.count; i++)
        if (!find_delay(p, result, i) && track->is_streamed)
            refuse(p, result->producer, "needs an unbounded future or the whole sequence");
    settle_comparison(p, result);
    decide_keeping(p, result);
}

static bool is_last_state(const Node *node, const Value *result) {
    return node->op == &op_recurrent && result->index > 0;
}

static void follow_node(Pulser *p, const Node *node) {
    Track joined = {.first_run = ANY_RUN, .is_given = node->op->flags & OP_IMPURE};
    bool reads_time = false;
    for (int i = 0; i < node->input_count; i++) {
        const Track *track = node->inputs[i] ? track_of(p, node->inputs[i]) : &joined;
        reads_time |= track->newest.count > 0;
        joined.first_run = max_i64(joined.first_run, track->first_run);
        joined.is_streamed |= track->is_streamed;
        joined.is_given |= track->is_given;
        joined.is_late |= track->is_late;
    }
    for (int i = 0; i < node->output_count && !builder_failed(p->b); i++) {
        const Value *result = node->outputs[i];
        Track *track = track_of(p, result);
        *track = joined;
        track->newest = time_axes(p, result);
        /* A late table may still serve relative positions, so the data's reading of it is judged by its window. */
        track->is_late &= !(track->newest.count && track->is_streamed);
        if (track->newest.count)
            follow_timed(p, result);
        else if (reads_time && result->uses && !is_last_state(node, result))
            refuse(p, node, "needs the whole sequence");
        else
            track->is_late |= reads_time || attributes_mention_time(p, node);
    }
}

void find_tracks(Pulser *p) {
    for (int i = 0; i < p->graph->values.count; i++)
        p->tracks[i].first_run = ANY_RUN;
    for (int i = 0; i < p->graph->inputs.count; i++) {
        const Value *input = p->graph->inputs.at[i];
        Track *track = track_of(p, input);
        track->newest = time_axes(p, input);
        track->is_given = true;
        track->is_streamed = track->is_kept = track->newest.count > 0;
        if (track->newest.count > 1)
            builder_fail(p->b, FR_UNSUPPORTED, "the model cannot stream: input '%s' has two time axes", input->name);
    }
    for (int i = 0; i < p->graph->nodes.count && !builder_failed(p->b); i++)
        follow_node(p, p->graph->nodes.at[i]);
}
