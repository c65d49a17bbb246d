#include "base/os/file.h"

#include "base/os/native.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DESCRIPTORS "/proc/self/fd"

enum { ALL_ACCESS = S_IRWXU | S_IRWXG | S_IRWXO, FILE_ACCESS = ALL_ACCESS & ~(S_IXUSR | S_IXGRP | S_IXOTH) };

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

FILE *native_create(const char *path) {
    return fopen(path, "wbxe");
}

FILE *native_create_unnamed(const char *path) {
#ifdef __linux__
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%.*s.", (int)path_folder_length(path), path) >= PATH_MAX ||
        access(DESCRIPTORS, X_OK))
        return NULL;
    int descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, FILE_ACCESS);
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    if (!stream && descriptor >= 0)
        close(descriptor);
    return stream;
#else
    (void)path;
    return NULL;
#endif
}

bool native_give_name(FILE *unnamed, const char *path) {
    Label source = label_printf(DESCRIPTORS "/%d", fileno(unnamed));
    return linkat(AT_FDCWD, source.chars, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

/* Descriptors are given out lowest first, so the newest tells how many the process has in use. */
bool native_may_stay_open(FILE *newest) {
    return fileno(newest) < sysconf(_SC_OPEN_MAX) / 2;
}

bool native_rename(const char *from, const char *to) {
    return rename(from, to) == 0;
}

void native_remove(const char *path) {
    (void)remove(path);
}

bool native_make_folder(const char *path, bool is_private) {
    return mkdir(path, is_private ? S_IRWXU : ALL_ACCESS) == 0;
}

void native_inherit_access(FILE *stream, const char *replaced) {
    struct stat facts;
    if (stat(replaced, &facts) == 0)
        (void)fchmod(fileno(stream), facts.st_mode & ALL_ACCESS);
}
