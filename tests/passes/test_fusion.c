/* Layout, folded weights, merged siblings, epilogues and regions. */
#include "harness.h"

#include "passes/match/epilogue.h"
#include "passes/match/match.h"

#include <string.h>

static Value *image(Case *c) {
    return input_of(c->b, "image", FR_F32, toss(c) ? "B,4,H,6" : "1,4,5,6");
}

static Value *batch_norm(Case *c, Value *x) {
    int64_t channels = value_extent(x, 1).value;
    Value *centred = build_sub(c->b, x, WEIGHTS(c, channels, 1, 1));
    Value *scaled = either_way(c, MAP_MUL, centred, build_along(c->b, vector_of(c, channels), 1, 4));
    return either_way(c, MAP_ADD, scaled, WEIGHTS(c, 1, channels, 1, 1));
}

static Value *pooled(Case *c, Value *x) {
    return build_reduce(c->b, REDUCE_MEAN, x, 0xc, toss(c));
}

static Value *upsampled(Case *c, Value *x, ResizeAttrs how, int64_t factor) {
    for (how.axis = 2; how.axis < 4; how.axis++) {
        how.extent = dim_mul(value_extent(x, (int)how.axis), DIM(factor));
        x = BUILD(c->b, &op_resize, &how, x);
    }
    return x;
}

TEST(a_residual_network_is_a_kernel_for_each_convolution) {
    FOR_CASES(c, 12, 100) {
        Value *x = build_unary(c.b, MAP_RELU, batch_norm(&c, planar_conv(&c, image(&c), 6, 3, 1)));
        int blocks = (int)pick(&c, 1, 3);
        for (int i = 0; i < blocks; i++) {
            Value *y = batch_norm(&c, planar_conv(&c, x, 6, 3, toss(&c) ? 6 : 1));
            y = batch_norm(&c, planar_conv(&c, build_with(c.b, MAP_MIN, build_unary(c.b, MAP_RELU, y), 6), 6, 1, 1));
            x = build_unary(c.b, MAP_RELU, either_way(&c, MAP_ADD, x, y));
        }
        check_all_passes(&c, pooled(&c, x));
        ASSERT_KERNELS(&c, 2 * blocks + 3); /* with the input's copy, the stem and the mean */
        for (int i = 0; i < c.after->nodes.count; i++) {
            SimpleEpilogue simple;
            if (c.after->nodes.at[i]->op == &op_conv)
                assert_true(epilogue_is_simple(c.after->nodes.at[i], &simple) && simple.scale == 1 &&
                            simple.bias >= 0 && simple.activation != NO_ACTIVATION);
        }
    }
}

static Value *between_convolutions(Case *c, Value *x, int64_t kind) {
    Builder *b = c->b;
    Shape shape = x->fact.shape;
    switch (kind) {
    case 0:
        return build_concat(b, 1, 2, (Value *[]){x, build_slice(b, x, 1, DIM(1), DIM(3), 1)});
    case 1:
        return build_pad_axis(b, x, (int)pick(c, 1, 3), DIM(1), DIM(2), build_like(b, x, 1));
    case 2:
        return upsampled(c, x, (ResizeAttrs){.filter = RESIZE_LINEAR}, 2);
    case 3:
        return build_softmax(b, x, 1, false);
    case 4:
        return build_gather(b, x, build_integers(b, 3, (int64_t[]){5, 0, 2}), 1);
    case 5: /* squeeze and excite */
        return either_way(c, MAP_MUL, x, planar_conv(c, build_reduce(b, REDUCE_MEAN, x, 0xc, true), 8, 1, 1));
    case 6: /* a gated linear unit */
        return build_mul(b, build_slice(b, x, 1, DIM(0), DIM(4), 1),
                         build_unary(b, MAP_SIGMOID, build_slice(b, x, 1, DIM(4), DIM(4), 1)));
    default:
        x = build_move_axis(b, build_norm(b, build_move_axis(b, x, 1, -1), -1, 1e-2, false), -1, 1);
        return build_reshape(b, batch_norm(c, x), &shape);
    }
}

TEST(images_stay_channels_last) {
    FOR_CASES(c, 40, 400) {
        Value *x = between_convolutions(&c, planar_conv(&c, image(&c), 8, 1, 1), pick(&c, 0, 7));
        check_all_passes(&c, pooled(&c, planar_conv(&c, x, 3, 3, 1)));
        ASSERT_COUNT(&c, count_copies(c.after), 1);
    }
}

TEST(work_on_the_input_makes_its_copy) {
    FOR_CASES(c, 4, 20) {
        check_all_passes(&c, pooled(&c, planar_conv(&c, batch_norm(&c, image(&c)), 3, 3, 1)));
        ASSERT_KERNELS(&c, 3);
    }
}

TEST(a_pixel_shuffle_is_one_copy) {
    FOR_CASES(c, 4, 20) {
        Value *x = build_split_axis(c.b, planar_conv(&c, image(&c), 12, 1, 1), 1, DIM(3), DIM(4));
        x = build_transpose(c.b, build_split_axis(c.b, x, 2, DIM(2), DIM(2)), ORDER(0, 1, 4, 2, 5, 3));
        x = build_merge_axes(c.b, build_merge_axes(c.b, x, 4, 2), 2, 2);
        check_all_passes(&c, pooled(&c, planar_conv(&c, x, 3, 3, 1)));
        ASSERT_COUNT(&c, count_copies(c.after), 2);
    }
}

TEST(repeating_pixels_needs_no_resize) {
    static const struct {
        ResizeGrid grid;
        ResizeRounding rounding;
        bool repeats;
    } kinds[] = {{GRID_ASYMMETRIC, NEAREST_FLOOR, true},    {GRID_HALF_PIXEL, NEAREST_HALF_DOWN, true},
                 {GRID_TF_HALF_PIXEL, NEAREST_FLOOR, true}, {GRID_ASYMMETRIC, NEAREST_CEIL, false},
                 {GRID_HALF_PIXEL, NEAREST_FLOOR, false},   {GRID_ALIGN_CORNERS, NEAREST_HALF_UP, false}};
    FOR_CASES(c, 24, 200) {
        int64_t kind = pick(&c, 0, COUNT_OF(kinds) - 1);
        ResizeAttrs how = {.grid = kinds[kind].grid, .rounding = kinds[kind].rounding};
        Value *x = upsampled(&c, planar_conv(&c, image(&c), 3, 1, 1), how, pick(&c, 2, 3));
        check_all_passes(&c, pooled(&c, planar_conv(&c, x, 3, 3, 1)));
        ASSERT_KERNELS(&c, kinds[kind].repeats ? 5 : 6);
    }
}

TEST(a_sum_reads_windows_where_they_lie) {
    FOR_CASES(c, 4, 20) {
        Value *x = input_of(c.b, "x", FR_F32, "B,4,6,5"), *windows = input_of(c.b, "windows", FR_F32, "B,2,2,2,3,5");
        Value *merged = build_reshape(c.b, build_swap_axes(c.b, windows, 2, 3), &x->fact.shape);
        check_all_passes(&c, build_norm(c.b, either_way(&c, MAP_ADD, x, merged), -1, 1e-2, false));
        ASSERT_KERNELS(&c, 1);
    }
}

TEST(an_epilogue_reaches_through_reshapes) {
    FOR_CASES(c, 10, 50) {
        Value *x = input_of(c.b, "x", FR_F32, "B,S,6");
        Value *y = build_reshape(c.b, linear_layer(&c, build_merge_axes(c.b, x, 0, 2), 6), &x->fact.shape);
        check_all_passes(&c, either_way(&c, MAP_ADD, build_unary(c.b, MAP_SILU, y), x));
        ASSERT_KERNELS(&c, 1);
    }
}

TEST(a_scale_for_all_channels_leaves_the_weights_in_place) {
    FOR_CASES(c, 2, 10) {
        Value *weights = WEIGHTS(&c, 40, 50);
        const void *stored = weights->constant->data;
        Value *y = build_add(c.b, build_matmul(c.b, input_of(c.b, "x", FR_F32, "S,40"), weights), WEIGHTS(&c, 50));
        check_all_passes(&c, build_with(c.b, MAP_MUL, y, 0.3));
        assert_ptr_equal(first_node(c.after, &op_matmul)->inputs[1]->constant->data, stored);
        ASSERT_KERNELS(&c, 1);
    }
}

TEST(a_name_stays_with_its_contents) {
    FOR_CASES(c, 1, 1) {
        Value *product = planar_conv(&c, image(&c), 3, 1, 1), *normalised = batch_norm(&c, product);
        builder_name(c.b, product, "before");
        builder_name(c.b, normalised, "after");
        check_portable(&c, build_unary(c.b, MAP_RELU, normalised));
        int named = 0;
        for (int i = 0; i < c.after->values.count; i++) {
            const char *name = c.after->values.at[i]->name;
            assert_true(!name || strcmp(name, "before") != 0);
            named += name && strcmp(name, "after") == 0;
        }
        assert_int_equal(named, 1);
    }
}

TEST(gate_and_up_merge_for_a_device_that_asks) {
    FOR_CASES(c, 8, 50) {
        c.device.traits.merges_gated_products = toss(&c);
        Value *x = input_of(c.b, "x", FR_F32, "S,6"), *gate = build_unary(c.b, MAP_SILU, linear_layer(&c, x, 9));
        check_all_passes(&c, either_way(&c, MAP_MUL, gate, linear_layer(&c, x, 9)));
        ASSERT_NODES(&c, &op_matmul, c.device.traits.merges_gated_products ? 1 : 2);
        ASSERT_KERNELS(&c, 2);
    }
}

static bool supports_simple_epilogues(const void *device, const Node *node) {
    SimpleEpilogue simple;
    (void)device;
    return epilogue_is_simple(node, &simple);
}

TEST(an_epilogue_ends_where_the_device_says) {
    FOR_CASES(c, 4, 20) {
        c.device.supports = supports_simple_epilogues;
        Value *y = build_unary(c.b, MAP_RELU, linear_layer(&c, input_of(c.b, "x", FR_F32, "S,6"), 5));
        check_all_passes(&c, build_unary(c.b, MAP_COS, build_unary(c.b, MAP_SIN, y)));
        SimpleEpilogue simple;
        assert_true(epilogue_is_simple(first_node(c.after, &op_matmul), &simple) && simple.activation == MAP_RELU);
        ASSERT_KERNELS(&c, 2);
    }
}

TEST(a_region_never_waits_for_its_own_reader) {
    FOR_CASES(c, 4, 20) {
        Value *x = build_unary(c.b, MAP_SIN, input_of(c.b, "x", FR_F32, "S,6"));
        Value *running = BUILD(c.b, &op_cumulate, &(CumulateAttrs){.axis = 1}, x);
        check_all_passes(&c, build_unary(c.b, MAP_TANH, either_way(&c, MAP_ADD, x, running)));
        ASSERT_KERNELS(&c, 3);
    }
}

TEST(a_long_chain_fills_its_regions) {
    enum { LENGTH = 20000 };
    FOR_CASES(c, 1, 1) {
        Value *x = input_of(c.b, "x", FR_F32, "3");
        for (int i = 0; i < LENGTH; i++)
            x = build_unary(c.b, i % 2 ? MAP_SIN : MAP_COS, x);
        check_all_passes(&c, x);
        ASSERT_KERNELS(&c, LENGTH / (REGION_MAX_STEPS - 1) + 1);
    }
}

TEST(subgraphs_are_optimised_too) {
    FOR_CASES(c, 2, 20) {
        Value *x = input_of(c.b, "x", FR_F32, "4,S,6"), *start = input_of(c.b, "start", FR_F32, "S,6");
        Builder body;
        builder_begin_subgraph(&body, c.b);
        Value *state = builder_input(&body, "state", &start->fact), *step = builder_input(&body, "step", &start->fact);
        Value *sum = build_add(&body, build_matmul(&body, state, WEIGHTS(&c, 6, 6)), step);
        builder_output(&body, "next", build_mul(&body, sum, build_unary(&body, MAP_SIGMOID, sum)));
        ScanAttrs attrs = {builder_finish(&body), 1, 1};
        check_all_passes(&c, BUILD(c.b, &op_scan, &attrs, start, x));
        graph_release(attrs.body);
        assert_int_equal(node_subgraph(first_node(c.after, &op_scan), 0)->nodes.count, 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_residual_network_is_a_kernel_for_each_convolution),
        cmocka_unit_test(images_stay_channels_last),
        cmocka_unit_test(work_on_the_input_makes_its_copy),
        cmocka_unit_test(a_pixel_shuffle_is_one_copy),
        cmocka_unit_test(repeating_pixels_needs_no_resize),
        cmocka_unit_test(a_sum_reads_windows_where_they_lie),
        cmocka_unit_test(an_epilogue_reaches_through_reshapes),
        cmocka_unit_test(a_scale_for_all_channels_leaves_the_weights_in_place),
        cmocka_unit_test(a_name_stays_with_its_contents),
        cmocka_unit_test(gate_and_up_merge_for_a_device_that_asks),
        cmocka_unit_test(an_epilogue_ends_where_the_device_says),
        cmocka_unit_test(a_region_never_waits_for_its_own_reader),
        cmocka_unit_test(a_long_chain_fills_its_regions),
        cmocka_unit_test(subgraphs_are_optimised_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
