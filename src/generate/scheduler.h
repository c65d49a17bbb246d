/* Continuous batching. Each step spends a budget of tokens on the sequences in the order in which they came, so those
 * that decode go first, and a prompt is cut to fit. Short of pages, it forgets what idle sequences hold, and then
 * preempts the newest, which is run again later. On a GPU that can say when a step is done, the next is queued before
 * the host has seen the last one's tokens.
 *
 * It is for one thread at a time. A call that fails loses no token that was reported. */
#pragma once

#include "generate/sampler.h"

enum { MOST_SEQUENCES = 1 << 12 };

/* Only CUDA records steps and queues them ahead, so a library without it need not hold that code. */
#ifdef FERRULE_HAS_CUDA
#define MAY_QUEUE_STEPS true
#else
#define MAY_QUEUE_STEPS false
#endif

typedef struct SchedulerOptions {
    int64_t sequences; /* that hold pages and run at once */
    int64_t chunk;     /* tokens in a step; 0 for what suits the device */
    int64_t positions; /* in the KV cache; 0 for the whole context of each sequence */
    int drafts;        /* the most that a Goal will ask for */
    bool shares_prefixes;
    /* After the token has joined the sequence; `scores` may be NULL. With an ending, the sequence has left the
     * scheduler, and with ENDS_WITHOUT_TOKEN there is no token. It may remove that sequence, and no other. */
    void (*on_token)(void *context, Sequence *s, int32_t token, const Scores *scores, Ending ending);
    void *context;
} SchedulerOptions;

/* A sequence's part of a step. */
typedef struct Turn {
    Sequence *sequence;   /* NULL once it has been removed */
    int32_t first, count; /* positions, drafts included */
    int32_t pick;         /* its first row of the logits, or -1 */
    int32_t draft_count, drafts[MOST_DRAFTS];
    bool is_first; /* all that it holds before `first`, it shares */
} Turn;

typedef struct StepPlan {
    VECTOR(Turn) turns;
    int32_t tokens, picks;
    bool draws, is_queued;
    bool is_busy;    /* so many decode that prompts will often join them, and it is padded with those too */
    bool needs_host; /* the next step cannot be made until the host has seen its results */
} StepPlan;

typedef struct StepShape {
    int64_t tokens, sequences, picks;
} StepShape;

typedef VECTOR(Sequence *) Sequences;

typedef struct Scheduler {
    SchedulerOptions options;
    Cache cache;
    Sampler sampler;
    bool runs_ahead, pads;
    Sequences scheduled; /* the oldest first */
    Sequences idle;      /* its own, kept for their prefixes; the least recently used first */
    StepPlan steps[SAMPLER_TICKETS];
    int ticket; /* of the step that is queued, or is next */
    int64_t preemptions, guessed, accepted;

    /* step.c */
    Tensor logits, tables, fed; /* on the device */
    int32_t *staged;            /* the host's copy of the tables */
    Draw *draws;
    int64_t drawn_rows; /* by the last step that drew */
} Scheduler;

/* NULL if it has none in that step. */
static inline Turn *turn_of(const Scheduler *scheduler, const StepPlan *step, const Sequence *s) {
    int32_t index = s->turns[step != scheduler->steps];
    return index < step->turns.count && step->turns.at[index].sequence == s ? &step->turns.at[index] : NULL;
}

/* `state` is one of a decoder's plan, and outlives the scheduler. That must be closed after a failure too. */
fr_status scheduler_open(Scheduler *scheduler, Plan *plan, State *state, const SchedulerOptions *options,
                         fr_error *error);
void scheduler_close(Scheduler *scheduler);                                               /* takes a zeroed one too */
double scheduler_cache_bytes(const DecoderFacts *facts, const SchedulerOptions *options); /* about */

/* The sequence has a token, and room for another in the context unless it only wants logits. */
fr_status scheduler_add(Scheduler *scheduler, Sequence *s, const Goal *goal, fr_error *error);
void scheduler_remove(Scheduler *scheduler, Sequence *s); /* it keeps what it holds. Harmless if it is not there */

/* Takes over the contents of a sequence that is not scheduled, for those that come later to share. */
void scheduler_keep(Scheduler *scheduler, Sequence *s);

/* Ends one step, and reports its tokens. `*progressed` is false if every sequence waits for its mask. After a failure
 * nothing is queued, and the sequences are still scheduled. */
fr_status scheduler_step(Scheduler *scheduler, bool *progressed, fr_error *error);

/* planning.c: fills in the step, and takes its pages. */
fr_status plan_step(Scheduler *scheduler, StepPlan *step, fr_error *error);
fr_status take_checkpoints(Scheduler *scheduler, const StepPlan *step, fr_error *error); /* once it is queued */
void forget_idle(Scheduler *scheduler, int index);

/* step.c */
fr_status step_allocate(Scheduler *scheduler, fr_error *error); /* and opens the sampler */
fr_status step_queue(Scheduler *scheduler, StepPlan *step, int ticket, fr_error *error);

/* padding.c */
enum { MOST_PADDING_TOKENS = 128 };                     /* in one sequence */
int64_t padded_budget(int64_t chunk, int64_t decoding); /* for a busy step's own tokens */
StepShape padded_shape(const Scheduler *scheduler, const StepPlan *step);
StepShape padded_room(const Scheduler *scheduler, StepShape most); /* for any step up to that size */

/* feeder.c: `tokens` are those that were staged, and become the step's input. */
fr_status feed_tokens(Scheduler *scheduler, const StepPlan *step, Tensor *tokens, fr_error *error);
