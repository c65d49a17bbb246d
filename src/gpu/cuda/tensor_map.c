/* A product's first operand, described to Hopper's copy engine. Its axes run from the innermost out. */
#include "gpu/cuda/product.h"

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

bool product_suits_copy_engine(const Product *product) {
    for (int i = AXES - product->spatial; i < AXES; i++) {
        const Axis *axis = &product->axes[i];
        int bits = 16 / product->spatial;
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

static void add_layer(Layers *layers, const Product *product, int64_t extent, int64_t stride, int64_t step) {
    layers->extents[layers->rank] = (cuuint64_t)extent;
    layers->strides[layers->rank - 1] = extent == 1 ? 16 : (cuuint64_t)stride * type_size(product->type);
    layers->steps[layers->rank++] = (cuuint32_t)step;
}

static Layers find_layers(const Product *product, const int64_t *symbols) {
    Layers layers = {.rank = 1, .extents = {(cuuint64_t)dim_evaluate(product->channels, symbols)}, .steps = {1}};
    for (int i = 0; i < (product->spatial ? product->spatial : 1); i++) {
        const Axis *axis = &product->axes[AXIS_X - i];
        layers.lower[i] = (int)-dim_evaluate(axis->before, symbols);
        layers.upper[i] = (int)dim_evaluate(axis->after, symbols) - (int)((axis->taps - 1) * axis->dilation);
        add_layer(&layers, product, dim_evaluate(axis->in, symbols), dim_evaluate(axis->stride, symbols), axis->step);
    }
    add_layer(&layers, product, dim_evaluate(product->images, symbols), dim_evaluate(product->image_stride, symbols),
              1);
    return layers;
}

fr_status product_tensor_map(const CudaApi *api, const Product *product, const int64_t *symbols, void *address,
                             int tile_rows, CUtensorMap *map, fr_error *error) {
    Layers layers = find_layers(product, symbols);
    /* As tf32, the engine rounds what it copies. */
    CUtensorMapDataType type =
        product->type == FR_F32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
    cuuint32_t box[] = {(cuuint32_t)(8 * product_chunk(product)), (cuuint32_t)tile_rows, 1};
    if (!product->spatial)
        return CUDA(api, cuTensorMapEncodeTiled, map, type, layers.rank, address, layers.extents, layers.strides, box,
                    layers.steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                    CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return CUDA(api, cuTensorMapEncodeIm2col, map, type, layers.rank, address, layers.extents, layers.strides,
                layers.lower, layers.upper, box[0], box[1], layers.steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}
