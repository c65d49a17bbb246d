/* Convolutions, pools and patches. */
#include "formats/layers/windows.h"
#include "formats/tf_ops/blocks.h"

/* The spatial entries of a list that has one for each axis of `x`; ones if the list is empty. */
static Ints spatial_entries(const TfCall *c, TfIntegers list, const Value *x, const char *what) {
    int rank = rank_of(x), first = tf_is_channels_first(c) ? 2 : 1;
    if (!check_rank_between(c->b, x, 3, 5, "the image"))
        return (Ints){0};
    Ints entries = window_plain(rank - 2).strides;
    if (list.count <= 0 || !BUILDER_CHECK(c->b, list.count == rank, "%s must have %d entries", what, rank))
        return entries;
    if (list.at[0] != 1 || list.at[first == 2 ? 1 : rank - 1] != 1)
        builder_fail(c->b, FR_UNSUPPORTED, "%s must be 1 along the batch and the channels", what);
    for (int i = 0; i < entries.count; i++)
        entries.at[i] = list.at[first + i];
    return entries;
}

static Ints spatial_attr(const TfCall *c, const char *name, const Value *x) {
    return spatial_entries(c, tf_attr(c->attrs, name)->integers, x, name);
}

static Window read_steps(const TfCall *c, const Value *x, const char *dilations) {
    Ints strides = spatial_attr(c, "strides", x);
    Window window = window_plain(strides.count);
    window.strides = strides;
    window.dilations = spatial_attr(c, dilations, x);
    return window;
}

static void read_padding(const TfCall *c, Window *window, const Ints *kernel, const Value *x) {
    TfIntegers amounts = tf_attr(c->attrs, "explicit_paddings")->integers;
    int first = tf_is_channels_first(c) ? 2 : 1;
    if (!window_check(c->b, window, kernel, x) || tf_text_is(c, "padding", "VALID"))
        return;
    if (tf_text_is(c, "padding", "SAME")) {
        window_pad_same(c->b, window, kernel, x, false);
    } else if (BUILDER_CHECK(c->b, amounts.count == 2 * rank_of(x), "the padding is neither SAME, VALID nor given")) {
        for (int i = 0, at = 2 * first; i < kernel->count; i++, at += 2) {
            window->before.at[i] = DIM(amounts.at[at]);
            window->after.at[i] = DIM(amounts.at[at + 1]);
        }
    }
}

/* Filters are [kernel..., in, out], or if depthwise [kernel..., channels, multiplier]. */
static void convolution(TfCall *c) {
    Builder *b = c->b;
    Value *x = tf_image_in(c, c->in[0]), *filter = c->in[1];
    if (c->mode)
        filter = build_unsqueeze(b, build_merge_axes(b, filter, -2, 2), -2);
    Value *weights = build_move_axis(b, filter, -1, 0);
    Ints kernel = kernel_of_weights(b, weights);
    Dim channels = c->mode ? extent_of(c->in[1], -2) : extent_of(x, -1);
    ConvAttrs attrs = {.window = read_steps(c, x, "dilations"), .groups = 1};
    if (dim_is_constant(channels))
        attrs.groups = lowering_demand_dim(b, dim_div(channels, extent_of(weights, -1)), "the number of groups");
    read_padding(c, &attrs.window, &kernel, x);
    c->out[0] = tf_image_out(c, BUILD(b, &op_conv, &attrs, x, weights));
    c->results[0].blocks = tf_blocks_convolved(c, c->args[0].blocks, attrs, weights);
}

/* The gradient of a convolution whose input has the shape given, so its padding is that convolution's. */
static void transposed_convolution(TfCall *c) {
    Builder *b = c->b;
    Value *x = tf_image_in(c, c->in[2]), *weights = build_move_axis(b, c->in[1], -2, 0);
    Ints kernel = kernel_of_weights(b, weights);
    Shape sizes = build_read_shape(b, c->in[0]), wanted = {0};
    int first = sizes.rank == kernel.count ? 0 : 1 + tf_is_channels_first(c);
    for (int i = 0; i < kernel.count && first + i < sizes.rank; i++)
        shape_push(b, &wanted, sizes.at[first + i]);
    ConvAttrs attrs = {.window = read_steps(c, x, "dilations"), .groups = 1};
    Window forward = attrs.window;
    window_pad_to_reach(b, &attrs.window, &kernel, x, &wanted, false);
    if (tf_text_is(c, "padding", "EXPLICIT")) {
        read_padding(c, &forward, &kernel, x);
        for (int i = 0; i < kernel.count; i++) {
            Dim total = dim_add(attrs.window.before.at[i], attrs.window.after.at[i]);
            attrs.window.before.at[i] = forward.before.at[i];
            attrs.window.after.at[i] = dim_sub(total, forward.before.at[i]);
        }
    }
    c->out[0] = tf_image_out(c, BUILD(b, &op_deconv, &attrs, x, weights));
}

static PoolAttrs read_pool(const TfCall *c, const Value *x) {
    PoolAttrs attrs = {.function = (PoolFunction)c->mode,
                       .kernel = spatial_attr(c, "ksize", x),
                       .window = read_steps(c, x, "dilations")};
    if (c->in[2]) {
        attrs.kernel = spatial_entries(c, tf_demand_ints(c, c->in[1], "the window"), x, "ksize");
        attrs.window.strides = spatial_entries(c, tf_demand_ints(c, c->in[2], "the strides"), x, "strides");
    }
    read_padding(c, &attrs.window, &attrs.kernel, x);
    return attrs;
}

static void pool(TfCall *c) {
    Value *x = tf_image_in(c, c->in[0]);
    PoolAttrs attrs = read_pool(c, x);
    c->out[0] = tf_image_out(c, BUILD(c->b, &op_pool, &attrs, x));
}

/* Its positions count the channels, and may count the batch. */
static void pool_with_positions(TfCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    PoolAttrs attrs = read_pool(c, x);
    attrs.indices = true;
    Value *const *pooled = builder_node(b, &op_pool, &attrs, 1, c->in);
    if (!pooled)
        return;
    Shape shape = shape_of(pooled[0]), input = shape_of(x);
    Value *places = build_add(b, build_mul(b, pooled[1], build_dim(b, FR_I64, extent_of(x, -1))),
                              build_iota(b, FR_I64, &shape, -1));
    if (tf_int(c, "include_batch_in_index", 0))
        places = build_add(
            b, places,
            build_mul(b, build_iota(b, FR_I64, &shape, 0), build_dim(b, FR_I64, shape_product(&input, 1, input.rank))));
    c->out[0] = pooled[0];
    c->out[1] = build_cast(b, places, tf_type(c, "Targmax", FR_I64));
}

static void image_patches(TfCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    Ints kernel = spatial_attr(c, "ksizes", x);
    Window window = read_steps(c, x, "rates");
    read_padding(c, &window, &kernel, x);
    if (!check_rank(b, x, 4, "the image"))
        return;
    for (int i = 1; i >= 0; i--) {
        int64_t rate = window.dilations.at[i];
        FramesAttrs frames = {.axis = i + 1, .size = (kernel.at[i] - 1) * rate + 1, .step = window.strides.at[i]};
        x = BUILD(b, &op_frames, &frames, build_pad_axis(b, x, i + 1, window.before.at[i], window.after.at[i], NULL));
        x = build_slice(b, x, i + 2, DIM(0), DIM(kernel.at[i]), rate);
    }
    c->out[0] = build_merge_axes(b, build_swap_axes(b, x, 2, 3), 3, 3);
}

const TfOperator tf_convolution_ops[] = {
    TF_OP("AvgPool", pool, 1, POOL_AVERAGE),
    TF_OP("AvgPool3D", pool, 1, POOL_AVERAGE),
    TF_OP("Conv2D", convolution, 2, false),
    TF_OP("Conv2DBackpropInput", transposed_convolution, 3),
    TF_OP("Conv3D", convolution, 2, false),
    TF_OP("Conv3DBackpropInputV2", transposed_convolution, 3),
    TF_OP("DepthwiseConv2dNative", convolution, 2, true),
    TF_OP("ExtractImagePatches", image_patches, 1),
    TF_OP("MaxPool", pool, 1, POOL_MAX),
    TF_OP("MaxPool3D", pool, 1, POOL_MAX),
    TF_OP("MaxPoolV2", pool, 3, POOL_MAX),
    TF_OP("MaxPoolWithArgmax", pool_with_positions, 1, POOL_MAX, .outputs = "output argmax"),
    {0},
};
