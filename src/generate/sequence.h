/* A sequence of tokens, what the cache holds of it, and what is wanted of it. */
#pragma once

#include "generate/cache.h"

enum { MOST_ALTERNATIVES = FR_MOST_BEST, MOST_DRAFTS = 15 };

typedef struct TokenBias {
    int32_t token;
    float bias;
} TokenBias;

/* What its arrays point to is the caller's. */
typedef struct Sampling {
    double temperature, top_p, min_p; /* as for op_sample */
    int64_t top_k;
    uint64_t seed, row;                         /* with the position, they decide a draw */
    double repetition_penalty;                  /* divides the logits of all tokens so far; 1 for none */
    double presence_penalty, frequency_penalty; /* are taken from those of the tokens that were drawn */
    const TokenBias *biases;
    int bias_count;
    bool is_masked; /* each draw waits for `Sequence.mask` */
    bool is_scored; /* log-probabilities are wanted */
} Sampling;

typedef struct Goal {
    Sampling sampling;
    int64_t max_tokens;
    const int64_t *stops;
    int stop_count;
    int drafts;    /* the most tokens to guess ahead in a step */
    float *logits; /* if set, it ends with its next token's logits here, and draws nothing */
} Goal;

typedef enum Ending { GOES_ON, ENDS_AT_STOP, ENDS_AT_LIMIT, ENDS_AT_CONTEXT, ENDS_WITHOUT_TOKEN } Ending;

/* A draft model's. */
typedef struct Draft {
    int32_t after; /* the length of the sequence that they follow */
    int32_t count, tokens[MOST_DRAFTS];
} Draft;

/* A zeroed one is empty. */
typedef struct Sequence {
    int32_t *tokens;
    int32_t length, room;
    Holding held;
    Holding checkpoint; /* near the end of its last prompt, where the cache needs one */

    /* While it is scheduled. */
    Goal goal;
    int32_t given;  /* its length when it was added */
    int32_t reused; /* positions that it then took from another */
    bool has_started, is_scheduled;
    int32_t awaited, drawn_row; /* tokens that queued steps draw; and the last one's row among its step's draws */
    int32_t turns[2];           /* its place in each step that may be queued, if it has one there */
    uint8_t *mask;              /* a bit for each token that may come next */
    bool has_mask;
    void *owner;
    struct Sequence *shadow; /* on a draft model, if there is one */
    Draft guesses;
} Sequence;

fr_status sequence_reserve(Sequence *s, int32_t length, fr_error *error);
fr_status sequence_append(const Cache *cache, Sequence *s, int64_t count, const int32_t *tokens, fr_error *error);
void sequence_free(Cache *cache, Sequence *s);

/* Leaves at most so many positions cached: fewer, where a window or a recurrent state cannot go back. */
void sequence_rewind(Cache *cache, Sequence *s, int32_t position);
void sequence_uncache(Cache *cache, Sequence *s);

/* Up to `most` tokens: its shadow's guesses, or else what followed the latest earlier match of its last few. */
int sequence_draft(const Sequence *s, int most, int32_t *drafts);
