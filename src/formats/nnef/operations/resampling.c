#include "formats/layers/indexing.h"
#include "formats/layers/layers.h"
#include "formats/layers/sampling.h"
#include "formats/nnef/operations/operations.h"
#include "graph/source.h"

#include <math.h>

Value *nnef_repeat(Builder *b, Value *x, int axis, Dim times) {
    if (dim_is(times, 1))
        return x;
    Value *raised = build_unsqueeze(b, x, axis + 1);
    Shape shape = shape_of(raised);
    if (!raised)
        return NULL;
    shape.at[axis + 1] = times;
    return build_merge_axes(b, build_broadcast(b, raised, &shape), axis, 2);
}

static Shape read_factors(const Call *call, const Value *x) {
    Shape factors = arg_shape(call, "factor");
    return check_rank(call->b, x, factors.rank + 2, "the input") ? factors : (Shape){0};
}

static Item lower_nearest_upsample(const Call *call) {
    Value *x = arg_tensor(call, "input");
    Shape factors = read_factors(call, x);
    for (int i = 0; i < factors.rank; i++)
        x = nnef_repeat(call->b, x, i + 2, factors.at[i]);
    return item_of_tensor(x);
}

/* op_resize repeats the edge. For another border, the image is padded by one element and the result cut back. */
static Item lower_multilinear_upsample(const Call *call) {
    static const char *const methods[] = {"symmetric", "asymmetric", "aligned", NULL};
    static const ResizeGrid grids[] = {GRID_HALF_PIXEL, GRID_ASYMMETRIC, GRID_ALIGN_CORNERS};
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    Shape factors = read_factors(call, x), margin = {.rank = rank_of(x)}, excess = margin, extents = factors;
    ResizeAttrs how = {.filter = RESIZE_LINEAR, .grid = grids[arg_choice(call, "method", methods)]};
    Border border = arg_border(call);
    bool pads = how.grid != GRID_ALIGN_CORNERS && border != PAD_EDGE && border != BORDER_IGNORE;
    for (int i = 0; i < factors.rank; i++) {
        margin.at[i + 2] = DIM(pads);
        excess.at[i + 2] = dim_mul(factors.at[i], DIM(-(int)pads));
        extents.at[i] = dim_mul(dim_add(extent_of(x, i + 2), DIM(pads ? 2 : 0)), factors.at[i]);
    }
    x = build_pad_or_crop(b, x, &margin, &margin, pads ? (PadMode)border : PAD_CONSTANT, NULL);
    return item_of_tensor(
        build_pad_or_crop(b, build_resize(b, x, 2, &extents, how), &excess, &excess, PAD_CONSTANT, NULL));
}

/* Exact for a symbolic extent too, since a float is a ratio of whole numbers. */
static Dim scaled_extent(Builder *b, Dim extent, double scale) {
    if (!BUILDER_CHECK(b, scale > 0 && scale < 0x1p30, "a scale must be positive and below 2^30"))
        return extent;
    if (dim_is_constant(extent))
        return DIM(scalar_cast((Scalar){.real = (float)extent.value * (float)scale}, FR_F64, FR_I64).integer);
    int64_t denominator = 1;
    for (; scale != floor(scale) && denominator < INT32_MAX; denominator *= 2)
        scale *= 2;
    return dim_div(dim_mul(extent, DIM((int64_t)scale)), DIM(denominator));
}

static ResizeAttrs read_resampler(const Call *call) {
    static const char *const grids[] = {[GRID_HALF_PIXEL] = "half_pixel",
                                        [GRID_HALF_PIXEL_SYMMETRIC] = "half_pixel_symmetric",
                                        [GRID_PYTORCH_HALF_PIXEL] = "pytorch_half_pixel",
                                        [GRID_ALIGN_CORNERS] = "align_corners",
                                        [GRID_ASYMMETRIC] = "asymmetric",
                                        [GRID_TF_HALF_PIXEL] = "tf_half_pixel_for_nn",
                                        [GRID_CROP] = "tf_crop_and_resize",
                                        NULL};
    static const char *const filters[] = {
        [RESIZE_NEAREST] = "nearest", [RESIZE_LINEAR] = "linear", [RESIZE_CUBIC] = "cubic", NULL};
    static const char *const roundings[] = {[NEAREST_HALF_DOWN] = "round_prefer_floor",
                                            [NEAREST_HALF_UP] = "round_prefer_ceil",
                                            [NEAREST_FLOOR] = "floor",
                                            [NEAREST_CEIL] = "ceil",
                                            NULL};
    ResizeAttrs how = {.grid = (ResizeGrid)arg_choice(call, "coord_transformer", grids)};
    how.filter = (ResizeFilter)arg_choice(call, "interpolator", filters);
    how.rounding = (ResizeRounding)arg_choice(call, "nearest_mode", roundings);
    how.cubic_coefficient = arg_real(call, "cubic_coeff_a");
    how.exclude_outside = arg_integer(call, "exclude_outside");
    how.antialias = arg_integer(call, "antialias");
    how.outside_value = arg_real(call, "extrapolation_value");
    return how;
}

static Item lower_resize(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input"), *given = arg_optional(call, "scales");
    const Tensor *scales =
        given && !dim_is(count_of(given), 0) ? lowering_demand(b, build_cast(b, given, FR_F32), "the scales") : NULL;
    Shape sizes = scales ? (Shape){0} : arg_shape(call, "sizes");
    ResizeAttrs how = read_resampler(call);
    if (!BUILDER_CHECK(b, (scales ? tensor_count(scales) : sizes.rank) == rank_of(x),
                       "there must be a scale or a size for each axis"))
        return (Item){0};
    const Tensor *crop = how.grid == GRID_CROP ? lowering_demand(b, arg_as(call, "roi", FR_F32), "the region") : NULL;
    if (crop && !BUILDER_CHECK(b, tensor_count(crop) == 2 * (int64_t)rank_of(x), "the region must span every axis"))
        return (Item){0};
    for (int axis = 0; axis < rank_of(x); axis++) {
        how.axis = axis;
        how.crop_start = crop ? tensor_real(crop, axis) : 0;
        how.crop_end = crop ? tensor_real(crop, rank_of(x) + axis) : 1;
        how.scale = scales ? tensor_real(scales, axis) : 0;
        how.extent = scales ? scaled_extent(b, extent_of(x, axis), how.scale) : sizes.at[axis];
        bool is_cropped = how.crop_start != 0 || how.crop_end != 1;
        if (is_cropped || (scales ? how.scale != 1 : !dim_same(how.extent, extent_of(x, axis))))
            x = BUILD(b, &op_resize, &how, x);
    }
    return item_of_tensor(x);
}

static Item lower_grid_sample(const Call *call) {
    static const char *const modes[] = {"bilinear", "linear", "nearest", "bicubic", "cubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    static const ResizeFilter filters[] = {RESIZE_LINEAR, RESIZE_LINEAR, RESIZE_NEAREST, RESIZE_CUBIC, RESIZE_CUBIC};
    Value *x = arg_tensor(call, "input"), *grid = arg_tensor(call, "grid");
    bool corners = arg_integer(call, "align_corners");
    SampleEdge edges[] = {EDGE_ZEROS, EDGE_BORDER, corners ? EDGE_REFLECT_CENTRES : EDGE_REFLECT_EDGES};
    ResizeFilter filter = filters[arg_choice(call, "mode", modes)];
    return item_of_tensor(
        build_grid_sample(call->b, x, grid, filter, edges[arg_choice(call, "padding_mode", paddings)], corners));
}

#define RESIZE_PARAMETERS                                                                                              \
    "(input, scales = false, sizes = [], coord_transformer = 'half_pixel', interpolator = 'nearest', "                 \
    "nearest_mode = 'floor', cubic_coeff_a = -0.75, exclude_outside = false, antialias = false, "                      \
    "extrapolation_value = 0.0, roi = false)"
#define GRID_PARAMETERS "(input, grid, mode = 'bilinear', padding_mode = 'zeros', align_corners = false)"

const Primitive nnef_resampling[] = {
    OPERATION("nearest_upsample(input, factor)", lower_nearest_upsample),
    OPERATION("multilinear_upsample(input, factor, method = 'symmetric', border = 'replicate')",
              lower_multilinear_upsample),
    OPERATION("tract_core_resize" RESIZE_PARAMETERS, lower_resize),
    OPERATION("tract_onnx_resize" RESIZE_PARAMETERS, lower_resize),
    OPERATION("tract_core_grid_sample" GRID_PARAMETERS, lower_grid_sample),
    OPERATION("tract_onnx_grid_sample" GRID_PARAMETERS, lower_grid_sample),
    {0},
};
