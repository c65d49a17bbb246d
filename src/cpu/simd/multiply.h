/* The register-tiled matrix product, for any instruction that adds products of 32-bit words to a lane.
 * Each sum runs in order of depth whatever the tile, so cutting a product differently changes no bit of it. */
#pragma once

#include "cpu/simd/estimates.h"

enum {
    DEPTH_UNROLL = COMPACT || COMPILED_AGAIN ? 1 : 8 / TILE_VECTORS,
    POINTER_ROWS = COMPILED_AGAIN ? 1 : 3, /* that are reached from one pointer, by the processor's own addressing */
    /* A tile of up to half the width has registers for twice the rows, and needs them to hide its latencies. */
    TALL_ROWS = LANES == MAX_LANES && ROOMY ? 2 * TILE_ROWS : TILE_ROWS,
    POINTERS = TALL_ROWS / POINTER_ROWS,
    MOST_FETCHED_LINES = ROOMY && !COMPILED_AGAIN ? 3 : 1, /* in a turn, where few tiles must fetch a whole panel */
    ROW_PANELS = 8 / TILE_VECTORS /* that a single row takes at once, for eight independent sums */
};

/* Only products of quads are quick enough for their results' way to memory to matter. */
#ifdef QUAD_TYPE
enum { RECODES = ESTIMATES };
#else
enum { RECODES = false };
#endif

INLINE Floats low_half_twice(Floats x) {
    return permute(x, lane_numbers() & (LANES / 2 - 1));
}

INLINE Floats half_of_each(Floats low, Floats high) {
    return choose(first_lanes(LANES / 2), low, high);
}

/* With `halves`, the last vector has columns for at most half its lanes. An even row's then takes the next row's too.
 */
INLINE void tile_step(Floats sums[TALL_ROWS][TILE_VECTORS], const char *const a[POINTERS], ptrdiff_t a_step,
                      const float *b, int k, int height, int width, bool halves, Accumulate *accumulate) {
    Floats columns[TILE_VECTORS], above = {0};
    UNROLLED
    for (int v = 0; v < width; v++)
        columns[v] = load(b + (k * width + v) * LANES);
    if (halves)
        columns[width - 1] = low_half_twice(columns[width - 1]);
    UNROLLED
    for (int r = 0; r < height; r++) {
        Floats x = splat_bits(a[r / POINTER_ROWS] + r % POINTER_ROWS * a_step + 4 * k);
        UNROLLED
        for (int v = 0; v < width - halves; v++)
            sums[r][v] = accumulate(x, columns[v], sums[r][v]);
        if (halves && r % 2)
            sums[r - 1][width - 1] = accumulate(half_of_each(above, x), columns[width - 1], sums[r - 1][width - 1]);
        above = x;
    }
}

#define FOR_TILE(...)                                                                                                  \
    UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int v = 0; v < width; v++) {                               \
        __VA_ARGS__;                                                                                                   \
    }

#define FOR_POINTERS(...)                                                                                              \
    UNROLLED for (int i = 0; i * POINTER_ROWS < height; i++) {                                                         \
        __VA_ARGS__;                                                                                                   \
    }

/* As FOR_TILE, with `at` the place of each vector in a matrix and `n` its length. One pointer steps from row to row,
 * hidden from the compiler, which would work out every address beforehand and spill them. */
#define FOR_TILE_IN(matrix, step, ...)                                                                                 \
    {                                                                                                                  \
        float *line = (float *)(matrix) + row * (step);                                                                \
        const ptrdiff_t line_step = (step);                                                                            \
        FOR_TILE({                                                                                                     \
            if (v == 0) {                                                                                              \
                line += r ? line_step : 0;                                                                             \
                __asm__("" : "+r"(line));                                                                              \
            }                                                                                                          \
            float *at = line + v * LANES;                                                                              \
            const int64_t n __attribute__((unused)) = v == width - 1 ? last : LANES;                                   \
            __VA_ARGS__;                                                                                               \
        })                                                                                                             \
    }

/* The tile's rows go by as many as fill a vector of bytes. */
INLINE void recode_tile(const Strip *strip, int64_t row, Floats sums[TALL_ROWS][TILE_VECTORS], int height, int width) {
    const Recoding to = strip->recoding;
    const Estimator *estimator = &to.how->estimator;
    const CodeBounds bounds = code_bounds(to.how->low, to.how->high, estimator->margin);
    const ptrdiff_t c_step = strip->c_step;
    const int64_t columns = strip->columns;
    const int together = BYTE_VECTORS / width;
    const float *scales = estimator->scales + to.column, *offsets = estimator->offsets + to.column;
    __asm__("" : "+r"(scales), "+r"(offsets)); /* or the compiler keeps an address for each vector */
    char *bytes = to.to + row * to.step;
    float *c = (float *)strip->c + row * c_step;
    unsigned doubts = 0;
    UNROLLED
    for (int first = 0; first < height; first += together) {
        const int rows = height - first < together ? height - first : together;
        Words some[BYTE_VECTORS];
        UNROLLED
        for (int i = 0; i < rows * width; i++)
            some[i] = (Words)sums[first + i / width][i % width];
        if (__builtin_expect(
                store_estimated(bytes + first * to.step, to.step, some, scales, offsets, &bounds, rows, width, columns),
                1))
            continue;
        UNROLLED
        for (int i = 0; i < rows * width; i++)
            store(c + (first + i / width) * c_step + i % width * LANES, (Floats)some[i]);
        doubts |= ((1u << rows) - 1) << first;
    }
    if (doubts)
        requantize_doubts(to.how, bytes, to.step, (char *)c, c_step * 4, doubts, to.column, columns);
}

/* The main loop of the next function. Each turn fetches that many more lines ahead. */
#define STEP_THROUGH(lines)                                                                                            \
    for (; b != whole; ahead += ahead_step) {                                                                          \
        UNROLLED                                                                                                       \
        for (int line = 0; line < (lines); line++)                                                                     \
            fetch_far(ahead + line * CACHE_LINE);                                                                      \
        UNROLLED                                                                                                       \
        for (int k = 0; k < DEPTH_UNROLL; k++)                                                                         \
            tile_step(sums, a, a_step, b, k, height, width, halves, accumulate);                                       \
        FOR_POINTERS(a[i] += 4 * DEPTH_UNROLL; __asm__("" : "+r"(a[i])))                                               \
        b += DEPTH_UNROLL * width * LANES;                                                                             \
        __asm__("" : "+r"(b));                                                                                         \
    }

/* `height` rows from `row` on, by `width` vectors. */
INLINE void multiply_tile(const Strip *strip, int64_t row, uintptr_t ahead, uintptr_t ahead_step, int height, int width,
                          bool halves, Accumulate *accumulate, bool finishes) {
    const int64_t last = strip->columns - (width - 1) * LANES;
    Floats sums[TALL_ROWS][TILE_VECTORS];
    if (ROOMY && strip->start && !strip->start_step) {
        FOR_TILE(sums[r][v] =
                     r ? sums[0][v] : load_part((const float *)strip->start + v * LANES, v == width - 1 ? last : LANES))
    } else if (strip->start) {
        FOR_TILE_IN(strip->start, strip->start_step, sums[r][v] = load_part(at, n))
    } else {
        FOR_TILE(sums[r][v] = splat(0))
    }
    if (finishes && height >= TILE_ROWS) /* for the next tile */
        FOR_TILE_IN(strip->c, strip->c_step, fetch(at, height * line_step * 4))
    if (finishes && height >= TILE_ROWS && strip->finish.addend)
        FOR_TILE_IN(strip->finish.addend, strip->c_step, fetch(at, height * line_step * 4))
    if (RECODES && height >= TILE_ROWS && strip->recoding.how)
        FOR_TILE(if (v == 0) fetch(strip->recoding.to, (row + height + r) * strip->recoding.step))

    FOR_TILE(if (halves && r % 2 && v == width - 1) sums[r - 1][v] =
                 half_of_each(sums[r - 1][v], low_half_twice(sums[r][v])))

    const ptrdiff_t a_step = strip->a_step;
    const char *first = (const char *)strip->a + row * a_step;
    const float *b = strip->b;
    for (int64_t segments = strip->more_segments;; first += strip->segment_step) {
        const char *a[POINTERS];
        FOR_POINTERS(a[i] = first + i * POINTER_ROWS * a_step)
        const float *end = b + (ptrdiff_t)strip->depth * width * LANES;
        const float *whole = end - strip->depth % DEPTH_UNROLL * width * LANES;
        if (MOST_FETCHED_LINES > 1 && height > TILE_ROWS / 2 && ahead_step > CACHE_LINE)
            STEP_THROUGH(MOST_FETCHED_LINES)
        else
            STEP_THROUGH(1)
        for (; DEPTH_UNROLL > 1 && b != end; b += width * LANES) {
            tile_step(sums, a, a_step, b, 0, height, width, halves, accumulate);
            FOR_POINTERS(a[i] += 4)
        }
        if (segments-- == 0)
            break;
    }

    FOR_TILE(if (halves && r % 2 && v == width - 1) sums[r][v] = permute(sums[r - 1][v], lane_numbers() | LANES / 2))
    if (RECODES && strip->recoding.how) {
        recode_tile(strip, row, sums, height, width);
        return;
    }
    if (finishes && strip->finish.addend)
        FOR_TILE_IN(strip->finish.addend, strip->c_step, sums[r][v] += load_part(at, n))
    if (finishes && strip->finish.clamps) {
        Floats low = splat(strip->finish.low), high = splat(strip->finish.high);
        FOR_TILE(sums[r][v] = clamp(sums[r][v], low, high))
    }
    FOR_TILE_IN(strip->c, strip->c_step, store_part(at, sums[r][v], n))
}

/* One row by ROW_PANELS whole panels. */
INLINE void multiply_row(const Strip *strip, Accumulate *accumulate, bool finishes) {
    Floats sums[ROW_PANELS * TILE_VECTORS];
    UNROLLED
    for (int v = 0; v < COUNT_OF(sums); v++)
        sums[v] = strip->start ? load((const float *)strip->start + v * LANES) : splat(0);
    const float *b = strip->b;
    for (int64_t k = 0; k < strip->depth; k++, b += PANEL) {
        Floats x = splat_bits((const float *)strip->a + k);
        UNROLLED
        for (int v = 0; v < COUNT_OF(sums); v++)
            sums[v] = accumulate(x, load(b + v / TILE_VECTORS * strip->panel_step + v % TILE_VECTORS * LANES), sums[v]);
    }
    UNROLLED
    for (int v = 0; v < COUNT_OF(sums); v++)
        store((float *)strip->c + v * LANES,
              finishes ? finish_lanes(&strip->finish, sums[v], v * LANES, LANES) : sums[v]);
}

#if COMPILED_AGAIN
enum { FEW_ROWS = 64 }; /* with more, the first pass over a panel is too small a part to be worth it */

/* Its tiles are small and its calls dear, so one call takes all that have this height. It has no instruction to fetch
 * ahead, but a load that nothing uses does as well between tiles. */
INLINE void multiply_tiles(const Strip *shared, int64_t row, uintptr_t ahead, uintptr_t ahead_step, int height,
                           int width, bool halves, Accumulate *accumulate, bool finishes) {
    const Strip strip = *shared;
    const uintptr_t each = ahead_step * (uintptr_t)strip.depth, end = (__builtin_wasm_memory_size(0) - 1) << 16;
    for (; row + height <= strip.rows; row += height, ahead += each) {
        for (uintptr_t at = ahead; strip.rows <= FEW_ROWS && ahead && at < ahead + each && at < end; at += 64)
            (void)*(const volatile char *)at; /* NOLINT(performance-no-int-to-ptr): all of its memory can be read */
        multiply_tile(&strip, row, 0, 0, height, width, halves, accumulate, finishes);
    }
}
#else
#define multiply_tiles multiply_tile
#endif

/* A width's kernels are by height, and then these. The halved one is as high as its highest. */
enum { TALL_TILE = TILE_ROWS, HALVED_TILE, TILE_KINDS };

typedef void TileKernel(const Strip *strip, int64_t row, uintptr_t ahead, uintptr_t ahead_step);

static void strip_skip_panels(Strip *strip, int panels) {
    int64_t columns = (int64_t)panels * PANEL;
    strip->b = (const float *)strip->b + panels * strip->panel_step;
    strip->c = (float *)strip->c + columns;
    strip->start = strip->start ? (const float *)strip->start + columns : NULL;
    strip->finish.addend = strip->finish.addend ? strip->finish.addend + columns : NULL;
    strip->columns -= columns;
}

static void multiply_panel(const Strip *strip, TileKernel *const tiles[][TILE_KINDS]) {
    uintptr_t width = (uintptr_t)(strip->columns + LANES - 1) / LANES, ahead = strip->ahead;
    TileKernel *tall = (int)TALL_ROWS > TILE_ROWS ? tiles[width - 1][TALL_TILE] : NULL;
    const bool halves = (int)TALL_ROWS > TILE_ROWS && width > 1 && (strip->columns - 1) % LANES < LANES / 2;
    uint32_t count = (uint32_t)(strip->rows + TILE_HEIGHT - 1) / TILE_HEIGHT;
    count = tall ? (count + 1) / 2 : count;
    const int64_t most = CACHE_LINE * (strip->rows > TILE_ROWS + 1 ? MOST_FETCHED_LINES : 1);
    uintptr_t step = (uintptr_t)min_i64(most, ((uint32_t)(DEPTH_UNROLL * width * sizeof(Floats)) + count - 1) / count);
    for (int64_t row = 0; row < strip->rows; ahead += step * (uintptr_t)(strip->depth / DEPTH_UNROLL)) {
        /* A short tile has too few sums to hide their latency, so the last two share their rows evenly. */
        int64_t left = strip->rows - row, height = left <= TILE_HEIGHT ? left : min_i64(TILE_HEIGHT, (left + 1) / 2);
        const bool is_tall = tall && (left == TALL_ROWS || left >= TALL_ROWS + TILE_ROWS / 2);
        height = is_tall ? TALL_ROWS : height;
        const bool is_halved = halves && (tall ? is_tall : height == TILE_ROWS);
        tiles[width - 1][is_halved ? HALVED_TILE : is_tall ? TALL_TILE : height - 1](strip, row, ahead, step);
        row += COMPILED_AGAIN ? left - left % height : height;
    }
}

static void multiply_strip(const Strip *strip, TileKernel *const tiles[][TILE_KINDS], void (*row)(const Strip *strip)) {
    if (strip->columns <= PANEL) {
        multiply_panel(strip, tiles);
        return;
    }
    Strip rest = *strip;
    for (; rest.columns >= ROW_PANELS * PANEL; strip_skip_panels(&rest, ROW_PANELS))
        row(&rest);
    for (int64_t left = rest.columns; left > 0; left -= PANEL, strip_skip_panels(&rest, 1)) {
        rest.columns = PANEL;
        multiply_panel(&rest, tiles);
    }
}

#define EACH_HEIGHT(X, ...)                                                                                            \
    X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__)
#if TILE_VECTORS == 2
#define EACH_TILE(X, ...) EACH_HEIGHT(X, 1, __VA_ARGS__) EACH_HEIGHT(X, 2, __VA_ARGS__)
#else
#define EACH_TILE(X, ...)                                                                                              \
    EACH_HEIGHT(X, 1, __VA_ARGS__)                                                                                     \
    EACH_HEIGHT(X, 2, __VA_ARGS__) EACH_HEIGHT(X, 3, __VA_ARGS__) EACH_HEIGHT(X, 4, __VA_ARGS__)
#endif

#if LANES == 16 && ROOMY
#define EACH_TALL_TILE(X, ...) X(12, 1, __VA_ARGS__) X(12, 2, __VA_ARGS__)
#define EACH_HALVED_TILE(X, ...) X(12, 2, __VA_ARGS__) X(6, 3, __VA_ARGS__) X(6, 4, __VA_ARGS__)
#else
#define EACH_HALVED_TILE(X, ...)
#define EACH_TALL_TILE(X, ...)
#endif

#define DEFINE_TILE(height, width, name, accumulate, finishes)                                                         \
    static void name##_##height##x##width(const Strip *strip, int64_t row, uintptr_t ahead, uintptr_t ahead_step) {    \
        if ((height) <= TILE_HEIGHT || (height) > TILE_ROWS)                                                           \
            multiply_tiles(strip, row, ahead, ahead_step, height, width, false, accumulate, finishes);                 \
    }
#define DEFINE_HALVED_TILE(height, width, name, accumulate, finishes)                                                  \
    static void name##_halved_##width(const Strip *strip, int64_t row, uintptr_t ahead, uintptr_t ahead_step) {        \
        multiply_tiles(strip, row, ahead, ahead_step, height, width, true, accumulate, finishes);                      \
    }
#define LIST_HALVED_TILE(height, width, name) [(width)-1][HALVED_TILE] = name##_halved_##width,
#define LIST_TILE(height, width, name) [(width)-1][(height)-1] = name##_##height##x##width,
#define LIST_TALL_TILE(height, width, name) [(width)-1][TALL_TILE] = name##_##height##x##width,

/* Defines `name`, a Multiplier's function. It heeds the strip's Finish only if it `finishes`. */
#define DEFINE_MULTIPLY(name, accumulate, finishes)                                                                    \
    EACH_HALVED_TILE(DEFINE_HALVED_TILE, name, accumulate, finishes)                                                   \
    EACH_TALL_TILE(DEFINE_TILE, name, accumulate, finishes)                                                            \
    EACH_TILE(DEFINE_TILE, name, accumulate, finishes) static void name##_row(const Strip *strip) {                    \
        multiply_row(strip, accumulate, finishes);                                                                     \
    }                                                                                                                  \
    static void name(const Strip *strip) {                                                                             \
        static TileKernel *const tiles[TILE_VECTORS][TILE_KINDS] = {                                                   \
            EACH_TILE(LIST_TILE, name) EACH_TALL_TILE(LIST_TALL_TILE, name) EACH_HALVED_TILE(LIST_HALVED_TILE, name)}; \
        multiply_strip(strip, tiles, name##_row);                                                                      \
    }
