/* Writes and launches the product kernels. */
#include "base/arithmetic.h"
#include "gpu/cuda/projection.h"
#include "gpu/cuda/vendor.h"
#include "ops/decoding.h"

extern const char cuda_product_cu[], cuda_product_mma_cu[], cuda_product_wgmma_cu[];

/* Kernels count rows and tiles in 32 bits. */
#define MOST_ROWS (INT64_C(1) << 30)

/* As in kernels/product.cu. */
typedef struct Upcoming {
    CUdeviceptr weights;
    uint32_t bytes;
} Upcoming;

typedef struct ProductChoice {
    Product product;
    Dim size;
    Way ways[SIZE_CLASSES];
    Buffer *weights; /* kept alive by the stages that read it */
    Upcoming upcoming;
} ProductChoice;

static fr_status launch_product(Stream *stream, const Call *call, const Launch *launch, const void *context,
                                fr_error *error) {
    const ProductChoice *choice = context;
    const CudaDevice *device = stream_device(stream);
    int64_t size = dim_evaluate(choice->size, call->symbols);
    if (size > MOST_ROWS)
        return fail(error, FR_LIMIT_EXCEEDED, "a product of %lld rows is more than CUDA's kernels take",
                    (long long)size);
    const Way *way = &choice->ways[size_class(size)];
    Upcoming upcoming = choice->upcoming;
    CUtensorMap map;
    bool has_map = way->engine == ENGINE_WGMMA;
    if (has_map)
        TRY(IN_CONTEXT(device, product_tensor_map(device->api, &choice->product, call->symbols,
                                                  buffer_pointer(launch->buffers[0], launch->offsets[0]), way->rows,
                                                  &map, error)));
    return way_launch(stream, way, launch, 1 + has_map, (void *[]){&upcoming, &map}, error);
}

static void declare_image(Recipe *r, const Product *product) {
    stage_constant(r, "SPATIAL", product->spatial);
    stage_constant(r, "A_IS_BATCHED", !dim_is(product->images, 1));
    stage_dim(r, "A_STRIDE", product->image_stride);
    stage_dim(r, "CHANNELS", product->channels);
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &product->axes[i];
        char name = "ZYX"[i];
        stage_dim(r, label_printf("IN_%c", name).chars, axis->in);
        stage_divisor(r, label_printf("OUT_%c", name).chars, product->spatial ? axis->out : DIM(1));
        stage_dim(r, label_printf("STRIDE_%c", name).chars, axis->stride);
        stage_dim(r, label_printf("BEFORE_%c", name).chars, axis->before);
        stage_constant(r, label_printf("TAPS_%c", name).chars, axis->taps);
        stage_constant(r, label_printf("STEP_%c", name).chars, axis->step);
        stage_constant(r, label_printf("DILATION_%c", name).chars, axis->dilation);
    }
    int64_t group_columns = product_group_columns(product);
    stage_constant(r, "GROUP_COLUMNS", group_columns);
    stage_constant(r, "GROUP_CHANNELS",
                   group_columns ? operand_extent(&product->b, -1).value * product->merged_groups : 0);
}

/* Gives the number of tiles, counting a pair as one. */
static Dim declare_tiles(Recipe *r, const Product *product, const Way *way, int64_t typical_rows) {
    Dim row_tiles = dim_ceil_div(product->rows, DIM((int64_t)way->rows * way->pair));
    Dim column_tiles = dim_ceil_div(product->columns, DIM(way->columns));
    Dim tiles = dim_mul(product->batches, dim_mul(row_tiles, column_tiles));
    stage_dim(r, "ROWS", product->rows);
    stage_dim(r, "COLUMNS", product->columns);
    stage_dim(r, "PADDED_COLUMNS", product_padded_columns(product));
    stage_dim(r, "BLOCKS", product->blocks);
    stage_divisor(r, "BLOCKS_PER_TAP", product->blocks_per_tap);
    stage_divisor(r, "ROW_TILES", row_tiles);
    stage_divisor(r, "COLUMN_TILES", column_tiles);
    stage_dim(r, "TILES", tiles);
    stage_constant(r, "B_IS_BATCHED", product->batch_axes > 0);
    stage_constant(r, "ROWS_FIRST", dim_lowest(product->columns) > typical_rows);
    stage_constant(r, "TILE_ROWS", way->rows);
    stage_constant(r, "TILE_COLUMNS", way->columns);
    stage_constant(r, "SPLIT", way->split);
    stage_constant(r, "STAGES", way->stages);
    return tiles;
}

static void declare_epilogue(Recipe *r, const Product *product, const Node *node) {
    int width = 8;
    while (!recipe_multiple_of(r, product->columns, width))
        width /= 2;
    stage_constant(r, "WIDTH", width);
    stage_constant(r, "STORES_PAIRS",
                   width == 8 && product->type != FR_F32 && value_type(node->outputs[0]) == product->type);
    stage_epilogue(r, node, width);
}

/* Gives the number of groups. */
static Dim add_wgmma_source(Recipe *r, fr_type type, const Way *way, const Resources *resources, Dim tiles) {
    stage_constant(r, "CREWS", (int64_t)way->row_parts * way->teams);
    stage_constant(r, "TEAMS", way->teams);
    stage_constant(r, "PAIR", way->pair);
    stage_constant(r, "RESIDENT", way->resident);
    stage_constant(r, "CREW_REGISTERS", resources->crew_registers);
    stage_constant(r, "FEEDER_REGISTERS", resources->feeder_registers);
    stage_wgmma(r, "multiply_strip", type, way->columns, WGMMA_SHARED);
    stage_source(r, cuda_product_wgmma_cu);
    if (way->split > 1)
        return dim_mul(tiles, DIM(way->split));
    int64_t clusters = max_i64(recipe_device(r)->limits.units * way->resident / way->pair, 1);
    return dim_mul(dim_min(tiles, DIM(clusters)), DIM(way->pair));
}

static Dim add_mma_source(Recipe *r, const Way *way, Dim tiles) {
    stage_constant(r, "ROW_WARPS", way->row_parts);
    stage_constant(r, "COLUMN_WARPS", way->column_parts);
    stage_source(r, cuda_product_mma_cu);
    return tiles;
}

static void write_product(Recipe *r, const Node *node, const void *context) {
    const ProductChoice *choice = context;
    const Product *product = &choice->product;
    bool projects = node->op == &op_projection;
    if (projects && write_few_rows(r, node, product, choice->weights))
        return;
    int number = recipe_size_class(r, choice->size);
    const Way *way = &choice->ways[number];
    Shape packed = product_packed_shape(product);
    Operand b =
        choice->weights ? operand_of_buffer(FR_U8, &packed, choice->weights) : recipe_scratch(r, FR_U8, &packed);
    if (!choice->weights)
        write_packed_columns(r, product, &b);
    if (projection_is_quantized(node))
        b = write_expanded_codes(r, node, product, choice->weights);
    Operand a = projects ? write_prologue(r, node, product) : write_fed_rows(r, product);

    Resources resources = product_resources(way);
    stage_operand(r, "A", &a); /* first, where launch_product looks for it */
    stage_operand(r, "B", &b);
    stage_constant(r, "B_IS_CONSTANT", b.is_constant);
    stage_constant(r, "SPARE_REGISTERS", resources.spare_registers);
    declare_image(r, product);
    Dim tiles = declare_tiles(r, product, way, size_class_typical(number));
    declare_epilogue(r, product, node);
    stage_warp_functions(r, product->type, way->engine);
    stage_source(r, cuda_product_cu);
    bool is_wgmma = way->engine == ENGINE_WGMMA;
    Dim groups = is_wgmma ? add_wgmma_source(r, product->type, way, &resources, tiles) : add_mma_source(r, way, tiles);
    recipe_name(r, way->name);
    stage_end_native(
        r, &(NativeStage){{groups, DIM(1), DIM(1)}, resources.threads, resources.shared_bytes, launch_product});
}

static bool takes_product(const CudaDevice *device, const Node *node) {
    Product product;
    return product_describe(device, node, &product);
}

static void list_products(const CudaDevice *device, const Node *node, const int64_t *hints, Ways *ways) {
    Product product;
    product_describe(device, node, &product);
    product_list_ways(&device->chip, &product, node, likely_size(product.batches, hints),
                      likely_size(product.rows, hints), hints, ways);
    if (node->op != &op_projection)
        vendor_list_ways(device, &product, node, ways);
}

static Way guess_way(const CudaDevice *device, const Product *product, const Node *node, int number,
                     const int64_t *hints) {
    int64_t size = size_class_typical(number), rows = ceil_div(size, likely_size(product->batches, hints));
    if (dim_is_constant(product->rows))
        rows = max_i64(product->rows.value, 1);
    Ways ways = {0};
    product_list_ways(&device->chip, product, node, ceil_div(size, rows), rows, hints, &ways);
    return ways.at[0];
}

/* More than a part of the cache would push out what this kernel is still using. */
static Upcoming upcoming_of(const Chip *chip, const Buffer *weights) {
    int64_t bytes = weights ? min_i64((int64_t)weights->size, chip->cache_bytes / 6) : 0;
    return (Upcoming){buffer_address(weights, 0), (uint32_t)(bytes / 4096 * 4096)};
}

static fr_status make_product(CudaDevice *device, const Job *job, const int64_t *hints, bool every_size,
                              Kernel **kernel, fr_error *error) {
    ProductChoice choice = {.weights = job->weights, .upcoming = upcoming_of(&device->chip, job->upcoming)};
    product_describe(device, job->node, &choice.product);
    if (way_is_foreign(&job->way))
        return vendor_make(device, &choice.product, job, hints, kernel, error);
    choice.size = dim_mul(choice.product.batches, choice.product.rows);
    int hinted = size_class(likely_size(choice.size, hints));
    for (int i = 0; i < SIZE_CLASSES; i++)
        choice.ways[i] =
            i == hinted || !every_size ? job->way : guess_way(device, &choice.product, job->node, i, hints);
    KernelOrder order = {job->node->op->name, write_product, &choice, sizeof choice, every_size};
    TRY(gpu_kernel_new(&device->gpu, job->node, &order, hints, kernel, error));
    (*kernel)->absorbed |= job->weights ? packed_inputs(job->node) : 0;
    return FR_OK;
}

const Family product_family = {takes_product, list_products, make_product};
