/* Resize and Upsample. */
#include "formats/layers/indexing.h"
#include "formats/onnx/operators.h"

#include <math.h>

/* For each of the axes in turn. */
typedef struct Targets {
    Ints axes;
    Shape extents;
    double scales[FR_MAX_RANK]; /* 0 where the extent was given */
} Targets;

/* Upsample, and the first version of Resize. */
static bool has_no_modes(const OnnxCall *c) {
    return c->mode || c->version < 11;
}

/* A scale stands for the simplest fraction that rounds to it: 0.7 of 10 is 7, and 1/300 of 300 T is T. */
static Dim scaled_extent(Dim extent, double scale) {
    int64_t numerators[2] = {0, 1}, denominators[2] = {1, 0};
    for (double rest = scale;
         !denominators[1] || (float)((double)numerators[1] / (double)denominators[1]) != (float)scale;) {
        int64_t whole = (int64_t)rest, numerator = whole * numerators[1] + numerators[0];
        int64_t denominator = whole * denominators[1] + denominators[0];
        numerators[0] = numerators[1], denominators[0] = denominators[1];
        numerators[1] = numerator, denominators[1] = denominator;
        rest = 1 / fmax(rest - (double)whole, 0x1p-30);
    }
    return dim_div(dim_mul(extent, DIM(numerators[1])), DIM(denominators[1]));
}

static const Tensor *demand_per_axis(Builder *b, Value *x, int count, const char *what) {
    const Tensor *numbers =
        BUILDER_CHECK(b, type_is_float(type_of(x)), "%s must be floats", what) ? lowering_demand(b, x, what) : NULL;
    bool fits = numbers && BUILDER_CHECK(b, tensor_count(numbers) == count, "%s must be %d numbers, not %s", what,
                                         count, tensor_label(numbers).chars);
    return fits ? numbers : NULL;
}

static void read_scales(const OnnxCall *c, Value *given, Targets *targets) {
    const Tensor *scales = demand_per_axis(c->b, given, targets->axes.count, "the scales");
    for (int i = 0; scales && i < targets->axes.count; i++) {
        double scale = targets->scales[i] = tensor_real(scales, i);
        if (BUILDER_CHECK(c->b, scale >= 0x1p-24 && scale <= 0x1p24, "a scale must be from 2^-24 to 2^24"))
            targets->extents.at[i] = scaled_extent(extent_of(c->in[0], (int)targets->axes.at[i]), scale);
    }
}

static void keep_aspect_ratio(const OnnxCall *c, bool not_larger, Targets *targets) {
    double scale = not_larger ? INFINITY : 0, from[FR_MAX_RANK];
    for (int i = 0; i < targets->axes.count; i++) {
        from[i] = (double)lowering_demand_dim(c->b, extent_of(c->in[0], (int)targets->axes.at[i]), "an extent");
        scale = (not_larger ? fmin : fmax)(scale, (double)lowering_demand_dim(c->b, targets->extents.at[i], "a size") /
                                                      from[i]);
    }
    for (int i = 0; i < targets->axes.count; i++) {
        targets->scales[i] = scale;
        targets->extents.at[i] = DIM((int64_t)fmin(scale * from[i] + 0.5, 0x1p60));
    }
}

static Targets read_targets(const OnnxCall *c) {
    enum { STRETCH, NOT_LARGER };
    Targets targets = {.axes = demand_axes(c, attr_value(c, "axes"), rank_of(c->in[0]))};
    Value *sizes = c->in[3];
    if (!sizes || dim_is(count_of(sizes), 0)) {
        read_scales(c, call_operand(c, has_no_modes(c) ? 1 : 2, "scales"), &targets);
        return targets;
    }
    targets.extents = build_read_shape(c->b, sizes);
    BUILDER_CHECK(c->b, targets.extents.rank == targets.axes.count, "%d sizes for %d axes", targets.extents.rank,
                  targets.axes.count);
    int policy = attr_choice(c, "keep_aspect_ratio_policy", STRETCH, CHOICES("stretch", "not_larger", "not_smaller"));
    if (policy != STRETCH)
        keep_aspect_ratio(c, policy == NOT_LARGER, &targets);
    return targets;
}

static ResizeAttrs read_method(const OnnxCall *c) {
    static const ResizeFilter filters[] = {RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_LINEAR, RESIZE_CUBIC};
    ResizeAttrs how = {.filter = filters[attr_choice(c, "mode", 0, CHOICES("nearest", "linear", "bilinear", "cubic"))],
                       .rounded = true,
                       .antialias = attr_int(c, "antialias", 0),
                       .exclude_outside = attr_int(c, "exclude_outside", 0),
                       .cubic_coefficient = attr_real(c, "cubic_coeff_a", -0.75),
                       .outside_value = attr_real(c, "extrapolation_value", 0)};
    how.grid = (ResizeGrid)attr_choice(
        c, "coordinate_transformation_mode", has_no_modes(c) ? GRID_ASYMMETRIC : GRID_HALF_PIXEL,
        CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                "tf_half_pixel_for_nn", "tf_crop_and_resize"));
    how.rounding = (ResizeRounding)attr_choice(c, "nearest_mode", NEAREST_HALF_DOWN,
                                               CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    return how;
}

/* ONNX Runtime and PyTorch copy an image whose scales are too near 1 to change its shape. Gives 0 or 1. */
static Dim keeps_its_shape(const Value *x, const Targets *targets) {
    Dim same = DIM(1);
    bool may_blur = false;
    for (int i = 0; i < targets->axes.count; i++) {
        Dim extent = extent_of(x, (int)targets->axes.at[i]);
        double scale = targets->scales[i];
        if (scale < 1 || scale >= 2)
            return DIM(0);
        may_blur |= scale > 1 && scale < 1.5; /* from there on, only a single element stays as it is */
        same = dim_mul(same, dim_equal(targets->extents.at[i], extent));
    }
    return may_blur ? same : DIM(0);
}

static Value *copied_if(Builder *b, Dim condition, Value *x, Value *resized) {
    if (dim_is_constant(condition) || builder_failed(b))
        return condition.value ? x : resized;
    Shape before = {.rank = rank_of(x)}, after = before;
    for (int axis = 0; axis < after.rank; axis++)
        after.at[axis] = dim_sub(extent_of(resized, axis), extent_of(x, axis));
    Value *grown = build_pad_or_crop(b, x, &before, &after, PAD_CONSTANT, NULL);
    return build_select(b, build_dim(b, FR_BOOL, condition), grown, resized);
}

static void resize(OnnxCall *c) {
    Builder *b = c->b;
    Targets targets = read_targets(c);
    ResizeAttrs how = read_method(c);
    int count = targets.axes.count;
    const Tensor *crop = how.grid == GRID_CROP ? demand_per_axis(b, c->in[1], 2 * count, "the region") : NULL;
    bool blends_integers = how.filter != RESIZE_NEAREST && !type_is_float(type_of(c->in[0]));
    Value *x = blends_integers ? build_cast(b, c->in[0], FR_F32) : c->in[0];
    for (int i = 0; i < count; i++) {
        how.axis = targets.axes.at[i];
        how.extent = targets.extents.at[i];
        how.scale = targets.scales[i];
        if (has_no_modes(c))
            how.rounding = how.scale < 1 ? NEAREST_CEIL : NEAREST_FLOOR;
        how.crop_start = crop ? tensor_real(crop, i) : 0;
        how.crop_end = crop ? tensor_real(crop, count + i) : 1;
        bool whole = how.crop_start == 0 && how.crop_end == 1 && (how.scale == 0 || how.scale == 1);
        if (!whole || !dim_same(how.extent, extent_of(x, (int)how.axis)))
            x = BUILD(b, &op_resize, &how, x);
    }
    x = blends_integers ? build_cast(b, build_unary(b, MAP_ROUND_EVEN, x), type_of(c->in[0])) : x;
    c->out[0] = crop ? x : copied_if(b, keeps_its_shape(c->in[0], &targets), c->in[0], x);
}

static const OnnxOperator operators[] = {
    {"Resize", resize, 1, false, ANY_DEVICE,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode"},
    {"Upsample", resize, 1, true, ANY_DEVICE, "mode scales"},
};

const OnnxOperatorSet onnx_resize = OPERATOR_SET("", operators);
