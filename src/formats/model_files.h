/* Where a loader gets a model's files from: the disk, or the archive that the model came in. There, an entry's path is
 * the archive's path, a slash, and its name. */
#pragma once

#include "formats/bundle.h"

/* It lasts until the format's `open` returns. */
typedef struct ModelFiles {
    MappedFiles mapped; /* which pass to the source */
    Bundle archive;
    const char *archive_path; /* NULL on the disk */
    bool has_budget;          /* once an archive is met, */
    int64_t budget;           /* of bytes that archives may still unpack to */
    NameList read;            /* the paths on the disk that the model was made of */
    Pool *pool;               /* of those, and of what else must outlast the loading */
} ModelFiles;

void model_files_free(ModelFiles *files);

/* A file of the model, which is noted in `read`. A Git LFS pointer is refused as one. */
fr_status model_files_open(ModelFiles *files, const char *path, Buffer **buffer, fr_error *error);
fr_status model_files_peek(ModelFiles *files, const char *path, Buffer **buffer, fr_error *error); /* without either */
fr_status model_files_note(ModelFiles *files, const char *folder, const char *name, fr_error *error);

/* Allocates nothing, so that the answer can be trusted. */
bool model_files_have(const ModelFiles *files, const char *folder, const char *name);
bool model_files_is_folder(const ModelFiles *files, const char *path); /* of a path that was listed */

/* Adds the paths of a folder's files and folders, but not of hidden ones. They belong to `pool`. */
fr_status model_files_list(const ModelFiles *files, const char *folder, Pool *pool, NameList *paths, fr_error *error);
