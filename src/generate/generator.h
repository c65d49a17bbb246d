/* A fixed set of sequences, called rows, on a scheduler that has room for the whole context of each. */
#pragma once

#include "generate/scheduler.h"

typedef struct Generation {
    Goal goal;
    int (*on_token)(void *context, int row, int32_t token); /* may be NULL; nonzero ends that row's turn */
    void *context;
} Generation;

typedef struct Generator {
    Scheduler scheduler;
    int rows;
    Sequence *sequences;
    Tensor logits;    /* f32 [rows, vocabulary] on the host, once they are first asked for */
    bool *has_logits; /* by row: they follow its last token */

    /* During a call. */
    const Generation *generation;
    fr_error *error;
} Generator;

/* `state` is one of the plan's, and outlives the generator. `chunk` is as in SchedulerOptions. */
fr_status generator_open(Plan *plan, State *state, int64_t rows, int64_t chunk, Generator **generator, fr_error *error);
void generator_close(Generator *generator); /* takes NULL */

fr_status generator_append(Generator *generator, int row, int64_t count, const int32_t *tokens, fr_error *error);
void generator_truncate(Generator *generator, int row, int64_t length);

/* A new f32 [rows, vocabulary] on the host. */
fr_status generator_logits(Generator *generator, Tensor *logits, fr_error *error);
fr_status generator_generate(Generator *generator, const Generation *generation, fr_error *error);

/* `to` is new, and has the plan, the rows and the chunk of `from`. */
fr_status generator_copy(Generator *to, const Generator *from, fr_error *error);

/* saved_state.c. A restore that is refused changes nothing. */
fr_status generator_save(Generator *generator, const char *path, fr_error *error);
fr_status generator_restore(Generator *generator, const char *path, fr_error *error);
