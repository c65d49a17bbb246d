/* Resizes in which each result is a weighted sum over a span of pixels that grows as the image shrinks. */
#include "formats/tf_ops/call.h"

#include <math.h>

typedef enum Profile { LANCZOS, GAUSSIAN, BOX, CUBIC } Profile;

typedef struct Filter {
    const char *name;
    Profile profile;
    double radius;
    double near[4], far[4]; /* of a cubic, highest power first: for distances below 1, and from 1 on */
} Filter;

static const Filter filters[] = {
    {"lanczos3", LANCZOS, 3, {0}, {0}},
    {"lanczos1", LANCZOS, 1, {0}, {0}},
    {"lanczos5", LANCZOS, 5, {0}, {0}},
    {"gaussian", GAUSSIAN, 1.5, {0}, {0}},
    {"box", BOX, 1, {0}, {0}},
    {"triangle", CUBIC, 1, {0, 0, -1, 1}, {0}},
    {"keyscubic", CUBIC, 2, {1.5, -2.5, 0, 1}, {-0.5, 2.5, -4, 2}},
    {"mitchellcubic", CUBIC, 2, {7.0 / 6, -2, 0, 8.0 / 9}, {-7.0 / 18, 2, -10.0 / 3, 16.0 / 9}},
};

static Value *sinc(Builder *b, Value *x) {
    x = build_scaled(b, x, M_PI);
    return build_select(b, build_with(b, MAP_EQUAL, x, 0), build_like(b, x, 1),
                        build_div(b, build_unary(b, MAP_SIN, x), x));
}

static Value *weight_at(Builder *b, const Filter *filter, Value *distance) {
    switch (filter->profile) {
    case LANCZOS:
        return build_mul(b, sinc(b, distance), sinc(b, build_with(b, MAP_DIV, distance, filter->radius)));
    case GAUSSIAN:
        return build_unary(b, MAP_EXP, build_scaled(b, build_unary(b, MAP_SQUARE, distance), -2));
    case BOX:
        distance = build_unary(b, MAP_SIGN, build_with(b, MAP_SUB, distance, 0.5));
        return build_with(b, MAP_ADD, build_scaled(b, distance, -0.5), 0.5);
    case CUBIC:
        break;
    }
    return build_select(b, build_with(b, MAP_LESS, distance, 1), build_polynomial(b, distance, 4, filter->near),
                        build_polynomial(b, distance, 4, filter->far));
}

static Value *where_true(Builder *b, Value *condition, Value *x) {
    return build_select(b, condition, x, build_like(b, x, 0));
}

/* `pixels` and `weights` are f32 [results, span]. A pixel of no weight is left out, so that its NaN stays its own. */
static Value *weighted_sum(Builder *b, Value *x, int axis, Value *pixels, Value *weights) {
    Value *last = build_extent(b, dim_sub(extent_of(x, axis), DIM(1)));
    Value *taps = build_gather(b, x, build_cast(b, build_binary(b, MAP_MIN, pixels, last), FR_I32), axis);
    for (int inner = axis + 1; inner < rank_of(x); inner++)
        weights = build_unsqueeze(b, weights, -1);
    taps = where_true(b, build_with(b, MAP_NOT_EQUAL, weights, 0), build_mul(b, taps, weights));
    return build_reduce(b, REDUCE_SUM, taps, INT64_C(1) << (axis + 1), false);
}

static Value *column_of_positions(Builder *b, Dim count) {
    return build_unsqueeze(b, build_positions(b, FR_F32, count), 1);
}

static Value *filtered(const TfCall *c, const Filter *filter, Value *x, int axis, Dim extent) {
    Builder *b = c->b;
    float step = 1 / (float)tf_demand_real(c, build_index(b, c->in[2], 0, DIM(axis - 1)), "the scale");
    float width = tf_int(c, "antialias", 1) ? fmaxf(step, 1) : 1, reach = (float)filter->radius * width;
    if (!BUILDER_CHECK(b, step > 0 && reach < 0x1p31F, "the scale must be above zero"))
        return NULL;
    Value *from = build_extent(b, extent_of(x, axis));
    Value *centres = build_sub(b, build_scaled(b, build_with(b, MAP_ADD, column_of_positions(b, extent), 0.5), step),
                               build_scaled(b, build_index(b, c->in[3], 0, DIM(axis - 1)), step));
    Value *first = build_unary(b, MAP_RELU, build_unary(b, MAP_CEIL, build_with(b, MAP_SUB, centres, reach + 0.5)));
    Dim span = dim_min(DIM(2 * (int64_t)ceilf(reach) + 1), extent_of(x, axis));
    Value *pixels = build_add(b, first, build_positions(b, FR_F32, span));
    Value *offsets = build_sub(b, build_with(b, MAP_ADD, pixels, 0.5), centres);
    Value *distances = build_unary(b, MAP_ABS, build_scaled(b, offsets, 1 / width));
    Value *counts = build_binary(b, MAP_AND, build_with(b, MAP_LESS, distances, filter->radius),
                                 build_binary(b, MAP_LESS, pixels, from));
    Value *weights = where_true(b, counts, weight_at(b, filter, distances));
    Value *total = build_reduce_axis(b, REDUCE_SUM, weights, 1);
    Value *is_inside = build_binary(b, MAP_EQUAL, centres, build_clamp(b, centres, build_like(b, from, 0), from));
    is_inside = build_binary(b, MAP_AND, is_inside, build_with(b, MAP_NOT_EQUAL, total, 0));
    return weighted_sum(b, x, axis, pixels, where_true(b, is_inside, build_div(b, weights, total)));
}

static Value *averaged(const TfCall *c, Value *x, int axis, Dim extent) {
    Builder *b = c->b;
    Dim ends = tf_int(c, "align_corners", 0) ? dim_less(DIM(1), extent) : DIM(0);
    Dim from = dim_sub(extent_of(x, axis), ends), to = dim_sub(extent, ends);
    Value *step = build_div(b, build_extent(b, from), build_extent(b, to));
    Value *results = column_of_positions(b, extent);
    Value *low = build_mul(b, results, step), *high = build_mul(b, build_with(b, MAP_ADD, results, 1), step);
    Value *pixels =
        build_add(b, build_unary(b, MAP_FLOOR, low), build_positions(b, FR_F32, dim_add(dim_div(from, to), DIM(2))));
    Value *covered = build_sub(b, build_binary(b, MAP_MIN, build_with(b, MAP_ADD, pixels, 1), high),
                               build_binary(b, MAP_MAX, pixels, low));
    return weighted_sum(b, x, axis, pixels, build_div(b, build_unary(b, MAP_RELU, covered), step));
}

static const Filter *filter_of(const TfCall *c) {
    for (int i = 0; i < COUNT_OF(filters); i++)
        if (tf_text_is(c, "kernel_type", filters[i].name))
            return &filters[i];
    BUILDER_CHECK(c->b, !tf_attr(c->attrs, "kernel_type")->name, "its kernel_type is unknown");
    return filters;
}

static void resize(TfCall *c) {
    Shape extents = build_read_shape(c->b, c->in[1]);
    if (!check_rank(c->b, c->in[0], 4, "the image") || !BUILDER_CHECK(c->b, extents.rank == 2, "it needs two extents"))
        return;
    Value *x = build_cast(c->b, c->in[0], FR_F32);
    for (int axis = 1; axis <= 2; axis++)
        x = c->mode ? filtered(c, filter_of(c), x, axis, extents.at[axis - 1])
                    : averaged(c, x, axis, extents.at[axis - 1]);
    c->out[0] = x;
}

const TfOperator tf_filter_ops[] = {
    TF_OP("ResizeArea", resize, 2, false),
    TF_OP("ScaleAndTranslate", resize, 4, true),
    {0},
};
