/* Values that a state keeps from run to run. */
#include "runtime/fixture.h"

/* Gives the sum of all earlier inputs, from 100. */
static Runner accumulator(PlanOptions options) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Value *x = vector_input(&b, "x", FR_F32, symbol(&b, "n"));
    Value *total = builder_slot(&b, "total", &x->fact, build_real(&b, FR_F32, 100));
    builder_set_slot(&b, total, build_add(&b, total, x));
    builder_output(&b, "before", total);
    return prepared(&b, options);
}

TEST(a_slot_lasts_until_a_reset_and_belongs_to_one_state) {
    fr_error error;
    Runner runner = accumulator(OPTIONS), other = {runner.plan, NULL};
    ASSERT_OK(state_open(runner.plan, NULL, &other.state, &error));
    Tensor x = FLOATS(1, 2), result;
    for (int run = 0; run < 4; run++) {
        runner_run(&runner, &x, &result);
        EXPECT(&result, 100 + run, 100 + 2 * run);
    }
    runner_run(&other, &x, &result);
    EXPECT(&result, 100, 100);
    state_trim(runner.state);
    ASSERT_FAILS(runner_try(&runner, (Tensor[]){FLOATS(1, 2, 3)}, &result, &error), FR_INVALID_INPUT,
                 "reset the state");
    runner_run(&runner, &x, &result);
    EXPECT(&result, 104, 108);
    state_reset(runner.state);
    runner_run(&runner, (Tensor[]){FLOATS(1, 2, 3)}, &result);
    EXPECT(&result, 100, 100, 100);
    state_close(other.state);
    runner_close(&runner);
}

TEST(a_slot_can_be_set_before_the_first_run) {
    fr_error error;
    Runner runner = accumulator(OPTIONS);
    Tensor saved = FLOATS(7, 8), result;
    ASSERT_OK(state_set_slot(runner.state, "total", &saved, &error));
    runner_run(&runner, (Tensor[]){FLOATS(1, 2)}, &result);
    EXPECT(&result, 7, 8);
    assert_string_equal(state_slot_name(runner.state, 0), "total");
    ASSERT_OK(device_copy(state_stream(runner.state), &saved, state_slot(runner.state, 0), &error));
    EXPECT(&saved, 8, 10);
    runner_close(&runner);
}

TEST(slots_that_trade_values_read_them_all_first) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Tensor start = FLOATS(1, 2);
    Fact fact = {.type = FR_F32, .shape = {1, {DIM(2)}}};
    Value *first = builder_slot(&b, "first", &fact, builder_tensor(&b, &start));
    Value *second = builder_slot(&b, "second", &fact, NULL);
    builder_set_slot(&b, first, second);
    builder_set_slot(&b, second, build_reverse(&b, first, 0));
    builder_output(&b, "both", build_concat(&b, 0, VALUE_LIST(first, second)));

    Runner runner = prepared(&b, OPTIONS);
    Tensor result;
    runner_run(&runner, NULL, &result);
    EXPECT(&result, 1, 2, 0, 0);
    runner_run(&runner, NULL, &result);
    EXPECT(&result, 0, 0, 2, 1);
    runner_run(&runner, NULL, &result);
    EXPECT(&result, 2, 1, 0, 0);
    runner_close(&runner);
}

TEST(a_slot_may_grow) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Value *x = vector_input(&b, "x", FR_F32, symbol(&b, "n"));
    Value *past = builder_slot(&b, "past", &(Fact){.type = FR_F32, .shape = {1, {symbol(&b, "p")}}}, NULL);
    Value *all = build_concat(&b, 0, VALUE_LIST(past, x));
    builder_set_slot(&b, past, all);
    builder_output(&b, "all", all);

    Runner runner = prepared(&b, OPTIONS);
    Tensor result;
    runner_run(&runner, (Tensor[]){FLOATS(1, 2)}, &result);
    EXPECT(&result, 1, 2);
    runner_run(&runner, (Tensor[]){FLOATS(3)}, &result);
    EXPECT(&result, 1, 2, 3);
    runner_run(&runner, (Tensor[]){FLOATS(4, 5)}, &result);
    EXPECT(&result, 1, 2, 3, 4, 5);
    state_reset(runner.state);
    runner_run(&runner, (Tensor[]){FLOATS(9)}, &result);
    EXPECT(&result, 9);
    runner_close(&runner);
}

static fr_status cancel(void *state, Stream *stream, const Call *call, double milliseconds, fr_error *error) {
    (void)stream, (void)call, (void)milliseconds, (void)error;
    state_cancel(state);
    return FR_OK;
}

TEST(a_cancelled_run_leaves_the_slots_alone) {
    fr_error error;
    Runner runner = accumulator(OPTIONS);
    Tensor x = FLOATS(1, 2), result;
    state_observe(runner.state, &(Observer){cancel, runner.state});
    ASSERT_FAILS(runner_try(&runner, &x, &result, &error), FR_CANCELLED, "cancelled");
    assert_int_equal(result.type, FR_NO_TYPE);
    state_observe(runner.state, NULL);
    runner_run(&runner, &x, &result);
    EXPECT(&result, 100, 100);
    runner_close(&runner);
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slot_lasts_until_a_reset_and_belongs_to_one_state),
        cmocka_unit_test(a_slot_can_be_set_before_the_first_run),
        cmocka_unit_test(slots_that_trade_values_read_them_all_first),
        cmocka_unit_test(a_slot_may_grow),
        cmocka_unit_test(a_cancelled_run_leaves_the_slots_alone),
    };
    return run_on_every_device(tests, COUNT_OF(tests));
}
