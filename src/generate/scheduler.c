#include "generate/scheduler.h"

#include "base/arithmetic.h"
#include "ops/sampling.h"

#include <string.h>

/* A GPU needs a long chunk to hide the expansion of its codes, and to leave prompts most of it beside a large batch. A
 * CPU's activations are to stay in its caches. */
enum { GPU_CHUNK = 2048, LONGEST_GPU_CHUNK = 8192, CHUNK_PER_SEQUENCE = 8, HOST_CHUNK = 512, MOST_IDLE = 256 };

/* A window's pages are held twice where there is a checkpoint, and a cell too. */
static void count_units(const DecoderFacts *facts, const SchedulerOptions *options, int64_t counts[SLOT_KINDS]) {
    int64_t each = ceil_div(facts->context, PAGE_TOKENS), window = ceil_div(facts->window, PAGE_TOKENS) + 3;
    counts[SLOT_PAGES] =
        options->positions ? max_i64(ceil_div(options->positions, PAGE_TOKENS), each) : each * options->sequences;
    counts[SLOT_WINDOW_PAGES] =
        min_i64(counts[SLOT_PAGES], 2 * window * options->sequences + ceil_div(options->chunk, PAGE_TOKENS));
    counts[SLOT_CELLS] = 2 * options->sequences;
}

double scheduler_cache_bytes(const DecoderFacts *facts, const SchedulerOptions *options) {
    int64_t counts[SLOT_KINDS];
    double bytes = 0;
    count_units(facts, options, counts);
    for (int kind = 0; kind < SLOT_KINDS; kind++)
        bytes += (double)counts[kind] * (double)facts->bytes[kind];
    return bytes;
}

fr_status scheduler_open(Scheduler *scheduler, Plan *plan, State *state, const SchedulerOptions *given,
                         fr_error *error) {
    const Backend *backend = plan_device(plan)->backend;
    *scheduler = (Scheduler){.options = *given, .runs_ahead = backend->mark != NULL, .pads = backend->record != NULL};
    SchedulerOptions *options = &scheduler->options;
    if (options->sequences < 1 || options->sequences > MOST_SEQUENCES)
        return fail(error, FR_INVALID_ARGUMENT, "the batch must be from 1 to %d", MOST_SEQUENCES);
    Graph *graph = plan_graph(plan);
    fr_status status = cache_open(&scheduler->cache, state, graph, error);
    graph_release(graph);
    TRY(status);
    if (plan_source(plan)->input_count != DECODER_INPUTS)
        return fail(error, FR_INVALID_MODEL, "the model is marked as a decoder, but has other inputs");
    const DecoderFacts *facts = &scheduler->cache.facts;
    /* Neither a recurrent state nor a graph that has only the last token's logits can take back a wrong guess. */
    options->drafts =
        facts->bytes[SLOT_CELLS] || facts->sequences == 1 ? 0 : (int)min_i64(options->drafts, MOST_DRAFTS);
    if (!options->chunk)
        options->chunk = backend->on_host
                             ? HOST_CHUNK
                             : clamp_i64(CHUNK_PER_SEQUENCE * options->sequences, GPU_CHUNK, LONGEST_GPU_CHUNK);
    options->chunk =
        clamp_i64(options->chunk, options->sequences, min_i64(options->sequences * facts->context, 1 << 20));
    int64_t counts[SLOT_KINDS];
    count_units(facts, options, counts);
    TRY(cache_allocate(&scheduler->cache, counts, error));
    return step_allocate(scheduler, error);
}

static void remove_at(Sequences *list, int index) {
    memmove((void *)(list->at + index), (void *)(list->at + index + 1),
            (size_t)(--list->count - index) * sizeof(Sequence *));
}

void forget_idle(Scheduler *scheduler, int index) {
    sequence_free(&scheduler->cache, scheduler->idle.at[index]);
    memory_free(scheduler->idle.at[index]);
    remove_at(&scheduler->idle, index);
}

void scheduler_close(Scheduler *scheduler) {
    while (scheduler->idle.count)
        forget_idle(scheduler, scheduler->idle.count - 1);
    VECTOR_FREE(&scheduler->idle);
    VECTOR_FREE(&scheduler->scheduled);
    for (int ticket = 0; ticket < SAMPLER_TICKETS; ticket++)
        VECTOR_FREE(&scheduler->steps[ticket].turns);
    tensor_release(&scheduler->logits);
    tensor_release(&scheduler->tables);
    tensor_release(&scheduler->fed);
    memory_free_aligned(scheduler->staged);
    memory_free(scheduler->draws);
    sampler_close(&scheduler->sampler);
    cache_close(&scheduler->cache);
}

fr_status scheduler_add(Scheduler *scheduler, Sequence *s, const Goal *goal, fr_error *error) {
    size_t mask_bytes = (size_t)ceil_div(scheduler->cache.facts.vocabulary, 8);
    if ((goal->sampling.is_masked && !s->mask && !(s->mask = memory_zeroed(mask_bytes, 1))) ||
        !VECTOR_PUSH(&scheduler->scheduled, s))
        return fail_memory(error);
    s->goal = *goal;
    s->goal.drafts = sampling_follows_history(&goal->sampling) || goal->logits
                         ? 0
                         : (int)min_i64(goal->drafts, scheduler->options.drafts);
    s->given = s->length;
    s->is_scheduled = true;
    s->has_started = s->has_mask = false;
    s->awaited = s->reused = 0;
    return FR_OK;
}

void scheduler_remove(Scheduler *scheduler, Sequence *s) {
    if (!s->is_scheduled)
        return;
    int index = 0;
    while (scheduler->scheduled.at[index] != s)
        index++;
    remove_at(&scheduler->scheduled, index);
    for (StepPlan *step = scheduler->steps; step < scheduler->steps + SAMPLER_TICKETS; step++) {
        Turn *turn = turn_of(scheduler, step, s);
        if (turn)
            turn->sequence = NULL;
    }
    s->is_scheduled = false;
    if (s->held.cached > s->length)
        sequence_rewind(&scheduler->cache, s, s->length);
}

void scheduler_keep(Scheduler *scheduler, Sequence *s) {
    bool is_worth_it =
        scheduler->options.shares_prefixes && max_i64(s->held.cached, s->checkpoint.cached) >= PAGE_TOKENS;
    Sequence *kept = is_worth_it ? NEW(Sequence) : NULL;
    if (!kept || !VECTOR_PUSH(&scheduler->idle, kept)) {
        memory_free(kept);
        sequence_free(&scheduler->cache, s);
        return;
    }
    *kept = *s;
    *s = (Sequence){0};
    if (scheduler->idle.count > MOST_IDLE)
        forget_idle(scheduler, 0);
}

static Ending ending_after(const Scheduler *scheduler, const Sequence *s, int32_t token) {
    for (int i = 0; i < s->goal.stop_count; i++)
        if (token == s->goal.stops[i])
            return ENDS_AT_STOP;
    return s->length - s->given >= s->goal.max_tokens    ? ENDS_AT_LIMIT
           : s->length >= scheduler->cache.facts.context ? ENDS_AT_CONTEXT
                                                         : GOES_ON;
}

/* A guess stands if the draw at its position, with that position's own noise, gives it. So guessing changes no token.
 */
static void take_tokens(Scheduler *scheduler, const Turn *turn, int ticket) {
    Sequence *s = turn->sequence;
    s->awaited--;
    s->has_mask = false;
    scheduler->guessed += turn->draft_count;
    for (int i = 0; turn->sequence && i <= turn->draft_count; i++) {
        int32_t token = sampler_token(&scheduler->sampler, ticket, turn->pick + i);
        bool is_token = token >= 0 && token < scheduler->cache.facts.vocabulary;
        if (is_token)
            s->tokens[s->length++] = token;
        Ending ending = is_token ? ending_after(scheduler, s, token) : ENDS_WITHOUT_TOKEN;
        bool is_wrong = i < turn->draft_count && token != turn->drafts[i];
        scheduler->accepted += i < turn->draft_count && !is_wrong;
        if (is_wrong)
            sequence_rewind(&scheduler->cache, s, s->length - is_token);
        if (ending)
            scheduler_remove(scheduler, s);
        Scores scores = sampler_scores(&scheduler->sampler, ticket, turn->pick + i);
        scheduler->options.on_token(scheduler->options.context, s, token, s->goal.sampling.is_scored ? &scores : NULL,
                                    ending);
        if (is_wrong)
            break;
    }
}

static fr_status take_logits(Scheduler *scheduler, const Turn *turn, fr_error *error) {
    Tensor row = scheduler->logits, host, wide = {0};
    TRY(tensor_slice(&row, 0, turn->pick, 1, 1, error));
    TRY(tensor_allocate(row.type, 2, row.shape, &host, error));
    fr_status status = device_copy(state_stream(scheduler->cache.state), &host, &row, error);
    if (status == FR_OK && (status = tensor_cast(&host, FR_F32, &wide, error)) == FR_OK) {
        Sequence *s = turn->sequence;
        memcpy(s->goal.logits, wide.data, tensor_bytes(&wide));
        scheduler_remove(scheduler, s);
        scheduler->options.on_token(scheduler->options.context, s, SAMPLE_NO_TOKEN, NULL, ENDS_AT_LIMIT);
    }
    tensor_release(&host);
    tensor_release(&wide);
    return status;
}

static fr_status collect(Scheduler *scheduler, int ticket, fr_error *error) {
    StepPlan *step = &scheduler->steps[ticket];
    Stream *stream = state_stream(scheduler->cache.state);
    const Backend *backend = stream->device->backend;
    TRY(backend->mark ? backend->await_mark(stream, ticket, error) : cache_finish(&scheduler->cache, error));
    for (const Turn *turn = step->turns.at; turn < step->turns.at + step->turns.count; turn++) {
        if (turn->sequence && turn->pick >= 0 && turn->sequence->goal.logits)
            TRY(take_logits(scheduler, turn, error));
        else if (turn->sequence && turn->pick >= 0)
            take_tokens(scheduler, turn, ticket);
    }
    step->is_queued = false;
    return FR_OK;
}

static fr_status queue(Scheduler *scheduler, int ticket, fr_error *error) {
    StepPlan *step = &scheduler->steps[ticket];
    fr_status status = plan_step(scheduler, step, error);
    step->is_queued = step->turns.count > 0;
    TRY(status);
    TRY(step->is_queued ? step_queue(scheduler, step, ticket, error) : FR_OK);
    return take_checkpoints(scheduler, step, error);
}

/* Nothing that a failed step wrote is trusted, nor what the step after it did. Others may have come to share that. */
static void abandon(Scheduler *scheduler, StepPlan *step) {
    while (scheduler->idle.count)
        forget_idle(scheduler, scheduler->idle.count - 1);
    for (int i = 0; step->is_queued && i < step->turns.count; i++) {
        Sequence *s = step->turns.at[i].sequence;
        if (!s)
            continue;
        s->awaited = 0;
        bool may_share = scheduler->options.shares_prefixes && step->turns.at[i].is_first;
        sequence_rewind(&scheduler->cache, s, may_share ? 0 : step->turns.at[i].first);
    }
    step->is_queued = false;
}

static fr_status advance(Scheduler *scheduler, bool *progressed, fr_error *error) {
    int ticket = scheduler->ticket;
    const StepPlan *step = &scheduler->steps[ticket];
    TRY(step->is_queued ? FR_OK : queue(scheduler, ticket, error));
    if (!(*progressed = step->is_queued))
        return FR_OK;
    TRY(scheduler->runs_ahead && !step->needs_host ? queue(scheduler, !ticket, error) : FR_OK);
    TRY(collect(scheduler, ticket, error));
    scheduler->ticket = !ticket;
    return FR_OK;
}

fr_status scheduler_step(Scheduler *scheduler, bool *progressed, fr_error *error) {
    *progressed = false;
    if (advance(scheduler, progressed, error) == FR_OK)
        return FR_OK;
    abandon(scheduler, &scheduler->steps[!scheduler->ticket]);
    abandon(scheduler, &scheduler->steps[scheduler->ticket]);
    return error->status;
}
