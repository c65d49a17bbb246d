/* ferrule run */
#include "commands.h"
#include "expect.h"
#include "pulse.h"
#include "top.h"

#include <string.h>

enum { DEFAULT_TOP = 5 };

static fr_status print_outputs(const Arrays *outputs, fr_error *error) {
    for (int i = 0; i < outputs->count; i++) {
        char *text;
        TRY(fr_tensor_print(outputs->at[i].tensor, &text, error));
        print_plain(stdout, outputs->at[i].name);
        putchar(':');
        print_plain(stdout, strchr(text, ' ')); /* after the device, which is always the host */
        putchar('\n');
        fr_text_free(text);
    }
    return FR_OK;
}

static fr_status deliver(Session *session, Arrays *outputs, fr_error *error) {
    const Arguments *arguments = &session->arguments;
    for (int i = 0; i < session->output_count; i++)
        TRY(arrays_add_flattened(outputs, fr_model_output(session->model, i)->name, session->outputs[i], error));
    bool wants_top = (arguments->top > 0 || arguments->labels) && outputs->count;
    if (arguments->output)
        TRY(arrays_write(arguments->output, outputs, error));
    if (wants_top)
        TRY(print_top(outputs->at[0].tensor, arguments->top > 0 ? (int64_t)arguments->top : DEFAULT_TOP,
                      arguments->labels, error));
    if (arguments->expect)
        return check_expected(arguments->expect, session->model, outputs, arguments->tolerance, &session->differs,
                              error);
    return arguments->output || wants_top ? FR_OK : print_outputs(outputs, error);
}

fr_status command_run(Session *session, fr_error *error) {
    TRY(session_load(session, error));
    TRY(session_require_inputs(session, error));
    TRY(session_prepare(session, error));
    TRY(session->arguments.pulse ? session_stream(session, error) : session_run(session, error));
    Arrays outputs = {0};
    fr_status status = deliver(session, &outputs, error);
    arrays_free(&outputs);
    return status;
}
