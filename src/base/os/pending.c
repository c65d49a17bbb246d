/* file.h's files and folders that appear whole or not at all. */
#include "base/os/file.h"
#include "base/os/native.h"
#include "base/os/system.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

typedef struct PendingEntry {
    FILE *stream;
    char *path; /* in the temporary folder */
    bool is_named;
} PendingEntry;

/* Beside `path`, whose own name may be too long to add to. The process, a count and an address, which differs between
 * containers, tell concurrent writers apart. NULL if out of memory. */
static char *temporary_path(const char *path) {
    static atomic_uint count;
    Text text = {0};
    text_printf(&text, "%.*s.ferrule-%" PRId64 "-%u-%" PRIxPTR ".part", (int)path_folder_length(path), path,
                process_id(), count++, (uintptr_t)&text);
    return text.chars;
}

/* Gives the file its name, if it has none yet, and closes it. False, with errno, if that or any write failed. */
static bool close_as(FILE **stream, const char *path, bool *is_named) {
    bool written = fflush(*stream) == 0 && !ferror(*stream);
    if (written && !*is_named)
        written = *is_named = native_give_name(*stream, path);
    written &= fclose(*stream) == 0;
    *stream = NULL;
    return written;
}

fr_status file_begin(const char *path, PendingFile *file, fr_error *error) {
    *file = (PendingFile){.path = memory_copy_text(path), .temporary = temporary_path(path)};
    fr_status status = file->path && file->temporary ? FR_OK : fail_memory(error);
    if (status == FR_OK && !(file->stream = native_create_unnamed(path))) {
        file->is_named = (file->stream = native_create(file->temporary));
        status = file->stream ? FR_OK : fail_system(error, "write", path);
    }
    if (status != FR_OK)
        file_abandon(file);
    else
        native_inherit_access(file->stream, path); /* a private file stays private */
    return status;
}

fr_status file_commit(PendingFile *file, fr_error *error) {
    bool done = close_as(&file->stream, file->temporary, &file->is_named) && native_rename(file->temporary, file->path);
    fr_status status = done ? FR_OK : fail_system(error, "write", file->path);
    file->is_named &= !done;
    file_abandon(file);
    return status;
}

void file_abandon(PendingFile *file) {
    if (file->stream)
        fclose(file->stream);
    if (file->is_named)
        native_remove(file->temporary);
    memory_free(file->path);
    memory_free(file->temporary);
    *file = (PendingFile){0};
}

fr_status file_write(const char *path, const void *bytes, size_t size, fr_error *error) {
    PendingFile file;
    TRY(file_begin(path, &file, error));
    if (size)
        fwrite(bytes, 1, size, file.stream);
    return file_commit(&file, error);
}

fr_status folder_begin(const char *path, PendingFolder *folder, fr_error *error) {
    *folder = (PendingFolder){.path = memory_copy_text(path)};
    for (size_t end = strlen(path); folder->path && end > 1 && strchr(PATH_SEPARATORS, path[end - 1]);)
        folder->path[--end] = '\0';
    folder->temporary = folder->path ? temporary_path(folder->path) : NULL;
    return folder->temporary ? FR_OK : fail_memory(error);
}

static bool place_entries(PendingFolder *folder) {
    bool placed = folder->exists = folder->exists || native_make_folder(folder->temporary, false);
    while (placed && folder->placed < folder->entries.count) {
        PendingEntry *entry = &folder->entries.at[folder->placed++];
        placed = close_as(&entry->stream, entry->path, &entry->is_named);
    }
    return placed;
}

static bool can_keep_open(const PendingFolder *folder) {
    const PendingEntry *last = folder->entries.count ? &folder->entries.at[folder->entries.count - 1] : NULL;
    return !folder->exists && (!last || native_may_stay_open(last->stream));
}

fr_status folder_add(PendingFolder *folder, const char *name, FILE **stream, fr_error *error) {
    Text path = {0};
    text_printf(&path, "%s/%s", folder->temporary, name);
    if (path.failed || !VECTOR_RESERVE(&folder->entries, folder->entries.count + 1)) {
        text_free(&path);
        return fail_memory(error);
    }
    PendingEntry entry = {can_keep_open(folder) ? native_create_unnamed(folder->path) : NULL, path.chars, false};
    if (!entry.stream && place_entries(folder))
        entry.is_named = (entry.stream = native_create(entry.path));
    folder->entries.at[folder->entries.count++] = entry;
    *stream = entry.stream;
    return entry.stream ? FR_OK : fail_system(error, "write", folder->path);
}

fr_status folder_finish(PendingFolder *folder, fr_status status, fr_error *error) {
    if (status == FR_OK && !(place_entries(folder) && native_rename(folder->temporary, folder->path)))
        status = fail_system(error, "write", folder->path);
    for (int i = 0; i < folder->entries.count; i++) {
        const PendingEntry *entry = &folder->entries.at[i];
        if (entry->stream)
            fclose(entry->stream);
        if (status != FR_OK && entry->is_named)
            native_remove(entry->path);
        memory_free(entry->path);
    }
    if (status != FR_OK && folder->exists)
        native_remove(folder->temporary);
    VECTOR_FREE(&folder->entries);
    memory_free(folder->path);
    memory_free(folder->temporary);
    *folder = (PendingFolder){0};
    return status;
}
