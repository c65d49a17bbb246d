#include "formats/nnef/files/archive.h"

#include "base/arithmetic.h"
#include "base/os/file.h"
#include "base/text.h"
#include "formats/archives/gzip.h"
#include "formats/archives/tar.h"

#include <string.h>

struct Archive {
    PendingFile file; /* one of these two is in use */
    PendingFolder folder;
    GzipWriter *gzip; /* if the file is compressed */
};

fr_status archive_begin(const char *path, Archive **result, fr_error *error) {
    Archive *archive = *result = NEW(Archive);
    if (!archive)
        return fail_memory(error);
    if (name_ends_with(path, ".nnef") || name_ends_with(path, ".nnef/"))
        return folder_begin(path, &archive->folder, error);
    bool compresses = name_ends_with(path, ".tgz") || name_ends_with(path, ".tar.gz");
    if (!compresses && !name_ends_with(path, ".tar"))
        return fail(error, FR_INVALID_ARGUMENT, "%s: the name must end in .nnef.tgz, .nnef.tar or, for a folder, .nnef",
                    path);
    TRY(compresses ? gzip_writer_new(&archive->gzip, error) : FR_OK);
    return file_begin(path, &archive->file, error);
}

/* A failed write shows in the stream. */
static void put(Archive *archive, Piece piece) {
    if (archive->gzip)
        gzip_write(archive->gzip, piece.bytes, piece.size, archive->file.stream);
    else if (piece.size)
        fwrite(piece.bytes, 1, piece.size, archive->file.stream);
}

/* Octal with a terminator where that fits, and otherwise base 256. */
static void write_number(char *field, int size, uint64_t number) {
    bool fits = number >> 3 * (size - 1) == 0;
    for (int i = size - 1 - fits; i >= 0; i--, number >>= fits ? 3 : 8)
        field[i] = (char)(fits ? '0' + (number & 7) : i == 0 ? 0x80 : number & 0xFF);
}

static fr_status add_to_tar(Archive *archive, const char *name, Piece header, Piece contents, bool is_text,
                            fr_error *error) {
    static const char zeros[TAR_BLOCK];
    size_t size = header.size + contents.size;
    TarHeader entry = {.mode = "0000644",
                       .owner = "0000000",
                       .group = "0000000",
                       .time = "00000000000",
                       .kind = '0',
                       .magic = {'u', 's', 't', 'a', 'r', '\0', '0', '0'}};
    memcpy(entry.name, name, (size_t)min_i64((int64_t)strlen(name), ARCHIVE_LONGEST_NAME));
    write_number(entry.size, sizeof entry.size, size);
    write_number(entry.checksum, sizeof entry.checksum, (uint64_t)tar_checksum(&entry));
    if (archive->gzip)
        gzip_expect(archive->gzip, is_text, archive->file.stream);
    Piece pieces[] = {{&entry, sizeof entry}, header, contents, {zeros, (TAR_BLOCK - size % TAR_BLOCK) % TAR_BLOCK}};
    for (int i = 0; i < COUNT_OF(pieces); i++)
        put(archive, pieces[i]);
    return ferror(archive->file.stream) ? fail_system(error, "write", archive->file.path) : FR_OK;
}

static fr_status add_to_folder(Archive *archive, const char *name, Piece header, Piece contents, fr_error *error) {
    FILE *stream;
    TRY(folder_add(&archive->folder, name, &stream, error));
    bool written = (!header.size || fwrite(header.bytes, header.size, 1, stream)) &&
                   (!contents.size || fwrite(contents.bytes, contents.size, 1, stream));
    return written ? FR_OK : fail_system(error, "write", archive->folder.path);
}

fr_status archive_add(Archive *archive, const char *name, Piece header, Piece contents, bool is_text, fr_error *error) {
    return archive->folder.path ? add_to_folder(archive, name, header, contents, error)
                                : add_to_tar(archive, name, header, contents, is_text, error);
}

fr_status archive_finish(Archive *archive, fr_status status, fr_error *error) {
    static const char end_of_archive[2 * TAR_BLOCK];
    if (!archive)
        return status;
    if (archive->folder.path) {
        status = folder_finish(&archive->folder, status, error);
    } else if (status == FR_OK) {
        put(archive, (Piece){end_of_archive, sizeof end_of_archive});
        if (archive->gzip)
            gzip_finish(archive->gzip, archive->file.stream);
        status = file_commit(&archive->file, error);
    }
    file_abandon(&archive->file);
    gzip_writer_free(archive->gzip);
    memory_free(archive);
    return status;
}
