#include "base/os/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

fr_status fail_system(fr_error *error, const char *verb, const char *path) {
    fr_status status = errno == ENOMEM ? FR_OUT_OF_MEMORY : FR_FILE_ERROR;
    return fail(error, status, "cannot %s '%s': %s", verb, path, strerror(errno));
}

static fr_status map_descriptor(int descriptor, const char *path, MappedFile *file, fr_error *error) {
    struct stat facts;
    if (fstat(descriptor, &facts))
        return fail_system(error, "read", path);
    if (!S_ISREG(facts.st_mode))
        return fail(error, FR_FILE_ERROR, "cannot read '%s': it is not a regular file", path);
    if ((uint64_t)facts.st_size > PTRDIFF_MAX)
        return fail(error, FR_LIMIT_EXCEEDED, "cannot read '%s': it is larger than the address space", path);
    const void *bytes = facts.st_size ? mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (bytes == MAP_FAILED)
        return fail_system(error, "map", path);
    *file = (MappedFile){bytes, (size_t)facts.st_size};
    return FR_OK;
}

fr_status file_map(const char *path, MappedFile *file, fr_error *error) {
    *file = (MappedFile){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* opening a FIFO must not wait */
    if (descriptor < 0)
        return fail_system(error, "open", path);
    fr_status status = map_descriptor(descriptor, path, file, error);
    close(descriptor);
    return status;
}

void file_unmap(MappedFile *file) {
    if (file->size)
        munmap((void *)file->bytes, file->size);
    *file = (MappedFile){0};
}

bool file_is_folder(const char *path) {
    struct stat facts;
    return !stat(path, &facts) && S_ISDIR(facts.st_mode);
}

bool folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && access(path, F_OK) == 0;
}

bool folder_visit(const char *folder, bool (*visit)(void *context, const char *name), void *context) {
    DIR *listing = opendir(folder);
    bool goes_on = true;
    for (const struct dirent *entry; listing && goes_on && (entry = readdir(listing));)
        goes_on = !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") || visit(context, entry->d_name);
    if (listing)
        closedir(listing);
    return goes_on;
}
