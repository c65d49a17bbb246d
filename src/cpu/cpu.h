/* The CPU back end: packed SIMD kernels on a pool of threads. */
#pragma once

#include "runtime/backend.h"

extern const Backend cpu_backend;

/* The names that DeviceOptions.kernels takes on this processor, best first; NULL past the last. */
const char *cpu_kernel_set_name(int index);
