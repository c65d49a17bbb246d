#include "formats/layers/windows.h"
#include "formats/nnef/operations/operations.h"

static Shape spatial_extents(const Shape *shape, int first_axis, int count) {
    Shape extents = {0};
    for (; extents.rank < count; extents.rank++)
        extents.at[extents.rank] = shape->at[first_axis + extents.rank];
    return extents;
}

/* A count of 0 stands for one group for each channel. */
static int64_t read_groups(const Call *call, const Value *x) {
    int64_t groups = arg_integer(call, "groups");
    return groups ? groups : item_integer(call->b, item_of_dim(extent_of(x, 1)));
}

/* Of channels-first operands. The result is channels-last. */
static Value *convolve(const Call *call, Value *x, Value *filter, int64_t groups) {
    Builder *b = call->b;
    ConvAttrs attrs = {.groups = groups};
    Border border = arg_border(call);
    if (!check_rank_between(b, x, 3, 5, "the input") || !check_rank(b, filter, rank_of(x), "the filter"))
        return NULL;
    Shape extents = spatial_extents(&x->fact.shape, 2, rank_of(x) - 2);
    Value *weights = build_channels_last(b, filter);
    Ints kernel = kernel_of_weights(b, weights);
    if (!nnef_window(call, &kernel, &extents, &attrs.window))
        return NULL;
    x = nnef_pad_for_window(b, x, 2, &attrs.window, border == PAD_CONSTANT ? BORDER_IGNORE : border, NULL);
    return BUILD(b, &op_conv, &attrs, build_channels_last(b, x), weights);
}

/* The bias has one element, or one for each channel on whichever axis. */
static Item biased_result(const Call *call, Value *y) {
    Builder *b = call->b;
    return item_of_tensor(build_channels_first(b, build_add(b, y, build_flat(b, arg_as(call, "bias", type_of(y))))));
}

/* tract has the bias of a quantised convolution in units of the operands' scales, unless it has a scale of its own. */
static Item quantized_result(const Call *call, Value *y, const Item *operands) {
    Builder *b = call->b;
    Value *bias = arg_tensor(call, "bias");
    if (type_is_float(type_of(bias)) && (argument(call, "bias").kind == ITEM_TENSOR || !call->model->is_tract))
        return biased_result(call, y);
    Value *scale =
        build_mul(b, build_flat(b, operands[0].quantization->scale), build_flat(b, operands[1].quantization->scale));
    bias =
        BUILD(b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, build_flat(b, build_cast(b, bias, FR_I32)), scale);
    return item_of_tensor(build_channels_first(b, build_add(b, y, bias)));
}

static Item lower_conv(const Call *call) {
    const Item *items = call->arguments;
    Value *operands[2];
    items_unify(call->b, 2, items, operands);
    Value *y = convolve(call, operands[0], operands[1], read_groups(call, operands[0]));
    bool is_quantized =
        items[0].kind == ITEM_TENSOR && items[0].quantization && items[1].kind == ITEM_TENSOR && items[1].quantization;
    return is_quantized ? quantized_result(call, y, items) : biased_result(call, y);
}

/* To tract the filter is operand a, and the input is b. */
static Item lower_qconv(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_stored(call, "input", FR_NO_TYPE), *filter = arg_stored(call, "filter", FR_NO_TYPE), *scales[3];
    Requantization r = requantization_open(call, arg_text(call, "output_dt"), type_of(x));
    static const char *const scale_names[] = {"b_scale", "a_scale", "c_scale"};
    for (int i = 0; i < 3; i++)
        scales[i] = build_flat(b, arg_as(call, scale_names[i], FR_F32));
    Value *filter_zero = build_along(b, build_flat(b, arg_stored(call, "a0", FR_I32)), 0, rank_of(filter));
    x = requantization_operand(b, &r, x, build_scalar(b, arg_stored(call, "b0", FR_I32)), build_scalar(b, scales[0]));
    filter = requantization_operand(b, &r, filter, filter_zero, build_along(b, scales[1], 0, rank_of(filter)));
    int64_t groups = arg_integer(call, "group");
    Value *sum = convolve(call, x, filter, groups == 1 ? read_groups(call, x) : groups);
    Value *bias = build_flat(b, arg_stored(call, "bias", FR_I32));
    Item y = requantization_result(call, &r, sum, bias, scales, build_flat(b, arg_stored(call, "c0", FR_I32)));
    if (y.kind && !(y.tensor = build_channels_first(b, y.tensor)))
        return (Item){0};
    return y;
}

/* The specification has filters as [in, out / groups, ...], and tract as [out, in / groups, ...]. */
static Item lower_deconv(const Call *call) {
    Builder *b = call->b;
    Value *operands[2];
    items_unify(b, 2, call->arguments, operands);
    Value *x = operands[0], *filter = operands[1];
    ConvAttrs attrs = {.groups = read_groups(call, x)};
    Border border = arg_border(call);
    if (border != PAD_CONSTANT && border != BORDER_IGNORE)
        builder_fail(b, FR_UNSUPPORTED, "only the border 'constant' is supported");
    if (!check_rank_between(b, x, 3, 5, "the input") || !check_rank(b, filter, rank_of(x), "the filter"))
        return (Item){0};
    int axes = rank_of(x) - 2;
    Shape extents = spatial_extents(&x->fact.shape, 2, axes), result = arg_shape(call, "output_shape");
    if (result.rank == rank_of(x) && !arg_integer(call, "groups"))
        attrs.groups = item_integer(b, item_of_dim(result.at[1]));
    if (result.rank == rank_of(x))
        result = spatial_extents(&result, 2, axes);
    BUILDER_CHECK(b, result.rank == 0 || result.rank == axes, "'output_shape' has the wrong rank");
    Value *weights =
        call->model->is_tract ? build_channels_last(b, filter) : build_deconv_weights(b, filter, attrs.groups);
    Ints kernel = kernel_of_weights(b, weights);
    if (!nnef_transposed_window(call, &kernel, &extents, &result, &attrs.window))
        return (Item){0};
    return biased_result(call, BUILD(b, &op_deconv, &attrs, build_channels_last(b, x), weights));
}

const Primitive nnef_convolutions[] = {
    OPERATION("conv(input, filter, bias = 0.0, " WINDOW_PARAMETERS ", groups = 1)", lower_conv),
    OPERATION("deconv(input, filter, bias = 0.0, " WINDOW_PARAMETERS ", output_shape = [], groups = 1)", lower_deconv),
    OPERATION("tract_core_qconv(input, filter, bias = 0, group = 1, dilation = [], stride = [], padding = [], "
              "border = 'constant', " REQUANTIZATION_PARAMETERS ", output_dt = '', groups = 1)",
              lower_qconv),
    {0},
};
