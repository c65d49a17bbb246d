/* Writes and launches the product kernels. */
#include "base/arithmetic.h"
#include "gpu/cuda/projection/projection.h"
#include "gpu/cuda/vendor/vendor.h"
#include "ops/decoding.h"
#include "passes/match/match.h"

extern const char cuda_gemm_cu[], cuda_gemm_finish_cu[], cuda_gemm_mma_cu[], cuda_gemm_ring_cu[], cuda_gemm_strips_cu[],
    cuda_gemm_strips_tf32x3_cu[], cuda_gemm_wgmma_cu[], cuda_gemm_norm_cu[];

/* Kernels count rows and tiles in 32 bits. */
#define MOST_ROWS (INT64_C(1) << 30)

enum { ROWS_AT_ONCE = 2048 };

/* As in gemm.cu. */
typedef struct Surroundings {
    CUdeviceptr upcoming_weights;
    uint32_t upcoming_bytes, runs_backward;
} Surroundings;

typedef struct GemmChoice {
    CudaGemm gemm;
    Dim size;
    TileConfig configs[SIZE_CLASSES];
    TileConfig sources[SIZE_CLASSES]; /* of the product that gives it moments, which has as many rows */
    Buffer *weights;                  /* kept alive by the stages that read it */
    Surroundings surroundings;
} GemmChoice;

static fr_status launch_product(Stream *stream, const Call *call, const Launch *launch, const void *context,
                                fr_error *error) {
    const GemmChoice *choice = context;
    const CudaDevice *device = stream_device(stream);
    int64_t size = dim_evaluate(choice->size, call->symbols);
    if (size > MOST_ROWS)
        return fail(error, FR_LIMIT_EXCEEDED, "a product of %lld rows is more than CUDA's kernels take",
                    (long long)size);
    const TileConfig *config = &choice->configs[size_class(size)];
    Surroundings surroundings = choice->surroundings;
    CUtensorMap maps[MOST_IMAGE_PARTS];
    bool has_maps = config->engine == ENGINE_WGMMA;
    for (int i = 0; has_maps && i < gemm_map_count(&choice->gemm); i++) {
        CudaGemm part = gemm_of_part(&choice->gemm, i);
        TRY(IN_CONTEXT(device, gemm_tensor_map(device->api, &part, call->symbols,
                                               buffer_pointer(launch->buffers[i], launch->offsets[i]), config->rows,
                                               &maps[i], error)));
    }
    return launch_with_config(stream, config, launch, 1 + has_maps, (void *[]){&surroundings, maps}, error);
}

static void declare_image(Codegen *gen, const CudaGemm *gemm) {
    stage_constant(gen, "SPATIAL", gemm->spatial);
    stage_constant(gen, "A_IS_BATCHED", !dim_is(gemm->images, 1));
    stage_dim(gen, "A_STRIDE", gemm->image_stride);
    stage_dim(gen, "CHANNELS", gemm->channels);
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &gemm->axes[i];
        char name = "ZYX"[i];
        stage_dim(gen, label_printf("IN_%c", name).chars, axis->in);
        stage_divisor(gen, label_printf("OUT_%c", name).chars, gemm->spatial ? axis->out : DIM(1));
        stage_dim(gen, label_printf("STRIDE_%c", name).chars, axis->stride);
        stage_dim(gen, label_printf("BEFORE_%c", name).chars, axis->before);
        stage_constant(gen, label_printf("TAPS_%c", name).chars, axis->taps);
        stage_constant(gen, label_printf("STEP_%c", name).chars, axis->step);
        stage_constant(gen, label_printf("DILATION_%c", name).chars, axis->dilation);
    }
    int64_t group_columns = gemm_group_columns(gemm);
    stage_constant(gen, "GROUP_COLUMNS", group_columns);
    stage_constant(gen, "GROUP_CHANNELS", group_columns ? operand_extent(&gemm->b, -1).value * gemm->merged_groups : 0);
}

/* Gives the number of tiles, counting a pair as one. */
static Dim declare_tiles(Codegen *gen, const CudaGemm *gemm, const TileConfig *config, int64_t typical_rows) {
    Dim row_tiles = dim_ceil_div(gemm->rows, DIM((int64_t)config->rows * config->pair));
    Dim column_tiles = dim_ceil_div(gemm->columns, DIM(config->columns));
    Dim tiles = dim_mul(gemm->batches, dim_mul(row_tiles, column_tiles));
    stage_dim(gen, "ROWS", gemm->rows);
    stage_dim(gen, "COLUMNS", gemm->columns);
    stage_dim(gen, "PADDED_COLUMNS", gemm_padded_columns(gemm));
    stage_dim(gen, "BLOCKS", gemm->blocks);
    stage_divisor(gen, "BLOCKS_PER_TAP", gemm->blocks_per_tap);
    stage_divisor(gen, "ROW_TILES", row_tiles);
    stage_divisor(gen, "COLUMN_TILES", column_tiles);
    stage_dim(gen, "TILES", tiles);
    stage_constant(gen, "B_IS_BATCHED", gemm->batch_axes > 0);
    bool rows_first = dim_lowest(gemm->columns) > typical_rows;
    int64_t cached = ((const CudaDevice *)codegen_device(gen))->chip.cache_bytes / 4 / BLOCK_BYTES;
    bool is_large = rows_first && !gemm->batch_axes && dim_lowest(gemm->blocks) > cached / typical_rows;
    stage_constant(gen, "ROWS_FIRST", rows_first);
    stage_constant(gen, "ROWS_AT_ONCE", is_large && typical_rows > ROWS_AT_ONCE ? ROWS_AT_ONCE : 0);
    stage_constant(gen, "TILE_ROWS", config->rows);
    stage_constant(gen, "TILE_COLUMNS", config->columns);
    stage_constant(gen, "SPLIT", config->split);
    stage_constant(gen, "STAGES", config->stages);
    return tiles;
}

static void declare_epilogue(Codegen *gen, const Node *node) {
    int width = node->op == &op_projection && ATTRS(node, ProjectionAttrs)->gates ? 4 : 8;
    while (!codegen_multiple_of(gen, value_extent(node->outputs[0], -1), width))
        width /= 2;
    stage_constant(gen, "WIDTH", width);
    stage_constant(gen, "STORES_HALVES", width == 8 && type_is_half(value_type(node->outputs[0])));
    stage_constant(gen, "STORES_BF16", value_type(node->outputs[0]) == FR_BF16);
    stage_epilogue(gen, node, width);
    stage_epilogue_by_axis(gen, node, width);
    stage_projection_gate(gen, node);
}

static void add_strips(Codegen *gen, const CudaGemm *gemm, const TileConfig *config) {
    Arithmetic arithmetic = gemm->arithmetic;
    stage_wgmma(gen, "multiply_strip", arithmetic, config->columns, arithmetic.exact ? WGMMA_REGISTERS : WGMMA_SHARED);
    if (arithmetic.exact) {
        stage_constant(gen, "PANELS", gemm_panels(config));
        stage_wgmma(gen, "multiply_panel", arithmetic, config->columns / gemm_panels(config), WGMMA_REGISTERS);
    } else {
        stage_constant(gen, "BLOCK_STEPS", gemm_block_steps(gemm));
    }
    stage_source(gen, arithmetic.exact ? cuda_gemm_strips_tf32x3_cu : cuda_gemm_strips_cu);
}

/* Gives the number of groups. */
static Dim add_wgmma_source(Codegen *gen, const CudaGemm *gemm, const TileConfig *config, const Resources *resources,
                            Dim tiles) {
    stage_constant(gen, "CONSUMERS", (int64_t)config->row_parts * config->teams);
    stage_constant(gen, "TEAMS", config->teams);
    stage_constant(gen, "PAIR", config->pair);
    stage_constant(gen, "RESIDENT", config->resident);
    stage_constant(gen, "CONSUMER_REGISTERS", resources->consumer_registers);
    stage_constant(gen, "PRODUCER_REGISTERS", resources->producer_registers);
    stage_source(gen, cuda_gemm_ring_cu);
    add_strips(gen, gemm, config);
    stage_source(gen, cuda_gemm_wgmma_cu);
    if (config->split > 1)
        return dim_mul(tiles, DIM(config->split));
    int64_t clusters = max_i64(codegen_device(gen)->limits.units * config->resident / config->pair, 1);
    return dim_mul(dim_min(tiles, DIM(clusters)), DIM(config->pair));
}

static Dim add_mma_source(Codegen *gen, const TileConfig *config, Dim tiles) {
    stage_constant(gen, "ROW_WARPS", config->row_parts);
    stage_constant(gen, "COLUMN_WARPS", config->column_parts);
    stage_source(gen, cuda_gemm_mma_cu);
    return tiles;
}

static ProjectionOperands write_operands(Codegen *gen, const GemmChoice *choice) {
    Shape packed = gemm_packed_shape(&choice->gemm);
    ProjectionOperands operands = {.b = choice->weights ? operand_of_buffer(FR_U8, &packed, choice->weights)
                                                        : codegen_scratch(gen, FR_U8, &packed)};
    if (!choice->weights)
        write_packed_columns(gen, &choice->gemm, &operands.b);
    for (int i = 0; i < gemm_map_count(&choice->gemm); i++) {
        CudaGemm part = gemm_of_part(&choice->gemm, i);
        operands.a[i] = write_fed_rows(gen, &part);
    }
    return operands;
}

/* The first operand comes first, where launch_product looks for it. */
static void declare_operands(Codegen *gen, const CudaGemm *gemm, const ProjectionOperands *operands) {
    int64_t first_channel = 0;
    for (int i = 0; i < MOST_IMAGE_PARTS; i++) {
        if (i < gemm_map_count(gemm))
            stage_operand(gen, i ? label_printf("A%d", i).chars : "A", &operands->a[i]);
        if (i > 0)
            stage_constant(gen, label_printf("PART%d_AT", i).chars, first_channel);
        first_channel += i < gemm->part_count ? operand_extent(&gemm->parts[i], -1).value : 0;
    }
    stage_constant(gen, "PARTS", gemm_map_count(gemm));
    stage_operand(gen, "B", &operands->b);
    stage_constant(gen, "B_IS_CONSTANT", operands->b.is_constant);
    if (operands->row_factors.type)
        stage_operand(gen, "ROW_FACTORS", &operands->row_factors);
    if (operands->column_factors.type)
        stage_operand(gen, "COLUMN_FACTORS", &operands->column_factors);
}

static void write_product(Codegen *gen, const Node *node, const void *context) {
    const GemmChoice *choice = context;
    const CudaGemm *gemm = &choice->gemm;
    bool projects = node->op == &op_projection;
    if (projects && write_projection(gen, node, gemm, choice->weights))
        return;
    int number = codegen_size_class(gen, choice->size);
    const TileConfig *config = &choice->configs[number];
    ProjectionOperands operands =
        projects ? write_projection_operands(gen, node, gemm, choice->weights) : write_operands(gen, choice);

    Resources resources = gemm_resources(gemm, config);
    declare_operands(gen, gemm, &operands);
    if (projects) {
        declare_folded_norm(gen, node, gemm, choice->weights, config, &choice->sources[number]);
        stage_projection_steps(gen, node);
    }
    stage_constant(gen, "SPARE_REGISTERS", resources.spare_registers);
    declare_image(gen, gemm);
    Dim tiles = declare_tiles(gen, gemm, config, size_class_typical(number));
    declare_epilogue(gen, node);
    stage_warp_functions(gen, gemm->arithmetic, config->engine);
    if (projection_is_fp8(node))
        stage_fp8_functions(gen);
    stage_constant(gen, "HAS_TWINS", gemm->has_twins);
    stage_constant(gen, "MEETS_STRANGERS", gemm_meets_strangers(gemm));
    if (gemm_meets_strangers(gemm))
        stage_taps(gen, gemm);
    stage_source(gen, cuda_gemm_cu);
    stage_source(gen, cuda_gemm_norm_cu);
    stage_source(gen, cuda_gemm_finish_cu);
    bool is_wgmma = config->engine == ENGINE_WGMMA;
    Dim groups = is_wgmma ? add_wgmma_source(gen, gemm, config, &resources, tiles) : add_mma_source(gen, config, tiles);
    codegen_name(gen, config->name);
    stage_end_native(
        gen, &(NativeStage){{groups, DIM(1), DIM(1)}, resources.threads, resources.shared_bytes, launch_product});
}

static bool takes_product(const CudaDevice *device, const Node *node) {
    CudaGemm gemm;
    return gemm_describe(device, node, &gemm);
}

static void list_products(const CudaDevice *device, const Node *node, const int64_t *hints, TileConfigs *configs) {
    CudaGemm gemm;
    gemm_describe(device, node, &gemm);
    gemm_list_configs(&device->chip, &gemm, node, likely_size(gemm.batches, hints), likely_size(gemm.rows, hints),
                      hints, configs);
    if (node->op == &op_matmul || node->op == &op_conv)
        vendor_list_configs(device, &gemm, node, configs);
    else if (node->op == &op_projection && node->inputs[PROJECTION_EXPERTS]) /* which uses none of them */
        configs->count = 1;
}

static TileConfig guess_config(const CudaDevice *device, const CudaGemm *gemm, const Node *node, int number,
                               const int64_t *hints) {
    int64_t size = size_class_typical(number), rows = ceil_div(size, likely_size(gemm->batches, hints));
    if (dim_is_constant(gemm->rows))
        rows = max_i64(gemm->rows.value, 1);
    TileConfigs configs = {0};
    gemm_list_configs(&device->chip, gemm, node, ceil_div(size, rows), rows, hints, &configs);
    return configs.at[0];
}

/* A job that has no pick yet, as a candidate's source has not, gets the guess. */
static void choose_by_class(const CudaDevice *device, const Job *job, const CudaGemm *gemm, const int64_t *hints,
                            bool every_size, TileConfig configs[SIZE_CLASSES]) {
    int hinted = size_class(likely_size(dim_mul(gemm->batches, gemm->rows), hints));
    TileConfig pick = job->config.rows ? job->config : guess_config(device, gemm, job->node, hinted, hints);
    for (int i = 0; i < SIZE_CLASSES; i++)
        configs[i] = every_size && i != hinted ? guess_config(device, gemm, job->node, i, hints) : pick;
}

/* More than a part of the cache would push out what this kernel is still using. */
static Surroundings surroundings_of(const Chip *chip, const Job *job) {
    int64_t bytes = job->upcoming ? min_i64((int64_t)job->upcoming->size, chip->cache_bytes / 6) : 0;
    return (Surroundings){buffer_address(job->upcoming, 0), (uint32_t)(bytes / 4096 * 4096), job->runs_backward};
}

/* The epilogue's operands that lie as the result does. A thread reads its part of them before it stores that part.
 * Bytes are slower so: a store drops from the L1 cache the rest of a line, which is still to be read. */
static uint32_t residuals_of(const Node *node) {
    const Value *result = node->outputs[0];
    uint32_t residuals = 0;
    /* A norm's slow rows are stored twice, and other projections may run on other kernels. */
    if (node->op == &op_projection && (node->inputs[PROJECTION_MOMENTS] || !projection_is_linked(node)))
        return 0;
    for (int i = node_own_input_count(node); i < min_i64(node->input_count, 32); i++) {
        const Value *input = node->inputs[i];
        bool is_alike = type_size(value_type(input)) == type_size(value_type(result)) &&
                        type_size(value_type(input)) > 1 && is_whole_storage(input);
        residuals |= (uint32_t)is_alike << i;
    }
    return residuals;
}

static fr_status make_product(CudaDevice *device, const Job *job, const int64_t *hints, bool every_size,
                              Kernel **kernel, fr_error *error) {
    GemmChoice choice = {.weights = job->weights, .surroundings = surroundings_of(&device->chip, job)};
    gemm_describe(device, job->node, &choice.gemm);
    if (config_is_vendor(&job->config))
        return vendor_make(device, &choice.gemm, job, hints, kernel, error);
    choice.size = dim_mul(choice.gemm.batches, choice.gemm.rows);
    choose_by_class(device, job, &choice.gemm, hints, every_size, choice.configs);
    if (job->source) {
        CudaGemm source;
        gemm_describe(device, job->source->node, &source);
        choose_by_class(device, job->source, &source, hints, every_size, choice.sources);
    }
    KernelOrder order = {job->node->op->name, write_product, &choice, sizeof choice, every_size};
    TRY(gpu_kernel_new(&device->gpu, job->node, &order, hints, kernel, error));
    (*kernel)->overwrites = residuals_of(job->node);
    (*kernel)->absorbed |= job->weights ? packed_inputs(job->node) : 0;
    return FR_OK;
}

const TunedOp tuned_gemm = {takes_product, list_products, make_product};
