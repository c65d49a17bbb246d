#include "base/error.h"

#include <stdio.h>
#include <string.h>

void error_vformat(fr_error *error, fr_status status, const char *format, va_list arguments) {
    char message[sizeof error->message]; /* an argument may be the old message */
    vsnprintf(message, sizeof message, format, arguments);
    memcpy(error->message, message, strlen(message) + 1);
    error->status = status;
}

void error_format(fr_error *error, fr_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_vformat(error, status, format, arguments);
    va_end(arguments);
}

fr_status error_context(fr_error *error, const char *format, ...) {
    char context[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    return fail(error, error->status, "%s: %s", context, error->message);
}
