#include "base/os/windows/win32.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <wchar.h>

bool succeeded(bool outcome) {
    static const struct {
        DWORD code;
        int number;
    } causes[] = {{ERROR_FILE_NOT_FOUND, ENOENT},      {ERROR_PATH_NOT_FOUND, ENOENT},
                  {ERROR_INVALID_DRIVE, ENOENT},       {ERROR_BAD_NETPATH, ENOENT},
                  {ERROR_ACCESS_DENIED, EACCES},       {ERROR_SHARING_VIOLATION, EBUSY},
                  {ERROR_USER_MAPPED_FILE, EBUSY},     {ERROR_FILE_EXISTS, EEXIST},
                  {ERROR_ALREADY_EXISTS, EEXIST},      {ERROR_DIR_NOT_EMPTY, ENOTEMPTY},
                  {ERROR_DISK_FULL, ENOSPC},           {ERROR_NOT_ENOUGH_MEMORY, ENOMEM},
                  {ERROR_OUTOFMEMORY, ENOMEM},         {ERROR_INVALID_NAME, EINVAL},
                  {ERROR_WRITE_PROTECT, EROFS},        {ERROR_NO_UNICODE_TRANSLATION, EILSEQ},
                  {ERROR_TOO_MANY_OPEN_FILES, EMFILE}, {ERROR_INSUFFICIENT_BUFFER, ENAMETOOLONG}};
    if (outcome)
        return true;
    DWORD code = GetLastError();
    errno = EIO;
    for (int i = 0; i < COUNT_OF(causes); i++)
        errno = causes[i].code == code ? causes[i].number : errno;
    return false;
}

bool widen_text(const char *text, WidePath *wide) {
    return succeeded(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide->chars, LONGEST_PATH));
}

const wchar_t *widen_path(const char *path, WidePath *wide) {
    static const wchar_t local[] = L"\\\\?\\", shared[] = L"\\\\?\\UNC";
    enum { LEAD = COUNT_OF(shared) };
    WidePath given;
    if (!widen_text(path, &given))
        return NULL;
    for (wchar_t *slash = given.chars; (slash = wcschr(slash, '/'));)
        *slash = '\\';
    wchar_t *full = wide->chars + LEAD;
    DWORD length = GetFullPathNameW(given.chars, LONGEST_PATH - LEAD, full, NULL);
    if (length == 0 || length >= LONGEST_PATH - LEAD) {
        errno = length ? ENAMETOOLONG : ENOENT;
        return NULL;
    }
    if (full[0] != '\\')
        return wmemcpy(full - wcslen(local), local, wcslen(local));
    bool has_form = full[2] == '?' || full[2] == '.';
    return has_form ? full : wmemcpy(full + 1 - wcslen(shared), shared, wcslen(shared));
}

void text_add_wide(Text *text, const wchar_t *wide) {
    char narrow[3 * LONGEST_PATH];
    if (WideCharToMultiByte(CP_UTF8, 0, wide, -1, narrow, sizeof narrow, NULL, NULL))
        text_add(text, narrow);
    else
        text->failed = true;
}

HANDLE open_existing(const char *path, DWORD access, DWORD flags) {
    WidePath room;
    const wchar_t *wide = widen_path(path, &room);
    if (!wide)
        return NULL;
    HANDLE file = CreateFileW(wide, access, SHARE_ALL, NULL, OPEN_EXISTING, flags | FILE_FLAG_BACKUP_SEMANTICS, NULL);
    return succeeded(file != INVALID_HANDLE_VALUE) ? file : NULL;
}

FILE *stream_of_handle(HANDLE file, const char *mode) {
    int descriptor = _open_osfhandle((intptr_t)file, _O_NOINHERIT);
    FILE *stream = descriptor < 0 ? NULL : _fdopen(descriptor, mode);
    if (descriptor < 0)
        CloseHandle(file);
    else if (!stream)
        _close(descriptor);
    return stream;
}
