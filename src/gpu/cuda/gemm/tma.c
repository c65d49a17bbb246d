/* A product's first operand, described to Hopper's tensor memory accelerator (TMA). Its axes run from the innermost
 * out. */
#include "gpu/cuda/gemm/gemm.h"

enum { LARGEST_STEP = 8 };

/* A window's first tap visits a box, whose corners are given relative to the image's. */
static Dim lower_corner(const Axis *axis) {
    return dim_sub(DIM(0), axis->before);
}

static Dim upper_corner(const Axis *axis) {
    return dim_sub(axis->after, DIM((axis->taps - 1) * axis->dilation));
}

static bool fits_signed(Dim dim, int bits) {
    return dim_lowest(dim) >= -(1 << (bits - 1)) && dim_highest(dim) < 1 << (bits - 1);
}

bool gemm_suits_tma(const CudaGemm *gemm) {
    for (int i = AXES - gemm->spatial; i < AXES; i++) {
        const Axis *axis = &gemm->axes[i];
        int bits = 16 / gemm->spatial;
        if (axis->step > LARGEST_STEP || (axis->taps - 1) * axis->dilation >= 1 << bits ||
            !fits_signed(lower_corner(axis), bits) || !fits_signed(upper_corner(axis), bits))
            return false;
    }
    return true;
}

typedef struct Layers {
    unsigned rank;
    cuuint64_t extents[AXES + 2], strides[AXES + 1]; /* in bytes, from the second axis on */
    cuuint32_t steps[AXES + 2];
    int lower[AXES], upper[AXES];
} Layers;

static void add_layer(Layers *layers, const CudaGemm *gemm, int64_t extent, int64_t stride, int64_t step) {
    layers->extents[layers->rank] = (cuuint64_t)extent;
    layers->strides[layers->rank - 1] = extent == 1 ? 16 : (cuuint64_t)stride * type_size(gemm->arithmetic.a);
    layers->steps[layers->rank++] = (cuuint32_t)step;
}

static Layers find_layers(const CudaGemm *gemm, const int64_t *symbols) {
    Layers layers = {.rank = 1, .extents = {(cuuint64_t)dim_evaluate(gemm->channels, symbols)}, .steps = {1}};
    for (int i = 0; i < (gemm->spatial ? gemm->spatial : 1); i++) {
        const Axis *axis = &gemm->axes[AXIS_X - i];
        layers.lower[i] = (int)-dim_evaluate(axis->before, symbols);
        layers.upper[i] = (int)dim_evaluate(axis->after, symbols) - (int)((axis->taps - 1) * axis->dilation);
        add_layer(&layers, gemm, dim_evaluate(axis->in, symbols), dim_evaluate(axis->stride, symbols), axis->step);
    }
    add_layer(&layers, gemm, dim_evaluate(gemm->images, symbols), dim_evaluate(gemm->image_stride, symbols), 1);
    return layers;
}

/* As tf32, the engine rounds what it copies. */
static CUtensorMapDataType copied_type(Arithmetic arithmetic) {
    if (arithmetic.a == FR_F32)
        return arithmetic.exact ? CU_TENSOR_MAP_DATA_TYPE_UINT32 : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    return type_size(arithmetic.a) == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
}

fr_status gemm_tensor_map(const CudaApi *api, const CudaGemm *gemm, const int64_t *symbols, void *address,
                          int tile_rows, CUtensorMap *map, fr_error *error) {
    Layers layers = find_layers(gemm, symbols);
    CUtensorMapDataType type = copied_type(gemm->arithmetic);
    cuuint32_t box[] = {(cuuint32_t)(8 * gemm_chunk(gemm)), (cuuint32_t)tile_rows, 1};
    if (!gemm->spatial)
        return CUDA(api, cuTensorMapEncodeTiled, map, type, layers.rank, address, layers.extents, layers.strides, box,
                    layers.steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                    CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return CUDA(api, cuTensorMapEncodeIm2col, map, type, layers.rank, address, layers.extents, layers.strides,
                layers.lower, layers.upper, box[0], box[1], layers.steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}
