/* TensorFlow's fused recurrent cells. */
#include "formats/layers/control.h"
#include "formats/tf_ops/call.h"

enum { I, CS, F, O, CI, CO, H, CELL_OUTPUTS };

typedef struct Lstm {
    Value *recurrent_weights, *peepholes[3]; /* the peepholes of i, f and o may be NULL */
    double forget_bias, clip;
    int forget_gate; /* its place among the four: the order is i c f o, or i f c o */
} Lstm;

static Value *gate_of(Builder *b, Value *gates, int index, int count) {
    Dim size = dim_div(extent_of(gates, -1), DIM(count));
    return build_slice(b, gates, -1, dim_mul(size, DIM(index)), size, 1);
}

static Value *peeping_gate(Builder *b, Value *gate, Value *peephole, Value *cell) {
    return build_unary(b, MAP_SIGMOID, build_biased(b, gate, peephole ? build_mul(b, cell, peephole) : NULL));
}

/* Takes the cell and hidden states and a projected row. Gives the states, then the operator's outputs. */
static Value **lstm_step(const void *context, Builder *b, Value *const *in) {
    const Lstm *lstm = context;
    Value **values = new_values(b, 2 + CELL_OUTPUTS), *row = in[2];
    if (!values)
        return NULL;
    Value *gates = build_add(b, row, build_matmul(b, in[1], lstm->recurrent_weights)), **out = values + 2;
    Value *forget = build_with(b, MAP_ADD, gate_of(b, gates, lstm->forget_gate, 4), lstm->forget_bias);
    out[I] = peeping_gate(b, gate_of(b, gates, 0, 4), lstm->peepholes[0], in[0]);
    out[F] = peeping_gate(b, forget, lstm->peepholes[1], in[0]);
    out[CI] = build_unary(b, MAP_TANH, gate_of(b, gates, 3 - lstm->forget_gate, 4));
    out[CS] = build_add(b, build_mul(b, out[CI], out[I]), build_mul(b, in[0], out[F]));
    if (lstm->clip > 0)
        out[CS] = build_clamp(b, out[CS], build_like(b, row, -lstm->clip), build_like(b, row, lstm->clip));
    out[O] = peeping_gate(b, gate_of(b, gates, 3, 4), lstm->peepholes[2], out[CS]);
    out[CO] = build_unary(b, MAP_TANH, out[CS]);
    values[1] = out[H] = build_mul(b, out[CO], out[O]);
    values[0] = out[CS];
    return values;
}

/* `in` is x, cs_prev, h_prev, w, wci, wcf, wco, b. */
static void run_lstm(TfCall *c, Value *const *in, Value *sequence) {
    Builder *b = c->b;
    bool second_version = c->mode;
    Dim inputs = dim_sub(extent_of(in[3], 0), extent_of(in[2], -1));
    Lstm lstm = {.recurrent_weights = build_slice(b, in[3], 0, inputs, extent_of(in[2], -1), 1),
                 .forget_bias = tf_real(c, "forget_bias", second_version ? 0 : 1),
                 .clip = tf_real(c, "cell_clip", second_version ? 0 : 3),
                 .forget_gate = second_version ? 1 : 2};
    for (int i = 0; i < 3 && tf_int(c, "use_peephole", 0); i++)
        lstm.peepholes[i] = in[4 + i];
    Value *projected = build_add(b, build_matmul(b, sequence, build_slice(b, in[3], 0, DIM(0), inputs, 1)), in[7]);
    Value *const *values =
        build_scan(b, 2, 1, (Value *[]){in[1], in[2], projected}, &(Body){lstm_step, &lstm, 2 + CELL_OUTPUTS});
    for (int i = 0; values && i < CELL_OUTPUTS; i++)
        c->out[i] = values[2 + i];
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
    c->out[0] = gate_of(b, gates, 0, 2);
    c->out[1] = gate_of(b, gates, 1, 2);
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
