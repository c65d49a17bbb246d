/* Mapped files. The system lets nobody cut one short, so all that can happen to it is to be written to. */
#include "base/os/file.h"
#include "base/os/windows/win32.h"

static fr_status map_handle(HANDLE handle, const char *path, MappedFile *file, fr_error *error) {
    BY_HANDLE_FILE_INFORMATION facts;
    bool is_on_disk = GetFileType(handle) == FILE_TYPE_DISK;
    if (is_on_disk && !succeeded(GetFileInformationByHandle(handle, &facts)))
        return fail_system(error, "read", path);
    if (!is_on_disk || facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY)
        return fail(error, FR_FILE_ERROR, "cannot read '%s': it is not a regular file", path);
    int64_t size = joined(facts.nFileSizeHigh, facts.nFileSizeLow);
    if ((uint64_t)size > PTRDIFF_MAX)
        return fail(error, FR_LIMIT_EXCEEDED, "cannot read '%s': it is larger than the address space", path);
    const void *bytes = "";
    if (size) {
        HANDLE mapping = CreateFileMappingW(handle, NULL, PAGE_READONLY, 0, 0, NULL);
        bool is_mapped = succeeded(mapping && (bytes = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, (size_t)size)));
        if (mapping)
            CloseHandle(mapping);
        if (!is_mapped)
            return fail_system(error, "map", path);
    }
    *file = (MappedFile){bytes, (size_t)size, .handle = handle,
                         .modified = joined(facts.ftLastWriteTime.dwHighDateTime, facts.ftLastWriteTime.dwLowDateTime)};
    return FR_OK;
}

fr_status file_map(const char *path, MappedFile *file, fr_error *error) {
    *file = (MappedFile){0};
    HANDLE handle = open_existing(path, GENERIC_READ, 0);
    if (!handle)
        return fail_system(error, "open", path);
    fr_status status = map_handle(handle, path, file, error);
    if (status != FR_OK)
        CloseHandle(handle);
    return status;
}

void file_unmap(MappedFile *file) {
    if (file->size)
        UnmapViewOfFile(file->bytes);
    if (file->handle)
        CloseHandle(file->handle);
    *file = (MappedFile){0};
}

bool file_has_changed(const MappedFile *file) {
    BY_HANDLE_FILE_INFORMATION facts;
    return !GetFileInformationByHandle(file->handle, &facts) ||
           (uint64_t)joined(facts.nFileSizeHigh, facts.nFileSizeLow) != file->size ||
           joined(facts.ftLastWriteTime.dwHighDateTime, facts.ftLastWriteTime.dwLowDateTime) != file->modified;
}

bool file_may_stay_mapped(const MappedFile *file) {
    (void)file;
    return true;
}

/* Unlocking pages that are not locked takes them out of the working set. */
void file_drop_pages(const MappedFile *file, size_t offset, size_t size) {
    (void)VirtualUnlock((void *)(file->bytes + offset), size);
}
