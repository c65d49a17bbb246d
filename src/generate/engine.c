#include "generate/engine.h"

#include "base/arithmetic.h"
#include "base/os/system.h"
#include "generate/drafter.h"

#include <inttypes.h>
#include <string.h>

/* A device that does not say what is free is taken to have this part of the machine's memory. */
enum { HOST_MEMORY_PARTS = 4 };

/* For each logit: itself in float32, and the copies that penalties, masks and scores make. */
enum { LOGIT_BYTES = 16 };

typedef struct Request {
    int64_t id;
    Sequence sequence, shadow;
    Goal goal;
    Pool pool;
    bool has_ended; /* its last event is out */

    /* Under the lock: what other threads tell the one that steps. */
    bool is_cancelled, has_new_mask;
    uint8_t *new_mask;
} Request;

typedef VECTOR(fr_event) Events;

struct Engine {
    /* The stepping thread's. */
    Scheduler scheduler, drafter;
    bool has_drafter;
    Events fresh; /* of this step */
    int failures; /* of steps, in a row */
    bool is_busy; /* another step may have something to do, without news */

    Mutex lock; /* of the rest */
    Condition has_work, has_events;
    VECTOR(Request *) requests; /* by id. The first `admitted` are the scheduler's */
    int admitted;
    int64_t last_id;
    Events events; /* with room for an ending of each request, and for a step's tokens */
    int collected; /* of those */
    bool has_news, is_stopped;
    EngineFigures figures;
    fr_error failure;
};

static int64_t most_step_events(const Engine *e) {
    return e->scheduler.options.sequences * (1 + e->scheduler.options.drafts);
}

static fr_event event_of(const Request *r, int32_t token, fr_ending ending) {
    return (fr_event){.request = r->id, .token = token, .ending = ending, .cached_tokens = r->sequence.reused};
}

static void take_token(void *context, Sequence *s, int32_t token, const Scores *scores, Ending ending) {
    static const fr_ending endings[] = {[GOES_ON] = FR_GOES_ON,
                                        [ENDS_AT_STOP] = FR_ENDS_AT_STOP,
                                        [ENDS_AT_LIMIT] = FR_ENDS_AT_LIMIT,
                                        [ENDS_AT_CONTEXT] = FR_ENDS_AT_CONTEXT,
                                        [ENDS_WITHOUT_TOKEN] = FR_ENDS_WITHOUT_TOKEN};
    Engine *e = context;
    Request *r = s->owner;
    fr_event *event = &e->fresh.at[e->fresh.count++];
    *event = event_of(r, ending == ENDS_WITHOUT_TOKEN ? -1 : token, endings[ending]);
    r->has_ended = ending != GOES_ON;
    if (!scores || event->token < 0)
        return;
    event->logprob = scores->own;
    event->best_count = scores->count;
    memcpy(event->best_tokens, scores->tokens, (size_t)scores->count * sizeof *scores->tokens);
    memcpy(event->best_logprobs, scores->values, (size_t)scores->count * sizeof *scores->values);
}

static int64_t free_memory(const Plan *plan) {
    const Device *device = plan_device(plan);
    int64_t bytes = device->backend->free_bytes ? device->backend->free_bytes(device) : -1;
    return bytes >= 0 ? bytes : system_memory() / HOST_MEMORY_PARTS;
}

static fr_status describe(Plan *plan, DecoderFacts *facts, fr_error *error) {
    Graph *graph = plan_graph(plan);
    fr_status status = decoder_describe(graph, facts, error);
    graph_release(graph);
    return status;
}

static double cache_bytes(const DecoderFacts *facts, const DecoderFacts *draft, const SchedulerOptions *options) {
    return scheduler_cache_bytes(facts, options) + scheduler_cache_bytes(draft, options);
}

/* A sequence needs its recurrent states and its logits at any length, and those may take half. */
static fr_status fit_memory(const EngineOptions *given, SchedulerOptions *options, fr_error *error) {
    DecoderFacts facts, draft = {0};
    TRY(describe(given->plan, &facts, error));
    TRY(given->draft_plan ? describe(given->draft_plan, &draft, error) : FR_OK);
    double budget = given->memory_share * (double)free_memory(given->plan);
    double each = (double)(2 * facts.bytes[SLOT_CELLS] + LOGIT_BYTES * (int64_t)facts.vocabulary);
    while (options->sequences > 1 && (double)options->sequences * each > budget / 2)
        options->sequences /= 2;
    if (cache_bytes(&facts, &draft, options) > budget && !options->positions)
        options->positions = options->sequences * facts.context;
    while (options->positions > facts.context && cache_bytes(&facts, &draft, options) > budget)
        options->positions -= ceil_div(options->positions, 32);
    return FR_OK;
}

static void note_figures(Engine *e) {
    const Scheduler *scheduler = &e->scheduler;
    const UnitPool *pages =
        &scheduler->cache.pools[scheduler->cache.facts.bytes[SLOT_PAGES] ? SLOT_PAGES : SLOT_WINDOW_PAGES];
    EngineFigures figures = {.steps = e->figures.steps,
                             .preemptions = scheduler->preemptions,
                             .guessed = scheduler->guessed,
                             .accepted = scheduler->accepted,
                             .batch = scheduler->options.sequences,
                             .cache_tokens = (int64_t)pages->count * PAGE_TOKENS,
                             .cache_free_tokens = (int64_t)pages->free_count * PAGE_TOKENS};
    for (int i = 0; i < e->admitted; i++) {
        figures.running += e->requests.at[i]->sequence.held.cached > 0;
        figures.cache_live_tokens += e->requests.at[i]->sequence.held.cached;
    }
    e->figures = figures;
}

static fr_status open_parts(Engine *e, const EngineOptions *given, fr_error *error) {
    SchedulerOptions options = given->scheduler;
    options.on_token = take_token;
    options.context = e;
    TRY(given->memory_share > 0 && options.sequences <= MOST_SEQUENCES ? fit_memory(given, &options, error) : FR_OK);
    TRY(scheduler_open(&e->scheduler, given->plan, given->state, &options, error));
    if ((e->has_drafter = given->draft_plan != NULL) &&
        drafter_open(&e->drafter, given->draft_plan, given->draft_state, &e->scheduler, error))
        return error_context(error, "the draft model");
    note_figures(e);
    return VECTOR_RESERVE(&e->fresh, most_step_events(e)) ? FR_OK : fail_memory(error);
}

fr_status engine_open(const EngineOptions *options, Engine **engine, fr_error *error) {
    Engine *e = *engine = NEW(Engine);
    if (!e)
        return fail_memory(error);
    mutex_init(&e->lock);
    condition_init(&e->has_work);
    condition_init(&e->has_events);
    if (open_parts(e, options, error) == FR_OK)
        return FR_OK;
    engine_close(e);
    *engine = NULL;
    return error->status;
}

/* Of a request that was never admitted, this touches nothing of the scheduler's. */
static void free_request(Engine *e, Request *r) {
    sequence_free(&e->scheduler.cache, &r->sequence);
    sequence_free(&e->drafter.cache, &r->shadow);
    pool_free(&r->pool);
    memory_free(r);
}

void engine_close(Engine *e) {
    if (!e)
        return;
    for (int i = 0; i < e->requests.count; i++)
        free_request(e, e->requests.at[i]);
    scheduler_close(&e->drafter);
    scheduler_close(&e->scheduler);
    VECTOR_FREE(&e->requests);
    VECTOR_FREE(&e->events);
    VECTOR_FREE(&e->fresh);
    condition_destroy(&e->has_work);
    condition_destroy(&e->has_events);
    mutex_destroy(&e->lock);
    memory_free(e);
}

const DecoderFacts *engine_facts(const Engine *e) {
    return &e->scheduler.cache.facts;
}

/* ---- Any thread ---- */

static void announce(Engine *e) {
    e->has_news = true;
    condition_broadcast(&e->has_work);
}

static bool make_room_for_events(Engine *e, int requests) {
    return VECTOR_RESERVE(&e->events, e->events.count + requests + most_step_events(e));
}

static size_t mask_bytes(const Engine *e) {
    return (size_t)ceil_div(engine_facts(e)->vocabulary, 8);
}

static fr_status fill_request(Engine *e, Request *r, int64_t count, const int32_t *tokens, fr_error *error) {
    int32_t context = engine_facts(e)->context;
    if (count < 1)
        return fail(error, FR_INVALID_INPUT, "a request needs a prompt of at least one token");
    if (count >= context)
        return fail(error, FR_LIMIT_EXCEEDED,
                    "the prompt has %" PRId64 " tokens, which leaves no room in the context of %d", count, context);
    if (r->goal.sampling.is_masked && !(r->new_mask = pool_zeroed(&r->pool, mask_bytes(e), 1)))
        return fail_memory(error);
    r->goal.drafts = e->scheduler.options.drafts;
    r->sequence.owner = r;
    r->sequence.shadow = e->has_drafter ? &r->shadow : NULL;
    return sequence_append(&e->scheduler.cache, &r->sequence, count, tokens, error);
}

static fr_status enqueue(Engine *e, Request *r, int64_t *id, fr_error *error) {
    if (e->failure.status == FR_DEVICE_LOST)
        return (*error = e->failure).status;
    if (e->is_stopped)
        return fail(error, FR_CANCELLED, "the engine has been stopped");
    if (e->requests.count == MOST_REQUESTS)
        return fail(error, FR_LIMIT_EXCEEDED, "the engine holds %d requests already", MOST_REQUESTS);
    if (!make_room_for_events(e, e->requests.count + 1) || !VECTOR_PUSH(&e->requests, r))
        return fail_memory(error);
    *id = r->id = ++e->last_id;
    announce(e);
    return FR_OK;
}

fr_status engine_submit(Engine *e, int64_t count, const int32_t *tokens, const Goal *goal, Pool *pool, int64_t *id,
                        fr_error *error) {
    Request *r = NEW(Request);
    if (!r) {
        pool_free(pool);
        return fail_memory(error);
    }
    *r = (Request){.goal = *goal, .pool = *pool};
    *pool = (Pool){0};
    fr_status status = fill_request(e, r, count, tokens, error);
    if (status == FR_OK) {
        mutex_lock(&e->lock);
        status = enqueue(e, r, id, error);
        mutex_unlock(&e->lock);
    }
    if (status != FR_OK)
        free_request(e, r);
    return status;
}

/* NULL once it has ended. */
static Request *find(const Engine *e, int64_t id) {
    int low = 0;
    for (int high = e->requests.count; low < high;) {
        int middle = (low + high) / 2;
        if (e->requests.at[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low < e->requests.count && e->requests.at[low]->id == id ? e->requests.at[low] : NULL;
}

void engine_cancel(Engine *e, int64_t id) {
    mutex_lock(&e->lock);
    Request *r = find(e, id);
    if (r) {
        r->is_cancelled = true;
        announce(e);
    }
    mutex_unlock(&e->lock);
}

void engine_allow(Engine *e, int64_t id, const uint8_t *mask) {
    mutex_lock(&e->lock);
    Request *r = find(e, id);
    if (r && r->new_mask) {
        memcpy(r->new_mask, mask, mask_bytes(e));
        r->has_new_mask = true;
        announce(e);
    }
    mutex_unlock(&e->lock);
}

int engine_collect(Engine *e, fr_event *events, int room, bool waits) {
    mutex_lock(&e->lock);
    while (waits && e->collected == e->events.count && !e->is_stopped)
        condition_wait(&e->has_events, &e->lock);
    int count = (int)min_i64(room, e->events.count - e->collected);
    if (count)
        memcpy(events, e->events.at + e->collected, (size_t)count * sizeof *events);
    e->collected += count;
    if (count && 2 * e->collected >= e->events.count) { /* so that moving the rest costs no more than reading did */
        e->events.count -= e->collected;
        memmove(e->events.at, e->events.at + e->collected, (size_t)e->events.count * sizeof *events);
        e->collected = 0;
    }
    mutex_unlock(&e->lock);
    return count;
}

EngineFigures engine_figures(Engine *e) {
    mutex_lock(&e->lock);
    EngineFigures figures = e->figures;
    figures.waiting = e->requests.count - figures.running;
    mutex_unlock(&e->lock);
    return figures;
}

fr_status engine_failure(Engine *e, fr_error *error) {
    mutex_lock(&e->lock);
    *error = e->failure;
    mutex_unlock(&e->lock);
    return error->status;
}

void engine_stop(Engine *e) {
    mutex_lock(&e->lock);
    e->is_stopped = true;
    announce(e);
    condition_broadcast(&e->has_events);
    mutex_unlock(&e->lock);
}

/* ---- The stepping thread, under the lock ---- */

static void end(Engine *e, Request *r, fr_ending ending) {
    if (!r->has_ended)
        e->events.at[e->events.count++] = event_of(r, -1, ending);
    r->has_ended = true;
    scheduler_remove(&e->scheduler, &r->sequence);
}

/* What an ended request has computed stays, for later prompts that begin alike. */
static void retire(Engine *e) {
    int kept = 0, admitted = 0;
    for (int i = 0; i < e->requests.count; i++) {
        Request *r = e->requests.at[i];
        if (r->is_cancelled)
            end(e, r, FR_ENDS_CANCELLED);
        if (r->has_ended) {
            scheduler_keep(&e->scheduler, &r->sequence);
            free_request(e, r);
        } else {
            e->requests.at[kept++] = r;
            admitted += i < e->admitted;
        }
    }
    e->requests.count = kept;
    e->admitted = admitted;
}

/* The scheduler looks at all of its sequences in each step, so it gets only as many as could soon run. */
static fr_status admit(Engine *e, fr_error *error) {
    for (; e->admitted < min_i64(e->requests.count, 2 * e->scheduler.options.sequences); e->admitted++) {
        Request *r = e->requests.at[e->admitted];
        TRY(scheduler_add(&e->scheduler, &r->sequence, &r->goal, error));
    }
    for (int i = 0; i < e->admitted; i++) {
        Request *r = e->requests.at[i];
        if (r->has_new_mask) {
            memcpy(r->sequence.mask, r->new_mask, mask_bytes(e));
            r->sequence.has_mask = true;
        }
        r->has_new_mask = false;
    }
    return make_room_for_events(e, e->requests.count) ? FR_OK : fail_memory(error);
}

/* A step that fails is tried again. If that fails too, the newest request that had begun is given up, so that the next
 * step is smaller and the others go on. */
static void recover(Engine *e, const fr_error *error) {
    e->failure = *error;
    if (error->status == FR_DEVICE_LOST) {
        for (int i = 0; i < e->requests.count; i++)
            end(e, e->requests.at[i], FR_ENDS_FAILED);
    } else if (++e->failures > 1 && e->requests.count) {
        int newest = (int)max_i64(e->admitted - 1, 0);
        while (newest > 0 && !e->requests.at[newest]->sequence.has_started)
            newest--;
        end(e, e->requests.at[newest], FR_ENDS_FAILED);
    }
}

/* ---- The stepping thread ---- */

static fr_status advance(Engine *e, bool *progressed, fr_error *error) {
    state_begin_call(e->scheduler.cache.state);
    if (e->has_drafter) {
        state_begin_call(e->drafter.cache.state);
        TRY(drafter_guess(&e->drafter, &e->scheduler, error));
    }
    return scheduler_step(&e->scheduler, progressed, error);
}

fr_status engine_step(Engine *e, fr_error *error) {
    bool progressed = false;
    mutex_lock(&e->lock);
    if (e->has_news)
        retire(e);
    e->has_news = false;
    fr_status status = admit(e, error);
    mutex_unlock(&e->lock);

    if (status == FR_OK)
        status = advance(e, &progressed, error);

    mutex_lock(&e->lock);
    bool has_endings = status != FR_OK;
    for (int i = 0; i < e->fresh.count; i++)
        has_endings |= (e->events.at[e->events.count++] = e->fresh.at[i]).ending != FR_GOES_ON;
    e->fresh.count = 0;
    if (status == FR_OK)
        e->failures = 0;
    else
        recover(e, error);
    if (has_endings)
        retire(e);
    e->figures.steps += progressed;
    note_figures(e);
    e->is_busy = progressed || status != FR_OK;
    if (e->events.count > e->collected)
        condition_broadcast(&e->has_events);
    mutex_unlock(&e->lock);
    return status;
}

static bool await_work(Engine *e) {
    mutex_lock(&e->lock);
    while (!e->is_busy && !e->has_news && !e->is_stopped)
        condition_wait(&e->has_work, &e->lock);
    bool goes_on = !e->is_stopped;
    mutex_unlock(&e->lock);
    return goes_on;
}

fr_status engine_run(Engine *e, fr_error *error) {
    while (await_work(e))
        if (engine_step(e, error) == FR_DEVICE_LOST)
            return FR_DEVICE_LOST;
    return FR_OK;
}
