/* Functions, branches and unrolled loops can multiply a file's nodes. A small file must not cost minutes that way. */
#pragma once

#include "base/limits.h"
#include "graph/builder.h"

#include <inttypes.h>

#define LIMIT_EXPANSION (1 << 18)  /* nodes that one lowering may visit, */
#define LIMIT_EXPANSION_PER_BYTE 8 /* and this many more for each byte of the file, up to LIMIT_NODES */

typedef struct Expansion {
    size_t file_bytes;
    int64_t nodes; /* so far */
} Expansion;

static inline void expansion_count(Expansion *expansion, Builder *b, int64_t nodes) {
    int64_t bytes = expansion->file_bytes < LIMIT_NODES ? (int64_t)expansion->file_bytes : LIMIT_NODES;
    int64_t most = LIMIT_EXPANSION + LIMIT_EXPANSION_PER_BYTE * bytes;
    most = most < LIMIT_NODES ? most : LIMIT_NODES;
    if ((expansion->nodes += nodes) > most)
        builder_fail(b, FR_LIMIT_EXCEEDED, "the model expands to more than %" PRId64 " nodes, the limit for its size",
                     most);
}
