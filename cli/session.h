/* What a command works on. It takes the steps that it needs, in order, and main frees whatever they made. */
#pragma once

#include "arguments.h"
#include "json.h"

#define NEEDS_PYTHON                                                                                                   \
    "comes with the Python package: run `pip install '.[text]'` in Ferrule's source, and use its `ferrule`"

typedef struct Session {
    Arguments arguments;
    fr_model *model;
    int input_count, output_count;
    fr_tensor **inputs, **outputs; /* by port */
    fr_plan *plan;
    fr_state *state;
    double prepare_ms;
    bool differs; /* the command worked, and found a difference */
} Session;

/* Loads the model, reads the inputs that were given, and applies --calibrate and --pulse. */
fr_status session_load(Session *session, fr_error *error);

/* For the inputs that were not given, one of these two. */
fr_status session_require_inputs(const Session *session, fr_error *error);
fr_status session_invent_inputs(Session *session, fr_error *error);

/* Adds the inputs' shapes to the plan's options. */
void session_hint_shapes(Session *session);

/* Hints the shapes, and makes the plan and a state. */
fr_status session_prepare(Session *session, fr_error *error);

/* Fills the session's outputs, which the first run allocates. */
fr_status session_run(Session *session, fr_error *error);

/* Asks the library for a report on a run of the plan. */
fr_status session_report(const Session *session, __typeof__(fr_report_profile) *ask, json_t **report, fr_error *error);

const fr_tensor *const *session_inputs(const Session *session);
void session_free(Session *session);
