#include "formats/layers/recurrent.h"

#include "formats/layers/control.h"

enum { HIDDEN, CELL };
enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE, GRU_GATES };

Value *build_gate_part(Builder *b, Value *gates, int index, int count) {
    Dim size = dim_div(extent_of(gates, -1), DIM(count));
    return build_slice(b, gates, -1, dim_mul(size, DIM(index)), size, 1);
}

Value *build_clipped(Builder *b, Value *x, double limit) {
    return limit > 0 ? build_clamp(b, x, build_like(b, x, -limit), build_like(b, x, limit)) : x;
}

static Value *apply(Builder *b, CellFunction function, MapFunction usual, Value *x) {
    return function.build ? function.build(b, function.context, x) : build_unary(b, usual, x);
}

static Value *as_gate(Builder *b, const RecurrentLayer *layer, Value *x) {
    return apply(b, layer->gate, MAP_SIGMOID, build_clipped(b, x, layer->gate_clip));
}

static Value *as_candidate(Builder *b, const RecurrentLayer *layer, Value *x) {
    return apply(b, layer->candidate, MAP_TANH, build_clipped(b, x, layer->gate_clip));
}

static Value *complement(Builder *b, Value *x) {
    return build_sub(b, build_like(b, x, 1), x);
}

static Value *step_gru(Builder *b, const RecurrentLayer *layer, Value *x, Value *weights, Value *hidden) {
    Value *recurrent = build_matmul(b, hidden, weights), *sums = build_add(b, x, recurrent);
    Value *update = as_gate(b, layer, build_gate_part(b, sums, GRU_UPDATE, GRU_GATES));
    Value *reset = as_gate(b, layer, build_gate_part(b, sums, GRU_RESET, GRU_GATES)), *term;
    if (layer->attrs.linear_before_reset) {
        term = build_gate_part(b, recurrent, GRU_CANDIDATE, GRU_GATES);
        term = build_mul(b, reset, build_biased(b, term, layer->operands[RECURRENT_GATE_BIAS]));
    } else {
        term = build_matmul(b, build_mul(b, reset, hidden), build_gate_part(b, weights, GRU_CANDIDATE, GRU_GATES));
    }
    Value *candidate = as_candidate(b, layer, build_add(b, build_gate_part(b, x, GRU_CANDIDATE, GRU_GATES), term));
    return build_add(b, build_mul(b, complement(b, update), candidate), build_mul(b, update, hidden));
}

Value *build_lstm_gate(Builder *b, const RecurrentLayer *layer, Value *sums, int gate, Value *cell) {
    if (gate == LSTM_FORGET && layer->coupled)
        return complement(b, build_lstm_gate(b, layer, sums, LSTM_INPUT, cell));
    Value *x = build_gate_part(b, sums, gate, LSTM_GATES);
    if (gate != LSTM_CANDIDATE && layer->peepholes[gate])
        x = build_add(b, x, build_mul(b, cell, layer->peepholes[gate]));
    if (layer->norm_gains[gate]) {
        x = build_mul(b, build_norm(b, x, -1, layer->norm_epsilon, false), layer->norm_gains[gate]);
        x = build_biased(b, x, layer->norm_biases[gate]);
    }
    return (gate == LSTM_CANDIDATE ? as_candidate : as_gate)(b, layer, x);
}

static void step_lstm(Builder *b, const RecurrentLayer *layer, Value *sums, Value *cell, Value **next) {
    Value *kept = build_mul(b, build_lstm_gate(b, layer, sums, LSTM_FORGET, cell), cell);
    Value *admitted = build_lstm_gate(b, layer, sums, LSTM_INPUT, cell);
    Value *fresh = build_mul(b, admitted, build_lstm_gate(b, layer, sums, LSTM_CANDIDATE, NULL));
    next[CELL] = build_clipped(b, build_add(b, kept, fresh), layer->attrs.cell_clip);
    Value *shown = build_lstm_gate(b, layer, sums, LSTM_OUTPUT, next[CELL]);
    next[HIDDEN] = build_mul(b, shown, apply(b, layer->output, MAP_TANH, next[CELL]));
    if (!layer->projection)
        return;
    Value *projected = build_matmul(b, next[HIDDEN], build_swap_axes(b, layer->projection, 0, 1));
    next[HIDDEN] = build_clipped(b, build_biased(b, projected, layer->projection_bias), layer->projection_clip);
}

static int state_count(const RecurrentLayer *layer) {
    return 1 + (layer->attrs.cell == CELL_LSTM);
}

/* Takes the states, the projected input, and with lengths, which batch items are live. Gives the states and a row. */
static Value **step(const void *context, Builder *b, Value *const *inputs) {
    const RecurrentLayer *layer = context;
    int states = state_count(layer);
    Value **next = new_values(b, states + 1), *x = inputs[states];
    if (!next)
        return NULL;
    Value *weights = build_swap_axes(b, layer->operands[RECURRENT_WEIGHTS], 0, 1);
    if (layer->attrs.cell == CELL_GRU)
        next[HIDDEN] = step_gru(b, layer, x, weights, inputs[HIDDEN]);
    else if (layer->attrs.cell == CELL_LSTM)
        step_lstm(b, layer, build_add(b, x, build_matmul(b, inputs[HIDDEN], weights)), inputs[CELL], next);
    else
        next[HIDDEN] = as_candidate(b, layer, build_add(b, x, build_matmul(b, inputs[HIDDEN], weights)));
    next[states] = layer->attrs.with_cells ? build_concat(b, 1, states, next) : next[HIDDEN];
    for (int i = 0; layer->operands[RECURRENT_LENGTHS] && i <= states; i++)
        next[i] = build_select(b, inputs[states + 1], next[i], i < states ? inputs[i] : build_like(b, x, 0));
    return next;
}

static Value *in_order(Builder *b, const RecurrentLayer *layer, Value *steps) {
    return layer->attrs.reverse ? build_reverse(b, steps, 0) : steps;
}

static Value *const *scan_layer(Builder *b, const RecurrentLayer *layer) {
    int states = state_count(layer);
    Value *x = layer->operands[RECURRENT_X], *lengths = layer->operands[RECURRENT_LENGTHS];
    Value *inputs[4] = {layer->operands[RECURRENT_HIDDEN], layer->operands[RECURRENT_CELL]};
    for (int i = 0; i < states; i++)
        if (!check_rank(b, inputs[i], 2, "a state"))
            return NULL;
    inputs[states] = in_order(b, layer, x);
    if (lengths) {
        Value *time = build_iota(b, FR_I32, SHAPE(extent_of(x, 0), DIM(1), DIM(1)), 0);
        inputs[states + 1] = in_order(b, layer, build_binary(b, MAP_LESS, time, build_along(b, lengths, 1, 3)));
    }
    Value *const *scanned = build_scan(b, states, lengths ? 2 : 1, inputs, &(Body){step, layer, states + 1});
    Value **results = scanned ? new_values(b, states + 1) : NULL;
    for (int i = 0; results && i <= states; i++)
        results[i] = i ? scanned[i - 1] : in_order(b, layer, scanned[states]);
    return results;
}

static bool is_usual(const RecurrentLayer *layer) {
    bool varied = layer->gate.build || layer->candidate.build || layer->output.build || layer->gate_clip > 0 ||
                  layer->coupled || layer->projection;
    for (int gate = 0; gate < LSTM_GATES; gate++)
        varied |= layer->norm_gains[gate] || (gate != LSTM_CANDIDATE && layer->peepholes[gate]);
    return !varied;
}

Value *const *build_recurrent(Builder *b, const RecurrentLayer *layer) {
    return is_usual(layer) ? builder_node(b, &op_recurrent, &layer->attrs, RECURRENT_INPUTS, layer->operands)
                           : scan_layer(b, layer);
}
