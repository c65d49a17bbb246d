#include "pulse.h"

#include "arrays.h"

#include <stdlib.h>
#include <string.h>

static fr_status read_options(Arguments *arguments, int64_t *frames, Strings *options, fr_error *error) {
    const char *sign = strrchr(arguments->pulse, '='), *number = sign ? sign + 1 : arguments->pulse;
    char *end;
    *frames = strtoll(number, &end, 10);
    if (*end || *frames < 1)
        return fail(error, FR_INVALID_ARGUMENT, "--pulse takes N or SYMBOL=N, not '%s'", arguments->pulse);
    if (sign)
        strings_take(options, format_text("symbol=%.*s", (int)(sign - arguments->pulse), arguments->pulse));
    if (arguments->pulse_length)
        strings_take(options, format_text("length=%s", arguments->pulse_length));
    Strings others = {0}; /* the pulsed model no longer has the symbols that were set */
    for (int i = 0; i < arguments->plan_options.count; i++) {
        const char *option = arguments->plan_options.at[i];
        strings_take(strncmp(option, "set=", strlen("set=")) ? &others : options, format_text("%s", option));
    }
    strings_free(&arguments->plan_options);
    arguments->plan_options = others;
    return FR_OK;
}

static void adopt(Session *session, fr_model *pulsed) {
    int count = fr_model_input_count(pulsed);
    fr_tensor **inputs = tensors_new(count);
    for (int i = 0; i < count; i++) {
        for (int old = 0; old < session->input_count; old++) {
            if (strcmp(fr_model_input(pulsed, i)->name, fr_model_input(session->model, old)->name) != 0)
                continue;
            inputs[i] = session->inputs[old];
            session->inputs[old] = NULL;
            break;
        }
    }
    tensors_free(session->inputs, session->input_count);
    fr_model_free(session->model);
    session->model = pulsed;
    session->inputs = inputs;
    session->input_count = count;
}

fr_status session_pulse(Session *session, fr_error *error) {
    if (!session->arguments.pulse)
        return session->arguments.pulse_length ? fail(error, FR_INVALID_ARGUMENT, "--pulse-length needs --pulse")
                                               : FR_OK;
    Strings options = {0};
    int64_t frames;
    fr_model *pulsed = NULL;
    fr_status status = read_options(&session->arguments, &frames, &options, error);
    if (status == FR_OK)
        status = fr_model_pulse(session->model, frames, strings_view(&options), &pulsed, error);
    if (status == FR_OK)
        adopt(session, pulsed);
    strings_free(&options);
    return status;
}

static fr_status pass_through(Session *session, fr_stream *stream, fr_error *error) {
    TRY(fr_stream_push(stream, session->input_count, session_inputs(session), error));
    TRY(fr_stream_flush(stream, error));
    for (int i = 0; i < session->output_count; i++)
        TRY(fr_stream_pull(stream, i, &session->outputs[i], NULL, error));
    return FR_OK;
}

fr_status session_stream(Session *session, fr_error *error) {
    fr_stream *stream;
    TRY(fr_stream_new(session->plan, &stream, error));
    fr_status status = pass_through(session, stream, error);
    fr_stream_free(stream);
    return status;
}
