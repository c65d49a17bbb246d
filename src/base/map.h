/* A hash table from byte strings to pointers. It copies its keys. A zeroed Map is empty and ready. */
#pragma once

#include "base/memory.h"

typedef struct Map {
    struct MapEntry *entries;
    size_t count, capacity;
    Pool keys;
} Map;

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed);

void *map_get(const Map *map, const void *key, size_t size);             /* NULL if absent */
bool map_put(Map *map, const void *key, size_t size, const void *value); /* replaces; false if out of memory */
void *map_get_text(const Map *map, const char *key);
bool map_put_text(Map *map, const char *key, const void *value);
void map_free(Map *map);

/* Visits the values in no set order: `for (size_t at = 0; (value = map_next(map, &at));)`. Skips NULL values. */
void *map_next(const Map *map, size_t *cursor);
