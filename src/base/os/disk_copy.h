/* Read-only bytes that stay on disk until they are touched, in a file that has no name, so that nothing can change it.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Only Linux has such files, and a build that is made small does without them. */
#if defined(__linux__) && !defined(__OPTIMIZE_SIZE__)
#define HAS_DISK_COPIES 1
#else
#define HAS_DISK_COPIES 0
#endif

typedef struct DiskCopy DiskCopy;

/* An empty one, in the folder for temporary files. NULL unless that is on a disk with ample room for `size` bytes. */
DiskCopy *disk_copy_begin(size_t size);

/* Returns false if it cannot write them. */
bool disk_copy_append(DiskCopy *copy, const void *bytes, size_t size);

/* All that was appended, until the copy is freed; or NULL. */
const void *disk_copy_map(DiskCopy *copy);

void disk_copy_free(DiskCopy *copy);
