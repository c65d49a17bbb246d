/* The local rules: activations, norms, rotary embedding, indexing and padding, each in many spellings. */
#include "harness.h"

#include <math.h>

static Value *rows(Case *c) {
    return input_of(c->b, "x", FR_F32, "B,S,6");
}

static Value *scaled(Case *c, Value *x, double factor) {
    return toss(c) ? either_way(c, MAP_MUL, x, build_like(c->b, x, factor)) : build_with(c->b, MAP_DIV, x, 1 / factor);
}

static Value *shifted(Case *c, Value *x, double term) {
    return either_way(c, MAP_ADD, x, build_like(c->b, x, term));
}

static Value *squared(Case *c, Value *x) {
    return toss(c) ? build_with(c->b, MAP_POW, x, 2) : build_mul(c->b, x, x);
}

/* factor * x * gate, grouped in any way. */
static Value *gated(Case *c, Value *x, Value *gate, double factor) {
    if (toss(c))
        return scaled(c, either_way(c, MAP_MUL, x, gate), factor);
    return toss(c) ? either_way(c, MAP_MUL, scaled(c, x, factor), gate)
                   : either_way(c, MAP_MUL, x, scaled(c, gate, factor));
}

static void assert_one_map(Case *c, MapFunction function) {
    ASSERT_COUNT(c, count_maps(c->after, function), 1);
    ASSERT_NODES(c, &op_map, 1);
}

TEST(gelu_by_erf) {
    FOR_CASES(c, 30, 300) {
        Value *x = rows(&c);
        check_portable(&c, gated(&c, x, shifted(&c, build_unary(c.b, MAP_ERF, scaled(&c, x, M_SQRT1_2)), 1), 0.5));
        assert_one_map(&c, MAP_GELU);
    }
}

TEST(gelu_by_tanh) {
    FOR_CASES(c, 30, 300) {
        Value *x = rows(&c), *cubic = NULL;
        if (toss(&c))
            cubic = either_way(&c, MAP_ADD, x, scaled(&c, build_with(c.b, MAP_POW, x, 3), 0.044715));
        else
            cubic = either_way(&c, MAP_MUL, x, shifted(&c, scaled(&c, squared(&c, x), 0.044715), 1));
        Value *gate = shifted(&c, build_unary(c.b, MAP_TANH, scaled(&c, cubic, sqrt(2 / M_PI))), 1);
        check_portable(&c, gated(&c, x, gate, 0.5));
        assert_one_map(&c, MAP_GELU_TANH);
    }
}

TEST(a_near_miss_is_no_gelu) {
    FOR_CASES(c, 10, 50) {
        Value *x = rows(&c);
        bool wrong_slope = toss(&c);
        Value *odd = build_unary(c.b, MAP_ERF, scaled(&c, x, wrong_slope ? 0.71 : M_SQRT1_2));
        check_portable(&c, gated(&c, x, shifted(&c, odd, wrong_slope ? 1 : 1.01), 0.5));
        ASSERT_COUNT(&c, count_maps(c.after, MAP_GELU), 0);
    }
}

TEST(silu) {
    FOR_CASES(c, 10, 50) {
        Value *x = rows(&c), *divisor = shifted(&c, build_unary(c.b, MAP_EXP, build_unary(c.b, MAP_NEG, x)), 1);
        Value *gate = toss(&c) ? build_unary(c.b, MAP_SIGMOID, x) : build_div(c.b, build_like(c.b, x, 1), divisor);
        check_portable(&c, toss(&c) ? either_way(&c, MAP_MUL, x, gate) : build_div(c.b, x, divisor));
        assert_one_map(&c, MAP_SILU);
    }
}

TEST(hard_swish) {
    FOR_CASES(c, 20, 100) {
        Value *x = build_mul(c.b, rows(&c), WEIGHTS(&c, 6));
        Value *six = build_with(c.b, MAP_MIN, build_unary(c.b, MAP_RELU, shifted(&c, x, 3)), 6);
        Value *one =
            build_clamp(c.b, shifted(&c, scaled(&c, x, 1.0 / 6), 0.5), build_like(c.b, x, 0), build_like(c.b, x, 1));
        check_portable(&c, toss(&c) ? gated(&c, x, six, 1.0 / 6) : either_way(&c, MAP_MUL, x, one));
        ASSERT_COUNT(&c, count_maps(c.after, MAP_HARD_SWISH), 1);
        ASSERT_NODES(&c, &op_map, 2);
    }
}

static Value *mean_along(Case *c, Value *x, int axis) {
    if (toss(c))
        return build_reduce_axis(c->b, REDUCE_MEAN, x, axis);
    return scaled(c, build_reduce_axis(c->b, REDUCE_SUM, x, axis), 1 / (double)value_extent(x, axis).value);
}

TEST(layer_and_rms_norm) {
    FOR_CASES(c, 40, 400) {
        Value *x = input_of(c.b, "x", FR_F32, "B,5,6");
        int axis = (int)pick(&c, 1, 2);
        bool rms = toss(&c);
        Value *centred = rms ? x : build_sub(c.b, x, mean_along(&c, x, axis));
        Value *variance = shifted(&c, mean_along(&c, squared(&c, centred), axis), 1e-3);
        Value *deviation = toss(&c) ? build_unary(c.b, MAP_SQRT, variance) : build_with(c.b, MAP_POW, variance, 0.5);
        check_portable(&c, toss(&c)
                               ? build_div(c.b, centred, deviation)
                               : either_way(&c, MAP_MUL, centred, build_div(c.b, build_like(c.b, x, 1), deviation)));
        assert_int_equal(ATTRS(first_node(c.after, &op_norm), NormAttrs)->rms, rms);
        ASSERT_NODES(&c, &op_map, 0);
    }
}

TEST(softmax_and_its_logarithm) {
    FOR_CASES(c, 20, 100) {
        Value *x = rows(&c);
        int axis = (int)pick(&c, 0, 2);
        bool log = toss(&c);
        x = toss(&c) ? x : build_sub(c.b, x, build_reduce_axis(c.b, REDUCE_MAX, x, axis));
        Value *weights = build_unary(c.b, MAP_EXP, x), *total = build_reduce_axis(c.b, REDUCE_SUM, weights, axis);
        check_portable(&c, log ? build_sub(c.b, x, build_unary(c.b, MAP_LOG, total)) : build_div(c.b, weights, total));
        ASSERT_NODES(&c, &op_softmax, 1);
        ASSERT_NODES(&c, NULL, 1);
    }
}

static Value *turned(Builder *b, Value *x, bool interleaved) {
    Value *members[2];
    for (int i = 0; i < 2; i++)
        members[i] = interleaved ? build_unsqueeze(b, build_slice(b, x, -1, DIM(i), DIM(3), 2), -1)
                                 : build_slice(b, x, -1, DIM(3L * i), DIM(3), 1);
    Value *joined = build_concat(b, -1, 2, (Value *[]){build_unary(b, MAP_NEG, members[1]), members[0]});
    return build_reshape(b, joined, &x->fact.shape);
}

TEST(rotary_embedding) {
    FOR_CASES(c, 20, 100) {
        Value *x = build_swap_axes(c.b, input_of(c.b, "x", FR_F32, "B,S,2,6"), 1, 2);
        Value *cosine = input_of(c.b, "cos", FR_F32, "S,6"), *sine = input_of(c.b, "sin", FR_F32, "S,6");
        Value *y = either_way(&c, MAP_ADD, either_way(&c, MAP_MUL, x, cosine),
                              either_way(&c, MAP_MUL, turned(c.b, x, toss(&c)), sine));
        check_all_passes(&c, build_swap_axes(c.b, y, 1, 2));
        ASSERT_KERNELS(&c, 1);
    }
}

TEST(rotary_embedding_by_halves) {
    FOR_CASES(c, 8, 50) {
        Value *x = rows(&c), *cosine = input_of(c.b, "cos", FR_F32, "S,3"), *sine = input_of(c.b, "sin", FR_F32, "S,3");
        Value *first = build_slice(c.b, x, -1, DIM(0), DIM(3), 1), *second = build_slice(c.b, x, -1, DIM(3), DIM(3), 1);
        Value *halves[] = {
            build_sub(c.b, either_way(&c, MAP_MUL, first, cosine), either_way(&c, MAP_MUL, second, sine)),
            either_way(&c, MAP_ADD, either_way(&c, MAP_MUL, second, cosine), either_way(&c, MAP_MUL, first, sine))};
        check_portable(&c, build_concat(c.b, -1, 2, halves));
        ASSERT_NODES(&c, &op_rotary, 1);
    }
}

TEST(gathering_a_range_is_a_view) {
    FOR_CASES(c, 20, 100) {
        Value *x = rows(&c), *table = WEIGHTS(&c, 40, 6);
        Value *range = build_iota(c.b, FR_I64, SHAPE(DIM(1), value_extent(x, 1)), 1);
        range =
            build_with(c.b, MAP_ADD, build_with(c.b, MAP_MUL, range, (double)pick(&c, 1, 3)), (double)pick(&c, 0, 4));
        Value *found = toss(&c) ? build_gather(c.b, table, range, 0)
                                : BUILD(c.b, &op_gather_nd, NULL, table, build_unsqueeze(c.b, range, -1));
        check_all_passes(&c, build_add(c.b, x, found));
        ASSERT_KERNELS(&c, 1);
    }
}

TEST(gathering_a_flattened_grid_is_a_view) {
    FOR_CASES(c, 8, 30) {
        Value *mask = input_of(c.b, "mask", FR_F32, "B,S");
        Dim batch = value_extent(mask, 0), length = value_extent(mask, 1);
        Value *row = build_iota(c.b, FR_I64, SHAPE(batch, DIM(1), DIM(1)), 0),
              *column = build_iota(c.b, FR_I64, SHAPE(length), 0);
        Value *flat = either_way(&c, MAP_ADD, either_way(&c, MAP_MUL, row, build_dim(c.b, FR_I64, length)), column);
        check_portable(&c, build_gather(c.b, build_merge_axes(c.b, mask, 0, 2), flat, 0));
        ASSERT_NODES(&c, &op_gather, 0);
    }
}

TEST(zero_padding_joins_the_convolution) {
    FOR_CASES(c, 20, 100) {
        Value *x = input_of(c.b, "x", FR_F32, "B,3,H,5");
        double fill = toss(&c);
        x = build_pad_axis(c.b, x, (int)pick(&c, 2, 3), DIM(pick(&c, 0, 2)), DIM(pick(&c, 1, 2)),
                           build_like(c.b, x, fill));
        check_portable(&c, planar_conv(&c, x, 4, 3, 1));
        ASSERT_NODES(&c, &op_pad, fill != 0);
    }
}

TEST(the_skew_is_a_diag_gather) {
    FOR_CASES(c, 12, 60) {
        Dim length = toss(&c) ? DIM(pick(&c, 2, 9)) : dim_add(shape_from_text(c.b, "T").at[0], DIM(1));
        Shape shape = {3, {DIM(2), length, dim_sub(dim_mul(length, DIM(2)), DIM(1))}};
        check_portable(&c, skewed(&c, builder_input(c.b, "x", &(Fact){.type = FR_F32, .shape = shape})));
        ASSERT_NODES(&c, &op_diag_gather, 1);
        ASSERT_NODES(&c, NULL, 1);
    }
}

TEST(work_on_a_broadcast_is_done_once) {
    FOR_CASES(c, 4, 20) {
        Value *x = rows(&c),
              *table = build_broadcast(c.b, WEIGHTS(&c, 1, 4, 5), SHAPE(value_extent(x, 0), DIM(4), DIM(5)));
        Value *keys = build_matmul(
            c.b, build_softmax(c.b, build_unary(c.b, MAP_SIN, table), (int)pick(&c, 1, 2), false), WEIGHTS(&c, 5, 6));
        check_all_passes(&c, build_matmul(c.b, x, build_swap_axes(c.b, keys, 1, 2)));
        ASSERT_KERNELS(&c, 1);
    }
}

TEST(folding_can_be_turned_off) {
    FOR_CASES(c, 6, 20) {
        bool keep = c.options.keep_constants = c.device.keep_constants = c.b->keep_constants = toss(&c);
        check_all_passes(&c, build_unary(c.b, MAP_TANH, linear_layer(&c, WEIGHTS(&c, pick(&c, 2, 200), 8), 40)));
        ASSERT_NODES(&c, &op_matmul, keep);
        ASSERT_NODES(&c, &op_region, 0);
    }
}

TEST(a_count_over_all_axes_takes_the_rows_first) {
    static const ReduceFunction functions[] = {REDUCE_MAX, REDUCE_MIN, REDUCE_SUM};
    FOR_CASES(c, 6, 30) {
        Value *flags = build_cast(c.b, build_with(c.b, MAP_GREATER, rows(&c), toss(&c) ? 0.9 : -0.9), FR_I64);
        check_portable(&c, build_reduce(c.b, functions[pick(&c, 0, 2)], flags, 7, toss(&c)));
        ASSERT_NODES(&c, &op_reduce, 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gelu_by_erf),
        cmocka_unit_test(gelu_by_tanh),
        cmocka_unit_test(a_near_miss_is_no_gelu),
        cmocka_unit_test(silu),
        cmocka_unit_test(hard_swish),
        cmocka_unit_test(layer_and_rms_norm),
        cmocka_unit_test(softmax_and_its_logarithm),
        cmocka_unit_test(rotary_embedding),
        cmocka_unit_test(rotary_embedding_by_halves),
        cmocka_unit_test(gathering_a_range_is_a_view),
        cmocka_unit_test(gathering_a_flattened_grid_is_a_view),
        cmocka_unit_test(zero_padding_joins_the_convolution),
        cmocka_unit_test(the_skew_is_a_diag_gather),
        cmocka_unit_test(work_on_a_broadcast_is_done_once),
        cmocka_unit_test(a_count_over_all_axes_takes_the_rows_first),
        cmocka_unit_test(folding_can_be_turned_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
