/* The square tiles in which Winograd's methods cover the result of a 3x3 convolution. */
#pragma once

#include "cpu/kernel.h"
#include "ops/linear.h"

enum { MAX_POSITIONS = 36, TAPS = 9 };

bool is_plain_3x3(const Node *node); /* with constant weights, and a stride and dilation of 1 */

/* For the hinted shapes. */
double likely_tiles(const Node *node, const int64_t *hints, int size);

typedef struct Tiling {
    int64_t size, top, left;                 /* the last two are the padding */
    int64_t across, down, tiles;             /* the last counts those of the whole batch */
    int64_t tile_parts, column_parts, block; /* of tasks; and the most tiles that one has */
} Tiling;

Tiling tiling_of(const Call *call, int64_t size);

/* Into blocks of about `tallest` tiles, and by panels too if that leaves the threads unequal shares. */
void tiling_share(Tiling *tiling, int64_t threads, int64_t tallest, int64_t panels);

/* Returns the number of the task's tiles. */
int64_t tiles_of_task(const Tiling *tiling, int64_t task, int64_t *first);

typedef struct Corner {
    int64_t item, y, x;
} Corner;

static inline Corner corner_of(const Tiling *tiling, int64_t tile) {
    const int64_t line = tile / tiling->across;
    return (Corner){line / tiling->down, line % tiling->down * tiling->size, tile % tiling->across * tiling->size};
}

/* Those of the image that the tile reads, row by row, with `padding` for any outside it. */
void find_pixels(const Tiling *tiling, const Tensor *image, int64_t tile, const void *padding, const void **pixels);
