/* ferrule convert */
#include "commands.h"

fr_status command_convert(Session *session, fr_error *error) {
    const Arguments *arguments = &session->arguments;
    TRY(session_load(session, error));
    return fr_model_save(session->model, arguments->operands.at[1], strings_view(&arguments->plan_options), error);
}
