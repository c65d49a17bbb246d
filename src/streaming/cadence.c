#include "streaming/cadence.h"

#include "streaming/pulse/pulse.h"
#include "tensor/boxed.h"

#include <string.h>

enum { MAX_LAG = 1 << 28 }; /* on pulses, delays and the warm-up */

static const Tensor *property(const Graph *graph, const char *name, bool is_text, int64_t count) {
    const Tensor *value = graph_property(graph, name);
    bool suits =
        value && tensor_count(value) == count && (is_text ? value->type == FR_STRING : type_is_integer(value->type));
    return suits ? value : NULL;
}

static int64_t number_at(const Tensor *numbers, int index) {
    return numbers ? tensor_integer(numbers, index) : 0;
}

static Dim resolve_time(void *symbols, const char *name) {
    (void)name;
    return symbols_named(symbols, PULSE_TIME);
}

static bool read_lane(const Value *value, int64_t axis, int64_t delay, Lane *lane) {
    *lane = (Lane){.axis = -1, .delay = delay};
    if (delay < 0 || delay > MAX_LAG || axis < -1 || (axis >= 0 && (!value || axis >= value_rank(value))))
        return false;
    if (axis < 0)
        return true;
    Dim pulse = value_extent(value, (int)axis);
    lane->axis = (int)axis;
    lane->pulse = pulse.value;
    return dim_is_constant(pulse) && pulse.value > 0 && pulse.value <= MAX_LAG && !type_is_boxed(value_type(value));
}

/* A model that does not give its lengths has them in the ratio of its pulses. */
static bool read_lengths(Cadence *cadence, const Tensor *texts, int count, Lane *lanes) {
    Dim time = resolve_time(cadence->symbols, PULSE_TIME);
    for (int i = 0; i < count; i++) {
        lanes[i].length = dim_div(dim_mul(time, DIM(lanes[i].pulse)), DIM(cadence->inputs[cadence->leader].pulse));
        const String *text = texts ? *(const String *const *)tensor_element(texts, i) : NULL;
        lanes[i].is_endless = text && strcmp(text->chars, PULSE_UNKNOWN_LENGTH) == 0;
        if ((text && !lanes[i].is_endless &&
             !dim_parse(text->chars, resolve_time, cadence->symbols, &lanes[i].length)) ||
            !dim_is_valid(lanes[i].length))
            return false;
    }
    return true;
}

static const Value *input_of_port(const Graph *graph, int port) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.at[i]->index == port)
            return graph->inputs.at[i];
    return NULL;
}

static bool read_lanes(const Graph *graph, int inputs, int outputs, Cadence *cadence) {
    const Tensor *input_axes = property(graph, PULSE_INPUT_AXES, false, inputs);
    const Tensor *output_axes = property(graph, PULSE_OUTPUT_AXES, false, outputs);
    const Tensor *delays = property(graph, PULSE_DELAY, false, outputs);
    bool sound = input_axes && output_axes && delays;
    for (int i = inputs - 1; sound && i >= 0; i--) {
        sound = read_lane(input_of_port(graph, i), number_at(input_axes, i), 0, &cadence->inputs[i]);
        cadence->leader = cadence->inputs[i].axis >= 0 ? i : cadence->leader;
    }
    for (int i = 0; sound && i < outputs; i++)
        sound = read_lane(graph->outputs.at[i].value, number_at(output_axes, i), number_at(delays, i),
                          &cadence->outputs[i]);
    return sound && cadence->leader >= 0 &&
           read_lengths(cadence, property(graph, PULSE_INPUT_LENGTHS, true, inputs), inputs, cadence->inputs) &&
           read_lengths(cadence, property(graph, PULSE_OUTPUT_LENGTHS, true, outputs), outputs, cadence->outputs);
}

fr_status cadence_read(const Source *source, const Graph *graph, Cadence *cadence, fr_error *error) {
    *cadence = (Cadence){.leader = -1};
    if (!graph || !property(graph, PULSE_DELAY, false, source->output_count))
        return fail(error, FR_INVALID_ARGUMENT, "the model is not pulsed: a stream needs the plan of a pulsed model");
    cadence->inputs = NEW_ARRAY(Lane, source->input_count);
    cadence->outputs = NEW_ARRAY(Lane, source->output_count);
    cadence->symbols = symbols_new();
    if (!cadence->inputs || !cadence->outputs || !cadence->symbols)
        return fail_memory(error);
    TRY(dim_status(resolve_time(cadence->symbols, PULSE_TIME), error));
    cadence->warm_up = number_at(property(graph, PULSE_WARM_UP, false, 1), 0);
    cadence->limit = number_at(property(graph, PULSE_LIMIT, false, 1), 0);
    cadence->row_axes = property(graph, PULSE_ROW_AXES, false, graph->slots.count + 1);
    if (!read_lanes(graph, source->input_count, source->output_count, cadence) || cadence->warm_up < 0 ||
        cadence->warm_up > MAX_LAG)
        return fail(error, FR_INVALID_MODEL, "the model's pulse properties do not match its inputs and outputs");
    return FR_OK;
}

void cadence_free(Cadence *cadence) {
    memory_free(cadence->inputs);
    memory_free(cadence->outputs);
    symbols_release(cadence->symbols);
    *cadence = (Cadence){0};
}
