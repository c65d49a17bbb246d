/* A matmul or a convolution, seen as BATCHES products of rows by columns. See kernels/product.cu. */
#pragma once

#include "gpu/cuda/family.h"

#define BLOCK_BYTES 128 /* of depth, that a kernel takes at a time */
#define BAND_COLUMNS 32
#define WIDEST_TILE 256

/* How the first operand reaches the kernel, which reads it in aligned chunks of 16 bytes. */
typedef enum Feed {
    FEED_DIRECT,
    FEED_PADDED, /* through a dense copy: kernels/pack_rows.cu */
    FEED_FOLDED  /* an image with few channels: kernels/fold_image.cu */
} Feed;

typedef struct Axis {
    Dim in, out, stride, before, after;
    int64_t taps, step, dilation;
} Axis;

enum { AXIS_Z, AXIS_Y, AXIS_X, AXES };

typedef struct Product {
    fr_type type;
    bool exact; /* float32 that may not be rounded to tf32 */
    Dim batches, rows, columns;

    Operand a; /* as the node has it */
    Feed feed;
    Shape staged; /* of its dense copy */

    /* What the kernel reads: images of `spatial` axes, the last ones of `axes`. With none, each image is the rows of a
     * batch, which lie along AXIS_X. */
    int spatial;
    Axis axes[AXES];
    Dim images, image_stride, channels;
    int64_t fold, pixel; /* FEED_FOLDED: rows that become one, and the elements in its pixels */
    Dim padding[2];      /* FEED_FOLDED: above and to the left, which the copy includes */

    Operand b; /* [batch axes..., columns, taps..., channels] */
    int batch_axes;
    Dim blocks_per_tap, blocks;
    int64_t groups, merged_groups; /* so many of a convolution's groups run as one */
} Product;

/* False if the node is better left to a portable kernel. */
bool product_describe(const CudaDevice *device, const Node *node, Product *product);

static inline int64_t product_chunk(const Product *product) {
    return 16 / (int64_t)type_size(product->type);
}

int64_t product_group_columns(const Product *product); /* that no tile may straddle; 0 for no such limit */
Dim product_padded_columns(const Product *product);
Dim product_packed_lines(const Product *product);   /* of the second operand, each one block of one column */
Shape product_packed_shape(const Product *product); /* the memory for them, in bytes */
bool product_has_weights(const Product *product, const Node *node); /* that can be packed once */

/* product_ways.c */
void product_list_ways(const Chip *chip, const Product *product, const Node *node, int64_t batches, int64_t rows,
                       const int64_t *hints, Ways *ways);

typedef struct Resources {
    int threads, shared_bytes;
    int crew_registers, feeder_registers; /* wgmma: 0 unless they are shared out unevenly */
    int spare_registers;                  /* for operands of the epilogue */
} Resources;

Resources product_resources(const Way *way);

/* packing.c: each writes a stage. */
void write_packed_columns(Recipe *r, const Product *product, const Operand *to);
Operand write_fed_rows(Recipe *r, const Product *product); /* gives where the kernel reads, at its first element */

/* tensor_map.c */
bool product_suits_copy_engine(const Product *product);
fr_status product_tensor_map(const CudaApi *api, const Product *product, const int64_t *symbols, void *address,
                             int tile_rows, CUtensorMap *map, fr_error *error);
