/* Matrix products and windowed ops. Images are always channels-last, [batch, spatial..., channels], with one to
 * three spatial axes: loaders transpose around these ops, and the layout pass cancels the transposes.
 * None has a bias: that is a map, which fusion makes the epilogue. */
#pragma once

#include "graph/op.h"

/* Inputs: a [..., M, K] and b [..., K, N], each of rank 2 or more, whose batch axes broadcast. They have one type,
 * which is the result's, unless both are 8- or 16-bit integers: those may differ and give i32, and two more optional
 * inputs are zero points to subtract, of the operands' types, which broadcast to [..., M, 1] and [..., 1, N]. */
typedef struct MatmulAttrs {
    bool tf32; /* its f32 operands lose nothing in tf32, so a device may multiply them so at any precision */
} MatmulAttrs;
extern const Op op_matmul;

typedef struct Window {
    Ints strides, dilations; /* one for each spatial axis */
    Shape before, after;     /* padding */
} Window;

/* Inputs: x, and weights [out channels, kernel..., in channels / groups]. Integer operands are as for matmul: x's zero
 * point is a scalar, the weights' a scalar or [out channels], and padding stands for x's zero point. */
typedef struct ConvAttrs {
    Window window;
    int64_t groups;
} ConvAttrs;
extern const Op op_conv;

/* A conv of one group whose image comes in parts, which follow each other along the channels. Inputs: the first part,
 * the weights, and the other parts. The passes make it. */
#define MOST_IMAGE_PARTS 4
extern const Op op_joined_conv;

static inline int image_part_input(int part) {
    return part ? part + 1 : 0;
}

/* The transposed convolution, with ConvAttrs and weights as for conv. x[i] * w[k] adds to y[i*stride + k*dilation -
 * before]. Padding is cut from the full result's ends; a negative amount extends it with zeros. */
extern const Op op_deconv;

typedef enum PoolFunction { POOL_MAX, POOL_AVERAGE, POOL_SUM } PoolFunction;

/* Padding holds no values. An average divides by the taps that fall on the input, and with `count_padding` also those
 * on the padding. `overhang` (rank 0 for none) is further room at the end that is never counted: ONNX's ceil_mode.
 * Integer averages round half away from zero. With `indices`, a max pool's second result is the i64 row-major spatial
 * position of each maximum. */
typedef struct PoolAttrs {
    PoolFunction function;
    Ints kernel;
    Window window;
    Shape overhang;
    bool count_padding, indices;
} PoolAttrs;
extern const Op op_pool;

typedef enum ResizeFilter { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC } ResizeFilter;
typedef enum ResizeGrid {
    GRID_HALF_PIXEL,
    GRID_HALF_PIXEL_SYMMETRIC,
    GRID_PYTORCH_HALF_PIXEL,
    GRID_ALIGN_CORNERS,
    GRID_ASYMMETRIC,
    GRID_TF_HALF_PIXEL,
    GRID_CROP
} ResizeGrid;
typedef enum ResizeRounding { NEAREST_HALF_DOWN, NEAREST_HALF_UP, NEAREST_FLOOR, NEAREST_CEIL } ResizeRounding;

/* Resamples one axis of any layout, as ONNX's Resize does; several axes are several nodes. */
typedef struct ResizeAttrs {
    int64_t axis;
    Dim extent;
    double scale; /* 0 for extent / the input's extent */
    ResizeFilter filter;
    ResizeGrid grid;
    ResizeRounding rounding;
    bool antialias, exclude_outside;
    /* Positions as ONNX Runtime and PyTorch work them out: the quotient by the scale is rounded to f32, which can move
     * a nearest sample, and corners are those of the whole extent even where the scale gives a fraction more. */
    bool rounded;
    double cubic_coefficient, crop_start, crop_end, outside_value;
} ResizeAttrs;
extern const Op op_resize;

/* The filter itself, for kernels that tabulate it. Element `index` of the result is the sum of resize_tap_count
 * weighted elements from `*first`, whose positions are clamped to the axis; or `outside_value` if this returns false.
 */
int64_t resize_tap_count(const ResizeAttrs *attrs, int64_t from_extent, int64_t to_extent);
bool resize_taps(const ResizeAttrs *attrs, int64_t from_extent, int64_t to_extent, int64_t index, int64_t *first,
                 double *weights);
