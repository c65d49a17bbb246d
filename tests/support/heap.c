/* A test that is linked with ferrule_watch_heap has its calls of the allocator sent through these wrappers. */
#include "support/heap.h"

#include <stdatomic.h>
#include <stddef.h>

static atomic_long allocations, blocks, first_failure = -1;
static atomic_bool persistent, failed;

long heap_allocations(void) {
    return allocations;
}

long heap_blocks(void) {
    return blocks;
}

void heap_fail_at(long index, bool persistently) {
    first_failure = index < 0 ? -1 : allocations + index;
    persistent = persistently;
    failed = false;
}

bool heap_failed(void) {
    return failed;
}

static bool granted(void) {
    long index = allocations++, first = first_failure;
    bool refused = first >= 0 && (persistent ? index >= first : index == first);
    if (refused)
        failed = true;
    return !refused;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker sets these names. */
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__real_pages_allocate(size_t bytes, size_t alignment);
void __real_free(void *memory);

void *__wrap_calloc(size_t count, size_t size) {
    void *made = granted() ? __real_calloc(count, size) : NULL;
    blocks += made != NULL;
    return made;
}

void *__wrap_realloc(void *memory, size_t size) {
    bool is_new = !memory;
    void *made = granted() ? __real_realloc(memory, size) : NULL;
    blocks += made && is_new;
    return made;
}

void *__wrap_pages_allocate(size_t bytes, size_t alignment) {
    void *made = granted() ? __real_pages_allocate(bytes, alignment) : NULL;
    blocks += made != NULL;
    return made;
}

#ifdef _WIN32 /* elsewhere it calls free */
void __real_pages_free(void *memory);

void __wrap_pages_free(void *memory) {
    blocks -= memory != NULL;
    __real_pages_free(memory);
}
#endif

void __wrap_free(void *memory) {
    blocks -= memory != NULL;
    __real_free(memory);
}
/* NOLINTEND(bugprone-reserved-identifier) */
