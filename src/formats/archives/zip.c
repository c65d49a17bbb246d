#include "formats/archives/zip.h"

#include "base/arithmetic.h"
#include "formats/archives/limits.h"

#include <string.h>

bool zip_recognises(Blob file) {
    return blob_starts_with(file, "PK\3\4");
}

#ifdef FERRULE_HAS_MINIZIP
#include <minizip/unzip.h>

enum { LARGEST_STEP = 1 << 30, FLAG_ENCRYPTED = 1, METHOD_STORED = 0 };

/* The blob as the stream that minizip reads. */
typedef struct Cursor {
    Blob file;
    size_t at;
} Cursor;

static void *cursor_open(void *cursor, const void *path, int mode) {
    (void)path, (void)mode;
    return cursor;
}

static uLong cursor_read(void *unused, void *stream, void *to, uLong size) {
    (void)unused;
    Cursor *cursor = stream;
    size = size < cursor->file.size - cursor->at ? size : cursor->file.size - cursor->at;
    memcpy(to, blob_bytes(cursor->file) + cursor->at, size);
    cursor->at += size;
    return size;
}

static ZPOS64_T cursor_tell(void *unused, void *stream) {
    (void)unused;
    return ((const Cursor *)stream)->at;
}

static long cursor_seek(void *unused, void *stream, ZPOS64_T offset, int origin) {
    (void)unused;
    Cursor *cursor = stream;
    size_t from = origin == ZLIB_FILEFUNC_SEEK_END   ? cursor->file.size
                  : origin == ZLIB_FILEFUNC_SEEK_CUR ? cursor->at
                                                     : 0;
    if (offset > cursor->file.size - from)
        return -1;
    cursor->at = from + (size_t)offset;
    return 0;
}

static int cursor_succeed(void *unused, void *stream) {
    (void)unused, (void)stream;
    return 0;
}

static fr_status fail_damaged(fr_error *error) {
    return fail(error, FR_INVALID_MODEL, "the zip archive is damaged or truncated");
}

/* Closing an entry that was read to its end checks its checksum. */
static fr_status read_contents(unzFile zip, const Buffer *contents, fr_error *error) {
    if (unzOpenCurrentFile(zip) != UNZ_OK)
        return fail_damaged(error);
    size_t filled = 0;
    for (int got = 1; got > 0 && filled<contents->size; filled += got> 0 ? (size_t)got : 0)
        got = unzReadCurrentFile(zip, contents->host + filled,
                                 (unsigned)min_i64((int64_t)(contents->size - filled), LARGEST_STEP));
    return unzCloseCurrentFile(zip) == UNZ_OK && filled == contents->size ? FR_OK : fail_damaged(error);
}

static fr_status check_entry(const unz_file_info64 *entry, const char *name, Blob file, fr_error *error) {
    if (entry->flag & FLAG_ENCRYPTED)
        return fail(error, FR_UNSUPPORTED, "the zip archive has a password: unpack it first");
    if (entry->compression_method != METHOD_STORED && entry->compression_method != Z_DEFLATED)
        return fail(error, FR_UNSUPPORTED, "'%s' is compressed by method %lu, which is not Deflate: unpack it first",
                    name, entry->compression_method);
    return entry->uncompressed_size / DEFLATE_BEST_RATIO > file.size ? fail_damaged(error) : FR_OK;
}

static fr_status read_entry(unzFile zip, Blob file, char *name, int64_t *budget, Bundle *bundle, fr_error *error) {
    unz_file_info64 entry;
    if (unzGetCurrentFileInfo64(zip, &entry, name, LIMIT_ENTRY_NAME, NULL, 0, NULL, 0) != UNZ_OK)
        return fail_damaged(error);
    for (char *at = name; (at = strchr(at, '\\'));) /* as some of Windows' archivers write it */
        *at = '/';
    if (name_ends_with(name, "/"))
        return FR_OK;
    /* Said before its weights are unpacked in vain. */
    if (!bundle->names.count && name_ends_with(name, "/data.pkl"))
        return fail(error, FR_INVALID_MODEL, "this zip archive is a PyTorch checkpoint: export it to ONNX first");
    Buffer *contents;
    TRY(check_entry(&entry, name, file, error));
    TRY(unpacking_spend(budget, entry.uncompressed_size, error));
    TRY(buffer_allocate((size_t)entry.uncompressed_size, &contents, error));
    fr_status status = read_contents(zip, contents, error);
    if (status == FR_OK)
        status = bundle_add(bundle, name, blob_of(contents), error);
    buffer_release(contents);
    return status;
}

static fr_status read_entries(unzFile zip, Blob file, char *name, int64_t *budget, Bundle *bundle, fr_error *error) {
    unz_global_info64 info;
    if (!zip || unzGetGlobalInfo64(zip, &info) != UNZ_OK)
        return fail_damaged(error);
    if (info.number_entry > LIMIT_ARCHIVE_ENTRIES)
        return fail_entry_count(error);
    for (ZPOS64_T i = 0; i < info.number_entry; i++) {
        if ((i ? unzGoToNextFile(zip) : unzGoToFirstFile(zip)) != UNZ_OK)
            return fail_damaged(error);
        TRY(read_entry(zip, file, name, budget, bundle, error));
    }
    return FR_OK;
}

fr_status zip_read(Blob file, int64_t *budget, Bundle *bundle, fr_error *error) {
    zlib_filefunc64_def stream = {.zopen64_file = cursor_open,
                                  .zread_file = cursor_read,
                                  .ztell64_file = cursor_tell,
                                  .zseek64_file = cursor_seek,
                                  .zclose_file = cursor_succeed,
                                  .zerror_file = cursor_succeed,
                                  .opaque = &(Cursor){.file = file}};
    char *name = NEW_ARRAY(char, LIMIT_ENTRY_NAME);
    if (!name)
        return fail_memory(error);
    unzFile zip = unzOpen2_64("", &stream);
    fr_status status = read_entries(zip, file, name, budget, bundle, error);
    if (zip)
        unzClose(zip);
    memory_free(name);
    return status;
}
#else
fr_status zip_read(Blob file, int64_t *budget, Bundle *bundle, fr_error *error) {
    (void)file, (void)budget, (void)bundle;
    return fail(error, FR_UNSUPPORTED,
                "this build was made without minizip, and reads no zip archive: unpack it first");
}
#endif
