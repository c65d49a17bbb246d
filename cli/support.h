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

/* The old message may be among the arguments. */
void set_message(fr_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define fail(error, code, ...) (set_message(error, __VA_ARGS__), (error)->status = (code))
#define fail_within(error, context) fail(error, (error)->status, "%s: %s", context, (error)->message)

/* These end the process if memory runs out. */
void *allocate(size_t count, size_t size); /* zeroed */
void *reallocate(void *memory, size_t count, size_t size);
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A list that owns its strings. Unless it is empty, `at` ends with NULL, as options do. */
typedef struct Strings {
    char **at;
    int count;
} Strings;

void strings_take(Strings *list, char *string);
const char *const *strings_view(const Strings *list);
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

bool is_same_file(const char *path, const char *other);

/* Calls `write` with a temporary path, and gives that file its real name only once it is whole. */
typedef fr_status (*FileWriter)(const char *path, const void *context, fr_error *error);
fr_status write_whole_file(const char *path, FileWriter write, const void *context, fr_error *error);

/* Names come from files, so control characters are kept from the terminal. */
void print_plain(FILE *stream, const char *text);
void printf_plain(const char *format, ...) __attribute__((format(printf, 1, 2)));

double now_ms(void);
double median_of(double *numbers, int count); /* sorts them */
