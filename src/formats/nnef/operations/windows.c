/* The strides, dilations and padding that NNEF's windowed operations share. */
#include "formats/layers/indexing.h"
#include "formats/nnef/operations/operations.h"

/* Keeps every product of two window parameters far from overflow. */
#define LARGEST_STEP (INT64_C(1) << 30)

static bool check_steps(Builder *b, const Ints *steps, int axes, const char *name) {
    BUILDER_CHECK(b, steps->count == axes, "'%s' must have %d entries, not %d", name, axes, steps->count);
    for (int i = 0; i < steps->count; i++)
        BUILDER_CHECK(b, steps->at[i] > 0 && steps->at[i] <= LARGEST_STEP, "'%s' must be from 1 to 2^30", name);
    return !builder_failed(b);
}

static Ints read_steps(const Call *call, const char *name, int axes) {
    Ints steps = arg_ints(call, name);
    if (steps.count == 0)
        while (steps.count < axes)
            steps.at[steps.count++] = 1;
    check_steps(call->b, &steps, axes, name);
    return steps;
}

/* Leaves the padding with rank 0 if it is to be computed. */
static bool read_window(const Call *call, const Ints *size, int axes, Window *window) {
    window->strides = read_steps(call, "stride", axes);
    window->dilations = read_steps(call, "dilation", axes);
    arg_padding(call, "padding", &window->before, &window->after);
    return check_steps(call->b, size, axes, "size") &&
           BUILDER_CHECK(call->b, window->before.rank == 0 || window->before.rank == axes,
                         "'padding' must have %d entries, not %d", axes, window->before.rank);
}

Dim nnef_window_span(const Window *window, const Ints *size, int axis, Dim places) {
    Dim reach = DIM((size->at[axis] - 1) * window->dilations.at[axis] + 1);
    return dim_add(dim_mul(dim_sub(places, DIM(1)), DIM(window->strides.at[axis])), reach);
}

static void pad_evenly(Window *window, const Ints *size, const Shape *extents) {
    window->before.rank = window->after.rank = extents->rank;
    for (int axis = 0; axis < extents->rank; axis++) {
        int64_t stride = window->strides.at[axis];
        Dim places = dim_ceil_div(extents->at[axis], DIM(stride));
        Dim total = dim_sub(nnef_window_span(window, size, axis, places), extents->at[axis]);
        total = nnef_window_span(window, size, axis, DIM(1)).value < stride ? dim_max(total, DIM(0)) : total;
        window->before.at[axis] = dim_div(total, DIM(2));
        window->after.at[axis] = dim_sub(total, window->before.at[axis]);
    }
}

bool nnef_window(const Call *call, const Ints *size, const Shape *extents, Window *window) {
    if (!read_window(call, size, extents->rank, window))
        return false;
    if (window->before.rank == 0)
        pad_evenly(window, size, extents);
    return true;
}

bool nnef_transposed_window(const Call *call, const Ints *size, const Shape *extents, Shape *result, Window *window) {
    if (!read_window(call, size, extents->rank, window))
        return false;
    bool is_padded = window->before.rank != 0;
    for (int axis = 0; result->rank != extents->rank && axis < extents->rank; axis++)
        result->at[axis] = is_padded ? dim_sub(nnef_window_span(window, size, axis, extents->at[axis]),
                                               dim_add(window->before.at[axis], window->after.at[axis]))
                                     : dim_mul(extents->at[axis], DIM(window->strides.at[axis]));
    result->rank = extents->rank;
    if (!is_padded)
        pad_evenly(window, size, result);
    for (int axis = 0; axis < extents->rank; axis++)
        window->after.at[axis] = dim_sub(nnef_window_span(window, size, axis, extents->at[axis]),
                                         dim_add(window->before.at[axis], result->at[axis]));
    return true;
}

Value *nnef_pad_for_window(Builder *b, Value *x, int first_axis, Window *window, Border border, Value *fill) {
    Shape before = {.rank = rank_of(x)}, after = before;
    for (int i = 0; i < window->before.rank; i++) {
        /* An ignored border stays in the window, unless it crops. */
        before.at[first_axis + i] =
            border == BORDER_IGNORE && !fill ? dim_min(window->before.at[i], DIM(0)) : window->before.at[i];
        after.at[first_axis + i] =
            border == BORDER_IGNORE && !fill ? dim_min(window->after.at[i], DIM(0)) : window->after.at[i];
        window->before.at[i] = dim_sub(window->before.at[i], before.at[first_axis + i]);
        window->after.at[i] = dim_sub(window->after.at[i], after.at[first_axis + i]);
    }
    return build_pad_or_crop(b, x, &before, &after, border == BORDER_IGNORE ? PAD_CONSTANT : (PadMode)border, fill);
}
