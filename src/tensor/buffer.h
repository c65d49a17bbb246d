/* A reference-counted block of host or device memory. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

typedef struct Device Device; /* runtime/backend.h */

typedef struct Buffer {
    atomic_int references;
    Device *device;      /* NULL for plain host memory; otherwise the buffer holds a reference to it */
    void *handle;        /* the driver's name for it: a CUDA address, a cl_mem, an MTLBuffer */
    unsigned char *host; /* where the host can address it, or NULL */
    size_t size;
    void (*destroy)(struct Buffer *buffer); /* frees the memory and this struct, which a maker may extend */
} Buffer;

fr_status buffer_allocate(size_t size, Buffer **buffer, fr_error *error);         /* host, aligned, not zeroed */
fr_status buffer_allocate_briefly(size_t size, Buffer **buffer, fr_error *error); /* as a run's results are */

/* Host memory that someone else owns. `release` may be NULL, and is not called if this fails. */
fr_status buffer_borrow(void *bytes, size_t size, void (*release)(void *context), void *context, Buffer **buffer,
                        fr_error *error);

/* Some of a host buffer, which it retains. */
fr_status buffer_part(Buffer *whole, size_t offset, size_t size, Buffer **part, fr_error *error);
Buffer *buffer_whole(const Buffer *buffer); /* what it is a part of, or else itself */

/* Frees the memory of a buffer from buffer_allocate ahead of its last release, and does nothing to any other. The
 * caller answers for every reference: none may read it again. */
void buffer_discard(Buffer *buffer);

Buffer *buffer_retain(Buffer *buffer); /* both take NULL */
void buffer_release(Buffer *buffer);
