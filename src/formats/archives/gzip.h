/* Files that are compressed with gzip. */
#pragma once

#include "formats/bundle.h"

#include <zlib.h>

enum { GZIP_WINDOW_BITS = 15 + 16 };

typedef struct GzipReader {
    Blob rest;
    bool ended; /* at the end of a member, whose checksum was right */
    z_stream zlib;
} GzipReader;

bool gzip_recognises(Blob file);
fr_status gzip_begin(GzipReader *reader, Blob file, fr_error *error);
void gzip_end(GzipReader *reader);

/* Fills `to` as far as the data goes, through any number of members. */
fr_status gzip_read(GzipReader *reader, void *to, size_t size, size_t *filled, fr_error *error);

/* The whole contents, whose size comes off `*budget`. */
fr_status gzip_unpack(Blob file, int64_t *budget, Buffer **contents, fr_error *error);

z_stream zlib_stream(void); /* one that allocates as the rest of the library does */
