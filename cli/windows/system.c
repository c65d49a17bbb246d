#include "../system.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#include <windows.h>

static UINT earlier_code_page;

/* The console outlives the command. */
static void restore_console(void) {
    fflush(NULL);
    SetConsoleOutputCP(earlier_code_page);
}

void system_begin(void) {
    if ((earlier_code_page = GetConsoleOutputCP()) && SetConsoleOutputCP(CP_UTF8))
        atexit(restore_console);
}

double now_ms(void) {
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    return (double)now.QuadPart * 1e3 / (double)rate.QuadPart;
}

typedef enum FileKind { ABSENT, REGULAR, SPECIAL } FileKind;

static FileKind examine(const char *path, BY_HANDLE_FILE_INFORMATION *facts) {
    char full[MAX_PATH];
    DWORD length = GetFullPathNameA(path, sizeof full, full, NULL);
    if (length && length < sizeof full && strncmp(full, "\\\\.\\", 4) == 0) /* opening a pipe would use it up */
        return SPECIAL;
    HANDLE file = CreateFileA(path, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL, OPEN_EXISTING,
                              FILE_FLAG_BACKUP_SEMANTICS, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return ABSENT;
    bool is_regular = GetFileInformationByHandle(file, facts) && !(facts->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY);
    CloseHandle(file);
    return is_regular ? REGULAR : SPECIAL;
}

bool is_same_file(const char *path, const char *other) {
    BY_HANDLE_FILE_INFORMATION a, b;
    return examine(path, &a) == REGULAR && examine(other, &b) == REGULAR &&
           a.dwVolumeSerialNumber == b.dwVolumeSerialNumber && a.nFileIndexHigh == b.nFileIndexHigh &&
           a.nFileIndexLow == b.nFileIndexLow;
}

bool is_special_file(const char *path) {
    BY_HANDLE_FILE_INFORMATION facts;
    return examine(path, &facts) == SPECIAL;
}

/* ReplaceFile keeps the old file's access list, but needs an old file. */
static bool take_place(const char *temporary, const char *path) {
    return ReplaceFileA(path, temporary, NULL, 0, NULL, NULL) ||
           MoveFileExA(temporary, path, MOVEFILE_REPLACE_EXISTING);
}

fr_status write_whole_file(const char *path, FileWriter write, const void *context, fr_error *error) {
    char *temporary = is_special_file(path) ? NULL : format_text("%s.%lu.part", path, GetCurrentProcessId());
    fr_status status = write(temporary ? temporary : path, context, error);
    if (temporary && status == FR_OK && !take_place(temporary, path))
        status = fail(error, FR_FILE_ERROR, "it cannot be replaced (Windows error %lu)", GetLastError());
    if (temporary && status != FR_OK)
        DeleteFileA(temporary);
    free(temporary);
    return status == FR_OK ? FR_OK : fail(error, status, "cannot write %s: %s", path, error->message);
}

bool decode_text(const unsigned char *from, size_t size, bool is_utf16, Bytes *to) {
    if (size > INT_MAX / 2 || (is_utf16 && size % 2))
        return false;
    if (!is_utf16) {
        memcpy(to->at, from, to->size = size);
        return !size || MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, (const char *)from, (int)size, NULL, 0);
    }
    int count = (int)size / 2 - 1, high = from[0] == 0xFF;
    wchar_t *units = allocate((size_t)count, sizeof *units);
    for (int i = 0; i < count; i++)
        units[i] = (wchar_t)(from[2 * i + 2 + high] << 8 | from[2 * i + 3 - high]);
    to->size = (size_t)WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, units, count, (char *)to->at, 2 * (int)size,
                                           NULL, NULL);
    free(units);
    return to->size || !count;
}

/* Beside the command or in the system's folder, and never in the current one. */
void *open_library(const char *name) {
    return LoadLibraryExA(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

void *find_function(void *library, const char *name) {
    return (void *)GetProcAddress(library, name);
}

struct Ticker {
    void (*tick)(void *context);
    void *context;
    HANDLE timer;
};

static void CALLBACK on_timer(void *started, BOOLEAN is_timer) {
    (void)is_timer;
    const Ticker *ticker = started;
    ticker->tick(ticker->context);
}

Ticker *ticker_start(void (*tick)(void *context), void *context) {
    HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
    DWORD mode;
    if (!GetConsoleMode(console, &mode) || !SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING))
        return NULL;
    Ticker *ticker = allocate(1, sizeof *ticker);
    *ticker = (Ticker){tick, context, NULL};
    if (CreateTimerQueueTimer(&ticker->timer, NULL, on_timer, ticker, 1000, 1000, WT_EXECUTEINTIMERTHREAD))
        return ticker;
    free(ticker);
    return NULL;
}

void ticker_stop(Ticker *ticker) {
    if (ticker)
        (void)DeleteTimerQueueTimer(NULL, ticker->timer, INVALID_HANDLE_VALUE);
    free(ticker);
}
