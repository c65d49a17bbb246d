/* Recurrent layers, whose states are variables that last from run to run. */
#include "formats/layers/control.h"
#include "formats/tflite/operators.h"

#include <math.h>

enum { ONE_STEP, SEQUENCE };
enum { INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE, GATES };

/* An LSTM's operands. The first of a group is the input gate's, and there is no peephole for the cell gate. */
enum { WEIGHTS = 1, RECURRENT = 5, PEEPHOLES = 9, BIASES = 12, PROJECTION = 16, PROJECTION_BIAS, HIDDEN, CELL, NORMS };

typedef Value **CellStep(const void *call, Builder *b, Value *const *in);

/* A step takes the states and a row of `projected`, and gives the states and the output. */
static void run_steps(TfCall *c, CellStep *step, const void *context, Value *projected, int first_state, int states) {
    Builder *b = c->b;
    bool batch_major = c->mode == SEQUENCE && !tf_int(c, "time_major", 0);
    Value *rows =
        c->mode == ONE_STEP ? build_unsqueeze(b, projected, 0) : build_swap_axes(b, projected, 0, batch_major);
    Value *inputs[3] = {c->in[first_state], c->in[first_state + 1]};
    inputs[states] = build_reshape(b, rows, SHAPE(extent_of(rows, 0), extent_of(inputs[0], 0), extent_of(rows, 2)));
    for (int i = 0; i < states; i++)
        check_rank(b, inputs[i], 2, "a state");
    Value *const *results =
        builder_failed(b) ? NULL : build_scan(b, states, 1, inputs, &(Body){step, context, states + 1});
    for (int i = 0; results && i < states; i++)
        lite_update_state(c, first_state + i, results[i]);
    if (results)
        c->out[0] = c->mode == ONE_STEP ? build_squeeze(b, results[states], 0)
                                        : build_swap_axes(b, results[states], 0, batch_major);
}

static Value **step_results(Builder *b, Value *hidden, Value *cell) {
    Value **results = new_values(b, 3);
    if (results) {
        results[0] = results[2] = hidden;
        results[1] = cell ? cell : hidden;
    }
    return results;
}

static Value *times_rows(Builder *b, Value *x, Value *rows, Value *x_zero) {
    return BUILD(b, &op_matmul, NULL, x, build_swap_axes(b, rows, 0, 1), x_zero);
}

static Value *clipped(Builder *b, Value *x, double limit) {
    return limit > 0 ? build_clamp(b, x, build_like(b, x, -limit), build_like(b, x, limit)) : x;
}

/* Without an input gate, the forget gate's complement stands for it. */
static int first_gate(const TfCall *c) {
    return c->in[WEIGHTS + INPUT_GATE] ? INPUT_GATE : FORGET_GATE;
}

static Value *joined_gates(const TfCall *c, int operands) {
    return build_concat(c->b, 0, GATES - first_gate(c), c->in + operands + first_gate(c));
}

static Value *part_for_gate(const TfCall *c, Builder *b, Value *sums, int gate) {
    Dim size = extent_of(c->in[CELL], 1);
    return build_slice(b, sums, 1, dim_mul(size, DIM(gate - first_gate(c))), size, 1);
}

static Value *gate_input(const TfCall *c, Builder *b, Value *sums, int gate, Value *cell) {
    Value *x = part_for_gate(c, b, sums, gate), *norm = c->in[NORMS + gate];
    Value *peephole = gate == CELL_GATE ? NULL : c->in[PEEPHOLES + gate - (gate == OUTPUT_GATE)];
    x = peephole ? build_add(b, x, build_mul(b, cell, peephole)) : x;
    return build_biased(b, norm ? build_mul(b, build_norm(b, x, 1, 1e-8, false), norm) : x, c->in[BIASES + gate]);
}

static Value **lstm_step(const void *call, Builder *b, Value *const *in) {
    const TfCall *c = call;
    int64_t activation = tf_int(c, "cell_activation", 0);
    Value *sums = build_add(b, in[2], times_rows(b, in[0], joined_gates(c, RECURRENT), NULL));
    Value *keep = build_unary(b, MAP_SIGMOID, gate_input(c, b, sums, FORGET_GATE, in[1]));
    Value *admit = first_gate(c) == INPUT_GATE ? build_unary(b, MAP_SIGMOID, gate_input(c, b, sums, INPUT_GATE, in[1]))
                                               : build_sub(b, build_like(b, keep, 1), keep);
    Value *fresh = lite_activated(b, gate_input(c, b, sums, CELL_GATE, NULL), activation);
    Value *cell =
        clipped(b, build_add(b, build_mul(b, keep, in[1]), build_mul(b, admit, fresh)), tf_real(c, "cell_clip", 0));
    Value *hidden = build_mul(b, build_unary(b, MAP_SIGMOID, gate_input(c, b, sums, OUTPUT_GATE, cell)),
                              lite_activated(b, cell, activation));
    if (c->in[PROJECTION])
        hidden = clipped(b, build_biased(b, times_rows(b, hidden, c->in[PROJECTION], NULL), c->in[PROJECTION_BIAS]),
                         tf_real(c, "projection_clip", 0));
    return step_results(b, hidden, cell);
}

static void lstm(TfCall *c) {
    if (tf_int(c, "kernel", 0) || tf_int(c, "diagonal", 0))
        builder_fail(c->b, FR_UNSUPPORTED, "only the full LSTM kernel, with dense recurrent weights, is supported");
    for (int i = BIASES; i <= PROJECTION_BIAS; i++)
        c->in[i] = lite_dequantized(c, lite_input(c, i), c->in[i]);
    run_steps(c, lstm_step, c, times_rows(c->b, c->in[0], joined_gates(c, WEIGHTS), NULL), HIDDEN, 2);
}

/* In the integer LSTM a gate's input has 12 fractional bits, and its output 15. */
enum { GATE_INPUT_BITS = 12, GATE_OUTPUT_BITS = 15, MOST_CELL_INTEGER_BITS = 6, HIDDEN_INTERMEDIATE = 4 };

static Value *saturated(Builder *b, Value *x) {
    return build_clamp(b, x, build_like(b, x, INT16_MIN), build_like(b, x, INT16_MAX));
}

static Value *squashed(Builder *b, Value *table, Value *x) {
    return build_cast(b, build_gather(b, table, build_with(b, MAP_SUB, x, INT16_MIN), 0), FR_I32);
}

typedef struct IntegerLstm {
    const TfCall *call;
    int cell_integer_bits;
    Value *sigmoid, *tanh, *cell_tanh; /* tables */
} IntegerLstm;

static Value *rounded_shift(Builder *b, Value *x, int places) {
    return lite_rescaled(b, x, (LiteFactor){INT32_MAX, -places});
}

static Value *gate_share(const TfCall *c, Builder *b, Value *sums, int gate, int weights, int source) {
    float scale = (float)lite_scale(lite_input(c, weights + gate)) * (float)lite_scale(lite_input(c, source));
    return lite_rescaled(b, part_for_gate(c, b, sums, gate), lite_factor((double)scale * (1 << GATE_INPUT_BITS)));
}

static const LiteTensor *hidden_quantization(const TfCall *c) {
    const LiteIndices *inner = &lite_call(c)->node->intermediates;
    return inner->count > HIDDEN_INTERMEDIATE ? &lite_call(c)->graph->tensors[inner->at[HIDDEN_INTERMEDIATE]]
                                              : lite_output(c, 0);
}

static Value **integer_lstm_step(const void *context, Builder *b, Value *const *in) {
    const IntegerLstm *lstm = context;
    const TfCall *c = lstm->call;
    Value *sums = times_rows(b, in[0], joined_gates(c, RECURRENT), lite_zeros(c, lite_input(c, HIDDEN))), *gates[GATES];
    for (int gate = first_gate(c); gate < GATES; gate++) {
        Value *x = build_add(b, saturated(b, gate_share(c, b, in[2], gate, WEIGHTS, 0)),
                             gate_share(c, b, sums, gate, RECURRENT, HIDDEN));
        gates[gate] = squashed(b, gate == CELL_GATE ? lstm->tanh : lstm->sigmoid, saturated(b, x));
    }
    if (first_gate(c) != INPUT_GATE)
        gates[INPUT_GATE] = build_sub(b, build_like(b, sums, INT16_MAX), gates[FORGET_GATE]);
    double cell_step = lite_scale(lite_input(c, CELL));
    Value *kept = rounded_shift(b, build_mul(b, gates[FORGET_GATE], build_cast(b, in[1], FR_I32)), GATE_OUTPUT_BITS);
    Value *fresh =
        rounded_shift(b, build_mul(b, gates[INPUT_GATE], gates[CELL_GATE]), GATE_OUTPUT_BITS + lstm->cell_integer_bits);
    Value *cell = clipped(b, saturated(b, build_add(b, kept, fresh)),
                          floor(fmin(tf_real(c, "cell_clip", 0) / cell_step, INT16_MAX)));
    const LiteTensor *hidden = hidden_quantization(c);
    Value *steps = lite_rescaled(b, build_mul(b, gates[OUTPUT_GATE], squashed(b, lstm->cell_tanh, cell)),
                                 lite_factor((float)(ldexp(1, -2 * GATE_OUTPUT_BITS) / lite_scale(hidden))));
    return step_results(b, lite_codes(b, hidden, steps, LITE_NONE), build_cast(b, cell, FR_I16));
}

bool lite_lstm_codes(TfCall *c) {
    bool covered = lite_is_quantized(lite_input(c, 0)) && type_of(c->in[0]) == FR_I8 &&
                   lite_is_quantized(lite_input(c, HIDDEN)) && lite_is_quantized(lite_input(c, CELL)) &&
                   lite_is_quantized(hidden_quantization(c)) && !c->in[PEEPHOLES + FORGET_GATE] && !c->in[PROJECTION] &&
                   !c->in[NORMS + FORGET_GATE];
    for (int gate = first_gate(c); gate < GATES; gate++)
        covered &=
            lite_is_quantized(lite_input(c, WEIGHTS + gate)) && lite_is_quantized(lite_input(c, RECURRENT + gate));
    IntegerLstm lstm = {.call = c, covered ? GATE_OUTPUT_BITS + ilogb(lite_scale(lite_input(c, CELL)) * M_SQRT2) : 0};
    if (!covered || lstm.cell_integer_bits < 0 || lstm.cell_integer_bits > MOST_CELL_INTEGER_BITS)
        return false;
    lstm.sigmoid = lite_squashing_table(c, MAP_SIGMOID, GATE_OUTPUT_BITS - GATE_INPUT_BITS);
    lstm.tanh = lite_squashing_table(c, MAP_TANH, GATE_OUTPUT_BITS - GATE_INPUT_BITS);
    lstm.cell_tanh = lite_squashing_table(c, MAP_TANH, lstm.cell_integer_bits);
    Value *sums = times_rows(c->b, c->in[0], joined_gates(c, WEIGHTS), lite_zeros(c, lite_input(c, 0)));
    run_steps(c, integer_lstm_step, &lstm, build_add(c->b, sums, joined_gates(c, BIASES)), HIDDEN, 2);
    return true;
}

/* Operands: input, weights, recurrent weights, bias, state. */
static Value **rnn_step(const void *call, Builder *b, Value *const *in) {
    const TfCall *c = call;
    Value *sums = build_add(b, in[1], times_rows(b, in[0], c->in[2], NULL));
    return step_results(b, lite_activated(b, sums, tf_int(c, "cell_activation", 0)), NULL);
}

static void rnn(TfCall *c) {
    run_steps(c, rnn_step, c, build_add(c->b, times_rows(c->b, c->in[0], c->in[1], NULL), c->in[3]), 4, 1);
}

/* Operands: input, feature weights, time weights [filters, memory], bias, and each filter's past features. */
static void svdf(TfCall *c) {
    Builder *b = c->b;
    Dim filters = extent_of(c->in[2], 0), memory = extent_of(c->in[2], 1), rank = DIM(tf_int(c, "rank", 1));
    Value *past =
        build_slice(b, build_split_axis(b, c->in[4], 1, filters, memory), 2, DIM(1), dim_sub(memory, DIM(1)), 1);
    Value *features =
        build_concat(b, 2, VALUE_LIST(past, build_unsqueeze(b, times_rows(b, c->in[0], c->in[1], NULL), 2)));
    lite_update_state(c, 4, features);
    Value *terms = build_split_axis(b, build_mul(b, features, c->in[2]), 1, dim_div(filters, rank), rank);
    c->out[0] = build_biased(b, build_reduce(b, REDUCE_SUM, terms, axis_range(2, 4), false),
                             lite_dequantized(c, lite_input(c, 3), c->in[3]));
}

const TfOperator lite_recurrent_ops[] = {
    TF_OP("LSTM", lstm, 1, ONE_STEP),
    TF_OP("RNN", rnn, 5, ONE_STEP),
    TF_OP("SVDF", svdf, 3),
    TF_OP("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm, 1, SEQUENCE),
    TF_OP("UNIDIRECTIONAL_SEQUENCE_RNN", rnn, 5, SEQUENCE),
    {0},
};
