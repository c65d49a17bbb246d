/* TensorFlow's fused recurrent cells. */
#include "formats/layers/recurrent.h"
#include "formats/tf_ops/call.h"

enum { I, CS, F, O, CI, CO, H, CELL_OUTPUTS };
enum { X, FIRST_CELL, FIRST_HIDDEN, WEIGHTS, INPUT_PEEPHOLE, FORGET_PEEPHOLE, OUTPUT_PEEPHOLE, BIAS };

/* Gates lie along the last axis as i c f o, or in the second version i f c o. */
static Value *in_core_order(const TfCall *c, Value *gates, double forget_bias) {
    static const int places[2][LSTM_GATES] = {{0, 3, 2, 1}, {0, 3, 1, 2}};
    Value *parts[LSTM_GATES];
    for (int i = 0; i < LSTM_GATES; i++)
        parts[i] = build_gate_part(c->b, gates, places[c->mode][i], LSTM_GATES);
    if (forget_bias != 0)
        parts[LSTM_FORGET] = build_with(c->b, MAP_ADD, parts[LSTM_FORGET], forget_bias);
    return build_concat(c->b, -1, LSTM_GATES, parts);
}

static Value *states_before(Builder *b, Value *first, Value *after) {
    Value *all = build_concat(b, 0, VALUE_LIST(build_unsqueeze(b, first, 0), after));
    return build_slice(b, all, 0, DIM(0), extent_of(after, 0), 1);
}

static void run_lstm(TfCall *c, Value *const *in, Value *sequence) {
    Builder *b = c->b;
    Dim units = extent_of(in[FIRST_HIDDEN], -1), inputs = dim_sub(extent_of(in[WEIGHTS], 0), units);
    Value *weights = in_core_order(c, in[WEIGHTS], 0), *recurrent = build_slice(b, weights, 0, inputs, units, 1);
    Value *projected = build_add(b, build_matmul(b, sequence, build_slice(b, weights, 0, DIM(0), inputs, 1)),
                                 in_core_order(c, in[BIAS], tf_real(c, "forget_bias", c->mode ? 0 : 1)));
    RecurrentLayer layer = {
        .attrs = {.cell = CELL_LSTM, .cell_clip = tf_real(c, "cell_clip", c->mode ? 0 : 3), .with_cells = true},
        .operands = {projected, build_swap_axes(b, recurrent, 0, 1), in[FIRST_HIDDEN], in[FIRST_CELL]}};
    if (tf_int(c, "use_peephole", 0)) {
        layer.peepholes[LSTM_INPUT] = in[INPUT_PEEPHOLE];
        layer.peepholes[LSTM_FORGET] = in[FORGET_PEEPHOLE];
        layer.peepholes[LSTM_OUTPUT] = in[OUTPUT_PEEPHOLE];
    }
    Value *const *results = build_recurrent(b, &layer);
    if (!results)
        return;
    c->out[H] = build_gate_part(b, results[0], 0, 2);
    c->out[CS] = build_gate_part(b, results[0], 1, 2);
    /* Only training reads the other outputs. They follow from the states, for all steps at once. */
    Value *sums = build_add(b, projected, build_matmul(b, states_before(b, in[FIRST_HIDDEN], c->out[H]), recurrent));
    Value *cells = states_before(b, in[FIRST_CELL], c->out[CS]);
    c->out[I] = build_lstm_gate(b, &layer, sums, LSTM_INPUT, cells);
    c->out[F] = build_lstm_gate(b, &layer, sums, LSTM_FORGET, cells);
    c->out[CI] = build_lstm_gate(b, &layer, sums, LSTM_CANDIDATE, NULL);
    c->out[O] = build_lstm_gate(b, &layer, sums, LSTM_OUTPUT, c->out[CS]);
    c->out[CO] = build_unary(b, MAP_TANH, c->out[CS]);
}

static void lstm_cell(TfCall *c) {
    run_lstm(c, c->in, build_unsqueeze(c->b, c->in[0], 0));
    for (int i = 0; i < CELL_OUTPUTS; i++)
        c->out[i] = build_squeeze(c->b, c->out[i], 0);
}

/* Its first input says how many steps to take. The later ones give zeros. */
static void block_lstm(TfCall *c) {
    Dim steps = build_read_dim(c->b, c->in[0]), rest = dim_sub(extent_of(c->in[1], 0), steps);
    run_lstm(c, c->in + 1, build_slice(c->b, c->in[1], 0, DIM(0), steps, 1));
    for (int i = 0; i < CELL_OUTPUTS; i++)
        c->out[i] = build_pad_axis(c->b, c->out[i], 0, DIM(0), rest, NULL);
}

static Value *joint_projection(Builder *b, Value *x, Value *hidden, Value *weights, Value *bias) {
    return build_add(b, build_matmul(b, build_concat(b, 1, VALUE_LIST(x, hidden)), weights), bias);
}

/* Inputs: x, h_prev, w_ru, w_c, b_ru, b_c. */
static void gru_cell(TfCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *hidden = c->in[1];
    Value *gates = build_unary(b, MAP_SIGMOID, joint_projection(b, x, hidden, c->in[2], c->in[4]));
    c->out[0] = build_gate_part(b, gates, 0, 2);
    c->out[1] = build_gate_part(b, gates, 1, 2);
    c->out[2] = build_unary(b, MAP_TANH, joint_projection(b, x, build_mul(b, hidden, c->out[0]), c->in[3], c->in[5]));
    c->out[3] = build_add(b, build_mul(b, c->out[1], build_sub(b, hidden, c->out[2])), c->out[2]);
}

#define LSTM_OUTPUTS "i cs f o ci co h"

const TfOperator tf_recurrent_ops[] = {
    TF_OP("BlockLSTM", block_lstm, 9, false, .outputs = LSTM_OUTPUTS),
    TF_OP("BlockLSTMV2", block_lstm, 9, true, .outputs = LSTM_OUTPUTS),
    TF_OP("GRUBlockCell", gru_cell, 6, .outputs = "r u c h"),
    TF_OP("LSTMBlockCell", lstm_cell, 8, false, .outputs = LSTM_OUTPUTS),
    {0},
};
