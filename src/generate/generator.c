#include "generate/generator.h"

#include "base/arithmetic.h"

#include <inttypes.h>
#include <string.h>

static fr_status fail_full(const Generator *g, int row, int64_t more, fr_error *error) {
    return fail(error, FR_LIMIT_EXCEEDED,
                "the cache is full: sequence %d has %d tokens, and %" PRId64
                " more would pass the context of %d. Truncate it, or make the decoder with a larger context",
                row, g->sequences[row].length, more, g->scheduler.cache.facts.context);
}

static void take_token(void *context, Sequence *s, int32_t token, const Scores *scores, Ending ending) {
    (void)scores;
    Generator *g = context;
    int row = (int)(s - g->sequences);
    g->has_logits[row] = s->goal.logits != NULL;
    if (s->goal.logits)
        return;
    if (ending == ENDS_WITHOUT_TOKEN)
        error_format(g->error, FR_INVALID_INPUT,
                     "no token can follow the %d of sequence %d: the logits hold NaN, or are all minus infinity. The "
                     "weights may be damaged, or a 16-bit precision may have overflowed",
                     s->length, row);
    else if (g->generation->on_token && g->generation->on_token(g->generation->context, row, token))
        scheduler_remove(&g->scheduler, s);
    else if (ending == ENDS_AT_CONTEXT)
        (void)fail_full(g, row, 1, g->error);
}

static fr_status allocate_rows(Generator *g, int64_t rows, fr_error *error) {
    if (!(g->sequences = NEW_ARRAY(Sequence, rows)) || !(g->has_logits = NEW_ARRAY(bool, rows)))
        return fail_memory(error);
    /* So that the address of a row's tokens, which callers see, never changes. */
    for (g->rows = 0; g->rows < rows;)
        TRY(sequence_reserve(&g->sequences[g->rows++], g->scheduler.cache.facts.context + 1, error));
    return FR_OK;
}

fr_status generator_open(Plan *plan, State *state, int64_t rows, int64_t chunk, Generator **generator,
                         fr_error *error) {
    Generator *g = NEW(Generator);
    *generator = NULL;
    if (!g)
        return fail_memory(error);
    SchedulerOptions options = {.sequences = rows, .chunk = chunk, .on_token = take_token, .context = g};
    if (scheduler_open(&g->scheduler, plan, state, &options, error) || allocate_rows(g, rows, error)) {
        generator_close(g);
        return error->status;
    }
    *generator = g;
    return FR_OK;
}

void generator_close(Generator *g) {
    if (!g)
        return;
    for (int row = 0; row < g->rows; row++)
        sequence_free(&g->scheduler.cache, &g->sequences[row]);
    scheduler_close(&g->scheduler);
    tensor_release(&g->logits);
    memory_free(g->sequences);
    memory_free(g->has_logits);
    memory_free(g);
}

fr_status generator_append(Generator *g, int row, int64_t count, const int32_t *tokens, fr_error *error) {
    if (count > g->scheduler.cache.facts.context - g->sequences[row].length)
        return fail_full(g, row, count, error);
    TRY(sequence_append(&g->scheduler.cache, &g->sequences[row], count, tokens, error));
    g->has_logits[row] &= count == 0;
    return FR_OK;
}

void generator_truncate(Generator *g, int row, int64_t length) {
    Sequence *s = &g->sequences[row];
    if (length >= s->length)
        return;
    g->has_logits[row] = false;
    sequence_rewind(&g->scheduler.cache, s, s->length = (int32_t)length);
}

/* Schedules each row that has a token, and steps until all have ended. `error` also takes what take_token finds. */
static fr_status run_rows(Generator *g, Goal goal, fr_error *error) {
    Scheduler *scheduler = &g->scheduler;
    float *logits = goal.logits;
    bool any = false, progressed = true;
    error_clear(g->error = error);
    state_begin_call(scheduler->cache.state);
    for (int row = 0; row < g->rows && error->status == FR_OK; row++) {
        Sequence *s = &g->sequences[row];
        any |= s->length > 0;
        goal.sampling.row = (uint64_t)row;
        goal.logits = logits ? logits + row * g->logits.shape[1] : NULL;
        if (!s->length || goal.max_tokens == 0 || (logits && g->has_logits[row]))
            continue;
        (void)(!logits && s->length == scheduler->cache.facts.context ? fail_full(g, row, 1, error)
                                                                      : scheduler_add(scheduler, s, &goal, error));
    }
    for (fr_error failure; error->status == FR_OK && scheduler->scheduled.count && progressed;) {
        if (state_is_cancelled(scheduler->cache.state))
            error_format(error, FR_CANCELLED, "the generation was cancelled");
        else if (scheduler_step(scheduler, &progressed, &failure))
            *error = failure;
    }
    for (int row = 0; row < g->rows; row++)
        scheduler_remove(scheduler, &g->sequences[row]);
    return any ? error->status
               : fail(error, FR_INVALID_INPUT, "there is no token to continue from: append a prompt first");
}

fr_status generator_logits(Generator *g, Tensor *logits, fr_error *error) {
    int64_t shape[] = {g->rows, g->scheduler.cache.facts.vocabulary};
    if (!g->logits.type) {
        TRY(tensor_allocate(FR_F32, 2, shape, &g->logits, error));
        memset(g->logits.data, 0, tensor_bytes(&g->logits));
    }
    TRY(run_rows(g, (Goal){.sampling.repetition_penalty = 1, .max_tokens = 1, .logits = g->logits.data}, error));
    TRY(tensor_allocate(FR_F32, 2, shape, logits, error));
    tensor_copy(logits, &g->logits);
    return FR_OK;
}

fr_status generator_generate(Generator *g, const Generation *generation, fr_error *error) {
    g->generation = generation;
    return run_rows(g, generation->goal, error);
}

fr_status generator_copy(Generator *to, const Generator *from, fr_error *error) {
    TRY(cache_copy(&to->scheduler.cache, &from->scheduler.cache, error));
    for (int row = 0; row < from->rows; row++) {
        const Sequence *s = &from->sequences[row];
        TRY(generator_append(to, row, s->length, s->tokens, error));
        TRY(holding_duplicate(&to->sequences[row].held, &s->held, error));
        TRY(holding_duplicate(&to->sequences[row].checkpoint, &s->checkpoint, error));
    }
    return FR_OK;
}
