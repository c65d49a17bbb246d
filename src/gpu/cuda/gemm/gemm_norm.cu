/* A norm between two products, which takes no launch: one gives the moments of its rows, and the other scales its sums.
 * The rest of the norm is in its weights: see fold_columns.cu.
 *
 * Moments lie as [part][row], where a part is the columns that one warp finishes together.
 *
 * Follows: gemm.cu
 * Parameters:
 *   [RESULT_MOMENTS, PART_COLUMNS]          to give, and the columns in a part
 *   [ROW_MOMENTS, MOMENT_PARTS]             of the first operand, and their parts
 *   [DEPTH, CENTRES, EPSILON]               its rows' length, and the norm
 *   [MATRIX_FACTOR], [STATISTICS]           from fold_columns.cu; and to give, as op_projection says */

/* A warp's pieces, as they are stored, times themselves have each row's squares on the diagonal. Ones in the other
 * eight rows give the sums. */
struct Moments {
#ifdef RESULT_MOMENTS
    f32 sums[4] = {};

    __device__ __forceinline__ void add(Env env, Place place, u32x4 piece) {
        constexpr u32 ones = IS_BF16 ? 0x3f803f80 : 0x3c003c00;
        if (COLUMNS % TILE_COLUMNS != 0 && place.column >= COLUMNS)
            piece = {};
        const u32 low[4] = {piece.x, ones, piece.y, ones}, high[4] = {piece.z, ones, piece.w, ones};
        multiply_add(sums, low, piece.x, piece.y);
        multiply_add(sums, high, piece.z, piece.w);
    }

    /* `place` is of the part's first piece. */
    __device__ __forceinline__ void give(Env env, Place place) const {
        int lane = threadIdx.x % 32;
        float2 moments = lane / 4 % 2 ? float2{sums[3], sums[1]} : float2{sums[2], sums[0]};
        if (lane % 4 == lane / 8 && place.row < ROWS && place.column < COLUMNS)
            ((float2 *)RESULT_MOMENTS)[(index_t)(place.column / PART_COLUMNS) * ROWS + place.row] = moments;
    }
#else
    __device__ void add(Env, Place, u32x4) {}
    __device__ void give(Env, Place) const {}
#endif
};

#ifdef ROW_MOMENTS
#define HAS_NORM 1

/* Past this many deviations from zero, a mean drowns its row in the sums of squares and of products. */
#define FARTHEST_MEAN 16

struct Statistics {
    f32 mean, scale;
};

FUNCTION void give_statistics(Env env, Place place, Statistics statistics, bool wanted) {
#ifdef STATISTICS
    if (wanted && place.column == 0 && place.row < ROWS)
        ((float2 *)STATISTICS)[place.row] = {statistics.mean, statistics.scale};
#endif
}

#define LANE_PARTS CEIL_DIV(MOMENT_PARTS, 4)

/* A lane's share of a row's moments, which the four of a quad divide. The loads queue behind the operands' copies, so
 * they are best only HELD until the sums are there. A larger share is added up at once. */
template <int HELD> struct RowMoments {
    float2 parts[HELD];

    __device__ __forceinline__ void fetch(Env env, Place place) {
        const float2 *own = (const float2 *)ROW_MOMENTS + (index_t)(threadIdx.x % 4) * ROWS + MIN(place.row, ROWS - 1);
        EACH(i, LANE_PARTS) {
            float2 part = i * 4 + threadIdx.x % 4 < MOMENT_PARTS ? own[(index_t)i * 4 * ROWS] : float2{0, 0};
            parts[i % HELD] = i < HELD ? part : float2{parts[i % HELD].x + part.x, parts[i % HELD].y + part.y};
        }
    }

    /* What scales the row; or negative, for one that must be worked out slowly. */
    __device__ __forceinline__ f32 scale(Env env, Place place) const {
        f32 sum = parts[0].x, squares = parts[0].y;
        UNROLL for (int i = 1; i < HELD; i++) sum += parts[i].x, squares += parts[i].y;
        UNROLL for (int mask = 1; mask < 4; mask *= 2) {
            sum += __shfl_xor_sync(0xffffffffu, sum, mask);
            squares += __shfl_xor_sync(0xffffffffu, squares, mask);
        }
        f32 mean = CENTRES ? sum * (1.0f / DEPTH) : 0, variance = squares * (1.0f / DEPTH) - mean * mean + EPSILON;
        bool is_slow = mean * mean > FARTHEST_MEAN * FARTHEST_MEAN * variance || (IS_BF16 && squares > 0x1p100f);
        Statistics statistics = {mean, rsqrt(variance)};
        give_statistics(env, place, statistics, !is_slow);
        return is_slow ? -1 : statistics.scale;
    }
};

FUNCTION Statistics plain_statistics(Env env, int row) {
    f32 sum = 0, squares = 0;
    NO_UNROLL for (int depth = 0; CENTRES && depth < DEPTH; depth++) sum += A_get((index_t)row * DEPTH + depth);
    f32 mean = sum / DEPTH;
    NO_UNROLL for (int depth = 0; depth < DEPTH; depth++) {
        f32 deviation = A_get((index_t)row * DEPTH + depth) - mean;
        squares = fmaf(deviation, deviation, squares);
    }
    return {mean, rsqrt(squares / DEPTH + EPSILON)};
}

FUNCTION f32 normed_sum(Env env, int row, int column, Statistics statistics) {
    int position = interleaved(column);
    f32 sum = 0;
    NO_UNROLL for (int depth = 0; depth < DEPTH; depth++) {
        const A_type *weights = (const A_type *)packed_columns(env, {0, 0, position}, depth / BLOCK_DEPTH);
        f32 normed = (A_get((index_t)row * DEPTH + depth) - statistics.mean) * statistics.scale;
        sum = fmaf(normed, A_widen(weights[depth % BLOCK_DEPTH ^ position % 8 * CHUNK]), sum);
    }
    return sum;
}
#else
#define HAS_NORM 0
#endif
