#include "session.h"

#include "arrays.h"
#include "calibrate.h"
#include "generation.h"
#include "inputs.h"
#include "progress.h"
#include "pulse.h"
#include "system.h"

#include <stdlib.h>
#include <string.h>

/* A path to an input may follow any '='. */
static bool names_file(const char *word, const char *path) {
    for (; word; word = strchr(word, '=') ? strchr(word, '=') + 1 : NULL)
        if (is_same_file(word, path))
            return true;
    return false;
}

static fr_status refuse_to_replace(const Session *session, const char *path, fr_error *error) {
    const Arguments *arguments = &session->arguments;
    if (!path)
        return FR_OK;
    for (int i = 0; fr_model_file(session->model, i); i++)
        if (is_same_file(fr_model_file(session->model, i), path))
            return fail(error, FR_INVALID_ARGUMENT, "will not write over %s, which the model is read from", path);
    bool is_read = names_file(arguments->expect, path) || names_file(arguments->labels, path);
    for (int i = 0; i < arguments->archives.count; i++)
        is_read |= is_same_file(arguments->archives.at[i], path);
    for (int i = 0; i < arguments->calibrate.count; i++)
        is_read |= is_same_file(arguments->calibrate.at[i], path);
    for (int i = 0; i < arguments->named_inputs.count; i++)
        is_read |= names_file(arguments->named_inputs.at[i], path);
    return is_read ? fail(error, FR_INVALID_ARGUMENT, "will not write over %s, which this command reads", path) : FR_OK;
}

fr_status session_load(Session *session, fr_error *error) {
    const Arguments *arguments = &session->arguments;
    if (strncmp(arguments->operands.at[0], "hf:", strlen("hf:")) == 0)
        return fail(error, FR_INVALID_ARGUMENT, "loading by name " NEEDS_PYTHON);
    TRY(fr_model_load(arguments->operands.at[0], strings_view(&arguments->load_options), &session->model, error));
    TRY(refuse_to_replace(session, arguments->output, error));
    TRY(refuse_to_replace(session, arguments->trace, error));
    TRY(session_calibrate(session, error));
    TRY(session_make_decoder(session, error));
    session->input_count = fr_model_input_count(session->model);
    session->output_count = fr_model_output_count(session->model);
    session->inputs = tensors_new(session->input_count);
    session->outputs = tensors_new(session->output_count);
    TRY(inputs_read(session->model, arguments, session->inputs, error));
    return session_pulse(session, error);
}

fr_status session_require_inputs(const Session *session, fr_error *error) {
    for (int i = 0; i < session->input_count; i++) {
        const fr_port *port = fr_model_input(session->model, i);
        if (!session->inputs[i] && !port->optional) {
            set_message(error, "input '%s' is missing: pass --inputs X.npz or --input NAME=FILE", port->name);
            return inputs_refuse(session->model, error);
        }
    }
    return FR_OK;
}

static bool fits_port(const fr_tensor *input, const fr_port *port) {
    bool fits = fr_tensor_rank(input) == port->rank;
    for (int axis = 0; fits && axis < port->rank; axis++)
        fits = port->shape[axis] < 0 || port->shape[axis] == fr_tensor_shape(input)[axis];
    return fits;
}

fr_status session_invent_inputs(Session *session, fr_error *error) {
    TRY(session_invent_step(session, error));
    for (int i = 0; i < session->input_count; i++) {
        const fr_port *port = fr_model_input(session->model, i);
        if (session->arguments.pulse && session->inputs[i] && !fits_port(session->inputs[i], port))
            tensors_clear(&session->inputs[i], 1); /* a whole sequence, where one pulse is to be run */
    }
    for (int i = 0; i < session->input_count; i++)
        if (!session->inputs[i] && !fr_model_input(session->model, i)->optional)
            TRY(input_invent(session->model, i, &session->arguments.plan_options, session->inputs, error));
    return FR_OK;
}

/* One that the user gave, to see how a plan made for one shape runs another. */
static bool has_hint(Session *session, const char *name) {
    char *start = format_text("shape=%s=", name);
    bool found = strings_find(&session->arguments.plan_options, start);
    free(start);
    return found;
}

void session_hint_shapes(Session *session) {
    for (int i = 0; i < session->input_count; i++) {
        const fr_tensor *input = session->inputs[i];
        if (!input || fr_tensor_type(input) > FR_STRING)
            continue;
        const char *name = fr_model_input(session->model, i)->name;
        if (has_hint(session, name))
            continue;
        char *shape = shape_text(input, ",");
        strings_take(&session->arguments.plan_options, format_text("shape=%s=%s", name, shape));
        free(shape);
    }
}

fr_status session_prepare(Session *session, fr_error *error) {
    session_hint_shapes(session);
    Progress progress;
    progress_begin(&progress, "preparing");
    double start = now_ms();
    fr_status status =
        fr_plan_new(session->model, strings_view(&session->arguments.plan_options), &session->plan, error);
    session->prepare_ms = now_ms() - start;
    progress_end(&progress);
    static bool has_warned;
    if (fr_plan_fallback(session->plan) && !has_warned) {
        (void)fprintf(stderr, "ferrule: %s\n", fr_plan_fallback(session->plan));
        has_warned = true;
    }
    return status == FR_OK ? fr_state_new(session->plan, NULL, &session->state, error) : status;
}

fr_status session_run(Session *session, fr_error *error) {
    return fr_state_run(session->state, session->input_count, session_inputs(session), session->output_count,
                        session->outputs, 0, error);
}

fr_status session_report(const Session *session, __typeof__(fr_report_profile) *ask, json_t **report, fr_error *error) {
    char *text;
    Progress progress;
    progress_begin(&progress, "running");
    fr_status status = ask(session->plan, session->input_count, session_inputs(session),
                           strings_view(&session->arguments.report_options), &text, error);
    progress_end(&progress);
    return status == FR_OK ? json_take_report(text, report, error) : status;
}

const fr_tensor *const *session_inputs(const Session *session) {
    return (const fr_tensor *const *)session->inputs;
}

void session_free(Session *session) {
    tensors_free(session->inputs, session->input_count);
    tensors_free(session->outputs, session->output_count);
    fr_state_free(session->state);
    fr_plan_free(session->plan);
    fr_model_free(session->model);
    arguments_free(&session->arguments);
}
