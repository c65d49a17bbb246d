/* Where a stream ends in a model that tract pulsed. Its file has each output's delay, but not its length.
 *
 * So the document is read once more as one pulse of the whole stream's length, in which a delay adds frames at the
 * front and padding adds them at the end. Each output's extent is then its delay plus its length. */
#include "ops/pulsed.h"
#include "formats/nnef/read/model.h"
#include "tensor/boxed.h"

#include <string.h>

#define ENDLESS (INT64_C(1) << 36)

/* -1 if the property has no such number. */
static int64_t port_number(const Graph *pulsed, const char *name, int port) {
    const Tensor *numbers = graph_property(pulsed, name);
    return numbers && type_is_integer(numbers->type) && port < tensor_count(numbers) ? tensor_integer(numbers, port)
                                                                                     : -1;
}

/* -1 if the value has no time axis of a known extent. */
static int time_axis(const Graph *pulsed, const char *axes, int port, const Value *value) {
    int64_t axis = port_number(pulsed, axes, port);
    return axis >= 0 && axis < value_rank(value) && dim_is_constant(value_extent(value, (int)axis)) ? (int)axis : -1;
}

/* Of the first input that has a time axis, whose length is the time symbol. */
static Dim leading_pulse(const Graph *pulsed) {
    for (int i = 0; i < pulsed->inputs.count; i++) {
        int axis = time_axis(pulsed, PULSE_INPUT_AXES, i, pulsed->inputs.at[i]);
        if (axis >= 0)
            return value_extent(pulsed->inputs.at[i], axis);
    }
    return DIM(0);
}

static Dim in_proportion(const Graph *pulsed, Symbols *symbols, const Value *value, int axis) {
    return dim_div(dim_mul(symbols_named(symbols, PULSE_TIME), value_extent(value, axis)), leading_pulse(pulsed));
}

bool pulsed_lacks_lengths(const Graph *graph) {
    return graph_property(graph, PULSE_DELAY) && !graph_property(graph, PULSE_OUTPUT_LENGTHS) &&
           !dim_is(leading_pulse(graph), 0);
}

void pulsed_widen_input(Model *model, const char *name, Fact *fact) {
    const Graph *pulsed = model->reader->widened;
    Symbols *symbols = model->reader->b->graph->symbols;
    for (int i = 0; i < pulsed->inputs.count; i++) {
        int axis = time_axis(pulsed, PULSE_INPUT_AXES, i, pulsed->inputs.at[i]);
        if (axis >= 0 && axis < fact->shape.rank && strcmp(pulsed->inputs.at[i]->name, name) == 0)
            fact->shape.at[axis] = in_proportion(pulsed, symbols, pulsed->inputs.at[i], axis);
    }
}

/* With no delay, frames come out as they go in. */
static void print_length(Builder *b, const Graph *pulsed, const Graph *whole, int port, Text *text) {
    const Value *output = pulsed->outputs.at[port].value;
    int axis = time_axis(pulsed, PULSE_OUTPUT_AXES, port, output);
    int64_t delay = port_number(pulsed, PULSE_DELAY, port);
    if (axis < 0)
        text_add(text, "0");
    else if (whole && axis < value_rank(whole->outputs.at[port].value))
        dim_print(dim_sub(value_extent(whole->outputs.at[port].value, axis), DIM(delay)), text);
    else if (delay == 0)
        dim_print(in_proportion(pulsed, b->graph->symbols, output, axis), text);
    else
        text_add(text, PULSE_UNKNOWN_LENGTH);
}

void pulsed_add_lengths(Reader *reader, const Graph *pulsed, const Graph *whole) {
    int64_t count = pulsed->outputs.count;
    const String **lengths = (const String **)reader_allocate(reader, (size_t)count, sizeof(String *));
    for (int port = 0; port < count && !builder_failed(reader->b); port++) {
        Text text = {0};
        print_length(reader->b, pulsed, whole, port, &text);
        lengths[port] = text.failed ? NULL : string_new(&reader->pool, text.chars, strlen(text.chars));
        text_free(&text);
        if (!lengths[port])
            builder_fail(reader->b, FR_OUT_OF_MEMORY, "out of host memory");
    }
    Tensor property = tensor_over(FR_STRING, 1, &count, (void *)lengths);
    if (!builder_failed(reader->b))
        builder_property(reader->b, PULSE_OUTPUT_LENGTHS, &property);
}

static void note_symbol(void *found, int symbol) {
    *(int *)found = symbol;
}

Dim pulsed_position(Model *model, Dim position) {
    Reader *reader = model->reader;
    if (model_binds(model, position))
        return position;
    if (dim_is_constant(reader->stream_end)) {
        reader->stream_end = builder_fresh(reader->b);
        builder_slot(reader->b, PULSE_END_SLOT, &(Fact){FR_U8, {2, {reader->stream_end, DIM(0)}}, NULL}, NULL);
    }
    int time = -1;
    dim_visit_symbols(position, note_symbol, &time);
    Dim end = reader->stream_end;
    return dim_substitute(position, time, dim_select(dim_equal(end, DIM(0)), DIM(ENDLESS), dim_sub(end, DIM(1))));
}
