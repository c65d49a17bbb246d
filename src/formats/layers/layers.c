#include "formats/layers/layers.h"

#include "base/arithmetic.h"

Value *build_leaky_relu(Builder *b, Value *x, double slope) {
    return build_with(b, MAP_PRELU, x, slope);
}

Value *build_elu(Builder *b, Value *x, double alpha) {
    Value *negative = build_scaled(b, build_unary(b, MAP_EXPM1, x), alpha);
    return build_select(b, build_with(b, MAP_LESS, x, 0), negative, x);
}

Value *build_selu(Builder *b, Value *x, double alpha, double gamma) {
    return build_scaled(b, build_elu(b, x, alpha), gamma);
}

Value *build_hard_sigmoid(Builder *b, Value *x, double alpha, double beta) {
    Value *line = build_with(b, MAP_ADD, build_scaled(b, x, alpha), beta);
    return build_clamp(b, line, build_like(b, x, 0), build_like(b, x, 1));
}

Value *build_softsign(Builder *b, Value *x) {
    return build_div(b, x, build_with(b, MAP_ADD, build_unary(b, MAP_ABS, x), 1));
}

Value *build_batch_norm(Builder *b, Value *x, int axis, Value *mean, Value *variance, Value *gain, Value *bias,
                        double epsilon) {
    fr_type type = type_of(x), wide = type == FR_F64 ? FR_F64 : FR_F32;
    Value *factor = build_unary(b, MAP_RSQRT, build_with(b, MAP_ADD, build_cast(b, variance, wide), epsilon));
    if (gain)
        factor = build_mul(b, factor, build_cast(b, gain, wide));
    if (type_size(type) < 4) { /* a half cannot hold the two large terms that would cancel */
        x = build_sub(b, x, build_along(b, build_cast(b, mean, type), axis, rank_of(x)));
        mean = build_sub(b, build_cast(b, mean, wide), build_cast(b, build_cast(b, mean, type), wide));
    }
    Value *shift = build_mul(b, build_cast(b, mean, wide), factor);
    shift = bias ? build_sub(b, build_cast(b, bias, wide), shift) : build_unary(b, MAP_NEG, shift);
    Value *scaled = build_mul(b, x, build_along(b, build_cast(b, factor, type), axis, rank_of(x)));
    return build_add(b, scaled, build_along(b, build_cast(b, shift, type), axis, rank_of(x)));
}

Value *build_lrn(Builder *b, Value *x, int axis, int64_t before, int64_t after, double bias, double alpha,
                 double beta) {
    if (!BUILDER_CHECK(b, min_i64(before, after) >= 0 && max_i64(before, after) < INT32_MAX,
                       "the window's size is out of range"))
        return NULL;
    axis = build_axis(b, axis, rank_of(x));
    Value *wide = build_widened(b, x);
    Value *squares = build_pad_axis(b, build_unary(b, MAP_SQUARE, wide), axis, DIM(before), DIM(after), NULL);
    Value *frames =
        BUILD(b, &op_frames, (&(FramesAttrs){.axis = axis, .size = before + after + 1, .step = 1}), squares);
    Value *sums = build_reduce(b, REDUCE_SUM, frames, axis_range(axis + 1, axis + 2), false);
    Value *base = build_with(b, MAP_ADD, build_scaled(b, sums, alpha), bias);
    return build_cast(b, build_mul(b, wide, build_with(b, MAP_POW, base, -beta)), type_of(x));
}

Value *build_group_norm(Builder *b, Value *x, Dim groups, double epsilon) {
    if (!check_rank_between(b, x, 2, FR_MAX_RANK, "the input"))
        return NULL;
    Value *grouped = build_split_axis(b, x, 1, groups, dim_div(extent_of(x, 1), groups));
    return build_reshape_like(b, build_norm(b, grouped, 2, epsilon, false), x);
}

Value *build_variance(Builder *b, Value *x, Value *mean, int64_t axis_bits) {
    return build_reduce(b, REDUCE_MEAN_SQUARE, build_sub(b, x, mean), axis_bits, true);
}

Value *build_log_sum_exp(Builder *b, Value *x, int64_t axis_bits) {
    Value *wide = type_is_float(type_of(x)) ? build_widened(b, x) : build_cast(b, x, FR_F64);
    Value *largest = build_reduce(b, REDUCE_MAX, wide, axis_bits, true);
    Value *shift = build_select(b, build_unary(b, MAP_IS_INF, largest), build_like(b, wide, 0), largest);
    Value *sum = build_reduce(b, REDUCE_SUM, build_unary(b, MAP_EXP, build_sub(b, wide, shift)), axis_bits, true);
    return build_cast(b, build_add(b, build_unary(b, MAP_LOG, sum), shift), type_of(x));
}

Value *build_resize(Builder *b, Value *x, int first_axis, const Shape *extents, ResizeAttrs how) {
    for (int i = 0; i < extents->rank; i++) {
        how.axis = first_axis + i;
        how.extent = extents->at[i];
        x = BUILD(b, &op_resize, &how, x);
    }
    return x;
}
