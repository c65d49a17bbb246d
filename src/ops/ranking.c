#include "ops/ranking.h"

#include <string.h>

void ranked_sift_down(Ranked *heap, int64_t count, int64_t hole, Ranked item) {
    for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
        child += child + 1 < count && ranks_before(heap[child], heap[child + 1]);
        if (ranks_before(heap[child], item))
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = item;
}

static void trade_root(Ranked *heap, int64_t count, Ranked *outsider) {
    Ranked item = *outsider;
    *outsider = heap[0];
    ranked_sift_down(heap, count, 0, item);
}

/* The best so far make a heap, so most items cost one comparison with its root. */
void ranked_select(Ranked *items, int64_t count, int64_t k) {
    for (int64_t i = k / 2 - 1; i >= 0; i--)
        ranked_sift_down(items, k, i, items[i]);
    for (int64_t i = k; i < count && k > 0; i++)
        if (items[i].key <= items[0].key && ranks_before(items[i], items[0]))
            trade_root(items, k, &items[i]);
    for (int64_t last = k - 1; last > 0; last--)
        trade_root(items, last, &items[last]);
}

/* A radix sort from the lowest byte up, which passes over the bytes that all keys share. */
void ranked_sort(Ranked *items, Ranked *spare, int64_t count) {
    uint64_t varying = 0;
    for (int64_t i = 1; i < count; i++)
        varying |= items[i].key ^ items[0].key;
    for (int shift = 0; shift < 64; shift += 8) {
        if (!(uint8_t)(varying >> shift))
            continue;
        int64_t starts[257] = {0};
        for (int64_t i = 0; i < count; i++)
            starts[(uint8_t)(items[i].key >> shift) + 1]++;
        for (int digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        for (int64_t i = 0; i < count; i++)
            spare[starts[(uint8_t)(items[i].key >> shift)]++] = items[i];
        memcpy(items, spare, (size_t)count * sizeof *items);
    }
}
