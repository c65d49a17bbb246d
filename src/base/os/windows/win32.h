/* windows.h, and the ways between its conventions and the library's: UTF-8, and errno. */
#pragma once

#include "base/text.h"

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#include <stdio.h>
#include <windows.h>

#define SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

enum { LONGEST_PATH = 4096 };

typedef struct WidePath {
    wchar_t chars[LONGEST_PATH];
} WidePath;

/* Absolute, and in the form that MAX_PATH does not bind. NULL, with errno, if it is not UTF-8 or is too long. */
const wchar_t *widen_path(const char *path, WidePath *wide);
bool widen_text(const char *text, WidePath *wide);
void text_add_wide(Text *text, const wchar_t *wide);

/* Passes on a call's outcome, and after a failure sets errno by GetLastError. */
bool succeeded(bool outcome);

/* A file or a folder, without keeping others from it. NULL, with errno, on failure. */
HANDLE open_existing(const char *path, DWORD access, DWORD flags);
FILE *stream_of_handle(HANDLE file, const char *mode); /* takes the handle, on failure too */

static inline int64_t joined(DWORD high, DWORD low) {
    return (int64_t)((uint64_t)high << 32 | low);
}
