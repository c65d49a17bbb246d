/* Recurrent layers, whose states are variables that last from run to run. */
#include "formats/layers/recurrent.h"
#include "formats/layers/control.h"
#include "formats/tflite/operators.h"

#include <math.h>

enum { ONE_STEP, SEQUENCE };
enum { INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE, GATES };

/* An LSTM's operands. The first of a group is the input gate's, and there is no peephole for the cell gate. */
enum { WEIGHTS = 1, RECURRENT = 5, PEEPHOLES = 9, BIASES = 12, PROJECTION = 16, PROJECTION_BIAS, HIDDEN, CELL, NORMS };

/* A bidirectional LSTM has the groups up to the states once for each direction, then both directions' states, then a
 * second input and each direction's weights for it. */
enum { DIRECTION_OPERANDS = PROJECTION_BIAS, BOTH_STATES = 1 + 2 * DIRECTION_OPERANDS, SECOND_INPUT = BOTH_STATES + 4 };

/* Where one direction's operands are. */
typedef struct Direction {
    int offset; /* of its weights from those of a layer that has one direction */
    int state;  /* the hidden one, which an LSTM's cell state follows */
    bool reverse;
} Direction;

static bool is_batch_major(const TfCall *c) {
    return c->mode == SEQUENCE && !tf_int(c, "time_major", 0);
}

static Value *as_steps(const TfCall *c, Value *projected, const Value *state) {
    Builder *b = c->b;
    Value *rows =
        c->mode == ONE_STEP ? build_unsqueeze(b, projected, 0) : build_swap_axes(b, projected, 0, is_batch_major(c));
    return build_reshape(b, rows, SHAPE(extent_of(rows, 0), extent_of(state, 0), extent_of(rows, 2)));
}

static Value *from_steps(const TfCall *c, Value *steps) {
    return c->mode == ONE_STEP ? build_squeeze(c->b, steps, 0) : build_swap_axes(c->b, steps, 0, is_batch_major(c));
}

static Value *times_rows(Builder *b, Value *x, Value *rows, Value *x_zero) {
    return BUILD(b, &op_matmul, NULL, x, build_swap_axes(b, rows, 0, 1), x_zero);
}

static Value *activated(Builder *b, const void *call, Value *x) {
    return lite_activated(b, x, tf_int(call, "cell_activation", 0));
}

static Value *run_layer(const TfCall *c, RecurrentLayer *layer, Direction direction, Value *projected, Value *weights) {
    int states = 1 + (layer->attrs.cell == CELL_LSTM);
    if (tf_int(c, "cell_activation", 0) != LITE_TANH)
        layer->candidate = layer->output = (CellFunction){activated, c};
    layer->attrs.reverse = direction.reverse;
    layer->operands[RECURRENT_X] = as_steps(c, projected, c->in[direction.state]);
    layer->operands[RECURRENT_WEIGHTS] = weights;
    for (int i = 0; i < states; i++)
        layer->operands[RECURRENT_HIDDEN + i] = c->in[direction.state + i];
    Value *const *results = build_recurrent(c->b, layer);
    for (int i = 0; results && i < states; i++)
        lite_update_state(c, direction.state + i, results[1 + i]);
    return results ? from_steps(c, results[0]) : NULL;
}

/* Passes leave a dequantised matrix as it is, but a cell's kernel packs constant weights. */
static Value *real_operand(const TfCall *c, int index) {
    Value *x = lite_dequantized(c, lite_input(c, index), c->in[index]);
    const Tensor *folded = x && lite_input(c, index)->quantization.count ? builder_constant(c->b, x) : NULL;
    return folded ? builder_tensor(c->b, folded) : x;
}

/* A gate's member of a group. Without an input gate the forget gate's complement stands for it, which is the sigmoid of
 * that gate's negated sum. */
static Value *gate_operand(const TfCall *c, Direction direction, int group, int core_gate) {
    static const int places[LSTM_GATES] = {INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CELL_GATE};
    int gate = places[core_gate], first = direction.offset + group;
    if (gate != INPUT_GATE || c->in[direction.offset + WEIGHTS + INPUT_GATE])
        return real_operand(c, first + gate - (group == PEEPHOLES && gate == OUTPUT_GATE));
    Value *forget = real_operand(c, first + FORGET_GATE);
    return forget && group != NORMS ? build_unary(c->b, MAP_NEG, forget) : forget;
}

static Value *joined_operands(const TfCall *c, Direction direction, int group) {
    Value *parts[LSTM_GATES];
    for (int gate = 0; gate < LSTM_GATES; gate++)
        parts[gate] = gate_operand(c, direction, group, gate);
    return build_concat(c->b, 0, LSTM_GATES, parts);
}

static Value *run_lstm(const TfCall *c, Direction direction, Value *projected, bool is_normalised) {
    RecurrentLayer layer = {.attrs = {.cell = CELL_LSTM, .cell_clip = tf_real(c, "cell_clip", 0)},
                            .norm_epsilon = 1e-8,
                            .projection = real_operand(c, direction.offset + PROJECTION),
                            .projection_bias = real_operand(c, direction.offset + PROJECTION_BIAS),
                            .projection_clip = tf_real(c, "projection_clip", 0)};
    for (int gate = 0; gate < LSTM_CANDIDATE; gate++)
        layer.peepholes[gate] = gate_operand(c, direction, PEEPHOLES, gate);
    for (int gate = 0; is_normalised && gate < LSTM_GATES; gate++) {
        layer.norm_gains[gate] = gate_operand(c, direction, NORMS, gate);
        layer.norm_biases[gate] = gate_operand(c, direction, BIASES, gate);
    }
    projected = build_biased(c->b, projected, is_normalised ? NULL : joined_operands(c, direction, BIASES));
    return run_layer(c, &layer, direction, projected, joined_operands(c, direction, RECURRENT));
}

static void lstm(TfCall *c) {
    if (tf_int(c, "kernel", 0) || tf_int(c, "diagonal", 0))
        builder_fail(c->b, FR_UNSUPPORTED, "only the full LSTM kernel, with dense recurrent weights, is supported");
    Direction only = {.state = HIDDEN};
    Value *projected = times_rows(c->b, c->in[0], joined_operands(c, only, WEIGHTS), NULL);
    c->out[0] = run_lstm(c, only, projected, c->in[NORMS + FORGET_GATE]);
}

/* A second input without weights of its own is what the backward direction reads in place of the first. */
static Value *project_inputs(const TfCall *c, Direction direction, Value *weights, Value *second,
                             Value *second_weights) {
    Builder *b = c->b;
    Value *sums = times_rows(b, second && !second_weights && direction.reverse ? second : c->in[0], weights, NULL);
    return second_weights ? build_add(b, sums, times_rows(b, second, second_weights, NULL)) : sums;
}

static void merge_directions(TfCall *c) {
    if (tf_int(c, "merge_outputs", 0))
        c->out[0] = build_concat(c->b, -1, 2, c->out);
}

static bool is_given(const Value *operand) {
    return operand && !dim_is(count_of(operand), 0);
}

static void bidirectional_lstm(TfCall *c) {
    Value *second = is_given(c->in[SECOND_INPUT]) ? c->in[SECOND_INPUT] : NULL;
    for (int i = 0; i < 2; i++) {
        Direction direction = {i * DIRECTION_OPERANDS, BOTH_STATES + 2 * i, i};
        int group = SECOND_INPUT + 1 + i * GATES;
        Value *second_weights =
            is_given(c->in[group + FORGET_GATE]) ? joined_operands(c, direction, group - direction.offset) : NULL;
        Value *projected = project_inputs(c, direction, joined_operands(c, direction, WEIGHTS), second, second_weights);
        c->out[i] = run_lstm(c, direction, projected, false);
    }
    merge_directions(c);
}

/* Without an input gate, the forget gate's complement stands for it. */
static int first_gate(const TfCall *c) {
    return c->in[WEIGHTS + INPUT_GATE] ? INPUT_GATE : FORGET_GATE;
}

static Value *joined_gates(const TfCall *c, int operands) {
    return build_concat(c->b, 0, GATES - first_gate(c), c->in + operands + first_gate(c));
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
    return lite_rescaled(b, build_gate_part(b, sums, gate - first_gate(c), GATES - first_gate(c)),
                         lite_factor((double)scale * (1 << GATE_INPUT_BITS)));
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
    Value *cell = build_clipped(b, saturated(b, build_add(b, kept, fresh)),
                                floor(fmin(tf_real(c, "cell_clip", 0) / cell_step, INT16_MAX)));
    const LiteTensor *hidden = hidden_quantization(c);
    Value *steps = lite_rescaled(b, build_mul(b, gates[OUTPUT_GATE], squashed(b, lstm->cell_tanh, cell)),
                                 lite_factor((float)(ldexp(1, -2 * GATE_OUTPUT_BITS) / lite_scale(hidden))));
    Value **results = new_values(b, 3);
    if (results) {
        results[0] = results[2] = lite_codes(b, hidden, steps, LITE_NONE);
        results[1] = build_cast(b, cell, FR_I16);
    }
    return results;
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
    Value *inputs[] = {c->in[HIDDEN], c->in[CELL],
                       as_steps(c, build_add(c->b, sums, joined_gates(c, BIASES)), c->in[HIDDEN])};
    bool sound = check_rank(c->b, inputs[0], 2, "a state") && check_rank(c->b, inputs[1], 2, "a state");
    Value *const *results = sound ? build_scan(c->b, 2, 1, inputs, &(Body){integer_lstm_step, &lstm, 3}) : NULL;
    for (int i = 0; results && i < 2; i++)
        lite_update_state(c, HIDDEN + i, results[i]);
    c->out[0] = results ? from_steps(c, results[2]) : NULL;
    return true;
}

/* The input; for each direction its weights, recurrent weights, bias and state; a second input and its weights. */
static void rnn(TfCall *c) {
    enum { RNN_WEIGHTS = 1, RNN_RECURRENT, RNN_BIAS, RNN_STATE, RNN_SECOND_INPUT = 2 * RNN_STATE + 1 };
    for (int i = 0; i < 1 + (c->in[2 * RNN_STATE] != NULL); i++) {
        Direction direction = {i * RNN_STATE, (i + 1) * RNN_STATE, i};
        Value *projected = project_inputs(c, direction, c->in[direction.offset + RNN_WEIGHTS], c->in[RNN_SECOND_INPUT],
                                          c->in[RNN_SECOND_INPUT + 1 + i]);
        c->out[i] = run_layer(c, &(RecurrentLayer){.attrs.cell = CELL_RNN}, direction,
                              build_add(c->b, projected, c->in[direction.offset + RNN_BIAS]),
                              real_operand(c, direction.offset + RNN_RECURRENT));
    }
    merge_directions(c);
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
    TF_OP("BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm, 1, SEQUENCE),
    TF_OP("BIDIRECTIONAL_SEQUENCE_RNN", rnn, 9, SEQUENCE),
    TF_OP("LSTM", lstm, 1, ONE_STEP),
    TF_OP("RNN", rnn, 5, ONE_STEP),
    TF_OP("SVDF", svdf, 3),
    TF_OP("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm, 1, SEQUENCE),
    TF_OP("UNIDIRECTIONAL_SEQUENCE_RNN", rnn, 5, SEQUENCE),
    {0},
};
