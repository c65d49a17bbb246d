/* What a build leaves out. */
#pragma once

#include <stddef.h>

/* A pointer that only a GPU would follow: a build without one then leaves out what lies behind it. */
#ifdef FERRULE_HAS_GPU
#define FOR_GPUS(pointer) (pointer)
#else
#define FOR_GPUS(pointer) NULL
#endif
