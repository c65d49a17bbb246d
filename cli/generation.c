#include "generation.h"

#include "inputs.h"
#include "system.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_PROMPT = 128, DEFAULT_GENERATED = 128, MOST_ROUNDS = 101, PAGE_TOKENS = 32 };
enum { GPU_BATCH = 1024, OTHER_BATCH = 16 }; /* of an engine, unless --batch says */
enum { WARMING_TOKENS = 32 };                /* enough that a whole batch runs at once */

static long long prompt_length(const Arguments *arguments) {
    return arguments->prompt >= 1 ? (long long)arguments->prompt : DEFAULT_PROMPT;
}

static long long generated_length(const Arguments *arguments) {
    return arguments->generate >= 1 ? (long long)arguments->generate : DEFAULT_GENERATED;
}

fr_status session_make_decoder(Session *session, fr_error *error) {
    Arguments *arguments = &session->arguments;
    bool is_timed = times_generation(arguments);
    if (!is_timed && !(arguments->context > 0))
        return FR_OK;
    long long prompt = prompt_length(arguments), needed = prompt + generated_length(arguments) + 1;
    char *context = format_text("context=%lld", arguments->context > 0 ? (long long)arguments->context : needed);
    fr_model *decoder;
    fr_status status = fr_model_decoder(session->model, (const char *[]){context, NULL}, &decoder, error);
    free(context);
    TRY(status);
    fr_model_free(session->model);
    session->model = decoder;
    return FR_OK;
}

/* Every page is the one for padding, which is all that a run without a generator has. */
fr_status session_invent_step(Session *session, fr_error *error) {
    if (input_named(session->model, "window_pages", strlen("window_pages")) < 0 || session->inputs[0])
        return FR_OK;
    const char *hint = strings_find(&session->arguments.plan_options, "shape=tokens=");
    int64_t count = hint ? strtoll(strrchr(hint, strchr(hint, ',') ? ',' : '=') + 1, NULL, 10) : 1;
    const struct {
        const char *name;
        int64_t length, first, step;
    } tables[] = {{"tokens", count, 1, 0},
                  {"positions", count, 0, 1},
                  {"owners", count, 0, 0},
                  {"starts", 2, 0, count},
                  {"lengths", 1, count, 0},
                  {"cells", 1, 0, 0},
                  {"pages", count / PAGE_TOKENS + 1, 0, 0},
                  {"window_pages", count / PAGE_TOKENS + 1, 0, 0},
                  {"picks", 1, count - 1, 0}};
    for (int i = 0; i < COUNT_OF(tables); i++) {
        int port = input_named(session->model, tables[i].name, strlen(tables[i].name));
        if (port < 0 || session->inputs[port])
            continue;
        int rank = fr_model_input(session->model, port)->rank == 2 ? 2 : 1;
        TRY(fr_tensor_new(NULL, FR_I32, rank, (int64_t[]){1, tables[i].length} + 2 - rank, 0, &session->inputs[port],
                          error));
        for (int64_t k = 0; k < tables[i].length; k++)
            ((int32_t *)fr_tensor_data(session->inputs[port]))[k] = (int32_t)(tables[i].first + k * tables[i].step);
    }
    return FR_OK;
}

/* No two rows or rounds begin alike, so no prefix is shared. The tokens are the caller's to free. */
static int32_t *invent_prompt(const Session *session, long long number) {
    long long length = prompt_length(&session->arguments);
    int64_t vocabulary = fr_model_output(session->model, 0)->shape[1];
    int32_t *tokens = allocate((size_t)length, sizeof *tokens);
    for (long long i = 0; i < length; i++)
        tokens[i] = (int32_t)(((i + 1) * 7919 + (i % 2 ? number / vocabulary : number)) % vocabulary);
    return tokens;
}

static Strings sampling_options(const Arguments *arguments, long long max_tokens, long long seed) {
    Strings options = {0};
    for (int i = 0; i < arguments->sampling.count; i++)
        strings_take(&options, format_text("%s", arguments->sampling.at[i]));
    strings_take(&options, format_text("max_tokens=%lld", max_tokens));
    strings_take(&options, format_text("seed=%lld", seed));
    return options;
}

typedef struct Rounds {
    const Session *session;
    fr_generator *generator;
    int rows;
    double prompt_ms[MOST_ROUNDS], generate_ms[MOST_ROUNDS];
} Rounds;

static fr_status time_tokens(const Rounds *rounds, long long count, double *milliseconds, fr_error *error) {
    Strings options = sampling_options(&rounds->session->arguments, count, 0);
    double start = now_ms();
    fr_status status = fr_generator_generate(rounds->generator, strings_view(&options), NULL, NULL, error);
    *milliseconds = now_ms() - start;
    strings_free(&options);
    return status;
}

/* The prompt's time runs until its first token is known, and each generated token is one more run of the model. */
static fr_status run_round(Rounds *rounds, int round, fr_error *error) {
    const Arguments *arguments = &rounds->session->arguments;
    for (int row = 0; row < rounds->rows; row++) {
        TRY(fr_generator_truncate(rounds->generator, row, 0, error));
        int32_t *prompt = invent_prompt(rounds->session, row);
        fr_status status = fr_generator_append(rounds->generator, row, prompt_length(arguments), prompt, error);
        free(prompt);
        TRY(status);
    }
    TRY(time_tokens(rounds, 1, &rounds->prompt_ms[round], error));
    return time_tokens(rounds, generated_length(arguments), &rounds->generate_ms[round], error);
}

static fr_status time_rows(const Session *session, double budget_ms, json_t *figures, fr_error *error) {
    const Arguments *arguments = &session->arguments;
    Rounds rounds = {.session = session, .rows = arguments->batch >= 1 ? (int)arguments->batch : 1};
    char batch[32];
    (void)snprintf(batch, sizeof batch, "batch=%d", rounds.rows);
    TRY(fr_generator_new(session->plan, (const char *[]){batch, NULL}, &rounds.generator, error));
    fr_status status = run_round(&rounds, 0, error); /* to warm up */
    int count = 0;
    for (double end = now_ms() + budget_ms; status == FR_OK && count < MOST_ROUNDS && (!count || now_ms() < end);)
        status = run_round(&rounds, count++, error);
    const fr_state *state = fr_generator_state(rounds.generator);
    if (status == FR_OK) {
        double step_ms = median_of(rounds.generate_ms, count) / (double)generated_length(arguments);
        double token_ms = median_of(rounds.prompt_ms, count) / (double)prompt_length(arguments);
        json_object_update_new(figures, json_pack("{sf sf sf sf sI sI sI}", "median_ms", step_ms, "prompt_tokens_per_s",
                                                  1e3 * rounds.rows / token_ms, "generate_tokens_per_s",
                                                  1e3 * rounds.rows / step_ms, "host_ms", step_ms, "kernels",
                                                  (json_int_t)fr_state_figure(state, "kernels"), "host_nodes",
                                                  (json_int_t)fr_state_figure(state, "host_nodes"), "arena_bytes",
                                                  (json_int_t)fr_state_figure(state, "arena_bytes")));
    }
    fr_generator_free(rounds.generator);
    return status;
}

/* Submits so many requests, numbered from `first`, and steps until all have ended. */
static fr_status serve_requests(const Session *session, fr_engine *engine, long long first, long long count,
                                long long length, long long *tokens, fr_error *error) {
    for (long long number = first; number < first + count; number++) {
        Strings options = sampling_options(&session->arguments, length, number);
        int32_t *prompt = invent_prompt(session, number);
        fr_status status = fr_engine_submit(engine, prompt_length(&session->arguments), prompt, strings_view(&options),
                                            &(int64_t){0}, error);
        free(prompt);
        strings_free(&options);
        TRY(status);
    }
    for (*tokens = 0; count > 0;) {
        TRY(fr_engine_step(engine, error));
        for (fr_event event; fr_engine_collect(engine, &event, 1, false); count -= event.ending != FR_GOES_ON) {
            if (event.token < 0)
                return fail(error, FR_INVALID_INPUT, "a request ended without a token: the logits hold NaN");
            ++*tokens;
        }
    }
    return FR_OK;
}

/* A first batch warms up, and is not timed. */
static fr_status time_requests(const Session *session, json_t *figures, fr_error *error) {
    const Arguments *arguments = &session->arguments;
    long long requests = arguments->requests >= 1 ? (long long)arguments->requests : 1, tokens;
    long long most = strncmp(fr_device_name(fr_plan_device(session->plan)), "cuda", 4) == 0 ? GPU_BATCH : OTHER_BATCH;
    long long batch = arguments->batch >= 1 ? (long long)arguments->batch : requests < most ? requests : most;
    char option[32];
    (void)snprintf(option, sizeof option, "batch=%lld", batch);
    fr_engine *engine;
    TRY(fr_engine_new(session->plan, NULL, (const char *[]){option, "memory_share=0.8", NULL}, &engine, error));
    long long length = generated_length(arguments);
    fr_status status = serve_requests(session, engine, requests, batch < requests ? batch : requests,
                                      length < WARMING_TOKENS ? length : WARMING_TOKENS, &tokens, error);
    double start = now_ms(), steps = fr_engine_figure(engine, "steps");
    if (status == FR_OK && (status = serve_requests(session, engine, 0, requests, length, &tokens, error)) == FR_OK)
        json_object_update_new(figures, json_pack("{sf sI sI sI}", "output_tokens_per_s",
                                                  1e3 * (double)tokens / (now_ms() - start), "batch",
                                                  (json_int_t)fr_engine_figure(engine, "batch"), "preemptions",
                                                  (json_int_t)fr_engine_figure(engine, "preemptions"), "steps",
                                                  (json_int_t)(fr_engine_figure(engine, "steps") - steps)));
    fr_engine_free(engine);
    return status;
}

fr_status time_generation(const Session *session, double budget_ms, json_t *figures, fr_error *error) {
    return session->arguments.requests > 0 ? time_requests(session, figures, error)
                                           : time_rows(session, budget_ms, figures, error);
}
