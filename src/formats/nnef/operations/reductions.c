/* Reductions, and the operations that work along an axis. */
#include "formats/layers/layers.h"
#include "formats/nnef/operations/operations.h"

enum { LAST_INDEX = 1 << 8 }; /* with a ReduceFunction, in a variant */

static Item lower_reduce(const Call *call) {
    Value *x = arg_tensor(call, "input");
    ReduceAttrs attrs = {.function = (ReduceFunction)(call->mode & ~LAST_INDEX), .last_index = call->mode & LAST_INDEX};
    attrs.axes = arg_axis_bits(call, "axes", rank_of(x));
    if (attrs.function == REDUCE_SUM && arg_integer(call, "normalize"))
        attrs.function = REDUCE_MEAN;
    return item_of_tensor(BUILD(call->b, &op_reduce, &attrs, x));
}

static Item lower_softmax(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "x");
    int64_t axes = arg_axis_bits(call, "axes", rank_of(x));
    bool log = call->mode;
    if (__builtin_popcountll((uint64_t)axes) == 1)
        return item_of_tensor(build_softmax(b, x, __builtin_ctzll((uint64_t)axes), log));
    Value *wide = build_widened(b, x), *y = build_sub(b, wide, build_log_sum_exp(b, wide, axes));
    return item_of_tensor(build_cast(b, log ? y : build_unary(b, MAP_EXP, y), type_of(x)));
}

Value *nnef_norm(Builder *b, Value *x, int axis, double epsilon, bool rms) {
    return build_move_axis(b, build_norm(b, build_move_axis(b, x, axis, -1), -1, epsilon, rms), -1, axis);
}

static Item lower_norm(const Call *call) {
    Value *x = arg_tensor(call, "input");
    int axis = arg_axis(call, "axis", rank_of(x));
    return item_of_tensor(nnef_norm(call->b, x, axis, arg_real(call, "eps"), call->mode));
}

static Item lower_scaled_rms_norm(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    int axis = arg_axis(call, "axis", rank_of(x));
    Value *y = nnef_norm(b, build_widened(b, x), axis, arg_real(call, "eps"), true);
    y = build_mul(b, y, build_along(b, build_flat(b, arg_as(call, "scale", type_of(y))), axis, rank_of(x)));
    return item_of_tensor(build_cast(b, y, arg_type(call, "out_dt", type_of(x))));
}

static Item lower_cumsum(const Call *call) {
    Value *x = arg_tensor(call, "input");
    CumulateAttrs attrs = {.function = REDUCE_SUM, .axis = arg_axis(call, "axis", rank_of(x))};
    attrs.exclusive = arg_integer(call, "exclusive");
    attrs.reverse = arg_integer(call, "reverse");
    return item_of_tensor(BUILD(call->b, &op_cumulate, &attrs, x));
}

static Value *fft_along(Builder *b, Value *x, int axis, bool inverse) {
    return build_move_axis(b, BUILD(b, &op_fft, &(FftAttrs){inverse}, build_move_axis(b, x, axis, -2)), -2, axis);
}

static Item lower_fft(const Call *call) {
    Value *x = arg_tensor(call, "input");
    int axis = arg_axis(call, "axis", rank_of(x) - 1);
    return item_of_tensor(fft_along(call->b, x, axis, arg_integer(call, "inverse")));
}

static Item lower_stft(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input"), *window = arg_optional(call, "window");
    int axis = arg_axis(call, "axis", rank_of(x) - 1);
    FramesAttrs attrs = {.axis = axis, .size = arg_integer(call, "frame")};
    attrs.step = arg_integer(call, "stride");
    Value *frames = BUILD(b, &op_frames, &attrs, x);
    if (window) {
        Dim missing = dim_sub(DIM(attrs.size), count_of(window)), before = dim_div(missing, DIM(2));
        window = build_pad_axis(b, build_flat(b, window), 0, before, dim_sub(missing, before), NULL);
        frames = build_mul(b, frames, build_along(b, build_cast(b, window, type_of(x)), axis + 1, rank_of(frames)));
    }
    return item_of_tensor(fft_along(b, frames, axis + 1, false));
}

#define REDUCTION(name, function) WITH_MODE(name "(input, axes)", lower_reduce, function)

const Primitive nnef_reductions[] = {
    WITH_MODE("sum_reduce(input, axes, normalize = false)", lower_reduce, REDUCE_SUM),
    REDUCTION("mean_reduce", REDUCE_MEAN),
    REDUCTION("min_reduce", REDUCE_MIN),
    REDUCTION("max_reduce", REDUCE_MAX),
    REDUCTION("all_reduce", REDUCE_MIN),
    REDUCTION("any_reduce", REDUCE_MAX),
    REDUCTION("argmin_reduce", REDUCE_ARGMIN),
    REDUCTION("argmax_reduce", REDUCE_ARGMAX),
    REDUCTION("tract_core_product_reduce", REDUCE_PRODUCT),
    REDUCTION("tract_core_argmin_reduce_last", REDUCE_ARGMIN | LAST_INDEX),
    REDUCTION("tract_core_argmax_reduce_last", REDUCE_ARGMAX | LAST_INDEX),
    WITH_MODE("softmax(x, axes = [1])", lower_softmax, false),
    WITH_MODE("tract_core_softmax(x, axes, exp = '')", lower_softmax, false),
    WITH_MODE("tract_core_log_softmax(x, axes)", lower_softmax, true),
    WITH_MODE("tract_core_rms_norm(input, axis, eps = 1e-6)", lower_norm, true),
    WITH_MODE("tract_transformers_rms_norm(input, axis, eps = 1e-6)", lower_norm, true),
    WITH_MODE("ferrule_layer_norm(input, axis, eps)", lower_norm, false),
    OPERATION("tract_core_scaled_rms_norm(input, scale, axis, eps = 1e-6, out_dt = '')", lower_scaled_rms_norm),
    OPERATION("tract_core_cumsum(input, axis, exclusive = false, reverse = false)", lower_cumsum),
    OPERATION("tract_core_fft(input, axis, inverse = false)", lower_fft),
    OPERATION("tract_core_stft(input, axis, frame, stride, window = false)", lower_stft),
    {0},
};
