#include "api/goal.h"

#include "api/options.h"
#include "base/text.h"

#include <math.h>

typedef struct GoalSettings {
    int64_t max_tokens, top_k, seed;
    double temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
    TextList stop, bias;
    bool logprobs, masked;
} GoalSettings;

enum { REQUEST_OPTIONS = 5 }; /* the first so many are an engine's alone */

static const Option goal_options[] = {
    OPTION(GoalSettings, presence_penalty, OPTION_REAL),
    OPTION(GoalSettings, frequency_penalty, OPTION_REAL),
    OPTION(GoalSettings, bias, OPTION_LIST),
    OPTION(GoalSettings, logprobs, OPTION_SWITCH),
    OPTION(GoalSettings, masked, OPTION_SWITCH),
    OPTION(GoalSettings, max_tokens, OPTION_COUNT),
    OPTION(GoalSettings, temperature, OPTION_REAL),
    OPTION(GoalSettings, top_k, OPTION_COUNT),
    OPTION(GoalSettings, top_p, OPTION_REAL),
    OPTION(GoalSettings, min_p, OPTION_REAL),
    OPTION(GoalSettings, repetition_penalty, OPTION_REAL),
    OPTION(GoalSettings, seed, OPTION_COUNT),
    OPTION(GoalSettings, stop, OPTION_LIST),
    {0},
};

static fr_status check_ranges(const GoalSettings *s, bool is_request, fr_error *error) {
    const struct {
        bool holds;
        const char *rule;
    } rules[] = {{s->temperature >= 0 && isfinite(s->temperature), "'temperature' must be 0 or more"},
                 {s->top_p > 0 && s->top_p <= 1, "'top_p' must be above 0, and at most 1"},
                 {s->min_p >= 0 && s->min_p <= 1, "'min_p' must be from 0 to 1"},
                 {s->repetition_penalty > 0 && isfinite(s->repetition_penalty), "'repetition_penalty' must be above 0"},
                 {isfinite((float)s->presence_penalty), "'presence_penalty' must be finite"},
                 {isfinite((float)s->frequency_penalty), "'frequency_penalty' must be finite"},
                 {s->max_tokens > 0 || !is_request, "'max_tokens' must be at least 1"}};
    for (int i = 0; i < COUNT_OF(rules); i++)
        if (!rules[i].holds)
            return fail(error, FR_INVALID_ARGUMENT, "option %s", rules[i].rule);
    return FR_OK;
}

static fr_status read_bias(const char *given, int32_t vocabulary, TokenBias *bias, fr_error *error) {
    const char *text = given;
    char *end = NULL;
    int64_t token;
    if (read_count(&text, &token) && *text == '=')
        *bias = (TokenBias){(int32_t)token, (float)parse_real(text + 1, &end)};
    if (!end || end == text + 1 || *end || !(bias->bias < INFINITY))
        return fail(error, FR_INVALID_ARGUMENT, "option 'bias' takes TOKEN=NUMBER, not '%s'", given);
    if (token >= vocabulary)
        return fail(error, FR_INVALID_ARGUMENT, "option 'bias=%s' is outside the vocabulary of %d", given, vocabulary);
    return FR_OK;
}

static fr_status make_goal(const GoalSettings *s, int32_t vocabulary, Pool *pool, Goal *goal, fr_error *error) {
    int64_t *stops = POOL_ARRAY(pool, int64_t, s->stop.count);
    TokenBias *biases = POOL_ARRAY(pool, TokenBias, s->bias.count);
    if (!stops || !biases)
        return fail_memory(error);
    for (int i = 0; i < s->stop.count; i++) {
        const char *text = s->stop.at[i];
        if (!read_count(&text, &stops[i]) || *text)
            return fail(error, FR_INVALID_ARGUMENT, "option 'stop' takes a token, not '%s'", s->stop.at[i]);
    }
    for (int i = 0; i < s->bias.count; i++)
        TRY(read_bias(s->bias.at[i], vocabulary, &biases[i], error));
    *goal = (Goal){.sampling = {.temperature = s->temperature,
                                .top_p = s->top_p,
                                .min_p = s->min_p,
                                .top_k = s->top_k,
                                .seed = (uint64_t)s->seed,
                                .repetition_penalty = s->repetition_penalty,
                                .presence_penalty = s->presence_penalty,
                                .frequency_penalty = s->frequency_penalty,
                                .biases = biases,
                                .bias_count = s->bias.count,
                                .is_masked = s->masked,
                                .is_scored = s->logprobs},
                   .max_tokens = s->max_tokens,
                   .stops = stops,
                   .stop_count = s->stop.count};
    return FR_OK;
}

fr_status read_goal(const char *const *options, bool is_request, int32_t vocabulary, Pool *pool, Goal *goal,
                    fr_error *error) {
    const Option *table = goal_options + (is_request ? 0 : REQUEST_OPTIONS);
    GoalSettings settings = {.max_tokens = INT64_MAX, .top_p = 1, .repetition_penalty = 1};
    fr_status status = options_read(options, table, &settings, error);
    if (status == FR_OK)
        status = check_ranges(&settings, is_request, error);
    if (status == FR_OK)
        status = make_goal(&settings, vocabulary, pool, goal, error);
    options_free(table, &settings);
    return status;
}
