/* Launch geometry, as pure functions of extents and a device's limits. */
#pragma once

#include "graph/dim.h"

#define GROUP_THREADS 256 /* the most that a portable kernel uses */
#define GROUP_SHARED_BYTES 32768
#define VECTOR_BYTES 16 /* the widest access */

typedef struct GpuLimits {
    int64_t groups[3]; /* the largest grid */
    int threads;       /* in a group; portable kernels need GROUP_THREADS */
    int shared_bytes;  /* in a group; portable kernels need GROUP_SHARED_BYTES */
    int units;         /* multiprocessors */
    int lanes;         /* threads that exchange values through lane_xor: a power of two, 1 if there is no such thing */
    bool has_f64;
    int parameter_bytes; /* of a kernel, at 16 for each buffer; 0 if GPU_MAX_ARGUMENTS always fit */
} GpuLimits;

typedef struct Grid {
    int64_t groups[3];
} Grid;

/* Lays at least `count` groups over the three axes, x first. False if the device has no grid so large. */
bool grid_fold(int64_t count, const GpuLimits *limits, Grid *grid);

/* How work is dealt to groups. `likely` arguments only tune: a cover is complete at any size. */
typedef struct Cover {
    Dim groups;
    int threads;
    int items; /* for each thread */
    int team;  /* adjacent threads that share a row */
} Cover;

/* Group g takes the vectors (g * items + i) * threads + thread. */
Cover cover_vectors(Dim count, int64_t likely, int vector_bytes, const GpuLimits *limits);

/* The same, with one item for each thread. */
Cover cover_each(Dim count, int64_t likely, const GpuLimits *limits);

/* A team for each row of `vectors`, whose member m takes the vectors i * team + m. `items` is as many as that needs. */
Cover cover_rows(Dim rows, int64_t likely_rows, int64_t vectors, const GpuLimits *limits);

/* A group for each tile of each matrix. */
Cover cover_tiles(Dim matrices, Dim rows, Dim columns, int tile_rows, int tile_columns);

/* Into how many parts to cut each of `count` runs of `length`, so that the device is full and no part is shorter than
 * `shortest`. At least 1. */
Dim parts_to_fill(Dim count, Dim length, int64_t shortest, const GpuLimits *limits);

int power_of_two_above(int64_t count, int most); /* the least that is at least `count`, or `most` */
