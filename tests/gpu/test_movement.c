/* Concatenation, padding, DiagGather, gathers and scatters. */
#include "gpu/cases.h"
#include "support/run.h"

static Value *any_input(Case *c, fr_type type, Shape shape) {
    c->looseness = 0;
    return case_input(c, type, shape, (Contents){.awkward = 2});
}

static Value *indices_into(Case *c, Shape shape, Dim extent) {
    return case_input(c, chance(c, 50) ? FR_I32 : FR_I64, shape, (Contents){.bound = extent});
}

PROPERTY(views_are_copied_densely, 3, 100) {
    Value *x = any_input(c, any_type(c), case_shape(c, (int)pick(c, 1, FR_MAX_RANK), 0, 50000));
    case_output(c, build_move_axis(c->b, x, (int)pick(c, 0, value_rank(x) - 1), (int)pick(c, 0, value_rank(x) - 1)));
}

PROPERTY(bit_casts_keep_the_bits, 1, 5) {
    Value *x = case_input(c, FR_F32, case_shape(c, 2, 0, 500), (Contents){0});
    case_output(c, BUILD(c->b, &op_bit_cast, &(CastAttrs){.type = FR_I32}, x));
}

PROPERTY(concat_joins_any_number_of_parts, 3, 60) {
    fr_type type = any_type(c);
    Shape shape = case_shape(c, (int)pick(c, 1, 4), 0, 2000);
    int axis = (int)pick(c, 0, shape.rank - 1), count = c->number % 3 ? (int)pick(c, 2, 4) : 19;
    Value *parts[19];
    for (int i = 0; i < count; i++) {
        shape.at[axis] = case_extent(c, 0, 40);
        parts[i] = any_input(c, type, shape);
    }
    case_output(c, build_concat(c->b, axis, count, parts));
}

PROPERTY(pad_has_five_modes, 5, 80) {
    fr_type type = any_type(c);
    Shape shape = case_shape(c, (int)pick(c, 1, 4), 1, 3000);
    PadAttrs attrs = {{.rank = shape.rank}, {.rank = shape.rank}, (PadMode)(c->number % (PAD_WRAP + 1))};
    for (int axis = 0; axis < shape.rank; axis++) {
        attrs.before.at[axis] = DIM(PICK(c, 0, 0, 1, 4, 9));
        attrs.after.at[axis] = DIM(PICK(c, 0, 0, 2, 8));
    }
    Value *x = any_input(c, type, shape);
    case_output(c, BUILD(c->b, &op_pad, &attrs, x, chance(c, 50) ? any_input(c, type, (Shape){0}) : NULL));
}

PROPERTY(diag_gather_skews_rows, 3, 60) {
    Shape shape = case_shape(c, (int)pick(c, 2, 4), 1, 20000);
    Dim queries = shape.at[shape.rank - 2];
    DiagGatherAttrs attrs = {DIM(pick(c, -20, 60)), fixed_extent(c, 1, 70)};
    if (c->number % 2) {
        shape.at[shape.rank - 2] = queries = case_extent(c, 1, 70);
        shape.at[shape.rank - 1] = dim_sub(dim_mul(queries, DIM(2)), DIM(1));
        attrs = (DiagGatherAttrs){dim_sub(queries, DIM(1)), queries};
    }
    case_output(c, BUILD(c->b, &op_diag_gather, &attrs, any_input(c, any_type(c), shape)));
}

/* Relative-position attention as exporters write it, which the reference runs as written. */
PROPERTY(one_plan_skews_at_any_length, 1, 10) {
    Builder *b = c->b;
    Dim heads = fixed_extent(c, 1, 4), length = case_symbol(c, 1, 90), twice = dim_mul(length, DIM(2));
    Shape scores = SHAPE(heads, length, dim_sub(twice, DIM(1)));
    Value *x = build_pad_axis(b, any_input(c, float_type(c), scores), 2, DIM(1), DIM(0), NULL);
    x = build_slice(b, build_reshape(b, x, &SHAPE(heads, twice, length)), 1, DIM(1), scores.at[2], 1);
    case_output(c, build_slice(b, build_reshape(b, x, &scores), 2, DIM(0), length, 1));
}

PROPERTY(gather_takes_slices, 2, 60) {
    Shape shape = case_shape(c, (int)pick(c, 1, 4), 1, 3000);
    int axis = (int)pick(c, 0, shape.rank - 1);
    Value *x = any_input(c, any_type(c), shape);
    case_output(c,
                build_gather(c->b, x, indices_into(c, case_shape(c, (int)pick(c, 0, 2), 0, 30), shape.at[axis]), axis));
}

PROPERTY(elements_are_gathered_and_scattered_in_order, 3, 60) {
    ScatterAttrs attrs = {.mode = (ScatterMode)(c->number % (SCATTER_MAX + 1))};
    fr_type type = attrs.mode == SCATTER_REPLACE ? any_type(c) : number_type(c);
    Shape shape = case_shape(c, (int)pick(c, 1, 3), 1, 2000), taken = shape;
    attrs.axis = pick(c, 0, shape.rank - 1);
    taken.at[attrs.axis] = case_extent(c, 0, 40);
    Value *x = case_input(c, type, shape, (Contents){0}), *indices = indices_into(c, taken, shape.at[attrs.axis]);
    case_output(c, BUILD(c->b, &op_gather_elements, &(AxisAttrs){attrs.axis}, x, indices));
    case_output(c, BUILD(c->b, &op_scatter_elements, &attrs, x, indices, case_operand(c, type, taken)));
}

PROPERTY(tuples_are_gathered_and_scattered_in_order, 2, 60) {
    ScatterAttrs attrs = {.mode = (ScatterMode)(c->number % (SCATTER_MAX + 1))};
    fr_type type = number_type(c);
    Shape shape = case_shape(c, (int)pick(c, 2, 4), 3, 2000), taken = SHAPE(case_extent(c, 0, 30));
    int entries = (int)pick(c, 1, shape.rank);
    Value *x = case_input(c, type, shape, (Contents){0});
    Value *indices = indices_into(c, SHAPE(taken.at[0], DIM(entries)), DIM(3));
    for (int axis = entries; axis < shape.rank; axis++)
        taken.at[taken.rank++] = shape.at[axis];
    case_output(c, BUILD(c->b, &op_gather_nd, &(GatherNdAttrs){0}, x, indices));
    case_output(c, BUILD(c->b, &op_scatter_nd, &attrs, x, indices, case_operand(c, type, taken)));
    if (chance(c, 40))
        case_output(c, BUILD(c->b, &op_gather_nd, &(GatherNdAttrs){1}, x,
                             indices_into(c, SHAPE(shape.at[0], DIM(2), DIM(1)), shape.at[1])));
}

TEST(indices_out_of_range_are_refused_and_touch_nothing) {
    static const double indices[] = {3, -4, 0x1p32, -0x1p32, 0x1p63, -0x1p63};
    fr_error error, expected;
    for (int scatters = 0; scatters < 2; scatters++) {
        Builder b;
        Tensor data = tensor_of(FR_F32, EXTENTS(3), NUMBERS(1, 2, 3));
        Tensor good = tensor_of(FR_I64, EXTENTS(3), NUMBERS(1, -1, -3));
        builder_begin(&b, NULL, &error);
        Value *x = input_like(&b, "x", &data), *at = input_like(&b, "at", &good);
        b.name = "lookup";
        Graph *graph = finish_graph(&b, scatters ? BUILD(&b, &op_scatter_elements, &(ScatterAttrs){0}, x, at, x)
                                                 : build_gather(&b, x, at, 0));
        Runner gpu = runner_open(graph, &(PlanOptions){.device = &test_gpu()->base, .strict_device = true});
        Runner host = runner_open(graph, NULL);
        Tensor output = guarded_tensor(FR_F32, EXTENTS(3)), unused;
        for (int i = 0; i < COUNT_OF(indices); i++) {
            Tensor bad = tensor_of(FR_I64, EXTENTS(3), NUMBERS(1, indices[i], -3));
            assert_int_equal(runner_try(&host, (Tensor[]){data, bad}, &unused, &expected), FR_INVALID_INPUT);
            ASSERT_FAILS(state_run(gpu.state, (const Tensor *[]){&data, &bad}, &output, 0, &error), FR_INVALID_INPUT,
                         expected.message);
            assert_true(guards_are_intact(&output));

            /* A run that does not wait is heard of once, by the next wait. */
            Stream *stream = state_stream(gpu.state);
            ASSERT_OK(state_run(gpu.state, (const Tensor *[]){&data, &bad}, &output, RUN_ASYNC, &error));
            ASSERT_OK(state_run(gpu.state, (const Tensor *[]){&data, &good}, &output, RUN_ASYNC, &error));
            ASSERT_FAILS(stream->device->backend->finish(stream, &error), FR_INVALID_INPUT, expected.message);
            ASSERT_OK(stream->device->backend->finish(stream, &error));
            tensor_release(&bad);
        }
        Tensor found = downloaded(&output);
        ASSERT_NUMBERS(&found, scatters ? 3 : 2, scatters ? 1 : 3, scatters ? 2 : 1);
        runner_close(&gpu);
        runner_close(&host);
        graph_release(graph);
        release_tensors((Tensor[]){data, good, output, found}, 4);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_are_copied_densely),
        cmocka_unit_test(bit_casts_keep_the_bits),
        cmocka_unit_test(concat_joins_any_number_of_parts),
        cmocka_unit_test(pad_has_five_modes),
        cmocka_unit_test(diag_gather_skews_rows),
        cmocka_unit_test(one_plan_skews_at_any_length),
        cmocka_unit_test(gather_takes_slices),
        cmocka_unit_test(elements_are_gathered_and_scattered_in_order),
        cmocka_unit_test(tuples_are_gathered_and_scattered_in_order),
        cmocka_unit_test(indices_out_of_range_are_refused_and_touch_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, close_test_gpu);
}
