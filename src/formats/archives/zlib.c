/* The parts of gzip.h that are zlib's work. */
#include "base/arithmetic.h"
#include "formats/archives/gzip.h"
#include "formats/archives/limits.h"

#ifdef FERRULE_HAS_ZLIB
#include <zlib.h>

enum { WINDOW_BITS = 15 + 16, MEMORY_LEVEL = 8, UNKNOWN_SYSTEM = 255, WRITING_STEP = 1 << 16, LARGEST_STEP = 1 << 30 };

static void *zlib_allocate(void *unused, unsigned count, unsigned size) {
    (void)unused;
    return memory_zeroed(count, size);
}

static void zlib_free(void *unused, void *memory) {
    (void)unused;
    memory_free(memory);
}

static z_stream zlib_stream(void) {
    return (z_stream){.zalloc = zlib_allocate, .zfree = zlib_free};
}

fr_status gzip_begin(GzipReader *reader, Blob file, fr_error *error) {
    *reader = (GzipReader){.rest = file, .zlib = NEW(z_stream)};
    if (reader->zlib)
        *reader->zlib = zlib_stream();
    if (reader->zlib && inflateInit2(reader->zlib, WINDOW_BITS) == Z_OK)
        return FR_OK;
    memory_free(reader->zlib);
    return fail_memory(error);
}

void gzip_end(GzipReader *reader) {
    inflateEnd(reader->zlib);
    memory_free(reader->zlib);
}

fr_status gzip_read(GzipReader *reader, void *to, size_t size, size_t *filled, fr_error *error) {
    z_stream *zlib = reader->zlib;
    for (*filled = 0; *filled < size && (!reader->ended || gzip_recognises(reader->rest));) {
        if (reader->ended)
            inflateReset(zlib);
        zlib->next_in = (Bytef *)blob_bytes(reader->rest);
        zlib->next_out = (Bytef *)to + *filled;
        uInt offered = zlib->avail_in = (uInt)min_i64((int64_t)reader->rest.size, LARGEST_STEP);
        uInt room = zlib->avail_out = (uInt)min_i64((int64_t)(size - *filled), LARGEST_STEP);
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

struct GzipWriter {
    z_stream zlib;
    gz_header header;
    unsigned char compressed[WRITING_STEP];
};

fr_status gzip_writer_new(GzipWriter **writer, fr_error *error) {
    GzipWriter *w = *writer = NEW(GzipWriter);
    if (w)
        w->zlib = zlib_stream();
    if (!w || deflateInit2(&w->zlib, Z_DEFAULT_COMPRESSION, Z_DEFLATED, WINDOW_BITS, MEMORY_LEVEL,
                           Z_DEFAULT_STRATEGY) != Z_OK) {
        memory_free(w);
        *writer = NULL;
        return fail_memory(error);
    }
    w->header.os = UNKNOWN_SYSTEM;
    deflateSetHeader(&w->zlib, &w->header);
    return FR_OK;
}

void gzip_writer_free(GzipWriter *writer) {
    if (writer)
        deflateEnd(&writer->zlib);
    memory_free(writer);
}

static void make_room(GzipWriter *w) {
    w->zlib.next_out = w->compressed;
    w->zlib.avail_out = WRITING_STEP;
}

static void write_compressed(const GzipWriter *w, FILE *stream) {
    fwrite(w->compressed, 1, WRITING_STEP - w->zlib.avail_out, stream);
}

static void compress_input(GzipWriter *w, int flush, FILE *stream) {
    do {
        make_room(w);
        deflate(&w->zlib, flush);
        write_compressed(w, stream);
    } while (w->zlib.avail_out == 0);
}

void gzip_write(GzipWriter *w, const void *bytes, size_t size, FILE *stream) {
    for (size_t done = 0; done < size && !ferror(stream); done += WRITING_STEP) {
        w->zlib.next_in = (Bytef *)bytes + done;
        w->zlib.avail_in = (uInt)min_i64((int64_t)(size - done), WRITING_STEP);
        compress_input(w, Z_NO_FLUSH, stream);
    }
}

void gzip_finish(GzipWriter *w, FILE *stream) {
    compress_input(w, Z_FINISH, stream);
}

void gzip_expect(GzipWriter *w, bool is_text, FILE *stream) {
    compress_input(w, Z_BLOCK, stream);
    make_room(w);
    deflateParams(&w->zlib, Z_DEFAULT_COMPRESSION, is_text ? Z_DEFAULT_STRATEGY : Z_RLE);
    write_compressed(w, stream);
}
#else
/* Nothing can begin, so the other functions are never reached. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define fail_without_zlib(error)                                                                                       \
    fail(error, FR_UNSUPPORTED, "this build was made without zlib, and has no gzip: use a plain file or a .tar")

fr_status gzip_begin(GzipReader *reader, Blob file, fr_error *error) {
    return fail_without_zlib(error);
}

fr_status gzip_read(GzipReader *reader, void *to, size_t size, size_t *filled, fr_error *error) {
    return fail_without_zlib(error);
}

fr_status gzip_writer_new(GzipWriter **writer, fr_error *error) {
    return fail_without_zlib(error);
}

void gzip_end(GzipReader *reader) {}
void gzip_writer_free(GzipWriter *writer) {}
void gzip_write(GzipWriter *writer, const void *bytes, size_t size, FILE *stream) {}
void gzip_finish(GzipWriter *writer, FILE *stream) {}
void gzip_expect(GzipWriter *writer, bool is_text, FILE *stream) {}
#endif
