#include "gpu/pieces.h"

#include "base/arithmetic.h"
#include "base/os/processor.h"

enum { BATCH_BYTES = 16 << 20, BYTES_WORTH_THREADS = 1 << 20 };

/* While the pool writes one batch, one of its threads uploads the batch before. */
typedef struct Relay {
    const Pieces *pieces;
    Stream *stream;
    Buffer *to;
    char *writing, *written;
    int64_t first, written_count;
    fr_error *error;
} Relay;

static void write_or_upload(const void *context, int64_t task, int thread) {
    (void)thread;
    const Relay *relay = context;
    const size_t bytes = relay->pieces->bytes;
    if (task > 0)
        relay->pieces->write(relay->pieces->context, relay->first + task - 1,
                             relay->writing + (size_t)(task - 1) * bytes);
    else if (relay->written_count)
        (void)relay->stream->device->backend->upload(
            relay->stream, relay->to, relay->pieces->offset + (size_t)(relay->first - relay->written_count) * bytes,
            relay->written, (size_t)relay->written_count * bytes, relay->error);
}

static fr_status run_relay(Relay *relay, Threads *threads, int64_t batch) {
    for (int64_t count = 1; count && relay->error->status == FR_OK; relay->first += count) {
        count = min_i64(batch, relay->pieces->count - relay->first);
        threads_run(threads, count + 1, write_or_upload, relay);
        char *spare = relay->written;
        relay->written = relay->writing;
        relay->written_count = count;
        relay->writing = spare;
    }
    TRY(relay->error->status);
    return relay->stream->device->backend->finish(relay->stream, relay->error);
}

static fr_status make_ready(Uploader *u, size_t bytes, fr_error *error) {
    int count = u->device->options.threads ? u->device->options.threads : threads_available();
    TRY(u->stream ? FR_OK : u->device->backend->open_stream(u->device, NULL, &u->stream, error));
    if (bytes > u->room_bytes) {
        memory_free_aligned(u->room);
        u->room_bytes = (u->room = memory_aligned(bytes)) ? bytes : 0;
    }
    if (!u->threads && bytes >= BYTES_WORTH_THREADS)
        u->threads = threads_new(count);
    return u->room ? FR_OK : fail_memory(error);
}

fr_status upload_pieces(Uploader *uploader, const Pieces *pieces, Buffer *to, fr_error *error) {
    int64_t batch = clamp_i64(BATCH_BYTES / (int64_t)pieces->bytes, 1, pieces->count);
    size_t bytes = (size_t)batch * pieces->bytes;
    error_clear(error);
    TRY(make_ready(uploader, batch < pieces->count ? 2 * bytes : bytes, error));
    Relay relay = {pieces, uploader->stream, to, uploader->room, uploader->room + bytes, .error = error};
    uint64_t mode = float_mode_enter(false);
    fr_status status = run_relay(&relay, uploader->threads, batch);
    float_mode_restore(mode);
    return status;
}

void uploader_close(Uploader *uploader) {
    threads_free(uploader->threads);
    memory_free_aligned(uploader->room);
    if (uploader->stream)
        uploader->device->backend->close_stream(uploader->stream);
}
