#include "formats/layers/windows.h"

#include "graph/source.h"

/* Keeps every product of two window parameters far from overflow. */
#define LARGEST_STEP (INT64_C(1) << 30)

Value *build_channels_last(Builder *b, Value *x) {
    return build_move_axis(b, x, 1, -1);
}

Value *build_channels_first(Builder *b, Value *x) {
    return build_move_axis(b, x, -1, 1);
}

Value *build_deconv_weights(Builder *b, Value *filters, int64_t groups) {
    if (!BUILDER_CHECK(b, groups > 0, "the count of groups must be positive"))
        return NULL;
    Value *grouped = build_split_axis(b, filters, 0, DIM(groups), dim_div(extent_of(filters, 0), DIM(groups)));
    return build_merge_axes(b, build_move_axis(b, grouped, 1, -1), 0, 2);
}

Window window_plain(int axes) {
    Window window = {.strides.count = axes, .dilations.count = axes, .before.rank = axes, .after.rank = axes};
    for (int i = 0; i < axes && i < FR_MAX_RANK; i++)
        window.strides.at[i] = window.dilations.at[i] = 1;
    return window;
}

static bool check_steps(Builder *b, const Ints *steps, int axes, const char *what) {
    BUILDER_CHECK(b, steps->count == axes, "%d %s for %d spatial axes", steps->count, what, axes);
    for (int i = 0; i < axes && !builder_failed(b); i++)
        BUILDER_CHECK(b, steps->at[i] > 0 && steps->at[i] <= LARGEST_STEP, "%s must be from 1 to 2^30, not %lld", what,
                      (long long)steps->at[i]);
    return !builder_failed(b);
}

bool window_check(Builder *b, const Window *window, const Ints *kernel, const Value *x) {
    int axes = rank_of(x) - 2;
    return check_rank_between(b, x, 3, 5, "an image") && check_steps(b, kernel, axes, "kernel extents") &&
           check_steps(b, &window->strides, axes, "strides") && check_steps(b, &window->dilations, axes, "dilations");
}

Ints kernel_of_weights(Builder *b, const Value *weights) {
    Ints kernel = {0};
    for (int axis = 1; axis + 1 < rank_of(weights); axis++) {
        Dim extent = extent_of(weights, axis);
        kernel.at[kernel.count++] =
            dim_is_constant(extent) ? extent.value : lowering_demand_dim(b, extent, "a kernel's extent");
    }
    return kernel;
}

static Dim reach(const Window *window, const Ints *kernel, int axis) {
    return DIM((kernel->at[axis] - 1) * window->dilations.at[axis] + 1);
}

/* The extent that `count` windows cover. */
static Dim covered(const Window *window, const Ints *kernel, int axis, Dim count) {
    return dim_add(dim_mul(dim_sub(count, DIM(1)), DIM(window->strides.at[axis])), reach(window, kernel, axis));
}

static void share_padding(Window *window, int axis, Dim total, bool odd_first) {
    Dim shared = dim_max(total, DIM(0));
    window->before.at[axis] = dim_div(dim_add(shared, DIM(odd_first)), DIM(2));
    window->after.at[axis] = dim_sub(total, window->before.at[axis]);
    window->before.rank = window->after.rank = axis + 1;
}

void window_pad_same(Builder *b, Window *window, const Ints *kernel, const Value *x, bool odd_first) {
    if (!window_check(b, window, kernel, x))
        return;
    for (int i = 0; i < kernel->count; i++) {
        Dim extent = extent_of(x, i + 1);
        Dim total = dim_sub(covered(window, kernel, i, dim_ceil_div(extent, DIM(window->strides.at[i]))), extent);
        /* Windows at least a stride long leave no gap, and a plain sum lets the result's extent simplify. */
        bool gaps = reach(window, kernel, i).value < window->strides.at[i];
        share_padding(window, i, gaps ? dim_max(total, DIM(0)) : total, odd_first);
    }
}

void window_pad_to_reach(Builder *b, Window *window, const Ints *kernel, const Value *x, const Shape *wanted,
                         bool odd_first) {
    if (!window_check(b, window, kernel, x) ||
        !BUILDER_CHECK(b, !wanted || wanted->rank == kernel->count, "the result's shape has the wrong rank"))
        return;
    for (int i = 0; i < kernel->count; i++) {
        Dim extent = extent_of(x, i + 1);
        Dim target = wanted ? wanted->at[i] : dim_mul(extent, DIM(window->strides.at[i]));
        share_padding(window, i, dim_sub(covered(window, kernel, i, extent), target), odd_first);
    }
}

Shape window_ceil_overhang(Builder *b, const Window *window, const Ints *kernel, const Value *x) {
    Shape overhang = {0};
    if (!window_check(b, window, kernel, x))
        return overhang;
    for (int i = 0; i < kernel->count; i++) {
        Dim stride = DIM(window->strides.at[i]);
        Dim last_start = dim_add(extent_of(x, i + 1), window->before.at[i]);
        Dim padded = dim_add(last_start, window->after.at[i]);
        Dim count = dim_add(dim_ceil_div(dim_sub(padded, reach(window, kernel, i)), stride), DIM(1));
        count = dim_min(count, dim_ceil_div(last_start, stride));
        overhang.at[overhang.rank++] = dim_max(dim_sub(covered(window, kernel, i, count), padded), DIM(0));
    }
    return overhang;
}

Shape window_small_image_overhang(Builder *b, const Window *window, const Ints *kernel, const Value *x) {
    Shape overhang = {.rank = kernel->count};
    bool any = false;
    for (int i = 0; window_check(b, window, kernel, x) && i < kernel->count; i++) {
        Dim padded = dim_add(extent_of(x, i + 1), dim_add(window->before.at[i], window->after.at[i]));
        Dim missing = dim_sub(reach(window, kernel, i), padded);
        bool short_by_little = dim_is_constant(missing) && missing.value > 0 && missing.value < window->strides.at[i];
        overhang.at[i] = short_by_little ? missing : DIM(0);
        any |= short_by_little;
    }
    return any ? overhang : (Shape){0};
}
