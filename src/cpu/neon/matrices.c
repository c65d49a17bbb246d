/* Products by the instructions that multiply two rows of two words by two such columns, into a square of four sums:
 * i8mm's for bytes, and BF16's. */
#include "cpu/neon/vector.h"

enum { ROW_PAIRS = TILE_ROWS / 2, WORD_PAIR = 8 /* bytes */ };

#define FOR_SQUARES(...)                                                                                               \
    UNROLLED for (int c = 0; c < 2 * width; c++) UNROLLED for (int r = 0; r < pairs; r++) {                            \
        __VA_ARGS__;                                                                                                   \
    }

INLINE Floats add_square(Floats sums, Floats rows, Floats columns, bool floats) {
    return floats ? (Floats)vbfmmlaq_f32(sums, (bfloat16x8_t)rows, (bfloat16x8_t)columns)
                  : (Floats)vmmlaq_s32((Words)sums, (int8x16_t)rows, (int8x16_t)columns);
}

OUTLINE void finish_row(const Strip *strip, int64_t row, const Floats *sums, bool floats) {
    FOR_HOT_VECTORS(strip->columns, {
        Floats x = sums[i / LANES];
        if (strip->start) {
            Floats start = load_part((const float *)strip->start + row * strip->start_step + i, n);
            x = floats ? x + start : (Floats)((Bits)x + (Bits)start);
        }
        const ptrdiff_t at = row * strip->c_step + i;
        store_part((float *)strip->c + at, floats ? finish_lanes(&strip->finish, x, at, n) : x, n);
    });
}

/* A last row without a partner is its own. */
INLINE void multiply_tile(const Strip *strip, int64_t row, int pairs, int width, bool floats) {
    const int8_t *a[TILE_ROWS];
    UNROLLED
    for (int r = 0; r < 2 * pairs; r++)
        a[r] = (const int8_t *)strip->a + min_i64(row + r, strip->rows - 1) * strip->a_step;
    Floats sums[ROW_PAIRS][2 * TILE_VECTORS], rows[ROW_PAIRS];
    FOR_SQUARES(sums[r][c] = splat(0))
    const float *b = strip->b;
    for (int64_t segment = 0; segment <= strip->more_segments; segment++)
        for (ptrdiff_t k = segment * strip->segment_step, end = k + 4 * strip->depth; k < end; k += WORD_PAIR) {
            UNROLLED
            for (int r = 0; r < pairs; r++)
                rows[r] = (Floats)vcombine_s8(vld1_s8(a[2 * r] + k), vld1_s8(a[2 * r + 1] + k));
            FOR_SQUARES(sums[r][c] = add_square(sums[r][c], rows[r], load(b + c * LANES), floats))
            b += 2 * width * LANES;
        }
    Floats results[TILE_ROWS][TILE_VECTORS];
    FOR_SQUARES({
        const int64x2_t left = (int64x2_t)sums[r][c & ~1], right = (int64x2_t)sums[r][c | 1];
        results[2 * r + c % 2][c / 2] = (Floats)(c % 2 ? vzip2q_s64(left, right) : vzip1q_s64(left, right));
    })
    for (int r = 0; r < 2 * pairs && row + r < strip->rows; r++)
        finish_row(strip, row + r, results[r], floats);
}

#define EACH_WIDTH(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)
#define EACH_TILE(X, ...) EACH_WIDTH(X, 1, __VA_ARGS__) EACH_WIDTH(X, 2, __VA_ARGS__) EACH_WIDTH(X, 3, __VA_ARGS__)
#define DEFINE_TILE(width, pairs, name, floats)                                                                        \
    static void name##_##pairs##x##width(const Strip *strip, int64_t row) {                                            \
        multiply_tile(strip, row, pairs, width, floats);                                                               \
    }
#define LIST_TILE(width, pairs, name) [(width)-1][(pairs)-1] = name##_##pairs##x##width,

#define DEFINE_MULTIPLY(name, floats)                                                                                  \
    EACH_TILE(DEFINE_TILE, name, floats)                                                                               \
    static void name(const Strip *strip) {                                                                             \
        static void (*const tiles[][ROW_PAIRS])(const Strip *strip, int64_t row) = {EACH_TILE(LIST_TILE, name)};       \
        for (int64_t row = 0; row < strip->rows; row += TILE_ROWS)                                                     \
            tiles[(strip->columns - 1) / LANES][(min_i64(strip->rows - row, TILE_ROWS) - 1) / 2](strip, row);          \
    }

DEFINE_MULTIPLY(multiply_bytes, false)
DEFINE_MULTIPLY(multiply_bf16, true)

static void convert_to_signed(void *to, const void *from, fr_type type, int32_t zero, int64_t count) {
    neon_quads.convert(to, from, type, zero, count);
}

static void convert_to_bf16(void *to, const void *from, fr_type type, int32_t zero, int64_t count) {
    (void)type, (void)zero;
    FOR_HOT_VECTORS(count, vst1_bf16((bfloat16_t *)to + i, vcvt_bf16_f32(load_part((const float *)from + i, n))));
}

const Multiplier neon_matrix_quads = {PACK_BYTE_QUADS,    LANES, PANEL, FR_I8, multiply_bytes, convert_to_signed,
                                      .pairs_words = true};
const Multiplier neon_matrix_bf16 = {PACK_BF16_PAIRS,    LANES, PANEL, FR_NO_TYPE, multiply_bf16, convert_to_bf16,
                                     .pairs_words = true};
