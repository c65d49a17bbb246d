#include "base/os/private_folder.h"

#include "base/os/native.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define HOME_CACHES "Library/Caches"
#else
#define HOME_CACHES ".cache"
#endif

bool user_cache_folder(Text *path) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (caches && caches[0] == '/')
        text_printf(path, "%s/", caches);
    else if (home && home[0] == '/')
        text_printf(path, "%s/" HOME_CACHES "/", home);
    else
        return false;
    return true;
}

static bool is_private(const struct stat *facts) {
    return (facts->st_uid == geteuid() || facts->st_uid == 0) && !(facts->st_mode & (S_IWGRP | S_IWOTH));
}

bool native_is_private_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && is_private(&facts);
}

FILE *native_open_private(const char *path, bool mark_used, int64_t *size) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (descriptor < 0)
        return NULL;
    struct stat facts;
    FILE *file =
        !fstat(descriptor, &facts) && S_ISREG(facts.st_mode) && is_private(&facts) ? fdopen(descriptor, "rb") : NULL;
    if (!file) {
        close(descriptor);
        return NULL;
    }
    if (mark_used)
        (void)futimens(descriptor, NULL);
    *size = facts.st_size;
    return file;
}

bool native_measure_file(const char *path, int64_t *size, int64_t *used) {
    struct stat facts;
    if (lstat(path, &facts) || !S_ISREG(facts.st_mode))
        return false;
    *size = facts.st_size;
    *used = facts.st_mtime;
    return true;
}

void native_make_private(FILE *stream) {
    (void)fchmod(fileno(stream), S_IRUSR | S_IWUSR);
}
