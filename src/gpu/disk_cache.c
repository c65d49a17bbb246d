/* A record is a file, named by the hash of its key: a Header, the key in full, and the contents. */
#include "gpu/disk_cache.h"

#include "base/map.h"
#include "base/os/private_folder.h"

#include <inttypes.h>
#include <string.h>

#define RECORDS_FOLDER "kernels-1" /* the number is the format's version */
#define TRIMS_PER_LIMIT 16         /* how often the folder is measured while its limit's worth is written */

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
    if (given ? !given[0] : !user_cache_folder(folder))
        return false;
    text_printf(folder, "%s/" RECORDS_FOLDER "/", given ? given : "ferrule");
    return !folder->failed;
}

DiskCache *disk_cache_open(const char *folder, bool read_only, const char *identity, int64_t limit) {
    DiskCache *cache = NEW(DiskCache);
    if (!cache)
        return NULL;
    cache->identity = hash_bytes(identity, strlen(identity), 0);
    cache->read_only = read_only;
    cache->limit = limit;
    atomic_init(&cache->untrimmed, limit);
    if (name_folder(folder, &cache->folder) && private_folder_open(cache->folder.chars, !read_only))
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

/* Leaves only the contents in `file`, if it is a whole record of this key. */
static bool unwrap(const DiskCache *cache, const char *key, Binary *file) {
    size_t start = sizeof(Header) + strlen(key);
    if (file->size < start)
        return false;
    Header header = header_of(cache, key, file->bytes + start, file->size - start);
    if (memcmp(file->bytes, &header, sizeof header) != 0 ||
        memcmp(file->bytes + sizeof header, key, header.key_size) != 0)
        return false;
    file->size -= start;
    memmove(file->bytes, file->bytes + start, file->size);
    return true;
}

bool disk_cache_get(DiskCache *cache, const char *key, Binary *record) {
    if (!cache)
        return false;
    Text path = record_path(cache, key);
    Binary file = {0};
    if (!path.failed)
        file.bytes = private_file_read(path.chars, cache->limit, !cache->read_only, &file.size);
    text_free(&path);
    bool found = file.bytes && unwrap(cache, key, &file);
    if (found)
        *record = file;
    else
        memory_free(file.bytes);
    return found;
}

void disk_cache_put(DiskCache *cache, const char *key, const void *bytes, size_t size) {
    int64_t taken = (int64_t)(sizeof(Header) + strlen(key) + size) + FILE_BLOCK_BYTES;
    if (!cache || cache->read_only || taken > cache->limit / TRIMS_PER_LIMIT)
        return;
    if (atomic_fetch_add(&cache->untrimmed, taken) >= cache->limit / TRIMS_PER_LIMIT) {
        atomic_store(&cache->untrimmed, taken);
        private_folder_trim(cache->folder.chars, cache->limit - 2 * (cache->limit / TRIMS_PER_LIMIT));
    }
    Text path = record_path(cache, key);
    Header header = header_of(cache, key, bytes, size);
    if (!path.failed)
        (void)private_file_write(path.chars, 3, (const void *[]){&header, key, bytes},
                                 (size_t[]){sizeof header, strlen(key), size});
    text_free(&path);
}
