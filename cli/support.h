/* What every part of the command uses: failures, memory and files. */
#pragma once

#include "ferrule.h"

#include <stdbool.h>
#include <stdio.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        fr_status tried_ = (call);                                                                                     \
        if (tried_ != FR_OK)                                                                                           \
            return tried_;                                                                                             \
    } while (0)

#if defined(__MINGW32__) && !defined(__clang__)
#define PRINTF_LIKE(at) __attribute__((format(gnu_printf, at, at + 1)))
#else
#define PRINTF_LIKE(at) __attribute__((format(printf, at, at + 1)))
#endif

/* The old message may be among the arguments. */
void set_message(fr_error *error, const char *format, ...) PRINTF_LIKE(2);

#define fail(error, code, ...) (set_message(error, __VA_ARGS__), (error)->status = (code))
#define fail_within(error, context) fail(error, (error)->status, "%s: %s", context, (error)->message)

/* These end the process if memory runs out. */
void *allocate(size_t count, size_t size); /* zeroed */
void *reallocate(void *memory, size_t count, size_t size);
char *format_text(const char *format, ...) PRINTF_LIKE(1);

/* A list that owns its strings. Unless it is empty, `at` ends with NULL, as options do. */
typedef struct Strings {
    char **at;
    int count;
} Strings;

void strings_take(Strings *list, char *string);
const char *const *strings_view(const Strings *list);
const char *strings_find(const Strings *list, const char *prefix); /* the last that begins so, or NULL */
char *strings_join(const Strings *list, const char *separator);
void strings_free(Strings *list);

typedef struct Bytes {
    unsigned char *at; /* has a terminator after `size` bytes */
    size_t size;
} Bytes;

fr_status read_file(const char *path, Bytes *bytes, fr_error *error);     /* a pipe too */
fr_status read_text_file(const char *path, Bytes *utf8, fr_error *error); /* UTF-8, or UTF-16 with its mark */
size_t read_start(const char *path, void *bytes, size_t size);            /* nothing of a pipe, which it would use up */
bool bytes_start_with(const Bytes *bytes, const char *prefix);

/* Names come from files, so control characters are kept from the terminal. */
void print_plain(FILE *stream, const char *text);
void printf_plain(const char *format, ...) PRINTF_LIKE(1);

double median_of(double *numbers, int count); /* sorts them */
