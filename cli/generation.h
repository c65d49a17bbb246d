/* ferrule bench --prompt N --generate N, and --context. */
#pragma once

#include "session.h"

/* Replaces the session's model by its decoder, if a flag asks for that. */
fr_status session_make_decoder(Session *session, fr_error *error);

/* If the model is a decoder and was given no inputs, makes up a step: one sequence, as long as --shape tokens=N says.
 */
fr_status session_invent_step(Session *session, fr_error *error);

/* Adds the speeds to `figures`. The session's plan is a decoder's. */
fr_status time_generation(const Session *session, double budget_ms, json_t *figures, fr_error *error);

static inline bool times_generation(const Arguments *arguments) {
    return arguments->prompt > 0 || arguments->generate > 0 || arguments->batch > 0 || arguments->requests > 0;
}
