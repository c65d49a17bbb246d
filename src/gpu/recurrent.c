/* Recurrent layers. The states are kept widened, in scratch memory. */
#include "base/arithmetic.h"
#include "gpu/families.h"
#include "gpu/sources.h"
#include "gpu/types.h"

#define MOST_RESIDENT_UNITS 64 /* up to which one group takes a step sooner than a launch does */
#define WIDE_TEAM 32
#define RESIDENT_TEAM 4

static void declare_vector(Recipe *r, const char *name, const char *pitch, const Node *node, int index) {
    if (!node_input(node, index))
        return;
    Operand vector = operand_input(node, index);
    stage_operand(r, name, &vector);
    stage_dim(r, pitch, vector.strides[0]);
}

static void declare_layer(Recipe *r, const Node *node) {
    Operand x = operand_input(node, RECURRENT_X), weights = operand_input(node, RECURRENT_WEIGHTS);
    Operand y = operand_output(node, 0);
    stage_type(r, "real_t", y.type);
    stage_operand(r, "X", &x);
    stage_offsets(r, "X_ROW", &x, 0, 2);
    stage_dim(r, "X_PITCH", x.strides[2]);
    stage_vectors(r, "WEIGHTS", &weights, recipe_vector_width(r, &weights, 1, (int)min_i64(widest_vector(y.type), 4)));
    stage_dim(r, "ROW_PITCH", weights.strides[0]);
    stage_dim(r, "COLUMN_PITCH", weights.strides[1]);
    stage_operand(r, "Y", &y);
    declare_vector(r, "GATE_BIAS", "GATE_BIAS_PITCH", node, RECURRENT_GATE_BIAS);
    declare_vector(r, "LENGTHS", "LENGTH_PITCH", node, RECURRENT_LENGTHS);
    stage_dim(r, "STEPS", y.shape.at[0]);
    stage_dim(r, "BATCH", y.shape.at[1]);
    stage_dim(r, "UNITS", y.shape.at[2]);
}

static void write_steps(Recipe *r, const Node *node, const Operand *states, const Operand *memory) {
    static const int gate_counts[] = {[CELL_RNN] = 1, [CELL_GRU] = 3, [CELL_LSTM] = 4};
    const RecurrentAttrs *attrs = node->attrs;
    const Shape *shape = &node->outputs[0]->fact.shape;
    int phases = attrs->cell == CELL_GRU && !attrs->linear_before_reset ? 2 : 1;
    bool resident = dim_highest(shape->at[2]) <= MOST_RESIDENT_UNITS;
    Dim turns = dim_mul(shape->at[0], DIM(phases)), groups = DIM(1);
    declare_layer(r, node);
    stage_operand(r, "STATES", states);
    stage_operand(r, "MEMORY", memory);
    if (phases == 2) {
        Operand updates = recipe_scratch(r, memory->type, &memory->shape);
        stage_operand(r, "UPDATES", &updates);
    }
    stage_constant(r, "GATES", gate_counts[attrs->cell]);
    stage_constant(r, "PHASES", phases);
    stage_constant(r, "REVERSE", attrs->reverse);
    stage_constant(r, "TEAM", resident ? RESIDENT_TEAM : WIDE_TEAM);
    if (resident) {
        stage_dim(r, "ALL_TURNS", turns);
    } else {
        groups = dim_ceil_div(shape->at[2], DIM(GROUP_THREADS / WIDE_TEAM));
        stage_divisor(r, "ITEM_GROUPS", groups);
        stage_repeat(r, "TURN", turns);
    }
    stage_source(r, gpu_team_h);
    stage_source(r, gpu_recurrent_h);
    stage_end(r, dim_mul(shape->at[1], groups), GROUP_THREADS);
}

/* The half that holds the state before `step`. It need not be aligned. */
static Operand state_before(const Operand *states, Dim step) {
    Operand half = operand_slice(states, 0, dim_mod(step, DIM(2)), DIM(1));
    return operand_axes(&half, 1, 3);
}

void write_recurrent(Recipe *r, const Node *node) {
    Operand hidden = operand_input(node, RECURRENT_HIDDEN), last_hidden = operand_output(node, 1);
    const Shape *shape = &last_hidden.shape;
    fr_type type = type_widened(hidden.type);
    Operand states = recipe_scratch(r, type, &(Shape){3, {DIM(2), shape->at[0], shape->at[1]}});
    Operand memory = recipe_scratch(r, type, shape);
    Operand first = state_before(&states, DIM(0)), last = state_before(&states, value_extent(node->outputs[0], 0));
    bool has_cell = ATTRS(node, RecurrentAttrs)->cell == CELL_LSTM;
    write_converted(r, &first, &hidden);
    if (has_cell) {
        Operand cell = operand_input(node, RECURRENT_CELL);
        write_converted(r, &memory, &cell);
    }
    write_steps(r, node, &states, &memory);
    write_converted(r, &last_hidden, &last);
    if (has_cell) {
        Operand last_cell = operand_output(node, 2);
        write_converted(r, &last_cell, &memory);
    }
}
