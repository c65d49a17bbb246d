#include "streaming/pulse/timeline.h"

#include "base/arithmetic.h"

#include <inttypes.h>

enum {
    FARTHEST_STEP = 1 << 22,
    FEWEST_STEPS = 4,
    MAX_PULSE = 1 << 24,
    MAX_SUGGESTED_STEP = 1 << 14,
    SETTLING_POINTS = 64 /* more than any stride that SAME padding alternates with */
};

typedef VECTOR(Dim) Dims;

/* The distinct expressions that mention time. */
typedef struct Growth {
    Dims extents, requirements;
} Growth;

static int64_t value_at(const Timeline *timeline, Dim dim, int64_t time) {
    int64_t value = 0;
    timeline->values[timeline->symbol] = time;
    return dim_try_evaluate(dim, timeline->values, &value) ? value : 0;
}

int64_t timeline_at(const Timeline *timeline, Dim dim, int64_t steps) {
    return value_at(timeline, dim, steps * timeline->step);
}

static int64_t slope_at(const Timeline *timeline, Dim dim, int64_t steps) {
    return timeline_at(timeline, dim, steps) - timeline_at(timeline, dim, steps - 1);
}

int64_t timeline_slope(const Timeline *timeline, Dim dim) {
    return slope_at(timeline, dim, timeline->horizon);
}

bool timeline_settles(const Timeline *timeline, Dim dim, int64_t *number) {
    int64_t last = timeline->horizon * timeline->step;
    *number = value_at(timeline, dim, last);
    if (!is_timed(timeline, dim))
        return dim_is_constant(dim);
    for (int64_t time = last; time > last - min_i64(SETTLING_POINTS, last / 2); time--)
        if (value_at(timeline, dim, time) != *number)
            return false;
    return value_at(timeline, dim, last / 2) == *number;
}

static bool note(const Timeline *timeline, Dims *dims, Dim dim) {
    if (!is_timed(timeline, dim))
        return true;
    for (int i = 0; i < dims->count; i++)
        if (dim_same(dims->at[i], dim))
            return true;
    return VECTOR_PUSH(dims, dim);
}

static bool collect(const Timeline *timeline, const Graph *graph, Growth *growth) {
    bool room = true;
    for (int i = 0; room && i < graph->values.count; i++)
        for (int axis = 0; axis < value_rank(graph->values.at[i]); axis++)
            room &= note(timeline, &growth->extents, value_extent(graph->values.at[i], axis));
    for (int i = 0; room && i < graph->requirements.count; i++)
        room = note(timeline, &growth->requirements, graph->requirements.at[i].holds);
    return room;
}

static bool accepts(const Timeline *timeline, const Growth *growth, int64_t steps) {
    for (int i = 0; i < growth->requirements.count; i++)
        if (!timeline_at(timeline, growth->requirements.at[i], steps))
            return false;
    return true;
}

/* Whether each extent grows evenly from `first` steps to `last`, and by at least `least` in each. One that grows with
 * the square of time is left for the passes to remove. */
static bool grows_evenly(const Timeline *timeline, const Growth *growth, int64_t first, int64_t last, int64_t least) {
    for (int i = 0; i < growth->extents.count; i++) {
        Dim extent = growth->extents.at[i];
        int64_t slope = slope_at(timeline, extent, last);
        int64_t gain = timeline_at(timeline, extent, last) - timeline_at(timeline, extent, first);
        if (slope_at(timeline, extent, FARTHEST_STEP) <= MAX_PULSE && (slope < least || gain != (last - first) * slope))
            return false;
    }
    return true;
}

static bool holds_up_to(const Timeline *timeline, const Growth *growth, int64_t first, int64_t last, int64_t least) {
    return accepts(timeline, growth, last) && grows_evenly(timeline, growth, first, last, least);
}

/* A model with a table of positions is itself only up to some length. Past that it refuses, or its slices are cut. */
static bool find_horizon(Timeline *timeline, const Growth *growth, int64_t least) {
    int64_t last = FARTHEST_STEP;
    while (last >= FEWEST_STEPS && !holds_up_to(timeline, growth, last / 2, last, least))
        last /= 2;
    if (last < FEWEST_STEPS)
        return false;
    timeline->is_bounded = last < FARTHEST_STEP;
    for (int64_t first = last / 2, more = first; timeline->is_bounded && more; more /= 2)
        last += holds_up_to(timeline, growth, first, last + more, least) ? more : 0;
    timeline->horizon = last;
    return true;
}

/* An extent that never grows is let through, so that the node that makes it is refused by name. */
static bool fits(Timeline *timeline, const Growth *growth, int64_t step) {
    timeline->step = step;
    return grows_evenly(timeline, growth, FARTHEST_STEP / 2, FARTHEST_STEP, 0) &&
           (find_horizon(timeline, growth, 1) || find_horizon(timeline, growth, 0));
}

static fr_status refuse_size(Timeline *timeline, const Growth *growth, int64_t frames, int64_t rate, fr_error *error) {
    for (int64_t step = 1; step <= MAX_SUGGESTED_STEP; step++) {
        if (!fits(timeline, growth, step))
            continue;
        int64_t period = step * rate, below = frames / period * period;
        if (below == frames)
            return fail(error, FR_UNSUPPORTED, "the model's sequences are too short for a pulse of %" PRId64, frames);
        Label nearest = below ? label_printf("sizes that work are %" PRId64 " and %" PRId64, below, below + period)
                              : label_printf("size that works is %" PRId64, period);
        return fail(error, FR_UNSUPPORTED, "the model's strides do not divide a pulse of %" PRId64 ": the nearest %s",
                    frames, nearest.chars);
    }
    return fail(error, FR_UNSUPPORTED, "the model's shapes allow no pulse: it needs a sequence of a set length");
}

static fr_status lay_steps(Timeline *timeline, const Growth *growth, Dim extent, int64_t frames, fr_error *error) {
    int64_t rate = value_at(timeline, extent, FARTHEST_STEP + 1) - value_at(timeline, extent, FARTHEST_STEP);
    if (rate < 1 || rate > MAX_PULSE)
        return fail(error, FR_UNSUPPORTED, "an input's length, %s, does not grow with time", dim_label(extent).chars);
    if (frames % rate == 0 && fits(timeline, growth, frames / rate))
        return FR_OK;
    return refuse_size(timeline, growth, frames, rate, error);
}

fr_status timeline_add_symbols(Timeline *timeline, Symbols *symbols, fr_error *error) {
    int count = symbols_count(symbols);
    int64_t *values = memory_resize(timeline->values, (size_t)count, sizeof *values);
    if (!values)
        return fail_memory(error);
    for (timeline->values = values; timeline->symbol_count < count; timeline->symbol_count++)
        values[timeline->symbol_count] = 1;
    return FR_OK;
}

fr_status timeline_open(const Graph *graph, int symbol, Dim extent, int64_t frames, Timeline *timeline,
                        fr_error *error) {
    *timeline = (Timeline){.symbol = symbol};
    if (frames < 1 || frames > MAX_PULSE)
        return fail(error, FR_INVALID_ARGUMENT, "a pulse has 1 to %d frames, not %" PRId64, MAX_PULSE, frames);
    TRY(timeline_add_symbols(timeline, graph->symbols, error));
    Growth growth = {0};
    fr_status status =
        collect(timeline, graph, &growth) ? lay_steps(timeline, &growth, extent, frames, error) : fail_memory(error);
    VECTOR_FREE(&growth.extents);
    VECTOR_FREE(&growth.requirements);
    return status;
}

void timeline_close(Timeline *timeline) {
    memory_free(timeline->values);
    timeline->values = NULL;
}
