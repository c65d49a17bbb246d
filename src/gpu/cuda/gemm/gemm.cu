/* What the two product kernels share: the order of tiles, and a convolution's windows.
 *
 * Each of BATCHES products has ROWS by COLUMNS results, and a depth of BLOCKS blocks of 128 bytes.
 *
 * Follows: warp.cu
 * Parameters:
 *   B, B_IS_BATCHED, B_IS_CONSTANT               the packed second operand
 *   ROWS, COLUMNS, PADDED_COLUMNS, BLOCKS        as above
 *   TILE_ROWS, TILE_COLUMNS, STAGES, SPLIT       the tile config: a tile, the blocks in flight, and the parts of the
 *                                                depth
 *   TILES, ROW_TILES, COLUMN_TILES, ROWS_FIRST   how many tiles there are, and which way their numbers run
 *   ROWS_AT_ONCE                                 or 0 for all: see tile_corner
 *   SPATIAL, BLOCKS_PER_TAP                      a convolution's spatial axes, or 0; the blocks of depth in one tap
 *   OUT_*, TAPS_*, STEP_*, DILATION_*, BEFORE_*  for X, Y and Z: the result's extent and the window
 *   A, A_STRIDE                                  the first operand, and from one of its matrices or images to the next
 *   CHANNELS, IN_*, STRIDE_*                     its depth for one tap; for X, Y and Z, the image's extent and stride
 *   GROUP_COLUMNS, GROUP_CHANNELS                of one group of a grouped convolution, or 0 */

#define BLOCK_DEPTH (8 * CHUNK)
#define BANDS (TILE_COLUMNS / 32)
#define ROW_BYTES (TILE_ROWS * 128) /* of one block of each operand's tile */
#define COLUMN_BYTES (TILE_COLUMNS * 128)

struct Place {
    int batch, row, column;
};

/* Groups that run at the same time share the larger operand's tile, so that it comes from memory once. */
FUNCTION Place tile_corner(Env env, int tile, int height, bool runs_backward) {
    tile = runs_backward ? (int)TILES - 1 - tile : tile;
#if ROWS_AT_ONCE
    /* Nor does all of the smaller one stay in the cache, so its rows go through every column a part at a time. */
    int most = ROWS_AT_ONCE / height, first = COLUMN_TILES_div(tile / most) * most;
    int count = MIN(most, (int)ROW_TILES - first), rest = tile - first * (int)COLUMN_TILES;
    return {0, (first + rest % count) * height, rest / count * TILE_COLUMNS};
#elif ROWS_FIRST
    int rest = ROW_TILES_div(tile);
    return {(int)COLUMN_TILES_div(rest), (int)ROW_TILES_mod(tile) * height, (int)COLUMN_TILES_mod(rest) * TILE_COLUMNS};
#else
    int rest = COLUMN_TILES_div(tile);
    return {(int)ROW_TILES_div(rest), (int)ROW_TILES_mod(rest) * height, (int)COLUMN_TILES_mod(tile) * TILE_COLUMNS};
#endif
}

FUNCTION const u8 *packed_columns(Env env, Place corner, int block) {
    return (const u8 *)B + (((i64)corner.batch * B_IS_BATCHED * BLOCKS + block) * PADDED_COLUMNS + corner.column) * 128;
}

/* A position in the first operand. Missing spatial axes are the leading ones, and have an extent of 1. */
struct Window {
    int image, z, y, x;
};

FUNCTION Window window_origin(Env env, int row) {
    int line = OUT_X_div(row), plane = OUT_Y_div(line);
    return {(int)OUT_Z_div(plane), (int)(OUT_Z_mod(plane) * STEP_Z - BEFORE_Z),
            (int)(OUT_Y_mod(line) * STEP_Y - BEFORE_Y), (int)(OUT_X_mod(row) * STEP_X - BEFORE_X)};
}

struct Tap {
    int z, y, x, channel;
};

FUNCTION Tap tap_of_block(Env env, Place corner, int block) {
    u32 tap = TAPS_Z * TAPS_Y * TAPS_X > 1 ? BLOCKS_PER_TAP_div(block) : 0;
    int group_start = GROUP_COLUMNS ? corner.column / MAX(GROUP_COLUMNS, 1) * GROUP_CHANNELS : 0;
    return {(int)(tap / (TAPS_Y * TAPS_X) * DILATION_Z), (int)(tap / TAPS_X % TAPS_Y * DILATION_Y),
            (int)(tap % TAPS_X * DILATION_X), (int)(group_start + (block - tap * BLOCKS_PER_TAP) * BLOCK_DEPTH)};
}

/* What a kernel knows of those that run around it. */
struct Surroundings {
    const u8 *upcoming_weights; /* of the next product, which this one asks the L2 cache to fetch */
    u32 upcoming_bytes;         /* a multiple of 4096 */
    u32 runs_backward;          /* to begin with the rows that the cache still holds */
};
