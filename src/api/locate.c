#include "api/locate.h"

#include "base/os/file.h"
#include "base/text.h"

#ifdef FERRULE_HAS_ARCHIVES
#include "formats/archives/gzip.h"
#include "formats/archives/limits.h"
#include "formats/archives/tar.h"
#include "formats/archives/zip.h"
#endif

#include <string.h>

enum {
    MOST_STEPS = 8,       /* each of which opens an archive or searches a folder */
    MOST_FOLDERS = 256,   /* that a search lists, so that it soon ends in a home folder or a data set, */
    MOST_LOOKS = 1 << 14, /* and the files and folders that it looks at */
    MOST_NAMED = 8        /* in a message */
};

static const Format *format_of(const LoadRequest *request) {
    for (const Format *const *format = request->formats; *format; format++)
        if ((*format)->recognises(request))
            return *format;
    return NULL;
}

#ifdef FERRULE_HAS_ARCHIVES
static bool is_packed(Buffer *bytes) {
    Blob file = blob_of(bytes);
    return gzip_recognises(file) || zip_recognises(file) || tar_recognises(file);
}

/* A compressed file keeps its path, and so the files beside it. An archive becomes the folder that is read. */
static fr_status unpack(LoadRequest *request, fr_error *error) {
    ModelFiles *files = request->files;
    Blob file = blob_of(request->bytes);
    Buffer *contents = NULL;
    bool is_tar;
    files->budget = files->has_budget ? files->budget : unpacking_budget(file.size);
    files->has_budget = true;
    TRY(tar_is_inside(file, &is_tar, error));
    if (!is_tar && gzip_recognises(file)) {
        TRY(gzip_unpack(file, &files->budget, &contents, error));
    } else {
        bundle_free(&files->archive);
        TRY((is_tar ? tar_read : zip_read)(file, &files->budget, &files->archive, error));
        request->path = files->archive_path = request->path ? request->path : "the archive";
    }
    buffer_release(request->bytes);
    request->bytes = contents;
    return FR_OK;
}
#else
#define is_packed(bytes) false
#define unpack(request, error) FR_OK
#endif

/* How much an entry looks like the model. Most formats have a weak signature, so the name counts too. */
typedef enum Likeness { UNLIKE, IS_ARCHIVE, HAS_CONTENTS, HAS_NAME } Likeness;

typedef struct Search {
    const LoadRequest *request;
    NameList best;
    Likeness likeness; /* of those */
    int folders, looks;
    Pool pool;
} Search;

/* With or without an archive's suffix after it. */
static bool has_suffix(const char *path, const char *const *suffixes) {
    for (const char *dot = path + path_folder_length(path); (dot = strchr(dot, '.')); dot++)
        for (const char *const *suffix = suffixes; *suffix; suffix++)
            if (starts_ignoring_case(dot, *suffix) && strchr(".", dot[strlen(*suffix)]))
                return true;
    return false;
}

static Likeness likeness_of(const LoadRequest *file) {
    static const char *const models[] = {".onnx", ".pb", ".tflite", ".nnef", ".gguf", NULL};
    static const char *const archives[] = {".zip", ".tar", ".tgz", ".gz", NULL};
    bool is_archive = is_packed(file->bytes) && has_suffix(file->path, archives);
    const char *last = strrchr(file->path, '.');
    bool is_pointer = blob_is_pointer(blob_of(file->bytes)) && last && has_suffix(last, models);
    const char *name = file->path + path_folder_length(file->path);
    if (name_part(file->path, ".gguf").number > 1 || starts_ignoring_case(name, "mmproj"))
        return UNLIKE; /* these go with another file */
    if (is_pointer || is_archive || format_of(file))
        return has_suffix(file->path, models) ? HAS_NAME : is_archive ? IS_ARCHIVE : HAS_CONTENTS;
    return UNLIKE;
}

static fr_status consider(Search *search, const char *path, Likeness likeness, fr_error *error) {
    if (likeness == UNLIKE || likeness < search->likeness)
        return FR_OK;
    search->best.count = likeness > search->likeness ? 0 : search->best.count;
    search->likeness = likeness;
    return VECTOR_PUSH(&search->best, path) ? FR_OK : fail_memory(error);
}

/* A file that cannot be read is no model. */
static fr_status consider_file(Search *search, const char *path, fr_error *error) {
    LoadRequest file = *search->request;
    fr_error unread;
    file.path = path;
    file.is_searching = true;
    if (model_files_peek(file.files, path, &file.bytes, &unread) != FR_OK)
        return unread.status == FR_OUT_OF_MEMORY ? fail_memory(error) : FR_OK;
    Likeness likeness = likeness_of(&file);
    buffer_release(file.bytes);
    return consider(search, path, likeness, error);
}

/* Looks at the files in these folders, and replaces the folders by those in them. */
static fr_status descend(Search *search, NameList *folders, fr_error *error) {
    const ModelFiles *files = search->request->files;
    NameList entries = {0};
    fr_status status = FR_OK;
    for (int i = 0; status == FR_OK && i < folders->count && search->folders++ < MOST_FOLDERS; i++)
        status = model_files_list(files, folders->at[i], &search->pool, &entries, error);
    names_sort(&entries);
    folders->count = 0;
    for (int i = 0; status == FR_OK && i < entries.count && search->looks++ < MOST_LOOKS; i++) {
        if (!model_files_is_folder(files, entries.at[i]))
            status = consider_file(search, entries.at[i], error);
        else if (!VECTOR_PUSH(folders, entries.at[i]))
            status = fail_memory(error);
    }
    VECTOR_FREE(&entries);
    return status;
}

/* Level by level, to the first that has a model by name. */
static fr_status search_levels(Search *search, fr_error *error) {
    NameList folders = {0};
    LoadRequest folder = *search->request;
    fr_status status = VECTOR_PUSH(&folders, folder.path) ? FR_OK : fail_memory(error);
    while (status == FR_OK && folders.count && search->likeness != HAS_NAME) {
        status = descend(search, &folders, error);
        bool has_file = search->likeness == HAS_NAME;
        for (int i = 0; status == FR_OK && !has_file && i < folders.count; i++) {
            folder.path = folders.at[i];
            status = consider(search, folder.path, format_of(&folder) ? HAS_NAME : UNLIKE, error);
        }
    }
    VECTOR_FREE(&folders);
    return status;
}

static bool was_cut_short(const Search *search) {
    return search->folders > MOST_FOLDERS || search->looks > MOST_LOOKS;
}

static fr_status refuse_choice(const Search *search, fr_error *error) {
    const LoadRequest *request = search->request;
    bool is_archive = request->files->archive_path;
    if (was_cut_short(search))
        return fail(error, FR_LIMIT_EXCEEDED, "it holds too many files to look for the model among them");
    if (search->best.count == 0)
        return fail(error, FR_INVALID_MODEL,
                    "this %s holds no model that this build reads (export a PyTorch or Keras checkpoint to ONNX first)",
                    is_archive ? "tar or zip archive" : "folder");
    Text names = {0};
    for (int i = 0; i < search->best.count && i < MOST_NAMED; i++) {
        const char *name = search->best.at[i] + strlen(request->path);
        text_printf(&names, "%s%s", i ? ", " : "", name + (*name == '/'));
    }
    error_format(error, FR_INVALID_MODEL, "it holds %d models, so %sname one: %s%s", search->best.count,
                 is_archive ? "unpack it and " : "", text_view(&names), search->best.count > MOST_NAMED ? ", ..." : "");
    text_free(&names);
    return FR_INVALID_MODEL;
}

/* If the folder is a model itself, it stays so unless the search finds one file with a model's name. */
static fr_status enter_folder(LoadRequest *request, bool is_model, fr_error *error) {
    Search search = {.request = request};
    const char *path = NULL;
    fr_status status = search_levels(&search, error);
    bool is_clear = search.best.count == 1 && !was_cut_short(&search);
    bool stays = is_model &&
                 !(is_clear && search.likeness == HAS_NAME && !model_files_is_folder(request->files, *search.best.at));
    if (status == FR_OK && !stays && !is_clear)
        status = refuse_choice(&search, error);
    if (status == FR_OK && !stays &&
        !(path = pool_text(request->files->pool, *search.best.at, strlen(*search.best.at))))
        status = fail_memory(error);
    if (status == FR_OK && !stays && !model_files_is_folder(request->files, path))
        status = model_files_open(request->files, path, &request->bytes, error);
    request->path = status == FR_OK && !stays ? path : request->path;
    VECTOR_FREE(&search.best);
    pool_free(&search.pool);
    return status;
}

fr_status locate_model(LoadRequest *request, fr_error *error) {
    for (int step = 0; request->bytes ? is_packed(request->bytes) : !format_of(request); step++) {
        fr_status status = step == MOST_STEPS ? fail(error, FR_LIMIT_EXCEEDED, "archives are nested too deep")
                           : request->bytes   ? unpack(request, error)
                                              : enter_folder(request, false, error);
        if (status != FR_OK)
            return error_context(error, "%s", request->path ? request->path : "the bytes given");
    }
    return !request->bytes && format_of(request)->gives_way ? enter_folder(request, true, error) : FR_OK;
}
