#include "gpu/cuda/gemm/projection.h"

#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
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

/* How few_rows.cu divides its work and its shared memory. */
typedef struct GroupLayout {
    int rows, warps, slots, batch, groups;
    int row_pitch, sums_at, partials_at, ring_at, shared_bytes;
} GroupLayout;

/* Two kernels share a multiprocessor, so that one fetches its weights while the other works. But two groups of one
 * kernel must not, or they finish long after the rest. So a projection after a norm takes more than half of the shared
 * memory, and leaves room on each multiprocessor for just one group of the projection that follows it. */
static int shared_memory_share(const Chip *chip, bool is_larger) {
    int half = chip_shared_bytes(chip, 2), excess = half / 10;
    return is_larger ? half + excess : half - excess;
}

static GroupLayout plan_layout(const Chip *chip, const Node *node, int rows) {
    Prologue prologue = attrs_of(node)->prologue;
    bool is_quantized = projection_is_quantized(node);
    bool is_larger = prologue == PROLOGUE_RMS_NORM || prologue == PROLOGUE_LAYER_NORM;
    int steps = (int)steps_of(node), strips = (int)strips_of(node);
    GroupLayout layout = {.rows = rows, .warps = steps > 8 ? 16 : 8, .groups = (int)min_i64(strips, chip->units)};
    layout.row_pitch = steps * STEP_DEPTH * 2 + (is_quantized ? 64 : 16); /* each spreads its reads over the banks */
    layout.sums_at = rows * layout.row_pitch;
    layout.partials_at = (int)round_up(layout.sums_at + 2 * steps * rows * 4, 128);
    layout.ring_at = layout.partials_at + layout.warps * MMA_ROWS * STRIP_COLUMNS * 4;
    int share = shared_memory_share(chip, is_larger), round_bytes = layout.warps * step_bytes(node);
    int64_t warp_steps = ceil_div(steps, layout.warps), all_steps = ceil_div(strips, layout.groups) * warp_steps;
    layout.slots = (int)min_i64(max_i64((share - layout.ring_at) / round_bytes, 2), all_steps);
    layout.batch = is_quantized && (layout.slots >= 4 || layout.slots == all_steps) && warp_steps % 2 == 0 ? 2 : 1;
    layout.slots -= layout.slots % layout.batch;
    layout.shared_bytes = (int)max_i64(layout.ring_at + layout.slots * round_bytes, is_larger ? share : 0);
    return layout;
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
           plan_layout(&device->chip, node, 1).shared_bytes <= device->chip.shared_bytes;
}

void projection_describe(const Node *node, CudaGemm *gemm) {
    Operand x = operand_input(node, PROJECTION_X), weights = operand_input(node, PROJECTION_WEIGHTS);
    Shape matrix = {2, {gemm->columns, DIM(depth_of(node))}};
    gemm->a = operand_dense(x.type, &x.shape, HOME_SCRATCH);
    if (attrs_of(node)->prologue == PROLOGUE_NONE)
        gemm->a = x;
    gemm->b = projection_is_quantized(node) ? operand_dense(x.type, &matrix, HOME_SCRATCH)
                                            : operand_move_axis(&weights, 1, 0);
}

Shape packed_codes_shape(const Node *node) {
    return (Shape){2, {DIM(strips_of(node) * steps_of(node)), DIM(step_bytes(node))}};
}

static void declare_steps(Codegen *gen, const Node *node) {
    fr_type type = value_type(node->inputs[PROJECTION_X]);
    bool is_quantized = projection_is_quantized(node);
    stage_constant(gen, "DEPTH", depth_of(node));
    stage_constant(gen, "COLUMNS", value_extent(node->outputs[0], -1).value);
    stage_constant(gen, "STEPS", steps_of(node));
    stage_constant(gen, "STRIPS", strips_of(node));
    stage_constant(gen, "STEP_BYTES", step_bytes(node));
    stage_constant(gen, "IS_QUANTIZED", is_quantized);
    stage_constant(gen, "HAS_ZEROS", node->inputs[PROJECTION_ZEROS] != NULL);
    stage_constant(gen, "IS_BF16", type == FR_BF16);
    stage_warp_functions(gen, type, ENGINE_MMA);
    if (is_quantized) {
        stage_printf(gen, "#define PARAMETER_TYPE %s\n", type_name(value_type(node->inputs[PROJECTION_SCALES])));
        stage_source(gen, cuda_steps_cu);
    }
}

static void declare_matrix(Codegen *gen, const char *name, const Node *node, int input) {
    Operand operand = operand_input(node, input);
    stage_operand(gen, name, &operand);
    for (int axis = 0; axis < operand.shape.rank; axis++)
        stage_dim(gen, label_printf("%s_STRIDE%d", name, axis).chars, operand.strides[axis]);
}

static void end_with_lane_per_step(Codegen *gen, const Node *node, const char *source) {
    stage_source(gen, source);
    stage_end(gen, DIM(ceil_div(strips_of(node) * steps_of(node) * 32, COPY_THREADS)), COPY_THREADS);
}

void write_packed_codes(Codegen *gen, const Node *node, const Operand *to) {
    stage_operand(gen, "TO", to);
    declare_matrix(gen, "CODES", node, PROJECTION_WEIGHTS);
    declare_matrix(gen, "SCALES", node, PROJECTION_SCALES);
    if (node->inputs[PROJECTION_ZEROS])
        declare_matrix(gen, "ZEROS", node, PROJECTION_ZEROS);
    stage_constant(gen, "BLOCK", attrs_of(node)->blocks.block_size);
    stage_constant(gen, "SPLIT_NIBBLES", attrs_of(node)->blocks.split_nibbles);
    declare_steps(gen, node);
    end_with_lane_per_step(gen, node, cuda_pack_codes_cu);
}

static void declare_weights(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights) {
    Shape shape = projection_is_quantized(node) ? packed_codes_shape(node) : gemm_packed_shape(gemm);
    Operand packed = operand_of_buffer(FR_U8, &shape, weights);
    stage_operand(gen, "WEIGHTS", &packed);
    declare_steps(gen, node);
}

Operand write_expanded_codes(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights) {
    Shape shape = gemm_packed_shape(gemm);
    Operand to = codegen_scratch(gen, FR_U8, &shape);
    stage_operand(gen, "TO", &to);
    declare_weights(gen, node, gemm, weights);
    end_with_lane_per_step(gen, node, cuda_expand_codes_cu);
    return to;
}

static void declare_prologue(Codegen *gen, const Node *node, const CudaGemm *gemm, int rows) {
    static const char *const names[] = {[PROJECTION_X] = "X", [PROJECTION_FACTOR] = "FACTOR", "SHIFT"};
    const ProjectionAttrs *attrs = attrs_of(node);
    for (int i = 0; i < PROJECTION_INPUTS; i++) {
        if (!names[i] || !node->inputs[i])
            continue;
        Operand operand = operand_input(node, i);
        stage_packs(gen, names[i], &operand, operand.shape.rank - 1, 8);
    }
    stage_dim(gen, "ROWS", gemm->rows);
    stage_constant(gen, "GROUP_ROWS", rows);
    stage_constant(gen, "NORMALISES", attrs->prologue == PROLOGUE_RMS_NORM || attrs->prologue == PROLOGUE_LAYER_NORM);
    stage_constant(gen, "CENTRES", attrs->prologue == PROLOGUE_LAYER_NORM);
    stage_real(gen, "EPSILON", attrs->epsilon);
    if (attrs->prologue == PROLOGUE_GATE)
        stage_printf(gen, "#define ACTIVATION quick_%s\n", map_info((MapFunction)attrs->activation)->name);
    stage_source(gen, gpu_map_h);
    stage_source(gen, cuda_prologue_cu);
}

Operand write_prologue(Codegen *gen, const Node *node, const CudaGemm *gemm) {
    if (attrs_of(node)->prologue == PROLOGUE_NONE)
        return write_fed_rows(gen, gemm);
    Operand to = codegen_scratch(gen, gemm->type, &gemm->a.shape);
    stage_operand(gen, "TO", &to);
    declare_steps(gen, node);
    declare_prologue(gen, node, gemm, 1);
    stage_source(gen, cuda_prologue_rows_cu);
    stage_end(gen, gemm->rows, COPY_THREADS);
    return to;
}

bool write_few_rows(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights) {
    const Chip *chip = &((const CudaDevice *)codegen_device(gen))->chip;
    if (!codegen_at_most(gen, gemm->rows, projection_is_quantized(node) ? MOST_ROWS_BY_CODES : MMA_ROWS))
        return false;
    GroupLayout layout = plan_layout(chip, node, codegen_at_most(gen, gemm->rows, 1) ? 1 : MMA_ROWS);
    while (layout.shared_bytes > chip->shared_bytes)
        layout = plan_layout(chip, node, layout.rows / 2);
    stage_constant(gen, "BATCH", layout.batch);
    stage_constant(gen, "GROUPS", layout.groups);
    stage_constant(gen, "SLOTS", layout.slots);
    stage_constant(gen, "ROW_PITCH", layout.row_pitch);
    stage_constant(gen, "SUMS_AT", layout.sums_at);
    stage_constant(gen, "PARTIALS_AT", layout.partials_at);
    stage_constant(gen, "RING_AT", layout.ring_at);
    declare_weights(gen, node, gemm, weights);
    stage_epilogue(gen, node, 1);
    declare_prologue(gen, node, gemm, layout.rows);
    stage_source(gen, cuda_few_rows_cu);
    codegen_name(gen, layout.rows == 1 ? "one row" : "few rows");
    stage_end_native(gen, &(NativeStage){{DIM(layout.groups), dim_ceil_div(gemm->rows, DIM(layout.rows)), DIM(1)},
                                         layout.warps * 32,
                                         layout.shared_bytes,
                                         NULL});
    return true;
}
