/* Host steps: branches, loops, shapes that depend on data, and axes that arrive with the inputs. */
#include "runtime/fixture.h"

TEST(an_if_runs_one_branch_and_binds_its_shape) {
    fr_error error;
    Builder b, then, otherwise;
    builder_begin(&b, NULL, &error);
    Value *flag = scalar_input(&b, "flag", FR_BOOL);
    Value *x = build_with(&b, MAP_ADD, vector_input(&b, "x", FR_F32, symbol(&b, "n")), 1);
    builder_begin_subgraph(&then, &b);
    builder_output(&then, "y", build_with(&then, MAP_MUL, builder_capture(&then, x), 2));
    builder_begin_subgraph(&otherwise, &b);
    Value *inner = builder_capture(&otherwise, x);
    builder_output(&otherwise, "y", build_concat(&otherwise, 0, VALUE_LIST(inner, inner)));
    IfAttrs attrs = {finished(&then), finished(&otherwise), 1};
    Value *y = BUILD(&b, &op_if, &attrs, flag, x, x);
    builder_output(&b, "y", build_add(&b, y, build_reduce_axis(&b, REDUCE_SUM, x, 0)));
    graph_release(attrs.then_graph);
    graph_release(attrs.else_graph);

    Runner runner = prepared(&b, OPTIONS);
    Tensor result;
    for (int round = 0; round < 3; round++) {
        runner_run(&runner, (Tensor[]){SCALAR_OF(FR_BOOL, bool, true), FLOATS(1, 2)}, &result);
        EXPECT(&result, 9, 11);
        runner_run(&runner, (Tensor[]){SCALAR_OF(FR_BOOL, bool, false), FLOATS(0, 1, 2)}, &result);
        EXPECT(&result, 7, 8, 9, 7, 8, 9);
    }
    runner_close(&runner);
}

TEST(nonzero_binds_a_symbol_in_mid_run) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Value *x = build_with(&b, MAP_SUB, vector_input(&b, "x", FR_F32, symbol(&b, "n")), 1);
    Value *positions = build_squeeze(&b, BUILD(&b, &op_nonzero, NULL, x), 1);
    builder_output(&b, "kept", build_with(&b, MAP_MUL, build_gather(&b, x, positions, 0), 10));
    builder_output(&b, "positions", positions);

    Runner runner = prepared(&b, OPTIONS);
    Tensor results[2];
    for (int round = 0; round < 3; round++) {
        runner_run(&runner, (Tensor[]){FLOATS(1, 3, 1, 4)}, results);
        EXPECT(&results[0], 20, 30);
        EXPECT(&results[1], 1, 3);
        runner_run(&runner, (Tensor[]){FLOATS(1, 1, 1, 1)}, results);
        expect_elements(&results[0], 0, NULL);
        expect_elements(&results[1], 0, NULL);
    }
    runner_close(&runner);
}

/* Doubles a vector's length on each trip while it has fewer than 8 elements, and stacks its sums. */
static Graph *doubling_body(Builder *parent) {
    Builder b;
    builder_begin_subgraph(&b, parent);
    Value *trip = scalar_input(&b, "trip", FR_I64);
    Value *x = vector_input(&b, "x", FR_F32, builder_fresh(&b));
    Value *longer = build_concat(&b, 0, VALUE_LIST(x, build_add(&b, x, build_cast(&b, trip, FR_F32))));
    builder_output(&b, "go", build_with(&b, MAP_LESS, build_dim(&b, FR_I64, value_extent(longer, 0)), 8));
    builder_output(&b, "longer", longer);
    builder_output(&b, "sum", build_reduce_axis(&b, REDUCE_SUM, longer, 0));
    return finished(&b);
}

TEST(a_loop_carries_a_growing_value_and_stacks_results) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Value *most = scalar_input(&b, "most", FR_I64), *x = vector_input(&b, "x", FR_F32, DIM(1));
    LoopAttrs attrs = {doubling_body(&b), 1};
    Value *const *outputs = builder_node(&b, &op_loop, &attrs, VALUE_LIST(most, NULL, x));
    assert_non_null(outputs);
    builder_output(&b, "last", outputs[0]);
    builder_output(&b, "sums", outputs[1]);
    graph_release(attrs.body);

    Runner runner = prepared(&b, OPTIONS);
    Tensor results[2];
    runner_run(&runner, (Tensor[]){SCALAR_OF(FR_I64, int64_t, 100), FLOATS(1)}, results);
    EXPECT(&results[0], 1, 1, 2, 2, 3, 3, 4, 4);
    EXPECT(&results[1], 2, 6, 20);
    runner_run(&runner, (Tensor[]){SCALAR_OF(FR_I64, int64_t, 0), FLOATS(5)}, results);
    EXPECT(&results[0], 5);
    expect_elements(&results[1], 0, NULL);
    runner_close(&runner);
}

TEST(a_scan_walks_its_inputs_first_axis) {
    fr_error error;
    Builder b, body;
    builder_begin(&b, NULL, &error);
    Value *x = vector_input(&b, "x", FR_F32, symbol(&b, "n"));
    builder_begin_subgraph(&body, &b);
    Value *total = scalar_input(&body, "total", FR_F32);
    Value *next = build_add(&body, total, scalar_input(&body, "item", FR_F32));
    builder_output(&body, "next", next);
    builder_output(&body, "before", total);
    ScanAttrs attrs = {finished(&body), 1, 1};
    Value *const *outputs =
        builder_node(&b, &op_scan, &attrs, VALUE_LIST(build_real(&b, FR_F32, 10), build_reverse(&b, x, 0)));
    assert_non_null(outputs);
    builder_output(&b, "total", outputs[0]);
    builder_output(&b, "running", outputs[1]);
    graph_release(attrs.body);

    Runner runner = prepared(&b, OPTIONS);
    Tensor results[2];
    runner_run(&runner, (Tensor[]){FLOATS(1, 2, 3, 4, 5)}, results);
    EXPECT(&results[0], 25);
    EXPECT(&results[1], 10, 15, 19, 22, 24);
    runner_close(&runner);
}

TEST(an_extent_from_an_input_is_checked_when_it_arrives) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Value *x = vector_input(&b, "x", FR_F32, DIM(4));
    int count;
    const Dim *length = build_read_dims(&b, build_with(&b, MAP_ADD, scalar_input(&b, "last", FR_I64), 1), &count);
    assert_non_null(length);
    builder_output(&b, "head", build_slice(&b, x, 0, DIM(0), length[0], 1));

    PlanOptions options = OPTIONS;
    options.strict_device = true; /* the addition is shape arithmetic */
    Runner runner = prepared(&b, options);
    Tensor result;
    ASSERT_FAILS(runner_try(&runner, (Tensor[]){FLOATS(1, 2, 3, 4), SCALAR_OF(FR_I64, int64_t, 4)}, &result, &error),
                 FR_INVALID_INPUT, "shapes do not suit");
    runner_run(&runner, (Tensor[]){FLOATS(1, 2, 3, 4), SCALAR_OF(FR_I64, int64_t, 2)}, &result);
    EXPECT(&result, 1, 2, 3);
    runner_close(&runner);
}

typedef struct CountingSource {
    Source source;
    int *lowerings;
} CountingSource;

static void lower_sum_over_given_axis(const Source *source, Builder *b) {
    Value *x = lowering_input(b, 0, NULL);
    const Tensor *axis = lowering_demand(b, lowering_input(b, 1, NULL), "the axis");
    if (!axis)
        return;
    ++*((const CountingSource *)source)->lowerings;
    builder_output(b, "sum", build_reduce_axis(b, REDUCE_SUM, x, (int)tensor_integer(axis, 0)));
}

TEST(an_axis_given_at_run_time_lowers_the_model_once_for_each_value) {
    fr_error error;
    int lowerings = 0;
    Port inputs[] = {{.name = "x", .type = FR_F32, .rank = 2, .extents = {2, 3}}, {.name = "axis", .type = FR_I64}};
    CountingSource counting = {test_source(2, inputs, &(Port){.name = "sum"}, lower_sum_over_given_axis), &lowerings};
    Runner runner;
    ASSERT_OK(plan_prepare(&counting.source, &OPTIONS, &runner.plan, &error));
    ASSERT_OK(state_open(runner.plan, NULL, &runner.state, &error));
    Tensor x = tensor_over(FR_F32, 2, (int64_t[]){2, 3}, (float[]){1, 2, 3, 4, 5, 6}), result;
    for (int round = 0; round < 3; round++) {
        runner_run(&runner, (Tensor[]){x, SCALAR_OF(FR_I64, int64_t, 0)}, &result);
        EXPECT(&result, 5, 7, 9);
        runner_run(&runner, (Tensor[]){x, SCALAR_OF(FR_I64, int64_t, -1)}, &result);
        EXPECT(&result, 6, 15);
        state_trim(runner.state);
    }
    assert_int_equal(lowerings, 2);
    assert_int_not_equal(runner_try(&runner, (Tensor[]){x, SCALAR_OF(FR_I64, int64_t, 2)}, &result, &error), FR_OK);
    runner_close(&runner);
}

TEST(a_strict_gpu_plan_refuses_work_on_the_host) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    b.name = "finder";
    builder_output(&b, "positions", BUILD(&b, &op_nonzero, NULL, vector_input(&b, "x", FR_F32, DIM(100))));
    Graph *graph = finished(&b);
    Source *source;
    Plan *plan;
    PlanOptions options = OPTIONS;
    options.strict_device = true;
    ASSERT_OK(source_of_graph(graph, &source, &error));
    if (options.device->backend->on_host)
        ASSERT_OK(plan_prepare(source, &options, &plan, &error));
    else
        ASSERT_FAILS(plan_prepare(source, &options, &plan, &error), FR_UNSUPPORTED, "finder");
    plan_release(plan);
    source_release(source);
    graph_release(graph);
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(an_if_runs_one_branch_and_binds_its_shape),
        cmocka_unit_test(nonzero_binds_a_symbol_in_mid_run),
        cmocka_unit_test(a_loop_carries_a_growing_value_and_stacks_results),
        cmocka_unit_test(a_scan_walks_its_inputs_first_axis),
        cmocka_unit_test(an_extent_from_an_input_is_checked_when_it_arrives),
        cmocka_unit_test(an_axis_given_at_run_time_lowers_the_model_once_for_each_value),
        cmocka_unit_test(a_strict_gpu_plan_refuses_work_on_the_host),
    };
    return run_on_every_device(tests, COUNT_OF(tests));
}
