/* A matmul or a convolution, seen as BATCHES products of rows by columns. See gemm.cu. */
#pragma once

#include "gpu/cuda/tuning/tuned_op.h"
#include "ops/linear.h"

#define BLOCK_BYTES 128 /* of depth, that a kernel takes at a time */
#define BAND_COLUMNS 32
#define WIDEST_TILE 256

/* How the first operand reaches the kernel, which reads it in aligned chunks of 16 bytes. */
typedef enum Feed {
    FEED_DIRECT,
    FEED_PADDED, /* through a dense copy: pack_rows.cu */
    FEED_FOLDED  /* an image with few channels: fold_image.cu */
} Feed;

typedef struct Axis {
    Dim in, out, stride, before, after;
    int64_t taps, step, dilation;
} Axis;

enum { AXIS_Z, AXIS_Y, AXIS_X, AXES };

typedef struct CudaGemm {
    Arithmetic arithmetic;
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
    /* Two results that lie side by side count as one row of twice the columns. The TMA takes as long for a row of few
     * channels as for a whole block, and their windows overlap. */
    bool has_twins;
    int64_t twin_shift; /* from a twin's first tap to the other's, if the image is folded; else from the pair's to the
                           first's */

    /* op_joined_conv's image, or else a count of 0. All of the above describes the whole, with the first part's
     * strides. */
    int part_count;
    Operand parts[MOST_IMAGE_PARTS];

    Operand b;         /* [batch axes..., columns, taps..., channels] */
    bool pairs_halves; /* column i of each half of b becomes column 2 i or 2 i + 1, for a gate */
    int batch_axes;
    Dim blocks_per_tap, blocks;
    int64_t groups, merged_groups; /* so many of a convolution's groups run as one */
} CudaGemm;

/* False if the node is better left to a portable kernel. */
bool gemm_describe(const CudaDevice *device, const Node *node, CudaGemm *gemm);

/* For reading one part of a joined image: that alone, or a dense copy of it if its feed says so. */
CudaGemm gemm_of_part(const CudaGemm *whole, int part);

static inline int gemm_map_count(const CudaGemm *gemm) {
    return gemm->part_count ? gemm->part_count : 1;
}

static inline int64_t gemm_chunk(const CudaGemm *gemm) {
    return 16 / (int64_t)type_size(gemm->arithmetic.a);
}

/* The fewest folded pixels that fill whole chunks. */
static inline int64_t gemm_whole_pixels(const CudaGemm *gemm) {
    int64_t factor = gemm->pixel & -gemm->pixel;
    return factor < gemm_chunk(gemm) ? gemm_chunk(gemm) / factor : 1;
}

int64_t gemm_group_columns(const CudaGemm *gemm); /* that no tile may straddle; 0 for no such limit */
bool gemm_meets_strangers(const CudaGemm *gemm);  /* a weight of padding may meet a float outside its window or group */
int gemm_block_steps(const CudaGemm *gemm);       /* of 32 bytes, that are not padding */
Dim gemm_padded_columns(const CudaGemm *gemm);
Dim gemm_packed_lines(const CudaGemm *gemm);                   /* of the second operand, each one block of one column */
Shape gemm_packed_shape(const CudaGemm *gemm);                 /* the memory for them, in bytes */
bool gemm_has_weights(const CudaGemm *gemm, const Node *node); /* that can be packed once */

/* tile_configs.c */
void gemm_list_configs(const Chip *chip, const CudaGemm *gemm, const Node *node, int64_t batches, int64_t rows,
                       const int64_t *hints, TileConfigs *configs);

bool gemm_is_deep(const CudaGemm *gemm); /* enough for 3xTF32 */

typedef struct Resources {
    int threads, shared_bytes;
    int consumer_registers, producer_registers; /* wgmma: 0 unless they are shared out unevenly */
    int spare_registers;                        /* for operands of the epilogue */
} Resources;

Resources gemm_resources(const CudaGemm *gemm, const TileConfig *config);

static inline int gemm_panels(const TileConfig *config) { /* see gemm_strips_tf32x3.cu */
    return config->columns > 96 ? 2 : 1;
}

/* packing.c */
void stage_taps(Codegen *gen, const CudaGemm *gemm); /* taps.cu */
/* Each of these writes a stage. */
void write_packed_columns(Codegen *gen, const CudaGemm *gemm, const Operand *to);
Operand write_fed_rows(Codegen *gen, const CudaGemm *gemm); /* gives where the kernel reads, at its first element */

/* tma.c */
bool gemm_suits_tma(const CudaGemm *gemm);
fr_status gemm_tensor_map(const CudaApi *api, const CudaGemm *gemm, const int64_t *symbols, void *address,
                          int tile_rows, CUtensorMap *map, fr_error *error);
