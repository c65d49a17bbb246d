/* Where a window lies in the stream, computed on the device from a few small slots. */
#include "streaming/pulse/pulser.h"

#define ENDLESS_STEPS (INT64_C(1) << 36)

Value *new_slot(Pulser *p, const Fact *fact, Value *initial) {
    if (builder_failed(p->b))
        return NULL;
    int row_axes = 0;
    for (int axis = 0; axis < fact->shape.rank; axis++)
        row_axes += dim_same(fact->shape.at[axis], p->rows);
    p->can_restart &= row_axes == 1;
    return builder_slot(p->b, label_printf("pulse.%d", p->b->graph->slots.count).chars, fact, initial);
}

Dim runs_kept(Pulser *p) {
    if (dim_is_constant(p->clock.runs_kept))
        p->clock.runs_kept = builder_fresh(p->b);
    return p->clock.runs_kept;
}

static Dim earlier_frames(Pulser *p, const Span *span) {
    return span->grows ? dim_mul(runs_kept(p), DIM(span->pulse)) : DIM(0);
}

Dim span_frames(Pulser *p, const Span *span) {
    return dim_add(DIM(span->count), earlier_frames(p, span));
}

/* The end is the extent of an empty slot, so that lengths are worked out once, at bind, by the model's own formulas. */
Dim stream_end(Pulser *p, int64_t steps_if_unknown) {
    Clock *clock = &p->clock;
    if (dim_is_constant(clock->end)) {
        clock->end = builder_fresh(p->b);
        builder_slot(p->b, PULSE_END_SLOT, &(Fact){FR_U8, {2, {clock->end, DIM(0)}}, NULL}, NULL);
    }
    return dim_select(dim_equal(clock->end, DIM(0)), DIM(steps_if_unknown * p->timeline.step),
                      dim_sub(clock->end, DIM(1)));
}

Value *stream_length(Pulser *p, Dim length) {
    return build_dim(p->b, FR_I64, dim_substitute(length, p->timeline.symbol, stream_end(p, ENDLESS_STEPS)));
}

Value *shared_positions(Pulser *p, const Span *span, int axis, int rank) {
    Builder *b = p->b;
    if (!p->clock.run)
        p->clock.run = builder_slot(b, "pulse.run", &(Fact){.type = FR_I64}, build_integer(b, FR_I64, -p->warm_up));
    Value *offsets = build_add(b, build_iota(b, FR_I64, &(Shape){1, {span_frames(p, span)}}, 0),
                               build_dim(b, FR_I64, dim_sub(DIM(span->start), earlier_frames(p, span))));
    Value *first = build_mul(b, p->clock.run, build_integer(b, FR_I64, span->pulse));
    return build_add(b, build_along(b, offsets, axis, rank), first);
}

Value *row_origins(Pulser *p, const Shape *shape, int64_t pulse) {
    Builder *b = p->b;
    for (int axis = 0; p->can_restart && axis < shape->rank; axis++) {
        if (!dim_same(shape->at[axis], p->rows))
            continue;
        if (!p->clock.begin)
            p->clock.begin = builder_slot(b, PULSE_BEGIN_SLOT, &(Fact){FR_I64, {1, {p->rows}}, NULL}, NULL);
        return build_mul(b, build_along(b, p->clock.begin, axis, shape->rank), build_integer(b, FR_I64, pulse));
    }
    p->can_restart = false;
    return build_integer(b, FR_I64, 0);
}

Value *filled_outside(Pulser *p, Value *window, int axis, const Span *span, Dim length, Value *fill, bool front,
                      bool back) {
    Builder *b = p->b;
    if (builder_failed(b) || (!front && !back))
        return window;
    Value *positions = shared_positions(p, span, axis, value_rank(window));
    Value *begun =
        front ? build_binary(b, MAP_GREATER_EQUAL, positions, row_origins(p, &window->fact.shape, span->pulse)) : NULL;
    Value *unended = back ? build_binary(b, MAP_LESS, positions, stream_length(p, length)) : NULL;
    return build_select(b,
                        front && back ? build_binary(b, MAP_AND, begun, unended)
                        : front       ? begun
                                      : unended,
                        window, fill);
}

void clock_advance(Pulser *p) {
    if (p->clock.run)
        builder_set_slot(p->b, p->clock.run, build_add(p->b, p->clock.run, build_integer(p->b, FR_I64, 1)));
}
