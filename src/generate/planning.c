/* Which tokens the next step runs, and the pages for them. */
#include "base/arithmetic.h"
#include "generate/scheduler.h"

/* A chat's next prompt often differs from this one in its last few tokens, so a checkpoint lies before those. */
enum { CHECKPOINT_MARGIN = 16 };
enum { FEWEST_BUSY = 8 }; /* sequences that decode */

typedef struct Planner {
    Scheduler *scheduler;
    Cache *cache;
    StepPlan *step;
    int64_t budget;
    int started; /* sequences that hold pages, or are to */
    bool admits;
} Planner;

/* With the token that a queued step draws. */
static int32_t known_length(const Sequence *s) {
    return s->length + s->awaited;
}

static int32_t checkpoint_position(const Sequence *s) {
    return (int32_t)max_i64(s->given - CHECKPOINT_MARGIN, 0) / PAGE_TOKENS * PAGE_TOKENS;
}

typedef struct Prefix {
    const Holding *holding;
    int32_t position;
    int idle; /* its index, or -1 */
} Prefix;

/* Whole pages are shared, so one token rules out most others, however long a beginning they all have. */
static void consider(const Cache *cache, const Sequence *s, const Sequence *other, int idle, Prefix *best) {
    int32_t shared = 0, most = (int32_t)min_i64(s->length - 1, other->length);
    int32_t telling = best->position + PAGE_TOKENS - 1;
    if (most <= telling || s->tokens[telling] != other->tokens[telling])
        return;
    while (shared < most && s->tokens[shared] == other->tokens[shared])
        shared++;
    for (const Holding *holding = &other->held; holding <= &other->checkpoint; holding++) {
        int32_t position = holding->is_long == s->held.is_long ? holding_resumes_at(cache, holding, shared, true) : 0;
        if (position > best->position)
            *best = (Prefix){holding, position, idle};
    }
}

static fr_status share_prefix(const Planner *p, Sequence *s, fr_error *error) {
    Scheduler *scheduler = p->scheduler;
    Prefix best = {NULL, 0, -1};
    consider(p->cache, s, s, -1, &best);
    for (int i = 0; scheduler->options.shares_prefixes && i < scheduler->idle.count; i++)
        consider(p->cache, s, scheduler->idle.at[i], i, &best);
    for (int i = 0; scheduler->options.shares_prefixes && scheduler->scheduled.at[i] != s; i++) {
        const Sequence *other = scheduler->scheduled.at[i];
        Prefix found = best;
        consider(p->cache, s, other, -1, &found);
        /* A layer writes all of a step's keys before it reads any, but a recurrent state is copied before the step. */
        if (found.position > best.position &&
            !(found.holding->cell && found.holding == &other->held && turn_of(scheduler, p->step, other)))
            best = found;
    }
    TRY(best.position ? holding_share(p->cache, &s->held, best.holding, best.position, error) : FR_OK);
    for (int i = best.idle; i >= 0 && i + 1 < scheduler->idle.count; i++) {
        Sequence *used = scheduler->idle.at[i];
        scheduler->idle.at[i] = scheduler->idle.at[i + 1];
        scheduler->idle.at[i + 1] = used;
    }
    s->reused = s->has_started ? s->reused : s->held.cached;
    return FR_OK;
}

/* Only a sequence that has started may take pages from later ones. */
static bool make_room(Planner *p, Sequence *s, int32_t end, bool preempts) {
    Scheduler *scheduler = p->scheduler;
    while (!holding_fits(p->cache, &s->held, end) && scheduler->idle.count)
        forget_idle(scheduler, 0);
    for (int i = scheduler->scheduled.count - 1; preempts && !holding_fits(p->cache, &s->held, end); i--) {
        Sequence *victim = scheduler->scheduled.at[i];
        if (victim == s) {
            holding_clear(p->cache, &s->checkpoint);
            break;
        }
        scheduler->preemptions += victim->held.cached > 0;
        sequence_uncache(p->cache, victim);
        p->admits = false;
    }
    return holding_fits(p->cache, &s->held, end);
}

static bool is_waiting(const Planner *p, const Sequence *s) {
    bool is_ending = known_length(s) - s->given >= s->goal.max_tokens || known_length(s) >= p->cache->facts.context;
    bool needs_token = sampling_follows_history(&s->goal.sampling) || s->goal.drafts;
    return (s->awaited && (is_ending || needs_token)) || (s->goal.sampling.is_masked && !s->has_mask);
}

/* Leaves at least the last token to be run, on the right side of the switch. */
static fr_status prepare(Planner *p, Sequence *s, fr_error *error) {
    int32_t known = known_length(s);
    bool is_long = known > p->cache->facts.switch_at;
    if (is_long != s->held.is_long)
        sequence_uncache(p->cache, s);
    if (s->held.cached >= known)
        sequence_rewind(p->cache, s, known - 1);
    s->held.is_long = is_long;
    TRY(sequence_reserve(s, known + 1 + s->goal.drafts, error));
    if (s->held.cached == 0)
        return share_prefix(p, s, error);
    holding_slide(p->cache, &s->held);
    return FR_OK;
}

static int draft_count(const Planner *p, const Sequence *s, int64_t budget) {
    const DecoderFacts *facts = &p->cache->facts;
    int64_t room =
        (s->length > facts->switch_at ? facts->context : min_i64(facts->context, facts->switch_at)) - s->length;
    int64_t wanted = s->goal.max_tokens - (s->length - s->given);
    return (int)clamp_i64(min_i64(min_i64(room, wanted) - 1, budget), 0, s->goal.drafts);
}

static Turn cut_turn(const Planner *p, Sequence *s, int64_t budget) {
    int32_t known = known_length(s), first = s->held.cached, mark = checkpoint_position(s);
    int32_t end = (int32_t)min_i64(known, first + budget);
    if (p->cache->facts.bytes[SLOT_CELLS] && first < mark && mark < end)
        end = mark;
    Turn turn = {s, first, end - first, .pick = end == known ? p->step->picks : -1};
    if (turn.pick >= 0 && s->goal.drafts)
        turn.draft_count = sequence_draft(s, draft_count(p, s, budget - turn.count), turn.drafts);
    turn.count += turn.draft_count;
    return turn;
}

/* A new sequence comes in only if its whole prompt has pages, so that it is not at once preempted. */
static bool has_room_for_prompt(Planner *p, const Sequence *s) {
    const UnitPool *pool = &p->cache->pools[SLOT_PAGES];
    int64_t needed = ceil_div(known_length(s) + 1, PAGE_TOKENS) - ceil_div(s->held.cached, PAGE_TOKENS);
    while (pool->count && pool->free_count < needed + p->started && p->scheduler->idle.count)
        forget_idle(p->scheduler, 0);
    bool is_sized_for_all = !p->scheduler->options.positions;
    return !pool->count || !p->started || is_sized_for_all || pool->free_count >= needed + p->started;
}

static fr_status add_turn(Planner *p, Sequence *s, int64_t later, fr_error *error) {
    bool is_new = s->held.cached == 0;
    if (!VECTOR_RESERVE(&p->step->turns, p->step->turns.count + 1)) /* before it shares what this step is to write */
        return fail_memory(error);
    TRY(prepare(p, s, error));
    Turn turn = cut_turn(p, s, max_i64(p->budget - later, 1));
    if ((is_new && !has_room_for_prompt(p, s)) || !make_room(p, s, turn.first + turn.count, !is_new || !p->started)) {
        p->admits = false;
        if (is_new)
            holding_clear(p->cache, &s->held);
        return FR_OK;
    }
    turn.is_first = is_new;
    s->turns[p->step != p->scheduler->steps] = p->step->turns.count;
    p->step->turns.at[p->step->turns.count++] = turn;
    holding_extend(p->cache, &s->held, turn.first + turn.count);
    s->has_started = true;
    p->budget -= turn.count;
    p->step->tokens += turn.count;
    if (turn.pick >= 0) {
        p->step->picks += 1 + turn.draft_count;
        p->step->draws |= !s->goal.logits;
        p->step->needs_host |= s->goal.logits || s->goal.drafts || sampling_follows_history(&s->goal.sampling);
    }
    return FR_OK;
}

static bool decodes(const Sequence *s) {
    return s->held.cached > 0 && s->held.cached + 1 >= known_length(s);
}

static bool is_busy(const Planner *p) {
    const Sequences *all = &p->scheduler->scheduled;
    int count = 0;
    for (int i = 0; i < all->count && count < FEWEST_BUSY; i++)
        count += decodes(all->at[i]) && !is_waiting(p, all->at[i]);
    return count == FEWEST_BUSY;
}

fr_status plan_step(Scheduler *scheduler, StepPlan *step, fr_error *error) {
    *step = (StepPlan){.turns = {step->turns.at, 0, step->turns.capacity}};
    Planner p = {scheduler, &scheduler->cache, step, scheduler->options.chunk, 0, true};
    const Sequences *all = &scheduler->scheduled;
    int64_t later = 0, running = 0; /* tokens that a prompt leaves for those that decode after it */
    for (int i = 0; i < all->count; i++) {
        later += decodes(all->at[i]);
        running += all->at[i]->held.cached > 0;
    }
    if (MAY_QUEUE_STEPS && scheduler->pads && (step->is_busy = is_busy(&p)))
        p.budget = padded_budget(p.budget, later);
    for (int i = 0; i < all->count && p.budget > 0 && step->turns.count < p.cache->facts.sequences; i++) {
        Sequence *s = all->at[i];
        bool is_new = s->held.cached == 0;
        later -= decodes(s);
        if (is_new && (!p.admits || running >= scheduler->options.sequences))
            continue;
        TRY(is_waiting(&p, s) ? FR_OK : add_turn(&p, s, later, error));
        p.started += s->held.cached > 0;
        running += is_new && s->held.cached > 0;
    }
    return FR_OK;
}

fr_status take_checkpoints(Scheduler *scheduler, const StepPlan *step, fr_error *error) {
    Cache *cache = &scheduler->cache;
    for (int i = 0; cache_needs_checkpoints(cache) && i < step->turns.count; i++) {
        const Turn *turn = &step->turns.at[i];
        Sequence *s = turn->sequence;
        int32_t mark = checkpoint_position(s);
        if (turn->first >= mark || turn->count == 1 || holding_resumes_at(cache, &s->held, mark, true) != mark)
            continue;
        holding_clear(cache, &s->checkpoint);
        TRY(holding_reserve(&s->checkpoint, mark, error));
        TRY(holding_share(cache, &s->checkpoint, &s->held, mark, error));
    }
    return FR_OK;
}
