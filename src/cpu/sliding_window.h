/* Slides a window over an image where it lies: depthwise convolution, pooling, the sums of a transposed convolution,
 * and convolution to a few channels. */
#pragma once

#include "cpu/epilogue.h"
#include "cpu/image.h"

#define MAX_WINDOW_TAPS (1 << 14)

typedef struct Windows {
    /* The op sets these. */
    Image image;
    TapFunction function;
    int64_t groups, channels;      /* a group's channels are next to each other in the input; most have one group */
    ptrdiff_t group_step;          /* of the input */
    ptrdiff_t tap_step;            /* of the input, where each tap has values of its own */
    int32_t narrow_group, spread;  /* with TAPS_GROUPED, as in a TapRun */
    int64_t depth;                 /* with TAPS_DOTS */
    bool averages, counts_padding; /* with TAPS_SUM */
    bool weights_in_scratch;       /* at its beginning, and not the kernel's */
    Rooms rooms;                   /* may hold what the op needs besides */

    /* windows_bind sets these. */
    int64_t tasks, longest_stretch;
    bool in_result, pools_lines;
    size_t offsets_at, sums_at, registers_at;
} Windows;

/* `result` takes 32-bit sums unless the call has an epilogue that makes something else of them. */
void windows_bind(Call *call, Windows *windows);
/* On one thread: the places from `first` up to `end`. `input` begins `skipped` elements into the image. */
void windows_run_places(const Call *call, const Windows *windows, const void *input, int64_t skipped, int64_t first,
                        int64_t end, int thread);
void windows_run(Stream *stream, const Call *call, const Windows *windows, const void *input, void *result,
                 int32_t zero);
