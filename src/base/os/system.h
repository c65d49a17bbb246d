/* Facts about the process and the machine. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int64_t process_id(void);     /* never 0; it changes in the child of a fork */
int process_generation(void); /* at least 1, and greater in the child of a fork. It makes no system call */
bool system_entropy(void *bytes, size_t size); /* at most 256 bytes */
int64_t system_memory(void);                   /* the machine's bytes, or 0 if it does not say */

/* The first place of `wanted` in `bytes`, or NULL. It takes linear time. */
const void *system_find_bytes(const void *bytes, size_t size, const void *wanted, size_t wanted_size);
