/* NNEF's pools, whose windows may move along any axes, and their transposes. */
#include "formats/layers/indexing.h"
#include "formats/layers/windows.h"
#include "formats/nnef/operations/operations.h"

#include <math.h>

typedef struct Sweep {
    Ints size;
    Window window;
    Border border;
} Sweep;

static bool read_sweep(const Call *call, const Value *x, Sweep *sweep) {
    Shape extents = shape_of(x);
    sweep->size = arg_ints(call, "size");
    sweep->border = arg_border(call);
    return nnef_window(call, &sweep->size, &extents, &sweep->window);
}

static bool moves_along(const Sweep *sweep, int axis) {
    const Window *window = &sweep->window;
    return sweep->size.at[axis] != 1 || window->strides.at[axis] != 1 || !dim_is(window->before.at[axis], 0) ||
           !dim_is(window->after.at[axis], 0);
}

static void take_axes(const Sweep *sweep, int first, int count, Ints *kernel, Window *window) {
    *window = window_plain(count);
    kernel->count = count;
    for (int i = 0; i < count; i++) {
        kernel->at[i] = sweep->size.at[first + i];
        window->strides.at[i] = sweep->window.strides.at[first + i];
        window->dilations.at[i] = sweep->window.dilations.at[first + i];
        window->before.at[i] = sweep->window.before.at[first + i];
        window->after.at[i] = sweep->window.after.at[first + i];
    }
}

/* Sums, averages and maxima are separable, so a window that is not an image's goes an axis at a time. */
static Value *pool(Builder *b, Value *x, const Sweep *sweep, PoolAttrs attrs) {
    int rank = rank_of(x);
    if (rank >= 3 && rank <= 5 && !moves_along(sweep, 0) && !moves_along(sweep, 1)) {
        take_axes(sweep, 2, rank - 2, &attrs.kernel, &attrs.window);
        return build_channels_first(b, BUILD(b, &op_pool, &attrs, build_channels_last(b, x)));
    }
    for (int axis = 0; axis < rank; axis++) {
        if (!moves_along(sweep, axis))
            continue;
        Shape shape = shape_of(x);
        take_axes(sweep, axis, 1, &attrs.kernel, &attrs.window);
        x = build_reshape(
            b, x, SHAPE(shape_product(&shape, 0, axis), shape.at[axis], shape_product(&shape, axis + 1, shape.rank)));
        x = BUILD(b, &op_pool, &attrs, x);
        shape.at[axis] = extent_of(x, 1);
        x = build_reshape(b, x, &shape);
    }
    return x;
}

/* tract's maximum ignores a constant border, and its models count on that. */
static Border border_of_maximum(const Call *call, Border border) {
    return border == PAD_CONSTANT && call->model->is_tract ? BORDER_IGNORE : border;
}

static Item lower_pool(const Call *call) {
    Value *x = arg_tensor(call, "input");
    Sweep sweep;
    if (!read_sweep(call, x, &sweep))
        return (Item){0};
    PoolAttrs attrs = {.function = (PoolFunction)call->mode};
    if (attrs.function == POOL_SUM && arg_integer(call, "normalize"))
        attrs.function = POOL_AVERAGE;
    attrs.count_padding = attrs.function == POOL_AVERAGE && sweep.border == PAD_CONSTANT;
    Border border = attrs.function == POOL_MAX     ? border_of_maximum(call, sweep.border)
                    : sweep.border == PAD_CONSTANT ? BORDER_IGNORE
                                                   : sweep.border;
    x = nnef_pad_for_window(call->b, x, 0, &sweep.window, border, NULL);
    return item_of_tensor(pool(call->b, x, &sweep, attrs));
}

/* For each place of the window over a tensor of shape `padded`, the row-major position of its tap number `taps`. */
static Value *tap_positions(Builder *b, const Sweep *sweep, const Shape *padded, Value *taps) {
    Value *positions = build_integer(b, FR_I64, 0);
    for (int axis = padded->rank - 1; axis >= 0; axis--) {
        Dim room = dim_sub(padded->at[axis], nnef_window_span(&sweep->window, &sweep->size, axis, DIM(1)));
        Dim places = dim_add(dim_div(room, DIM(sweep->window.strides.at[axis])), DIM(1));
        Value *size = build_integer(b, FR_I64, sweep->size.at[axis]);
        Value *place = build_along(b, build_positions(b, FR_I64, places), axis, padded->rank);
        Value *tap = build_binary(b, MAP_MOD, taps, size);
        Value *coordinate = build_add(b, build_scaled(b, place, (double)sweep->window.strides.at[axis]),
                                      build_scaled(b, tap, (double)sweep->window.dilations.at[axis]));
        Value *stride = build_dim(b, FR_I64, shape_product(padded, axis + 1, padded->rank));
        positions = build_add(b, positions, build_mul(b, coordinate, stride));
        taps = build_binary(b, MAP_FLOOR_DIV, taps, size);
    }
    return positions;
}

static Value *sample(const Call *call, Value *x, Sweep *sweep, Border border, Value *taps) {
    Builder *b = call->b;
    x = nnef_pad_for_window(b, x, 0, &sweep->window, border, build_like(b, x, border == BORDER_IGNORE ? -INFINITY : 0));
    Shape padded = shape_of(x);
    return build_gather(b, build_flat(b, x), tap_positions(b, sweep, &padded, taps), 0);
}

static Dim tap_count(const Sweep *sweep) {
    Shape size = shape_of_extents(sweep->size.count, sweep->size.at);
    return shape_count(&size);
}

static Item lower_argmax_pool(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    Sweep sweep;
    if (!read_sweep(call, x, &sweep))
        return (Item){0};
    Value *taps = build_along(b, build_positions(b, FR_I64, tap_count(&sweep)), 0, rank_of(x) + 1);
    Value *values = sample(call, x, &sweep, border_of_maximum(call, sweep.border), taps);
    return item_of_tensor(build_reduce(b, REDUCE_ARGMAX, values, 1, false));
}

static Item lower_sample(const Call *call) {
    Value *x = arg_tensor(call, "input");
    Sweep sweep;
    if (!read_sweep(call, x, &sweep))
        return (Item){0};
    return item_of_tensor(sample(call, x, &sweep, sweep.border, arg_as(call, "index", FR_I64)));
}

static bool read_transposed_sweep(const Call *call, const Value *x, Sweep *sweep) {
    Shape extents = shape_of(x), result = arg_shape(call, "output_shape");
    sweep->size = arg_ints(call, "size");
    sweep->border = arg_border(call);
    if (sweep->border != PAD_CONSTANT && sweep->border != BORDER_IGNORE)
        builder_fail(call->b, FR_UNSUPPORTED, "only the border 'constant' is supported");
    BUILDER_CHECK(call->b, result.rank == 0 || result.rank == extents.rank, "'output_shape' has the wrong rank");
    return nnef_transposed_window(call, &sweep->size, &extents, &result, &sweep->window);
}

static Item lower_desample(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    Sweep sweep;
    if (!read_transposed_sweep(call, x, &sweep))
        return (Item){0};
    Shape padded = shape_of(x), before = padded, after = padded;
    for (int axis = 0; axis < padded.rank; axis++) {
        padded.at[axis] = nnef_window_span(&sweep.window, &sweep.size, axis, padded.at[axis]);
        before.at[axis] = dim_sub(DIM(0), sweep.window.before.at[axis]);
        after.at[axis] = dim_sub(DIM(0), sweep.window.after.at[axis]);
    }
    Value *positions = build_flat(b, tap_positions(b, &sweep, &padded, arg_as(call, "index", FR_I64)));
    Value *zeros = build_full(b, type_of(x), SHAPE(shape_count(&padded)), 0);
    Value *y = BUILD(b, &op_scatter_elements, &(ScatterAttrs){.mode = SCATTER_ADD}, zeros, positions, build_flat(b, x));
    return item_of_tensor(build_pad_or_crop(b, build_reshape(b, y, &padded), &before, &after, PAD_CONSTANT, NULL));
}

static Value *spread_along(Builder *b, Value *x, const Sweep *sweep, int axis) {
    Ints kernel;
    ConvAttrs attrs = {.groups = 1};
    const Window *window = &attrs.window;
    take_axes(sweep, axis, 1, &kernel, &attrs.window);
    if (kernel.at[0] == window->strides.at[0] && window->dilations.at[0] == 1 && dim_is(window->before.at[0], 0) &&
        dim_is(window->after.at[0], 0))
        return nnef_repeat(b, x, axis, DIM(kernel.at[0]));
    x = build_move_axis(b, x, axis, -1);
    Shape shape = shape_of(x);
    int last = shape.rank ? shape.rank - 1 : 0;
    x = build_reshape(b, x, SHAPE(shape_product(&shape, 0, last), shape.at[last], DIM(1)));
    x = BUILD(b, &op_deconv, &attrs, x, build_full(b, type_of(x), SHAPE(DIM(1), DIM(kernel.at[0]), DIM(1)), 1));
    shape.at[last] = extent_of(x, 1);
    return build_move_axis(b, build_reshape(b, x, &shape), -1, axis);
}

static Item lower_debox(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    Sweep sweep;
    if (!read_transposed_sweep(call, x, &sweep))
        return (Item){0};
    if (arg_integer(call, "normalize"))
        x = build_div(b, x, build_dim(b, type_of(x), tap_count(&sweep)));
    for (int axis = 0; axis < sweep.size.count; axis++)
        x = moves_along(&sweep, axis) ? spread_along(b, x, &sweep, axis) : x;
    return item_of_tensor(x);
}

const Primitive nnef_pools[] = {
    WITH_MODE("box(input, size, " WINDOW_PARAMETERS ", normalize = false)", lower_pool, POOL_SUM),
    WITH_MODE("avg_pool(input, size, " WINDOW_PARAMETERS ")", lower_pool, POOL_AVERAGE),
    WITH_MODE("max_pool(input, size, " WINDOW_PARAMETERS ")", lower_pool, POOL_MAX),
    OPERATION("argmax_pool(input, size, " WINDOW_PARAMETERS ")", lower_argmax_pool),
    OPERATION("sample(input, index, size, " WINDOW_PARAMETERS ")", lower_sample),
    OPERATION("desample(input, index, size, " WINDOW_PARAMETERS ", output_shape = [])", lower_desample),
    OPERATION("debox(input, size, " WINDOW_PARAMETERS ", output_shape = [], normalize = false)", lower_debox),
    {0},
};
