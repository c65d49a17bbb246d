/* Failures as a status and a message. Inside the library an fr_error pointer is never NULL. */
#pragma once

#include "ferrule.h"

#include <stdarg.h>
#include <stdbool.h>

#if defined(__MINGW32__) && !defined(__clang__) /* where `printf` names the system's own, which is older than C99 */
#define PRINTF_LIKE(format_index) __attribute__((format(gnu_printf, format_index, format_index + 1)))
#else
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, format_index + 1)))
#endif
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        fr_status tried_ = (call);                                                                                     \
        if (tried_ != FR_OK)                                                                                           \
            return tried_;                                                                                             \
    } while (0)

void error_format(fr_error *error, fr_status status, const char *format, ...) PRINTF_LIKE(3);
void error_vformat(fr_error *error, fr_status status, const char *format, va_list arguments);

/* Records a failure and yields its status. A macro, so that analysers see which status comes back. */
#define fail(error, status, ...) (error_format(error, status, __VA_ARGS__), error_pass(status))
#define fail_memory(error) fail(error, FR_OUT_OF_MEMORY, "out of host memory")

static inline fr_status error_pass(fr_status status) {
    return status;
}

/* Puts "context: " before the recorded message, and returns the recorded status. */
fr_status error_context(fr_error *error, const char *format, ...) PRINTF_LIKE(2);

static inline void error_clear(fr_error *error) {
    error->status = FR_OK;
    error->message[0] = '\0';
}
