/* Weights that the host packs, on all of its threads, on their way to a GPU. */
#pragma once

#include "base/os/threads.h"
#include "runtime/backend.h"

typedef struct Pieces {
    int64_t count;
    size_t bytes; /* of each */
    void (*write)(const void *context, int64_t number, void *to);
    const void *context;
    size_t offset; /* of the first, in the buffer */
} Pieces;

/* Set `device` and zero the rest, which is made on first use and serves all of a model's matrices. */
typedef struct Uploader {
    Device *device;
    Stream *stream;
    Threads *threads;
    char *room;
    size_t room_bytes;
} Uploader;

/* A batch at a time. Complete on return. */
fr_status upload_pieces(Uploader *uploader, const Pieces *pieces, Buffer *to, fr_error *error);
void uploader_close(Uploader *uploader);
