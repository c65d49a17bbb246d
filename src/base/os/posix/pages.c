#include "base/os/pages.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };

void *pages_allocate(size_t bytes, size_t alignment) {
    void *memory = NULL;
    bool huge = bytes >= HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : alignment, bytes))
        return NULL;
#ifdef MADV_HUGEPAGE
    if (huge)
        madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return memory;
}

void pages_free(void *memory) {
    free(memory);
}

void pages_discard(void *memory, size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = -(uintptr_t)memory % page;
    if (bytes >= lead + page)
        madvise((char *)memory + lead, (bytes - lead) / page * page, MADV_DONTNEED);
}
