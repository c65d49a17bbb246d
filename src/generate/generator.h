/* Drives the plan of a decoder (ops/decoder.h): it keeps each sequence's tokens, and knows how many of
 * them the caches hold. Work is recorded as done only once it has succeeded, so a failure or a cancel loses nothing. */
#pragma once

#include "generate/recognize/decoder.h"
#include "generate/sampling.h"
#include "runtime/runtime.h"

typedef struct Sequence {
    int32_t *tokens; /* room for the context */
    int32_t length, cached;
    bool is_active;   /* while generating */
    int64_t produced; /* likewise */
} Sequence;

/* Greedy steps that a GPU takes, each from the last one's result, before the host looks at them. */
#define BURST_STEPS 8

typedef struct Generator {
    Plan *plan;
    State *state;
    Pool pool;
    int rows;
    int32_t context, vocabulary, chunk;
    int64_t fingerprint, digest;
    Sequence *sequences;
    bool has_logits; /* `logits` follow each sequence's last token */

    Tensor logits; /* these three are on the plan's device */
    Tensor picks;  /* i32 [1 + BURST_STEPS, pitch]: each step reads a row, and writes the next */
    Tensor lengths;
    int32_t *staged_tokens, *staged_lengths;
    Tensor host_logits;
    Candidate *candidates;
} Generator;

/* `state` is one of the plan's, and outlives the generator. `chunk` is the most tokens of a sequence in one run. */
fr_status generator_open(Plan *plan, State *state, int64_t rows, int64_t chunk, Generator **generator, fr_error *error);
void generator_close(Generator *generator); /* takes NULL */

fr_status generator_append(Generator *generator, int row, int64_t count, const int32_t *tokens, fr_error *error);
void generator_truncate(Generator *generator, int row, int64_t length);

/* A new f32 [rows, vocabulary] on the host. */
fr_status generator_logits(Generator *generator, Tensor *logits, fr_error *error);

typedef struct Generation {
    Sampling sampling;
    int64_t max_tokens;
    const int64_t *stops;
    int stop_count;
    int (*on_token)(void *context, int row, int32_t token); /* may be NULL; nonzero ends that sequence's turn */
    void *context;
} Generation;

fr_status generator_generate(Generator *generator, const Generation *generation, fr_error *error);

/* generator_state.c. `to` is new, and has the plan and the rows of `from`. A failed restore changes nothing. */
fr_status generator_copy(Generator *to, const Generator *from, fr_error *error);
fr_status generator_save(Generator *generator, const char *path, fr_error *error);
fr_status generator_restore(Generator *generator, const char *path, fr_error *error);

fr_status generator_make_caches(Generator *generator, fr_error *error); /* unless a run has */
