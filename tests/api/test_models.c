/* Building, preparing and running through ferrule.h. */
#include "api/checks.h"

#include <stdio.h>

/* From the input x, through one op, to the output y: its result number `result`. */
static fr_status build_one(const char *shape, const char *op, const char *const *attributes, int result,
                           fr_model **model, fr_error *error) {
    fr_builder *b = fr_builder_new();
    fr_value *x = fr_builder_input(b, "x", FR_F32, shape);
    fr_builder_op(b, op, attributes, 1, &x);
    fr_builder_output(b, "y", fr_builder_result(b, result));
    return fr_builder_finish(b, model, error);
}

/* Frees the model and the plan first, which the state must keep alive. */
static fr_state *state_of(fr_model *model, const fr_device *device) {
    char option[64];
    snprintf(option, sizeof option, "device=%s", fr_device_name(device));
    fr_error error;
    fr_plan *plan;
    fr_state *state;
    ASSERT_OK(fr_plan_new(model, OPTIONS(option), &plan, &error));
    fr_model_free(model);
    ASSERT_OK(fr_state_new(plan, NULL, &state, &error));
    fr_plan_free(plan);
    return state;
}

static fr_status run_one(fr_state *state, const fr_tensor *x, fr_tensor **y, unsigned flags, fr_error *error) {
    return fr_state_run(state, 1, &x, 1, y, flags, error);
}

TEST(ops_by_name) {
    const struct {
        const char *op, *const *attributes;
        int result;
        const char *expected;
    } cases[] = {
        {"square", NULL, 0, "f32[2,3] [[0, 1, 4], [9, 16, 25]]"},
        {"cast", OPTIONS("type=u8"), 0, "u8[2,3] [[0, 1, 2], [3, 4, 5]]"},
        {"reshape", OPTIONS("shape=[3*n]"), 0, "f32[6] [0, 1, 2, 3, 4, 5]"},
        {"transpose", OPTIONS("order=[1,0]"), 0, "f32[3,2] [[0, 3], [1, 4], [2, 5]]"},
        {"slice", OPTIONS("axis=0", "start=n-1", "count=1"), 0, "f32[1,3] [[3, 4, 5]]"},
        {"pad", OPTIONS("before=[0,1]", "after=[0,0]", "mode=wrap"), 0, "f32[2,4] [[2, 0, 1, 2], [5, 3, 4, 5]]"},
        {"reduce", OPTIONS("function=mean", "axes=[0,1]"), 0, "f32[1,1] [[2.5]]"},
        {"reduce", OPTIONS("function=max", "axes=[0]"), 0, "f32[1,3] [[3, 4, 5]]"},
        {"top_k", OPTIONS("axis=1", "k=2"), 1, "i64[2,2] [[2, 1], [2, 1]]"},
        {"diag_gather", OPTIONS("offset=0", "length=n"), 0, "f32[2,2] [[0, 1], [0, 3]]"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        fr_error error;
        fr_model *model;
        ASSERT_OK(build_one("[n,3]", cases[i].op, cases[i].attributes, cases[i].result, &model, &error));
        fr_state *state = state_of(model, NULL);
        fr_tensor *x = counting(NULL, SHAPE(2, 3)), *y = NULL;
        ASSERT_OK(run_one(state, x, &y, 0, &error));
        fr_state_free(state);
        fr_tensor_free(x);
        expect_and_free(y, cases[i].expected);
    }
}

TEST(the_first_mistake_is_the_one_reported) {
    fr_error error;
    fr_model *model;
    ASSERT_FAILS(build_one("[2,", "nothing", NULL, 0, &model, &error), FR_INVALID_MODEL, "'[2,'");
    assert_null(model);
    ASSERT_FAILS(build_one("[2]", "nothing", NULL, 0, &model, &error), FR_UNSUPPORTED, "no op 'nothing'");
    ASSERT_FAILS(build_one("[2]", "loop", NULL, 0, &model, &error), FR_UNSUPPORTED, "no op 'loop'");
    ASSERT_FAILS(build_one("[2]", "add", NULL, 0, &model, &error), FR_INVALID_MODEL, "add_0");
    ASSERT_FAILS(build_one("[2]", "softmax", OPTIONS("axes=0"), 0, &model, &error), FR_INVALID_MODEL, "'axes'");
    ASSERT_FAILS(build_one("[2]", "softmax", OPTIONS("axis"), 0, &model, &error), FR_INVALID_MODEL, "KEY=VALUE");
    ASSERT_FAILS(build_one("[2]", "softmax", OPTIONS("axis=1"), 0, &model, &error), FR_INVALID_MODEL, "axis");
    ASSERT_FAILS(build_one("[2]", "reduce", OPTIONS("axes=[70]"), 0, &model, &error), FR_INVALID_MODEL, "[70]");
    ASSERT_FAILS(build_one("[2]", "relu", NULL, 1, &model, &error), FR_INVALID_ARGUMENT, "fr_builder_result");
    ASSERT_FAILS(fr_builder_finish(fr_builder_new(), &model, &error), FR_INVALID_MODEL, "no outputs");
    ASSERT_FAILS(fr_builder_finish(NULL, &model, &error), FR_OUT_OF_MEMORY, "memory");

    fr_builder *b = fr_builder_new(), *other = fr_builder_new();
    fr_builder_output(other, "y", fr_builder_input(b, "x", FR_F32, "[]"));
    ASSERT_FAILS(fr_builder_finish(other, &model, &error), FR_INVALID_ARGUMENT, "another graph");
    assert_null(fr_builder_input(b, "x", FR_F32, "[]"));
    ASSERT_FAILS(fr_builder_finish(b, &model, &error), FR_INVALID_MODEL, "two inputs are named 'x'");
}

static void check_resident_run(fr_device *device) {
    fr_error error;
    fr_model *model;
    ASSERT_OK(build_one("[n]", "square", NULL, 0, &model, &error));
    fr_state *state = state_of(model, device);
    fr_tensor *arena = counting(device, SHAPE(8)), *x, *y, *fresh = NULL;
    ASSERT_OK(fr_tensor_slice(arena, 0, 3, 3, -1, &x, &error));
    ASSERT_OK(fr_tensor_slice(arena, 0, 5, 3, 1, &y, &error));
    ASSERT_OK(run_one(state, x, &y, FR_RUN_ASYNC, &error));
    ASSERT_OK(fr_state_wait(state, &error));
    bool is_cuda = strncmp(fr_device_name(device), "cuda", strlen("cuda")) == 0;
    assert_int_equal(fr_state_follow(state, NULL, &error), is_cuda ? FR_OK : FR_UNSUPPORTED);
    assert_true(fr_state_figure(state, "run_ms") < 0);
    ASSERT_OK(run_one(state, y, &fresh, FR_RUN_ON_DEVICE | FR_RUN_TIMED, &error));
    assert_true(fr_state_figure(state, "run_ms") >= 0);
    assert_string_equal(fr_device_name(fr_tensor_device(fresh)), fr_device_name(device));
    ASSERT_FAILS(run_one(state, arena, &y, 0, &error), FR_INVALID_INPUT, "output 'y'");
    fr_state_free(state);
    fr_tensor_free(x);
    fr_tensor_free(y);
    expect_and_free(fresh, "f32[3] [81, 16, 1]");
    expect_and_free(arena, "f32[8] [0, 1, 2, 3, 4, 9, 4, 1]");
}

TEST(a_run_takes_and_fills_views_on_its_device) {
    on_every_device(check_resident_run);
}

TEST(wrong_calls_are_refused) {
    fr_error error;
    fr_model *model;
    fr_plan *plan;
    ASSERT_FAILS(fr_model_load(NULL, NULL, &model, &error), FR_INVALID_ARGUMENT, "path");
    ASSERT_FAILS(fr_model_load_bytes("", 0, NULL, &model, &error), FR_INVALID_MODEL, "empty");
    assert_int_equal(fr_plan_new(NULL, NULL, &plan, NULL), FR_INVALID_ARGUMENT);
    ASSERT_OK(build_one("[2*length]", "neg", NULL, 0, &model, &error));
    assert_string_equal(fr_model_input(model, 0)->symbols[0], "2*length");
    assert_null(fr_model_input(model, 1));
    const char *const *wrong = OPTIONS("device", "device=cpu:0", "threads=two", "threads=99999999999999999999",
                                       "tune=yes", "set=length", "set=len=1", "shape=x=1,,2", "shape=z=1");
    for (; *wrong; wrong++)
        ASSERT_FAILS(fr_plan_new(model, OPTIONS(*wrong), &plan, &error), FR_INVALID_ARGUMENT, "");
    ASSERT_OK(fr_plan_new(model, OPTIONS("set=length=2", "device=reference"), &plan, &error));
    fr_plan_free(plan);

    fr_state *state = state_of(model, NULL);
    fr_tensor *odd = counting(NULL, SHAPE(3)), *matrix = counting(NULL, SHAPE(2, 2)), *y = NULL;
    ASSERT_FAILS(fr_state_run(state, 0, NULL, 1, &y, 0, &error), FR_INVALID_ARGUMENT, "1 inputs");
    ASSERT_FAILS(run_one(state, NULL, &y, 0, &error), FR_INVALID_INPUT, "'x' is missing");
    ASSERT_FAILS(run_one(state, matrix, &y, 0, &error), FR_INVALID_INPUT, "'x'");
    assert_null(y);
    // A dimension's name is a label, however it reads.
    ASSERT_OK(run_one(state, odd, &y, 0, &error));
    fr_tensor_free(y);
    fr_tensor_free(matrix);
    fr_tensor_free(odd);
    fr_state_free(state);
}

static void expect_report(fr_status status, char **json, const char *words, const fr_error *error) {
    if (status != FR_OK || !strstr(*json, words))
        FAIL("expected %s, found %s", words, status == FR_OK ? *json : error->message);
    fr_text_free(*json);
}

TEST(reports) {
    fr_error error;
    fr_model *model;
    fr_plan *plan;
    char *json;
    ASSERT_OK(build_one("[n]", "square", NULL, 0, &model, &error));
    ASSERT_OK(fr_plan_new(model, OPTIONS("device=cpu"), &plan, &error));
    fr_tensor *x = counting(NULL, SHAPE(5));
    const fr_tensor *inputs[] = {x};
    expect_report(fr_report_devices(&json, &error), &json, "\"name\":\"cpu\"", &error);
    expect_report(fr_report_outline(model, OPTIONS("shape=x=7"), &json, &error), &json, "\"symbols\":{\"n\":7}",
                  &error);
    expect_report(fr_report_profile(plan, 1, inputs, NULL, &json, &error), &json, "\"bytes\":40", &error);
    expect_report(fr_report_compare(plan, 1, inputs, NULL, &json, &error), &json, "\"reference_largest\":16", &error);
    ASSERT_FAILS(fr_report_compare(plan, 0, NULL, NULL, &json, &error), FR_INVALID_ARGUMENT, "1 inputs");
    fr_tensor_free(x);
    fr_plan_free(plan);
    fr_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ops_by_name),
        cmocka_unit_test(the_first_mistake_is_the_one_reported),
        cmocka_unit_test(a_run_takes_and_fills_views_on_its_device),
        cmocka_unit_test(wrong_calls_are_refused),
        cmocka_unit_test(reports),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
