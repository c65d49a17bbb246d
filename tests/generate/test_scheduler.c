/* The scheduler under arrivals, cancels, shared prefixes, guesses and too few pages: each sequence must get the tokens
 * that it gets alone, and every page must come back. */
#include "generate/scheduler.h"

#include "support/graphs.h"
#include "support/run.h"

#include <string.h>

enum { VOCABULARY = 12, WIDTH = 16, CONTEXT = 160, REQUESTS = 24 };
enum { HAS_WINDOW = 1, HAS_RECURRENCE = 2 };

static Value *build_heads(Builder *b, Random *random, Value *x) {
    return build_split_axis(b, build_matmul(b, x, random_constant(b, random, FR_F32, EXTENTS(WIDTH, WIDTH))), 1, DIM(2),
                            DIM(WIDTH / 2));
}

static Value *build_recurrence(Builder *b, Random *random, DecoderStep *step, Value *x) {
    Value *gates = build_unary(b, MAP_SIGMOID, build_slice(b, x, 1, DIM(0), DIM(1), 1));
    Value *inputs[DELTA_INPUTS] = {build_matmul(b, x, random_constant(b, random, FR_F32, EXTENTS(WIDTH, 2 * WIDTH))),
                                   [DELTA_FILTER] = random_constant(b, random, FR_F32, EXTENTS(2 * WIDTH, 3)),
                                   build_with(b, MAP_MUL, gates, -0.1), gates};
    DeltaSizes sizes = {2 * WIDTH, 3, 1, 1, WIDTH / 2, WIDTH};
    return build_merge_axes(b, decoder_recurrence(b, step, &(DeltaAttrs){0}, &sizes, inputs), 1, 2);
}

static Graph *make_decoder(Random *random, int features) {
    Builder builder, *b = &builder;
    fr_error error;
    builder_begin(b, NULL, &error);
    DecoderStep step = decoder_begin(b, CONTEXT);
    Value *x =
        build_gather(b, random_constant(b, random, FR_F32, EXTENTS(VOCABULARY, WIDTH)), step.inputs[DECODER_TOKENS], 0);
    for (int layer = 0; layer < 2; layer++) {
        Value *inputs[PAGED_INPUTS] = {build_heads(b, random, x), [PAGED_NEW_KEYS] = build_heads(b, random, x),
                                       build_heads(b, random, x)};
        PagedAttrs attrs = {.scale = 0.5, .window = layer && features & HAS_WINDOW ? 40 : 0};
        x = build_norm(b, build_add(b, x, build_merge_axes(b, decoder_attention(b, &step, &attrs, inputs), 1, 2)), 1,
                       1e-5, true);
    }
    x = features & HAS_RECURRENCE ? build_add(b, x, build_recurrence(b, random, &step, x)) : x;
    decoder_end(b, decoder_pick(b, &step,
                                build_matmul(b, x, random_constant(b, random, FR_F32, EXTENTS(WIDTH, VOCABULARY))), 0));
    return finish_graph(b, NULL);
}

typedef struct Request {
    Sequence sequence;
    Goal goal;
    int32_t tokens[CONTEXT], given, length; /* as it ends when it runs alone */
    bool has_ended;
} Request;

static void note_ending(void *context, Sequence *s, int32_t token, const Scores *scores, Ending ending) {
    (void)context, (void)token, (void)scores;
    assert_int_not_equal(ending, ENDS_WITHOUT_TOKEN);
    ((Request *)s->owner)->has_ended = ending != GOES_ON;
}

static void submit(Scheduler *scheduler, Request *r) {
    fr_error error;
    r->sequence = (Sequence){.owner = r};
    r->has_ended = false;
    ASSERT_OK(sequence_append(&scheduler->cache, &r->sequence, r->given, r->tokens, &error));
    ASSERT_OK(scheduler_add(scheduler, &r->sequence, &r->goal, &error));
}

static bool step(Scheduler *scheduler) {
    fr_error error;
    bool progressed;
    ASSERT_OK(scheduler_step(scheduler, &progressed, &error));
    return progressed;
}

/* Most begin as an earlier one does. */
static void draw_requests(Random *random, const Runner *runner, Request *requests) {
    fr_error error;
    Scheduler alone;
    ASSERT_OK(
        scheduler_open(&alone, runner->plan, runner->state, &(SchedulerOptions){1, .on_token = note_ending}, &error));
    for (int i = 0; i < REQUESTS; i++) {
        Request *r = &requests[i];
        const Request *earlier = &requests[random_between(random, 0, i)];
        *r = (Request){.given = (int32_t)random_between(random, 1, 120)};
        for (int at = 0, shared = (int)random_between(random, 0, 150); at < r->given; at++)
            r->tokens[at] = at < shared && at < earlier->length ? earlier->tokens[at]
                                                                : (int32_t)random_between(random, 0, VOCABULARY - 1);
        r->goal =
            (Goal){{.temperature = i % 2, .top_p = 0.9, .seed = (uint64_t)i, .repetition_penalty = i % 8 ? 1 : 1.3},
                   random_between(random, 1, 60),
                   .drafts = 3};
        submit(&alone, r);
        while (!r->has_ended)
            assert_true(step(&alone));
        memcpy(r->tokens, r->sequence.tokens, (size_t)(r->length = r->sequence.length) * sizeof(int32_t));
        sequence_free(&alone.cache, &r->sequence);
    }
    scheduler_close(&alone);
}

/* Gives the positions that it took from another. */
static int retire(Scheduler *scheduler, Request *r) {
    int reused = r->sequence.reused;
    scheduler_remove(scheduler, &r->sequence);
    assert_true(r->has_ended ? r->sequence.length == r->length : r->sequence.length < r->length);
    assert_memory_equal(r->sequence.tokens, r->tokens, (size_t)r->sequence.length * sizeof(int32_t));
    scheduler_keep(scheduler, &r->sequence);
    r->sequence.owner = NULL;
    return reused;
}

typedef struct Tally {
    int64_t reused, preemptions, padded_prompts, fed;
} Tally;

/* A crowd runs as on a GPU: padded, and with each step queued before the last one's tokens are read. */
static void run_together(Random *random, const Runner *runner, Request *requests, bool is_crowd, Tally *tally) {
    fr_error error;
    Scheduler scheduler;
    SchedulerOptions options = {random_between(random, 1, 6),
                                random_between(random, 5, 90),
                                random_between(random, 1, 400),
                                (int)random_between(random, 0, 3),
                                true,
                                note_ending,
                                NULL};
    if (is_crowd) {
        options.sequences = random_between(random, 8, REQUESTS);
        options.chunk = random_between(random, 5, 300);
        options.positions *= 8;
        options.drafts *= options.drafts == 3;
    }
    ASSERT_OK(scheduler_open(&scheduler, runner->plan, runner->state, &options, &error));
    scheduler.pads = scheduler.runs_ahead = is_crowd && MAY_QUEUE_STEPS;
    for (int arrived = 0, retired = 0; retired < REQUESTS;) {
        if (arrived < REQUESTS && (arrived == retired || !random_between(random, 0, is_crowd ? 1 : 5)))
            submit(&scheduler, &requests[arrived++]);
        assert_true(step(&scheduler));
        const StepPlan *last = &scheduler.steps[!scheduler.ticket];
        tally->padded_prompts += last->is_busy && last->tokens > last->turns.count;
        for (Request *r = requests; r < requests + arrived; r++) {
            if (r->sequence.owner && (r->has_ended || !random_between(random, 0, 300))) {
                tally->reused += retire(&scheduler, r);
                retired++;
            }
        }
    }
    while (scheduler.idle.count)
        forget_idle(&scheduler, 0);
    for (int kind = 0; kind < SLOT_KINDS; kind++)
        assert_int_equal(scheduler.cache.pools[kind].free_count, scheduler.cache.pools[kind].count);
    tally->fed += scheduler.sampler.states[SAMPLER_FEEDER] != NULL;
    tally->preemptions += scheduler.preemptions;
    scheduler_close(&scheduler);
}

TEST(sequences_get_the_tokens_that_they_get_alone) {
    Tally tally = {0};
    for (int number = 0; number < test_cases(12, test_share(200)); number++) {
        Random random = random_seeded((uint64_t)number);
        Request requests[REQUESTS];
        Graph *graph = make_decoder(&random, number % 4);
        Runner runner = runner_open(graph, NULL);
        draw_requests(&random, &runner, requests);
        run_together(&random, &runner, requests, false, &tally);
        run_together(&random, &runner, requests, true, &tally);
        runner_close(&runner);
        graph_release(graph);
    }
    assert_true(tally.reused > 0 && tally.preemptions > 0);
    assert_true(!MAY_QUEUE_STEPS || (tally.padded_prompts > 0 && tally.fed > 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(sequences_get_the_tokens_that_they_get_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
