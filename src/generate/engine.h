/* Requests that come and go, on a scheduler. One thread steps, and any others submit, cancel and collect meanwhile:
 * they meet only in short stretches under a lock, so neither side waits for the other's work. */
#pragma once

#include "base/os/mutex.h"
#include "generate/scheduler.h"

enum { MOST_REQUESTS = 1 << 16 };

typedef struct EngineOptions {
    SchedulerOptions scheduler; /* without its callback */
    double memory_share;        /* if above 0, the KV cache takes at most this much of the free memory */
    Plan *plan, *draft_plan;    /* the second may be NULL */
    State *state, *draft_state; /* of those; they outlive the engine */
} EngineOptions;

typedef struct EngineFigures {
    int64_t running, waiting, steps, preemptions, guessed, accepted;
    int64_t batch, cache_tokens, cache_free_tokens, cache_live_tokens;
} EngineFigures;

typedef struct Engine Engine;

fr_status engine_open(const EngineOptions *options, Engine **engine, fr_error *error);
void engine_close(Engine *engine); /* takes NULL */
const DecoderFacts *engine_facts(const Engine *engine);

/* These are as in ferrule.h. engine_submit takes over `pool`, which holds the goal's arrays, on failure too. */
fr_status engine_submit(Engine *engine, int64_t count, const int32_t *tokens, const Goal *goal, Pool *pool, int64_t *id,
                        fr_error *error);
void engine_cancel(Engine *engine, int64_t id);
void engine_allow(Engine *engine, int64_t id, const uint8_t *mask);
int engine_collect(Engine *engine, fr_event *events, int room, bool waits);
EngineFigures engine_figures(Engine *engine);
fr_status engine_failure(Engine *engine, fr_error *error);
void engine_stop(Engine *engine);

/* For one thread at a time. */
fr_status engine_step(Engine *engine, fr_error *error);
fr_status engine_run(Engine *engine, fr_error *error);
