/* The block ops, on the portable layout of their matrix. */
#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
#include "gpu/ops/factor.h"

enum { GATHERED_RUN = 8 };

void stage_block_layout(Codegen *gen, const BlockLayout *layout, int level_bias) {
    STAGE_ENUM(gen, CODE_INTEGER);
    STAGE_ENUM(gen, CODE_LEVEL);
    STAGE_ENUM(gen, CODE_E4M3);
    STAGE_ENUM(gen, CODE_F16);
    STAGE_ENUM(gen, CODE_BF16);
    STAGE_ENUM(gen, CODE_F32);
    STAGE_ENUM(gen, SCALE_F16);
    STAGE_ENUM(gen, SCALE_F32);
    STAGE_ENUM(gen, SCALE_POWER);
    stage_constant(gen, "KIND", layout->kind);
    stage_constant(gen, "LOW_BITS", low_code_bits(layout->bits));
    stage_constant(gen, "HIGH_BITS", layout->bits - low_code_bits(layout->bits));
    stage_constant(gen, "ZERO", layout->levels ? level_bias : layout->zero);
    stage_constant(gen, "SCALES", layout->scales);
    stage_constant(gen, "MINIMA", layout->minima);
    stage_constant(gen, "HAS_SUBSCALES", layout->has_subscales);
    stage_constant(gen, "SPAN_SIZE", layout->span);
    stage_constant(gen, "GROUP_SIZE", layout->group);
    for (int word = 0; word < BLOCK_LEVELS / 4; word++) {
        uint32_t four = 0;
        for (int i = 0; layout->levels && i < 4; i++)
            four |= (uint32_t)(uint8_t)(layout->levels[4 * word + i] + level_bias) << 8 * i;
        stage_printf(gen, "#define LEVELS_%d %uu\n", word, four);
    }
}

void stage_packed_codes(Codegen *gen, const Node *node, int run) {
    Operand buffer;
    const PackedCodes *packed = codegen_packed_codes(gen, node, &buffer);
    stage_operand(gen, "PACKED", &buffer);
    stage_constant(gen, "ROW_BYTES", packed->band_bytes);
    stage_constant(gen, "CHUNK_BYTES", packed->chunk_bytes);
    stage_constant(gen, "MINIMA_AT", packed->minima_at);
    stage_constant(gen, "SUBSCALES_AT", packed->subscales_at);
    stage_constant(gen, "SUBMINIMA_AT", packed->subminima_at);
    stage_constant(gen, "UNITS_AT", packed->units_at);
    stage_constant(gen, "CODE_RUN", run);
    stage_block_layout(gen, &packed->layout, 0);
    stage_source(gen, gpu_packed_codes_h);
}

bool block_op_has_kernel(const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    return !attrs->stays_on_host && attrs->type != FR_F64 && block_matrix_can_pack(node);
}

void write_block_matmul(Codegen *gen, const Node *node) {
    Operand x = operand_input(node, 0);
    const Shape *shape = &node->outputs[0]->fact.shape;
    PortableGemm gemm = {.b = {FACTOR_BLOCKS, .lines = shape->at[shape->rank - 1], .node = node},
                         .batches = DIM(1),
                         .depth = operand_extent(&x, -1)};
    if (node->op == &op_routed_matmul) {
        gemm.batches = shape_product(shape, 0, 2);
        x = operand_broadcast(&x, &(Shape){3, {shape->at[0], shape->at[1], gemm.depth}});
        gemm.a = (Factor){.operand = x, .split = 2, .lines = DIM(1)};
    } else {
        x = x.shape.rank > 1 ? x : operand_broadcast(&x, &(Shape){2, {DIM(1), gemm.depth}});
        gemm.a =
            (Factor){.operand = x, .split = x.shape.rank - 1, .lines = shape_product(&x.shape, 0, x.shape.rank - 1)};
    }
    write_portable_gemm(gen, node, &gemm);
}

void write_block_gather(Codegen *gen, const Node *node) {
    Operand indices = operand_input(node, 0), y = operand_output(node, 0);
    int64_t depth = ATTRS(node, BlockAttrs)->columns, runs = ceil_div(depth, GATHERED_RUN);
    stage_operand(gen, "INDICES", &indices);
    stage_offsets(gen, "INDEX_OFFSET", &indices, 0, indices.shape.rank);
    stage_operand(gen, "Y", &y);
    stage_dim(gen, "ROWS", value_extent(node->inputs[1], 0));
    stage_constant(gen, "DEPTH", depth);
    stage_constant(gen, "RUNS", runs);
    stage_status(gen, node);
    stage_packed_codes(gen, node, GATHERED_RUN);
    stage_end_each(gen, gpu_block_gather_h, dim_mul(shape_count(&indices.shape), DIM(runs)), 1);
}
