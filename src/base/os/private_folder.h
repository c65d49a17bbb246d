/* A folder of files that no other user can have written, as a cache of code needs. Root may have, as in a container's
 * image. A folder's path ends with a slash. */
#pragma once

#include "base/text.h"

bool user_cache_folder(Text *path); /* adds the place for this user's caches; false if there is none */

/* Whether the folder is there and private. With `make`, it and those above it are first made. */
bool private_folder_open(char *folder, bool make);

/* Deletes files, the least recently used first, until the rest take at most `bytes`. */
void private_folder_trim(const char *folder, int64_t bytes);

#define FILE_BLOCK_BYTES 4096 /* the least that a file is counted as */

/* The whole file, from base/memory.h, or NULL unless it is private and has at most `limit` bytes. */
unsigned char *private_file_read(const char *path, int64_t limit, bool mark_used, size_t *size);

/* The parts in turn. The file appears whole or not at all. */
bool private_file_write(const char *path, int count, const void *const *parts, const size_t *sizes);
