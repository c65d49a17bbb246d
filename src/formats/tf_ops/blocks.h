/* TensorFlow spells a dilated convolution as SpaceToBatchND, a plain convolution and BatchToSpaceND. The first leaves a
 * note on its result of the image that it cut up. The convolution applies itself to that image too, dilated, and the
 * last takes the image from the note, which leaves the literal nodes unused. */
#pragma once

#include "formats/tf_ops/call.h"

/* All have an entry for each axis of the image. */
typedef struct TfBlocks {
    Value *image;        /* once padded, it is what BatchToSpaceND without crops would give */
    Shape before, after; /* that padding */
    Ints sizes;
} TfBlocks;

/* Each takes NULL, and gives NULL where the note cannot follow. */
const TfBlocks *tf_blocks_unsqueezed(const TfCall *c, const TfBlocks *blocks, int axis);
const TfBlocks *tf_blocks_squeezed(const TfCall *c, const TfBlocks *blocks, int axis);
const TfBlocks *tf_blocks_convolved(const TfCall *c, const TfBlocks *blocks, ConvAttrs attrs, Value *weights);

bool tf_is_channels_first(const TfCall *c);

/* Between the call's data format and channels-last. */
Value *tf_image_in(const TfCall *c, Value *x);
Value *tf_image_out(const TfCall *c, Value *y);
