/* Resampling images. */
#include "formats/layers/layers.h"
#include "formats/tf_ops/call.h"

/* TensorFlow rounds a product of floats, which may fall on the other side of a pixel's edge than the exact one. */
static Value *nearest_pixels(Builder *b, Value *x, int axis, Dim to, bool centres) {
    Dim from = extent_of(x, axis);
    Value *at = build_mul(b, build_with(b, MAP_ADD, build_positions(b, FR_F32, to), centres ? 0.5 : 0),
                          build_div(b, build_extent(b, from), build_extent(b, to)));
    at = build_binary(b, MAP_MIN, build_unary(b, MAP_FLOOR, at), build_extent(b, dim_sub(from, DIM(1))));
    return build_gather(b, x, build_cast(b, at, FR_I32), axis);
}

static bool is_small_multiple(Dim to, Dim from) {
    for (int factor = 1; factor <= 32; factor++)
        if (dim_same(to, dim_mul(from, DIM(factor))))
            return true;
    return false;
}

static void resize(TfCall *c) {
    bool nearest = c->mode == RESIZE_NEAREST, corners = tf_int(c, "align_corners", 0);
    bool centres = tf_int(c, "half_pixel_centers", 0);
    ResizeGrid centred = nearest ? GRID_TF_HALF_PIXEL : GRID_HALF_PIXEL;
    ResizeAttrs how = {.filter = (ResizeFilter)c->mode,
                       .grid = centres ? centred : GRID_ASYMMETRIC,
                       .rounding = corners ? NEAREST_HALF_UP : NEAREST_FLOOR};
    if (corners)
        how.grid = GRID_ALIGN_CORNERS;
    Shape extents = build_read_shape(c->b, c->in[1]);
    if (!check_rank(c->b, c->in[0], 4, "the image") || !BUILDER_CHECK(c->b, extents.rank == 2, "it needs two extents"))
        return;
    Value *x = nearest ? c->in[0] : build_cast(c->b, c->in[0], FR_F32);
    for (int i = 0; nearest && !corners && i < 2; i++)
        if (!is_small_multiple(extents.at[i], extent_of(x, 1 + i)))
            x = nearest_pixels(c->b, x, 1 + i, extents.at[i], centres);
    c->out[0] = build_resize(c->b, x, 1, &extents, how);
}

/* Keys' cubic kernel at a distance that is at most 1, or with `far` from 1 to 2. */
static Value *cubic_weight(Builder *b, Value *distance, bool far, double a) {
    const double *terms = far ? (double[]){a, -5 * a, 8 * a, -4 * a} : (double[]){a + 2, -(a + 3), 0, 1};
    return build_polynomial(b, distance, 4, terms);
}

/* TensorFlow looks its weights up in a table of 1024 steps, which op_resize does not imitate. */
static Value *cubic_along(const TfCall *c, Value *x, int axis, Dim extent) {
    enum { TABLE_STEPS = 1024 };
    Builder *b = c->b;
    bool centres = tf_int(c, "half_pixel_centers", 0);
    Dim from = extent_of(x, axis), ends = tf_int(c, "align_corners", 0) ? dim_less(DIM(1), extent) : DIM(0);
    Value *scale = build_div(b, build_extent(b, dim_sub(from, ends)), build_extent(b, dim_sub(extent, ends)));
    Value *at = build_with(b, MAP_ADD, build_positions(b, FR_F32, extent), centres ? 0.5 : 0);
    at = build_with(b, MAP_SUB, build_mul(b, at, scale), centres ? 0.5 : 0);
    Value *whole = build_unary(b, MAP_FLOOR, at), *last = build_extent(b, dim_sub(from, DIM(1)));
    Value *steps = build_unary(b, MAP_ROUND_EVEN, build_scaled(b, build_sub(b, at, whole), TABLE_STEPS));
    Value *fraction = build_scaled(b, steps, 1.0 / TABLE_STEPS), *sum = NULL, *total = NULL;
    for (int tap = -1; tap <= 2; tap++) {
        Value *wanted = build_with(b, MAP_ADD, whole, tap), *held = build_clamp(b, wanted, build_like(b, at, 0), last);
        Value *distance = build_unary(b, MAP_ABS, build_with(b, MAP_SUB, fraction, tap));
        Value *weight = cubic_weight(b, distance, tap < 0 || tap > 1, centres ? -0.5 : -0.75);
        if (centres)
            weight = build_select(b, build_binary(b, MAP_EQUAL, wanted, held), weight, build_like(b, at, 0));
        weight = build_along(b, weight, axis, 4);
        sum = build_biased(b, build_mul(b, build_gather(b, x, build_cast(b, held, FR_I32), axis), weight), sum);
        total = build_biased(b, weight, total);
    }
    return centres ? build_div(b, sum, total) : sum;
}

static void resize_bicubic(TfCall *c) {
    Shape extents = build_read_shape(c->b, c->in[1]);
    if (check_rank(c->b, c->in[0], 4, "the image") && BUILDER_CHECK(c->b, extents.rank == 2, "it needs two extents"))
        c->out[0] =
            cubic_along(c, cubic_along(c, build_cast(c->b, c->in[0], FR_F32), 1, extents.at[0]), 2, extents.at[1]);
}

/* Where the crops sample one axis of the image. All broadcast to [boxes, rows, columns]. */
typedef struct Samples {
    Value *pixel[2], *share, *inside;
} Samples;

static Samples crop_samples(const TfCall *c, int axis, Dim count) {
    Builder *b = c->b;
    Value *last = build_extent(b, dim_sub(extent_of(c->in[0], axis + 1), DIM(1)));
    Value *from = build_along(b, build_index(b, c->in[1], 1, DIM(axis)), 0, 3);
    Value *to = build_along(b, build_index(b, c->in[1], 1, DIM(axis + 2)), 0, 3);
    Value *at = build_mul(b, build_scaled(b, build_add(b, from, to), 0.5), last);
    if (lowering_demand_dim(b, count, "the crop's size") != 1) {
        Value *step = build_div(b, build_mul(b, build_sub(b, to, from), last), build_extent(b, dim_sub(count, DIM(1))));
        Value *positions = build_along(b, build_positions(b, FR_F32, count), axis + 1, 3);
        at = build_add(b, build_mul(b, from, last), build_mul(b, positions, step));
    }
    Value *held = build_clamp(b, at, build_like(b, at, 0), last);
    bool nearest = tf_text_is(c, "method", "nearest");
    Value *low = build_unary(b, nearest ? MAP_ROUND : MAP_FLOOR, held);
    Value *high = nearest ? low : build_unary(b, MAP_CEIL, held);
    return (Samples){.pixel = {build_cast(b, low, FR_I32), build_cast(b, high, FR_I32)},
                     .share = build_unsqueeze(b, build_sub(b, held, low), 3),
                     .inside = build_binary(b, MAP_EQUAL, at, held)};
}

static Value *blend(Builder *b, Value *const ends[2], Value *share) {
    return build_add(b, ends[0], build_mul(b, build_sub(b, ends[1], ends[0]), share));
}

static void crop_and_resize(TfCall *c) {
    Builder *b = c->b;
    Shape size = build_read_shape(b, c->in[3]);
    if (!check_rank(b, c->in[0], 4, "the image") || !BUILDER_CHECK(b, size.rank == 2, "it needs two extents"))
        return;
    Samples rows = crop_samples(c, 0, size.at[0]), columns = crop_samples(c, 1, size.at[1]);
    Value *pixels = build_merge_axes(b, c->in[0], 0, 3), *lines[2];
    Value *top = build_mul(b, build_along(b, c->in[2], 0, 3), build_dim(b, FR_I32, extent_of(c->in[0], 1)));
    for (int i = 0; i < 2; i++) {
        Value *left = build_mul(b, build_add(b, top, rows.pixel[i]), build_dim(b, FR_I32, extent_of(c->in[0], 2)));
        Value *corners[2];
        for (int j = 0; j < 2; j++)
            corners[j] = build_cast(b, build_gather(b, pixels, build_add(b, left, columns.pixel[j]), 0), FR_F32);
        lines[i] = blend(b, corners, columns.share);
    }
    Value *inside = build_unsqueeze(b, build_binary(b, MAP_AND, rows.inside, columns.inside), 3);
    c->out[0] = build_select(b, inside, blend(b, lines, rows.share),
                             build_real(b, FR_F32, tf_real(c, "extrapolation_value", 0)));
}

const TfOperator tf_image_ops[] = {
    TF_OP("CropAndResize", crop_and_resize, 4),
    TF_OP("ResizeBicubic", resize_bicubic, 2),
    TF_OP("ResizeBilinear", resize, 2, RESIZE_LINEAR),
    TF_OP("ResizeNearestNeighbor", resize, 2, RESIZE_NEAREST),
    {0},
};
