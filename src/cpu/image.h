/* A channels-last image under a sliding window. */
#pragma once

#include "cpu/kernel.h"
#include "ops/window.h"

enum { AXIS_Z, AXIS_Y, AXIS_X };

typedef struct Image {
    Sweep sweep; /* axes of one pixel and one tap come first, so that lines are long */
    ptrdiff_t batch_step, steps[MAX_SPATIAL_AXES]; /* of the input, in elements */
    int64_t places;                                /* in the whole result */
} Image;

/* Of a conv, deconv or pool. */
Image image_of(const Call *call, const Window *window, const int64_t *kernel);

/* Images need dense channels, and weights that are not packed at compile must be dense. */
bool image_takes_layout(const Node *node, int input);

/* Neighbouring places on one line of the result. */
typedef struct Stretch {
    int64_t item, at[MAX_SPATIAL_AXES], length;
} Stretch;

/* The longest that begins at `place` and has at most `most` places. */
Stretch stretch_at(const Image *image, int64_t place, int64_t most);
