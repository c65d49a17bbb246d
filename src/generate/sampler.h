/* Draws tokens from a step's logits, on their device and their stream. It is a few small plans around op_sample, each
 * made when it is first needed. */
#pragma once

#include "generate/sequence.h"

/* A row of logits, and the sequence whose token at `position` it is for. `sequence` is NULL for padding. */
typedef struct Draw {
    const Sequence *sequence;
    int32_t position;
} Draw;

/* The model's own log-probabilities, before any setting of the draw. */
typedef struct Scores {
    float own;
    int count;
    const int32_t *tokens; /* the likeliest */
    const float *values;
} Scores;

enum { DRAWN_TOKENS, DRAWN_SCORE, DRAWN_BEST_TOKENS, DRAWN_BEST_SCORES, DRAWN_PARTS };
enum { SAMPLER_ADJUSTS = 1, SAMPLER_MASKS = 2, SAMPLER_SCORES = 4, SAMPLER_FEEDER = 8, SAMPLER_FORMS };
enum { SAMPLER_TICKETS = 2 };

typedef struct Sampler {
    const Cache *cache;
    int64_t most_rows;
    State *states[SAMPLER_FORMS];
    Tensor drawn[DRAWN_PARTS];                    /* on the device */
    Tensor fetched[SAMPLER_TICKETS][DRAWN_PARTS]; /* where the host can read them */
    int32_t *edit_of; /* by token, while a row's edits are listed: one more than its place among them, or 0 */
} Sampler;

fr_status sampler_open(Sampler *sampler, const Cache *cache, int64_t most_rows, fr_error *error);
void sampler_close(Sampler *sampler);

/* Makes `states[form]`, from the graph that `build` gives. */
typedef void (*SamplerBuild)(Builder *b, const Sampler *sampler, int form);
fr_status sampler_open_form(Sampler *sampler, int form, SamplerBuild build, fr_error *error);

/* Whether a draw depends on the token before it, so that the host must have seen that. */
bool sampling_follows_history(const Sampling *sampling);

/* Queues the draws, whose tokens are then in `drawn`, and their way to the host. Two tickets let one step's be read
 * while the next is queued: after the stream's mark of that number, if it has marks. */
fr_status sampler_queue(Sampler *sampler, const Tensor *logits, const Draw *draws, int ticket, fr_error *error);

int32_t sampler_token(const Sampler *sampler, int ticket, int64_t row);
Scores sampler_scores(const Sampler *sampler, int ticket, int64_t row);
