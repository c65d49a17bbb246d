/* Precision and quantisation. */
#include "harness.h"

#include "formats/onnx/operators/quantized.h"

#include <float.h>
#include <string.h>

static fr_type operand_type(const Case *c, const char *name) {
    for (int i = 0; i < c->after->nodes.count; i++) {
        const Node *node = c->after->nodes.at[i];
        if (node->op == &op_matmul && strcmp(node->name, name) == 0)
            return value_type(node->inputs[1]);
    }
    print_graph(c->after);
    FAIL("no product is named %s", name);
}

static Value *two_layers(Case *c) {
    Value *x = input_of(c->b, "x", FR_F32, "S,8");
    c->b->name = "first";
    x = build_norm(c->b, build_unary(c->b, MAP_GELU, linear_layer(c, x, 16)), -1, 1e-2, false);
    c->b->name = "second";
    return linear_layer(c, x, 5);
}

TEST(products_take_the_precision_and_ports_keep_theirs) {
    static const fr_type types[] = {[PRECISION_AS_SAVED] = FR_F32,
                                    [PRECISION_F32] = FR_F32,
                                    [PRECISION_TF32] = FR_F32,
                                    [PRECISION_F16] = FR_F16,
                                    [PRECISION_BF16] = FR_BF16};
    FOR_CASES(c, 20, 100) {
        c.options.precision = (Precision)pick(&c, PRECISION_AS_SAVED, PRECISION_BF16);
        fr_type type = types[c.options.precision];
        c.tolerance = 2 * type_tolerance(type);
        check_all_passes(&c, two_layers(&c));
        assert_int_equal(operand_type(&c, "first"), type);
        assert_int_equal(operand_type(&c, "second"), type);
        ASSERT_KERNELS(&c, type == FR_F32 ? 3 : 4); /* the input's cast is the only extra */
    }
}

TEST(named_nodes_stay_in_float32) {
    static const char *const names[] = {"first", "second"};
    FOR_CASES(c, 6, 20) {
        int kept = toss(&c);
        c.options = (PortableOptions){.precision = PRECISION_F16, .keep_f32 = &names[kept], .keep_f32_count = 1};
        c.tolerance = 2 * type_tolerance(FR_F16);
        check_all_passes(&c, two_layers(&c));
        assert_int_equal(operand_type(&c, names[kept]), FR_F32);
        assert_int_equal(operand_type(&c, names[!kept]), FR_F16);
    }
}

TEST(the_lowest_mask_stays_finite_in_halves) {
    FOR_CASES(c, 10, 50) {
        c.options.precision = toss(&c) ? PRECISION_F16 : PRECISION_BF16;
        c.tolerance = type_tolerance(FR_BF16);
        Value *x = linear_layer(&c, input_of(c.b, "x", FR_F32, "S,8"), 2);
        Value *mask =
            build_with(c.b, MAP_MUL, build_cast(c.b, input_of(c.b, "hidden", FR_BOOL, "S,2"), FR_F32), -FLT_MAX);
        Value *weights = build_softmax(c.b, build_add(c.b, x, mask), -1, false);
        /* As attention, over equal values: a half cannot swallow the scores of a hidden row, but must give no NaN. */
        Value *values = build_broadcast(c.b, WEIGHTS(&c, 1, 3), SHAPE(DIM(2), DIM(3)));
        check_all_passes(&c, toss(&c) ? weights : build_matmul(c.b, weights, values));
    }
}

TEST(angles_keep_their_precision) {
    FOR_CASES(c, 4, 20) {
        c.options.precision = PRECISION_F16;
        c.tolerance = type_tolerance(FR_F16);
        Value *x = linear_layer(&c, input_of(c.b, "x", FR_F32, "S,8"), 4);
        Value *positions = build_with(c.b, MAP_MUL, input_of(c.b, "positions", FR_F32, "S,1"), 3000);
        check_all_passes(&c,
                         build_mul(c.b, x, build_unary(c.b, MAP_SIN, build_matmul(c.b, positions, WEIGHTS(&c, 1, 4)))));
    }
}

TEST(halves_are_widened_for_a_device_that_asks) {
    FOR_CASES(c, 8, 40) {
        fr_type half = toss(&c) ? FR_F16 : FR_BF16;
        c.device.traits.widens_halves = toss(&c);
        c.tolerance = type_tolerance(half);
        c.b->name = "product";
        Value *y = build_matmul(c.b, input_of(c.b, "x", half, "S,8"), build_cast(c.b, WEIGHTS(&c, 8, 5), half));
        check_all_passes(&c, build_unary(c.b, MAP_TANH, y));
        assert_int_equal(operand_type(&c, "product"), c.device.traits.widens_halves ? FR_F32 : half);
    }
}

static Value *dequantized(Builder *b, Value *codes, Value *scale, Value *zero) {
    return BUILD(b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, codes, scale, zero);
}

static Value *activations(Case *c, const char *shape) {
    fr_type type = toss(c) ? FR_U8 : FR_I8;
    return dequantized(c->b, input_of(c->b, "x", type, shape), build_real(c->b, FR_F32, 0.01),
                       build_integer(c->b, type, pick(c, 0, 20)));
}

/* Per tensor, or along the first axis. */
static Value *quantized_weights(Case *c, int rank, const int64_t *shape) {
    Value *scale = toss(c) ? build_real(c->b, FR_F32, 1) : build_along(c->b, vector_of(c, shape[0]), 0, rank);
    return dequantized(c->b, random_constant(c->b, c->random, FR_I8, rank, shape),
                       build_with(c->b, MAP_MUL, scale, 0.003),
                       toss(c) ? NULL : build_integer(c->b, FR_I8, pick(c, -3, 3)));
}

static void assert_product_is_integer(const Case *c, const Op *op, bool expected) {
    const Node *product = first_node(c->after, op);
    ASSERT_COUNT(c, type_is_integer(value_type(product->inputs[0])), expected);
    assert_int_equal(product->inputs[1]->kind, VALUE_CONSTANT);
}

TEST(dequantised_operands_make_an_integer_matmul) {
    FOR_CASES(c, 20, 200) {
        c.device.traits.computes_on_bytes = toss(&c);
        Value *y = build_matmul(c.b, activations(&c, "B,S,9"),
                                build_swap_axes(c.b, quantized_weights(&c, EXTENTS(5, 9)), 0, 1));
        check_all_passes(&c, build_unary(c.b, MAP_RELU, build_add(c.b, y, WEIGHTS(&c, 5))));
        assert_product_is_integer(&c, &op_matmul, c.device.traits.computes_on_bytes);
        ASSERT_KERNELS(&c, c.device.traits.computes_on_bytes ? 1 : 2);
    }
}

TEST(dequantised_operands_make_an_integer_convolution) {
    FOR_CASES(c, 20, 200) {
        c.device.traits.computes_on_bytes = toss(&c);
        Shape padding = {2, {DIM(1), DIM(1)}};
        ConvAttrs attrs = {{{2, {1, 1}}, {2, {1, 1}}, padding, padding}, 1};
        Value *x = build_move_axis(c.b, activations(&c, "B,3,H,4"), 1, -1);
        check_all_passes(&c, BUILD(c.b, &op_conv, &attrs, x,
                                   build_move_axis(c.b, quantized_weights(&c, EXTENTS(5, 3, 3, 3)), 1, -1)));
        assert_product_is_integer(&c, &op_conv, c.device.traits.computes_on_bytes);
        ASSERT_KERNELS(&c, 2);
    }
}

static Value *rounded(Case *c, Value *x, double scale, int64_t zero) {
    Value *size = build_real(c->b, FR_F32, scale), *point = build_integer(c->b, FR_I8, zero);
    return dequantized(c->b, BUILD(c->b, &op_quantize, &(QuantizeAttrs){.type = FR_I8}, x, size, point), size, point);
}

static void need_gpu_passes(void) {
#ifndef FERRULE_HAS_GPU
    SKIP("a build without a GPU back end leaves the pass out");
#endif
}

TEST(zero_points_leave_the_products_of_a_device_that_pays_for_them) {
    need_gpu_passes();
    FOR_CASES(c, 20, 200) {
        c.device.traits.pays_for_zero_points = true;
        Shape before = {2, {DIM(pick(&c, 0, 2)), DIM(1)}}, after = {2, {DIM(1), DIM(pick(&c, 0, 1))}};
        ConvAttrs attrs = {{{2, {pick(&c, 1, 2), 1}}, {2, {1, pick(&c, 1, 2)}}, before, after}, 1};
        Value *y = BUILD(c.b, &op_conv, &attrs, activations(&c, "B,4,5,3"), quantized_weights(&c, EXTENTS(6, 3, 2, 3)));
        Value *matrix = build_swap_axes(c.b, quantized_weights(&c, EXTENTS(4, 3)), 0, 1);
        Value *other = dequantized(c.b, input_of(c.b, "z", FR_U8, "S,3"), build_real(c.b, FR_F32, 0.5),
                                   input_of(c.b, "zero", FR_U8, ""));
        case_output(&c, build_matmul(c.b, other, matrix));
        check_all_passes(&c, y);
        for (const Op *const *op = (const Op *const[]){&op_conv, &op_matmul, NULL}; *op; op++) {
            assert_product_is_integer(&c, *op, true);
            ASSERT_COUNT(&c, node_own_input_count(first_node(c.after, *op)), 2);
        }
    }
}

TEST(codes_that_count_from_the_lowest_need_no_explicit_padding) {
    need_gpu_passes();
    FOR_CASES(c, 4, 20) {
        c.device.traits.pays_for_zero_points = true;
        Shape padding = {2, {DIM(1), DIM(1)}};
        ConvAttrs attrs = {{{2, {1, 1}}, {2, {1, 1}}, padding, padding}, 1};
        int64_t zero = c.number % 2 ? INT8_MIN : 3;
        Value *x = rounded(&c, input_of(c.b, "x", FR_F32, "B,4,5,3"), 0x1p-6, zero);
        check_all_passes(&c, BUILD(c.b, &op_conv, &attrs, x, quantized_weights(&c, EXTENTS(6, 3, 3, 3))));
        ASSERT_NODES(&c, &op_pad, zero != INT8_MIN);
    }
}

TEST(rounding_on_both_sides_of_a_relu_is_done_once) {
    FOR_CASES(c, 6, 30) {
        double first = c.number % 3 == 1 ? 0x1p-4 : 0x1p-6;
        Value *x = rounded(&c, input_of(c.b, "x", FR_F32, "B,9"), first, c.number % 3 == 2 ? 5 : 0);
        check_all_passes(&c, rounded(&c, build_unary(c.b, MAP_RELU, x), 0x1p-6, 0));
        const Region *region = ATTRS(first_node(c.after, &op_region), RegionAttrs)->region;
        int roundings = 0;
        for (int i = 0; i < region->step_count; i++)
            roundings += region->steps[i].kind == STEP_MAP && region->steps[i].index == MAP_ROUND_EVEN;
        ASSERT_COUNT(&c, roundings, c.number % 3 ? 2 : 1);
    }
}

TEST(a_quantised_residual_is_read_as_codes) {
    FOR_CASES(c, 10, 100) {
        Value *x = activations(&c, "S,9");
        Value *y = build_matmul(c.b, x, build_swap_axes(c.b, quantized_weights(&c, EXTENTS(9, 9)), 0, 1));
        check_all_passes(&c, either_way(&c, MAP_ADD, x, y));
        ASSERT_KERNELS(&c, 1);
    }
}

TEST(an_integer_product_stays_exact_as_floats_on_a_gpu) {
    FOR_CASES(c, 10, 100) {
        c.device.traits.computes_on_bytes = toss(&c);
        Value *x = input_of(c.b, "x", FR_U8, "S,70"), *zero = input_of(c.b, "zero", FR_U8, "");
        check_all_passes(&c,
                         BUILD(c.b, &op_matmul, NULL, x, random_constant(c.b, c.random, FR_I8, EXTENTS(70, 6)), zero));
        assert_product_is_integer(&c, &op_matmul, c.device.traits.computes_on_bytes);
    }
}

TEST(dynamic_quantisation_gives_way_to_halves) {
    FOR_CASES(c, 8, 50) {
        bool in_halves = toss(&c);
        c.options.precision = in_halves ? PRECISION_F16 : PRECISION_AS_SAVED;
        c.tolerance = in_halves ? 2e-2 : c.tolerance; /* the reference rounds x to a 255th of its range */
        Quantized x = build_dynamically_quantized(c.b, input_of(c.b, "x", FR_F32, "B,S,9"));
        Value *sums =
            BUILD(c.b, &op_matmul, NULL, x.codes, random_constant(c.b, c.random, FR_I8, EXTENTS(9, 5)), x.zero);
        Value *scale = either_way(&c, MAP_MUL, x.scale, build_with(c.b, MAP_MUL, vector_of(&c, 5), 0.005));
        check_all_passes(&c, either_way(&c, MAP_MUL, build_cast(c.b, sums, FR_F32), scale));
        assert_product_is_integer(&c, &op_matmul, !in_halves);
        ASSERT_NODES(&c, &op_reduce, in_halves ? 0 : 2);
    }
}

TEST(a_table_is_gathered_before_it_is_dequantised) {
    FOR_CASES(c, 2, 10) {
        Value *codes = random_constant(c.b, c.random, FR_I8, EXTENTS(50, 8));
        Value *table = dequantized(c.b, codes, build_real(c.b, FR_F32, 0.1), NULL);
        check_all_passes(&c, build_gather(c.b, table, input_of(c.b, "ids", FR_I64, "S"), 0));
        assert_int_equal(value_type(first_node(c.after, &op_gather)->inputs[0]), FR_I8);
    }
}

static int stored_floats(const Graph *graph) {
    int count = 0;
    for (int n = 0; n < graph->nodes.count; n++)
        for (int i = 0; i < graph->nodes.at[n]->output_count; i++) {
            const Value *result = graph->nodes.at[n]->outputs[i];
            count += !result->is_static && value_type(result) == FR_F32;
        }
    return count;
}

static Value *quantized(Builder *b, Value *x, double scale) {
    return BUILD(b, &op_quantize, &(QuantizeAttrs){.type = FR_U8}, x, build_real(b, FR_F32, scale), NULL);
}

TEST(a_residual_and_a_join_of_codes_store_bytes_alone) {
    FOR_CASES(c, 6, 20) {
        Value *x = dequantized(c.b, quantized(c.b, activations(&c, "S,9"), 0.25), build_real(c.b, FR_F32, 0.25), NULL);
        Value *weights = dequantized(c.b, random_constant(c.b, c.random, FR_I8, EXTENTS(9, 9)),
                                     build_real(c.b, FR_F32, 0.125), NULL);
        Value *codes = quantized(c.b, build_matmul(c.b, x, weights), 0.5);
        builder_output(c.b, "codes", codes); /* so that the sum is no epilogue */
        Value *y = dequantized(c.b, codes, build_real(c.b, FR_F32, 0.5), NULL);
        Value *parts[] = {either_way(&c, MAP_ADD, x, y), x};
        check_all_passes(&c, quantized(c.b, toss(&c) ? parts[0] : build_concat(c.b, 1, 2, parts), 2));
        ASSERT_COUNT(&c, stored_floats(c.after), 0);
    }
}

TEST(quantising_again_with_the_same_scale_is_dropped) {
    FOR_CASES(c, 6, 20) {
        bool same = toss(&c);
        Value *zero = build_integer(c.b, FR_U8, 7), *codes = input_of(c.b, "x", FR_U8, "S,4");
        Value *x = build_merge_axes(c.b, dequantized(c.b, codes, build_real(c.b, FR_F32, 0.25), zero), 0, 2);
        check_all_passes(&c, BUILD(c.b, &op_quantize, &(QuantizeAttrs){.type = FR_U8}, x,
                                   build_real(c.b, FR_F32, same ? 0.25 : 0.5), zero));
        ASSERT_NODES(&c, &op_region, !same);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_take_the_precision_and_ports_keep_theirs),
        cmocka_unit_test(named_nodes_stay_in_float32),
        cmocka_unit_test(the_lowest_mask_stays_finite_in_halves),
        cmocka_unit_test(angles_keep_their_precision),
        cmocka_unit_test(halves_are_widened_for_a_device_that_asks),
        cmocka_unit_test(dequantised_operands_make_an_integer_matmul),
        cmocka_unit_test(dequantised_operands_make_an_integer_convolution),
        cmocka_unit_test(zero_points_leave_the_products_of_a_device_that_pays_for_them),
        cmocka_unit_test(codes_that_count_from_the_lowest_need_no_explicit_padding),
        cmocka_unit_test(rounding_on_both_sides_of_a_relu_is_done_once),
        cmocka_unit_test(a_quantised_residual_is_read_as_codes),
        cmocka_unit_test(an_integer_product_stays_exact_as_floats_on_a_gpu),
        cmocka_unit_test(dynamic_quantisation_gives_way_to_halves),
        cmocka_unit_test(a_table_is_gathered_before_it_is_dequantised),
        cmocka_unit_test(a_residual_and_a_join_of_codes_store_bytes_alone),
        cmocka_unit_test(quantising_again_with_the_same_scale_is_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
