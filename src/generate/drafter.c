#include "generate/drafter.h"

#include "base/arithmetic.h"

static void take_guess(void *target, Sequence *shadow, int32_t token, const Scores *scores, Ending ending) {
    (void)scores;
    Draft *guesses = &((Sequence *)shadow->owner)->guesses;
    bool is_next = shadow->length == guesses->after + guesses->count + 1;
    if (ending != ENDS_WITHOUT_TOKEN && is_next && token < ((const Scheduler *)target)->cache.facts.vocabulary)
        guesses->tokens[guesses->count++] = token;
}

fr_status drafter_open(Scheduler *drafter, Plan *plan, State *state, const Scheduler *target, fr_error *error) {
    SchedulerOptions options = {target->options.sequences, target->options.chunk, target->options.positions,
                                .on_token = take_guess, .context = (void *)target};
    TRY(scheduler_open(drafter, plan, state, &options, error));
    if (drafter->cache.facts.bytes[SLOT_CELLS] || !target->options.drafts)
        return fail(error, FR_UNSUPPORTED,
                    "a draft model cannot be used here: a wrong guess cannot be taken back from a recurrent state, or "
                    "checked by an export that takes one sequence in a step");
    return FR_OK;
}

/* Models of one family may differ in the padding of their vocabularies. */
static bool can_follow(const Scheduler *drafter, const Sequence *s, int32_t from) {
    const DecoderFacts *facts = &drafter->cache.facts;
    while (from < s->length && s->tokens[from] < facts->vocabulary)
        from++;
    for (int i = 0; i < s->goal.sampling.bias_count; i++)
        if (s->goal.sampling.biases[i].token >= facts->vocabulary)
            return false;
    return from == s->length && s->length < facts->context;
}

/* The shadow's tokens are the sequence's, and then its last guesses. */
static fr_status follow(Scheduler *drafter, Sequence *s, fr_error *error) {
    Sequence *shadow = s->shadow;
    int32_t same = (int32_t)min_i64(shadow->given, s->length);
    while (same < min_i64(shadow->length, s->length) && shadow->tokens[same] == s->tokens[same])
        same++;
    sequence_rewind(&drafter->cache, shadow, shadow->given = shadow->length = same);
    int64_t wanted = min_i64(s->goal.drafts, s->goal.max_tokens - (s->length - s->given) - 1);
    if (wanted < 1 || !can_follow(drafter, s, same))
        return FR_OK;
    TRY(sequence_append(&drafter->cache, shadow, s->length - same, s->tokens + same, error));
    s->guesses = (Draft){.after = s->length};
    shadow->owner = s;
    Goal goal = {s->goal.sampling, wanted, s->goal.stops, s->goal.stop_count, 0, NULL};
    goal.sampling.is_scored = false;
    return scheduler_add(drafter, shadow, &goal, error);
}

fr_status drafter_guess(Scheduler *drafter, const Scheduler *target, fr_error *error) {
    fr_status status = FR_OK;
    for (int i = 0; status == FR_OK && i < target->scheduled.count; i++) {
        Sequence *s = target->scheduled.at[i];
        if (s->held.cached == 0) /* it was preempted, or has not begun */
            sequence_uncache(&drafter->cache, s->shadow);
        else if (s->goal.drafts && !s->awaited && s->held.cached + 1 == s->length && s->guesses.after != s->length)
            status = follow(drafter, s, error);
    }
    /* One that finds no pages goes without a guess. */
    for (bool progressed = true; status == FR_OK && progressed && drafter->scheduled.count;)
        status = scheduler_step(drafter, &progressed, error);
    while (drafter->scheduled.count)
        scheduler_remove(drafter, drafter->scheduled.at[0]);
    return status;
}
