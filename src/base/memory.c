#include "base/memory.h"

#include "base/os/pages.h"

#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

/* AddressSanitizer sees a pool's chunk as one block, unless it is told of the objects inside and has gaps to watch. */
#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { POOL_GAP = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, size) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(start, size) (void)0
enum { POOL_GAP = 0 };
#endif

enum { FIRST_CHUNK = 2 << 10, LARGEST_CHUNK = 256 << 10, POOL_ALIGNMENT = 16 };

static bool total_bytes(size_t count, size_t size, size_t *bytes) {
    return !__builtin_mul_overflow(count, size, bytes) && *bytes <= PTRDIFF_MAX / 2;
}

void *memory_zeroed(size_t count, size_t size) {
    size_t bytes;
    return total_bytes(count, size, &bytes) ? calloc(1, bytes ? bytes : 1) : NULL;
}

void *memory_resize(void *memory, size_t count, size_t size) {
    size_t bytes;
    return total_bytes(count, size, &bytes) ? realloc(memory, bytes ? bytes : 1) : NULL;
}

static void *aligned_to(size_t bytes, bool huge_page) {
    return bytes > PTRDIFF_MAX / 2 ? NULL : pages_allocate(bytes ? bytes : 1, huge_page ? HUGE_PAGE : MEMORY_ALIGNMENT);
}

void *memory_aligned(size_t bytes) {
    return aligned_to(bytes, bytes >= HUGE_PAGE);
}

/* glibc keeps a freed block of up to 32 MiB for the next of its size, but maps one that is aligned to a huge page anew
 * each time, and the system then clears it. */
void *memory_aligned_briefly(size_t bytes) {
    return aligned_to(bytes, bytes >= 16 * (size_t)HUGE_PAGE);
}

void memory_free_aligned(void *memory) {
    pages_free(memory);
}

char *memory_copy_text(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = memory_zeroed(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

void memory_free(void *memory) {
    free(memory);
}

typedef struct PoolChunk {
    struct PoolChunk *next;
    size_t used, size;
    unsigned char bytes[];
} PoolChunk;

static void *chunk_take(PoolChunk *chunk, size_t bytes) {
    if (!chunk)
        return NULL;
    size_t start = chunk->used + (-(uintptr_t)(chunk->bytes + chunk->used) & (POOL_ALIGNMENT - 1));
    if (start + bytes > chunk->size)
        return NULL;
    chunk->used = start + bytes + POOL_GAP;
    ASAN_UNPOISON_MEMORY_REGION(chunk->bytes + start, bytes);
    return chunk->bytes + start;
}

void *pool_zeroed(Pool *pool, size_t count, size_t size) {
    size_t bytes;
    if (!total_bytes(count, size, &bytes))
        return NULL;
    void *memory = chunk_take(pool->chunks, bytes);
    if (memory)
        return memory;
    size_t usual = pool->chunks ? 2 * pool->chunks->size : FIRST_CHUNK;
    usual = usual > LARGEST_CHUNK ? LARGEST_CHUNK : usual;
    bool oversized = bytes + POOL_ALIGNMENT > usual;
    size_t capacity = oversized ? bytes + POOL_ALIGNMENT : usual;
    PoolChunk *chunk = memory_zeroed(1, sizeof *chunk + capacity);
    if (!chunk)
        return NULL;
    chunk->size = capacity;
    ASAN_POISON_MEMORY_REGION(chunk->bytes, capacity);
    /* An oversized block goes behind the current chunk, whose free space stays in use. */
    PoolChunk **link = oversized && pool->chunks ? &pool->chunks->next : &pool->chunks;
    chunk->next = *link;
    *link = chunk;
    return chunk_take(chunk, bytes);
}

void *pool_copy(Pool *pool, const void *bytes, size_t size) {
    void *copy = pool_zeroed(pool, 1, size);
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

char *pool_text(Pool *pool, const char *text, size_t length) {
    char *copy = pool_zeroed(pool, 1, length + 1);
    return copy && length ? memcpy(copy, text, length) : copy;
}

void pool_free(Pool *pool) {
    while (pool->chunks) {
        PoolChunk *chunk = pool->chunks;
        pool->chunks = chunk->next;
        memory_free(chunk);
    }
}

bool vector_reserve(void *items_address, int *capacity, int64_t wanted, size_t size) {
    if (wanted <= *capacity)
        return true;
    if (wanted > INT_MAX / 2)
        return false;
    int grown = wanted > 2 * (int64_t)*capacity ? (int)wanted + 7 : 2 * *capacity;
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = memory_resize(items, (size_t)grown, size);
    if (!items)
        return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}
