/* The 3x3 depthwise convolution of floats. The weights of a vector of channels stay in registers, and each column of
 * the image is read once for the up to three sums that it belongs to. */
#pragma once

#include "cpu/simd/vector.h"

typedef struct Column {
    Floats rows[3];
} Column;

INLINE Column column_floats(const SlideRun *run, int64_t x, int64_t channel, int64_t n) {
    Column column = {{splat(0), splat(0), splat(0)}};
    if (__builtin_expect((uint64_t)x < (uint64_t)run->width, 1)) {
        UNROLLED
        for (int k = 0; k < 3; k++)
            column.rows[k] = load_part(run->rows[k] + x * run->steps[k] + channel * 4, n);
    }
    return column;
}

INLINE Floats add_column(Floats sum, Column x, Column weights) {
    UNROLLED
    for (int k = 0; k < 3; k++)
        sum = multiply_add(x.rows[k], weights.rows[k], sum);
    return sum;
}

INLINE void slide_float_line(const SlideRun *run, int64_t channel, int64_t n, int stride, const Column weights[3],
                             Floats start) {
    const Floats low = splat(run->finish.low), high = splat(run->finish.high);
    int64_t x = run->first;
    Floats sum = add_column(start, column_floats(run, x, channel, n), weights[0]), next = start;
    if (stride == 1) {
        Column middle = column_floats(run, x + 1, channel, n);
        sum = add_column(sum, middle, weights[1]);
        next = add_column(start, middle, weights[0]);
    }
    for (ptrdiff_t at = channel, end = at + run->pixels * run->channels; at < end; at += run->channels, x += stride) {
        if (stride == 2)
            sum = add_column(sum, column_floats(run, x + 1, channel, n), weights[1]);
        Column right = column_floats(run, x + 2, channel, n);
        sum = add_column(sum, right, weights[2]);
        if (run->finish.addend)
            sum += load_part(run->finish.addend + at, n);
        store_part(run->out + at, run->finish.clamps ? clamp(sum, low, high) : sum, n);
        Floats begun = add_column(start, right, weights[0]);
        sum = stride == 1 ? add_column(next, right, weights[1]) : begun;
        next = begun;
    }
}

INLINE void slide_float_channels(const SlideRun *lines, int count, int64_t channel, int64_t n, int stride) {
    const Floats start = lines->start ? load_part(lines->start + channel, n) : splat(0);
    Column weights[3];
    UNROLLED
    for (int tap = 0; tap < 9; tap++)
        weights[tap % 3].rows[tap / 3] = load_part(lines->weights + tap * lines->channels + channel, n);
    for (int line = 0; line < count; line++) {
        const SlideRun run = lines[line];
        slide_float_line(&run, channel, n, stride, weights, start);
    }
}

OUTLINE void slide_floats(const SlideRun *lines, int count) {
    const int64_t channels = lines->channels;
    int64_t channel = 0;
    for (; lines->stride == 1 && channel + LANES <= channels; channel += LANES)
        slide_float_channels(lines, count, channel, LANES, 1);
    for (; channel + LANES <= channels; channel += LANES)
        slide_float_channels(lines, count, channel, LANES, 2);
    if (channel < channels)
        slide_float_channels(lines, count, channel, channels - channel, lines->stride == 1 ? 1 : 2);
}
