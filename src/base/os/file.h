/* Reading files by mapping them, and writing them so that they appear whole or not at all. */
#pragma once

#include "base/error.h"

#include <stdio.h>

typedef struct MappedFile {
    const unsigned char *bytes; /* never NULL once mapped, for an empty file too */
    size_t size;
} MappedFile;

fr_status file_map(const char *path, MappedFile *file, fr_error *error); /* regular files only */
void file_unmap(MappedFile *file);
bool file_is_folder(const char *path);
bool folder_has(const char *folder, const char *name); /* allocates nothing, so that the answer can be trusted */

/* Written under a temporary name beside its path. */
typedef struct PendingFile {
    FILE *stream;
    char *path, *temporary;
} PendingFile;

fr_status file_begin(const char *path, PendingFile *file, fr_error *error);
fr_status file_commit(PendingFile *file, fr_error *error); /* reports any failed write; ends the PendingFile */
void file_abandon(PendingFile *file);
fr_status file_write(const char *path, const void *bytes, size_t size, fr_error *error);
