/* The files of a model, by name: those of a folder, mapped when they are asked for, or the entries of an archive. */
#pragma once

#include "base/map.h"
#include "tensor/mapped_files.h"

/* Part of a host buffer. It holds no reference. */
typedef struct Blob {
    Buffer *buffer; /* NULL for a file that does not exist */
    size_t offset, size;
} Blob;

static inline const unsigned char *blob_bytes(Blob blob) {
    return blob.buffer->host + blob.offset;
}

static inline Blob blob_of(Buffer *buffer) {
    return (Blob){buffer, 0, buffer->size};
}

static inline void blob_skip(Blob *blob, size_t size) {
    blob->offset += size;
    blob->size -= size;
}

bool blob_starts_with(Blob blob, const char *prefix);
fr_status blob_buffer(Blob blob, Buffer **buffer, fr_error *error); /* a new reference to just these bytes */

/* What a clone without Git LFS has in place of each large file. */
bool blob_is_pointer(Blob blob);
fr_status blob_refuse_pointer(Blob blob, const char *name, fr_error *error);

typedef VECTOR(const char *) NameList;

void names_sort(NameList *names);
bool name_ends_with(const char *name, const char *suffix);

/* Of a name that ends like "-00002-of-00003" and then `suffix`; zero for any other. */
typedef struct NamedPart {
    int number, count;
} NamedPart;

NamedPart name_part(const char *name, const char *suffix);
const char *path_join(Pool *pool, const char *folder, const char *name, size_t length); /* NULL if out of memory */

/* A zeroed Bundle is empty. Set `folder` and `opening`, or fill it from an archive. */
typedef struct Bundle {
    const char *folder;
    MappedFiles *opening; /* for the folder's files */
    Map files;            /* to Blobs */
    NameList names;       /* of those, in the order that they came */
    VECTOR(Buffer *) buffers;
    Pool pool;
} Bundle;

void bundle_free(Bundle *bundle);

/* Retains the blob's buffer. A later file replaces an earlier one of its name. */
fr_status bundle_add(Bundle *bundle, const char *name, Blob blob, fr_error *error);

/* A missing file is no failure, but a Git LFS pointer in its place is. A name never leads out of the folder: one with a
 * ".." in its path is missing. */
fr_status bundle_find(Bundle *bundle, const char *name, Blob *blob, fr_error *error);
fr_status bundle_peek(Bundle *bundle, const char *name, Blob *blob, fr_error *error); /* takes a pointer too */

/* Adds the names of the files that start and end so, sorted. In a folder it looks at one level only. */
fr_status bundle_list(Bundle *bundle, const char *prefix, const char *suffix, NameList *names, fr_error *error);
