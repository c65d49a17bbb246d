#include "formats/archives/gzip.h"

#include "base/arithmetic.h"
#include "formats/archives/limits.h"

#include <string.h>

enum { ZLIB_LARGEST_STEP = 1 << 30 };

static void *zlib_allocate(void *unused, unsigned count, unsigned size) {
    (void)unused;
    return memory_zeroed(count, size);
}

static void zlib_free(void *unused, void *memory) {
    (void)unused;
    memory_free(memory);
}

z_stream zlib_stream(void) {
    return (z_stream){.zalloc = zlib_allocate, .zfree = zlib_free};
}

bool gzip_recognises(Blob file) {
    return blob_starts_with(file, "\x1f\x8b");
}

fr_status gzip_begin(GzipReader *reader, Blob file, fr_error *error) {
    *reader = (GzipReader){.rest = file, .zlib = zlib_stream()};
    return inflateInit2(&reader->zlib, GZIP_WINDOW_BITS) == Z_OK ? FR_OK : fail_memory(error);
}

void gzip_end(GzipReader *reader) {
    inflateEnd(&reader->zlib);
}

fr_status gzip_read(GzipReader *reader, void *to, size_t size, size_t *filled, fr_error *error) {
    z_stream *zlib = &reader->zlib;
    for (*filled = 0; *filled < size && (!reader->ended || gzip_recognises(reader->rest));) {
        if (reader->ended)
            inflateReset(zlib);
        zlib->next_in = (Bytef *)blob_bytes(reader->rest);
        zlib->next_out = (Bytef *)to + *filled;
        uInt offered = zlib->avail_in = (uInt)min_i64((int64_t)reader->rest.size, ZLIB_LARGEST_STEP);
        uInt room = zlib->avail_out = (uInt)min_i64((int64_t)(size - *filled), ZLIB_LARGEST_STEP);
        int result = inflate(zlib, Z_NO_FLUSH);
        blob_skip(&reader->rest, offered - zlib->avail_in);
        *filled += room - zlib->avail_out;
        reader->ended = result == Z_STREAM_END;
        if (result == Z_MEM_ERROR)
            return fail_memory(error);
        if (result == Z_BUF_ERROR)
            return fail_truncated(error);
        if (result != Z_OK && !reader->ended)
            return fail(error, FR_INVALID_MODEL, "the archive is damaged: %s", zlib->msg ? zlib->msg : "gzip");
    }
    return FR_OK;
}

/* Fills the buffer, and counts what does not fit. */
static fr_status read_and_measure(Blob file, int64_t budget, const Buffer *buffer, size_t *size, fr_error *error) {
    GzipReader reader;
    unsigned char surplus[1 << 14];
    TRY(gzip_begin(&reader, file, error));
    fr_status status = gzip_read(&reader, buffer->host, buffer->size, size, error);
    for (size_t more = 1; status == FR_OK && more && (int64_t)*size <= budget; *size += more)
        status = gzip_read(&reader, surplus, sizeof surplus, &more, error);
    gzip_end(&reader);
    return status;
}

/* A file ends with its size, but only that of its last member, and modulo 4 GiB. */
static size_t likely_size(Blob file) {
    uint32_t size = 0;
    if (file.size >= sizeof size)
        memcpy(&size, blob_bytes(file) + file.size - sizeof size, sizeof size);
    return size / DEFLATE_BEST_RATIO <= file.size ? size : 0;
}

fr_status gzip_unpack(Blob file, int64_t *budget, Buffer **contents, fr_error *error) {
    size_t size = (size_t)min_i64((int64_t)likely_size(file), *budget);
    int64_t allowed = *budget;
    TRY(buffer_allocate(size, contents, error));
    fr_status status = read_and_measure(file, allowed, *contents, &size, error);
    if (status == FR_OK)
        status = unpacking_spend(budget, size, error);
    if (status == FR_OK && size != (*contents)->size) {
        buffer_release(*contents);
        TRY(buffer_allocate(size, contents, error));
        status = read_and_measure(file, allowed, *contents, &size, error);
    }
    if (status != FR_OK) {
        buffer_release(*contents);
        *contents = NULL;
    }
    return status;
}
