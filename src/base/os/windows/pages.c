#include "base/os/pages.h"

#include <malloc.h>

/* It has no huge pages to give, so aligning to one would only waste room. */
void *pages_allocate(size_t bytes, size_t alignment) {
    return _aligned_malloc(bytes, alignment < HUGE_PAGE ? alignment : 4096);
}

void pages_free(void *memory) {
    _aligned_free(memory);
}

/* The heap gives a large block straight back to the system. */
void pages_discard(void *memory, size_t bytes) {
    (void)memory, (void)bytes;
}
