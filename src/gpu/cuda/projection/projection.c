#include "gpu/cuda/projection/projection.h"

#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
#include "gpu/ops/writers.h"
#include "ops/decoding.h"

extern const char cuda_expand_codes_cu[], cuda_prologue_cu[], cuda_prologue_rows_cu[];

enum {
    MMA_ROWS = 8,
    MOST_ROWS_BY_CODES = 384, /* past that, expanding the codes once is cheaper than decoding them for each tile */
    MOST_UNSORTED_PAIRS = 32,
    DEEPEST = 1 << 16,
    COPY_THREADS = 256
};

static const ProjectionAttrs *attrs_of(const Node *node) {
    return node->attrs;
}

bool projection_has_blocks(const Node *node) {
    return node->op == &op_projection && attrs_of(node)->blocks.columns != 0;
}

bool projection_is_fp8(const Node *node) {
    return node->op == &op_projection && attrs_of(node)->blocks.fp8_activations;
}

bool projection_has_steps(const Node *node) {
    return projection_has_blocks(node) && !projection_is_fp8(node) &&
           (node->inputs[PROJECTION_EXPERTS] || block_matrix_layout(node).bits <= 8);
}

/* Other codes always decode to f16. A float's range is no loss, since rows and columns are scaled to fit. */
fr_type projection_operand_type(const Node *node) {
    const BlockAttrs *blocks = &attrs_of(node)->blocks;
    fr_type type = value_type(node->inputs[PROJECTION_X]);
    bool is_half = type == FR_F16 || type == FR_BF16;
    if (!is_half && !(type == FR_F32 && (blocks->half_activations || blocks->int8_activations)))
        return FR_NO_TYPE;
    if (blocks->columns && block_matrix_layout(node).bits <= 8)
        return blocks->fp8_activations ? FR_F8E4M3FN : FR_F16;
    return is_half ? type : blocks->format == BLOCKS_BF16 ? FR_BF16 : FR_F16;
}

Projection projection_of(const Chip *chip, const Node *node) {
    const Shape *shape = &node->outputs[0]->fact.shape;
    const Value *x = node->inputs[PROJECTION_X];
    int64_t depth = value_extent(x, -1).value, columns = shape->at[shape->rank - 1].value * (attrs_of(node)->gates + 1);
    int64_t step_depth = BLOCK_BYTES / (projection_is_fp8(node) ? 1 : 2);
    Projection p = {.node = node,
                    .chip = chip,
                    .steps = ceil_div(depth, step_depth),
                    .strips = round_up(columns, BAND_COLUMNS) / STRIP_COLUMNS,
                    .padded_depth = round_up(depth, step_depth),
                    .step_bytes = STRIP_COLUMNS * BLOCK_BYTES,
                    .rows = shape_product(shape, 0, shape->rank - 1),
                    .repeats =
                        node->inputs[PROJECTION_EXPERTS] && dim_is(value_extent(x, 1), 1) ? shape->at[1].value : 1};
    if (projection_has_steps(node)) {
        p.packed = steps_describe(node, projection_operand_type(node));
        p.steps = p.packed.steps;
        p.padded_depth = p.steps * STEP_DEPTH;
        p.step_bytes = p.packed.step_bytes;
    }
    return p;
}

static bool has_constant_operands(const Node *node) {
    const ProjectionAttrs *attrs = attrs_of(node);
    for (int i = PROJECTION_FACTOR; attrs->prologue != PROLOGUE_GATE && i <= PROJECTION_BIAS; i++)
        if (node->inputs[i] && node->inputs[i]->kind != VALUE_CONSTANT)
            return false;
    return attrs->blocks.columns
               ? !attrs->blocks.stays_on_host && block_matrix_can_pack(node) &&
                     (attrs->blocks.fp8_activations || attrs->blocks.type == value_type(node->inputs[PROJECTION_X]))
               : node->inputs[PROJECTION_WEIGHTS]->kind == VALUE_CONSTANT;
}

static bool has_prologue_stage(const Node *node) {
    if (attrs_of(node)->x_step != 0)
        return false;
    return (attrs_of(node)->prologue != PROLOGUE_NONE && !node->inputs[PROJECTION_MOMENTS]) ||
           projection_has_steps(node) || value_type(node->inputs[PROJECTION_X]) != projection_operand_type(node);
}

bool projection_is_supported(const CudaDevice *device, const Node *node) {
    const ProjectionAttrs *attrs = attrs_of(node);
    const Value *experts = node->inputs[PROJECTION_EXPERTS];
    Dim depth = value_extent(node->inputs[PROJECTION_X], -1), columns = value_extent(node->outputs[0], -1);
    MapFunction activation = (MapFunction)attrs->activation;
    if ((attrs->prologue == PROLOGUE_GATE || attrs->gates) && activation != MAP_SILU && activation != MAP_GELU &&
        activation != MAP_GELU_TANH)
        return false;
    if (!has_constant_operands(node) || !chip_multiplies(&device->chip, projection_operand_type(node)) ||
        !dim_is_constant(depth) || !dim_is_constant(columns) || depth.value <= 0 || depth.value % 8 ||
        depth.value > DEEPEST || columns.value <= 0 || columns.value > INT32_MAX / 4 ||
        (experts && !(dim_is_constant(value_extent(experts, 1)) && value_extent(experts, 1).value > 0)))
        return false;
    if (projection_is_linked(node) && (attrs->blocks.columns || has_prologue_stage(node)))
        return false;
    Projection p = projection_of(&device->chip, node);
    return few_rows_fit(&p, 1);
}

void projection_describe(const Node *node, CudaGemm *gemm) {
    Projection p = projection_of(NULL, node);
    Operand x = operand_input(node, PROJECTION_X), weights = operand_input(node, PROJECTION_WEIGHTS);
    gemm->columns = dim_mul(gemm->columns, DIM(attrs_of(node)->gates + 1));
    gemm->pairs_halves = attrs_of(node)->gates && !projection_has_blocks(node);
    Shape rows = x.shape, matrix = {2, {gemm->columns, operand_extent(&x, -1)}};
    rows.at[rows.rank - 1] = DIM(p.padded_depth);
    matrix.at[1] = projection_has_steps(node) ? DIM(p.padded_depth) : matrix.at[1];
    x.type = gemm->arithmetic.a; /* which differs if it comes as codes */
    gemm->a = has_prologue_stage(node) ? operand_dense(gemm->arithmetic.a, &rows, HOME_SCRATCH) : x;
    gemm->b = projection_has_blocks(node) ? operand_dense(gemm->arithmetic.a, &matrix, HOME_SCRATCH)
                                          : operand_move_axis(&weights, 1, 0);
}

static void stage_activation(Codegen *gen, const char *name, const Node *node) {
    stage_source(gen, gpu_map_h);
    stage_printf(gen, "FUNCTION f32 activated(f32 x) { return quick_%s(x); }\n#define %s activated\n",
                 map_info((MapFunction)attrs_of(node)->activation)->name, name);
}

void stage_projection_gate(Codegen *gen, const Node *node) {
    if (node->op == &op_projection && attrs_of(node)->gates)
        stage_activation(gen, "GATE", node);
}

void stage_projection_steps(Codegen *gen, const Node *node) {
    const ProjectionAttrs *attrs = attrs_of(node);
    if (attrs->x_step != 0)
        stage_printf(gen, "#define A_STEP %s\n", stage_real_argument(gen, attrs->x_step).chars);
    if (attrs->result_step != 0)
        stage_printf(gen, "#define CODES_PER_UNIT %s\n", stage_real_argument(gen, 1 / attrs->result_step).chars);
}

/* They follow the packed columns. */
Operand projection_column_factors(const CudaGemm *gemm, Buffer *weights) {
    Shape packed = gemm_packed_shape(gemm);
    Operand factors = operand_of_buffer(FR_F32, &(Shape){1, {gemm_padded_columns(gemm)}}, weights);
    factors.shift = shape_count(&packed);
    return factors;
}

void stage_projection_weights(Codegen *gen, const Projection *p, Engine engine) {
    bool has_steps = projection_has_steps(p->node);
    Shape shape = has_steps ? (Shape){1, {DIM(p->packed.bytes)}} : gemm_packed_shape(p->gemm);
    Operand packed = operand_of_buffer(FR_U8, &shape, p->weights);
    stage_operand(gen, "WEIGHTS", &packed);
    if (projection_is_fp8(p->node)) {
        Operand factors = projection_column_factors(p->gemm, p->weights);
        stage_operand(gen, "COLUMN_FACTORS", &factors);
    }
    stage_constant(gen, "COLUMNS", p->gemm->columns.value);
    stage_constant(gen, "STEPS", p->steps);
    stage_constant(gen, "STRIPS", p->strips);
    stage_constant(gen, "STEP_BYTES", p->step_bytes);
    stage_constant(gen, "HAS_STEPS", has_steps);
    stage_warp_functions(gen, p->gemm->arithmetic, engine);
    if (has_steps)
        stage_steps_layout(gen, &p->packed);
}

void stage_projection_experts(Codegen *gen, const Node *node) {
    Operand experts = operand_input(node, PROJECTION_EXPERTS);
    stage_operand(gen, "EXPERTS", &experts);
    stage_offsets(gen, "EXPERT_OFFSET", &experts, 0, 2);
}

void stage_prologue(Codegen *gen, const Projection *p, int group_rows, DepthOrder order) {
    static const char *const names[] = {
        [PROJECTION_X] = "X", [PROJECTION_FACTOR] = "FACTOR", [PROJECTION_SHIFT] = "SHIFT"};
    const ProjectionAttrs *attrs = attrs_of(p->node);
    const Value *x = p->node->inputs[PROJECTION_X];
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (!p->node->inputs[i])
            continue;
        Operand operand = operand_input(p->node, i);
        stage_packs(gen, names[i], &operand, operand.shape.rank - 1, 8);
    }
    stage_dim(gen, "ROWS", p->gemm->rows);
    stage_constant(gen, "GROUP_ROWS", group_rows);
    stage_constant(gen, "DEPTH", value_extent(x, -1).value);
    stage_constant(gen, "PADDED_DEPTH", p->padded_depth);
    stage_constant(gen, "DEPTH_ORDER", order);
    STAGE_ENUM(gen, ORDER_NATURAL);
    STAGE_ENUM(gen, ORDER_LANES);
    stage_constant(gen, "MAY_OVERFLOW", p->gemm->arithmetic.a == FR_F16 && value_type(x) != FR_F16);
    stage_constant(gen, "NORMALISES", attrs->prologue == PROLOGUE_RMS_NORM || attrs->prologue == PROLOGUE_LAYER_NORM);
    stage_constant(gen, "CENTRES", attrs->prologue == PROLOGUE_LAYER_NORM);
    stage_real(gen, "EPSILON", attrs->epsilon);
    if (attrs->prologue == PROLOGUE_GATE)
        stage_activation(gen, "ACTIVATION", p->node);
    stage_fp8_functions(gen);
    stage_source(gen, cuda_prologue_cu);
}

static void stage_gain(Codegen *gen, const Projection *p) {
    stage_real(gen, "GAIN", p->packed.layout.kind == CODE_E4M3 ? 1 : 0x1p10);
}

Operand write_prologue_rows(Codegen *gen, const Projection *p, DepthOrder order, Operand *row_factors) {
    Operand to = codegen_scratch(gen, p->gemm->arithmetic.a, &p->gemm->a.shape);
    *row_factors = codegen_scratch(gen, FR_F32, &(Shape){1, {p->gemm->rows}});
    stage_operand(gen, "TO", &to);
    stage_operand(gen, "ROW_FACTORS", row_factors);
    if (order == ORDER_LANES) {
        stage_gain(gen, p);
        stage_projection_weights(gen, p, ENGINE_MMA);
    } else {
        stage_warp_functions(gen, p->gemm->arithmetic, ENGINE_MMA);
    }
    stage_prologue(gen, p, 1, order);
    stage_source(gen, cuda_prologue_rows_cu);
    /* A thread keeps its share of a row of FP8 in registers, if that is four chunks at most. */
    int64_t chunks = p->padded_depth / 8, most = order == ORDER_FRAGMENTS ? 1024 : COPY_THREADS;
    int64_t threads = projection_is_fp8(p->node) ? min_i64(ceil_div(chunks, 4), 1024) : min_i64(chunks, most);
    stage_end(gen, p->gemm->rows, (int)round_up(threads, 32));
    return to;
}

static Operand write_expanded_codes(Codegen *gen, const Projection *p) {
    Shape shape = gemm_packed_shape(p->gemm);
    Operand to = codegen_scratch(gen, FR_U8, &shape);
    stage_operand(gen, "TO", &to);
    stage_gain(gen, p);
    stage_projection_weights(gen, p, ENGINE_MMA);
    stage_source(gen, cuda_expand_codes_cu);
    stage_end(gen, DIM(ceil_div(p->strips * p->steps * 32, COPY_THREADS)), COPY_THREADS);
    return to;
}

static Projection projection_in(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights) {
    Projection p = projection_of(&((const CudaDevice *)codegen_device(gen))->chip, node);
    p.gemm = gemm;
    p.weights = weights;
    return p;
}

ProjectionOperands write_projection_operands(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights) {
    Projection p = projection_in(gen, node, gemm, weights);
    bool has_steps = projection_has_steps(node);
    Shape packed = gemm_packed_shape(gemm);
    ProjectionOperands operands = {0};
    operands.a[0] = has_prologue_stage(node)
                        ? write_prologue_rows(gen, &p, has_steps ? ORDER_LANES : ORDER_NATURAL, &operands.row_factors)
                        : write_fed_rows(gen, gemm);
    operands.b = has_steps ? write_expanded_codes(gen, &p) : operand_of_buffer(FR_U8, &packed, weights);
    if (projection_is_fp8(node))
        operands.column_factors = projection_column_factors(gemm, weights);
    return operands;
}

bool write_projection(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights) {
    Projection p = projection_in(gen, node, gemm, weights);
    bool is_routed = node->inputs[PROJECTION_EXPERTS], has_steps = projection_has_steps(node);
    int few = has_steps && !few_rows_fit(&p, MMA_ROWS) ? 1 : MMA_ROWS;
    if (projection_is_linked(node) || attrs_of(node)->x_step != 0 || attrs_of(node)->result_step != 0)
        return false;
    if (codegen_at_most(gen, p.rows, is_routed ? MOST_UNSORTED_PAIRS : few))
        write_few_rows(gen, &p, is_routed || codegen_at_most(gen, p.rows, 1) ? 1 : MMA_ROWS);
    else if (has_steps && (is_routed || codegen_at_most(gen, p.rows, MOST_ROWS_BY_CODES)))
        write_many_rows(gen, &p);
    else
        return false;
    return true;
}
