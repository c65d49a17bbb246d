/* The sliding window that convolutions and pools share. */
#pragma once

#include "graph/builder.h"
#include "ops/linear.h"

#define MAX_SPATIAL_AXES 3

#define WINDOW_FIELDS(type)                                                                                            \
    {"strides", FIELD_INTS, offsetof(type, window.strides), NULL},                                                     \
        {"dilations", FIELD_INTS, offsetof(type, window.dilations), NULL},                                             \
        {"before", FIELD_SHAPE, offsetof(type, window.before), NULL}, {                                                \
        "after", FIELD_SHAPE, offsetof(type, window.after), NULL                                                       \
    }

/* Checks an image's rank, and the window against it. */
bool check_window(Builder *b, const Window *window, const Value *image);

/* The elements from a kernel's first tap to its last, along spatial axis `axis`. */
Dim window_span(Builder *b, const Window *window, int axis, Dim kernel);

/* How many times the window fits in `extent` elements and their padding. */
Dim window_places(Builder *b, const Window *window, int axis, Dim extent, Dim kernel);

/* One spatial axis at concrete extents. */
typedef struct WindowAxis {
    int64_t input, output, kernel, stride, dilation, before, after;
} WindowAxis;

/* Always three axes: leading ones of extent 1 stand in for those that the images lack. */
typedef struct Sweep {
    WindowAxis axes[MAX_SPATIAL_AXES];
    int64_t pixels, places, taps; /* in one input image, one result image and one kernel */
    bool transposed;
} Sweep;

Sweep sweep_of(const Evaluation *e, const Window *window, const int64_t *kernel);

/* A tap of the kernel that falls on a pixel of the input, both by row-major position. */
typedef struct Tap {
    int64_t tap, pixel;
} Tap;

/* Room for the taps of any one place; NULL if out of memory. */
Tap *sweep_new_taps(const Sweep *sweep);

/* Lists in order the taps that feed a place of the result, and returns their number. */
int64_t sweep_taps(const Sweep *sweep, int64_t place, Tap *taps);

/* How many taps of a place fall on the input or its padding. */
int64_t sweep_padded_taps(const Sweep *sweep, int64_t place);
