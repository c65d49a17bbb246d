#include "formats/model_files.h"

#include "base/os/file.h"

#include <string.h>

enum { LONGEST_NAME = 4096 };

void model_files_free(ModelFiles *files) {
    mapped_files_free(&files->mapped);
    bundle_free(&files->archive);
    VECTOR_FREE(&files->read);
}

/* The name in the archive: "" for the archive itself. */
static const char *entry_name(const ModelFiles *files, const char *path) {
    path += strlen(files->archive_path);
    return path + strspn(path, "/");
}

fr_status model_files_peek(ModelFiles *files, const char *path, Buffer **buffer, fr_error *error) {
    if (!files->archive_path)
        return buffer_map_file(path, buffer, error);
    Blob entry;
    *buffer = NULL;
    TRY(bundle_peek(&files->archive, entry_name(files, path), &entry, error));
    if (!entry.buffer)
        return fail(error, FR_INVALID_MODEL, "cannot open '%s': the archive has no such file", path);
    return blob_buffer(entry, buffer, error);
}

fr_status model_files_note(ModelFiles *files, const char *folder, const char *name, fr_error *error) {
    if (files->archive_path)
        return FR_OK;
    const char *path = path_join(files->pool, folder, name, strlen(name));
    return path && VECTOR_PUSH(&files->read, path) ? FR_OK : fail_memory(error);
}

fr_status model_files_open(ModelFiles *files, const char *path, Buffer **buffer, fr_error *error) {
    TRY(files->archive_path ? model_files_peek(files, path, buffer, error)
                            : mapped_files_open(&files->mapped, path, buffer, error));
    fr_status status = blob_refuse_pointer(blob_of(*buffer), path, error);
    if (status == FR_OK)
        status = model_files_note(files, "", path, error);
    if (status != FR_OK) {
        buffer_release(*buffer);
        *buffer = NULL;
    }
    return status;
}

bool model_files_have(const ModelFiles *files, const char *folder, const char *name) {
    if (!files->archive_path)
        return folder_has(folder, name);
    char entry[LONGEST_NAME];
    folder = entry_name(files, folder);
    return snprintf(entry, sizeof entry, "%s%s%s", folder, *folder ? "/" : "", name) < LONGEST_NAME &&
           map_get_text(&files->archive.files, entry);
}

bool model_files_is_folder(const ModelFiles *files, const char *path) {
    return files->archive_path ? !map_get_text(&files->archive.files, entry_name(files, path)) : file_is_folder(path);
}

typedef struct Listing {
    const char *folder;
    Pool *pool;
    NameList *paths;
    Map seen;
} Listing;

/* Of a name that goes on into a folder, that folder. */
static bool list_first_step(void *context, const char *name) {
    Listing *listing = context;
    size_t length = strcspn(name, "/");
    if (*name == '.' || map_get(&listing->seen, name, length))
        return true;
    const char *path = path_join(listing->pool, listing->folder, name, length);
    return path && map_put(&listing->seen, name, length, path) && VECTOR_PUSH(listing->paths, path);
}

static bool list_archive(const ModelFiles *files, Listing *listing) {
    const char *folder = entry_name(files, listing->folder);
    size_t length = strlen(folder);
    bool room = true;
    for (int i = 0; room && i < files->archive.names.count; i++) {
        const char *name = files->archive.names.at[i];
        if (length == 0 || (strncmp(name, folder, length) == 0 && name[length] == '/'))
            room = !*name || list_first_step(listing, name + length + (length > 0));
    }
    return room;
}

fr_status model_files_list(const ModelFiles *files, const char *folder, Pool *pool, NameList *paths, fr_error *error) {
    Listing listing = {.folder = folder, .pool = pool, .paths = paths};
    bool room = files->archive_path ? list_archive(files, &listing) : folder_visit(folder, list_first_step, &listing);
    map_free(&listing.seen);
    return room ? FR_OK : fail_memory(error);
}
