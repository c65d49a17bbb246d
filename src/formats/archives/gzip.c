#include "formats/archives/gzip.h"

#include "base/arithmetic.h"
#include "formats/archives/limits.h"

#include <string.h>

bool gzip_recognises(Blob file) {
    return blob_starts_with(file, "\x1f\x8b");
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
