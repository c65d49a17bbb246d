/* The inside of the pulse pass.
 *
 * A value with a time axis is never whole in the pulsed graph. Each reader asks for a *window* of it: some frames that
 * move on by the value's pulse in each run. An op's rule says which windows of its inputs a window of its result
 * reaches for, and builds it from them. Delays follow from that reach: a value's delay is the least at which all that
 * it reaches for has arrived.
 *
 * Frames before the stream's start and past its end hold anything, so a rule that reads them fills them first. */
#pragma once

#include "base/arithmetic.h"
#include "graph/rewrite.h"
#include "ops/build.h"
#include "streaming/pulse/pulse.h"
#include "streaming/pulse/timeline.h"

enum { NO_AXIS = -1, MAX_TIME_AXES = 2 };

/* In run n, the frames from `n * pulse + start`. It has no padding, since spans are hashed. */
typedef struct Span {
    int64_t pulse, start, count;
    Dim outer, inner; /* where a reshape has merged time with other axes, the axis is [outer, frames, inner] */
    Dim origin;
    int32_t grows;      /* it also holds all the frames before those */
    int32_t stationary; /* it does not move, and `start` counts from `origin`: relative positions */
} Span;

typedef struct Spans {
    int64_t count;
    int32_t axes[MAX_TIME_AXES];
    Span at[MAX_TIME_AXES];
} Spans;

#define ANY_RUN INT32_MIN

typedef struct Track {
    Spans newest;      /* the frames that each run adds: `start` is minus the delay */
    int64_t first_run; /* in which its first frames can be had, where that is later than the delay says; or ANY_RUN */
    bool is_streamed;  /* it depends on the stream's data, and not on positions alone */
    bool is_given;     /* it depends on an input */
    bool is_late;      /* it is right only once the stream's end is known */
    bool is_kept;      /* its newest frames are computed once, and older ones come from a slot */
    Value *current;    /* those frames */
} Track;

typedef struct Clock {
    Value *run, *begin;
    Dim runs_kept, end; /* symbols of slots; 0 until they are needed */
} Clock;

typedef struct Pulser {
    const Graph *graph;
    Timeline timeline;
    const char *symbol_name;
    int64_t frames; /* of the first input that has a time axis, in each run */
    Dim rows;       /* the batch's symbol, or 0 */
    Track *tracks;
    Builder *b;
    Rewrite *r; /* while the pulsed graph is built */
    Clock clock;
    int64_t warm_up, tail; /* runs before the first frames, and after the last until every state is final */
    int64_t most_steps;    /* in a stream */
    bool can_restart, compares_length;
    int depth; /* of windows being built */
    Map windows, histories, bands, invariants;
    Pool pool;
} Pulser;

/* One window of one result of a node, being reached for or built. */
typedef struct Cut {
    Pulser *p;
    const Node *node;
    const Value *result;
    const Spans *wanted;
    int axis;         /* the result's time axis that the op works along, or NO_AXIS */
    const Span *span; /* that axis's */
} Cut;

/* For an op that works along time. */
typedef struct Rule {
    const Op *op;
    /* What `cut` needs of an input's time axis that does not map straight to the result. False if it cannot stream. */
    bool (*reach)(const Cut *cut, int input, int axis, Span *needed);
    Value *(*build)(const Cut *cut);
    /* In place of `build`, for an op with a state: sets `current` for each result. */
    void (*carry)(const Cut *cut);
} Rule;

/* Each list ends with a NULL op. */
extern const Rule sliding_rules[], border_rules[], contraction_rules[], carried_rules[];

static inline Track *track_of(const Pulser *p, const Value *value) {
    return &p->tracks[value->id];
}

static inline int64_t divide_down(int64_t a, int64_t b) {
    return dim_div(DIM(a), DIM(b)).value;
}

static inline int64_t divide_up(int64_t a, int64_t b) {
    return -divide_down(-a, b);
}

static inline int64_t span_end(const Span *span) {
    return span->start + span->count;
}

static inline bool span_is_merged(const Span *span) {
    return !dim_is(span->outer, 1) || !dim_is(span->inner, 1);
}

static inline Span span_moved(const Span *like, int64_t pulse, int64_t start, int64_t count) {
    Span span = *like;
    span.pulse = pulse, span.start = start, span.count = count;
    return span;
}

static inline const Span *span_along(const Spans *spans, int axis) {
    for (int i = 0; i < spans->count; i++)
        if (spans->axes[i] == axis)
            return &spans->at[i];
    return NULL;
}

/* axes.c */

/* The input's axis whose every position gives the same position on this axis of the result, or NO_AXIS. */
int straight_axis(const Node *node, const Value *result, int input, int axis);
Cut cut_of(Pulser *p, const Value *result, const Spans *wanted);
const Rule *rule_for(const Cut *cut);                       /* NULL if time maps straight through the node */
bool cut_reach(const Cut *cut, int input, Spans *needed);   /* false if it cannot stream */
int cut_input_axis(const Cut *cut, int input);              /* the time axis that does not map straight, or NO_AXIS */
void *refuse(Pulser *p, const Node *node, const char *why); /* unless the builder has failed already */

/* preparation.c: the caller releases `*graph`, after a failure too. */
fr_status lower_whole(Source *source, const PulseOptions *options, Graph **graph, fr_error *error);
fr_status prepare_for_pulse(const PulseOptions *options, Graph **graph, Pulser *p, fr_error *error);

/* tracks.c */
void find_tracks(Pulser *p);
bool attributes_mention_time(const Pulser *p, const Node *node);

/* pulse.c */
void limit_stream(Pulser *p, int64_t steps);
Value *const *copy_node(Pulser *p, const Node *node, Value *const *inputs);
Value *const *copy_over_same_inputs(Rewrite *r, const Node *node);

/* borders.c: the `wanted` frames of the cut's input, continued past its ends, from a window that holds `held`. */
Value *build_border(const Cut *cut, Value *window, const Span *held, const Span *wanted, PadMode mode);

/* windows.c */
Value *window_of(Pulser *p, const Value *value, const Spans *spans);
Value *window_computed(Pulser *p, const Value *value, const Spans *spans); /* from its inputs, even if it is kept */
Value *cut_input(const Cut *cut, int input);                               /* NULL if it is absent */
Shape window_shape(Pulser *p, const Value *value, const Spans *spans);

/* With the scalar `fill` in place of frames before the start (`front`) and past the end (`back`). */
Value *cut_filled(const Cut *cut, int input, Value *fill, bool front, bool back);

/* The node again over `first` and windows of its other inputs. */
Value *cut_build(const Cut *cut, const void *attrs, Value *first);

/* clock.c: positions are i64, of the window's rank, and broadcast to it. */
Value *new_slot(Pulser *p, const Fact *fact, Value *initial);
Dim span_frames(Pulser *p, const Span *span);
Dim runs_kept(Pulser *p);
Dim stream_end(Pulser *p, int64_t steps_if_unknown);                      /* the time symbol's value */
Value *shared_positions(Pulser *p, const Span *span, int axis, int rank); /* counted from the first run */
Value *row_origins(Pulser *p, const Shape *shape, int64_t pulse);         /* where each row's stream began, likewise */
Value *stream_length(Pulser *p, Dim length);                              /* likewise */
Value *filled_outside(Pulser *p, Value *window, int axis, const Span *span, Dim length, Value *fill, bool front,
                      bool back);
void clock_advance(Pulser *p);

/* probe.c: values that depend on no input, computed whole for a stream of some steps. */
bool probe_settled_delay(Pulser *p, const Value *value, int64_t *delay); /* of a late value, if only its tail is late */
bool probe_is_shift_invariant(Pulser *p, const Value *value);
Value *probe_relative_table(Pulser *p, const Value *value, const Span *span, int axis);

/* masks.c: what is proved of values that depend on no input. */
typedef enum Support { SUPPORT_NONZERO, SUPPORT_ZERO, SUPPORT_VISIBLE } Support;

typedef struct Plane {
    const Value *value;
    int across, along; /* the axes of rows and of columns; NO_AXIS where the value is the same all along one */
} Plane;

/* The columns, counted from a run's first, outside which the run's rows have no support. An open end is INT64_MIN or
 * INT64_MAX. */
typedef struct Band {
    int64_t first, end;
} Band;

Band mask_band(Pulser *p, Plane plane, Support support, const Span *rows); /* whose last row lies in the first run */
bool is_same_in_every_run(Pulser *p, const Value *value, const Spans *window);

/* band.c */

/* The span along one time axis outside which a value is zero (is not zero; is hidden from a softmax), over `rows` of
 * its other time axis. False if that has no end. */
bool band_reach(Pulser *p, const Value *value, int along, Support support, const Span *rows, Span *needed);

/* sliding.c: the span of a reshape's other side that holds the same elements, or a few more. */
bool span_reshaped(const Span *span, const Shape *from, int from_axis, const Shape *to, int to_axis, Span *other);
