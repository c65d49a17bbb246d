/* Aligned blocks of the heap, which free() gives back. */
#pragma once

#include <stddef.h>

/* NULL on failure. `alignment` is a power of two. A block of 2 MiB or more asks for huge pages. */
void *pages_allocate(size_t bytes, size_t alignment);

/* Gives the system the whole pages of a block that is about to be freed, which free() may keep for reuse. */
void pages_discard(void *memory, size_t bytes);
