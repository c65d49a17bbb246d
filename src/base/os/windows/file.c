#include "base/os/file.h"

#include "base/os/native.h"
#include "base/os/windows/win32.h"

#include <errno.h>
#include <wchar.h>

static DWORD attributes_of(const char *path) {
    WidePath room;
    const wchar_t *wide = widen_path(path, &room);
    return wide ? GetFileAttributesW(wide) : INVALID_FILE_ATTRIBUTES;
}

bool file_is_folder(const char *path) {
    DWORD attributes = attributes_of(path);
    return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

bool folder_has(const char *folder, const char *name) {
    char path[LONGEST_PATH];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < LONGEST_PATH &&
           attributes_of(path) != INVALID_FILE_ATTRIBUTES;
}

bool folder_visit(const char *folder, bool (*visit)(void *context, const char *name), void *context) {
    char name[LONGEST_PATH];
    WidePath room;
    const wchar_t *pattern =
        snprintf(name, sizeof name, "%s/*", folder) < LONGEST_PATH ? widen_path(name, &room) : NULL;
    WIN32_FIND_DATAW found;
    HANDLE listing = pattern ? FindFirstFileW(pattern, &found) : INVALID_HANDLE_VALUE;
    if (listing == INVALID_HANDLE_VALUE)
        return true;
    bool goes_on = true;
    do {
        if (wcscmp(found.cFileName, L".") != 0 && wcscmp(found.cFileName, L"..") != 0 &&
            WideCharToMultiByte(CP_UTF8, 0, found.cFileName, -1, name, sizeof name, NULL, NULL))
            goes_on = visit(context, name);
    } while (goes_on && FindNextFileW(listing, &found));
    FindClose(listing);
    return goes_on;
}

FILE *native_create(const char *path) {
    WidePath room;
    const wchar_t *wide = widen_path(path, &room);
    if (!wide)
        return NULL;
    HANDLE file = CreateFileW(wide, GENERIC_WRITE | WRITE_DAC | READ_CONTROL, 0, NULL, CREATE_NEW, 0, NULL);
    if (!succeeded(file != INVALID_HANDLE_VALUE))
        return NULL;
    FILE *stream = stream_of_handle(file, "wb");
    if (!stream)
        DeleteFileW(wide);
    return stream;
}

FILE *native_create_unnamed(const char *path) {
    (void)path;
    return NULL;
}

bool native_give_name(FILE *unnamed, const char *path) {
    (void)unnamed, (void)path;
    errno = ENOSYS;
    return false;
}

bool native_may_stay_open(FILE *newest) {
    (void)newest;
    return false;
}

/* A move replaces no folder, even an empty one. */
bool native_rename(const char *from, const char *to) {
    WidePath rooms[2];
    const wchar_t *source = widen_path(from, &rooms[0]), *target = source ? widen_path(to, &rooms[1]) : NULL;
    if (!target || (file_is_folder(from) && file_is_folder(to) && !succeeded(RemoveDirectoryW(target))))
        return false;
    return succeeded(MoveFileExW(source, target, file_is_folder(from) ? 0 : MOVEFILE_REPLACE_EXISTING));
}

void native_remove(const char *path) {
    WidePath room;
    const wchar_t *wide = widen_path(path, &room);
    if (wide && !DeleteFileW(wide))
        RemoveDirectoryW(wide);
}

/* A new folder is as private as the one above it. */
bool native_make_folder(const char *path, bool is_private) {
    (void)is_private;
    WidePath room;
    const wchar_t *wide = widen_path(path, &room);
    return wide && succeeded(CreateDirectoryW(wide, NULL));
}
