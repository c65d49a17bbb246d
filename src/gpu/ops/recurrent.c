/* Recurrent layers. The states are kept widened, in scratch memory. */
#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/types.h"
#include "gpu/ops/writers.h"

#define MOST_RESIDENT_UNITS 64 /* up to which one group takes a step sooner than a launch does */
#define WIDE_TEAM 32
#define RESIDENT_TEAM 4

static void declare_vector(Codegen *gen, const char *name, const char *pitch, const Node *node, int index) {
    if (!node_input(node, index))
        return;
    Operand vector = operand_input(node, index);
    stage_operand(gen, name, &vector);
    stage_dim(gen, pitch, vector.strides[0]);
}

static void declare_layer(Codegen *gen, const Node *node) {
    Operand x = operand_input(node, RECURRENT_X), weights = operand_input(node, RECURRENT_WEIGHTS);
    Operand y = operand_output(node, 0);
    stage_type(gen, "real_t", y.type);
    stage_operand(gen, "X", &x);
    stage_offsets(gen, "X_ROW", &x, 0, 2);
    stage_dim(gen, "X_PITCH", x.strides[2]);
    stage_vectors(gen, "WEIGHTS", &weights,
                  codegen_vector_width(gen, &weights, 1, (int)min_i64(widest_vector(y.type), 4)));
    stage_dim(gen, "ROW_PITCH", weights.strides[0]);
    stage_dim(gen, "COLUMN_PITCH", weights.strides[1]);
    stage_operand(gen, "Y", &y);
    declare_vector(gen, "GATE_BIAS", "GATE_BIAS_PITCH", node, RECURRENT_GATE_BIAS);
    declare_vector(gen, "LENGTHS", "LENGTH_PITCH", node, RECURRENT_LENGTHS);
    if (node_input(node, RECURRENT_LENGTHS))
        stage_status(gen, node);
    stage_dim(gen, "STEPS", y.shape.at[0]);
    stage_dim(gen, "BATCH", y.shape.at[1]);
    stage_dim(gen, "UNITS", value_extent(node->outputs[1], 1));
}

static void write_steps(Codegen *gen, const Node *node, const Operand *states, const Operand *memory) {
    static const int gate_counts[] = {[CELL_RNN] = 1, [CELL_GRU] = 3, [CELL_LSTM] = 4};
    const RecurrentAttrs *attrs = node->attrs;
    const Shape *shape = &node->outputs[0]->fact.shape;
    int phases = attrs->cell == CELL_GRU && !attrs->linear_before_reset ? 2 : 1;
    Dim units = value_extent(node->outputs[1], 1);
    bool resident = dim_highest(units) <= MOST_RESIDENT_UNITS;
    Dim turns = dim_mul(shape->at[0], DIM(phases)), groups = DIM(1);
    declare_layer(gen, node);
    stage_operand(gen, "STATES", states);
    stage_operand(gen, "MEMORY", memory);
    if (phases == 2) {
        Operand updates = codegen_scratch(gen, memory->type, &memory->shape);
        stage_operand(gen, "UPDATES", &updates);
    }
    stage_constant(gen, "GATES", gate_counts[attrs->cell]);
    stage_constant(gen, "PHASES", phases);
    stage_constant(gen, "REVERSE", attrs->reverse);
    stage_constant(gen, "WITH_CELLS", attrs->with_cells);
    if (attrs->cell_clip > 0)
        stage_real(gen, "CELL_CLIP", attrs->cell_clip);
    stage_constant(gen, "TEAM", resident ? RESIDENT_TEAM : WIDE_TEAM);
    if (resident) {
        stage_dim(gen, "ALL_TURNS", turns);
    } else {
        groups = dim_ceil_div(units, DIM(GROUP_THREADS / WIDE_TEAM));
        stage_divisor(gen, "ITEM_GROUPS", groups);
        stage_repeat(gen, "TURN", turns);
    }
    stage_source(gen, gpu_team_h);
    stage_source(gen, gpu_recurrent_h);
    stage_end(gen, dim_mul(shape->at[1], groups), GROUP_THREADS);
}

/* The half that holds the state before `step`. It need not be aligned. */
static Operand state_before(const Operand *states, Dim step) {
    Operand half = operand_slice(states, 0, dim_mod(step, DIM(2)), DIM(1));
    return operand_axes(&half, 1, 3);
}

void write_recurrent(Codegen *gen, const Node *node) {
    Operand hidden = operand_input(node, RECURRENT_HIDDEN), last_hidden = operand_output(node, 1);
    const Shape *shape = &last_hidden.shape;
    fr_type type = type_widened(hidden.type);
    Operand states = codegen_scratch(gen, type, &(Shape){3, {DIM(2), shape->at[0], shape->at[1]}});
    Operand memory = codegen_scratch(gen, type, shape);
    Operand first = state_before(&states, DIM(0)), last = state_before(&states, value_extent(node->outputs[0], 0));
    bool has_cell = ATTRS(node, RecurrentAttrs)->cell == CELL_LSTM;
    write_converted(gen, &first, &hidden);
    if (has_cell) {
        Operand cell = operand_input(node, RECURRENT_CELL);
        write_converted(gen, &memory, &cell);
    }
    write_steps(gen, node, &states, &memory);
    write_converted(gen, &last_hidden, &last);
    if (has_cell) {
        Operand last_cell = operand_output(node, 2);
        write_converted(gen, &last_cell, &memory);
    }
}
