/* Brings the tokens that the host has not seen from the last step's draws into the next step, on the device. */
#include "generate/scheduler.h"
#include "ops/build.h"

/* A token below zero is an index from the end of the draws. */
static void build_feeder(Builder *b, const Sampler *sampler, int form) {
    (void)form;
    Value *given = builder_input(b, "given", &(Fact){FR_I32, {1, {symbols_named(b->graph->symbols, "tokens")}}, NULL});
    Value *drawn = builder_input(b, "drawn", &(Fact){FR_I32, {1, {DIM(sampler->most_rows)}}, NULL});
    Value *awaited = build_gather(b, drawn, build_with(b, MAP_MIN, given, -1), 0);
    builder_output(b, "tokens", build_select(b, build_with(b, MAP_LESS, given, 0), awaited, given));
}

/* As in a steady batch. */
static bool draws_lie_in_order(const Scheduler *scheduler, const StepPlan *step, int64_t tokens) {
    for (int i = 0; i < step->tokens; i++)
        if (scheduler->staged[i] != i - scheduler->sampler.most_rows)
            return false;
    return tokens <= scheduler->drawn_rows;
}

fr_status feed_tokens(Scheduler *scheduler, const StepPlan *step, Tensor *tokens, fr_error *error) {
    int first = 0;
    while (first < step->tokens && scheduler->staged[first] >= 0)
        first++;
    if (first == step->tokens)
        return FR_OK;
    Sampler *sampler = &scheduler->sampler;
    const Tensor *drawn = &sampler->drawn[DRAWN_TOKENS];
    bool is_in_order = draws_lie_in_order(scheduler, step, tokens->shape[0]);
    Tensor given = *tokens;
    *tokens = is_in_order ? *drawn : scheduler->fed;
    tokens->shape[0] = given.shape[0];
    if (is_in_order)
        return FR_OK;
    TRY(sampler->states[SAMPLER_FEEDER] ? FR_OK : sampler_open_form(sampler, SAMPLER_FEEDER, build_feeder, error));
    return state_run(sampler->states[SAMPLER_FEEDER], (const Tensor *[]){&given, drawn}, tokens, RUN_ASYNC, error);
}
