#include "formats/bundle.h"

#include "base/os/file.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

bool blob_starts_with(Blob blob, const char *prefix) {
    return blob.size >= strlen(prefix) && memcmp(blob_bytes(blob), prefix, strlen(prefix)) == 0;
}

fr_status blob_buffer(Blob blob, Buffer **buffer, fr_error *error) {
    return buffer_part(blob.buffer, blob.offset, blob.size, buffer, error);
}

bool blob_is_pointer(Blob blob) {
    return blob_starts_with(blob, "version https://git-lfs");
}

fr_status blob_refuse_pointer(Blob blob, const char *name, fr_error *error) {
    if (blob_is_pointer(blob))
        return fail(error, FR_INVALID_MODEL, "'%s': it is a Git LFS pointer (fetch the file with `git lfs pull`)",
                    name);
    return FR_OK;
}

const char *path_join(Pool *pool, const char *folder, const char *name, size_t length) {
    size_t size = strlen(folder) + length + 2;
    char *path = pool_zeroed(pool, size, 1);
    if (path)
        snprintf(path, size, "%s%s%.*s", folder, !*folder || name_ends_with(folder, "/") ? "" : "/", (int)length, name);
    return path;
}

void bundle_free(Bundle *bundle) {
    for (int i = 0; i < bundle->buffers.count; i++)
        buffer_release(bundle->buffers.at[i]);
    VECTOR_FREE(&bundle->buffers);
    VECTOR_FREE(&bundle->names);
    map_free(&bundle->files);
    pool_free(&bundle->pool);
}

bool name_ends_with(const char *name, const char *suffix) {
    size_t length = strlen(name), tail = strlen(suffix);
    return length >= tail && strcmp(name + length - tail, suffix) == 0;
}

/* Without leading and repeated slashes and "." steps. NULL if out of memory. */
static const char *normal_name(Pool *pool, const char *name) {
    char *normal = pool_zeroed(pool, strlen(name) + 1, 1), *to = normal;
    for (size_t length; normal && *name; name += length + (name[length] == '/')) {
        length = strcspn(name, "/");
        if (length == 0 || (length == 1 && *name == '.'))
            continue;
        if (to > normal)
            *to++ = '/';
        to = (char *)memcpy(to, name, length) + length;
    }
    return normal;
}

fr_status bundle_add(Bundle *bundle, const char *name, Blob blob, fr_error *error) {
    const Blob *kept = pool_copy(&bundle->pool, &blob, sizeof blob);
    name = normal_name(&bundle->pool, name);
    if (!kept || !name || !map_put_text(&bundle->files, name, kept) || !VECTOR_PUSH(&bundle->names, name) ||
        !VECTOR_PUSH(&bundle->buffers, blob.buffer))
        return fail_memory(error);
    buffer_retain(blob.buffer);
    return FR_OK;
}

static bool leads_upwards(const char *name) {
    return strncmp(name, "../", 3) == 0 || strstr(name, "/../");
}

static fr_status map_from_folder(Bundle *bundle, const char *name, fr_error *error) {
    Text path = {0};
    Buffer *buffer = NULL;
    text_printf(&path, "%s/%s", bundle->folder, name);
    fr_status status = text_status(&path, error);
    if (status == FR_OK && folder_has(bundle->folder, name))
        status = mapped_files_open(bundle->opening, path.chars, &buffer, error);
    if (status == FR_OK && buffer)
        status = bundle_add(bundle, name, blob_of(buffer), error);
    buffer_release(buffer);
    text_free(&path);
    return status;
}

fr_status bundle_peek(Bundle *bundle, const char *name, Blob *blob, fr_error *error) {
    *blob = (Blob){0};
    if (!(name = normal_name(&bundle->pool, name)))
        return fail_memory(error);
    if (bundle->folder && !leads_upwards(name) && !map_get_text(&bundle->files, name))
        TRY(map_from_folder(bundle, name, error));
    const Blob *found = map_get_text(&bundle->files, name);
    *blob = found ? *found : *blob;
    return FR_OK;
}

fr_status bundle_find(Bundle *bundle, const char *name, Blob *blob, fr_error *error) {
    TRY(bundle_peek(bundle, name, blob, error));
    fr_status status = blob_refuse_pointer(*blob, name, error);
    *blob = status == FR_OK ? *blob : (Blob){0};
    return status;
}

/* Hidden files are left out: macOS puts a "._NAME" beside each file that it archives. */
static bool is_listed(const char *name, const char *suffix) {
    const char *slash = strrchr(name, '/');
    return *(slash ? slash + 1 : name) != '.' && name_ends_with(name, suffix);
}

typedef struct Listing {
    Pool *pool;
    const char *prefix, *suffix;
    NameList *names;
} Listing;

static bool list_entry(void *context, const char *entry) {
    const Listing *listing = context;
    if (!is_listed(entry, listing->suffix))
        return true;
    Text path = {0};
    text_printf(&path, "%s%s", listing->prefix, entry);
    const char *name = path.failed ? NULL : pool_text(listing->pool, path.chars, path.length);
    text_free(&path);
    return name && VECTOR_PUSH(listing->names, name);
}

static bool list_folder(Bundle *bundle, const char *prefix, const char *suffix, NameList *names) {
    Text path = {0};
    text_printf(&path, "%s/%s", bundle->folder, prefix);
    bool room = !path.failed && folder_visit(path.chars, list_entry, &(Listing){&bundle->pool, prefix, suffix, names});
    text_free(&path);
    return room;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void names_sort(NameList *names) {
    if (names->count)
        qsort((void *)names->at, (size_t)names->count, sizeof *names->at, compare_names);
}

fr_status bundle_list(Bundle *bundle, const char *prefix, const char *suffix, NameList *names, fr_error *error) {
    bool room = !bundle->folder || list_folder(bundle, prefix, suffix, names);
    for (int i = 0; room && !bundle->folder && i < bundle->names.count; i++) {
        const char *name = bundle->names.at[i];
        if (strncmp(name, prefix, strlen(prefix)) == 0 && is_listed(name, suffix))
            room = VECTOR_PUSH(names, name);
    }
    names_sort(names);
    return room ? FR_OK : fail_memory(error);
}

NamedPart name_part(const char *name, const char *suffix) {
    static const char pattern[] = "-00000-of-00000";
    size_t length = strlen(pattern) + strlen(suffix);
    if (strlen(name) < length || !name_ends_with(name, suffix))
        return (NamedPart){0};
    const char *end = name + strlen(name) - length;
    for (size_t i = 0; pattern[i]; i++)
        if (pattern[i] == '0' ? end[i] < '0' || end[i] > '9' : end[i] != pattern[i])
            return (NamedPart){0};
    return (NamedPart){(int)strtol(end + 1, NULL, 10), (int)strtol(end + strlen("-00000-of-"), NULL, 10)};
}
