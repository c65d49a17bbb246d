/* What the fuzzers feed: each of Ferrule's readers, and all that follows it up to a run. */
#pragma once

#include "ferrule.h"

typedef enum Grammar { GRAMMAR_PROTOBUF, GRAMMAR_WORDS, GRAMMAR_TEXT } Grammar;

typedef struct Target {
    const char *name;
    Grammar grammar;
    fr_status (*feed)(const struct Target *target, const unsigned char *bytes, size_t size, fr_error *error);
    const char *files[3]; /* of a folder, whose contents the input holds in turn, with FILE_SEPARATOR between them */
} Target;

#define FILE_SEPARATOR "\n--next file--\n"

const Target *target_named(const char *name); /* lists the targets and exits if there is no such one */
