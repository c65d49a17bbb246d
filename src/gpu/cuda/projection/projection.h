/* op_projection, by its rows: few_rows.cu; many_rows.cu, for packed codes; and the product's own kernels, after stages
 * that apply the prologue and expand any codes. */
#pragma once

#include "gpu/cuda/gemm/gemm.h"
#include "gpu/cuda/projection/steps.h"

bool projection_is_supported(const CudaDevice *device, const Node *node);

fr_type projection_operand_type(const Node *node); /* FR_NO_TYPE if it may not be narrowed to a half */
bool projection_has_blocks(const Node *node);      /* false for any other op, as are the next two */
bool projection_is_fp8(const Node *node);          /* it multiplies E4M3, with a factor for each row and each column */
bool projection_has_steps(const Node *node); /* its weights are as steps.cu says, and not as pack_columns.cu does */

/* Sets the operands of a product: rows [..., K], and [N, K] as only a plain matrix really has it. */
void projection_describe(const Node *node, CudaGemm *gemm);

/* Writes the whole node, unless it is one for the product's kernels. */
bool write_projection(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights);

/* For those: the stages before, which give the operands. */
typedef struct ProjectionOperands {
    Operand a[MOST_IMAGE_PARTS], b;
    Operand row_factors, column_factors; /* or FR_NO_TYPE */
} ProjectionOperands;

ProjectionOperands write_projection_operands(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights);
Operand projection_column_factors(const CudaGemm *gemm, Buffer *weights); /* of FP8 */
void stage_projection_gate(Codegen *gen, const Node *node);               /* GATE(x), if it gates */

void stage_projection_steps(Codegen *gen, const Node *node); /* of an operand or result that is in FP8 codes */

/* folded_norm.c: a projection that has or gives moments, or has a bias. It always runs on the product's kernels. Its
 * gain, shift and bias are packed with its matrix. */
bool projection_is_linked(const Node *node);
bool projection_folds_vectors(const Node *node);   /* there are some to pack */
int64_t folded_vector_bytes(const CudaGemm *gemm); /* that follow the packed columns */
void write_folded_columns(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights);
/* For gemm_norm.cu. `source` is the tile config of the product that gives it moments, if one does. */
void declare_folded_norm(Codegen *gen, const Node *node, const CudaGemm *gemm, Buffer *weights,
                         const TileConfig *config, const TileConfig *source);

/* What projection.c shares with few_rows.c and many_rows.c. */

typedef struct Projection {
    const Node *node;
    const CudaGemm *gemm;
    const Chip *chip;
    Buffer *weights;
    Steps packed; /* if it has steps */
    int64_t steps, strips, padded_depth;
    int step_bytes;
    Dim rows;        /* of the result */
    int64_t repeats; /* of those, for each row of x */
} Projection;

Projection projection_of(const Chip *chip, const Node *node);

/* How the depth of a row is laid out: see prologue.cu. */
typedef enum DepthOrder { ORDER_NATURAL, ORDER_LANES, ORDER_FRAGMENTS } DepthOrder;

void stage_projection_weights(Codegen *gen, const Projection *p, Engine engine);
void stage_projection_experts(Codegen *gen, const Node *node);
void stage_prologue(Codegen *gen, const Projection *p, int group_rows, DepthOrder order);
Operand write_prologue_rows(Codegen *gen, const Projection *p, DepthOrder order, Operand *row_factors);

bool few_rows_fit(const Projection *p, int rows); /* in a group's shared memory */
void write_few_rows(Codegen *gen, const Projection *p, int rows);
void write_many_rows(Codegen *gen, const Projection *p);
