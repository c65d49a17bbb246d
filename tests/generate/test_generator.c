/* The generator and the engine through the C API: callbacks, cancelling, threads, and running out of memory. */
#include "api/checks.h"
#include "base/os/native.h"
#include "support/heap.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { VOCABULARY = 128, WIDTH = 32, GENERATED = 6 };

static const int32_t prompt[] = {3, 1, 4, 1, 5};

#define OP(op, attributes, ...)                                                                                        \
    fr_builder_op(b, op, attributes, COUNT_OF(((fr_value *[]){__VA_ARGS__})), (fr_value *[]){__VA_ARGS__})

static fr_value *noise(fr_builder *b, int64_t rows, int64_t columns) {
    fr_tensor *tensor = counting(NULL, SHAPE(rows, columns));
    for (float *data = fr_tensor_data(tensor), *at = data; at < data + rows * columns; at++)
        *at = sinf(*at * *at * (float)rows);
    fr_value *value = fr_builder_constant(b, tensor);
    fr_tensor_free(tensor);
    return value;
}

/* One attention between a table and a product. */
static int make_model(void **state) {
    fr_builder *b = fr_builder_new();
    fr_value *ids = fr_builder_input(b, "ids", FR_I64, "[batch,S]");
    fr_value *x = OP("gather", OPTIONS("axis=0"), noise(b, VOCABULARY, WIDTH), ids);
    fr_value *heads = OP("reshape", OPTIONS("shape=[batch,S,2,16]"), x);
    fr_value *all = OP("concat", OPTIONS("axis=1"), fr_builder_input(b, "past", FR_F32, "[batch,P,2,16]"), heads);
    fr_value *y = OP("attention", OPTIONS("scale=0.1", "causal=true"), heads, all, all);
    y = OP("matmul", NULL, OP("reshape", OPTIONS("shape=[batch,S,32]"), y), noise(b, WIDTH, VOCABULARY));
    fr_builder_output(b, "logits", y);
    fr_builder_output(b, "present", all);
    fr_error error;
    ASSERT_OK(fr_builder_finish(b, (fr_model **)state, &error));
    return 0;
}

static int free_model(void **state) {
    fr_model_free(*state);
    return 0;
}

static fr_status start(const fr_model *model, fr_generator **generator, fr_error *error) {
    fr_model *decoder = NULL;
    fr_plan *plan = NULL;
    *generator = NULL;
    bool failed = fr_model_decoder(model, OPTIONS("context=32"), &decoder, error) ||
                  fr_plan_new(decoder, OPTIONS("device=cpu", "threads=1", "quantize=q4_0"), &plan, error) ||
                  fr_generator_new(plan, OPTIONS("batch=2", "chunk=2"), generator, error) ||
                  fr_generator_append(*generator, 1, COUNT_OF(prompt), prompt, error);
    fr_plan_free(plan);
    fr_model_free(decoder);
    return failed ? error->status : FR_OK;
}

static fr_status generate_the_rest(fr_generator *generator, fr_error *error) {
    int64_t length;
    (void)fr_generator_tokens(generator, 1, &length);
    char most[32];
    (void)snprintf(most, sizeof most, "max_tokens=%d", COUNT_OF(prompt) + GENERATED - (int)length);
    return fr_generator_generate(generator, OPTIONS(most, "temperature=3", "top_k=9"), NULL, NULL, error);
}

/* It must come to what a generator that met no trouble does. Frees it. */
static void expect_usual_end(const fr_model *model, fr_generator *generator) {
    fr_error error;
    fr_generator *usual;
    ASSERT_OK(start(model, &usual, &error));
    ASSERT_OK(generate_the_rest(usual, &error));
    ASSERT_OK(generate_the_rest(generator, &error));
    assert_memory_equal(fr_generator_tokens(generator, 1, NULL), fr_generator_tokens(usual, 1, NULL),
                        sizeof prompt + GENERATED * sizeof *prompt);
    fr_generator_free(usual);
    fr_generator_free(generator);
}

typedef struct Listener {
    fr_generator *generator;
    bool cancels;
    int heard;
} Listener;

static int end_at_second(void *context, int row, int32_t token) {
    Listener *listener = context;
    int64_t length;
    const int32_t *tokens = fr_generator_tokens(listener->generator, row, &length);
    assert_int_equal(row, 1);
    assert_int_equal(tokens[length - 1], token);
    if (++listener->heard == 2 && listener->cancels)
        fr_state_cancel(fr_generator_state(listener->generator));
    return listener->heard == 2 && !listener->cancels;
}

static void the_callback_ends_or_cancels(void **state) {
    for (int cancels = 0; cancels < 2; cancels++) {
        fr_error error;
        Listener listener = {.cancels = cancels};
        ASSERT_OK(start(*state, &listener.generator, &error));
        assert_int_equal(fr_generator_generate(listener.generator, OPTIONS("temperature=3", "top_k=9"), end_at_second,
                                               &listener, &error),
                         cancels ? FR_CANCELLED : FR_OK);
        assert_int_equal(listener.heard, 2);
        expect_usual_end(*state, listener.generator);
    }
}

static void a_start_without_memory_fails_cleanly(void **state) {
    for (long index = 0;; index++) {
        fr_error error;
        fr_generator *generator;
        heap_fail_at(index, false);
        fr_status status = start(*state, &generator, &error);
        bool failed = heap_failed();
        heap_fail_at(-1, false);
        if (status == FR_OK)
            expect_usual_end(*state, generator);
        else
            assert_int_equal(status, FR_OUT_OF_MEMORY);
        if (!failed)
            return;
    }
}

static void a_call_without_memory_loses_nothing(void **state) {
#ifndef FERRULE_HAS_ZLIB
    SKIP("this build has no zlib, and so saves no state");
#endif
    Label scratch = scratch_path("state");
    const char *path = scratch.chars;
    bool failed = true;
    for (long index = 0; failed; index++) {
        fr_error error;
        fr_generator *generator, *clone = NULL;
        ASSERT_OK(start(*state, &generator, &error));
        heap_fail_at(index, false);
        if (generate_the_rest(generator, &error) || fr_generator_save(generator, path, &error) ||
            fr_generator_restore(generator, path, &error) || fr_generator_clone(generator, &clone, &error))
            assert_int_equal(error.status, FR_OUT_OF_MEMORY);
        failed = heap_failed();
        heap_fail_at(-1, false);
        fr_generator_free(clone);
        ASSERT_OK(fr_generator_truncate(generator, 1, COUNT_OF(prompt) + 1, &error));
        expect_usual_end(*state, generator);
    }
    remove(path);
}

enum { REQUESTS = 3, LONG_PROMPT = 40 };

typedef struct Replies {
    int32_t tokens[REQUESTS][GENERATED];
    int counts[REQUESTS], ended, failed;
} Replies;

static fr_plan *plan_for_engine(const fr_model *model) {
    fr_error error;
    fr_model *decoder;
    fr_plan *plan;
    ASSERT_OK(fr_model_decoder(model, OPTIONS("context=64"), &decoder, &error));
    ASSERT_OK(fr_plan_new(decoder, OPTIONS("device=cpu", "threads=1"), &plan, &error));
    fr_model_free(decoder);
    return plan;
}

/* The prompts share a page, which one step writes for them all. A submission that fails is made again. */
static void submit_requests(fr_engine *engine) {
    int32_t tokens[LONG_PROMPT];
    for (int number = 0; number < REQUESTS;) {
        for (int i = 0; i < LONG_PROMPT; i++)
            tokens[i] = i < LONG_PROMPT - 1 ? i * 7 % VOCABULARY : number;
        number += !fr_engine_submit(engine, LONG_PROMPT, tokens, OPTIONS("max_tokens=6", "temperature=3", "bias=1=2"),
                                    &(int64_t){0}, NULL);
    }
}

static void take_replies(fr_engine *engine, Replies *replies, bool waits) {
    for (fr_event event; replies->ended < REQUESTS && fr_engine_collect(engine, &event, 1, waits);) {
        if (event.token >= 0)
            replies->tokens[event.request - 1][replies->counts[event.request - 1]++] = event.token;
        replies->ended += event.ending != FR_GOES_ON;
        replies->failed += event.ending == FR_ENDS_FAILED;
    }
}

static Replies step_to_the_end(fr_engine *engine) {
    Replies replies = {0};
    while (replies.ended < REQUESTS) {
        (void)fr_engine_step(engine, NULL);
        take_replies(engine, &replies, false);
    }
    return replies;
}

static Replies usual_replies(const fr_plan *plan) {
    fr_error error;
    fr_engine *engine;
    ASSERT_OK(fr_engine_new(plan, NULL, OPTIONS("batch=1", "share_prefixes=off"), &engine, &error));
    submit_requests(engine);
    Replies replies = step_to_the_end(engine);
    fr_engine_free(engine);
    return replies;
}

static void an_engine_loses_no_token_to_one_failed_allocation(void **state) {
    fr_plan *plan = plan_for_engine(*state);
    Replies usual = usual_replies(plan);
    bool failed = true;
    for (long index = 0; failed; index += test_cases(7, 1)) {
        fr_error error;
        fr_engine *engine;
        heap_fail_at(index, false);
        if (fr_engine_new(plan, plan, OPTIONS("batch=3", "drafts=2"), &engine, &error) == FR_OK) {
            submit_requests(engine);
            Replies replies = step_to_the_end(engine);
            assert_memory_equal(&replies, &usual, sizeof usual);
        } else {
            assert_int_equal(error.status, FR_OUT_OF_MEMORY);
        }
        failed = heap_failed();
        heap_fail_at(-1, false);
        fr_engine_free(engine);
    }
    fr_plan_free(plan);
}

static void an_engine_without_memory_ends_its_requests_and_goes_on(void **state) {
    fr_error error;
    fr_plan *plan = plan_for_engine(*state);
    fr_engine *engine;
    ASSERT_OK(fr_engine_new(plan, NULL, NULL, &engine, &error));
    submit_requests(engine);
    heap_fail_at(0, true);
    assert_int_equal(step_to_the_end(engine).failed, REQUESTS);
    heap_fail_at(-1, false);
    assert_int_equal(fr_engine_failure(engine, &error), FR_OUT_OF_MEMORY);
    fr_event event;
    ASSERT_OK(fr_engine_submit(engine, 1, prompt, OPTIONS("max_tokens=1"), &(int64_t){0}, &error));
    ASSERT_OK(fr_engine_step(engine, &error));
    assert_true(fr_engine_collect(engine, &event, 1, false) && event.ending == FR_ENDS_AT_LIMIT);
    fr_engine_free(engine);
    fr_plan_free(plan);
}

static void *run_engine(void *engine) {
    (void)fr_engine_run(engine, NULL);
    return NULL;
}

static void an_engine_runs_on_one_thread_while_another_submits(void **state) {
    fr_plan *plan = plan_for_engine(*state);
    Replies usual = usual_replies(plan);
    for (int round = 0; round < 20; round++) {
        fr_error error;
        fr_engine *engine;
        ASSERT_OK(fr_engine_new(plan, NULL, NULL, &engine, &error));
        Thread runner = {.main = run_engine, .context = engine};
        assert_true(thread_start(&runner, 1 << 20));
        Replies replies = {0};
        submit_requests(engine);
        take_replies(engine, &replies, true);
        assert_memory_equal(&replies, &usual, sizeof usual);
        submit_requests(engine); /* it is stopped, and then freed, with these in hand */
        fr_engine_cancel(engine, REQUESTS + 1);
        assert_true(fr_engine_figure(engine, "steps") >= GENERATED);
        fr_engine_stop(engine);
        thread_join(&runner);
        fr_engine_free(engine);
    }
    fr_plan_free(plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_callback_ends_or_cancels),
                                       cmocka_unit_test(a_start_without_memory_fails_cleanly),
                                       cmocka_unit_test(a_call_without_memory_loses_nothing),
                                       cmocka_unit_test(an_engine_loses_no_token_to_one_failed_allocation),
                                       cmocka_unit_test(an_engine_without_memory_ends_its_requests_and_goes_on),
                                       cmocka_unit_test(an_engine_runs_on_one_thread_while_another_submits)};
    return cmocka_run_group_tests(tests, make_model, free_model);
}
