/* See kernels/route.h. */
#include "gpu/codegen/sources.h"
#include "gpu/ops/writers.h"
#include "ops/decoding.h"

enum { MOST_RANKED = 1024 }; /* the work grows with their square */

bool route_has_kernel(const Node *node) {
    return value_type(node->inputs[0]) != FR_F64 && value_extent(node->inputs[0], 1).value <= MOST_RANKED;
}

void write_route(Codegen *gen, const Node *node) {
    const RouteAttrs *attrs = node->attrs;
    Operand scores = operand_input(node, 0), shares = operand_output(node, 0), experts = operand_output(node, 1);
    stage_operand(gen, "SCORES", &scores);
    stage_offsets(gen, "SCORE_ROW", &scores, 0, 1);
    stage_dim(gen, "SCORE_PITCH", scores.strides[1]);
    stage_operand(gen, "SHARES", &shares);
    stage_operand(gen, "EXPERTS", &experts);
    stage_constant(gen, "EXPERT_COUNT", scores.shape.at[1].value);
    stage_constant(gen, "CHOSEN", attrs->chosen);
    stage_constant(gen, "RENORMALISES", attrs->renormalises);
    stage_source(gen, gpu_route_h);
    stage_end(gen, scores.shape.at[0], GROUP_THREADS);
}
