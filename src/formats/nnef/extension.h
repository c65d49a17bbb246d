/* What the reader and the writer of Ferrule's extension share. docs/nnef.md defines it. */
#pragma once

#include <stdbool.h>
#include <string.h>

#define EXTENSION_PREFIX "ferrule_"
#define EXTENSION_VERSION 1

/* "_n" and a number: the builder's own name for a symbol, which says nothing of which symbol it is. */
static inline bool is_generated_symbol(const char *name) {
    return strncmp(name, "_n", 2) == 0 && name[2] >= '0' && name[2] <= '9';
}
