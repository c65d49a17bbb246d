/* The tiles in which Winograd's methods cover the result of a convolution. One along a single axis counts as one on an
 * image of a single line. */
#pragma once

#include "cpu/kernel.h"
#include "ops/linear.h"

/* Of the tensor as [item, line, pixel, channel], or of weights likewise. */
typedef struct Picture {
    int64_t shape[4], strides[4];
} Picture;

Picture picture_of(const Tensor *tensor);

/* Whether the node has constant weights, and the window that the axes take. */
bool fits_tiles(const Node *node, const WinogradAxis axes[2]);

/* For the hinted shapes. Without axes, the places. */
double likely_tiles(const Node *node, const int64_t *hints, const WinogradAxis *axes);

typedef struct Tiling {
    const WinogradAxis *axes;
    Picture image, result;
    int64_t top, left;                       /* padding */
    int64_t across, down, tiles;             /* the last counts those of the whole batch */
    int64_t tile_parts, column_parts, block; /* of tasks; and the most tiles that one has */
} Tiling;

void tiling_bind(const Call *call, const WinogradAxis axes[2], Tiling *tiling);

/* Into blocks of about `tallest` tiles, and by panels too if that leaves the threads unequal shares. */
void tiling_share(Tiling *tiling, int64_t threads, int64_t tallest, int64_t panels);

/* Returns the number of the task's tiles. */
int64_t tiles_of_task(const Tiling *tiling, int64_t task, int64_t *first);

/* In the result. */
typedef struct Corner {
    int64_t item, y, x;
} Corner;

Corner corner_of(const Tiling *tiling, int64_t tile);

/* Those of the image that the tile reads, row by row, with `padding` for any outside it. */
void find_pixels(const Tiling *tiling, const Tensor *image, int64_t tile, const void *padding, const void **pixels);
