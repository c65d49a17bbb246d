/* Speculation by a draft model: a small decoder follows each sequence on a scheduler of its own, and guesses ahead.
 * It draws with the sequence's own settings and noise, so where the two models agree it guesses even a sampled token.
 */
#pragma once

#include "generate/scheduler.h"

/* `target` is open. `state` is one of `plan`, and outlives the drafter. That must be closed after a failure too. */
fr_status drafter_open(Scheduler *drafter, Plan *plan, State *state, const Scheduler *target, fr_error *error);

/* Sets the guesses of the target's sequences that are about to decode. Each has a `shadow`, which is the drafter's. */
fr_status drafter_guess(Scheduler *drafter, const Scheduler *target, fr_error *error);
