/* Launch geometry, as pure functions of extents and a device's limits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct GpuLimits {
    int64_t groups[3]; /* the largest grid */
    int threads;       /* in a group; portable kernels need 256 */
    int shared_bytes;  /* in a group; portable kernels need 32 KB */
    int units;         /* multiprocessors */
    int lanes;         /* threads that exchange values through lane_xor: a power of two, 1 if there is no such thing */
    bool has_f64;
} GpuLimits;

typedef struct Grid {
    int64_t groups[3];
} Grid;

/* Lays at least `count` groups over the three axes, x first. False if the device has no grid so large. */
bool grid_fold(int64_t count, const GpuLimits *limits, Grid *grid);
