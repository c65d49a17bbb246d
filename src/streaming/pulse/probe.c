/* Learns what a table of positions, or a comparison with the length, holds by computing it for a short stream. */
#include "graph/inline.h"
#include "streaming/pulse/pulser.h"

enum { PROBED_FRAMES = 1024, FEWEST_PROBED_STEPS = 3 };

typedef struct Probe {
    const Pulser *p;
    const Value *value;
    int64_t steps;
    Tensor *whole;
} Probe;

static void mark_sources(const Graph *graph, const Value *value, bool *needed) {
    if (value->producer)
        needed[value->producer->id] = true;
    for (int n = graph->nodes.count - 1; n >= 0; n--)
        for (int i = 0; needed[n] && i < graph->nodes.at[n]->input_count; i++)
            if (graph->nodes.at[n]->inputs[i] && graph->nodes.at[n]->inputs[i]->producer)
                needed[graph->nodes.at[n]->inputs[i]->producer->id] = true;
}

static void compute(Rewrite *r, void *argument) {
    const Probe *probe = argument;
    const Timeline *timeline = &probe->p->timeline;
    for (int symbol = 0; symbol < timeline->symbol_count; symbol++)
        rewrite_substitute(r, symbol, DIM(symbol == timeline->symbol ? probe->steps * timeline->step : 1));
    bool *needed = builder_allocate(r->b, (size_t)r->old->nodes.count, sizeof(bool));
    if (needed)
        mark_sources(r->old, probe->value, needed);
    for (int n = 0; n < r->old->nodes.count && !builder_failed(r->b); n++)
        if (needed[n])
            copy_over_same_inputs(r, r->old->nodes.at[n]);
    const Tensor *whole = builder_constant(r->b, rewrite_get(r, probe->value));
    if (whole)
        *probe->whole = tensor_retain(whole);
}

static bool probe(Pulser *p, const Value *value, int64_t steps, Tensor *whole) {
    *whole = (Tensor){0};
    if (track_of(p, value)->is_given || builder_failed(p->b))
        return false;
    Builder b;
    fr_error error;
    builder_begin(&b, p->graph->symbols, &error);
    builder_inherit_allowance(&b, p->graph);
    rewrite_for_inlining(&b, p->graph, compute, &(Probe){p, value, steps, whole});
    graph_release(builder_finish(&b));
    if (error.status == FR_OUT_OF_MEMORY)
        *p->b->error = error;
    return whole->type != FR_NO_TYPE;
}

static int64_t probe_steps(const Pulser *p, const Value *value, int64_t frames) {
    const Timeline *timeline = &p->timeline;
    const Spans *spans = &track_of(p, value)->newest;
    int64_t steps = timeline->horizon - 1;
    for (int i = 0; i < spans->count; i++) {
        int64_t spare = timeline_at(timeline, value_extent(value, spans->axes[i]), timeline->horizon) - frames;
        steps = min_i64(steps, timeline->horizon - spare / spans->at[i].pulse);
    }
    return max_i64(steps, FEWEST_PROBED_STEPS);
}

/* The same value of a stream, and of one that is a step longer. */
static bool probe_twice(Pulser *p, const Value *value, int64_t steps, Tensor *both) {
    both[1] = (Tensor){0};
    return probe(p, value, steps, &both[0]) && probe(p, value, steps + 1, &both[1]);
}

static void release_both(Tensor *both) {
    tensor_release(&both[0]);
    tensor_release(&both[1]);
}

static Tensor part_of(const Tensor *tensor, int axis, int64_t start, int64_t count) {
    Tensor part = *tensor;
    fr_error ignored;
    return tensor_slice(&part, axis, start, count, 1, &ignored) == FR_OK ? part : (Tensor){0};
}

static bool parts_equal(const Tensor *a, const Tensor *b, int axis, int64_t a_start, int64_t b_start, int64_t count) {
    Tensor first = part_of(a, axis, a_start, count), second = part_of(b, axis, b_start, count);
    return first.type && tensor_equal(&first, &second);
}

static bool delay_after(Pulser *p, const Value *value, int64_t steps, int64_t *delay) {
    const Spans *spans = &track_of(p, value)->newest;
    int axis = spans->axes[0];
    int64_t same = 0;
    Tensor both[2];
    bool known = probe_twice(p, value, steps, both);
    while (known && same < both[0].shape[axis] && parts_equal(&both[0], &both[1], axis, same, same, 1))
        same++;
    known = known && same > both[0].shape[axis] / 2;
    *delay = steps * spans->at[0].pulse - same;
    release_both(both);
    return known;
}

/* The unsettled end must not grow with the stream, as it does for a share of the length. */
bool probe_settled_delay(Pulser *p, const Value *value, int64_t *delay) {
    int64_t steps = probe_steps(p, value, PROBED_FRAMES), earlier = 0;
    return delay_after(p, value, steps, delay) && delay_after(p, value, steps - steps / 4, &earlier) &&
           earlier >= *delay;
}

bool probe_is_shift_invariant(Pulser *p, const Value *value) {
    const Spans *spans = &track_of(p, value)->newest;
    Tensor both[2];
    bool same = probe_twice(p, value, probe_steps(p, value, PROBED_FRAMES), both);
    Tensor shifted = both[1];
    for (int i = 0; same && i < spans->count; i++)
        shifted = part_of(&shifted, spans->axes[i], spans->at[i].pulse, both[0].shape[spans->axes[i]]);
    same = same && shifted.type && tensor_equal(&both[0], &shifted);
    release_both(both);
    return same;
}

/* Columns that the probed table lacks lie outside every band, or past the stream's limit. */
static Value *relative_columns(Pulser *p, const Tensor *table, int axis, int64_t origin, const Span *span) {
    Builder *b = p->b;
    Dim frames = span_frames(p, span), first = dim_sub(DIM(origin + span_end(span)), frames);
    if (span->grows)
        limit_stream(p, (origin + span->start) / span->pulse - p->warm_up);
    else if (first.value < 0 || origin + span_end(span) > table->shape[axis])
        return NULL;
    Value *columns = build_add(b, build_iota(b, FR_I64, &(Shape){1, {frames}}, 0), build_dim(b, FR_I64, first));
    columns = build_clamp(b, columns, build_integer(b, FR_I64, 0), build_integer(b, FR_I64, table->shape[axis] - 1));
    return build_gather(b, builder_tensor(b, table), columns, axis);
}

Value *probe_relative_table(Pulser *p, const Value *value, const Span *span, int axis) {
    const Timeline *timeline = &p->timeline;
    int64_t frames = max_i64(PROBED_FRAMES, 4 * max_i64(-span->start, span_end(span)));
    int64_t steps = probe_steps(p, value, frames), origin = timeline_at(timeline, span->origin, steps);
    Tensor both[2];
    Value *columns = NULL;
    if (probe_twice(p, value, steps, both) &&
        parts_equal(&both[0], &both[1], axis, 0, timeline_at(timeline, span->origin, steps + 1) - origin,
                    both[0].shape[axis]))
        columns = relative_columns(p, &both[0], axis, origin, span);
    release_both(both);
    Shape shape = window_shape(p, value, &(Spans){1, {axis}, {*span}});
    return columns ? build_broadcast(p->b, columns, &shape) : NULL;
}
