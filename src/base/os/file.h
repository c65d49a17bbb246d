/* Reading files by mapping them, and writing files and folders so that they appear whole or not at all.
 * On Windows a path is UTF-8. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>

/* Another process may change a mapped file, or cut it short. Reading it then gives arbitrary bytes but does not end
 * this process, and file_has_changed tells. */
typedef struct MappedFile {
    const unsigned char *bytes; /* never NULL once mapped, for an empty file too */
    size_t size;
    int64_t modified;
    int descriptor; /* POSIX's */
    void *handle;   /* Windows' of the file; elsewhere, its MappedRange */
} MappedFile;

fr_status file_map(const char *path, MappedFile *file, fr_error *error); /* regular files only */
void file_unmap(MappedFile *file);
bool file_has_changed(const MappedFile *file);     /* renaming or removing it is no change */
bool file_may_stay_mapped(const MappedFile *file); /* false if the process is running short of descriptors */
void file_drop_pages(const MappedFile *file, size_t offset, size_t size); /* they are read again if they are touched */

#ifdef _WIN32
#define PATH_SEPARATORS "/\\"
#else
#define PATH_SEPARATORS "/"
#endif

size_t path_folder_length(const char *path);           /* up to its last part, with the separator */
const char *path_folder(Pool *pool, const char *path); /* that folder, or "."; NULL if out of memory */

bool file_is_folder(const char *path);
bool folder_has(const char *folder, const char *name); /* allocates nothing, so that the answer can be trusted */

/* Calls `visit` with each name in the folder but "." and "..", in no set order. It stops and returns false once `visit`
 * does. A folder that cannot be read has no names. */
bool folder_visit(const char *folder, bool (*visit)(void *context, const char *name), void *context);

/* Records errno's cause: "cannot VERB 'PATH': ...". */
fr_status fail_system(fr_error *error, const char *verb, const char *path);

/* A file that is being written. Where the file system allows it, as Linux's local ones do, it has no name until it is
 * whole, so a process that is killed leaves nothing. Elsewhere it has a temporary name beside its path. */
typedef struct PendingFile {
    FILE *stream;
    char *path, *temporary;
    bool is_named;
} PendingFile;

fr_status file_begin(const char *path, PendingFile *file, fr_error *error);
fr_status file_commit(PendingFile *file, fr_error *error); /* reports any failed write; ends the PendingFile */
void file_abandon(PendingFile *file);
fr_status file_write(const char *path, const void *bytes, size_t size, fr_error *error);

/* A folder that is being written. Its files stay open and unnamed for as long as the process has descriptors to spare,
 * and only then go into a folder with a temporary name. */
typedef struct PendingFolder {
    char *path, *temporary;
    VECTOR(struct PendingEntry) entries;
    int placed; /* so many of the entries are in the temporary folder */
    bool exists;
} PendingFolder;

fr_status folder_begin(const char *path, PendingFolder *folder, fr_error *error);
fr_status folder_add(PendingFolder *folder, const char *name, FILE **stream, fr_error *error); /* until the next call */

/* Ends it, after any failure too. If `status` is FR_OK it takes its place, which must be free or an empty
 * folder; otherwise it is removed. */
fr_status folder_finish(PendingFolder *folder, fr_status status, fr_error *error);
