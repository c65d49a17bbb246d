/* Host allocation. Every byte that the library takes from the heap comes through here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MEMORY_ALIGNMENT 64

/* Each returns NULL only on failure, which includes a size that overflows. */
void *memory_zeroed(size_t count, size_t size);
void *memory_resize(void *memory, size_t count, size_t size);
char *memory_copy_text(const char *text);
void memory_free(void *memory);

void *memory_aligned(size_t bytes);         /* not zeroed; large blocks ask for huge pages */
void *memory_aligned_briefly(size_t bytes); /* the same, for what is likely to be freed and asked for again */
void memory_free_aligned(void *memory);

/* A count that a 32-bit size would wrap stays too large. */
static inline size_t as_size(uint64_t count) {
    return count > SIZE_MAX ? SIZE_MAX : (size_t)count;
}

#define NEW(type) ((type *)memory_zeroed(1, sizeof(type)))
#define NEW_ARRAY(type, count) ((type *)memory_zeroed(as_size((uint64_t)(count)), sizeof(type)))

/* Many small objects that are freed together. A zeroed Pool is empty and ready. */
typedef struct Pool {
    struct PoolChunk *chunks;
} Pool;

void *pool_zeroed(Pool *pool, size_t count, size_t size); /* aligned to 16 bytes */
void *pool_copy(Pool *pool, const void *bytes, size_t size);
char *pool_text(Pool *pool, const char *text, size_t length); /* adds the terminator */
void pool_free(Pool *pool);                                   /* and leaves it empty and ready */

#define POOL_NEW(pool, type) ((type *)pool_zeroed(pool, 1, sizeof(type)))
#define POOL_ARRAY(pool, type, count) ((type *)pool_zeroed(pool, as_size((uint64_t)(count)), sizeof(type)))

/* A growable array: `VECTOR(int) numbers = {0}; if (!VECTOR_PUSH(&numbers, 1)) ...; VECTOR_FREE(&numbers);` */
#define VECTOR(type)                                                                                                   \
    struct {                                                                                                           \
        type *at;                                                                                                      \
        int count, capacity;                                                                                           \
    }

bool vector_reserve(void *items_address, int *capacity, int64_t wanted, size_t size);

#define VECTOR_RESERVE(vector, wanted)                                                                                 \
    vector_reserve(&(vector)->at, &(vector)->capacity, wanted, sizeof(__typeof__(*(vector)->at)))
#define VECTOR_PUSH(vector, ...)                                                                                       \
    (VECTOR_RESERVE(vector, (int64_t)(vector)->count + 1)                                                              \
         ? ((vector)->at[(vector)->count] = (__VA_ARGS__), (vector)->count++, true)                                    \
         : false)
#define VECTOR_FREE(vector)                                                                                            \
    (memory_free((void *)(vector)->at), (vector)->at = NULL, (vector)->count = (vector)->capacity = 0)
