#include "base/map.h"

#include <string.h>

typedef struct MapEntry {
    const void *key; /* NULL marks a free entry */
    size_t size;
    uint64_t hash;
    void *value;
} MapEntry;

static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return bits ^ bits >> 32;
}

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed) {
    const unsigned char *at = bytes;
    uint64_t hash = mix(seed + size + 1), word;
    for (; size >= sizeof word; size -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = mix(hash ^ word);
    }
    for (word = 0; size > 0; size--) /* memcpy would be a call, and its small stores would stall the load */
        word = word << 8 | at[size - 1];
    return mix(hash ^ word);
}

static MapEntry *probe(const Map *map, const void *key, size_t size, uint64_t hash) {
    for (size_t at = (size_t)hash;; at++) {
        MapEntry *entry = &map->entries[at & (map->capacity - 1)];
        if (!entry->key || (entry->hash == hash && entry->size == size && (!size || !memcmp(entry->key, key, size))))
            return entry;
    }
}

static bool grow(Map *map) {
    Map grown = *map;
    grown.capacity = map->capacity ? 2 * map->capacity : 16;
    grown.entries = NEW_ARRAY(MapEntry, grown.capacity);
    if (!grown.entries)
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const MapEntry *entry = &map->entries[i];
        if (entry->key)
            *probe(&grown, entry->key, entry->size, entry->hash) = *entry;
    }
    memory_free(map->entries);
    *map = grown;
    return true;
}

void *map_get(const Map *map, const void *key, size_t size) {
    return map->count ? probe(map, key, size, hash_bytes(key, size, 0))->value : NULL;
}

bool map_put(Map *map, const void *key, size_t size, const void *value) {
    if (2 * (map->count + 1) > map->capacity && !grow(map))
        return false;
    uint64_t hash = hash_bytes(key, size, 0);
    MapEntry *entry = probe(map, key, size, hash);
    if (!entry->key) {
        const void *copy = pool_copy(&map->keys, key, size);
        if (!copy)
            return false;
        *entry = (MapEntry){.key = copy, .size = size, .hash = hash};
        map->count++;
    }
    entry->value = (void *)value;
    return true;
}

void *map_get_text(const Map *map, const char *key) {
    return map_get(map, key, strlen(key));
}

bool map_put_text(Map *map, const char *key, const void *value) {
    return map_put(map, key, strlen(key), value);
}

void *map_next(const Map *map, size_t *cursor) {
    while (*cursor < map->capacity) {
        void *value = map->entries[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void map_free(Map *map) {
    memory_free(map->entries);
    pool_free(&map->keys);
    *map = (Map){0};
}
