#include "base/digest.h"

#include <string.h>

enum { LANES = 4 };

/* One to one in each argument, so a change to a single word always shows. */
static inline uint64_t absorb(uint64_t lane, uint64_t word) {
    lane += word * UINT64_C(0xbf58476d1ce4e5b9);
    return (lane << 31 | lane >> 33) * UINT64_C(0x9e3779b97f4a7c15);
}

void digest_add(Digest *digest, const void *bytes, size_t size) {
    const unsigned char *at = bytes;
    uint64_t a = digest->lanes[0], b = digest->lanes[1], c = digest->lanes[2], d = digest->lanes[3], words[LANES];
    size_t left = size;
    for (; left >= sizeof words; left -= sizeof words, at += sizeof words) {
        memcpy(words, at, sizeof words);
        a = absorb(a, words[0]), b = absorb(b, words[1]), c = absorb(c, words[2]), d = absorb(d, words[3]);
    }
    memset(words, 0, sizeof words);
    if (left)
        memcpy(words, at, left);
    uint64_t lanes[LANES] = {a, b, c, d}, carry = size + 1;
    for (int i = 0; i < 2 * LANES; i++)
        carry = lanes[i % LANES] = absorb(absorb(lanes[i % LANES], words[i % LANES]), carry);
    memcpy(digest->lanes, lanes, sizeof lanes);
}
