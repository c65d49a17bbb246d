#include "base/os/private_folder.h"

#include "base/memory.h"
#include "base/os/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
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

bool private_folder_open(char *folder, bool make) {
    for (char *slash = strchr(folder + 1, '/'); make && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(folder, S_IRWXU);
        *slash = '/';
    }
    struct stat facts;
    return stat(folder, &facts) == 0 && is_private(&facts);
}

typedef struct Entry {
    char name[64];
    time_t used;
    int64_t bytes;
} Entry;

static int newer_first(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    return (a->used < b->used) - (a->used > b->used);
}

/* What an interrupted writer left behind ages and goes like any other file. */
void private_folder_trim(const char *folder, int64_t bytes) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    VECTOR(Entry) entries = {0};
    for (const struct dirent *found; (found = readdir(listing));) {
        struct stat facts;
        Entry entry;
        if (snprintf(entry.name, sizeof entry.name, "%s", found->d_name) >= (int)sizeof entry.name ||
            fstatat(dirfd(listing), entry.name, &facts, AT_SYMLINK_NOFOLLOW) || !S_ISREG(facts.st_mode))
            continue;
        entry.used = facts.st_mtime;
        entry.bytes = facts.st_size < FILE_BLOCK_BYTES ? FILE_BLOCK_BYTES : facts.st_size;
        (void)VECTOR_PUSH(&entries, entry);
    }
    if (entries.count)
        qsort(entries.at, (size_t)entries.count, sizeof(Entry), newer_first);
    for (int i = 0; i < entries.count; i++)
        if ((bytes -= entries.at[i].bytes) < 0)
            (void)unlinkat(dirfd(listing), entries.at[i].name, 0);
    VECTOR_FREE(&entries);
    closedir(listing);
}

/* Read rather than mapped: a mapped file that someone truncates would end the process. */
static unsigned char *read_whole(int descriptor, int64_t limit, size_t *size) {
    struct stat facts;
    if (fstat(descriptor, &facts) || !S_ISREG(facts.st_mode) || !is_private(&facts) || facts.st_size > limit)
        return NULL;
    *size = (size_t)facts.st_size;
    unsigned char *bytes = memory_resize(NULL, *size + 1, 1);
    if (bytes && read(descriptor, bytes, *size) == facts.st_size)
        return bytes;
    memory_free(bytes);
    return NULL;
}

unsigned char *private_file_read(const char *path, int64_t limit, bool mark_used, size_t *size) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (descriptor < 0)
        return NULL;
    unsigned char *bytes = read_whole(descriptor, limit, size);
    if (bytes && mark_used)
        (void)futimens(descriptor, NULL);
    close(descriptor);
    return bytes;
}

bool private_file_write(const char *path, int count, const void *const *parts, const size_t *sizes) {
    PendingFile file;
    fr_error ignored;
    if (file_begin(path, &file, &ignored) != FR_OK)
        return false;
    (void)fchmod(fileno(file.stream), S_IRUSR | S_IWUSR);
    for (int i = 0; i < count; i++)
        (void)fwrite(parts[i], 1, sizes[i], file.stream);
    return file_commit(&file, &ignored) == FR_OK;
}
