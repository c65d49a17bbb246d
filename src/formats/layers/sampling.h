/* Reading an image at places that the data gives. */
#pragma once

#include "formats/layers/values.h"

/* What lies past an edge. A reflection is about the centres of the edge pixels, or about the image's outer edges. */
typedef enum SampleEdge { EDGE_ZEROS, EDGE_BORDER, EDGE_REFLECT_CENTRES, EDGE_REFLECT_EDGES } SampleEdge;

/* `image` is [N, spatial..., C]. `places` has a coordinate in pixels for each spatial axis, all of one shape [N, ...].
 * Gives [N, ..., C]. */
Value *build_sample(Builder *b, Value *image, Value *const *places, ResizeFilter filter, SampleEdge edge);

/* PyTorch's grid_sample: `x` is channels-first, and `grid` [N, ..., axes] runs from -1 to 1, the last axis first. */
Value *build_grid_sample(Builder *b, Value *x, Value *grid, ResizeFilter filter, SampleEdge edge, bool corners);

Value *build_box_corners(Builder *b, Value *boxes); /* [..., 4], from a centre and a size to two opposite corners */
