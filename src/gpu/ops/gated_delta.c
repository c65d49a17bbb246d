/* See kernels/gated_delta.h. */
#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
#include "gpu/ops/writers.h"
#include "ops/decoding.h"

enum { LARGEST_KEY = 256, MOST_SHARERS = 8, DELTA_THREADS = 128 };

bool gated_delta_has_kernel(const Node *node) {
    return delta_sizes(node).key_size <= LARGEST_KEY;
}

static void write_stage(Codegen *gen, const Node *node, const Operand *mixed, bool convolves) {
    static const char *const names[DELTA_INPUTS] = {"X",     "HISTORY",   "STATE",  "FILTER", "DECAYS",
                                                    "RATES", "POSITIONS", "STARTS", "CELLS"};
    DeltaSizes z = delta_sizes(node);
    for (int i = 0; i < DELTA_INPUTS; i++) {
        Operand operand = i == DELTA_HISTORY || i == DELTA_STATE ? operand_output(node, i) : operand_input(node, i);
        stage_operand(gen, names[i], &operand);
    }
    Operand y = operand_output(node, 0);
    Dim sequences = value_extent(node->inputs[DELTA_CELLS], 0);
    int sharers = (int)min_i64(codegen_device(gen)->limits.lanes, MOST_SHARERS);
    stage_operand(gen, "MIXED", mixed);
    stage_operand(gen, "Y", &y);
    stage_dim(gen, "TOKENS", y.shape.at[0]);
    stage_dim(gen, "SEQUENCES", sequences);
    stage_dim(gen, "CELL_COUNT", value_extent(node->inputs[DELTA_STATE], 0));
    stage_constant(gen, "CHANNELS", z.channels);
    stage_constant(gen, "TAPS", z.taps);
    stage_constant(gen, "HEADS", z.heads);
    stage_constant(gen, "KEY_HEADS", z.key_heads);
    stage_constant(gen, "KEY_SIZE", z.key_size);
    stage_constant(gen, "VALUE_SIZE", z.value_size);
    stage_constant(gen, "TILED", ATTRS(node, DeltaAttrs)->tiled);
    stage_real(gen, "EPSILON", DELTA_EPSILON);
    stage_constant(gen, "CONVOLVES", convolves);
    stage_constant(gen, "SHARERS", sharers);
    stage_source(gen, gpu_team_h);
    stage_source(gen, gpu_gated_delta_h);
    Dim groups = convolves ? dim_ceil_div(dim_mul(sequences, DIM(z.channels)), DIM(DELTA_THREADS))
                           : dim_mul(sequences, DIM(z.heads * ceil_div(z.value_size, DELTA_THREADS / sharers)));
    stage_end(gen, groups, DELTA_THREADS);
}

void write_gated_delta(Codegen *gen, const Node *node) {
    Operand mixed = codegen_scratch(gen, FR_F32, &node->inputs[DELTA_X]->fact.shape);
    write_stage(gen, node, &mixed, true);
    write_stage(gen, node, &mixed, false);
}
