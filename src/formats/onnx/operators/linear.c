/* Matrix products, convolutions and pools. */
#include "formats/onnx/operators/linear.h"

#include "formats/layers/einsum.h"
#include "formats/layers/indexing.h"
#include "formats/layers/windows.h"

typedef enum AutoPad { AUTO_NOT_SET, AUTO_SAME_UPPER, AUTO_SAME_LOWER, AUTO_VALID, AUTO_EMPTY } AutoPad;

static void matmul(OnnxCall *c) {
    c->out[0] = build_matmul(c->b, c->in[0], c->in[1]);
}

Value *call_gemm(const OnnxCall *c) {
    Builder *b = c->b;
    Value *x =
        c->version < 7 && rank_of(c->in[0]) > 2 ? build_merge_axes(b, c->in[0], 1, rank_of(c->in[0]) - 1) : c->in[0];
    check_rank_between(b, x, c->version < 29 ? 2 : 1, c->version < 29 ? 2 : FR_MAX_RANK, "A");
    check_rank(b, c->in[1], 2, "B");
    Value *y = build_matmul(b, attr_int(c, "transA", 0) && rank_of(x) > 1 ? build_swap_axes(b, x, -2, -1) : x,
                            attr_int(c, "transB", 0) ? build_swap_axes(b, c->in[1], 0, 1) : c->in[1]);
    y = build_scaled(b, y, attr_real(c, "alpha", 1));
    double beta = attr_real(c, "beta", 1);
    return c->in[2] && beta != 0 ? build_add(b, y, build_scaled(b, c->in[2], beta)) : y;
}

static void gemm(OnnxCall *c) {
    c->out[0] = call_gemm(c);
}

static void einsum(OnnxCall *c) {
    c->out[0] = build_einsum(c->b, attr_text(c, "equation", "?"), c->input_count, c->in);
}

static void determinant(OnnxCall *c) {
    c->out[0] = BUILD(c->b, &op_determinant, NULL, c->in[0]);
}

static AutoPad auto_pad(const OnnxCall *c) {
    int choice = attr_choice(c, "auto_pad", AUTO_NOT_SET, CHOICES("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""));
    return choice == AUTO_EMPTY ? AUTO_NOT_SET : (AutoPad)choice;
}

static bool pads_same(AutoPad mode) {
    return mode == AUTO_SAME_UPPER || mode == AUTO_SAME_LOWER;
}

static Window explicit_window(const OnnxCall *c, const Ints *kernel, const Value *x) {
    int axes = kernel->count;
    Window window = window_plain(axes);
    window.strides = attr_axis_ints(c, "strides", axes, 1);
    window.dilations = attr_axis_ints(c, "dilations", axes, 1);
    if (!window_check(c->b, &window, kernel, x) || auto_pad(c) != AUTO_NOT_SET)
        return window;
    Ints pads = attr_axis_ints(c, "pads", 2 * axes, 0);
    for (int i = 0; i < axes; i++) {
        window.before.at[i] = DIM(pads.at[i]);
        window.after.at[i] = DIM(pads.at[axes + i]);
    }
    return window;
}

Window call_window(const OnnxCall *c, const Ints *kernel, const Value *x) {
    Window window = explicit_window(c, kernel, x);
    if (pads_same(auto_pad(c)))
        window_pad_same(c->b, &window, kernel, x, auto_pad(c) == AUTO_SAME_LOWER);
    return window;
}

Value *call_convolve(const OnnxCall *c, Value *x, Value *filters, Value *x_zero, Value *filter_zero) {
    Value *operands[] = {build_channels_last(c->b, x), build_channels_last(c->b, filters), x_zero, filter_zero};
    Ints kernel = kernel_of_weights(c->b, operands[1]);
    ConvAttrs attrs = {.window = call_window(c, &kernel, operands[0]), .groups = attr_count(c, "group", 1)};
    return builder_op(c->b, &op_conv, &attrs, x_zero || filter_zero ? 4 : 2, operands);
}

static void conv(OnnxCall *c) {
    Value *y = call_convolve(c, c->in[0], c->in[1], NULL, NULL);
    c->out[0] = build_channels_first(c->b, build_biased(c->b, y, c->in[2]));
}

static Shape spatial_extents(Builder *b, Integers extents, int axes) {
    Shape shape = {0};
    for (int i = extents.count == axes + 2 ? 2 : 0; i < extents.count; i++)
        shape_push(b, &shape, DIM(extents.at[i]));
    return shape;
}

static void conv_transpose(OnnxCall *c) {
    Builder *b = c->b;
    ConvAttrs attrs = {.groups = attr_count(c, "group", 1)};
    Value *x = build_channels_last(b, c->in[0]), *weights = build_deconv_weights(b, c->in[1], attrs.groups);
    Ints kernel = kernel_of_weights(b, weights), extra = attr_axis_ints(c, "output_padding", kernel.count, 0);
    Window *window = &attrs.window;
    *window = explicit_window(c, &kernel, x);
    Shape wanted = spatial_extents(b, attr_ints(c, "output_shape"), kernel.count);
    if (wanted.rank || pads_same(auto_pad(c))) {
        /* The output padding counts as part of the full result, which the two ends then share. */
        bool given = wanted.rank;
        for (int i = 0; i < kernel.count; i++)
            wanted.at[i] = dim_sub(given ? wanted.at[i] : dim_mul(extent_of(x, i + 1), DIM(window->strides.at[i])),
                                   DIM(extra.at[i]));
        wanted.rank = given ? wanted.rank : kernel.count;
        window_pad_to_reach(b, window, &kernel, x, &wanted, auto_pad(c) != AUTO_SAME_UPPER);
    }
    for (int i = 0; i < kernel.count; i++)
        window->after.at[i] = dim_sub(window->after.at[i], DIM(extra.at[i]));
    c->out[0] = build_channels_first(b, build_biased(b, BUILD(b, &op_deconv, &attrs, x, weights), c->in[2]));
}

static bool is_dilated(const Window *window) {
    for (int i = 0; i < window->dilations.count; i++)
        if (window->dilations.at[i] > 1)
            return true;
    return false;
}

static PoolAttrs pool_attrs(const OnnxCall *c, const Value *x, PoolFunction function) {
    PoolAttrs attrs = {.function = function, .kernel = attr_axis_ints(c, "kernel_shape", rank_of(x) - 2, 0)};
    attrs.window = call_window(c, &attrs.kernel, x);
    attrs.count_padding = attr_int(c, "count_include_pad", 0);
    if (attr_int(c, "ceil_mode", 0) && !pads_same(auto_pad(c)))
        attrs.overhang = window_ceil_overhang(c->b, &attrs.window, &attrs.kernel, x);
    else
        attrs.overhang = window_small_image_overhang(c->b, &attrs.window, &attrs.kernel, x);
    /* The standard counts the overhang as padding. PyTorch and ONNX Runtime do not, but PyTorch has no dilated
     * average. */
    for (int i = 0; attrs.count_padding && is_dilated(&attrs.window) && i < attrs.overhang.rank; i++) {
        attrs.window.after.at[i] = dim_add(attrs.window.after.at[i], attrs.overhang.at[i]);
        attrs.overhang.at[i] = DIM(0);
    }
    return attrs;
}

Value *call_pool(const OnnxCall *c, Value *x, PoolFunction function) {
    x = build_channels_last(c->b, x);
    PoolAttrs attrs = pool_attrs(c, x, function);
    return BUILD(c->b, &op_pool, &attrs, x);
}

static void average_pool(OnnxCall *c) {
    c->out[0] = build_channels_first(c->b, call_pool(c, c->in[0], POOL_AVERAGE));
}

/* Row-major spatial positions in channels-first `x`, as column-major ones. */
static Value *column_major(Builder *b, Value *positions, const Value *x) {
    Value *result = build_like(b, positions, 0);
    for (int axis = rank_of(x) - 1; axis >= 2; axis--) {
        Value *extent = build_dim(b, FR_I64, extent_of(x, axis));
        result = build_add(b, build_mul(b, result, extent), build_binary(b, MAP_MOD, positions, extent));
        positions = build_div(b, positions, extent);
    }
    return result;
}

static void max_pool(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_channels_last(b, c->in[0]);
    PoolAttrs attrs = pool_attrs(c, x, POOL_MAX);
    attrs.indices = call_wants(c, 1);
    Value *const *results = builder_node(b, &op_pool, &attrs, 1, &x);
    if (!results)
        return;
    c->out[0] = build_channels_first(b, results[0]);
    if (!attrs.indices)
        return;
    Shape shape = shape_of(c->in[0]), planes = shape;
    for (int axis = 2; axis < planes.rank; axis++)
        planes.at[axis] = DIM(1);
    Value *plane = build_reshape(b, build_positions(b, FR_I64, shape_count(&planes)), &planes);
    Value *positions = build_channels_first(b, results[1]);
    if (attr_int(c, "storage_order", 0))
        positions = column_major(b, positions, c->in[0]);
    Value *plane_size = build_dim(b, FR_I64, shape_product(&shape, 2, shape.rank));
    c->out[1] = build_add(b, build_mul(b, plane, plane_size), positions);
}

static void max_unpool(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    if (!check_rank_between(b, x, 3, FR_MAX_RANK, "the input"))
        return;
    Shape shape = shape_of(x);
    int axes = shape.rank - 2;
    Ints kernel = attr_axis_ints(c, "kernel_shape", axes, 0), strides = attr_axis_ints(c, "strides", axes, 1);
    Integers pads = attr_ints(c, "pads");
    if (!BUILDER_CHECK(b, !pads.count || pads.count == 2 * axes, "%d pads for %d axes", pads.count, axes))
        return;
    for (int i = 0; i < axes; i++) {
        BUILDER_CHECK(b, kernel.at[i] > 0 && strides.at[i] > 0, "the kernel's extents and strides must be positive");
        Dim full = dim_add(dim_mul(dim_sub(shape.at[i + 2], DIM(1)), DIM(strides.at[i])), DIM(kernel.at[i]));
        shape.at[i + 2] = pads.count ? dim_sub(full, dim_add(DIM(pads.at[i]), DIM(pads.at[axes + i]))) : full;
    }
    Shape wanted = c->in[2] ? build_read_shape(b, c->in[2]) : shape;
    BUILDER_CHECK(b, wanted.rank == shape.rank, "the output shape has the wrong rank");
    Value *zeros = build_full(b, type_of(x), SHAPE(shape_count(&wanted)), 0);
    Value *y =
        BUILD(b, &op_scatter_elements, &(ScatterAttrs){0}, zeros, build_flat(b, c->in[1]), build_flat(b, c->in[0]));
    c->out[0] = build_reshape(b, y, &wanted);
}

static Value *global_pool_of(const OnnxCall *c, ReduceFunction function, Value *x) {
    check_rank_between(c->b, x, 2, FR_MAX_RANK, "the input");
    return build_reduce(c->b, function, x, axis_range(2, rank_of(x)), true);
}

static void global_pool(OnnxCall *c) {
    c->out[0] = global_pool_of(c, (ReduceFunction)c->mode, c->in[0]);
}

static void lp_pool(OnnxCall *c) {
    Builder *b = c->b;
    double p = attr_real(c, "p", 2);
    Value *powers = build_with(b, MAP_POW, build_unary(b, MAP_ABS, build_widened(b, c->in[0])), p);
    Value *sums =
        c->mode ? global_pool_of(c, REDUCE_SUM, powers) : build_channels_first(b, call_pool(c, powers, POOL_SUM));
    c->out[0] = build_cast(b, build_with(b, MAP_POW, sums, 1 / p), type_of(c->in[0]));
}

/* Adds each tap of each block to its place in the padded image, and cuts the padding off. */
static void columns_to_image(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    Integers block = demand_ints(c, c->in[2], "the block shape");
    Shape image = build_read_shape(b, c->in[1]), taps = spatial_extents(b, block, image.rank);
    if (!check_rank(b, x, 3, "the input") ||
        !BUILDER_CHECK(b, taps.rank == image.rank && image.rank <= FR_MAX_RANK - 2, "the shapes' ranks are unsound"))
        return;
    Ints strides = attr_axis_ints(c, "strides", image.rank, 1),
         dilations = attr_axis_ints(c, "dilations", image.rank, 1);
    Integers pads = attr_ints(c, "pads");
    if (!BUILDER_CHECK(b, !pads.count || pads.count == 2 * image.rank, "%d pads for %d axes", pads.count, image.rank))
        return;
    Value *targets = build_full(b, FR_I64, SHAPE(DIM(1), DIM(1)), 0);
    Shape padded = {2, {extent_of(x, 0), dim_div(extent_of(x, 1), shape_count(&taps))}};
    for (int i = 0; i < image.rank; i++) {
        Dim extent = dim_add(image.at[i], pads.count ? dim_add(DIM(pads.at[i]), DIM(pads.at[image.rank + i])) : DIM(0));
        Dim reach = dim_mul(dim_sub(taps.at[i], DIM(1)), DIM(dilations.at[i]));
        Dim blocks = dim_add(dim_div(dim_sub(dim_sub(extent, reach), DIM(1)), DIM(strides.at[i])), DIM(1));
        Value *tap = build_iota(b, FR_I64, SHAPE(taps.at[i], DIM(1), DIM(1)), 0);
        Value *along = build_add(b, build_scaled(b, tap, (double)dilations.at[i]),
                                 build_scaled(b, build_positions(b, FR_I64, blocks), (double)strides.at[i]));
        Value *outer =
            build_mul(b, build_unsqueeze(b, build_unsqueeze(b, targets, 1), 3), build_dim(b, FR_I64, extent));
        targets = build_merge_axes(b, build_merge_axes(b, build_add(b, outer, along), 2, 2), 0, 2);
        shape_push(b, &padded, extent);
    }
    Value *updates = build_reshape(b, x, SHAPE(padded.at[0], padded.at[1], count_of(targets)));
    Value *zeros =
        build_full(b, type_of(x), SHAPE(padded.at[0], padded.at[1], shape_product(&padded, 2, padded.rank)), 0);
    Value *y = BUILD(b, &op_scatter_elements, (&(ScatterAttrs){.axis = 2, .mode = SCATTER_ADD}), zeros,
                     build_broadcast_like(b, build_flat(b, targets), updates), updates);
    y = build_reshape(b, y, &padded);
    for (int i = 0; i < image.rank && pads.count; i++)
        y = build_slice(b, y, i + 2, DIM(pads.at[i]), image.at[i], 1);
    c->out[0] = y;
}

static const OnnxOperator operators[] = {
    {"AveragePool", average_pool, 1, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "ceil_mode count_include_pad"},
    {"Col2Im", columns_to_image, 3, 0, ANY_DEVICE, "dilations pads strides"},
    {"Conv", conv, 2, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "group"},
    {"ConvTranspose", conv_transpose, 2, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "group output_padding output_shape"},
    {"Det", determinant, 1, 0, HOST_ONLY, ""},
    {"Einsum", einsum, ALL_INPUTS, 0, ANY_DEVICE, "equation"},
    {"Gemm", gemm, 2, 0, ANY_DEVICE, "alpha beta broadcast transA transB"},
    {"GlobalAveragePool", global_pool, 1, REDUCE_MEAN, ANY_DEVICE, ""},
    {"GlobalLpPool", lp_pool, 1, true, ANY_DEVICE, "p"},
    {"GlobalMaxPool", global_pool, 1, REDUCE_MAX, ANY_DEVICE, ""},
    {"LpPool", lp_pool, 1, false, ANY_DEVICE, WINDOW_ATTRIBUTES "ceil_mode p"},
    {"MatMul", matmul, 2, 0, ANY_DEVICE, ""},
    {"MaxPool", max_pool, 1, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "ceil_mode storage_order"},
    {"MaxUnpool", max_unpool, 2, 0, ANY_DEVICE, "kernel_shape pads strides"},
};

const OnnxOperatorSet onnx_linear = OPERATOR_SET("", operators);
