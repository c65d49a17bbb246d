/* Convolutions, pools and resizing. */
#include "base/arithmetic.h"
#include "gpu/codegen/fused.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/types.h"
#include "gpu/ops/factor.h"

#include <math.h>

#define MOST_DIRECT_RESULTS 8 /* of one group */
#define LONGEST_DIRECT_ROW 64 /* of a kernel's taps, which are unrolled */
#define MOST_UNROLLED_TAPS 9
#define MOST_HELD_WEIGHTS 100 /* by a thread with few channels, whose time is all latency */
#define MOST_UNROLLED_POOL_TAPS 25
#define DIRECT_PIXELS 4
#define THREADS_PER_UNIT 512 /* below which work is better spread over threads than reused by them */

static bool is_at_most(Dim dim, int64_t limit) {
    return dim_is_constant(dim) && dim.value <= limit;
}

static bool is_pointwise(const Node *node) {
    const ConvAttrs *attrs = node->attrs;
    for (int axis = 0; axis < attrs->window.strides.count; axis++)
        if (!dim_is(value_extent(node->inputs[1], 1 + axis), 1) || attrs->window.strides.at[axis] != 1 ||
            !dim_is(attrs->window.before.at[axis], 0) || !dim_is(attrs->window.after.at[axis], 0))
            return false;
    return attrs->groups == 1;
}

static Operand zeros_over(const Node *node, int index, Dim lines) {
    if (!node_input(node, index))
        return (Operand){0};
    Operand zeros = operand_input(node, index);
    return operand_broadcast(&zeros, &(Shape){1, {lines}});
}

static PortableGemm conv_product(const Node *node) {
    Operand x = operand_input(node, 0), weights = operand_input(node, 1);
    int last = x.shape.rank - 1;
    Dim groups = DIM(ATTRS(node, ConvAttrs)->groups), pixels = shape_product(&node->outputs[0]->fact.shape, 0, last);
    return (PortableGemm){.a = {is_pointwise(node) ? FACTOR_STRIDED : FACTOR_IMAGE, x, last, pixels,
                                zeros_over(node, 2, pixels), .node = node},
                          .b = {FACTOR_STRIDED, weights, 1, dim_div(weights.shape.at[0], groups),
                                .zeros = zeros_over(node, 3, weights.shape.at[0])},
                          .batches = groups,
                          .depth = shape_product(&weights.shape, 1, weights.shape.rank),
                          .batch_in_columns = true};
}

/* Chooses how both factors are read, and returns the pixels that a thread takes. */
static int plan_direct(Codegen *gen, const Node *node, PortableGemm *gemm) {
    const Window *window = &ATTRS(node, ConvAttrs)->window;
    Factor *image = &gemm->a, *kernels = &gemm->b;
    int last = image->operand.shape.rank - 1, row_axis = last - 2;
    int64_t spare = codegen_likely(gen, shape_count(&node->outputs[0]->fact.shape)) /
                    ((int64_t)codegen_device(gen)->limits.units * THREADS_PER_UNIT);
    int most = power_of_two_above(max_i64(spare / 2, 2), 8);
    bool depthwise = dim_is(kernels->lines, 1) && dim_is(operand_extent(&kernels->operand, -1), 1);
    while (!depthwise && kernels->lines.value % most)
        most /= 2;
    kernels->operand = codegen_repacked(gen, node, 1, 0, last);
    kernels->lines = kernels->operand.shape.at[0];
    factor_read_across_lines(gen, kernels, most);
    image->along_depth = true;
    image->width = 1;
    if (depthwise)
        kernels->width = image->width = codegen_vector_width(gen, &image->operand, last, kernels->width);
    bool overlaps = node->op == &op_conv && window->dilations.at[row_axis] == 1 &&
                    window->strides.at[row_axis] < value_extent(node->inputs[1], -2).value;
    return overlaps ? power_of_two_above(spare / kernels->width / 2 + 1, DIRECT_PIXELS) : 1;
}

static void write_direct(Codegen *gen, const Node *node, PortableGemm *gemm) {
    const Shape *result = &node->outputs[0]->fact.shape, *weights = &node->inputs[1]->fact.shape;
    int last = result->rank - 1;
    stage_divisor(gen, "GROUP_RESULTS", gemm->b.lines);
    int pixels = plan_direct(gen, node, gemm), width = gemm->b.width;
    Dim runs = dim_ceil_div(result->at[last - 1], DIM(pixels));
    stage_epilogue(gen, node, width);
    stage_type(gen, "sum_t", gemm_sum_type(node));
    stage_factor(gen, "A", &gemm->a);
    stage_factor(gen, "B", &gemm->b);
    stage_constant(gen, "WIDTH", width);
    stage_constant(gen, "PIXELS", pixels);
    stage_constant(gen, "ROW_TAPS", weights->at[last - 1].value);
    stage_constant(gen, "ROW_STRIDE", pixels > 1 ? ATTRS(node, ConvAttrs)->window.strides.at[last - 2] : 1);
    bool holds = width < 8 && is_at_most(gemm->depth, MOST_HELD_WEIGHTS / max_i64(width, 2));
    stage_constant(gen, "UNROLLED", holds || is_at_most(gemm->depth, MOST_UNROLLED_TAPS));
    stage_constant(gen, "HELD_DEPTH",
                   holds && gemm->b.operand.is_constant && !gemm->b.zeros.type ? gemm->depth.value : 0);
    stage_dim(gen, "KERNEL_ROWS", shape_product(weights, 1, last - 1));
    stage_divisor(gen, "CHANNELS", result->at[last]);
    stage_divisor(gen, "RUNS", runs);
    codegen_name(gen, "direct convolution");
    stage_end_each(gen, gpu_conv_direct_h, dim_mul(dim_mul(shape_product(result, 0, last - 1), runs), result->at[last]),
                   width);
}

void write_conv(Codegen *gen, const Node *node) {
    PortableGemm gemm = conv_product(node);
    if (!dim_is(gemm.batches, 1) && is_at_most(gemm.b.lines, MOST_DIRECT_RESULTS) &&
        is_at_most(value_extent(node->inputs[1], -2), LONGEST_DIRECT_ROW))
        write_direct(gen, node, &gemm);
    else
        write_portable_gemm(gen, node, &gemm);
}

void write_pool(Codegen *gen, const Node *node) {
    static const ReduceFunction folds[] = {
        [POOL_MAX] = REDUCE_MAX, [POOL_AVERAGE] = REDUCE_MEAN, [POOL_SUM] = REDUCE_SUM};
    const PoolAttrs *attrs = node->attrs;
    Operand x = operand_input(node, 0), y = operand_output(node, 0);
    Shape taps = shape_of_extents(attrs->kernel.count, attrs->kernel.at);
    int width =
        codegen_vector_width(gen, &x, x.shape.rank - 1, (int)min_i64(widest_vector(x.type), attrs->indices ? 8 : 16));
    stage_vectors(gen, "X", &x, width);
    stage_vectors(gen, "Y", &y, width);
    if (attrs->indices) {
        Operand found = operand_output(node, 1);
        stage_operand(gen, "FOUND", &found);
    }
    stage_source(gen, gpu_map_h);
    /* Comparing in fewer than 32 bits costs a GPU more instructions. */
    bool is_narrow = attrs->function == POOL_MAX && type_is_integer(x.type) && type_size(x.type) < 4;
    stage_fold(gen, "FOLD", folds[attrs->function], is_narrow ? FR_I32 : x.type);
    stage_number(gen, "BLANK", x.type,
                 attrs->function != POOL_MAX ? 0
                 : type_is_float(x.type)     ? -INFINITY
                                             : type_lowest(x.type));
    stage_window(gen, node, &attrs->window, taps.at, &x);
    stage_divisor(gen, "CHANNELS", operand_extent(&y, -1));
    stage_dim(gen, "ALL_TAPS", shape_count(&taps));
    stage_constant(gen, "UNROLLED", is_at_most(shape_count(&taps), MOST_UNROLLED_POOL_TAPS));
    stage_constant(gen, "INTEGERS", !type_is_float(x.type));
    stage_constant(gen, "AVERAGES", attrs->function == POOL_AVERAGE);
    stage_constant(gen, "COUNTS_PADDING", attrs->count_padding);
    stage_end_each(gen, gpu_pool_h, shape_count(&y.shape), width);
}

static void declare_resampling(Codegen *gen, const ResizeAttrs *attrs, fr_type type) {
    fr_type position = codegen_device(gen)->limits.has_f64 ? FR_F64 : FR_F32;
    fr_type blend = type_is_float(type) ? type_widened(type) : position;
    stage_type(gen, "position_t", position);
    stage_type(gen, "blend_t", blend);
    stage_number(gen, "SCALE", position, attrs->scale);
    stage_number(gen, "CROP_START", position, attrs->crop_start);
    stage_number(gen, "CROP_END", position, attrs->crop_end);
    stage_number(gen, "CUBIC_COEFFICIENT", blend, attrs->cubic_coefficient);
    stage_number(gen, "OUTSIDE_VALUE", type, attrs->outside_value);
    stage_printf(gen, "#define BLENDED_VALUE %s\n", dialect_cast(blend, type_widened(type), "blended").chars);
    stage_constant(gen, "HAS_SCALE", attrs->scale > 0);
    stage_constant(gen, "ROUNDED", attrs->rounded);
    stage_constant(gen, "INTEGERS", !type_is_float(type));
    stage_constant(gen, "ANTIALIAS", attrs->antialias);
    stage_constant(gen, "EXCLUDE_OUTSIDE", attrs->exclude_outside);
    stage_constant(gen, "FILTER", attrs->filter);
    STAGE_ENUM(gen, RESIZE_NEAREST);
    STAGE_ENUM(gen, RESIZE_LINEAR);
    stage_constant(gen, "GRID", attrs->grid);
    STAGE_ENUM(gen, GRID_HALF_PIXEL_SYMMETRIC);
    STAGE_ENUM(gen, GRID_PYTORCH_HALF_PIXEL);
    STAGE_ENUM(gen, GRID_ALIGN_CORNERS);
    STAGE_ENUM(gen, GRID_ASYMMETRIC);
    STAGE_ENUM(gen, GRID_TF_HALF_PIXEL);
    STAGE_ENUM(gen, GRID_CROP);
    stage_constant(gen, "ROUNDING", attrs->rounding);
    STAGE_ENUM(gen, NEAREST_HALF_DOWN);
    STAGE_ENUM(gen, NEAREST_HALF_UP);
    STAGE_ENUM(gen, NEAREST_CEIL);
}

void write_resize(Codegen *gen, const Node *node) {
    const ResizeAttrs *attrs = node->attrs;
    Operand x = operand_input(node, 0), y = operand_output(node, 0);
    int axis = (int)attrs->axis, rank = x.shape.rank;
    int width = codegen_pack_width(gen, &x, axis + 1, (int)min_i64(widest_vector(x.type), 8));
    stage_source(gen, gpu_map_h);
    stage_vectors(gen, "X", &x, width);
    stage_vectors(gen, "Y", &y, width);
    stage_offsets(gen, "OUTER_OFFSET", &x, 0, axis);
    stage_offsets(gen, "INNER_OFFSET", &x, axis + 1, rank);
    stage_dim(gen, "AXIS_PITCH", x.strides[axis]);
    stage_dim(gen, "FROM", x.shape.at[axis]);
    stage_divisor(gen, "TO", y.shape.at[axis]);
    stage_divisor(gen, "INNER", shape_product(&y.shape, axis + 1, rank));
    declare_resampling(gen, attrs, x.type);
    stage_end_each(gen, gpu_resize_h, shape_count(&y.shape), width);
}
