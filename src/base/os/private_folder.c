#include "base/os/private_folder.h"

#include "base/memory.h"
#include "base/os/file.h"
#include "base/os/native.h"

#include <stdlib.h>
#include <string.h>

bool private_folder_open(char *folder, bool make) {
    for (char *end = folder + 1; make && (end = strpbrk(end, PATH_SEPARATORS)); end++) {
        char separator = *end;
        *end = '\0';
        (void)native_make_folder(folder, true);
        *end = separator;
    }
    return native_is_private_folder(folder);
}

typedef struct Entry {
    const char *path;
    int64_t used, bytes;
} Entry;

typedef struct Listing {
    const char *folder;
    Pool paths;
    VECTOR(Entry) entries;
} Listing;

static bool list_entry(void *context, const char *name) {
    Listing *listing = context;
    size_t size = strlen(listing->folder) + strlen(name) + 1;
    char *path = pool_zeroed(&listing->paths, size, 1);
    Entry entry = {.path = path};
    if (!path)
        return false;
    snprintf(path, size, "%s%s", listing->folder, name);
    return !native_measure_file(path, &entry.bytes, &entry.used) || VECTOR_PUSH(&listing->entries, entry);
}

static int newer_first(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    return (a->used < b->used) - (a->used > b->used);
}

/* What an interrupted writer left behind ages and goes like any other file. */
void private_folder_trim(const char *folder, int64_t bytes) {
    Listing listing = {.folder = folder};
    (void)folder_visit(folder, list_entry, &listing);
    Entry *entries = listing.entries.at;
    if (listing.entries.count)
        qsort(entries, (size_t)listing.entries.count, sizeof(Entry), newer_first);
    for (int i = 0; i < listing.entries.count; i++)
        if ((bytes -= entries[i].bytes < FILE_BLOCK_BYTES ? FILE_BLOCK_BYTES : entries[i].bytes) < 0)
            native_remove(entries[i].path);
    VECTOR_FREE(&listing.entries);
    pool_free(&listing.paths);
}

/* Read rather than mapped: a mapped file that someone truncates would end the process. */
unsigned char *private_file_read(const char *path, int64_t limit, bool mark_used, size_t *size) {
    int64_t length;
    FILE *file = native_open_private(path, mark_used, &length);
    if (!file)
        return NULL;
    *size = (size_t)length;
    unsigned char *bytes = length <= limit && length < PTRDIFF_MAX ? memory_resize(NULL, *size + 1, 1) : NULL;
    if (bytes && fread(bytes, 1, *size, file) != *size) {
        memory_free(bytes);
        bytes = NULL;
    }
    fclose(file);
    return bytes;
}

bool private_file_write(const char *path, int count, const void *const *parts, const size_t *sizes) {
    PendingFile file;
    fr_error ignored;
    if (file_begin(path, &file, &ignored) != FR_OK)
        return false;
    native_make_private(file.stream);
    for (int i = 0; i < count; i++)
        (void)fwrite(parts[i], 1, sizes[i], file.stream);
    return file_commit(&file, &ignored) == FR_OK;
}
