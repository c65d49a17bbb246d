#include "npz.h"

#include "npy.h"
#include "system.h"

#include <errno.h>
#include <minizip/unzip.h>
#include <minizip/zip.h>
#include <stdlib.h>
#include <string.h>

#define SUFFIX ".npy"
#define FINDER_FOLDER "__MACOSX/" /* which macOS adds to what it zips */

enum { CHUNK = 1 << 26, STORED = 0, NAME_IS_UTF8 = 1 << 11, MAX_NAME = UINT16_MAX };

static fr_status refuse_archive(fr_error *error) {
    return fail(error, FR_INVALID_INPUT, "the archive is damaged or cut short");
}

/* Grows with the bytes that really come, since the size that an entry states may be false. */
static fr_status read_contents(unzFile archive, Bytes *bytes, fr_error *error) {
    if (unzOpenCurrentFile(archive) != UNZ_OK)
        return refuse_archive(error);
    int got;
    do {
        size_t chunk = bytes->size < CHUNK ? bytes->size + 4096 : CHUNK;
        bytes->at = reallocate(bytes->at, bytes->size + chunk + 1, 1);
        got = unzReadCurrentFile(archive, bytes->at + bytes->size, (unsigned)chunk);
        bytes->size += got > 0 ? (size_t)got : 0;
    } while (got > 0);
    bytes->at[bytes->size] = '\0';
    return unzCloseCurrentFile(archive) == UNZ_OK && got == 0 ? FR_OK : refuse_archive(error);
}

static fr_status read_entry(unzFile archive, char *name, Arrays *arrays, fr_error *error) {
    if (unzGetCurrentFileInfo64(archive, NULL, name, MAX_NAME + 1, NULL, 0, NULL, 0) != UNZ_OK)
        return refuse_archive(error);
    if (strncmp(name, FINDER_FOLDER, strlen(FINDER_FOLDER)) == 0)
        return FR_OK;
    char *suffix = strrchr(name, '.');
    if (suffix && strcmp(suffix, SUFFIX) == 0)
        *suffix = '\0';
    Bytes bytes = {0};
    Array array = {0};
    fr_status status = read_contents(archive, &bytes, error);
    if (status == FR_OK && npy_decode(&bytes, &array, error) != FR_OK)
        array = (Array){.refusal = format_text("%s", error->message)};
    free(bytes.at);
    if (status != FR_OK)
        return fail(error, status, "array '%s': %s", name, error->message);
    array.name = format_text("%s", name);
    arrays_take(arrays, array);
    return FR_OK;
}

static fr_status read_entries(unzFile archive, char *name, Arrays *arrays, fr_error *error) {
    unz_global_info64 info;
    if (unzGetGlobalInfo64(archive, &info) != UNZ_OK)
        return refuse_archive(error);
    for (ZPOS64_T i = 0; i < info.number_entry; i++) {
        if ((i ? unzGoToNextFile(archive) : unzGoToFirstFile(archive)) != UNZ_OK)
            return refuse_archive(error);
        TRY(read_entry(archive, name, arrays, error));
    }
    return FR_OK;
}

typedef enum Ending { ENDS_OTHERWISE, ENDS_CUT, IS_EMPTY } Ending;

/* minizip refuses an archive of no entries, which is its closing record alone, and takes a closing record that is cut
 * short to end in zeros. */
static Ending ending_of(const char *path) {
    static const char record[22] = "PK\5\6";
    char tail[sizeof record];
    FILE *file = fopen(path, "rb");
    if (!file)
        return ENDS_OTHERWISE;
    bool has_tail = fseek(file, -(long)sizeof tail, SEEK_END) == 0 && fread(tail, sizeof tail, 1, file) == 1;
    bool is_all = ftell(file) == sizeof tail;
    (void)fclose(file);
    size_t start = 0, last = sizeof tail - strlen(record);
    while (has_tail && start <= last && memcmp(tail + start, record, strlen(record)) != 0)
        start++;
    if (!has_tail || (start > 0 && start <= last))
        return ENDS_CUT;
    return is_all && memcmp(tail, record, sizeof tail) == 0 ? IS_EMPTY : ENDS_OTHERWISE;
}

fr_status npz_read(const char *path, Arrays *arrays, fr_error *error) {
    if (is_special_file(path))
        return fail(error, FR_INVALID_INPUT, "an npz cannot be read from a pipe: save it as a file");
    Ending ending = ending_of(path);
    unzFile archive = ending == ENDS_OTHERWISE ? unzOpen64(path) : NULL;
    if (!archive)
        return ending == IS_EMPTY ? FR_OK : refuse_archive(error);
    char *name = allocate(MAX_NAME + 1, 1);
    fr_status status = read_entries(archive, name, arrays, error);
    free(name);
    unzClose(archive);
    return status;
}

static bool write_to_entry(void *archive, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at += CHUNK)
        if (zipWriteInFileInZip(archive, (const char *)bytes + at, size - at < CHUNK ? (unsigned)(size - at) : CHUNK))
            return false;
    return true;
}

static fr_status write_entry(zipFile archive, const Array *array, fr_error *error) {
    if (strlen(array->name) + strlen(SUFFIX) > MAX_NAME)
        return fail(error, FR_LIMIT_EXCEEDED, "an output's name is too long for a zip file");
    const zip_fileinfo info = {.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
    char *name = format_text("%s" SUFFIX, array->name);
    int opened = zipOpenNewFileInZip4_64(archive, name, &info, NULL, 0, NULL, 0, NULL, STORED, 0, false, -MAX_WBITS,
                                         DEF_MEM_LEVEL, Z_DEFAULT_STRATEGY, NULL, 0, 0, NAME_IS_UTF8, true);
    free(name);
    if (opened != ZIP_OK)
        return fail(error, FR_FILE_ERROR, "%s", strerror(errno));
    TRY(npy_encode(array->tensor, write_to_entry, archive, error));
    return zipCloseFileInZip(archive) == ZIP_OK ? FR_OK : fail(error, FR_FILE_ERROR, "%s", strerror(errno));
}

fr_status npz_write(const char *path, const Arrays *arrays, fr_error *error) {
    zipFile archive = zipOpen64(path, APPEND_STATUS_CREATE);
    if (!archive)
        return fail(error, FR_FILE_ERROR, "%s", strerror(errno));
    fr_status status = FR_OK;
    for (int i = 0; i < arrays->count && status == FR_OK; i++)
        status = write_entry(archive, &arrays->at[i], error);
    if (zipClose(archive, NULL) != ZIP_OK && status == FR_OK)
        return fail(error, FR_FILE_ERROR, "%s", strerror(errno));
    return status;
}
