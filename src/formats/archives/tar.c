#include "formats/archives/tar.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "formats/archives/gzip.h"
#include "formats/archives/limits.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct TarReader {
    bool compressed;
    GzipReader source; /* of a plain archive, only its `rest` */
    int64_t budget;
    Bundle *bundle;
    /* What extended headers say of the next entry. */
    const char *name, *link;
    int64_t size;
    fr_error *error;
} TarReader;

int64_t tar_checksum(const TarHeader *header) {
    int64_t sum = 0;
    for (size_t i = 0; i < sizeof *header; i++)
        sum += i - offsetof(TarHeader, checksum) < sizeof header->checksum ? ' ' : ((const unsigned char *)header)[i];
    return sum;
}

/* Octal, or base 256 after a set top bit. -1 if it overflows. */
static int64_t read_number(const char *field, size_t size) {
    const unsigned char *at = (const unsigned char *)field, *end = at + size;
    int64_t value = 0;
    if (*at == 0x80) {
        while (++at < end)
            if (!checked_mul(value, 256, &value) || !checked_add(value, *at, &value))
                return -1;
        return value;
    }
    while (at < end && *at == ' ')
        at++;
    for (; at < end && *at >= '0' && *at <= '7'; at++)
        value = value * 8 + (*at - '0');
    return value;
}

static bool is_header(const TarHeader *header) {
    return read_number(header->checksum, sizeof header->checksum) == tar_checksum(header);
}

bool tar_recognises(Blob file) {
    return file.size >= TAR_BLOCK && is_header((const TarHeader *)blob_bytes(file));
}

fr_status tar_is_inside(Blob file, bool *is_tar, fr_error *error) {
    if ((*is_tar = tar_recognises(file)) || !gzip_recognises(file))
        return FR_OK;
    GzipReader reader;
    TarHeader header;
    size_t filled;
    TRY(gzip_begin(&reader, file, error));
    fr_status status = gzip_read(&reader, &header, sizeof header, &filled, error);
    gzip_end(&reader);
    *is_tar = status == FR_OK && filled == sizeof header && is_header(&header);
    return status;
}

static fr_status spend(TarReader *r, int64_t size) {
    return r->compressed ? unpacking_spend(&r->budget, (uint64_t)size, r->error) : FR_OK;
}

/* Reads up to a block. Fewer bytes come only at the end of the archive. */
static fr_status read_small(TarReader *r, void *to, size_t size, size_t *filled) {
    TRY(spend(r, (int64_t)size));
    if (r->compressed)
        return gzip_read(&r->source, to, size, filled, r->error);
    *filled = size < r->source.rest.size ? size : r->source.rest.size;
    memcpy(to, blob_bytes(r->source.rest), *filled);
    blob_skip(&r->source.rest, *filled);
    return FR_OK;
}

/* The caller releases the blob's buffer, after a failure too. */
static fr_status read_contents(TarReader *r, int64_t size, Blob *blob) {
    TarHeader padding;
    size_t filled = (size_t)size;
    TRY(spend(r, size));
    if ((uint64_t)(r->compressed ? size / DEFLATE_BEST_RATIO : size) > r->source.rest.size)
        return fail_truncated(r->error);
    if (r->compressed) {
        TRY(buffer_allocate((size_t)size, &blob->buffer, r->error));
        TRY(gzip_read(&r->source, blob->buffer->host, (size_t)size, &filled, r->error));
    } else {
        *blob = (Blob){buffer_retain(r->source.rest.buffer), r->source.rest.offset, 0};
        blob_skip(&r->source.rest, (size_t)size);
    }
    blob->size = (size_t)size;
    if (filled < (size_t)size)
        return fail_truncated(r->error);
    return read_small(r, &padding, (size_t)(round_up(size, TAR_BLOCK) - size), &filled);
}

/* Records of the form "LENGTH KEY=VALUE\n". */
static fr_status read_extended_header(TarReader *r, char *text) {
    for (size_t left = strlen(text), length; left; text += length, left -= length) {
        char *key;
        length = strtoul(text, &key, 10);
        if (length > left || *key != ' ' || (size_t)(++key - text) >= length)
            return fail(r->error, FR_INVALID_MODEL, "the archive has a damaged extended header");
        text[length - 1] = '\0';
        if (strncmp(key, "path=", 5) == 0)
            r->name = key + 5;
        else if (strncmp(key, "linkpath=", 9) == 0)
            r->link = key + 9;
        else if (strncmp(key, "size=", 5) == 0)
            r->size = strtoll(key + 5, NULL, 10);
        else if (strncmp(key, "GNU.sparse.", 11) == 0)
            return fail(r->error, FR_UNSUPPORTED, "the archive has a sparse entry: pack it without --sparse");
    }
    return FR_OK;
}

static fr_status describe_next(TarReader *r, char kind, Blob blob) {
    if (blob.size > LIMIT_ENTRY_NAME)
        return fail(r->error, FR_LIMIT_EXCEEDED, "an entry's name or header is longer than %d bytes", LIMIT_ENTRY_NAME);
    char *text = pool_text(&r->bundle->pool, (const char *)blob_bytes(blob), blob.size);
    if (!text)
        return fail_memory(r->error);
    if (kind == 'x')
        return read_extended_header(r, text);
    *(kind == 'L' ? &r->name : &r->link) = text;
    return FR_OK;
}

/* Folders, devices and symbolic links are passed over. */
static fr_status add_entry(TarReader *r, const TarHeader *header, Blob blob) {
    char name[sizeof header->prefix + sizeof header->name + 2], link[sizeof header->link + 1] = {0};
    bool has_prefix = memcmp(header->magic, "ustar", sizeof "ustar") == 0;
    snprintf(name, sizeof name, "%.*s/%.*s", has_prefix ? (int)sizeof header->prefix : 0, header->prefix,
             (int)sizeof header->name, header->name);
    const char *path = r->name ? r->name : name;
    const char *target = r->link ? r->link : memcpy(link, header->link, sizeof header->link);
    r->name = r->link = NULL;
    r->size = -1;
    if (header->kind == '1')
        TRY(bundle_peek(r->bundle, target, &blob, r->error));
    bool is_file = header->kind == '0' || header->kind == '\0' || header->kind == '1' || header->kind == '7';
    return is_file && blob.buffer ? bundle_add(r->bundle, path, blob, r->error) : FR_OK;
}

static fr_status read_entry(TarReader *r, const TarHeader *header) {
    bool describes_next = header->kind == 'L' || header->kind == 'K' || header->kind == 'x';
    int64_t size = r->size >= 0 && !describes_next ? r->size : read_number(header->size, sizeof header->size);
    if (!is_header(header) || size < 0 || size > LIMIT_TENSOR_BYTES)
        return fail(r->error, FR_INVALID_MODEL, "it is no tar archive, or a damaged one");
    Blob blob = {0};
    fr_status status = read_contents(r, size, &blob);
    if (status == FR_OK)
        status = describes_next ? describe_next(r, header->kind, blob) : add_entry(r, header, blob);
    buffer_release(blob.buffer);
    return status;
}

static fr_status read_entries(TarReader *r) {
    static const TarHeader empty;
    TarHeader header;
    size_t filled;
    for (int count = 0;; count++) {
        if (count > LIMIT_ARCHIVE_ENTRIES)
            return fail_entry_count(r->error);
        TRY(read_small(r, &header, sizeof header, &filled));
        if (memcmp(&header, &empty, filled) == 0)
            break;
        if (filled < sizeof header)
            return fail_truncated(r->error);
        TRY(read_entry(r, &header));
    }
    while (r->compressed && !r->source.ended) /* the checksum comes last */
        TRY(read_small(r, &header, sizeof header, &filled));
    return FR_OK;
}

fr_status tar_read(Blob file, int64_t *budget, Bundle *bundle, fr_error *error) {
    TarReader r = {.compressed = gzip_recognises(file),
                   .source.rest = file,
                   .budget = *budget,
                   .bundle = bundle,
                   .size = -1,
                   .error = error};
    if (r.compressed)
        TRY(gzip_begin(&r.source, file, error));
    fr_status status = read_entries(&r);
    if (r.compressed)
        gzip_end(&r.source);
    *budget = r.budget;
    return status;
}
