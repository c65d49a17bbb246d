/* A growing string. A failed allocation sticks, so that a writer checks once, at the end. */
#pragma once

#include "base/error.h"

typedef struct Text {
    char *chars; /* terminated once anything was added; owned, see text_free */
    size_t length, capacity;
    bool failed;
} Text;

void text_append(Text *text, const void *bytes, size_t size);
void text_add(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2); /* no %f or %g: see text_add_real */
void text_vprintf(Text *text, const char *format, va_list arguments);

/* Digits that read back as the same number, whatever the locale: "0.5", "1e-05", "3", "inf", "nan". */
void text_add_real(Text *text, double value);

/* A quoted JSON string. Bytes that are not UTF-8 become U+FFFD. */
void text_add_json(Text *text, const char *string);

const char *text_view(const Text *text); /* never NULL */
fr_status text_status(const Text *text, fr_error *error);
void text_free(Text *text);

/* Of ASCII letters, whatever the locale. */
bool starts_ignoring_case(const char *string, const char *prefix);
bool equal_ignoring_case(const char *a, const char *b);

/* strtod in the C locale. */
double parse_real(const char *string, char **end);

/* A short description that is returned by value, for messages: `fail(..., "%s", shape_label(shape).chars)`. */
typedef struct Label {
    char chars[200];
} Label;

Label label_printf(const char *format, ...) PRINTF_LIKE(1);
Label label_take(Text *text); /* frees the text */
