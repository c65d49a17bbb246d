/* Numeric ops that are too rare for device kernels and that other ops cannot express. They run on the host. */
#pragma once

#include "graph/op.h"

/* No inputs. f32 numbers in [0, 1), from a Mersenne Twister. With `seeded`, every run gives the same ones. */
typedef struct RandomAttrs {
    Shape shape;
    bool seeded;
    int64_t seed;
} RandomAttrs;
extern const Op op_random;

extern const Op op_determinant; /* of floats [..., n, n] */
extern const Op op_bit_cast;    /* CastAttrs: the same bits as a number type of the same size */

extern const Op op_inverse; /* of floats [..., n, n]; a singular matrix gives infinities or NaNs */

/* From f32 [rows, n, n], the chance that class i beats class j, to each class's probability, [rows, n]. */
extern const Op op_couple_pairs;

/* The u32 MurmurHash3 of each element's bytes, or each string's. */
typedef struct HashAttrs {
    int64_t seed;
} HashAttrs;
extern const Op op_murmur_hash;

typedef enum RoiMode {
    ROI_ALIGN_AVERAGE, /* of bilinear samples */
    ROI_ALIGN_MAX,     /* of those samples' weighted terms, as ONNX defines it */
    ROI_POOL_MAX       /* of whole pixels */
} RoiMode;

/* Inputs: f32 images [batch, H, W, C], f32 boxes [R, 4] as (x1, y1, x2, y2) in pixels, and each box's i64 batch item.
 * Divides each box into bins, and gives [R, rows, columns, C]. */
typedef struct RoiAttrs {
    RoiMode mode;
    int64_t rows, columns;
    int64_t samples;  /* along each side of a bin; 0 for as many as it has pixels */
    bool whole_pixel; /* a box is at least one pixel wide and high */
} RoiAttrs;
extern const Op op_roi_pool;
