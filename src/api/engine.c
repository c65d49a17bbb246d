/* Engine handles. */
#include "generate/engine.h"

#include "api/goal.h"
#include "api/handles.h"
#include "api/options.h"
#include "base/arithmetic.h"

#include <string.h>

enum { USUAL_BATCH = 16, USUAL_DRAFTS = 4 };

struct fr_engine {
    fr_state *state, *draft_state;
    Engine *core;
};

typedef struct EngineSettings {
    int64_t batch, chunk, cache_tokens, drafts;
    double memory_share;
    bool share_prefixes;
} EngineSettings;

static const Option engine_options[] = {OPTION(EngineSettings, batch, OPTION_COUNT),
                                        OPTION(EngineSettings, chunk, OPTION_COUNT),
                                        OPTION(EngineSettings, cache_tokens, OPTION_COUNT),
                                        OPTION(EngineSettings, drafts, OPTION_COUNT),
                                        OPTION(EngineSettings, memory_share, OPTION_REAL),
                                        OPTION(EngineSettings, share_prefixes, OPTION_SWITCH),
                                        {0}};

static fr_status open_engine(fr_engine *made, const fr_plan *plan, const fr_plan *draft, const EngineSettings *s,
                             fr_error *error) {
    if (!(s->memory_share >= 0 && s->memory_share <= 1))
        return fail(error, FR_INVALID_ARGUMENT, "option 'memory_share' must be from 0 to 1");
    if (s->drafts > MOST_DRAFTS || (draft && s->drafts == 0))
        return fail(error, FR_INVALID_ARGUMENT, "option 'drafts' must be from %d to %d", draft != NULL, MOST_DRAFTS);
    TRY(fr_state_new(plan, NULL, &made->state, error));
    TRY(draft ? fr_state_new(draft, NULL, &made->draft_state, error) : FR_OK);
    EngineOptions options = {
        {s->batch, s->chunk, s->cache_tokens, (int)s->drafts, .shares_prefixes = s->share_prefixes},
        s->memory_share,
        plan->core,
        draft ? draft->core : NULL,
        made->state->core,
        draft ? made->draft_state->core : NULL};
    return engine_open(&options, &made->core, error);
}

fr_status fr_engine_new(const fr_plan *plan, const fr_plan *draft, const char *const *options, fr_engine **engine,
                        fr_error *error) {
    ENTER_STORING(engine);
    REQUIRE(plan);
    EngineSettings settings = {.batch = USUAL_BATCH, .drafts = draft ? USUAL_DRAFTS : 0, .share_prefixes = true};
    TRY(options_read(options, engine_options, &settings, error));
    fr_engine *made = NEW(fr_engine);
    fr_status status = made ? open_engine(made, plan, draft, &settings, error) : fail_memory(error);
    if (status == FR_OK)
        *engine = made;
    else
        fr_engine_free(made);
    return status;
}

void fr_engine_free(fr_engine *engine) {
    if (!engine)
        return;
    engine_close(engine->core);
    fr_state_free(engine->draft_state);
    fr_state_free(engine->state);
    memory_free(engine);
}

fr_status fr_engine_submit(fr_engine *engine, int64_t count, const int32_t *tokens, const char *const *options,
                           int64_t *request, fr_error *error) {
    ENTER();
    REQUIRE(engine && request && count >= 0 && (tokens || !count));
    Pool pool = {0};
    Goal goal;
    *request = 0;
    if (read_goal(options, true, engine_facts(engine->core)->vocabulary, &pool, &goal, error) == FR_OK)
        return engine_submit(engine->core, count, tokens, &goal, &pool, request, error);
    pool_free(&pool);
    return error->status;
}

void fr_engine_cancel(fr_engine *engine, int64_t request) {
    if (engine)
        engine_cancel(engine->core, request);
}

fr_status fr_engine_allow(fr_engine *engine, int64_t request, const uint8_t *mask, size_t size, fr_error *error) {
    ENTER();
    REQUIRE(engine && mask);
    int32_t vocabulary = engine_facts(engine->core)->vocabulary;
    if (size < (size_t)ceil_div(vocabulary, 8))
        return fail(error, FR_INVALID_ARGUMENT, "a mask of %zu bytes lacks a bit for each of %d tokens", size,
                    vocabulary);
    engine_allow(engine->core, request, mask);
    return FR_OK;
}

fr_status fr_engine_step(fr_engine *engine, fr_error *error) {
    ENTER();
    REQUIRE(engine);
    return engine_step(engine->core, error);
}

fr_status fr_engine_run(fr_engine *engine, fr_error *error) {
    ENTER();
    REQUIRE(engine);
    return engine_run(engine->core, error);
}

void fr_engine_stop(fr_engine *engine) {
    if (engine)
        engine_stop(engine->core);
}

int fr_engine_collect(fr_engine *engine, fr_event *events, int room, int wait) {
    return engine && events && room > 0 ? engine_collect(engine->core, events, room, wait) : 0;
}

fr_status fr_engine_failure(fr_engine *engine, fr_error *error) {
    ENTER();
    REQUIRE(engine);
    return engine_failure(engine->core, error);
}

double fr_engine_figure(fr_engine *engine, const char *name) {
#define FIGURE(member)                                                                                                 \
    { #member, offsetof(EngineFigures, member) }
    static const struct {
        const char *name;
        size_t offset;
    } known[] = {FIGURE(running),           FIGURE(waiting),          FIGURE(steps), FIGURE(preemptions),
                 FIGURE(guessed),           FIGURE(accepted),         FIGURE(batch), FIGURE(cache_tokens),
                 FIGURE(cache_free_tokens), FIGURE(cache_live_tokens)};
    for (int i = 0; engine && name && i < COUNT_OF(known); i++) {
        if (strcmp(name, known[i].name) != 0)
            continue;
        EngineFigures figures = engine_figures(engine->core);
        return (double)*(const int64_t *)((const char *)&figures + known[i].offset);
    }
    return -1;
}
