/* Writing a model's files as a folder, a tar archive or a compressed one, which appears whole or not at all. The same
 * files give the same bytes. */
#pragma once

#include "base/error.h"

enum { ARCHIVE_LONGEST_NAME = 100 };

typedef struct Archive Archive;

typedef struct Piece {
    const void *bytes;
    size_t size;
} Piece;

/* The path ends in .tgz, .tar.gz or .tar, or in .nnef for a folder, which must be new or empty. */
fr_status archive_begin(const char *path, Archive **archive, fr_error *error);

/* A file of a header and contents. Numbers compress as well with runs alone as with matches, and many times faster. */
fr_status archive_add(Archive *archive, const char *name, Piece header, Piece contents, bool is_text, fr_error *error);

/* Frees the archive, which may be NULL. It takes its place if `status` is FR_OK, and is otherwise removed. */
fr_status archive_finish(Archive *archive, fr_status status, fr_error *error);
