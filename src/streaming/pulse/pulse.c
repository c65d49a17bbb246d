/* Builds the pulsed graph, and says in its properties how to drive it. */
#include "streaming/pulse/pulse.h"

#include "graph/inline.h"
#include "streaming/pulse/pulser.h"
#include "tensor/boxed.h"

#include <string.h>

/* Until the end is known, the model's own formulas get a length that its 32-bit integers still hold. */
#define UNKNOWN_LENGTH (INT64_C(1) << 30)

void limit_stream(Pulser *p, int64_t steps) {
    p->most_steps = min_i64(p->most_steps, steps);
}

static int64_t unknown_steps(const Pulser *p) {
    return max_i64(UNKNOWN_LENGTH / max_i64(p->frames, p->timeline.step), 2);
}

Value *const *copy_over_same_inputs(Rewrite *r, const Node *node) {
    Value **inputs = builder_allocate(r->b, (size_t)node->input_count, sizeof(Value *));
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = rewrite_get(r, node->inputs[i]);
    return inputs ? rewrite_copy(r, node, inputs) : NULL;
}

/* The end is brought in only by a node that needs it, so that other models have no slot for it. */
static void provide_end(Pulser *p, const Node *node) {
    if (attributes_mention_time(p, node))
        rewrite_substitute(p->r, p->timeline.symbol, stream_end(p, unknown_steps(p)));
}

Value *const *copy_node(Pulser *p, const Node *node, Value *const *inputs) {
    provide_end(p, node);
    return rewrite_copy(p->r, node, inputs);
}

static void build_node(Pulser *p, const Node *node) {
    bool is_timed_node = false;
    p->b->name = node->name;
    for (int i = 0; i < node->output_count && !builder_failed(p->b); i++) {
        const Value *result = node->outputs[i];
        Track *track = track_of(p, result);
        is_timed_node |= track->newest.count > 0;
        if (!track->is_kept || track->current)
            continue;
        Cut cut = cut_of(p, result, &track->newest);
        const Rule *rule = rule_for(&cut);
        if (rule && rule->carry)
            rule->carry(&cut);
        else
            track->current = window_computed(p, result, &track->newest);
        builder_name(p->b, track->current, result->name);
    }
    if (is_timed_node)
        return;
    provide_end(p, node);
    copy_over_same_inputs(p->r, node);
}

static void declare_input(Pulser *p, const Value *old) {
    Track *track = track_of(p, old);
    Fact fact = {value_type(old), window_shape(p, old, &track->newest), old->fact.item};
    track->current = builder_input(p->b, old->name, &fact);
    rewrite_set(p->r, old, track->current);
}

static int64_t output_delay(const Pulser *p, const Value *value) {
    const Track *track = track_of(p, value);
    const Span *newest = &track->newest.at[0];
    return max_i64(max_i64(-newest->start, 0), track->first_run * newest->pulse);
}

static void declare_output(Pulser *p, const Output *output) {
    const Track *track = track_of(p, output->value);
    Spans spans = track->newest;
    p->b->name = output->name;
    if (spans.count > 1 || (spans.count && (span_is_merged(&spans.at[0]) || track->is_late)))
        builder_fail(p->b, FR_UNSUPPORTED, "the model cannot stream: output '%s', %s, needs the whole sequence",
                     output->name, fact_label(&output->value->fact).chars);
    if (spans.count)
        spans.at[0].start = -output_delay(p, output->value);
    p->can_restart &= spans.count ? track->is_streamed : !track->is_late || track->is_streamed;
    builder_output(p->b, output->name, window_of(p, output->value, &spans));
}

static void set_numbers(Builder *b, const char *name, int rank, int64_t count, const int64_t *numbers) {
    Tensor tensor = tensor_over(FR_I64, rank, &count, (void *)numbers);
    builder_property(b, name, &tensor);
}

static const String *string_of(Pulser *p, const char *text) {
    const String *string = text ? string_new(&p->pool, text, strlen(text)) : NULL;
    return string ? string : builder_fail(p->b, FR_OUT_OF_MEMORY, "out of host memory");
}

static void set_strings(Builder *b, const char *name, int rank, int64_t count, const String **strings) {
    Tensor tensor = tensor_over(FR_STRING, rank, &count, (void *)strings);
    builder_property(b, name, &tensor);
}

static void set_string(Pulser *p, const char *name, const char *text) {
    const String *string = string_of(p, text);
    set_strings(p->b, name, 0, 1, &string);
}

static const String *length_text(Pulser *p, Dim length) {
    Text text = {0};
    dim_print(dim_substitute(length, p->timeline.symbol, symbols_named(p->graph->symbols, PULSE_TIME)), &text);
    const String *string = string_of(p, text.failed ? NULL : text.chars);
    text_free(&text);
    return string;
}

static void describe_ports(Pulser *p, bool outputs) {
    Builder *b = p->b;
    int count = outputs ? p->graph->outputs.count : p->graph->inputs.count;
    int64_t *axes = builder_allocate(b, 2 * (size_t)count, sizeof(int64_t));
    const String **lengths = builder_allocate(b, (size_t)count, sizeof(String *));
    for (int i = 0; axes && lengths && i < count; i++) {
        const Value *value = outputs ? p->graph->outputs.at[i].value : p->graph->inputs.at[i];
        const Spans *spans = &track_of(p, value)->newest;
        axes[i] = spans->count ? spans->axes[0] : NO_AXIS;
        axes[count + i] = spans->count ? output_delay(p, value) : p->tail;
        lengths[i] = length_text(p, spans->count ? value_extent(value, spans->axes[0]) : DIM(0));
    }
    if (builder_failed(b))
        return;
    set_numbers(b, outputs ? PULSE_OUTPUT_AXES : PULSE_INPUT_AXES, 1, count, axes);
    set_strings(b, outputs ? PULSE_OUTPUT_LENGTHS : PULSE_INPUT_LENGTHS, 1, count, lengths);
    if (outputs)
        set_numbers(b, PULSE_DELAY, 1, count, axes + count);
}

static int row_axis(const Pulser *p, const Value *value) {
    for (int axis = 0; axis < value_rank(value); axis++)
        if (dim_same(value_extent(value, axis), p->rows))
            return axis;
    return NO_AXIS;
}

static void describe_rows(Pulser *p) {
    int64_t *axes = builder_allocate(p->b, 1 + (size_t)p->b->graph->slots.count, sizeof(int64_t));
    if (!axes)
        return;
    for (int i = p->graph->inputs.count - 1; i >= 0; i--)
        if (track_of(p, p->graph->inputs.at[i])->is_streamed)
            axes[0] = row_axis(p, p->graph->inputs.at[i]);
    for (int i = 0; i < p->b->graph->slots.count; i++)
        axes[1 + i] = row_axis(p, p->b->graph->slots.at[i].current);
    set_numbers(p->b, PULSE_ROW_AXES, 1, 1 + p->b->graph->slots.count, axes);
}

static void describe(Pulser *p) {
    describe_ports(p, false);
    describe_ports(p, true);
    set_string(p, PULSE_SYMBOL, p->symbol_name);
    set_numbers(p->b, PULSE_WARM_UP, 0, 1, &p->warm_up);
    if (p->compares_length)
        limit_stream(p, unknown_steps(p) / 2);
    set_numbers(p->b, PULSE_LIMIT, 0, 1, &(int64_t){p->most_steps == INT64_MAX ? 0 : p->most_steps * p->frames});
    if (p->can_restart)
        describe_rows(p);
}

static void build_graph(Rewrite *r, void *argument) {
    Pulser *p = argument;
    const Graph *graph = p->graph;
    p->r = r;
    for (int i = 0; i < graph->inputs.count; i++)
        declare_input(p, graph->inputs.at[i]);
    rewrite_declare_state(r);
    for (int i = 0; i < graph->nodes.count && !builder_failed(p->b); i++)
        build_node(p, graph->nodes.at[i]);
    for (int i = 0; i < graph->outputs.count && !builder_failed(p->b); i++)
        declare_output(p, &graph->outputs.at[i]);
    rewrite_requirements(r);
    p->b->name = "pulse.run";
    clock_advance(p);
    describe(p);
}

static fr_status pulse_graph(Pulser *p, Graph **pulsed, fr_error *error) {
    Builder b;
    builder_begin(&b, p->graph->symbols, error);
    builder_inherit_allowance(&b, p->graph);
    p->b = &b;
    p->most_steps = INT64_MAX;
    if (!(p->tracks = POOL_ARRAY(&p->pool, Track, p->graph->values.count)))
        builder_fail(&b, FR_OUT_OF_MEMORY, "out of host memory");
    if (!builder_failed(&b))
        find_tracks(p);
    p->can_restart = !dim_is_constant(p->rows) && !p->warm_up;
    rewrite_for_inlining(&b, p->graph, build_graph, p);
    *pulsed = builder_finish(&b);
    p->b = NULL;
    return error->status;
}

static fr_status pulse_whole(Graph **whole, const PulseOptions *options, Source **pulsed, fr_error *error) {
    Pulser p = {.frames = options->frames};
    Graph *graph = NULL;
    fr_status status = prepare_for_pulse(options, whole, &p, error);
    p.graph = *whole;
    if (status == FR_OK)
        status = pulse_graph(&p, &graph, error);
    if (status == FR_OK)
        status = source_of_graph(graph, pulsed, error);
    graph_release(graph);
    timeline_close(&p.timeline);
    map_free(&p.windows);
    map_free(&p.histories);
    map_free(&p.bands);
    map_free(&p.invariants);
    pool_free(&p.pool);
    return status;
}

/* The frames that a pulsed model takes in a run; 0 for any other. */
static int64_t saved_pulse(const Graph *graph) {
    const Tensor *axes = graph_property(graph, PULSE_INPUT_AXES);
    for (int i = 0; axes && type_is_integer(axes->type) && i < tensor_count(axes) && i < graph->inputs.count; i++) {
        int64_t axis = tensor_integer(axes, i);
        if (axis >= 0 && axis < value_rank(graph->inputs.at[i]))
            return value_extent(graph->inputs.at[i], (int)axis).value;
    }
    return 0;
}

fr_status pulse_source(Source *source, const PulseOptions *options, Source **pulsed, fr_error *error) {
    Graph *whole = NULL;
    *pulsed = NULL;
    TRY(lower_whole(source, options, &whole, error));
    int64_t saved = saved_pulse(whole);
    fr_status status = FR_OK;
    if (!saved)
        status = pulse_whole(&whole, options, pulsed, error);
    else if (saved == options->frames)
        *pulsed = source_retain(source);
    else
        status = fail(error, FR_INVALID_ARGUMENT, "the model was saved with a pulse of %lld", (long long)saved);
    graph_release(whole);
    return status;
}
