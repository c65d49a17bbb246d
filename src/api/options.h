/* Lists of "key=value" strings, read into a struct through a table. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

typedef VECTOR(const char *) TextList;

typedef enum OptionKind {
    OPTION_TEXT,   /* const char *, which points into the caller's list */
    OPTION_LIST,   /* TextList: a repeatable key */
    OPTION_SWITCH, /* bool */
    OPTION_COUNT,  /* int64_t, not negative */
    OPTION_REAL,   /* double */
    OPTION_CHOICE  /* int: the value's place in `choices` */
} OptionKind;

typedef struct Option {
    const char *key; /* NULL ends the table */
    OptionKind kind;
    size_t offset;
    const char *const *choices; /* ends with NULL */
} Option;

#define OPTION(type, member, kind)                                                                                     \
    { #member, kind, offsetof(type, member), NULL }
#define CHOICE_OPTION(type, member, choices)                                                                           \
    { #member, OPTION_CHOICE, offsetof(type, member), choices }

/* `settings` holds the defaults. Call options_free afterwards, whether or not this succeeds. */
fr_status options_read(const char *const *options, const Option *table, void *settings, fr_error *error);
void options_free(const Option *table, void *settings);

/* Reads decimal digits and moves past them. False if there are none, or too many. */
bool read_count(const char **text, int64_t *count);
