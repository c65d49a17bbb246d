#include "base/os/library.h"

#include "base/os/file.h"
#include "base/os/native.h"
#include "base/os/windows/win32.h"

#include <string.h>
#include <wchar.h>

static bool is_absolute(const char *path) {
    return path[0] && (path[1] == ':' || (strchr(PATH_SEPARATORS, path[0]) && path[1] == path[0]));
}

/* A bare name is sought beside the program and in the system's folder, and never in the current one. What a library
 * needs in turn is also sought beside it. */
Library *library_open(const char *file, Label *why) {
    WidePath room;
    bool has_path = is_absolute(file);
    const wchar_t *wide = has_path ? widen_path(file, &room) : widen_text(file, &room) ? room.chars : NULL;
    DWORD places = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (has_path ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0);
    HMODULE library = wide ? LoadLibraryExW(wide, NULL, places) : NULL;
    DWORD cause = GetLastError();
    if (!library)
        *why = cause == ERROR_MOD_NOT_FOUND ? label_printf("%s, or a library that it needs, was not found", file)
                                            : label_printf("%s did not load: Windows error %lu", file, cause);
    return (Library *)library;
}

/* The system matches a pattern only in a path's last part, so this takes a part at a time. */
Library *library_open_matching(const char *root, const char *pattern) {
    Label ignored;
    if (!is_absolute(root))
        return NULL;
    if (!*pattern)
        return library_open(root, &ignored);
    int length = (int)strcspn(pattern, "/");
    const char *rest = pattern + length + (pattern[length] == '/');
    Text path = {0};
    text_printf(&path, "%s/%.*s", root, length, pattern);
    Library *library = NULL;
    WidePath room;
    WIN32_FIND_DATAW found;
    const wchar_t *wide = path.failed || !memchr(pattern, '*', (size_t)length) ? NULL : widen_path(path.chars, &room);
    HANDLE listing = wide ? FindFirstFileW(wide, &found) : INVALID_HANDLE_VALUE;
    if (!wide && !path.failed)
        library = library_open_matching(path.chars, rest);
    for (bool more = listing != INVALID_HANDLE_VALUE; more && !library; more = FindNextFileW(listing, &found)) {
        text_free(&path);
        text_printf(&path, "%s/", root);
        text_add_wide(&path, found.cFileName);
        library = path.failed || found.cFileName[0] == '.' ? NULL : library_open_matching(path.chars, rest);
    }
    if (listing != INVALID_HANDLE_VALUE)
        FindClose(listing);
    text_free(&path);
    return library;
}

void *native_symbol(Library *library, const char *name) {
    return (void *)GetProcAddress((HMODULE)library, name);
}

bool library_folder(const void *address, Text *folder) {
    HMODULE holder;
    WidePath path;
    DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    DWORD length =
        GetModuleHandleExW(flags, address, &holder) ? GetModuleFileNameW(holder, path.chars, LONGEST_PATH) : 0;
    if (length == 0 || length == LONGEST_PATH)
        return false;
    *wcsrchr(path.chars, '\\') = '\0';
    text_add_wide(folder, path.chars);
    return !folder->failed;
}

bool library_variable(const char *name, Text *value) {
    WidePath key, found;
    DWORD length = widen_text(name, &key) ? GetEnvironmentVariableW(key.chars, found.chars, LONGEST_PATH) : 0;
    if (length == 0 || length >= LONGEST_PATH)
        return false;
    text_add_wide(value, found.chars);
    return !value->failed;
}
