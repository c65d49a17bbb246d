#include "ops/window.h"

#include "ops/loops.h"
#include "ops/rules.h"

bool check_window(Builder *b, const Window *window, const Value *image) {
    if (!check_ranks(b, image, 3, MAX_SPATIAL_AXES + 2, "the image"))
        return false;
    int axes = value_rank(image) - 2;
    if (!BUILDER_CHECK(b,
                       window->strides.count == axes && window->dilations.count == axes &&
                           window->before.rank == axes && window->after.rank == axes,
                       "strides, dilations and padding need a value for each of the %d spatial axes", axes))
        return false;
    for (int axis = 0; axis < axes; axis++) {
        int64_t stride = window->strides.at[axis], dilation = window->dilations.at[axis];
        if (!BUILDER_CHECK(b, stride > 0 && dilation > 0, "strides and dilations must be positive") ||
            !check_offset(b, DIM(stride), "a stride") || !check_offset(b, DIM(dilation), "a dilation") ||
            !check_offset(b, window->before.at[axis], "padding") || !check_offset(b, window->after.at[axis], "padding"))
            return false;
    }
    return true;
}

Dim window_span(Builder *b, const Window *window, int axis, Dim kernel) {
    builder_require_at_most(b, DIM(1), kernel, "a kernel must not be empty");
    return dim_add(dim_mul(dim_sub(kernel, DIM(1)), DIM(window->dilations.at[axis])), DIM(1));
}

Dim window_places(Builder *b, const Window *window, int axis, Dim extent, Dim kernel) {
    Dim before = window->before.at[axis], after = window->after.at[axis];
    Dim span = window_span(b, window, axis, kernel), padded = dim_add(extent, dim_add(before, after));
    builder_require_at_most(b, DIM(0), before, "padding must not be negative");
    builder_require_at_most(b, DIM(0), after, "padding must not be negative");
    builder_require_at_most(b, span, padded, "the kernel must fit in the padded image");
    return dim_add(dim_div(dim_sub(padded, span), DIM(window->strides.at[axis])), DIM(1));
}

Sweep sweep_of(const Evaluation *e, const Window *window, const int64_t *kernel) {
    Sweep sweep = {.pixels = 1, .places = 1, .taps = 1, .transposed = e->node->op == &op_deconv};
    for (int i = 0; i < MAX_SPATIAL_AXES; i++) {
        int own = i - (MAX_SPATIAL_AXES - window->strides.count);
        WindowAxis *axis = &sweep.axes[i];
        *axis = (WindowAxis){1, 1, 1, 1, 1, 0, 0};
        if (own < 0)
            continue;
        *axis = (WindowAxis){.input = e->in[0].shape[1 + own],
                             .output = e->out[0].shape[1 + own],
                             .kernel = kernel[own],
                             .stride = window->strides.at[own],
                             .dilation = window->dilations.at[own],
                             .before = dim_evaluate(window->before.at[own], e->symbols),
                             .after = dim_evaluate(window->after.at[own], e->symbols)};
        sweep.pixels *= axis->input;
        sweep.places *= axis->output;
        sweep.taps *= axis->kernel;
    }
    return sweep;
}

Tap *sweep_new_taps(const Sweep *sweep) {
    return NEW_ARRAY(Tap, min_i64(sweep->taps, sweep->pixels));
}

/* Along one axis, tap k reads coordinate origin + k * step; taps [first, end) read inside [low, high). */
typedef struct Reach {
    int64_t origin, step, first, end;
} Reach;

static Reach reach_between(const WindowAxis *axis, int64_t origin, int64_t low, int64_t high) {
    int64_t first = ceil_div(max_i64(0, low - origin), axis->dilation);
    int64_t end = min_i64(axis->kernel, ceil_div(max_i64(0, high - origin), axis->dilation));
    return (Reach){origin, axis->dilation, first, max_i64(first, end)};
}

/* A transposed window reads backwards, from the input spread `stride` apart. */
static Reach reach_of(const Sweep *sweep, const WindowAxis *axis, int64_t at) {
    if (!sweep->transposed)
        return reach_between(axis, at * axis->stride - axis->before, 0, axis->input);
    Reach mirrored = reach_between(axis, -(at + axis->before), -(axis->input - 1) * axis->stride, 1);
    return (Reach){-mirrored.origin, -mirrored.step, mirrored.first, mirrored.end};
}

static void coordinates_of(const Sweep *sweep, int64_t place, int64_t *coordinates) {
    for (int i = MAX_SPATIAL_AXES - 1; i >= 0; i--) {
        coordinates[i] = place % sweep->axes[i].output;
        place /= sweep->axes[i].output;
    }
}

/* Adds to the list the taps that extend `partial`, which covers the axes before `index`. */
static int64_t list_taps(const Sweep *sweep, const Reach *reaches, int index, Tap partial, Tap *taps) {
    if (index == MAX_SPATIAL_AXES) {
        *taps = partial;
        return 1;
    }
    const WindowAxis *axis = &sweep->axes[index];
    const Reach *reach = &reaches[index];
    int64_t count = 0;
    for (int64_t k = reach->first; k < reach->end; k++) {
        int64_t coordinate = reach->origin + k * reach->step;
        if (sweep->transposed && coordinate % axis->stride != 0)
            continue;
        Tap next = {partial.tap * axis->kernel + k,
                    partial.pixel * axis->input + (sweep->transposed ? coordinate / axis->stride : coordinate)};
        count += list_taps(sweep, reaches, index + 1, next, taps + count);
    }
    return count;
}

int64_t sweep_taps(const Sweep *sweep, int64_t place, Tap *taps) {
    int64_t at[MAX_SPATIAL_AXES];
    Reach reaches[MAX_SPATIAL_AXES];
    coordinates_of(sweep, place, at);
    for (int i = 0; i < MAX_SPATIAL_AXES; i++)
        reaches[i] = reach_of(sweep, &sweep->axes[i], at[i]);
    return list_taps(sweep, reaches, 0, (Tap){0}, taps);
}

int64_t sweep_padded_taps(const Sweep *sweep, int64_t place) {
    int64_t at[MAX_SPATIAL_AXES], count = 1;
    coordinates_of(sweep, place, at);
    for (int i = 0; i < MAX_SPATIAL_AXES; i++) {
        const WindowAxis *axis = &sweep->axes[i];
        Reach reach = reach_between(axis, at[i] * axis->stride, 0, axis->before + axis->input + axis->after);
        count *= reach.end - reach.first;
    }
    return count;
}
