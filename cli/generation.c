#include "generation.h"

#include <stdlib.h>

enum { DEFAULT_PROMPT = 128, DEFAULT_GENERATED = 128, LONGEST_CHUNK = 512, MOST_ROUNDS = 101 };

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
    if (is_timed)
        strings_take(&arguments->plan_options,
                     format_text("shape=tokens=1,%lld", prompt < LONGEST_CHUNK ? prompt : LONGEST_CHUNK));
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
