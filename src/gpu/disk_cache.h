/* Small records kept between processes: compiled modules and tuning results. The cache is private to the user and
 * bounded in size. Records are checksummed and appear whole or not at all, and any trouble only causes a miss.
 * Thread-safe. Every function takes a NULL cache, which holds nothing. */
#pragma once

#include "gpu/driver.h"

typedef struct DiskCache DiskCache;

/* `folder` is NULL for the user's default and "" for none. `identity` is part of every key. `limit` is in bytes. */
DiskCache *disk_cache_open(const char *folder, bool read_only, const char *identity, int64_t limit);
void disk_cache_close(DiskCache *cache);

bool disk_cache_get(DiskCache *cache, const char *key, Binary *record); /* the caller frees record->bytes */
void disk_cache_put(DiskCache *cache, const char *key, const void *bytes, size_t size);
