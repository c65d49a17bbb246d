/* Aligned blocks of the heap. */
#pragma once

#include <stddef.h>

enum { HUGE_PAGE = 2 << 20 };

/* NULL on failure. `alignment` is a power of two. The block asks for the huge pages that fit inside it. */
void *pages_allocate(size_t bytes, size_t alignment);
void pages_free(void *memory);

/* Gives the system the whole pages of a block that is about to be freed, which the heap may keep for reuse. */
void pages_discard(void *memory, size_t bytes);
