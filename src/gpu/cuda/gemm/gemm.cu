/* What the two product kernels share: the order of tiles, a convolution's windows, and the way from sums to results.
 *
 * Each of BATCHES products has ROWS by COLUMNS results, and a depth of BLOCKS blocks of 128 bytes. A *piece* is the
 * eight adjacent sums of one row that a thread holds; a warp's pieces cover 8 rows by 32 columns.
 *
 * Follows: warp.cu, epilogue.h, hopper.cu
 * Parameters:
 *   B, B_IS_BATCHED, B_IS_CONSTANT               the packed second operand
 *   ROWS, COLUMNS, PADDED_COLUMNS, BLOCKS        as above
 *   TILE_ROWS, TILE_COLUMNS, STAGES, SPLIT       the tile config: a tile, the blocks in flight, and the parts of the
 *                                                depth
 *   TILES, ROW_TILES, COLUMN_TILES, ROWS_FIRST   how many tiles there are, and which way their numbers run
 *   SPATIAL, BLOCKS_PER_TAP                      a convolution's spatial axes, or 0; the blocks of depth in one tap
 *   OUT_*, TAPS_*, STEP_*, DILATION_*, BEFORE_*  for X, Y and Z: the result's extent and the window
 *   GROUP_COLUMNS, GROUP_CHANNELS                of one group of a grouped convolution, or 0
 *   [ROW_FACTORS], [GATE(x)]                     that multiply the sums; the function if pairs of columns are gated
 *   STORES_PAIRS                                 whether two threads join their pieces for a wider store
 *   SPARE_REGISTERS                              that the epilogue may use for operands loaded early */

#define BLOCK_DEPTH (8 * CHUNK)
#define BANDS (TILE_COLUMNS / 32)
#define ROW_BYTES (TILE_ROWS * 128) /* of one block of each operand's tile */
#define COLUMN_BYTES (TILE_COLUMNS * 128)
#define STAGE_BYTES (ROW_BYTES + COLUMN_BYTES)

struct Place {
    int batch, row, column;
};

/* Groups that run at the same time share the larger operand's tile, so that it comes from memory once. */
FUNCTION Place tile_corner(Env env, int tile, int height) {
#if ROWS_FIRST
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

/* The weights of the next product, which this one asks the L2 cache to fetch. */
struct Upcoming {
    const u8 *weights;
    u32 bytes; /* a multiple of 4096 */
};

/* Pieces are numbered by 16 rows, then by 32 columns, then by the half of those rows. */
FUNCTION Place piece_place(Place corner, int piece) {
    int lane = threadIdx.x % 32;
    return {corner.batch, corner.row + piece / (2 * BANDS) * 16 + piece % 2 * 8 + lane / 4,
            corner.column + piece / 2 % BANDS * 32 + lane % 4 * 8};
}

/* `band` has the 16 sums that a thread holds of 16 rows by 32 columns. */
FUNCTION void take_piece(f32 (&piece)[8], const f32 *band, int half) {
    UNROLL for (int i = 0; i < 8; i++) piece[i] = band[i / 2 * 4 + half * 2 + i % 2];
}

#ifdef GATE
#define SHARERS 2 /* columns for each of the result's */
#else
#define SHARERS 1
#endif
#define PIECE_PARTS (8 / SHARERS / WIDTH)

/* What the epilogue reads for one piece. */
struct Operands {
    JOIN(Fetched_, WIDTH) parts[PIECE_PARTS];
#ifdef ROW_FACTORS
    f32 factor;
#endif
};

/* A place outside the result reads the nearest inside, which needs no branch. */
FUNCTION Operands fetch_piece(Env env, Place place) {
    Operands operands;
    index_t row = (index_t)place.batch * ROWS + MIN(place.row, ROWS - 1);
    UNROLL for (int i = 0; i < PIECE_PARTS; i++) {
        operands.parts[i] =
            JOIN(fetch_, WIDTH)(env, row, MIN(place.column / SHARERS + i * WIDTH, COLUMNS / SHARERS - WIDTH));
    }
#ifdef ROW_FACTORS
    operands.factor = ROW_FACTORS[row];
#endif
    return operands;
}

FUNCTION void finish_piece(Env env, const Operands &operands, Place place, f32 (&sums)[8]) {
    index_t row = (index_t)place.batch * ROWS + place.row;
#ifdef ROW_FACTORS
    UNROLL for (int i = 0; i < 8; i++) sums[i] *= operands.factor;
#endif
#ifdef GATE
    UNROLL for (int i = 0; i < 4; i++) sums[i] = GATE(sums[2 * i]) * sums[2 * i + 1];
#endif
    UNROLL for (int i = 0; i < PIECE_PARTS; i++) {
        int column = place.column / SHARERS + i * WIDTH;
        RESULT_value results[WIDTH];
        JOIN(apply_, WIDTH)(env, operands.parts[i], row, column, sums + i * WIDTH, results);
        bool inside = place.row < ROWS && column < COLUMNS / SHARERS;
#if STORES_PAIRS
        u32x4 bits = narrow_eight(results);
        if (inside)
            *(u32x4 *)(RESULT + row * COLUMNS + column) = bits;
#else
        if (inside)
            JOIN(store_, WIDTH)(env, row, column, results);
#endif
    }
}

/* Finishes a thread's COUNT pieces. As many operands as fit in SPARE registers are asked for before the sums are
 * worked out, and the rest as finished pieces free their registers. */
template <int COUNT, int SPARE> struct Finisher {
    static constexpr int WORDS = (sizeof(Operands) + 3) / 4;
    static constexpr int EARLY = MIN(COUNT, MAX(SPARE / WORDS, 1)), PACE = WORDS <= 8 ? 2 : 1;
    Operands operands[COUNT];

    template <typename Locate> __device__ __forceinline__ void begin(Env env, Locate locate) {
        UNROLL for (int i = 0; i < EARLY; i++) operands[i] = fetch_piece(env, locate(i));
    }

    template <typename Locate, typename Take> __device__ __forceinline__ void end(Env env, Locate locate, Take take) {
        UNROLL for (int i = 0; i < COUNT; i++) {
            f32 sums[8];
            if (take(i, sums))
                finish_piece(env, operands[i], locate(i), sums);
            UNROLL for (int j = 0; j < PACE; j++) {
                int next = EARLY + i * PACE + j;
                if (next < COUNT)
                    operands[next] = fetch_piece(env, locate(next));
            }
        }
    }
};

/* When the depth is split, partial sums meet in shared memory: [slot][part][half of the piece][lane], 16 bytes each. */
FUNCTION int partial_offset(int slot, int part) {
    return (slot * SPLIT + part) * 1024 + threadIdx.x % 32 * 16;
}

/* Always in the same order, so that the same input gives the same bits. */
FUNCTION void add_partials(f32 (&sums)[8], const u8 *partials, int slot) {
    UNROLL for (int part = 0; part < SPLIT; part++) {
        const u8 *at = partials + partial_offset(slot, part);
        float4 low = *(const float4 *)at, high = *(const float4 *)(at + 512);
        f32 values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        UNROLL for (int i = 0; i < 8; i++) sums[i] = part ? sums[i] + values[i] : values[i];
    }
}
