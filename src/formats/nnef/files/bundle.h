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

typedef VECTOR(const char *) NameList;

/* A zeroed Bundle is empty. Set `folder` and `opening`, or fill it with tar_read. */
typedef struct Bundle {
    const char *folder;
    MappedFiles *opening; /* for the folder's files */
    Map files;           /* to Blobs */
    NameList names;      /* of those, in the order that they came */
    VECTOR(Buffer *) buffers;
    Pool pool;
} Bundle;

void bundle_free(Bundle *bundle);

/* Retains the blob's buffer. A later file replaces an earlier one of its name. */
fr_status bundle_add(Bundle *bundle, const char *name, Blob blob, fr_error *error);

/* A missing file is no failure. A name never leads out of the folder: one with a ".." in its path is missing. */
fr_status bundle_find(Bundle *bundle, const char *name, Blob *blob, fr_error *error);

/* Adds the names of the files that start and end so, sorted. In a folder it looks at one level only. */
fr_status bundle_list(Bundle *bundle, const char *prefix, const char *suffix, NameList *names, fr_error *error);

bool name_ends_with(const char *name, const char *suffix);
