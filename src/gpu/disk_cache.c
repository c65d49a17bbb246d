/* A record is a file, named by the hash of its key: a Header, the key in full, and the contents. */
#include "gpu/disk_cache.h"

#include "base/map.h"
#include "base/os/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORDS_FOLDER "kernels-1" /* the number is the format's version */
#define TRIMS_PER_LIMIT 16         /* how often the folder is measured while its limit's worth is written */
#define BLOCK_BYTES 4096           /* the least that a file takes */

#ifdef __APPLE__
#define HOME_CACHES "Library/Caches"
#else
#define HOME_CACHES ".cache"
#endif

struct DiskCache {
    Text folder;
    uint64_t identity;
    bool read_only;
    int64_t limit;
    _Atomic int64_t untrimmed; /* bytes written since the folder was measured */
};

typedef struct Header {
    uint64_t identity, key_size, checksum;
} Header;

static bool name_folder(const char *given, Text *folder) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (given)
        text_add(folder, given);
    else if (caches && caches[0] == '/')
        text_printf(folder, "%s/ferrule", caches);
    else if (home && home[0] == '/')
        text_printf(folder, "%s/" HOME_CACHES "/ferrule", home);
    if (folder->length == 0)
        return false;
    text_add(folder, "/" RECORDS_FOLDER "/");
    return !folder->failed;
}

static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

/* Records are code, so no other user may have written them. Root may, as in a container's image. */
static bool is_trusted(const struct stat *facts) {
    return (facts->st_uid == geteuid() || facts->st_uid == 0) && !(facts->st_mode & (S_IWGRP | S_IWOTH));
}

static bool prepare_folder(DiskCache *cache, const char *given) {
    if (!name_folder(given, &cache->folder))
        return false;
    if (!cache->read_only)
        make_folders(cache->folder.chars);
    struct stat facts;
    return stat(cache->folder.chars, &facts) == 0 && is_trusted(&facts);
}

DiskCache *disk_cache_open(const char *folder, bool read_only, const char *identity, int64_t limit) {
    DiskCache *cache = NEW(DiskCache);
    if (!cache)
        return NULL;
    cache->identity = hash_bytes(identity, strlen(identity), 0);
    cache->read_only = read_only;
    cache->limit = limit;
    atomic_init(&cache->untrimmed, limit);
    if (prepare_folder(cache, folder))
        return cache;
    disk_cache_close(cache);
    return NULL;
}

void disk_cache_close(DiskCache *cache) {
    if (cache)
        text_free(&cache->folder);
    memory_free(cache);
}

static Text record_path(const DiskCache *cache, const char *key) {
    Text path = {0};
    text_printf(&path, "%s%016" PRIx64, cache->folder.chars, hash_bytes(key, strlen(key), cache->identity));
    return path;
}

static Header header_of(const DiskCache *cache, const char *key, const void *contents, size_t size) {
    return (Header){cache->identity, strlen(key), hash_bytes(contents, size, size)};
}

/* Read rather than mapped: a mapped file that someone truncates would end the process. */
static bool read_record(const DiskCache *cache, int descriptor, const char *key, Binary *record) {
    struct stat facts;
    size_t start = sizeof(Header) + strlen(key);
    if (fstat(descriptor, &facts) || !S_ISREG(facts.st_mode) || !is_trusted(&facts) || facts.st_size < (off_t)start ||
        facts.st_size > cache->limit)
        return false;
    size_t size = (size_t)facts.st_size - start;
    unsigned char *bytes = memory_resize(NULL, start + size, 1);
    if (bytes && read(descriptor, bytes, start + size) == facts.st_size) {
        Header header = header_of(cache, key, bytes + start, size);
        if (memcmp(bytes, &header, sizeof header) == 0 && memcmp(bytes + sizeof header, key, header.key_size) == 0) {
            *record = (Binary){memmove(bytes, bytes + start, size), size};
            return true;
        }
    }
    memory_free(bytes);
    return false;
}

bool disk_cache_get(DiskCache *cache, const char *key, Binary *record) {
    if (!cache)
        return false;
    Text path = record_path(cache, key);
    int descriptor = path.failed ? -1 : open(path.chars, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    text_free(&path);
    if (descriptor < 0)
        return false;
    bool found = read_record(cache, descriptor, key, record);
    if (found && !cache->read_only)
        (void)futimens(descriptor, NULL); /* the least recently used go first */
    close(descriptor);
    return found;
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

/* What an interrupted writer left behind ages and goes like any record. */
static void trim(const DiskCache *cache) {
    DIR *folder = opendir(cache->folder.chars);
    if (!folder)
        return;
    VECTOR(Entry) entries = {0};
    for (const struct dirent *found; (found = readdir(folder));) {
        struct stat facts;
        Entry entry;
        if (snprintf(entry.name, sizeof entry.name, "%s", found->d_name) >= (int)sizeof entry.name ||
            fstatat(dirfd(folder), entry.name, &facts, AT_SYMLINK_NOFOLLOW) || !S_ISREG(facts.st_mode))
            continue;
        entry.used = facts.st_mtime;
        entry.bytes = facts.st_size < BLOCK_BYTES ? BLOCK_BYTES : facts.st_size;
        (void)VECTOR_PUSH(&entries, entry);
    }
    if (entries.count)
        qsort(entries.at, (size_t)entries.count, sizeof(Entry), newer_first);
    int64_t room = cache->limit - 2 * (cache->limit / TRIMS_PER_LIMIT);
    for (int i = 0; i < entries.count; i++)
        if ((room -= entries.at[i].bytes) < 0)
            (void)unlinkat(dirfd(folder), entries.at[i].name, 0);
    VECTOR_FREE(&entries);
    closedir(folder);
}

static void write_record(const char *path, Header header, const char *key, const void *bytes, size_t size) {
    PendingFile file;
    fr_error ignored;
    if (file_begin(path, &file, &ignored) != FR_OK)
        return;
    (void)fchmod(fileno(file.stream), S_IRUSR | S_IWUSR);
    (void)fwrite(&header, sizeof header, 1, file.stream);
    (void)fputs(key, file.stream);
    (void)fwrite(bytes, 1, size, file.stream);
    (void)file_commit(&file, &ignored);
}

void disk_cache_put(DiskCache *cache, const char *key, const void *bytes, size_t size) {
    int64_t taken = (int64_t)(sizeof(Header) + strlen(key) + size) + BLOCK_BYTES;
    if (!cache || cache->read_only || taken > cache->limit / TRIMS_PER_LIMIT)
        return;
    if (atomic_fetch_add(&cache->untrimmed, taken) >= cache->limit / TRIMS_PER_LIMIT) {
        atomic_store(&cache->untrimmed, taken);
        trim(cache);
    }
    Text path = record_path(cache, key);
    if (!path.failed)
        write_record(path.chars, header_of(cache, key, bytes, size), key, bytes, size);
    text_free(&path);
}
