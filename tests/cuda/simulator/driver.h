/* Stands in for libcuda. Work runs at once, on the calling thread. Code from the real NVRTC loads, and does nothing.
 * SIMULATED_ARCHITECTURE (90 if unset) and SIMULATED_UNITS (132) in the environment choose the chip. */
#pragma once

#include "machine.h"

#pragma GCC visibility push(default)
#include "gpu/cuda/driver/library.h"
#pragma GCC visibility pop

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define REQUIRE(condition)                                                                                             \
    if (!(condition))                                                                                                  \
    return refuse(__func__, #condition)
/* NOLINTEND(bugprone-macro-parentheses) */

CUresult refuse(const char *function, const char *condition);
bool has_context(void);
int architecture(void);
int group_shared_bytes(void);

/* launch.c */
uint64_t launches_so_far(void);
