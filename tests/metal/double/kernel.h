/* Metal Shading Language, compiled for the host and run a group at a time. */
#pragma once

#include "metal/double/thread.h"

#include <stddef.h>

enum { SLOTS = 31, SHARED_BYTES = 32768, LANES = 32, MOST_THREADS = 1024 };

typedef struct Size {
    unsigned long width, height, depth;
} Size;

typedef struct CompiledKernel {
    char name[64];
    unsigned slots; /* a bit for each that it reads */
    unsigned long most_threads;
    void *module;
    void (*invoke)(const Invocation *invocation);
    unsigned char *shared;
    size_t shared_bytes;
} CompiledKernel;

/* Checks its address spaces too. NULL, with the compiler's log, if it fails. */
CompiledKernel *kernel_compile(const char *source, char *log, size_t log_size);
void kernel_free(CompiledKernel *kernel); /* takes NULL */

void kernel_run(const CompiledKernel *kernel, void *const *slots, Size groups, unsigned threads);
