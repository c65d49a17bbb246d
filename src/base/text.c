#include "base/text.h"

#include "base/memory.h"
#include "base/os/locales.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(Text *text, size_t more) {
    if (!text->failed && more >= text->capacity - text->length) {
        size_t capacity = 2 * text->capacity + more + 64;
        char *chars = capacity > more ? memory_resize(text->chars, capacity, 1) : NULL;
        text->failed = !chars;
        if (chars) {
            text->chars = chars;
            text->capacity = capacity;
        }
    }
    return !text->failed;
}

void text_append(Text *text, const void *bytes, size_t size) {
    if (!reserve(text, size))
        return;
    if (size)
        memcpy(text->chars + text->length, bytes, size);
    text->length += size;
    text->chars[text->length] = '\0';
}

void text_add(Text *text, const char *string) {
    text_append(text, string, strlen(string));
}

void text_vprintf(Text *text, const char *format, va_list arguments) {
    va_list measured;
    va_copy(measured, arguments);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    if (length < 0 || !reserve(text, (size_t)length))
        return;
    vsnprintf(text->chars + text->length, (size_t)length + 1, format, arguments);
    text->length += (size_t)length;
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(text, format, arguments);
    va_end(arguments);
}

void text_add_real(Text *text, double value) {
    char digits[32];
    Locale *previous = c_locale_enter();
    snprintf(digits, sizeof digits, "%.15g", value);
    if (strtod(digits, NULL) != value)
        snprintf(digits, sizeof digits, "%.17g", value);
    c_locale_leave(previous);
    text_add(text, digits);
}

double parse_real(const char *string, char **end) {
    Locale *previous = c_locale_enter();
    double value = strtod(string, end);
    c_locale_leave(previous);
    return value;
}

/* The length of the well-formed multi-byte character that starts here, or 0. */
static size_t utf8_length(const unsigned char *at) {
    size_t length = *at > 0xf4 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc2 ? 2 : 0;
    unsigned low = *at == 0xe0 ? 0xa0 : *at == 0xf0 ? 0x90 : 0x80;
    unsigned high = *at == 0xed ? 0x9f : *at == 0xf4 ? 0x8f : 0xbf;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf)
        if (at[i] < low || at[i] > high)
            return 0;
    return length;
}

void text_add_json(Text *text, const char *string) {
    text_add(text, "\"");
    for (const unsigned char *at = (const unsigned char *)string; *at;) {
        size_t length = *at < 0x80 ? 1 : utf8_length(at);
        if (*at == '"' || *at == '\\')
            text_printf(text, "\\%c", *at);
        else if (*at < 0x20 || !length)
            text_printf(text, "\\u%04x", length ? *at : 0xfffd);
        else
            text_append(text, at, length);
        at += length ? length : 1;
    }
    text_add(text, "\"");
}

const char *text_view(const Text *text) {
    return text->chars ? text->chars : "";
}

fr_status text_status(const Text *text, fr_error *error) {
    return text->failed ? fail_memory(error) : FR_OK;
}

void text_free(Text *text) {
    memory_free(text->chars);
    *text = (Text){0};
}

static int lower_case(char c) {
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool starts_ignoring_case(const char *string, const char *prefix) {
    for (; *prefix; string++, prefix++)
        if (lower_case(*string) != lower_case(*prefix))
            return false;
    return true;
}

bool equal_ignoring_case(const char *a, const char *b) {
    return strlen(a) == strlen(b) && starts_ignoring_case(a, b);
}

Label label_printf(const char *format, ...) {
    Label label;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label.chars, sizeof label.chars, format, arguments);
    va_end(arguments);
    return label;
}

Label label_take(Text *text) {
    Label label = label_printf("%s", text_view(text));
    text_free(text);
    return label;
}
