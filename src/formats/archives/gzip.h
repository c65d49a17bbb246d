/* Files that are compressed with gzip. A build without zlib refuses to begin one. */
#pragma once

#include "formats/bundle.h"

#include <stdio.h>

typedef struct GzipReader {
    Blob rest;
    bool ended; /* at the end of a member, whose checksum was right */
    struct z_stream_s *zlib;
} GzipReader;

bool gzip_recognises(Blob file);
fr_status gzip_begin(GzipReader *reader, Blob file, fr_error *error);
void gzip_end(GzipReader *reader);

/* Fills `to` as far as the data goes, through any number of members. */
fr_status gzip_read(GzipReader *reader, void *to, size_t size, size_t *filled, fr_error *error);

/* The whole contents, whose size comes off `*budget`. */
fr_status gzip_unpack(Blob file, int64_t *budget, Buffer **contents, fr_error *error);

/* The same input gives the same bytes on every system. A failed write shows in the stream. */
typedef struct GzipWriter GzipWriter;

fr_status gzip_writer_new(GzipWriter **writer, fr_error *error);
void gzip_writer_free(GzipWriter *writer); /* takes NULL */
void gzip_write(GzipWriter *writer, const void *bytes, size_t size, FILE *stream);
void gzip_finish(GzipWriter *writer, FILE *stream);

/* Says what comes next. Weights have few repeats but runs, and a search for others is slow. */
void gzip_expect(GzipWriter *writer, bool is_text, FILE *stream);
