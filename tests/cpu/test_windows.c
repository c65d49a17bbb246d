/* Convolutions, pools and resampling. */
#include "base/arithmetic.h"
#include "cpu/cases.h"
#include "cpu/cpu.h"
#include "cpu/kernel_set.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct Geometry {
    int rank;
    int64_t image[FR_MAX_RANK], weights[FR_MAX_RANK]; /* without their channels */
    Window window;
} Geometry;

static Geometry pick_geometry(Case *t, bool transposed) {
    int axes = one_in(t, 2) ? 2 : (int)pick(t, 1, 3);
    Geometry g = {.rank = axes + 2, .image = {pick(t, 1, 2)}};
    g.window.strides.count = g.window.dilations.count = g.window.before.rank = g.window.after.rank = axes;
    bool pointwise = one_in(t, 6);
    for (int axis = 0; axis < axes; axis++) {
        int64_t kernel = pointwise ? 1 : pick(t, 1, axes == 3 ? 3 : 5), dilation = one_in(t, 4) ? 2 : 1;
        int64_t span = (kernel - 1) * dilation + 1, most = pointwise || one_in(t, 3) ? 0 : transposed ? span / 2 : span;
        int64_t before = pick(t, 0, most), after = pick(t, transposed ? -1 : 0, most);
        g.weights[1 + axis] = kernel;
        g.image[1 + axis] =
            max_i64(1, transposed ? 2 : span - before - after) + pick(t, 0, axes == 1 ? 40 : 14 / axes / 2 + 2);
        g.window.strides.at[axis] = one_in(t, 2) ? 1 : pick(t, 1, 3);
        g.window.dilations.at[axis] = dilation;
        g.window.before.at[axis] = DIM(before);
        g.window.after.at[axis] = DIM(after);
    }
    return g;
}

static Value *convolve(Case *t, const Op *op, Geometry *g, int64_t groups, int64_t depth, int64_t columns, bool bytes) {
    fr_type type = !bytes         ? FR_F32
                   : one_in(t, 2) ? FR_I8
                                  : FR_U8,
            weight_type = !bytes         ? FR_F32
                          : one_in(t, 3) ? FR_U8
                                         : FR_I8;
    g->image[g->rank - 1] = groups * depth;
    g->weights[0] = groups * columns;
    g->weights[g->rank - 1] = depth;
    Value *x = viewed_operand(t, type, g->rank, g->image, false);
    Value *weights = viewed_operand(t, weight_type, g->rank, g->weights, bytes || !one_in(t, 6));
    Value *zero = bytes ? viewed_operand(t, type, 0, NULL, one_in(t, 2)) : NULL;
    Value *zeros = bytes && one_in(t, 3) ? viewed_operand(t, weight_type, (int)pick(t, 0, 1), g->weights, true) : NULL;
    t->tolerance = 2e-5 * sqrt(1 + (double)depth / 4);
    return with_epilogue(t, BUILD(t->b, op, &((ConvAttrs){g->window, groups}), x, weights, zero, zeros));
}

static Value *any_conv(Case *t, const Op *op, bool bytes) {
    Geometry g = pick_geometry(t, op == &op_deconv);
    if (one_in(t, 3))
        return convolve(t, op, &g, pick_extent(t, 90), 1, 1, bytes);
    int64_t narrow = 2 << pick(t, 0, 2);
    if (one_in(t, 6))
        return convolve(t, op, &g, pick(t, 2, 11), narrow, narrow, bytes);
    if (one_in(t, 6))
        return convolve(t, op, &g, pick(t, 2, 21), pick(t, 1, 2), narrow, bytes);
    int64_t groups = one_in(t, 3) ? pick(t, 2, 3) : 1, depth = pick_extent(t, 50 / groups);
    return convolve(t, op, &g, groups, depth, pick_extent(t, depth > 8 ? 20 : 80), bytes);
}

static Value *float_conv(Case *t) {
    return any_conv(t, &op_conv, false);
}

static Value *byte_conv(Case *t) {
    return any_conv(t, &op_conv, true);
}

static Value *bf16_conv(Case *t) {
    Geometry g = pick_geometry(t, false);
    int64_t groups = one_in(t, 4) ? 2 : 1, depth = pick(t, 3, 40);
    g.image[g.rank - 1] = groups * depth;
    g.weights[0] = groups * pick(t, 9, 40);
    g.weights[g.rank - 1] = depth;
    Value *x = rounded_to_bf16(t, g.rank, g.image, false), *weights = rounded_to_bf16(t, g.rank, g.weights, true);
    t->tolerance = 2e-5 * sqrt(1 + (double)depth / 4);
    return with_epilogue(t, BUILD(t->b, &op_conv, &((ConvAttrs){g.window, groups}), x, weights, NULL, NULL));
}

static Value *float_deconv(Case *t) {
    return any_conv(t, &op_deconv, false);
}

static Value *byte_deconv(Case *t) {
    return any_conv(t, &op_deconv, true);
}

static Value *deconv_of_blocks(Case *t) {
    Geometry g = pick_geometry(t, true);
    for (int axis = 0; axis < g.rank - 2; axis++) {
        g.weights[1 + axis] = g.window.strides.at[axis] = pick(t, 1, 3);
        g.window.dilations.at[axis] = 1;
        g.window.before.at[axis] = g.window.after.at[axis] = DIM(0);
    }
    g.image[1] += g.rank == 3 ? pick_extent(t, 150) : 0;
    return convolve(t, &op_deconv, &g, 1, pick_extent(t, 40), 7 + pick_extent(t, 80), !one_in(t, 3));
}

static Value *conv_to_few_channels(Case *t) {
    Geometry g = pick_geometry(t, false);
    return convolve(t, &op_conv, &g, 1, pick(t, 16, 70), one_in(t, 2) ? 1 : pick(t, 2, 7), false);
}

/* Deep enough for several blocks, some of which meet padding alone. */
static Value *widely_dilated_conv(Case *t) {
    int axes = (int)pick(t, 1, 3);
    Geometry g = {.rank = axes + 2, .image = {pick(t, 1, 2)}};
    g.window.strides.count = g.window.dilations.count = g.window.before.rank = g.window.after.rank = axes;
    for (int axis = 0; axis < axes; axis++) {
        g.weights[1 + axis] = 3;
        g.image[1 + axis] = pick(t, 1, 12 / axes);
        g.window.strides.at[axis] = pick(t, 1, 2);
        g.window.dilations.at[axis] = pick(t, 1, 12 / axes);
        g.window.before.at[axis] = g.window.after.at[axis] = DIM(g.window.dilations.at[axis]);
    }
    return convolve(t, &op_conv, &g, 1, pick(t, 400, 700) / axes / axes, pick(t, 8, 20), false);
}

static Geometry three_by_three(Case *t, int64_t side) {
    Geometry g = {.rank = 4,
                  .image = {side < 10 ? pick(t, 1, 2) : 1, side, side + pick(t, -1, 2)},
                  .weights = {0, 3, 3},
                  .window = {{2, {1, 1}}, {2, {1, 1}}, {.rank = 2}, {.rank = 2}}};
    for (int axis = 0; axis < 2; axis++) {
        g.window.before.at[axis] = DIM(pick(t, 0, 2));
        g.window.after.at[axis] = DIM(pick(t, 0, 2));
    }
    return g;
}

static Value *depthwise_3x3(Case *t, bool bytes) {
    Geometry g = three_by_three(t, pick(t, 5, one_in(t, 4) ? 40 : 9));
    for (int axis = 0; axis < 2; axis++)
        g.window.strides.at[axis] = pick(t, 1, 2);
    g.window.dilations.at[0] = pick(t, 1, 2);
    return convolve(t, &op_conv, &g, 1 + pick_extent(t, g.image[1] > 20 ? 20 : 400), 1, 1, bytes);
}

static Value *square_slide(Case *t) {
    Geometry g = three_by_three(t, pick(t, 7, 10));
    const int64_t group = one_in(t, 2) ? 1 : 2 << pick(t, 0, 4);
    g.image[2] = pick(t, 7, group == 1 && one_in(t, 4) ? 130 : 20);
    g.weights[1] = g.weights[2] = group > 1 ? 3 : 5 + 2 * pick(t, 0, 2);
    g.image[1] += g.weights[1] == 9 ? 2 : 0;
    g.image[2] += g.weights[1] == 9 ? 2 : 0;
    for (int axis = 0; axis < 2; axis++) {
        g.window.strides.at[axis] = pick(t, 1, 2);
        g.window.before.at[axis] = DIM(pick(t, 0, g.weights[1]));
    }
    return convolve(t, &op_conv, &g, pick(t, 2, 2 + 40 / group), group, group, false);
}

static Value *depthwise_floats(Case *t) {
    return depthwise_3x3(t, false);
}

static Value *depthwise_bytes(Case *t) {
    return depthwise_3x3(t, true);
}

static Value *winograd_conv(Case *t) {
    int64_t side = one_in(t, 2) ? pick(t, 6, 9) : pick(t, 10, 22);
    Geometry g = three_by_three(t, side);
    return convolve(t, &op_conv, &g, 1, pick(t, 16, 36), pick(t, 12, side < 14 ? 80 : 24), false);
}

/* Each of the other windows in turn, and every other time with a value that is not finite. */
static Value *other_winograd_conv(Case *t) {
    static const struct {
        int rank;
        int64_t taps[2], stride;
    } windows[] = {{4, {3, 3}, 2}, {4, {5, 5}, 1}, {4, {1, 3}, 1}, {4, {3, 1}, 1}, {4, {1, 7}, 1},
                   {4, {7, 1}, 1}, {3, {3}, 1},    {3, {5}, 1},    {3, {7}, 1}};
    const int which = t->number / 4 % COUNT_OF(windows), axes = windows[which].rank - 2;
    const int64_t stride = windows[which].stride;
    Geometry g = {.rank = axes + 2, .image = {pick(t, 1, 2)}, .weights = {stride * pick(t, 48, 70)}};
    g.window.strides.count = g.window.dilations.count = g.window.before.rank = g.window.after.rank = axes;
    for (int axis = 0; axis < axes; axis++) {
        const int64_t taps = g.weights[1 + axis] = windows[which].taps[axis];
        g.image[1 + axis] = taps + stride * (axes == 1 ? pick(t, 60, 90) : pick(t, 7, 9));
        g.window.strides.at[axis] = stride;
        g.window.dilations.at[axis] = 1;
        g.window.before.at[axis] = DIM(pick(t, 0, taps - 1));
        g.window.after.at[axis] = DIM(pick(t, 0, taps - 1));
    }
    const int64_t depth = stride * pick(t, 60, 70);
    if (t->number % 2)
        return convolve(t, &op_conv, &g, 1, depth, g.weights[0], false);
    g.image[g.rank - 1] = g.weights[g.rank - 1] = depth;
    Tensor x = random_tensor(t->random, FR_F32, g.rank, g.image);
    ((float *)x.data)[pick(t, 0, tensor_count(&x) - 1)] = one_in(t, 2) ? NAN : INFINITY;
    t->tolerance = 2e-5 * sqrt(1 + (double)depth / 4);
    return BUILD(t->b, &op_conv, &((ConvAttrs){g.window, 1}), case_given(t, x),
                 viewed_operand(t, FR_F32, g.rank, g.weights, true), NULL, NULL);
}

static Value *grouped_winograd_conv(Case *t) {
    Geometry g = three_by_three(t, pick(t, 10, 14));
    const int64_t columns = 16 << pick(t, 0, 3);
    return convolve(t, &op_conv, &g, pick(t, 2, 2 + 48 / columns), pick(t, 24, 36), columns, false);
}

static Value *byte_winograd_conv(Case *t) {
    const bool deep = one_in(t, 4);
    Geometry g = three_by_three(t, pick(t, 15, deep ? 17 : 30));
    g.image[3] = g.weights[3] = deep ? pick(t, 130, 300) : pick(t, 48, 70);
    g.weights[0] = pick(t, 16, deep || g.image[1] > 20 ? 32 : 80);
    const fr_type type = one_in(t, 2) ? FR_I8 : FR_U8, weight_type = one_in(t, 4) ? FR_U8 : FR_I8;
    Value *x = viewed_operand(t, type, 4, g.image, false),
          *weights = viewed_operand(t, weight_type, 4, g.weights, true);
    Value *zeros = weight_type == FR_U8 ? build_real(t->b, FR_U8, 128) : NULL;
    return with_epilogue(t, BUILD(t->b, &op_conv, &((ConvAttrs){g.window, 1}), x, weights,
                                  viewed_operand(t, type, 0, NULL, one_in(t, 2)), zeros));
}

/* The largest sums that a block of channels can have, and the largest transformed values. */
static Value *extreme_byte_conv(Case *t) {
    Geometry g = three_by_three(t, 20);
    g.image[2] = 20;
    for (int axis = 0; axis < 2; axis++)
        g.window.before.at[axis] = g.window.after.at[axis] = DIM(1);
    g.image[3] = g.weights[3] = pick(t, 220, 230);
    g.weights[0] = 16;
    Tensor x = random_tensor(t->random, FR_I8, 4, g.image), weights = random_tensor(t->random, FR_I8, 4, g.weights);
    const bool varies = one_in(t, 2);
    for (Tensor *each = &x; each; each = each == &x ? &weights : NULL)
        for (int64_t at = 0; at < tensor_count(each); at += g.image[3])
            memset((char *)each->data + at, varies && one_in(t, 2) ? INT8_MAX : INT8_MIN, (size_t)g.image[3]);
    t->tolerance = 0;
    return BUILD(t->b, &op_conv, &((ConvAttrs){g.window, 1}), case_given(t, x), case_constant(t, weights), NULL, NULL);
}

/* Few tiles of many channels, which many threads take in stages. */
static Value *wide_winograd_conv(Case *t) {
    Geometry g = three_by_three(t, pick(t, 7, 9));
    g.image[0] = 1;
    return convolve(t, &op_conv, &g, 1, pick(t, 100, 150), pick(t, 90, 140), false);
}

/* Only the results whose windows hold the NaN may have one. */
static Value *winograd_with_nan(Case *t) {
    Geometry g = three_by_three(t, pick(t, 8, 14));
    const int64_t groups = one_in(t, 3) ? 2 : 1;
    g.weights[3] = pick(t, 16, 24);
    g.image[3] = groups * g.weights[3];
    g.weights[0] = groups > 1 ? groups * 32 : pick(t, 12, 24);
    Tensor x = random_tensor(t->random, FR_F32, 4, g.image);
    ((float *)x.data)[pick(t, 0, tensor_count(&x) - 1)] = NAN;
    Value *weights = viewed_operand(t, FR_F32, 4, g.weights, true);
    t->tolerance = 2e-5 * sqrt(1 + (double)g.image[3] / 4);
    return BUILD(t->b, &op_conv, &((ConvAttrs){g.window, groups}), case_given(t, x), weights, NULL, NULL);
}

static Value *any_pool(Case *t) {
    Geometry g = pick_geometry(t, false);
    fr_type type = one_in(t, 2) ? FR_F32 : one_in(t, 2) ? FR_I8 : FR_U8;
    PoolAttrs attrs = {.function = (PoolFunction)pick(t, POOL_MAX, type == FR_F32 ? POOL_SUM : POOL_AVERAGE),
                       .kernel.count = g.rank - 2,
                       .window = g.window,
                       .overhang.rank = one_in(t, 3) ? g.rank - 2 : 0,
                       .count_padding = one_in(t, 2)};
    for (int axis = 0; axis < g.rank - 2; axis++) {
        attrs.kernel.at[axis] = g.weights[1 + axis];
        attrs.overhang.at[axis] = DIM(attrs.overhang.rank ? pick(t, 0, 2) : 0);
    }
    g.image[g.rank - 1] = pick_extent(t, 90);
    return BUILD(t->b, &op_pool, &attrs, viewed_operand(t, type, g.rank, g.image, false));
}

/* Tall enough for several bands. */
static Value *channels_first_pool(Case *t) {
    Geometry g = three_by_three(t, pick(t, 10, 40));
    for (int axis = 0; axis < 2; axis++) {
        g.window.strides.at[axis] = pick(t, 1, 4);
        g.window.dilations.at[axis] = pick(t, 1, 2);
    }
    PoolAttrs attrs = {.function = (PoolFunction)pick(t, POOL_MAX, POOL_SUM), {2, {3, 3}}, .window = g.window};
    Value *x = viewed_operand(t, FR_F32, EXTENTS(pick(t, 1, 2), pick(t, 2, 50), g.image[1], g.image[2]), false);
    return BUILD(t->b, &op_pool, &attrs, build_move_axis(t->b, x, 1, 3));
}

static Value *any_resize(Case *t) {
    int64_t shape[] = {pick(t, 1, 3), pick_extent(t, 30), pick_extent(t, 30), pick_extent(t, 40)};
    ResizeAttrs attrs = {.axis = pick(t, 1, 3),
                         .extent = DIM(pick_extent(t, 50)),
                         .filter = (ResizeFilter)pick(t, RESIZE_NEAREST, RESIZE_CUBIC),
                         .grid = (ResizeGrid)pick(t, GRID_HALF_PIXEL, GRID_TF_HALF_PIXEL),
                         .rounding = (ResizeRounding)pick(t, NEAREST_HALF_DOWN, NEAREST_CEIL),
                         .antialias = one_in(t, 3),
                         .cubic_coefficient = -0.75};
    fr_type type = attrs.filter == RESIZE_NEAREST && one_in(t, 2) ? FR_U8 : FR_F32;
    return BUILD(t->b, &op_resize, &attrs, viewed_operand(t, type, 4, shape, false));
}

static bool has_square_slides(const KernelSet *set) {
    return set->kernels->slide_square;
}

static bool has_other_winograds(const KernelSet *set) {
    return set->kernels->winograd[2].name;
}

static bool has_byte_winograd(const KernelSet *set) {
    return set->kernels->byte_winograd && (set->pairs || !set->quads) && !set->matrix_quads;
}

/* Of those that the cases run on. */
static bool any_set(bool (*has)(const KernelSet *set)) {
    const char *only = getenv("FERRULE_TEST_KERNELS");
    for (int i = 0; kernel_set_at(i); i++)
        if (has(kernel_set_at(i)) && (!only || strcmp(only, kernel_set_at(i)->name) == 0))
            return true;
    return false;
}

TEST(convolutions_take_any_window) {
    run_cases(float_conv, 150, "conv conv_direct pointwise depthwise narrow_groups ");
    const char *only = cpu_kernel_set_name(1) ? getenv("FERRULE_TEST_KERNELS") : "portable";
    run_cases(depthwise_floats, 30, only && strcmp(only, "portable") == 0 ? "depthwise " : "depthwise_3x3 ");
    run_cases(square_slide, 50,
              any_set(has_square_slides) ? "depthwise_5x5 depthwise_7x7 depthwise_9x9 groups_3x3 " : "depthwise ");
    run_cases(bf16_conv, 30, "conv pointwise ");
    run_cases(conv_to_few_channels, 30, "conv_dots ");
    run_cases(widely_dilated_conv, 12, "conv ");
}

TEST(convolutions_of_bytes_are_exact) {
    run_cases(byte_conv, 100, "conv conv_direct pointwise depthwise ");
    run_cases(depthwise_bytes, 30, "depthwise ");
}

TEST(transposed_convolutions_take_any_window) {
    run_cases(float_deconv, 70, "deconv depthwise_deconv ");
    run_cases(byte_deconv, 30, "deconv depthwise_deconv ");
    run_cases(deconv_of_blocks, 40, "deconv_blocks ");
}

TEST(winograd_tiles_match_the_direct_sums) {
    run_cases(winograd_conv, 24, "winograd_2x2 winograd_4x4 winograd_from_taps ");
    run_cases(grouped_winograd_conv, 10, "winograd_4x4 ");
    run_cases(other_winograd_conv, 36,
              any_set(has_other_winograds) ? "winograd_strided winograd_5_by_5 winograd_1_by_3 winograd_3_by_1 "
                                             "winograd_1_by_5 winograd_1_by_7 winograd_7_by_1 "
                                           : "");
    run_cases(winograd_with_nan, 16, "winograd_from_taps ");
    run_cases(wide_winograd_conv, 16, "winograd_staged winograd_from_taps ");
}

TEST(winograd_tiles_of_bytes_are_exact) {
    run_cases(byte_winograd_conv, 16, any_set(has_byte_winograd) ? "winograd_bytes " : "");
    run_cases(extreme_byte_conv, 6, any_set(has_byte_winograd) ? "winograd_bytes winograd_bytes_from_taps " : "");
}

TEST(pools_take_any_window) {
    run_cases(any_pool, 80, "pool ");
    run_cases(channels_first_pool, 20, "pool ");
}

TEST(resizing_takes_any_axis_and_filter) {
    run_cases(any_resize, 50, "resize ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolutions_take_any_window),
        cmocka_unit_test(convolutions_of_bytes_are_exact),
        cmocka_unit_test(transposed_convolutions_take_any_window),
        cmocka_unit_test(winograd_tiles_match_the_direct_sums),
        cmocka_unit_test(winograd_tiles_of_bytes_are_exact),
        cmocka_unit_test(pools_take_any_window),
        cmocka_unit_test(resizing_takes_any_axis_and_filter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
