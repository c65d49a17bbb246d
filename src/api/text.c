/* Strings that pass to the caller. */
#include "api/handles.h"

fr_status api_text_finish(Text *text, fr_status status, char **chars, fr_error *error) {
    if (status == FR_OK)
        status = text_status(text, error);
    if (status == FR_OK)
        *chars = text->chars;
    else
        text_free(text);
    return status;
}

void fr_text_free(char *text) {
    memory_free(text);
}
