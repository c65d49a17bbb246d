/* RNN, GRU and LSTM. The usual cells are one core op, and any other is a scan. */
#include "formats/layers/indexing.h"
#include "formats/onnx/operators/activations.h"

enum { X, WEIGHTS, RECURRENCE, BIAS, LENGTHS, INITIAL_HIDDEN, INITIAL_CELL, PEEPHOLES, WEIGHT_SCALE };
enum { FORWARD, REVERSE, BOTH_WAYS };
enum { HIDDEN, MEMORY };
enum { MOST_ACTIVATIONS = 3 };

static const struct {
    int activation_count;
    const char *activations[MOST_ACTIVATIONS];
} cells[] = {
    [CELL_RNN] = {1, {"Tanh"}},
    [CELL_GRU] = {2, {"Sigmoid", "Tanh"}},
    [CELL_LSTM] = {3, {"Sigmoid", "Tanh", "Tanh"}},
};

/* One direction. */
typedef struct Layer {
    RecurrentAttrs attrs;
    Value *operands[RECURRENT_INPUTS];
    Value *peepholes;
    Activation activations[MOST_ACTIVATIONS];
    double clip;
    bool coupled_gates;
} Layer;

static int state_count(const Layer *layer) {
    return 1 + (layer->attrs.cell == CELL_LSTM);
}

static Value *gate(Builder *b, const Layer *layer, Value *gates, int index) {
    Dim size = extent_of(layer->operands[RECURRENT_WEIGHTS], 1);
    return build_slice(b, gates, -1, dim_mul(size, DIM(index)), size, 1);
}

static Value *activate(Builder *b, const Layer *layer, int which, Value *x) {
    if (layer->clip > 0)
        x = build_clamp(b, x, build_like(b, x, -layer->clip), build_like(b, x, layer->clip));
    return build_activation(b, &layer->activations[which], x);
}

static Value *one_minus(Builder *b, Value *x) {
    return build_sub(b, build_like(b, x, 1), x);
}

static Value *step_gru(Builder *b, const Layer *layer, Value *x, Value *weights, Value *hidden) {
    Value *recurrent = build_matmul(b, hidden, weights), *gates = build_add(b, x, recurrent);
    Value *update = activate(b, layer, 0, gate(b, layer, gates, 0)),
          *reset = activate(b, layer, 0, gate(b, layer, gates, 1));
    Value *term =
        layer->attrs.linear_before_reset
            ? build_mul(b, reset, build_biased(b, gate(b, layer, recurrent, 2), layer->operands[RECURRENT_GATE_BIAS]))
            : build_matmul(b, build_mul(b, reset, hidden), gate(b, layer, weights, 2));
    Value *candidate = activate(b, layer, 1, build_add(b, gate(b, layer, x, 2), term));
    return build_add(b, build_mul(b, one_minus(b, update), candidate), build_mul(b, update, hidden));
}

static Value *lstm_gate(Builder *b, const Layer *layer, Value *gates, int index, Value *memory) {
    Value *peeped = layer->peepholes ? build_mul(b, gate(b, layer, layer->peepholes, index), memory) : NULL;
    return activate(b, layer, 0, build_biased(b, gate(b, layer, gates, index), peeped));
}

static void step_lstm(Builder *b, const Layer *layer, Value *gates, Value *memory, Value **next) {
    Value *in = lstm_gate(b, layer, gates, 0, memory), *candidate = activate(b, layer, 1, gate(b, layer, gates, 3));
    Value *forget = layer->coupled_gates ? one_minus(b, in) : lstm_gate(b, layer, gates, 2, memory);
    next[MEMORY] = build_add(b, build_mul(b, forget, memory), build_mul(b, in, candidate));
    next[HIDDEN] = build_mul(b, lstm_gate(b, layer, gates, 1, next[MEMORY]),
                             build_activation(b, &layer->activations[2], next[MEMORY]));
}

/* Takes the states, the projected input, and with lengths, which batch items are live. Gives the states and a row. */
static Value **step(const void *context, Builder *b, Value *const *inputs) {
    const Layer *layer = context;
    int states = state_count(layer);
    Value **next = new_values(b, states + 1), *x = inputs[states];
    if (!next)
        return NULL;
    Value *weights = build_swap_axes(b, layer->operands[RECURRENT_WEIGHTS], 0, 1);
    if (layer->attrs.cell == CELL_GRU)
        next[HIDDEN] = step_gru(b, layer, x, weights, inputs[HIDDEN]);
    else if (layer->attrs.cell == CELL_LSTM)
        step_lstm(b, layer, build_add(b, x, build_matmul(b, inputs[HIDDEN], weights)), inputs[MEMORY], next);
    else
        next[HIDDEN] = activate(b, layer, 0, build_add(b, x, build_matmul(b, inputs[HIDDEN], weights)));
    next[states] = next[HIDDEN];
    for (int i = 0; layer->operands[RECURRENT_LENGTHS] && i <= states; i++)
        next[i] = build_select(b, inputs[states + 1], next[i], i < states ? inputs[i] : build_like(b, x, 0));
    return next;
}

static Value *in_order(Builder *b, const Layer *layer, Value *steps) {
    return layer->attrs.reverse ? build_reverse(b, steps, 0) : steps;
}

static Value *const *scan_layer(Builder *b, const Layer *layer) {
    int states = state_count(layer);
    Value *x = layer->operands[RECURRENT_X], *lengths = layer->operands[RECURRENT_LENGTHS];
    Value *inputs[4] = {layer->operands[RECURRENT_HIDDEN], layer->operands[RECURRENT_CELL]};
    inputs[states] = in_order(b, layer, x);
    if (lengths) {
        Value *time = build_iota(b, FR_I32, SHAPE(extent_of(x, 0), DIM(1), DIM(1)), 0);
        inputs[states + 1] = in_order(b, layer, build_binary(b, MAP_LESS, time, build_along(b, lengths, 1, 3)));
    }
    Value *const *scanned = build_scan(b, states, lengths ? 2 : 1, inputs, &(Body){step, layer, states + 1});
    Value **results = new_values(b, states + 1);
    for (int i = 0; results && i <= states; i++)
        results[i] = i ? scanned[i - 1] : in_order(b, layer, scanned[states]);
    return results;
}

static Value *const *lower_layer(Builder *b, const Layer *layer) {
    bool usual = !(layer->clip > 0) && !layer->coupled_gates && !layer->peepholes;
    for (int i = 0; i < cells[layer->attrs.cell].activation_count; i++)
        usual &=
            activation_is(&layer->activations[i], i == 0 && layer->attrs.cell != CELL_RNN ? MAP_SIGMOID : MAP_TANH);
    return usual ? builder_node(b, &op_recurrent, &layer->attrs, RECURRENT_INPUTS, layer->operands)
                 : scan_layer(b, layer);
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
static Value *projection_bias(Builder *b, Layer *layer, Value *biases) {
    Dim size = extent_of(layer->operands[RECURRENT_WEIGHTS], 1),
        width = extent_of(layer->operands[RECURRENT_WEIGHTS], 0);
    Value *recurrent = build_slice(b, biases, 0, width, width, 1);
    if (layer->attrs.linear_before_reset) {
        layer->operands[RECURRENT_GATE_BIAS] = gate(b, layer, recurrent, 2);
        recurrent =
            build_pad_axis(b, build_slice(b, recurrent, 0, DIM(0), dim_sub(width, size), 1), 0, DIM(0), size, NULL);
    }
    return build_add(b, build_slice(b, biases, 0, DIM(0), width, 1), recurrent);
}

static void gather_operands(const OnnxCall *c, Layer *layer, int direction) {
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
    layer->peepholes = peeps ? of_direction(c, PEEPHOLES, direction) : NULL;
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
        Layer layer = {.attrs = {cell, way == REVERSE || direction == 1,
                                 cell == CELL_GRU && attr_int(c, "linear_before_reset", 0)},
                       .clip = attr_real(c, "clip", 0),
                       .coupled_gates = attr_int(c, "input_forget", 0)};
        for (int i = 0; i < count; i++) {
            const char *name = attr_text_at(c, "activations", direction * count + i, cells[cell].activations[i]);
            layer.activations[i] = activation_named(b, name, &alphas, &betas);
        }
        gather_operands(c, &layer, direction);
        Value *const *results = lower_layer(b, &layer);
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
