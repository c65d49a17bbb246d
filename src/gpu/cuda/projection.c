#include "gpu/cuda/projection.h"

#include "base/arithmetic.h"
#include "gpu/sources.h"
#include "ops/decoding.h"

extern const char cuda_steps_cu[], cuda_pack_codes_cu[], cuda_expand_codes_cu[], cuda_prologue_cu[],
    cuda_prologue_rows_cu[], cuda_few_rows_cu[];

enum {
    STRIP_COLUMNS = 16,
    STEP_DEPTH = 64,
    MMA_ROWS = 8,
    MOST_ROWS_BY_CODES = 32, /* reading codes several times is cheaper than expanding them */
    DEEPEST = 1 << 16,
    COPY_THREADS = 256
};

static const ProjectionAttrs *attrs_of(const Node *node) {
    return node->attrs;
}

bool projection_is_quantized(const Node *node) {
    return node->op == &op_projection && attrs_of(node)->blocks.bits != 0;
}

static int64_t depth_of(const Node *node) {
    return value_extent(node->inputs[PROJECTION_X], -1).value;
}

static int64_t steps_of(const Node *node) {
    return ceil_div(depth_of(node), STEP_DEPTH);
}

static int64_t strips_of(const Node *node) {
    return round_up(value_extent(node->outputs[0], -1).value, BAND_COLUMNS) / STRIP_COLUMNS;
}

static int step_bytes(const Node *node) {
    if (!projection_is_quantized(node))
        return STRIP_COLUMNS * BLOCK_BYTES;
    int parameters = node->inputs[PROJECTION_ZEROS] ? 2 : 1;
    return 512 + 32 * parameters * (int)type_size(value_type(node->inputs[PROJECTION_SCALES]));
}

/* How kernels/few_rows.cu divides its work and its shared memory. */
typedef struct Crew {
    int rows, warps, slots, batch, groups;
    int row_pitch, sums_at, partials_at, ring_at, shared_bytes;
} Crew;

/* Two kernels share a multiprocessor, so that one fetches its weights while the other works. But two groups of one
 * kernel must not, or they finish long after the rest. So a projection after a norm takes more than half of the shared
 * memory, and leaves room on each multiprocessor for just one group of the projection that follows it. */
static int shared_memory_share(const Chip *chip, bool is_larger) {
    int half = chip_shared_bytes(chip, 2), excess = half / 10;
    return is_larger ? half + excess : half - excess;
}

static Crew plan_crew(const Chip *chip, const Node *node, int rows) {
    Prologue prologue = attrs_of(node)->prologue;
    bool is_quantized = projection_is_quantized(node);
    bool is_larger = prologue == PROLOGUE_RMS_NORM || prologue == PROLOGUE_LAYER_NORM;
    int steps = (int)steps_of(node), strips = (int)strips_of(node);
    Crew crew = {.rows = rows, .warps = steps > 8 ? 16 : 8, .groups = (int)min_i64(strips, chip->units)};
    crew.row_pitch = steps * STEP_DEPTH * 2 + (is_quantized ? 64 : 16); /* each spreads its reads over the banks */
    crew.sums_at = rows * crew.row_pitch;
    crew.partials_at = (int)round_up(crew.sums_at + 2 * steps * rows * 4, 128);
    crew.ring_at = crew.partials_at + crew.warps * MMA_ROWS * STRIP_COLUMNS * 4;
    int share = shared_memory_share(chip, is_larger), round_bytes = crew.warps * step_bytes(node);
    int64_t warp_steps = ceil_div(steps, crew.warps), all_steps = ceil_div(strips, crew.groups) * warp_steps;
    crew.slots = (int)min_i64(max_i64((share - crew.ring_at) / round_bytes, 2), all_steps);
    crew.batch = is_quantized && (crew.slots >= 4 || crew.slots == all_steps) && warp_steps % 2 == 0 ? 2 : 1;
    crew.slots -= crew.slots % crew.batch;
    crew.shared_bytes = (int)max_i64(crew.ring_at + crew.slots * round_bytes, is_larger ? share : 0);
    return crew;
}

bool projection_is_supported(const CudaDevice *device, const Node *node) {
    const BlockAttrs *blocks = &attrs_of(node)->blocks;
    const Value *x = node->inputs[PROJECTION_X], *scales = node->inputs[PROJECTION_SCALES];
    Dim depth = value_extent(x, -1), columns = value_extent(node->outputs[0], -1);
    int last_constant = attrs_of(node)->prologue == PROLOGUE_GATE ? PROJECTION_ZEROS : PROJECTION_SHIFT;
    for (int i = PROJECTION_WEIGHTS; i <= last_constant; i++)
        if (node->inputs[i] && node->inputs[i]->kind != VALUE_CONSTANT)
            return false;
    if (blocks->bits && (blocks->bits != 4 || blocks->block_size % 32 || blocks->type != value_type(x) ||
                         !type_is_common(value_type(scales)) || value_type(scales) == FR_F64))
        return false;
    MapFunction activation = (MapFunction)attrs_of(node)->activation;
    if (attrs_of(node)->prologue == PROLOGUE_GATE && activation != MAP_SILU && activation != MAP_GELU &&
        activation != MAP_GELU_TANH)
        return false;
    return chip_multiplies(&device->chip, value_type(x)) && dim_is_constant(depth) && dim_is_constant(columns) &&
           depth.value > 0 && depth.value % 8 == 0 && depth.value <= DEEPEST && columns.value > 0 &&
           columns.value <= INT32_MAX / 2 &&
           plan_crew(&device->chip, node, 1).shared_bytes <= device->chip.shared_bytes;
}

void projection_describe(const Node *node, Product *product) {
    Operand x = operand_input(node, PROJECTION_X), weights = operand_input(node, PROJECTION_WEIGHTS);
    Shape matrix = {2, {product->columns, DIM(depth_of(node))}};
    product->a = operand_dense(x.type, &x.shape, HOME_SCRATCH);
    if (attrs_of(node)->prologue == PROLOGUE_NONE)
        product->a = x;
    product->b = projection_is_quantized(node) ? operand_dense(x.type, &matrix, HOME_SCRATCH)
                                               : operand_move_axis(&weights, 1, 0);
}

Shape packed_codes_shape(const Node *node) {
    return (Shape){2, {DIM(strips_of(node) * steps_of(node)), DIM(step_bytes(node))}};
}

static void declare_steps(Recipe *r, const Node *node) {
    fr_type type = value_type(node->inputs[PROJECTION_X]);
    bool is_quantized = projection_is_quantized(node);
    stage_constant(r, "DEPTH", depth_of(node));
    stage_constant(r, "COLUMNS", value_extent(node->outputs[0], -1).value);
    stage_constant(r, "STEPS", steps_of(node));
    stage_constant(r, "STRIPS", strips_of(node));
    stage_constant(r, "STEP_BYTES", step_bytes(node));
    stage_constant(r, "IS_QUANTIZED", is_quantized);
    stage_constant(r, "HAS_ZEROS", node->inputs[PROJECTION_ZEROS] != NULL);
    stage_constant(r, "IS_BF16", type == FR_BF16);
    stage_warp_functions(r, type, ENGINE_MMA);
    if (is_quantized) {
        stage_printf(r, "#define PARAMETER_TYPE %s\n", type_name(value_type(node->inputs[PROJECTION_SCALES])));
        stage_source(r, cuda_steps_cu);
    }
}

static void declare_matrix(Recipe *r, const char *name, const Node *node, int input) {
    Operand operand = operand_input(node, input);
    stage_operand(r, name, &operand);
    for (int axis = 0; axis < operand.shape.rank; axis++)
        stage_dim(r, label_printf("%s_STRIDE%d", name, axis).chars, operand.strides[axis]);
}

static void end_with_lane_per_step(Recipe *r, const Node *node, const char *source) {
    stage_source(r, source);
    stage_end(r, DIM(ceil_div(strips_of(node) * steps_of(node) * 32, COPY_THREADS)), COPY_THREADS);
}

void write_packed_codes(Recipe *r, const Node *node, const Operand *to) {
    stage_operand(r, "TO", to);
    declare_matrix(r, "CODES", node, PROJECTION_WEIGHTS);
    declare_matrix(r, "SCALES", node, PROJECTION_SCALES);
    if (node->inputs[PROJECTION_ZEROS])
        declare_matrix(r, "ZEROS", node, PROJECTION_ZEROS);
    stage_constant(r, "BLOCK", attrs_of(node)->blocks.block_size);
    stage_constant(r, "SPLIT_NIBBLES", attrs_of(node)->blocks.split_nibbles);
    declare_steps(r, node);
    end_with_lane_per_step(r, node, cuda_pack_codes_cu);
}

static void declare_weights(Recipe *r, const Node *node, const Product *product, Buffer *weights) {
    Shape shape = projection_is_quantized(node) ? packed_codes_shape(node) : product_packed_shape(product);
    Operand packed = operand_of_buffer(FR_U8, &shape, weights);
    stage_operand(r, "WEIGHTS", &packed);
    declare_steps(r, node);
}

Operand write_expanded_codes(Recipe *r, const Node *node, const Product *product, Buffer *weights) {
    Shape shape = product_packed_shape(product);
    Operand to = recipe_scratch(r, FR_U8, &shape);
    stage_operand(r, "TO", &to);
    declare_weights(r, node, product, weights);
    end_with_lane_per_step(r, node, cuda_expand_codes_cu);
    return to;
}

static void declare_prologue(Recipe *r, const Node *node, const Product *product, int rows) {
    static const char *const names[] = {[PROJECTION_X] = "X", [PROJECTION_FACTOR] = "FACTOR", "SHIFT"};
    const ProjectionAttrs *attrs = attrs_of(node);
    for (int i = 0; i < PROJECTION_INPUTS; i++) {
        if (!names[i] || !node->inputs[i])
            continue;
        Operand operand = operand_input(node, i);
        stage_packs(r, names[i], &operand, operand.shape.rank - 1, 8);
    }
    stage_dim(r, "ROWS", product->rows);
    stage_constant(r, "GROUP_ROWS", rows);
    stage_constant(r, "NORMALISES", attrs->prologue == PROLOGUE_RMS_NORM || attrs->prologue == PROLOGUE_LAYER_NORM);
    stage_constant(r, "CENTRES", attrs->prologue == PROLOGUE_LAYER_NORM);
    stage_real(r, "EPSILON", attrs->epsilon);
    if (attrs->prologue == PROLOGUE_GATE)
        stage_printf(r, "#define ACTIVATION quick_%s\n", map_info((MapFunction)attrs->activation)->name);
    stage_source(r, gpu_map_h);
    stage_source(r, cuda_prologue_cu);
}

Operand write_prologue(Recipe *r, const Node *node, const Product *product) {
    if (attrs_of(node)->prologue == PROLOGUE_NONE)
        return write_fed_rows(r, product);
    Operand to = recipe_scratch(r, product->type, &product->a.shape);
    stage_operand(r, "TO", &to);
    declare_steps(r, node);
    declare_prologue(r, node, product, 1);
    stage_source(r, cuda_prologue_rows_cu);
    stage_end(r, product->rows, COPY_THREADS);
    return to;
}

bool write_few_rows(Recipe *r, const Node *node, const Product *product, Buffer *weights) {
    const Chip *chip = &((const CudaDevice *)recipe_device(r))->chip;
    if (!recipe_at_most(r, product->rows, projection_is_quantized(node) ? MOST_ROWS_BY_CODES : MMA_ROWS))
        return false;
    Crew crew = plan_crew(chip, node, recipe_at_most(r, product->rows, 1) ? 1 : MMA_ROWS);
    while (crew.shared_bytes > chip->shared_bytes)
        crew = plan_crew(chip, node, crew.rows / 2);
    stage_constant(r, "BATCH", crew.batch);
    stage_constant(r, "GROUPS", crew.groups);
    stage_constant(r, "SLOTS", crew.slots);
    stage_constant(r, "ROW_PITCH", crew.row_pitch);
    stage_constant(r, "SUMS_AT", crew.sums_at);
    stage_constant(r, "PARTIALS_AT", crew.partials_at);
    stage_constant(r, "RING_AT", crew.ring_at);
    declare_weights(r, node, product, weights);
    stage_epilogue(r, node, 1);
    declare_prologue(r, node, product, crew.rows);
    stage_source(r, cuda_few_rows_cu);
    recipe_name(r, crew.rows == 1 ? "one row" : "few rows");
    stage_end_native(r, &(NativeStage){{DIM(crew.groups), dim_ceil_div(product->rows, DIM(crew.rows)), DIM(1)},
                                       crew.warps * 32,
                                       crew.shared_bytes,
                                       NULL});
    return true;
}
