/* Sampling on grids, regions of interest and box suppression. */
#include "formats/layers/indexing.h"
#include "formats/layers/sampling.h"
#include "formats/layers/windows.h"
#include "formats/onnx/operators/linear.h"

enum { MOST_AXES = 3 };

static void grid_sample(OnnxCall *c) {
    static const ResizeFilter filters[] = {RESIZE_LINEAR, RESIZE_LINEAR, RESIZE_NEAREST, RESIZE_CUBIC, RESIZE_CUBIC};
    bool corners = attr_int(c, "align_corners", 0);
    SampleEdge edges[] = {EDGE_ZEROS, EDGE_BORDER, corners ? EDGE_REFLECT_CENTRES : EDGE_REFLECT_EDGES};
    int mode = attr_choice(c, "mode", 0, CHOICES("linear", "bilinear", "nearest", "cubic", "bicubic"));
    int edge = attr_choice(c, "padding_mode", 0, CHOICES("zeros", "border", "reflection"));
    c->out[0] = build_grid_sample(c->b, c->in[0], c->in[1], filters[mode], edges[edge], corners);
}

static void affine_grid(OnnxCall *c) {
    Builder *b = c->b;
    Shape size = build_read_shape(b, c->in[1]), column = {.rank = size.rank};
    int axes = size.rank - 2;
    if (!BUILDER_CHECK(b, axes == 2 || axes == 3, "the size must have 4 or 5 entries"))
        return;
    Value *matrices = build_widened(b, c->in[0]);
    fr_type type = type_of(matrices);
    for (int i = 0; i < size.rank; i++)
        column.at[i] = i == 0 ? size.at[0] : DIM(i == size.rank - 1 ? axes : 1);
    Value *grid = build_reshape(b, build_index(b, matrices, 2, DIM(axes)), &column);
    for (int axis = 0; axis < axes; axis++) {
        Dim extent = size.at[axis + 2], last = dim_sub(extent, DIM(1));
        Value *steps = build_sub(b, build_scaled(b, build_positions(b, type, extent), 2), build_dim(b, type, last));
        Value *place =
            build_div(b, steps, build_dim(b, type, attr_int(c, "align_corners", 0) ? dim_max(last, DIM(1)) : extent));
        Value *factors = build_reshape(b, build_index(b, matrices, 2, DIM(axes - 1 - axis)), &column);
        grid = build_add(b, grid, build_mul(b, build_along(b, place, axis + 1, size.rank), factors));
    }
    c->out[0] = build_cast(b, grid, type_of(c->in[0]));
}

/* Where each tap of each window lies along one axis, as [taps, result...]. */
static Value *tap_places(Builder *b, const Window *window, const Ints *kernel, int axis, Dim windows, Dim taps) {
    int64_t later = 1;
    for (int i = axis + 1; i < kernel->count; i++)
        later *= kernel->at[i];
    Value *tap = build_with(b, MAP_MOD, build_with(b, MAP_DIV, build_positions(b, FR_I64, taps), (double)later),
                            (double)kernel->at[axis]);
    Value *first = build_scaled(b, build_positions(b, FR_I64, windows), (double)window->strides.at[axis]);
    first = build_sub(b, first, build_dim(b, FR_I64, window->before.at[axis]));
    tap = build_scaled(b, tap, (double)window->dilations.at[axis]);
    return build_add(b, build_along(b, tap, 0, kernel->count + 1), build_along(b, first, axis + 1, kernel->count + 1));
}

/* [N, groups * rest, ...] as [N * groups, rest, ...]. */
static Value *groups_as_batch(Builder *b, Value *x, Dim groups) {
    return build_merge_axes(b, build_split_axis(b, x, 1, groups, dim_div(extent_of(x, 1), groups)), 0, 2);
}

/* Samples each tap at its moved place, which leaves a plain product. */
static void deform_conv(OnnxCall *c) {
    enum { X, FILTERS, OFFSETS, BIAS, MASK };
    Builder *b = c->b;
    Dim batch = extent_of(c->in[X], 0), offset_groups = DIM(attr_count(c, "offset_group", 1)),
        groups = DIM(attr_count(c, "group", 1));
    Value *image = build_channels_last(b, groups_as_batch(b, c->in[X], offset_groups)), *places[MOST_AXES];
    Ints kernel = kernel_of_weights(b, build_channels_last(b, c->in[FILTERS]));
    Window window = call_window(c, &kernel, image);
    if (!check_rank(b, c->in[OFFSETS], rank_of(image), "the offsets"))
        return;
    Shape filters = shape_of(c->in[FILTERS]), result = shape_of(c->in[OFFSETS]);
    Dim taps = shape_product(&filters, 2, filters.rank), depth = dim_mul(filters.at[1], taps);
    Value *offsets = build_split_axis(b, groups_as_batch(b, build_widened(b, c->in[OFFSETS]), offset_groups), 1, taps,
                                      DIM(kernel.count));
    for (int axis = 0; axis < kernel.count; axis++)
        places[axis] = build_add(
            b, build_index(b, offsets, 2, DIM(axis)),
            build_cast(b, tap_places(b, &window, &kernel, axis, result.at[axis + 2], taps), type_of(offsets)));
    Value *samples = build_sample(b, image, places, RESIZE_LINEAR, EDGE_ZEROS);
    if (c->in[MASK])
        samples = build_mul(b, samples, build_unsqueeze(b, groups_as_batch(b, c->in[MASK], offset_groups), -1));
    Value *columns = build_reshape(b, build_channels_first(b, samples),
                                   SHAPE(batch, groups, depth, shape_product(&result, 2, result.rank)));
    Value *y = build_matmul(b, build_reshape(b, c->in[FILTERS], SHAPE(groups, dim_div(filters.at[0], groups), depth)),
                            columns);
    result.at[1] = filters.at[0];
    y = build_reshape(b, y, &result);
    c->out[0] = c->in[BIAS] ? build_add(b, y, build_along(b, c->in[BIAS], 1, result.rank)) : y;
}

static Value *pooled_regions(const OnnxCall *c, const RoiAttrs *attrs, Value *boxes, Value *items) {
    Builder *b = c->b;
    Value *x = build_channels_last(b, build_cast(b, c->in[0], FR_F32));
    Value *y = BUILD(b, &op_roi_pool, attrs, x, boxes, build_cast(b, items, FR_I64));
    return build_cast(b, build_channels_first(b, y), type_of(c->in[0]));
}

static Value *boxes_in_pixels(const OnnxCall *c, Value *boxes) {
    return build_scaled(c->b, build_cast(c->b, boxes, FR_F32), attr_real(c, "spatial_scale", 1));
}

static void roi_align(OnnxCall *c) {
    RoiAttrs attrs = {.mode = (RoiMode)attr_choice(c, "mode", ROI_ALIGN_AVERAGE, CHOICES("avg", "max")),
                      .rows = attr_count(c, "output_height", 1),
                      .columns = attr_count(c, "output_width", 1),
                      .samples = attr_int(c, "sampling_ratio", 0),
                      .whole_pixel = attr_choice(c, "coordinate_transformation_mode", c->version < 16,
                                                 CHOICES("half_pixel", "output_half_pixel"))};
    Value *boxes = build_with(c->b, MAP_SUB, boxes_in_pixels(c, c->in[1]), attrs.whole_pixel ? 0 : 0.5);
    c->out[0] = pooled_regions(c, &attrs, boxes, c->in[2]);
}

/* A box names its first and last pixels. */
static void max_roi_pool(OnnxCall *c) {
    Builder *b = c->b;
    Ints bins = attr_axis_ints(c, "pooled_shape", 2, 1);
    RoiAttrs attrs = {
        .mode = ROI_POOL_MAX, .rows = bins.at[0], .columns = bins.at[1], .samples = 1, .whole_pixel = true};
    Value *boxes = build_unary(b, MAP_ROUND, boxes_in_pixels(c, build_slice(b, c->in[1], 1, DIM(1), DIM(4), 1)));
    boxes = build_add(b, boxes, build_cast(b, build_integers(b, 4, (int64_t[]){0, 0, 1, 1}), FR_F32));
    c->out[0] = pooled_regions(c, &attrs, boxes, build_index(b, c->in[1], 1, DIM(0)));
}

static void non_max_suppression(OnnxCall *c) {
    Builder *b = c->b;
    Value *inputs[NMS_INPUTS] = {[NMS_MOST] = build_integer(b, FR_I64, 0), [NMS_OVERLAP] = build_real(b, FR_F32, 0)};
    for (int i = 0; i < NMS_INPUTS; i++)
        if (c->in[i] && (i < NMS_MOST || !dim_is(count_of(c->in[i]), 0)))
            inputs[i] =
                build_cast(b, i < NMS_MOST ? c->in[i] : build_scalar(b, c->in[i]), i == NMS_MOST ? FR_I64 : FR_F32);
    if (attr_int(c, "center_point_box", 0))
        inputs[NMS_BOXES] = build_box_corners(b, inputs[NMS_BOXES]);
    c->out[0] = builder_op(b, &op_nms, NULL, NMS_INPUTS, inputs);
}

static const OnnxOperator operators[] = {
    {"AffineGrid", affine_grid, 2, 0, ANY_DEVICE, "align_corners"},
    {"DeformConv", deform_conv, 3, 0, ANY_DEVICE, "dilations group kernel_shape offset_group pads strides"},
    {"GridSample", grid_sample, 2, 0, ANY_DEVICE, "align_corners mode padding_mode"},
    {"MaxRoiPool", max_roi_pool, 2, 0, HOST_ONLY, "pooled_shape spatial_scale"},
    {"NonMaxSuppression", non_max_suppression, 2, 0, HOST_ONLY, "center_point_box"},
    {"RoiAlign", roi_align, 3, 0, HOST_ONLY,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
};

static const OnnxOperator contributed[] = {
    {"GridSample", grid_sample, 2, 0, ANY_DEVICE, "align_corners mode padding_mode"}};

const OnnxOperatorSet onnx_vision = OPERATOR_SET("", operators);
const OnnxOperatorSet onnx_contributed_vision = OPERATOR_SET(CONTRIBUTED, contributed);
