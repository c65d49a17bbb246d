/* RNN, GRU and LSTM. */
#include "formats/layers/recurrent.h"
#include "formats/layers/indexing.h"
#include "formats/onnx/operators/activations.h"

enum { X, WEIGHTS, RECURRENCE, BIAS, LENGTHS, INITIAL_HIDDEN, INITIAL_CELL, PEEPHOLES, WEIGHT_SCALE };
enum { FORWARD, REVERSE, BOTH_WAYS };
enum { MOST_ACTIVATIONS = 3 };

static const struct {
    int activation_count;
    const char *activations[MOST_ACTIVATIONS];
} cells[] = {
    [CELL_RNN] = {1, {"Tanh"}},
    [CELL_GRU] = {2, {"Sigmoid", "Tanh"}},
    [CELL_LSTM] = {3, {"Sigmoid", "Tanh", "Tanh"}},
};

static int state_count(const RecurrentLayer *layer) {
    return 1 + (layer->attrs.cell == CELL_LSTM);
}

static Value *activated(Builder *b, const void *activation, Value *x) {
    return build_activation(b, activation, x);
}

static void set_functions(RecurrentLayer *layer, const Activation *activations) {
    CellFunction *functions[] = {&layer->gate, &layer->candidate, &layer->output};
    int first = layer->attrs.cell == CELL_RNN;
    for (int i = 0; i < cells[layer->attrs.cell].activation_count; i++)
        if (!activation_is(&activations[i], first + i ? MAP_TANH : MAP_SIGMOID))
            *functions[first + i] = (CellFunction){activated, &activations[i]};
}

static Value *of_direction(const OnnxCall *c, int input, int direction) {
    return c->in[input] ? build_index(c->b, c->in[input], 0, DIM(direction)) : NULL;
}

/* [gates * hidden, inputs]. DynamicQuantizeLSTM has them transposed and quantised. */
static Value *weights_of(const OnnxCall *c, int input, int direction) {
    Value *weights = of_direction(c, input, direction);
    if (!c->in[WEIGHT_SCALE])
        return weights;
    int scale = WEIGHT_SCALE + 2 * (input - WEIGHTS);
    /* In plain arithmetic, which is folded: a cell's kernel needs constant weights. */
    Builder *b = c->b;
    Value *codes = build_cast(b, weights, FR_F32), *zero = of_direction(c, scale + 1, direction);
    codes = zero ? build_sub(b, codes, build_cast(b, zero, FR_F32)) : codes;
    Value *floats = build_mul(b, codes, build_cast(b, of_direction(c, scale, direction), FR_F32));
    return build_swap_axes(b, build_cast(b, floats, type_of(c->in[X])), 0, 1);
}

static Value *time_major(const OnnxCall *c, Value *x) {
    return attr_int(c, "layout", 0) ? build_swap_axes(c->b, x, 0, 1) : x;
}

/* Both biases join the projection, except the part that a GRU's reset gate scales. */
static Value *projection_bias(Builder *b, RecurrentLayer *layer, Value *biases) {
    Dim size = extent_of(layer->operands[RECURRENT_WEIGHTS], 1),
        width = extent_of(layer->operands[RECURRENT_WEIGHTS], 0);
    Value *recurrent = build_slice(b, biases, 0, width, width, 1);
    if (layer->attrs.linear_before_reset) {
        layer->operands[RECURRENT_GATE_BIAS] = build_gate_part(b, recurrent, 2, 3);
        recurrent =
            build_pad_axis(b, build_slice(b, recurrent, 0, DIM(0), dim_sub(width, size), 1), 0, DIM(0), size, NULL);
    }
    return build_add(b, build_slice(b, biases, 0, DIM(0), width, 1), recurrent);
}

static void gather_operands(const OnnxCall *c, RecurrentLayer *layer, int direction) {
    Builder *b = c->b;
    Value *x = time_major(c, c->in[X]), **operands = layer->operands;
    operands[RECURRENT_WEIGHTS] = weights_of(c, RECURRENCE, direction);
    Value *bias = c->in[BIAS] ? projection_bias(b, layer, of_direction(c, BIAS, direction)) : NULL;
    operands[RECURRENT_X] =
        build_biased(b, build_matmul(b, x, build_swap_axes(b, weights_of(c, WEIGHTS, direction), 0, 1)), bias);
    operands[RECURRENT_LENGTHS] = c->in[LENGTHS] ? build_cast(b, c->in[LENGTHS], FR_I32) : NULL;
    Shape state = {2, {extent_of(x, 1), extent_of(operands[RECURRENT_WEIGHTS], 1)}};
    for (int i = 0; i < state_count(layer); i++) {
        Value *given = c->in[INITIAL_HIDDEN + i];
        operands[RECURRENT_HIDDEN + i] =
            given ? build_index(b, time_major(c, given), 0, DIM(direction)) : build_full(b, type_of(x), &state, 0);
    }
    double number = 1;
    bool peeps = c->in[PEEPHOLES] && !(value_uniform(c->in[PEEPHOLES], &number) && number == 0);
    for (int i = 0; peeps && i < COUNT_OF(layer->peepholes); i++)
        layer->peepholes[i] = build_gate_part(b, of_direction(c, PEEPHOLES, direction), i, COUNT_OF(layer->peepholes));
}

static void recurrent(OnnxCall *c) {
    Builder *b = c->b;
    RecurrentCell cell = (RecurrentCell)c->mode;
    int way = attr_choice(c, "direction", FORWARD, CHOICES("forward", "reverse", "bidirectional"));
    int directions = way == BOTH_WAYS ? 2 : 1, count = cells[cell].activation_count;
    Reals alphas = attr_reals(c, "activation_alpha"), betas = attr_reals(c, "activation_beta");
    Value *parts[3][2] = {0};
    check_rank(b, c->in[X], 3, "the input");
    for (int direction = 0; direction < directions; direction++) {
        Activation activations[MOST_ACTIVATIONS] = {0};
        RecurrentLayer layer = {.attrs = {.cell = cell,
                                          way == REVERSE || direction == 1,
                                          cell == CELL_GRU && attr_int(c, "linear_before_reset", 0)},
                                .gate_clip = attr_real(c, "clip", 0),
                                .coupled = attr_int(c, "input_forget", 0)};
        for (int i = 0; i < count; i++) {
            const char *name = attr_text_at(c, "activations", direction * count + i, cells[cell].activations[i]);
            activations[i] = activation_named(b, name, &alphas, &betas);
        }
        set_functions(&layer, activations);
        gather_operands(c, &layer, direction);
        Value *const *results = build_recurrent(b, &layer);
        for (int i = 0; results && i <= state_count(&layer); i++)
            parts[i][direction] = results[i];
    }
    /* Stacked behind the batch axis, the directions lie as exporters want them next: side by side. */
    Value *steps = build_stack(b, 2, directions, parts[0]);
    c->out[0] = build_swap_axes(b, steps, 1, attr_int(c, "layout", 0) ? 0 : 2);
    for (int i = 1; i < 3 && parts[i][0]; i++)
        c->out[i] = time_major(c, build_stack(b, 0, directions, parts[i]));
}

static const OnnxOperator operators[] = {
    {"GRU", recurrent, 3, CELL_GRU, ANY_DEVICE,
     "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset "
     "output_sequence"},
    {"LSTM", recurrent, 3, CELL_LSTM, ANY_DEVICE,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout output_sequence"},
    {"RNN", recurrent, 3, CELL_RNN, ANY_DEVICE,
     "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence"},
};

static const OnnxOperator contributed[] = {
    {"DynamicQuantizeLSTM", recurrent, 3, CELL_LSTM, ANY_DEVICE,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"}};

const OnnxOperatorSet onnx_recurrent = OPERATOR_SET("", operators);
const OnnxOperatorSet onnx_contributed_recurrent = OPERATOR_SET(CONTRIBUTED, contributed);
