/* Pooling and resizing. */
#include "gpu/cases.h"

PROPERTY(pools_take_any_window, 4, 100) {
    int axes = (int)pick(c, 1, 3);
    PoolAttrs attrs = {.function = (PoolFunction)(c->number % (POOL_SUM + 1)),
                       .kernel.count = axes,
                       .window = {{.count = axes}, {.count = axes}, {.rank = axes}, {.rank = axes}},
                       .overhang.rank = axes,
                       .count_padding = chance(c, 50)};
    attrs.indices = attrs.function == POOL_MAX && chance(c, 50);
    Shape shape = {axes + 2, {case_extent(c, 0, 2)}};
    for (int axis = 0; axis < axes; axis++) {
        attrs.kernel.at[axis] = pick(c, 1, 4);
        attrs.window.strides.at[axis] = pick(c, 1, 3);
        attrs.window.dilations.at[axis] = PICK(c, 1, 1, 2);
        attrs.window.before.at[axis] = DIM(pick(c, 0, 2));
        attrs.window.after.at[axis] = DIM(pick(c, 0, 2));
        attrs.overhang.at[axis] = DIM(pick(c, 0, 2));
        shape.at[1 + axis] = case_extent(c, 7, 7 + 24 / axes);
    }
    shape.at[axes + 1] = case_extent(c, 1, 20);
    Contents contents = {.awkward = attrs.function == POOL_MAX ? 3 : 0};
    case_outputs(c, &op_pool, &attrs, VALUE_LIST(case_input(c, number_type(c), shape, contents)));
}

PROPERTY(resize_has_every_filter_and_grid, 6, 210) {
    Shape shape = case_shape(c, (int)pick(c, 1, 4), 1, 2000);
    ResizeAttrs attrs = {.axis = pick(c, 0, shape.rank - 1),
                         .filter = (ResizeFilter)(c->number % (RESIZE_CUBIC + 1)),
                         .grid = (ResizeGrid)(c->number % (GRID_CROP + 1)),
                         .rounding = (ResizeRounding)pick(c, 0, NEAREST_CEIL),
                         .antialias = chance(c, 30),
                         .exclude_outside = chance(c, 30),
                         .cubic_coefficient = -0.75,
                         .crop_start = -0.125,
                         .crop_end = 0.75,
                         .outside_value = 7};
    Dim from = shape.at[attrs.axis] = case_extent(c, 4, 40);
    int64_t quarters = pick(c, 1, 12);
    attrs.scale = chance(c, 50) ? (double)quarters / 4 : 0;
    attrs.extent = attrs.scale > 0 ? dim_div(dim_mul(from, DIM(quarters)), DIM(4)) : fixed_extent(c, 1, 60);
    fr_type type = attrs.filter == RESIZE_NEAREST ? any_type(c) : float_type(c);
    case_output(c, BUILD(c->b, &op_resize, &attrs, case_input(c, type, shape, (Contents){0})));
}

/* Doubling has weights that are exact, so that ties are ties on every device. */
PROPERTY(resized_integers_round_and_saturate, 1, 10) {
    Shape shape = case_shape(c, 2, 2, 2000);
    ResizeAttrs attrs = {.extent = dim_mul(shape.at[0], DIM(2)),
                         .filter = c->number % 2 ? RESIZE_LINEAR : RESIZE_CUBIC,
                         .cubic_coefficient = -0.75};
    Value *x = case_input(c, chance(c, 50) ? FR_U8 : FR_I8, shape, (Contents){.low = -128, .high = 255});
    case_output(c, BUILD(c->b, &op_resize, &attrs, x));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pools_take_any_window),
        cmocka_unit_test(resize_has_every_filter_and_grid),
        cmocka_unit_test(resized_integers_round_and_saturate),
    };
    return cmocka_run_group_tests(tests, NULL, close_test_gpu);
}
