/* Lowering a source, and its inputs as the pins have them. */
#include "graph/source.h"

#include "graph/builder_state.h"
#include "tensor/boxed.h"

#include <inttypes.h>
#include <string.h>

static const char *extent_text(Symbols *symbols, Dim extent, Pool *pool) {
    Text text = {0};
    if (dim_symbol(extent) >= 0)
        text_add(&text, symbols_name(symbols, dim_symbol(extent)));
    else
        dim_print(extent, &text);
    const char *copy = text.failed ? NULL : pool_text(pool, text.chars, text.length);
    text_free(&text);
    return copy;
}

bool port_set_shape(Port *port, Symbols *symbols, const Shape *shape, Pool *pool) {
    port->rank = shape->rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim extent = shape->at[axis];
        port->extents[axis] = dim_is_constant(extent) ? extent.value : -1;
        port->symbols[axis] = NULL;
        if (!dim_is_constant(extent) && !(port->symbols[axis] = extent_text(symbols, extent, pool)))
            return false;
    }
    return true;
}

Source *source_retain(Source *source) {
    if (source)
        atomic_fetch_add(&source->references, 1);
    return source;
}

void source_release(Source *source) {
    if (!source || atomic_fetch_sub(&source->references, 1) != 1)
        return;
    mapped_files_free(&source->files);
    pool_free(&source->pool);
    source->destroy(source);
}

void source_take_files(Source *source, MappedFiles *files) {
    if (source->symbols)
        return;
    source->files = *files;
    *files = (MappedFiles){0};
}

/* Whether each input that is pinned by value can be read. */
static bool can_lower_again(const Lowering *lowering) {
    for (int i = 0; lowering->inputs && i < lowering->source->input_count; i++) {
        const Tensor *given = lowering->inputs[i];
        if (given && lowering->pins[i] == PIN_VALUE && !given->data && tensor_count(given))
            return false;
    }
    return lowering->inputs != NULL;
}

static fr_status lower_once(Lowering *lowering, Symbols *symbols, Graph **graph, fr_error *error) {
    const Source *source = lowering->source;
    Builder b;
    builder_begin(&b, symbols, error);
    b.lowering = lowering;
    b.keep_constants = lowering->keep_constants;
    lowering->demanded = false;
    lowering->guess_count = 0;
    if (!builder_failed(&b))
        source->lower(source, &b);
    if (!builder_failed(&b) && b.graph->outputs.count != source->output_count)
        builder_fail(&b, FR_INVALID_MODEL, "the model gives %d outputs, but declares %d", b.graph->outputs.count,
                     source->output_count);
    *graph = builder_finish(&b);
    return error->status;
}

static bool cannot_be_zero(const Graph *graph, int symbol) {
    for (int i = 0; i < graph->requirements.count; i++) {
        Dim holds = graph->requirements.at[i].holds;
        if (dim_mentions(holds, symbol) && dim_is(dim_substitute(holds, symbol, DIM(0)), 0))
            return true;
    }
    return false;
}

/* Bounds each input's extent that the graph refuses to have empty, as it does a convolution's. Binding checks it. */
static bool rule_out_empty_extents(const Graph *graph) {
    bool found = false;
    for (int i = 0; i < graph->inputs.count; i++) {
        for (int axis = 0; axis < value_rank(graph->inputs.at[i]); axis++) {
            Dim extent = value_extent(graph->inputs.at[i], axis);
            if (dim_symbol(extent) < 0 || dim_lowest(extent) != 0 || !cannot_be_zero(graph, dim_symbol(extent)))
                continue;
            symbols_narrow(graph->symbols, dim_symbol(extent), 1, INT64_MAX);
            found = true;
        }
    }
    return found;
}

/* Exporters clamp and divide extents in ways that simplify only if those are known not to be 0. That may show late in
 * the model, so it is lowered again with the knowledge. */
static fr_status lower_with_bounds(Lowering *lowering, Graph **graph, fr_error *error) {
    TRY(lower_once(lowering, lowering->source->symbols, graph, error));
    if (lowering->source->symbols || !rule_out_empty_extents(*graph))
        return FR_OK;
    Symbols *bounded = symbols_retain((*graph)->symbols);
    graph_release(*graph);
    fr_status status = lower_once(lowering, bounded, graph, error);
    symbols_release(bounded);
    return status;
}

/* A model may make no sense with some answers. Those that no run has settled are tried in turn, as a counter's bits. */
static fr_status lower_with_guesses(Lowering *lowering, Graph **graph, fr_error *error) {
    enum { MOST_TRIES = 16 };
    fr_status status = lower_with_bounds(lowering, graph, error);
    for (int tries = 0; tries < MOST_TRIES && (status == FR_INVALID_MODEL || status == FR_UNSUPPORTED); tries++) {
        Guesses *guesses = lowering->guesses;
        int last = lowering->demanded ? -1 : lowering->guess_count - 1;
        while (last >= 0 && guesses->answers >> last & 1)
            last--;
        if (last < 0 || last < guesses->settled)
            break;
        guesses->answers = guesses_corrected(guesses->answers, last).answers;
        status = lower_with_bounds(lowering, graph, error);
    }
    return status;
}

static fr_status lower_until_met(Lowering *lowering, Graph **graph, fr_error *error) {
    for (int i = 0; i < lowering->fixed_count; i++)
        if (lowering->fixed[i].value < 0)
            return fail(error, FR_INVALID_ARGUMENT, "the symbol '%s' cannot be %" PRId64 ": it must not be negative",
                        lowering->fixed[i].name, lowering->fixed[i].value);
    do {
        if (lowering->guesses) /* a pin may have spared one */
            lowering->guesses->answers &= (UINT64_C(1) << lowering->guesses->settled) - 1;
        fr_status status = lower_with_guesses(lowering, graph, error);
        if (status == FR_INVALID_MODEL && !lowering->demanded && lowering->read_formula && !lowering->plain_names) {
            lowering->plain_names = true;
            status = lower_with_bounds(lowering, graph, error);
        }
        if (status == FR_OK || !lowering->demanded)
            return status;
    } while (can_lower_again(lowering));
    error_clear(error);
    return FR_OK;
}

fr_status source_lower(Lowering *lowering, Graph **graph, fr_error *error) {
    const MappedFiles *files = &lowering->source->files;
    *graph = NULL;
    TRY(mapped_files_check(files, FR_OK, error));
    fr_status status = mapped_files_check(files, lower_until_met(lowering, graph, error), error);
    Buffer *copy;
    for (size_t at = 0; (copy = map_next(&lowering->aligned, &at));)
        buffer_release(copy);
    map_free(&lowering->aligned);
    if (status != FR_OK) {
        graph_release(*graph);
        *graph = NULL;
    }
    return status;
}

static const SymbolValue *fixed_value(const Lowering *lowering, const char *name) {
    for (int i = lowering ? lowering->fixed_count - 1 : -1; i >= 0; i--)
        if (!strcmp(lowering->fixed[i].name, name))
            return &lowering->fixed[i];
    return NULL;
}

Dim lowering_symbol(Builder *b, const char *name) {
    const SymbolValue *fixed = fixed_value(b->lowering, name);
    if (fixed || builder_failed(b))
        return DIM(fixed ? fixed->value : 0);
    Dim dim = symbols_named(b->graph->symbols, name);
    return dim_status(dim, b->error) == FR_OK ? dim : DIM(0);
}

bool lowering_is_given(const Builder *b, int port) {
    return b->lowering && b->lowering->inputs && b->lowering->inputs[port];
}

static Dim resolve_symbol(void *b, const char *name) {
    return lowering_symbol(b, name);
}

static Dim port_extent(Builder *b, const Port *port, int axis) {
    const char *text = port->symbols[axis];
    Dim dim;
    if (port->extents[axis] >= 0)
        return DIM(port->extents[axis]);
    if (!text)
        return builder_fresh(b);
    if (b->lowering->plain_names || fixed_value(b->lowering, text) || !dim_parse(text, resolve_symbol, b, &dim))
        return lowering_symbol(b, text);
    b->lowering->read_formula |= !dim_is_constant(dim) && dim_symbol(dim) < 0;
    return dim;
}

static Fact port_fact(Builder *b, const Port *port) {
    Fact fact = {.type = port->type, .shape.rank = port->rank};
    for (int axis = 0; axis < port->rank && axis < FR_MAX_RANK; axis++)
        fact.shape.at[axis] = port_extent(b, port, axis);
    return fact;
}

static bool agrees(const Fact *declared, const Tensor *given) {
    bool fits = (!declared->type || declared->type == given->type) &&
                (declared->shape.rank < 0 || declared->shape.rank == given->rank);
    for (int axis = 0; fits && axis < declared->shape.rank; axis++)
        fits = !dim_is_constant(declared->shape.at[axis]) || declared->shape.at[axis].value == given->shape[axis];
    return fits;
}

/* The caller may change its memory after the run, so the graph gets a copy. */
static Value *pinned_value(Builder *b, const char *name, const Tensor *given, const Fact *item) {
    Tensor copy;
    if (tensor_clone(given, &copy, b->error) != FR_OK)
        return NULL;
    Value *value = builder_tensor_like(b, &copy, item);
    tensor_release(&copy);
    builder_name(b, value, name);
    return value;
}

static Value *port_input(Builder *b, int port, const Fact *fact) {
    Value *value = builder_input(b, b->lowering->source->inputs[port].name, fact);
    if (value)
        value->index = port;
    return value;
}

static Value *pinned_input(Builder *b, int port, const Fact *declared) {
    Lowering *lowering = b->lowering;
    const char *name = lowering->source->inputs[port].name;
    const Tensor *given = lowering->inputs ? lowering->inputs[port] : NULL;
    bool by_value = given && lowering->pins[port] == PIN_VALUE && tensor_count(given) <= MAX_SYMBOLIC_ELEMENTS;
    lowering->demanded = !lowering->inputs || (by_value && !given->data && tensor_count(given));
    if (!given || lowering->demanded)
        return builder_fail(b, FR_INVALID_INPUT, "input '%s' is missing", name);
    if (!agrees(declared, given))
        return builder_fail(b, FR_INVALID_INPUT, "input '%s' is %s, but the model takes %s", name,
                            tensor_label(given).chars,
                            declared->shape.rank < 0 ? type_name(declared->type) : fact_label(declared).chars);
    if (by_value)
        return pinned_value(b, name, given, declared->item);
    Fact item, fact = fact_of_tensor(given, &item);
    fact.item = declared->item ? declared->item : fact.item;
    return port_input(b, port, &fact);
}

Value *lowering_input(Builder *b, int port, const Fact *declared) {
    if (builder_failed(b))
        return NULL;
    Lowering *lowering = b->lowering;
    Builder *root = builder_outermost(b);
    Fact fact = declared && !lowering->source->inputs[port].is_redeclared
                    ? *declared
                    : port_fact(b, &lowering->source->inputs[port]);
    if (builder_failed(b))
        return NULL;
    if (lowering->pins[port] == PIN_NONE && (fact.type == FR_NO_TYPE || fact.shape.rank < 0)) {
        /* All at once, so that a model with many such inputs is not lowered for each. */
        for (int i = 0; i < lowering->source->input_count; i++) {
            const Port *other = &lowering->source->inputs[i];
            if (lowering->pins[i] == PIN_NONE && (i == port || (!other->optional && (other->rank < 0 || !other->type))))
                lowering->pins[i] = PIN_SHAPE;
        }
    }
    return builder_capture(b, lowering->pins[port] ? pinned_input(root, port, &fact) : port_input(root, port, &fact));
}
