/* Square windows of floats that keep channels apart, or in small groups. A tile is a few neighbouring places by one
 * vector of channels, so each pixel that is read serves every column of the kernel. */
#pragma once

#include "cpu/simd/vector.h"

typedef enum Mixing {
    MIX_NONE,
    MIX_LANES, /* a group is part of a vector */
    MIX_VECTORS
} Mixing;

typedef struct SlideShape {
    Mixing mixing;
    int side, stride, places;
} SlideShape;

enum { MOST_SLIDE_PLACES = 8, MOST_SLIDE_PIXELS = 2 * (MOST_SLIDE_PLACES - 1) + MAX_SLIDE_SIDE };

#define FOR_UP_TO(name, count) _Pragma("GCC unroll 32") for (int name = 0; name < (count); name++)

/* With registers to spare, the odd columns of the kernel have sums of their own, which hides their latency. */
enum { SUM_SETS = TILE_VECTORS > 2 ? 2 : 1 };

/* One row of the kernel, for each channel of a group in turn. `offset` is to the tile's first input channel. */
INLINE void add_kernel_row(const SlideRun *run, SlideShape s, int row, int64_t x, ptrdiff_t offset,
                           const float *weights, Floats sums[2][MOST_SLIDE_PLACES]) {
    const int count = (s.places - 1) * s.stride + s.side;
    const uint8_t *pixels[MOST_SLIDE_PIXELS];
    const ptrdiff_t step = run->steps[row];
    const uintptr_t first = (uintptr_t)run->rows[row] + (uintptr_t)(x * step), padding = (uintptr_t)run->padding;
    FOR_UP_TO(i, count) /* NOLINTNEXTLINE(performance-no-int-to-ptr): the first may be outside the image */
    pixels[i] = (const uint8_t *)((uint64_t)(x + i) < (uint64_t)run->width ? first + (uintptr_t)(i * step) : padding);
    Words source = lane_numbers() & -run->group;
    for (int k = 0; k < (s.mixing == MIX_NONE ? 1 : run->group); k++, source += 1, weights += s.side * LANES) {
        Floats taps[MAX_SLIDE_SIDE];
        FOR_UP_TO(tap, s.side)
        taps[tap] = load(weights + tap * LANES);
        FOR_UP_TO(i, count) {
            Floats value = s.mixing == MIX_VECTORS ? splat_bits(pixels[i] + offset + 4 * k) : load(pixels[i] + offset);
            value = s.mixing == MIX_LANES ? permute(value, source) : value;
            FOR_UP_TO(tap, s.side)
            if (i >= tap && (i - tap) % s.stride == 0 && (i - tap) / s.stride < s.places) {
                Floats *sum = &sums[tap % SUM_SETS][(i - tap) / s.stride];
                *sum = multiply_add(value, taps[tap], *sum);
            }
        }
    }
}

INLINE void slide_line(const SlideRun *run, SlideShape s, int64_t channel, const float *weights, Floats start) {
    const ptrdiff_t offset = 4 * (ptrdiff_t)(s.mixing == MIX_VECTORS ? channel & -run->group : channel);
    const ptrdiff_t row_weights = (ptrdiff_t)run->group * s.side * LANES, channels = (ptrdiff_t)run->channels;
    for (int64_t place = 0; place < run->pixels; place += s.places) {
        Floats sums[2][MOST_SLIDE_PLACES];
        FOR_UP_TO(p, s.places)
        sums[0][p] = start, sums[1][p] = splat(0);
        for (int row = 0; row < s.side; row++)
            if (run->rows[row] != run->padding)
                add_kernel_row(run, s, row, run->first + place * s.stride, offset, weights + row * row_weights, sums);
        const Finish finish = run->finish;
        const int64_t left = run->pixels - place;
        int32_t *out = run->out;
        ptrdiff_t at = (ptrdiff_t)(place * channels + channel);
        FOR_UP_TO(p, s.places) {
            if (p < left)
                store(out + at, finish_lanes(&finish, SUM_SETS == 2 ? sums[0][p] + sums[1][p] : sums[0][p], at, LANES));
            at += channels;
        }
    }
}

/* The last vector overlaps the one before it, unless the channels fill them all. */
INLINE void slide_tiles(const SlideRun *lines, int count, SlideShape s) {
    const float *weights = (const float *)lines->weights;
    for (int64_t next = 0; next < lines->channels; next += LANES, weights += lines->group * s.side * s.side * LANES) {
        const int64_t channel = min_i64(next, lines->channels - LANES);
        const Floats start = lines->start ? load(lines->start + channel) : splat(0);
        for (int line = 0; line < count; line++)
            slide_line(&lines[line], s, channel, weights, start);
    }
}

#define EACH_SLIDE(X, ...) X(1, 7, __VA_ARGS__) X(1, 8, __VA_ARGS__) X(2, 7, __VA_ARGS__) X(2, 8, __VA_ARGS__)
#define DEFINE_SLIDE(stride, places, mixing, side)                                                                     \
    OUTLINE void slide_##mixing##side##stride##places(const SlideRun *run, int count) {                                \
        slide_tiles(run, count, (SlideShape){mixing, side, stride, places});                                           \
    }
#define LIST_SLIDE(stride, places, mixing, side) slide_##mixing##side##stride##places,

EACH_SLIDE(DEFINE_SLIDE, MIX_NONE, 5)
EACH_SLIDE(DEFINE_SLIDE, MIX_NONE, 7)
EACH_SLIDE(DEFINE_SLIDE, MIX_NONE, 9)
EACH_SLIDE(DEFINE_SLIDE, MIX_LANES, 3)
EACH_SLIDE(DEFINE_SLIDE, MIX_VECTORS, 3)

/* Tiles are of seven places or of eight, whichever leaves fewer unused. */
OUTLINE void slide_square(const SlideRun *run, int count) {
    static SlideKernel *const slides[][4] = {{EACH_SLIDE(LIST_SLIDE, MIX_NONE, 5)},
                                             {EACH_SLIDE(LIST_SLIDE, MIX_NONE, 7)},
                                             {EACH_SLIDE(LIST_SLIDE, MIX_NONE, 9)},
                                             {EACH_SLIDE(LIST_SLIDE, MIX_LANES, 3)},
                                             {EACH_SLIDE(LIST_SLIDE, MIX_VECTORS, 3)}};
    const int kind = run->group == 1 ? (run->side - 5) / 2 : run->group < LANES ? 3 : 4;
    slides[kind][2 * (run->stride - 1) + (round_up(run->pixels, 8) <= round_up(run->pixels, 7))](run, count);
}
