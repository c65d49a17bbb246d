/* Custom operators and declared shapes through ferrule.h. */
#include "api/checks.h"

#include <stdio.h>

/* ONNX for: f32[1,3] x, y = own.Op<gain = 2.5>(x). Each line is one field. */
static const char model_bytes[] = "\x08\x08"
                                  "\x3a\x43"
                                  "\x0a\x20\x0a\x01x\x12\x01y\x22\x02Op\x3a\x03own"
                                  "\x2a\x0f\x0a\x05"
                                  "gains\x15\x00\x00\x20\x40\xa0\x01\x01"
                                  "\x12\x05graph"
                                  "\x5a\x13\x0a\x01x\x12\x0e\x0a\x0c\x08\x01\x12\x08\x0a\x02\x08\x01\x0a\x02\x08\x03"
                                  "\x62\x03\x0a\x01y"
                                  "\x42\x02\x10\x12";

static void compose_gain(void *context, fr_builder *b, int input_count, fr_value *const *inputs) {
    (void)context;
    fr_tensor *gain = fr_builder_attribute(b, "gains");
    if (input_count != 1 || !gain)
        fr_builder_fail(b, "it takes one input and a gain");
    fr_builder_output(b, NULL,
                      fr_builder_op(b, "mul", NULL, 2, (fr_value *[]){inputs[0], fr_builder_constant(b, gain)}));
    fr_tensor_free(gain);
}

/* Gives the first element of each row, and counts its calls. */
static fr_status take_firsts(void *calls, int input_count, const fr_tensor *const *inputs, int result_count,
                             fr_tensor **results, fr_error *error) {
    (void)input_count, (void)result_count;
    ++*(int *)calls;
    const int64_t *shape = fr_tensor_shape(inputs[0]);
    fr_status status = fr_tensor_new(NULL, FR_F32, 1, shape, 0, results, error);
    for (int64_t row = 0; status == FR_OK && row < shape[0]; row++)
        ((float *)fr_tensor_data(results[0]))[row] = ((const float *)fr_tensor_data(inputs[0]))[row * shape[1]];
    return status;
}

static void compose_firsts(void *calls, fr_builder *b, int input_count, fr_value *const *inputs) {
    char shape[64];
    (void)snprintf(shape, sizeof shape, "[%s]", fr_builder_extent(b, inputs[0], 0));
    fr_type type = fr_value_type(inputs[0]);
    fr_builder_output(b, NULL,
                      fr_builder_host(b, take_firsts, calls, input_count, inputs, 1, &type, (const char *[]){shape}));
}

static void expect_result(const char *expected) {
    fr_error error;
    fr_model *model;
    fr_plan *plan;
    fr_state *state, *clone;
    ASSERT_OK(fr_model_load_bytes(model_bytes, sizeof model_bytes - 1, OPTIONS("declare=x=batch,3"), &model, &error));
    assert_string_equal(fr_model_output(model, 0)->symbols[0], "batch");
    ASSERT_OK(fr_plan_new(model, OPTIONS("device=cpu"), &plan, &error));
    ASSERT_OK(fr_state_new(plan, NULL, &state, &error));
    ASSERT_OK(fr_state_clone(state, &clone, &error));
    fr_state_free(state);
    fr_tensor *x = counting(NULL, SHAPE(2, 3)), *y = NULL;
    ASSERT_OK(fr_state_run(clone, 1, (const fr_tensor *[]){x}, 1, &y, 0, &error));
    expect_and_free(y, expected);
    fr_tensor_free(x);
    fr_state_free(clone);
    fr_plan_free(plan);
    fr_model_free(model);
}

TEST(an_operator_is_composed_or_calls_a_function) {
    static int calls;
    fr_error error;
    fr_model *model;
    ASSERT_FAILS(fr_model_load_bytes(model_bytes, sizeof model_bytes - 1, NULL, &model, &error), FR_UNSUPPORTED,
                 "fr_operator_register");
    ASSERT_OK(fr_operator_register("own.Op", compose_gain, NULL, &error));
    expect_result("f32[2,3] [[0, 2.5, 5], [7.5, 10, 12.5]]");
    ASSERT_OK(fr_operator_register("own.Op", compose_firsts, &calls, &error));
    expect_result("f32[2] [0, 3]");
    assert_int_equal(calls, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_operator_is_composed_or_calls_a_function)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
