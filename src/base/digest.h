/* A fast 256-bit hash, for telling large blocks of memory apart without keeping them. It is not cryptographic, and not
 * stable between versions or machines. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A zeroed Digest is ready. */
typedef struct Digest {
    uint64_t lanes[4];
} Digest;

/* Where one call ends and the next begins is part of what is hashed. */
void digest_add(Digest *digest, const void *bytes, size_t size);

static inline void digest_add_number(Digest *digest, int64_t number) {
    digest_add(digest, &number, sizeof number);
}
