#include "tensor/mapped_files.h"

#include "base/os/disk_copy.h"
#include "base/os/file.h"

#include <string.h>

/* So much of a model is copied, which costs little and frees it of its files. */
#define COPIED_BYTES ((size_t)16 << 20)
#define READ_STEP ((size_t)4 << 20)
enum { BYTES_WORTH_DROPPING = 64 << 10 };

typedef struct FileBuffer {
    Buffer buffer;
    MappedFile file;
    char path[]; /* for messages */
} FileBuffer;

static void destroy_file_buffer(Buffer *buffer) {
    file_unmap(&((FileBuffer *)buffer)->file);
    memory_free(buffer);
}

static FileBuffer *file_under(const Buffer *buffer) {
    Buffer *whole = buffer ? buffer_whole(buffer) : NULL;
    return whole && whole->destroy == destroy_file_buffer ? (FileBuffer *)whole : NULL;
}

bool buffer_is_mapped(const Buffer *buffer) {
    return file_under(buffer) != NULL;
}

static void drop_pages(const Buffer *buffer, const unsigned char *start, size_t size) {
    const FileBuffer *own = file_under(buffer);
    if (own && size >= BYTES_WORTH_DROPPING)
        file_drop_pages(&own->file, (size_t)(start - own->file.bytes), size);
}

void tensor_drop_pages(const Tensor *tensor) {
    int64_t first, end;
    if (buffer_is_mapped(tensor->buffer) && tensor_span(tensor, &first, &end))
        drop_pages(tensor->buffer, (const unsigned char *)tensor->data + first, (size_t)(end - first));
}

void buffer_read(void *to, const Buffer *buffer, size_t offset, size_t size) {
    for (size_t done = 0; done < size; done += READ_STEP) {
        size_t step = size - done < READ_STEP ? size - done : READ_STEP;
        memcpy((char *)to + done, buffer->host + offset + done, step);
        drop_pages(buffer, buffer->host + offset + done, step);
    }
}

#if HAS_DISK_COPIES
static void release_disk_copy(void *copy) {
    disk_copy_free(copy);
}

Buffer *buffer_copy_to_disk(const Buffer *buffer, size_t offset, size_t size) {
    DiskCopy *copy = disk_copy_begin(size);
    bool is_written = copy;
    for (size_t done = 0; is_written && done < size; done += READ_STEP) {
        size_t step = size - done < READ_STEP ? size - done : READ_STEP;
        is_written = disk_copy_append(copy, buffer->host + offset + done, step);
        drop_pages(buffer, buffer->host + offset + done, step);
    }
    const void *bytes = is_written ? disk_copy_map(copy) : NULL;
    Buffer *result = NULL;
    fr_error ignored;
    if (copy && (!bytes || buffer_borrow((void *)bytes, size, release_disk_copy, copy, &result, &ignored)))
        disk_copy_free(copy);
    return result;
}
#else
Buffer *buffer_copy_to_disk(const Buffer *buffer, size_t offset, size_t size) {
    (void)buffer, (void)offset, (void)size;
    return NULL;
}
#endif

static fr_status check_unchanged(const FileBuffer *own, fr_error *error) {
    if (file_has_changed(&own->file))
        return fail(error, FR_FILE_ERROR, "'%s' has changed since the model was loaded: load it again", own->path);
    return FR_OK;
}

static fr_status keep_or_copy(MappedFiles *files, FileBuffer *own, Buffer **buffer, fr_error *error) {
    size_t size = own->file.size;
    bool is_small = size <= COPIED_BYTES - files->copied_bytes;
    if (size && !is_small && file_may_stay_mapped(&own->file)) {
        if (!mapped_files_add(files, &own->buffer))
            return fail_memory(error);
        *buffer = buffer_retain(&own->buffer);
        return FR_OK;
    }
    Buffer *copy;
    TRY(buffer_allocate(size, &copy, error));
    buffer_read(copy->host, &own->buffer, 0, size);
    if (check_unchanged(own, error)) {
        buffer_release(copy);
        return error->status;
    }
    files->copied_bytes += is_small ? size : 0;
    *buffer = copy;
    return FR_OK;
}

fr_status buffer_map_file(const char *path, Buffer **buffer, fr_error *error) {
    size_t path_size = strlen(path) + 1;
    FileBuffer *own = memory_zeroed(1, sizeof *own + path_size);
    *buffer = NULL;
    if (!own)
        return fail_memory(error);
    memcpy(own->path, path, path_size);
    if (file_map(path, &own->file, error)) {
        memory_free(own);
        return error->status;
    }
    own->buffer = (Buffer){.references = 1,
                           .host = (unsigned char *)own->file.bytes,
                           .size = own->file.size,
                           .destroy = destroy_file_buffer};
    *buffer = &own->buffer;
    return FR_OK;
}

fr_status mapped_files_open(MappedFiles *files, const char *path, Buffer **buffer, fr_error *error) {
    Buffer *mapped;
    *buffer = NULL;
    TRY(buffer_map_file(path, &mapped, error));
    fr_status status = keep_or_copy(files, file_under(mapped), buffer, error);
    buffer_release(mapped);
    return status;
}

bool mapped_files_add(MappedFiles *files, Buffer *buffer) {
    FileBuffer *own = file_under(buffer);
    for (int i = 0; own && i < files->mapped.count; i++)
        if (files->mapped.at[i] == &own->buffer)
            return true;
    return !own || (VECTOR_PUSH(&files->mapped, &own->buffer) && buffer_retain(&own->buffer));
}

void mapped_files_free(MappedFiles *files) {
    for (int i = 0; i < files->mapped.count; i++)
        buffer_release(files->mapped.at[i]);
    VECTOR_FREE(&files->mapped);
}

fr_status mapped_files_check(const MappedFiles *files, fr_status status, fr_error *error) {
    for (int i = 0; i < files->mapped.count; i++) {
        const FileBuffer *own = file_under(files->mapped.at[i]);
        file_drop_pages(&own->file, 0, own->file.size);
        if (check_unchanged(own, error))
            status = error->status;
    }
    return status;
}
