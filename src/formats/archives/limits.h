/* The stated limits of archives. docs/limits.md lists them. */
#pragma once

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/limits.h"

#define LIMIT_UNPACKED_BYTES (INT64_C(1) << 32) /* that a model's compressed archives may unpack to, */
#define LIMIT_UNPACKED_RATIO 32                 /* and this many more for each byte of the model's file */
#define LIMIT_ARCHIVE_ENTRIES (1 << 20)
#define LIMIT_ENTRY_NAME 65536 /* bytes of a long name or an extended header */
#define DEFLATE_BEST_RATIO 1032

static inline int64_t unpacking_budget(size_t file_size) {
    return min_i64(LIMIT_UNPACKED_BYTES + LIMIT_UNPACKED_RATIO * (int64_t)file_size, PTRDIFF_MAX);
}

static inline fr_status unpacking_spend(int64_t *budget, uint64_t size, fr_error *error) {
    if (size > (uint64_t)*budget)
        return fail(error, FR_LIMIT_EXCEEDED,
                    "an archive may unpack to at most %d GiB and %d times its own size, within the address space",
                    (int)(LIMIT_UNPACKED_BYTES >> 30), LIMIT_UNPACKED_RATIO);
    *budget -= (int64_t)size;
    return FR_OK;
}

#define fail_truncated(error) fail(error, FR_INVALID_MODEL, "the archive is truncated")
#define fail_entry_count(error)                                                                                        \
    fail(error, FR_LIMIT_EXCEEDED, "an archive may have at most %d entries", LIMIT_ARCHIVE_ENTRIES)
