#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>
#include <string.h>

static const int gate_counts[] = {[CELL_RNN] = 1, [CELL_GRU] = 3, [CELL_LSTM] = 4};

static void infer_recurrent(Builder *b, const Node *node) {
    const RecurrentAttrs *attrs = node->attrs;
    RecurrentCell cell = attrs->cell;
    const Value *x = node->inputs[RECURRENT_X], *weights = node->inputs[RECURRENT_WEIGHTS];
    if (!check_float(b, x, "the input") || !check_ranks(b, x, 3, 3, "the input") ||
        !check_ranks(b, weights, 2, 2, "the weights") ||
        !BUILDER_CHECK(b, (node_input(node, RECURRENT_CELL) != NULL) == (cell == CELL_LSTM),
                       "an LSTM, and no other cell, takes a cell state") ||
        !BUILDER_CHECK(b, !node_input(node, RECURRENT_GATE_BIAS) || cell == CELL_GRU, "only a GRU takes a gate bias") ||
        !BUILDER_CHECK(b, cell == CELL_LSTM || (!attrs->with_cells && attrs->cell_clip == 0),
                       "only an LSTM has a cell state"))
        return;
    Dim steps = value_extent(x, 0), batch = value_extent(x, 1), hidden = value_extent(weights, 1);
    Dim gates = dim_mul(DIM(gate_counts[cell]), hidden);
    const struct {
        Shape shape;
        const char *requirement;
    } wanted[RECURRENT_INPUTS] = {
        [RECURRENT_X] = {{3, {steps, batch, gates}}, "the input must be [steps, batch, gates * hidden]"},
        [RECURRENT_WEIGHTS] = {{2, {gates, hidden}}, "the weights must be [gates * hidden, hidden]"},
        [RECURRENT_HIDDEN] = {{2, {batch, hidden}}, "the hidden state must be [batch, hidden]"},
        [RECURRENT_CELL] = {{2, {batch, hidden}}, "the cell state must be [batch, hidden]"},
        [RECURRENT_GATE_BIAS] = {{1, {hidden}}, "the gate bias must be [hidden]"},
        [RECURRENT_LENGTHS] = {{1, {batch}}, "there must be a length for each batch item"}};
    for (int i = 0; i < RECURRENT_INPUTS; i++) {
        const Value *input = node_input(node, i);
        bool is_lengths = i == RECURRENT_LENGTHS;
        if (input &&
            check_type(b, input, is_lengths ? FR_I32 : value_type(x), is_lengths ? "the lengths" : "each operand"))
            require_shape(b, input, &wanted[i].shape, wanted[i].requirement);
    }
    builder_result(b, value_type(x), &(Shape){3, {steps, batch, dim_mul(DIM(1 + attrs->with_cells), hidden)}});
    for (int state = 0; state < 1 + (cell == CELL_LSTM); state++)
        builder_result(b, value_type(x), &wanted[RECURRENT_HIDDEN].shape);
}

/* One batch item's state, widened. */
typedef struct Cell {
    const RecurrentAttrs *attrs;
    int64_t size;
    Scalar *weights;
    Scalar *gates, *hidden, *memory, *gate_bias, *spare; /* one allocation */
} Cell;

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double recur(const Cell *c, int64_t row, const Scalar *state) {
    return dot_reals(c->weights + row * c->size, state, c->size);
}

/* The update and reset gates are complete, and the third still lacks its recurrent term. */
static void step_gru(const Cell *c) {
    const Scalar *update = c->gates, *reset = update + c->size, *third = reset + c->size;
    bool late_reset = c->attrs->linear_before_reset;
    for (int64_t i = 0; i < c->size; i++)
        c->spare[i].real = c->hidden[i].real * (late_reset ? 1 : sigmoid(reset[i].real));
    for (int64_t i = 0; i < c->size; i++) {
        double term = recur(c, 2 * c->size + i, c->spare) + c->gate_bias[i].real, kept = sigmoid(update[i].real);
        double candidate = tanh(third[i].real + term * (late_reset ? sigmoid(reset[i].real) : 1));
        c->hidden[i].real = (1 - kept) * candidate + kept * c->hidden[i].real;
    }
}

static void step_lstm(const Cell *c) {
    const Scalar *in = c->gates, *out = in + c->size, *forget = out + c->size, *candidate = forget + c->size;
    for (int64_t i = 0; i < c->size; i++) {
        c->memory[i].real = sigmoid(forget[i].real) * c->memory[i].real + sigmoid(in[i].real) * tanh(candidate[i].real);
        if (c->attrs->cell_clip > 0 && fabs(c->memory[i].real) > c->attrs->cell_clip)
            c->memory[i].real = copysign(c->attrs->cell_clip, c->memory[i].real);
        c->hidden[i].real = sigmoid(out[i].real) * tanh(c->memory[i].real);
    }
}

static void step_cell(const Cell *c) {
    RecurrentCell cell = c->attrs->cell;
    for (int64_t row = 0; row < (gate_counts[cell] - (cell == CELL_GRU)) * c->size; row++)
        c->gates[row].real += recur(c, row, c->hidden);
    if (cell == CELL_GRU)
        step_gru(c);
    else if (cell == CELL_LSTM)
        step_lstm(c);
    else
        for (int64_t i = 0; i < c->size; i++)
            c->hidden[i].real = tanh(c->gates[i].real);
}

static void run_sequence(const Evaluation *e, const Cell *c, int64_t item) {
    const Tensor *x = &e->in[RECURRENT_X], *lengths = optional_input(e, RECURRENT_LENGTHS);
    int64_t length = lengths ? tensor_integer(lengths, item) : x->shape[0];
    bool has_memory = c->attrs->cell == CELL_LSTM;
    load_run(&e->in[RECURRENT_HIDDEN], item * c->size, 1, c->size, c->hidden);
    if (has_memory)
        load_run(&e->in[RECURRENT_CELL], item * c->size, 1, c->size, c->memory);
    for (int64_t i = 0; i < length; i++) {
        int64_t row = (c->attrs->reverse ? length - 1 - i : i) * x->shape[1] + item;
        load_run(x, row * x->shape[2], 1, x->shape[2], c->gates);
        step_cell(c);
        store_run(&e->out[0], row * e->out[0].shape[2], 1, e->out[0].shape[2], c->hidden); /* `memory` follows it */
    }
    store_run(&e->out[1], item * c->size, 1, c->size, c->hidden);
    if (has_memory)
        store_run(&e->out[2], item * c->size, 1, c->size, c->memory);
}

static fr_status evaluate_recurrent(Evaluation *e) {
    const Tensor *x = &e->in[RECURRENT_X], *gate_bias = optional_input(e, RECURRENT_GATE_BIAS);
    if (tensor_count(&e->out[1]) == 0)
        return FR_OK;
    TRY(check_lengths(optional_input(e, RECURRENT_LENGTHS), x->shape[0], e->error));
    int64_t size = e->out[1].shape[1];
    Cell c = {.attrs = e->node->attrs, .size = size, .weights = scalars_of(&e->in[RECURRENT_WEIGHTS])};
    c.gates = c.weights ? scalars_new(x->shape[2] + 4 * size) : NULL;
    if (!c.gates) {
        memory_free(c.weights);
        return fail_memory(e->error);
    }
    c.hidden = c.gates + x->shape[2];
    c.memory = c.hidden + size;
    c.gate_bias = c.memory + size;
    c.spare = c.gate_bias + size;
    if (gate_bias)
        load_run(gate_bias, 0, 1, size, c.gate_bias);
    if (x->shape[0] > 0)
        memset(e->out[0].data, 0, tensor_bytes(&e->out[0]));
    for (int64_t item = 0; item < x->shape[1]; item++)
        run_sequence(e, &c, item);
    memory_free(c.weights);
    memory_free(c.gates);
    return FR_OK;
}

/* The expansion: a scan whose body is one step. */

typedef struct StepValues {
    Value *x, *weights, *gate_bias; /* weights are [H, G*H] */
    Value *states[2];               /* hidden, and an LSTM's memory */
    Dim size;
} StepValues;

static Value *gates_of(Builder *b, const StepValues *s, Value *all, int first, int count) {
    return build_slice(b, all, -1, dim_mul(DIM(first), s->size), dim_mul(DIM(count), s->size), 1);
}

static Value *build_gru_step(Builder *b, const StepValues *s, bool late_reset) {
    Value *hidden = s->states[0];
    Value *terms = build_matmul(b, hidden, gates_of(b, s, s->weights, 0, late_reset ? 3 : 2));
    Value *given = gates_of(b, s, s->x, 0, 2);
    Value *gates = build_unary(b, MAP_SIGMOID, build_add(b, given, gates_of(b, s, terms, 0, 2)));
    Value *kept = gates_of(b, s, gates, 0, 1), *reset = gates_of(b, s, gates, 1, 1);
    Value *term = gates_of(b, s, late_reset ? terms : s->weights, 2, 1);
    if (!late_reset)
        term = build_matmul(b, build_mul(b, reset, hidden), term);
    if (s->gate_bias)
        term = build_add(b, term, s->gate_bias);
    if (late_reset)
        term = build_mul(b, term, reset);
    Value *candidate = build_unary(b, MAP_TANH, build_add(b, gates_of(b, s, s->x, 2, 1), term));
    return build_add(b, candidate, build_mul(b, kept, build_sub(b, hidden, candidate)));
}

static void build_step(Builder *b, const RecurrentAttrs *attrs, const StepValues *s, Value **next) {
    if (attrs->cell == CELL_GRU) {
        next[0] = build_gru_step(b, s, attrs->linear_before_reset);
        return;
    }
    Value *sums = build_add(b, build_matmul(b, s->states[0], s->weights), s->x);
    if (attrs->cell == CELL_RNN) {
        next[0] = build_unary(b, MAP_TANH, sums);
        return;
    }
    Value *gates[4];
    for (int i = 0; i < 4; i++)
        gates[i] = build_unary(b, i < 3 ? MAP_SIGMOID : MAP_TANH, gates_of(b, s, sums, i, 1));
    Value *remembered = build_mul(b, gates[2], s->states[1]);
    next[1] = build_add(b, remembered, build_mul(b, gates[0], gates[3]));
    if (attrs->cell_clip > 0)
        next[1] =
            build_clamp(b, next[1], build_like(b, sums, -attrs->cell_clip), build_like(b, sums, attrs->cell_clip));
    next[0] = build_mul(b, gates[1], build_unary(b, MAP_TANH, next[1]));
}

static Value *row_input(Builder *b, const char *name, const Value *scanned) {
    Fact fact = {.type = value_type(scanned)};
    shape_append(&fact.shape, &scanned->fact.shape, 1, value_rank(scanned));
    return builder_input(b, name, &fact);
}

/* `operands` holds the states, the input and, with lengths, which items are still running. */
static void build_body(Builder *b, const Node *node, Value *const *inputs, Value *const *operands, int states) {
    StepValues s = {.size = value_extent(node->outputs[1], 1)};
    for (int i = 0; i < states; i++)
        s.states[i] = builder_input(b, i ? "cell" : "hidden", &operands[i]->fact);
    s.x = row_input(b, "x", operands[states]);
    Value *running = node_input(node, RECURRENT_LENGTHS) ? row_input(b, "running", operands[states + 1]) : NULL;
    s.weights = build_swap_axes(b, builder_capture(b, inputs[RECURRENT_WEIGHTS]), 0, 1);
    s.gate_bias = node_input(node, RECURRENT_GATE_BIAS) ? builder_capture(b, inputs[RECURRENT_GATE_BIAS]) : NULL;
    Value *next[2] = {0};
    build_step(b, node->attrs, &s, next);
    for (int i = 0; i < states && !builder_failed(b); i++) {
        Value *state = running ? build_select(b, running, next[i], s.states[i]) : next[i];
        builder_output(b, i ? "next_cell" : "next_hidden", build_reshape(b, state, &s.states[i]->fact.shape));
    }
    Value *y = ATTRS(node, RecurrentAttrs)->with_cells ? build_concat(b, 1, states, next) : next[0];
    builder_output(b, "y", running ? build_select(b, running, y, build_like(b, y, 0)) : y);
}

static void expand_recurrent(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    bool reverse = ATTRS(node, RecurrentAttrs)->reverse;
    int states = node->output_count - 1, count = 0;
    Value *operands[RECURRENT_INPUTS] = {0};
    for (; count < states; count++)
        operands[count] = build_reshape(b, inputs[RECURRENT_HIDDEN + count], &node->outputs[1]->fact.shape);
    operands[count++] = inputs[RECURRENT_X];
    if (node_input(node, RECURRENT_LENGTHS)) {
        Value *step = build_iota(b, FR_I32, &(Shape){3, {result_shape(node)->at[0], DIM(1), DIM(1)}}, 0);
        operands[count++] = build_binary(b, MAP_LESS, step, build_along(b, inputs[RECURRENT_LENGTHS], 1, 3));
    }
    for (int i = states; reverse && i < count; i++)
        operands[i] = build_reverse(b, operands[i], 0);
    if (builder_failed(b))
        return;
    ScanAttrs scan = {.carried = states, .scanned = count - states};
    Builder body;
    builder_begin_subgraph(&body, b);
    build_body(&body, node, inputs, operands, states);
    int captured = 0;
    Value *const *captures = builder_captures(&body, &captured);
    for (int i = 0; i < captured; i++)
        operands[count++] = captures[i];
    scan.body = builder_finish(&body);
    Value *const *scanned = builder_node(b, &op_scan, &scan, count, operands);
    graph_release(scan.body);
    if (!scanned)
        return;
    results[0] = build_reshape(b, reverse ? build_reverse(b, scanned[states], 0) : scanned[states], result_shape(node));
    for (int i = 0; i < states; i++)
        results[1 + i] = scanned[i];
}

static Dim recurrent_flops(const Node *node) {
    return dim_mul(dim_mul(DIM(2), value_extent(node->outputs[1], 1)),
                   shape_count(&node->inputs[RECURRENT_X]->fact.shape));
}

static const char *const cell_names[] = {"rnn", "gru", "lstm", NULL};

const Op op_recurrent = {
    .name = "recurrent",
    .flags = OP_ARITHMETIC,
    .min_inputs = 3,
    .max_inputs = RECURRENT_INPUTS,
    OP_ATTRS(RecurrentAttrs, ENUM_FIELD(RecurrentAttrs, cell, cell_names), FIELD(RecurrentAttrs, reverse, FIELD_BOOL),
             FIELD(RecurrentAttrs, linear_before_reset, FIELD_BOOL), FIELD(RecurrentAttrs, cell_clip, FIELD_REAL),
             FIELD(RecurrentAttrs, with_cells, FIELD_BOOL)),
    .infer = infer_recurrent,
    .evaluate = evaluate_recurrent,
    .expand = expand_recurrent,
    .flops = recurrent_flops,
};
