/* The files that a model is read from.
 *
 * Large ones stay mapped, so that loading reads no weights and the system may drop any page. Another process can then
 * change them under the model. Whatever reads a model's constants therefore ends with mapped_files_check, and trusts
 * its result only if that passes; a plan keeps no pointer into them. */
#pragma once

#include "base/memory.h"
#include "tensor/tensor.h"

/* A zeroed one is empty and ready. */
typedef struct MappedFiles {
    VECTOR(Buffer *) mapped;
    size_t copied_bytes; /* of the small files, which are read whole */
} MappedFiles;

fr_status buffer_map_file(const char *path, Buffer **buffer, fr_error *error); /* for a look at its first bytes */

/* A file's contents, read-only, for the caller to release. */
fr_status mapped_files_open(MappedFiles *files, const char *path, Buffer **buffer, fr_error *error);
bool mapped_files_add(MappedFiles *files, Buffer *buffer); /* the file under it, if any. False if out of memory */
void mapped_files_free(MappedFiles *files);

/* FR_FILE_ERROR if one has been written to or cut short since it was opened. Otherwise it returns `status`, that of the
 * work which read them, and leaves `error` alone. Either way it drops their pages from the process's memory. */
fr_status mapped_files_check(const MappedFiles *files, fr_status status, fr_error *error);

bool buffer_is_mapped(const Buffer *buffer); /* takes NULL */

/* Drops the pages under a large tensor in a mapped file, and does nothing to any other. Reading it again is safe. */
void tensor_drop_pages(const Tensor *tensor);

/* memcpy out of a host buffer. From a mapped file it drops the pages as it goes. */
void buffer_read(void *to, const Buffer *buffer, size_t offset, size_t size);

/* The same bytes in a read-only buffer of their own, which takes memory only where it is read. NULL if the system has
 * no place for one. */
Buffer *buffer_copy_to_disk(const Buffer *buffer, size_t offset, size_t size);
