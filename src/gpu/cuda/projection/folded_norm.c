/* A norm that takes no launch. See fold_columns.cu, and gemm_norm.cu. */
#include "base/arithmetic.h"
#include "gpu/cuda/projection/projection.h"
#include "ops/decoding.h"

extern const char cuda_fold_columns_cu[];

enum { THREADS = 32 }; /* few, since a matrix has few columns to share out */

bool projection_folds_vectors(const Node *node) {
    return node->op == &op_projection && (node->inputs[PROJECTION_BIAS] || node->inputs[PROJECTION_MOMENTS]);
}

bool projection_is_linked(const Node *node) {
    return projection_folds_vectors(node) || ATTRS(node, ProjectionAttrs)->gives_moments;
}

/* The matrix's factor, after room for a float shift and a float peak for each column. */
int64_t folded_vector_bytes(const CudaGemm *gemm) {
    return (2 * gemm_padded_columns(gemm).value + 1) * (int64_t)sizeof(float);
}

static void declare_folded(Codegen *gen, const CudaGemm *gemm, Buffer *weights, const char *name, fr_type type,
                           int place) {
    Operand vector = projection_column_factors(gemm, weights);
    vector.type = type;
    vector.shift = dim_add(vector.shift, DIM(place * gemm_padded_columns(gemm).value * (int64_t)sizeof(float)));
    stage_operand(gen, name, &vector);
}

static void declare_norm(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights) {
    declare_folded(gen, gemm, weights, "MATRIX_FACTOR", FR_F32, 2);
    stage_constant(gen, "CENTRES", ATTRS(node, ProjectionAttrs)->prologue == PROLOGUE_LAYER_NORM);
    stage_dim(gen, "DEPTH", value_extent(node->inputs[PROJECTION_X], -1));
}

static void declare_vector(Codegen *gen, const Node *node, int input, const char *name) {
    if (!node->inputs[input])
        return;
    Operand vector = operand_input(node, input);
    stage_operand(gen, name, &vector);
    stage_dim(gen, label_printf("%s_STRIDE", name).chars, vector.strides[0]);
}

void write_folded_columns(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights) {
    Shape shape = gemm_packed_shape(gemm);
    Operand to = operand_of_buffer(FR_U8, &shape, weights);
    for (int packs = 0; packs < 2; packs++) {
        stage_constant(gen, "PACKS", packs);
        stage_operand(gen, "FROM", &gemm->b);
        stage_operand(gen, "TO", &to);
        declare_folded(gen, gemm, weights, "COLUMN_SHIFTS", gemm->arithmetic.a, 0);
        declare_folded(gen, gemm, weights, "PEAKS", FR_F32, 1);
        declare_norm(gen, node, gemm, weights);
        declare_vector(gen, node, PROJECTION_FACTOR, "GAIN");
        declare_vector(gen, node, PROJECTION_SHIFT, "SHIFT");
        declare_vector(gen, node, PROJECTION_BIAS, "BIAS");
        stage_dim(gen, "COLUMNS", gemm->columns);
        stage_dim(gen, "PADDED_COLUMNS", gemm_padded_columns(gemm));
        stage_dim(gen, "BLOCKS", gemm->blocks);
        stage_dim(gen, "COLUMN_STRIDE", gemm->b.strides[0]);
        stage_dim(gen, "DEPTH_STRIDE", gemm->b.strides[1]);
        stage_constant(gen, "PAIRS_HALVES", gemm->pairs_halves);
        stage_warp_functions(gen, gemm->arithmetic, ENGINE_FMA);
        stage_source(gen, cuda_fold_columns_cu);
        stage_end(gen, dim_div(gemm_padded_columns(gemm), DIM(THREADS)), THREADS);
    }
}

static int moment_part_columns(const TileConfig *config) {
    return config->split > 1 ? BAND_COLUMNS : config->columns / config->column_parts;
}

void declare_folded_norm(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights,
                         const TileConfig *config, const TileConfig *source) {
    const ProjectionAttrs *attrs = node->attrs;
    if (node->inputs[PROJECTION_BIAS] || (node->inputs[PROJECTION_MOMENTS] && node->inputs[PROJECTION_SHIFT]))
        declare_folded(gen, gemm, weights, "COLUMN_SHIFTS", gemm->arithmetic.a, 0);
    if (node->inputs[PROJECTION_MOMENTS]) {
        Operand moments = operand_input(node, PROJECTION_MOMENTS);
        stage_operand(gen, "ROW_MOMENTS", &moments);
        stage_constant(gen, "MOMENT_PARTS", ceil_div(gemm->channels.value, moment_part_columns(source)));
        stage_real(gen, "EPSILON", attrs->epsilon);
        declare_norm(gen, node, gemm, weights);
    }
    if (attrs->gives_moments)
        stage_constant(gen, "PART_COLUMNS", moment_part_columns(config));
    for (int i = 1; i < node->output_count; i++) {
        Operand output = operand_output(node, i);
        stage_operand(gen, i == 1 && attrs->gives_moments ? "RESULT_MOMENTS" : "STATISTICS", &output);
    }
}
