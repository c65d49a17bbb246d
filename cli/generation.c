#include "generation.h"

#include "inputs.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_PROMPT = 128, DEFAULT_GENERATED = 128, MOST_ROUNDS = 101, PAGE_TOKENS = 32 };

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
    int64_t count = 1;
    for (const char *const *option = strings_view(&session->arguments.plan_options); option && *option; option++)
        if (strncmp(*option, "shape=tokens=", strlen("shape=tokens=")) == 0)
            count = strtoll(strrchr(*option, strchr(*option, ',') ? ',' : '=') + 1, NULL, 10);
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

typedef struct Rounds {
    fr_generator *generator;
    long long prompt, generated;
    double prompt_ms[MOST_ROUNDS], generate_ms[MOST_ROUNDS];
} Rounds;

static fr_status time_tokens(fr_generator *generator, long long count, double *milliseconds, fr_error *error) {
    char option[40];
    (void)snprintf(option, sizeof option, "max_tokens=%lld", count);
    double start = now_ms();
    TRY(fr_generator_generate(generator, (const char *[]){option, NULL}, NULL, NULL, error));
    *milliseconds = now_ms() - start;
    return FR_OK;
}

/* The prompt's time runs until its first token is known, and each generated token is one more run of the model. */
static fr_status run_round(Rounds *rounds, int round, int64_t vocabulary, fr_error *error) {
    TRY(fr_generator_truncate(rounds->generator, 0, 0, error));
    for (long long i = 0; i < rounds->prompt; i++)
        TRY(fr_generator_append(rounds->generator, 0, 1, &(int32_t){(int32_t)((i + 1) * 7919 % vocabulary)}, error));
    TRY(time_tokens(rounds->generator, 1, &rounds->prompt_ms[round], error));
    return time_tokens(rounds->generator, rounds->generated, &rounds->generate_ms[round], error);
}

fr_status time_generation(const Session *session, double budget_ms, json_t *figures, fr_error *error) {
    Rounds rounds = {.prompt = prompt_length(&session->arguments), .generated = generated_length(&session->arguments)};
    TRY(fr_generator_new(session->plan, NULL, &rounds.generator, error));
    int64_t vocabulary = fr_model_output(session->model, 0)->shape[1];
    fr_status status = run_round(&rounds, 0, vocabulary, error); /* to warm up */
    int count = 0;
    for (double end = now_ms() + budget_ms; status == FR_OK && count < MOST_ROUNDS && (!count || now_ms() < end);)
        status = run_round(&rounds, count++, vocabulary, error);
    const fr_state *state = fr_generator_state(rounds.generator);
    if (status == FR_OK) {
        double prompt_ms = median_of(rounds.prompt_ms, count), generate_ms = median_of(rounds.generate_ms, count);
        json_object_update_new(figures,
                               json_pack("{sf sf sf sf sI sI sI}", "median_ms", generate_ms / (double)rounds.generated,
                                         "prompt_tokens_per_s", 1e3 * (double)rounds.prompt / prompt_ms,
                                         "generate_tokens_per_s", 1e3 * (double)rounds.generated / generate_ms,
                                         "host_ms", generate_ms / (double)rounds.generated, "kernels",
                                         (json_int_t)fr_state_figure(state, "kernels"), "host_nodes",
                                         (json_int_t)fr_state_figure(state, "host_nodes"), "arena_bytes",
                                         (json_int_t)fr_state_figure(state, "arena_bytes")));
    }
    fr_generator_free(rounds.generator);
    return status;
}
