/* Shared libraries that are opened at run time, and kept for the life of the process. */
#pragma once

#include "base/text.h"

typedef struct Library Library;

/* By path, or by a name that the system's loader looks for. On failure it gives NULL, and `why` has the cause. */
Library *library_open(const char *file, Label *why);
/* The first whose path is `root`, which is absolute or else finds nothing, and then `pattern`, which may hold stars. */
Library *library_open_matching(const char *root, const char *pattern);

typedef struct Import {
    const char *symbol;
    size_t offset; /* of its pointer in the table of functions */
} Import;

/* A table of functions is declared from one list. Names that a header maps to versioned symbols expand first. */
#define QUOTED(name) #name
#define DECLARE_FUNCTION(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define IMPORT(table, name) {QUOTED(name), offsetof(table, name)},

/* Fills `table` from `imports`, which ends with a NULL symbol. Gives the first symbol that is missing, or NULL. */
const char *library_import(Library *library, const Import *imports, void *table);

/* Adds the absolute path of the folder whose program or library holds `address`. False if there is none. */
bool library_folder(const void *address, Text *folder);

/* Adds an environment variable that says where code is. False if it is unset, or if the process has more rights than
 * its user. */
bool library_variable(const char *name, Text *value);
