/* The way from a product's sums to its results. A *piece* is the eight adjacent sums of one row that a thread holds; a
 * warp's pieces cover 8 rows by 32 columns.
 *
 * Follows: gemm_norm.cu, fp8.cu, epilogue.h, taps.cu
 * Parameters:
 *   PER_ROW_BYTES, PER_COLUMN_BYTES              that the epilogue reads for a result, and once for all rows
 *   [ROW_FACTORS], [COLUMN_FACTORS]              that multiply the sums
 *   [A_STEP], [CODES_PER_UNIT]                   that does too; and the result's scale, if it is stored as E4M3
 *   [COLUMN_SHIFTS]                              that are then added to them
 *   [GATE(x)]                                    the function if pairs of columns are gated
 *   STORES_HALVES, STORES_BF16                   whether a piece is narrowed in pairs, and to which half
 *   SPARE_REGISTERS                              that the epilogue may use for operands loaded early
 *   HAS_TWINS, MEETS_STRANGERS                   see gemm.h, and plain_sum */

#if MEETS_STRANGERS
/* The zeros that pad a folded or grouped kernel meet elements that are not its own, and make a NaN of an infinite one.
 * So a NaN is worked out again, slowly, without them. */
FUNCTION f32 plain_sum(Env env, int row, int column) {
    Window origin = SPATIAL ? window_origin(env, row) : Window{0, 0, 0, row};
    int position = interleaved(column);
    f32 sum = 0;
    NO_UNROLL for (int depth = 0; depth < BLOCKS * BLOCK_DEPTH; depth++) {
        int block = depth / BLOCK_DEPTH, within = depth % BLOCK_DEPTH, tap_number = BLOCKS_PER_TAP_div(block);
        Tap tap = tap_of_block(env, {0, row, column}, block);
        int z = origin.z + tap.z, y = origin.y + tap.y, x = origin.x + tap.x;
        bool inside = (u32)z < (u32)IN_Z && (u32)y < (u32)IN_Y && (u32)x < (u32)IN_X;
        if (!weight_at(env, column, tap_number, BLOCKS_PER_TAP_mod(block) * BLOCK_DEPTH + within).exists)
            continue;
        index_t pixel = origin.image * A_STRIDE + z * STRIDE_Z + y * STRIDE_Y + x * STRIDE_X;
        const A_type *weights = (const A_type *)packed_columns(env, {0, 0, position}, block);
        sum = fmaf(inside ? A_get(pixel + tap.channel + within) : 0, A_widen(weights[within ^ position % 8 * CHUNK]),
                   sum);
    }
    return sum;
}
#endif

/* Pieces are numbered by 16 rows, then by 32 columns, then by the half of those rows. */
FUNCTION Place piece_place(Place corner, int piece) {
    int lane = threadIdx.x % 32;
    return {corner.batch, corner.row + piece / (2 * BANDS) * 16 + piece % 2 * 8 + lane / 4,
            corner.column + piece / 2 % BANDS * 32 + lane % 4 * 8};
}

/* `band` has the 16 sums that a thread holds of 16 rows by 32 columns. */
FUNCTION void take_piece(sum_t (&piece)[8], const sum_t *band, int half) {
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
    f32 factor; /* of the row */
#ifdef COLUMN_FACTORS
#define FACTOR_WORDS 8
    float4 factors[2];
#elif defined(COLUMN_SHIFTS)
#define FACTOR_WORDS 4
    u32x4 shifts;
#else
#define FACTOR_WORDS 0
#endif
};

FUNCTION bool is_second_twin(Env env, Place place) {
    return HAS_TWINS && place.column >= COLUMNS / 2;
}

/* These two are the result's own. A place outside it gives the nearest inside, so that loads need no branch. */
FUNCTION index_t result_row(Env env, Place place) {
    return ((index_t)place.batch * ROWS + MIN(place.row, ROWS - 1)) * (1 + HAS_TWINS) + is_second_twin(env, place);
}

FUNCTION int part_column(Env env, Place place, int part) {
    int columns = COLUMNS / SHARERS / (1 + HAS_TWINS);
    return MIN(place.column / SHARERS + part * WIDTH - is_second_twin(env, place) * columns, columns - WIDTH);
}

/* What all rows share, such as a bias. */
FUNCTION void fetch_for_columns(Env env, Place place, Operands &operands) {
    EACH(i, PIECE_PARTS)
    JOIN(fetch_per_column_, WIDTH)(env, 0, part_column(env, place, i), true, &operands.parts[i]);
#ifdef COLUMN_FACTORS
    EACH(i, 2)
    operands.factors[i] = ((const float4 *)COLUMN_FACTORS)[MIN(place.column, PADDED_COLUMNS - 8) / 4 + i];
#elif defined(COLUMN_SHIFTS)
    operands.shifts = ((const u32x4 *)COLUMN_SHIFTS)[MIN(place.column, PADDED_COLUMNS - 8) / 8];
#endif
}

FUNCTION void fetch_for_row(Env env, Place place, Operands &operands) {
    index_t row = result_row(env, place);
    EACH(i, PIECE_PARTS)
    JOIN(fetch_per_row_, WIDTH)(env, row, part_column(env, place, i), true, &operands.parts[i]);
#ifdef ROW_FACTORS
    operands.factor = ROW_FACTORS[row];
#elif defined(A_STEP)
    operands.factor = A_STEP;
#endif
}

FUNCTION void finish_piece(Env env, const Operands &operands, Place place, bool stores, sum_t (&sums)[8],
                           Moments &moments) {
    index_t row = result_row(env, place);
#if defined(ROW_FACTORS) || defined(A_STEP) || HAS_NORM
    UNROLL for (int i = 0; i < 8; i++) sums[i] *= operands.factor;
#endif
#ifdef COLUMN_FACTORS
    UNROLL for (int i = 0; i < 8; i++) sums[i] *= ((const f32 *)operands.factors)[i];
#elif defined(COLUMN_SHIFTS)
    UNROLL for (int i = 0; i < 8; i++) sums[i] += COLUMN_SHIFTS_widen(((const u16 *)&operands.shifts)[i]);
#endif
#ifdef GATE
    UNROLL for (int i = 0; i < 4; i++) sums[i] = GATE(sums[2 * i]) * sums[2 * i + 1];
#endif
    UNROLL for (int i = 0; i < PIECE_PARTS; i++) {
        int column = part_column(env, place, i);
        RESULT_value results[WIDTH];
        JOIN(apply_, WIDTH)(env, operands.parts[i], row, column, sums + i * WIDTH, results);
        bool inside = stores && place.row < ROWS && place.column / SHARERS + i * WIDTH < COLUMNS / SHARERS;
#ifdef CODES_PER_UNIT
        EACH(k, 8)
        results[k] *= CODES_PER_UNIT;
        if (inside)
            *(u32x2 *)((u8 *)RESULT + row * COLUMNS + column) = narrow_eight_to_fp8(results);
#elif STORES_HALVES
        u32x4 bits = narrow_eight<STORES_BF16>(results);
        if (inside)
            *(u32x4 *)(RESULT + row * (COLUMNS / (1 + HAS_TWINS)) + column) = bits;
        moments.add(env, place, bits);
#else
        if (inside)
            JOIN(store_, WIDTH)(env, row, column, results);
#endif
    }
}

FUNCTION bool has_nan(const sum_t (&sums)[8]) {
    sum_t total = (sums[0] + sums[1]) + (sums[2] + sums[3]) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
    return total != total;
}

FUNCTION void redo_piece(Env env, Place place) {
#if MEETS_STRANGERS || HAS_NORM
    Operands operands;
#if HAS_NORM
    Statistics statistics = plain_statistics(env, place.row);
    give_statistics(env, place, statistics, true);
    operands.factor = *MATRIX_FACTOR;
#define SLOW_SUM(column) normed_sum(env, place.row, column, statistics)
#else
#define SLOW_SUM(column) plain_sum(env, place.row, column)
#endif
    f32 sums[8] = {};
    NO_UNROLL for (int i = 0; i < 8; i++) {
        f32 sum = SLOW_SUM(MIN(place.column + i, COLUMNS - 1));
        EACH(k, 8)
        sums[k] = k < 7 ? sums[k + 1] : sum;
    }
    fetch_for_columns(env, place, operands);
    fetch_for_row(env, place, operands);
    Moments none;
    finish_piece(env, operands, place, true, sums, none);
#endif
}

/* Finishes a thread's COUNT pieces, which come in runs of RUN that have the same columns. The compiler merges the loads
 * that a run's pieces share, since no store lies between them. As many operands as fit in SPARE registers are asked for
 * before the sums are worked out, and the rest as finished pieces free their registers. */
template <int COUNT, int RUN, int SPARE> struct Finisher {
    static constexpr int RUNS = COUNT / RUN, ROW_WORDS = MAX(CEIL_DIV(PER_ROW_BYTES * 8 / SHARERS, 4), 1);
    static constexpr int COLUMN_WORDS = MAX(CEIL_DIV(PER_COLUMN_BYTES * 8 / SHARERS, 4) + FACTOR_WORDS, 1);
    static constexpr int EARLY = MIN(COUNT, MAX((SPARE - COLUMN_WORDS) / ROW_WORDS, 1));
    static constexpr int EARLY_RUNS =
        MIN(RUNS, MAX((SPARE - (PER_ROW_BYTES ? EARLY * ROW_WORDS : 0)) / COLUMN_WORDS, 1));
    static constexpr int PACE = ROW_WORDS <= 8 ? 2 : 1, RUN_PACE = COLUMN_WORDS <= (SPARE ? 8 * RUN : 4) ? 2 : 1;
    static constexpr int OWN_ROWS = SPLIT > 1 ? COUNT : RUN;
    Operands operands[COUNT];
#if HAS_NORM
    RowMoments<(OWN_ROWS * LANE_PARTS * 2 <= MAX(SPARE, 8) ? LANE_PARTS : 1)> row_moments[OWN_ROWS];
    f32 matrix_factor;
#endif
    static_assert(COUNT <= 32, "a word has a bit for each piece");

    template <int MORE, typename Locate> __device__ __forceinline__ void fetch_runs(Env env, Locate locate, int first) {
        EACH(i, MORE * RUN)
        if (first * RUN + i < COUNT)
            fetch_for_columns(env, locate(first * RUN + i), operands[first * RUN + i]);
    }

    template <int MORE, typename Locate> __device__ __forceinline__ void fetch_rows(Env env, Locate locate, int first) {
        EACH(i, MORE)
        if (first + i < COUNT)
            fetch_for_row(env, locate(first + i), operands[first + i]);
    }

    template <typename Locate> __device__ __forceinline__ void begin(Env env, Locate locate) {
        fetch_rows<EARLY>(env, locate, 0);
        fetch_runs<EARLY_RUNS>(env, locate, 0);
#if HAS_NORM
        EACH(i, OWN_ROWS)
        row_moments[i].fetch(env, locate(i));
        matrix_factor = *MATRIX_FACTOR;
#endif
    }

    template <typename Locate, typename Take> __device__ __forceinline__ void end(Env env, Locate locate, Take take) {
        u32 spoiled = 0, taken = 0;
        f32 norm_factors[OWN_ROWS];
        Moments moments[OWN_ROWS];
#if HAS_NORM
        EACH(i, OWN_ROWS)
        norm_factors[i] = row_moments[i].scale(env, locate(i)) * matrix_factor;
#endif
        UNROLL for (int i = 0; i < COUNT; i++) {
            sum_t sums[8];
            if (take(i, sums)) {
                Place place = locate(i);
                if (HAS_NORM)
                    operands[i].factor = norm_factors[i % OWN_ROWS];
                bool is_spoiled = MEETS_STRANGERS && place.row < ROWS && has_nan(sums);
                spoiled |= (u32)is_spoiled << i;
                taken |= (u32)1 << i;
                finish_piece(env, operands[i], place, !is_spoiled, sums, moments[i % OWN_ROWS]);
            }
            fetch_rows<PACE>(env, locate, EARLY + i * PACE);
            if (i % RUN == RUN - 1)
                fetch_runs<RUN_PACE>(env, locate, EARLY_RUNS + i / RUN * RUN_PACE);
        }
        EACH(i, OWN_ROWS)
        if (taken >> i & 1)
            moments[i].give(env, locate(i));
        /* These were stored all the same, since a test for each piece would cost registers that few tiles have. */
        EACH(i, HAS_NORM ? OWN_ROWS : 0)
        if (norm_factors[i] < 0 && locate(i).row < ROWS)
            spoiled |= (u32)(((u64)1 << COUNT) - 1) / (u32)(((u64)1 << OWN_ROWS) - 1) << i & taken;
        NO_UNROLL for (int i = 0; i < COUNT && spoiled >> i; i++) if (spoiled >> i & 1) redo_piece(env, locate(i));
    }
};

/* When the depth is split, partial sums meet in shared memory: [slot][part][half of the piece][lane], 16 bytes each. */
FUNCTION int partial_offset(int slot, int part) {
    return (slot * SPLIT + part) * 1024 + threadIdx.x % 32 * 16;
}

/* Always in the same order, so that the same input gives the same bits. */
FUNCTION void add_partials(sum_t (&sums)[8], const u8 *partials, int slot) {
    UNROLL for (int part = 0; part < SPLIT; part++) {
        const u8 *at = partials + partial_offset(slot, part);
        u32x4 low = *(const u32x4 *)at, high = *(const u32x4 *)(at + 512);
        u32 bits[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        UNROLL for (int i = 0; i < 8; i++) sums[i] = part ? sums[i] + bits_sum(bits[i]) : bits_sum(bits[i]);
    }
}
