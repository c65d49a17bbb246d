/* Demands: tracing what a loader needs to know now back to the inputs that decide it. */
#include "graph/builder_state.h"
#include "graph/source.h"

typedef struct Lead {
    const Builder *b; /* whose graph has the value */
    const Value *value;
} Lead;

typedef struct Trace {
    const Builder *start, *root;
    VECTOR(Lead) leads;
    Map seen_values, seen_symbols;
    unsigned char *pins; /* that it calls for, by port */
    Label obstacle;      /* why no pins can meet it; empty if they may */
    bool doubtful;       /* they may, but only another lowering will tell */
    bool out_of_memory;
} Trace;

static bool is_new(Trace *trace, Map *seen, const void *key, size_t size) {
    if (map_get(seen, key, size))
        return false;
    trace->out_of_memory |= !map_put(seen, key, size, trace);
    return !trace->out_of_memory;
}

static void follow_value(Trace *trace, const Builder *b, const Value *value) {
    if (value && !value->is_static && is_new(trace, &trace->seen_values, (void *)&value, sizeof(Value *)))
        trace->out_of_memory |= !VECTOR_PUSH(&trace->leads, (Lead){b, value});
}

static void want(Trace *trace, const Value *input, Pin pin) {
    if (trace->pins[input->index] < pin)
        trace->pins[input->index] = (unsigned char)pin;
}

static void follow_inputs(Trace *trace, const Builder *b, const Node *node) {
    /* A branch goes once its condition is known, but a loop stays. */
    trace->doubtful |= node_subgraph(node, 0) != NULL;
    if (!node_is_computable(node) && !node_subgraph(node, 0))
        trace->obstacle = node_label(node);
    for (int i = 0; i < node->input_count; i++)
        follow_value(trace, b, node->inputs[i]);
}

static bool follow_binder(Trace *trace, int symbol) {
    for (const Builder *b = trace->start; b; b = b->parent) {
        for (int n = b->graph->nodes.count - 1; n >= 0; n--) {
            const Node *node = b->graph->nodes.at[n];
            if (symbol >= node->first_symbol && symbol < node->end_symbol) {
                follow_inputs(trace, b, node);
                return true;
            }
        }
    }
    return false;
}

static void follow_symbol(void *context, int symbol) {
    Trace *trace = context;
    const Graph *graph = trace->root->graph;
    if (!is_new(trace, &trace->seen_symbols, &symbol, sizeof symbol))
        return;
    bool found = false;
    for (int i = 0; i < graph->inputs.count; i++) {
        for (int axis = 0; axis < value_rank(graph->inputs.at[i]); axis++) {
            if (dim_mentions(value_extent(graph->inputs.at[i], axis), symbol)) {
                want(trace, graph->inputs.at[i], PIN_SHAPE);
                found = true;
            }
        }
    }
    if (!found && !follow_binder(trace, symbol))
        trace->obstacle = label_printf("the extent %s, which no input gives", symbols_name(graph->symbols, symbol));
}

static void follow_dim(void *trace, Dim dim) {
    dim_visit_symbols(dim, follow_symbol, trace);
}

static void follow_shape(Trace *trace, const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        follow_dim(trace, shape->at[axis]);
}

/* An input of varying size is pinned by shape first, which shows whether it is small. */
static void reach_port(Trace *trace, const Value *input) {
    Dim count = shape_count(&input->fact.shape);
    if (type_is_boxed(value_type(input)) && value_type(input) != FR_STRING)
        trace->obstacle = label_printf("the contents of input '%s', which is a container", input->name);
    else if (dim_lowest(count) > MAX_SYMBOLIC_ELEMENTS)
        trace->obstacle = label_printf("the contents of input '%s', %s, which has more than %d elements", input->name,
                                       fact_label(&input->fact).chars, MAX_SYMBOLIC_ELEMENTS);
    trace->doubtful |= dim_highest(count) > MAX_SYMBOLIC_ELEMENTS && value_rank(input) > 1;
    want(trace, input, dim_is_constant(count) ? PIN_VALUE : PIN_SHAPE);
}

static void reach_subgraph_input(Trace *trace, const Builder *b, const Value *input) {
    int capture = input->index - (b->graph->inputs.count - b->state->captured.count);
    if (capture >= 0)
        follow_value(trace, b->parent, b->state->captured.at[capture]);
    else
        trace->obstacle = label_printf("a value that changes from trip to trip of a loop");
}

static void examine(Trace *trace, const Builder *b, const Value *value) {
    if (value->dims) {
        for (int i = 0, count = fact_symbolic_count(&value->fact); i < count; i++)
            follow_dim(trace, value->dims[i]);
    } else if (value->producer) {
        follow_shape(trace, &value->fact.shape);
        node_visit_dims(value->producer, follow_dim, trace);
        follow_inputs(trace, b, value->producer);
    } else if (value->kind == VALUE_SLOT) {
        trace->obstacle = label_printf("the state '%s'", value->name);
    } else if (b->parent) {
        reach_subgraph_input(trace, b, value);
    } else {
        reach_port(trace, value);
    }
}

/* From a value, or if that is NULL, from a Dim. The caller frees `pins`. */
static Trace trace_back(Builder *b, const Value *value, Dim dim) {
    Trace trace = {.start = b, .root = builder_outermost(b)};
    trace.pins = NEW_ARRAY(unsigned char, b->lowering->source->input_count + trace.root->graph->inputs.count);
    trace.out_of_memory = !trace.pins;
    const Builder *owner = b;
    while (value && owner->parent && !builder_owns(owner, value))
        owner = owner->parent;
    follow_value(&trace, owner, value);
    follow_dim(&trace, dim);
    while (trace.leads.count && !trace.out_of_memory && !trace.obstacle.chars[0]) {
        Lead lead = trace.leads.at[--trace.leads.count];
        examine(&trace, lead.b, lead.value);
    }
    VECTOR_FREE(&trace.leads);
    map_free(&trace.seen_values);
    map_free(&trace.seen_symbols);
    if (trace.out_of_memory)
        builder_fail_memory(b);
    return trace;
}

static bool would_raise(const Lowering *lowering, const unsigned char *pins) {
    for (int i = 0; i < lowering->source->input_count; i++)
        if (pins[i] > lowering->pins[i])
            return true;
    return false;
}

/* Always fails the builder. */
static void demand(Builder *b, const Value *value, Dim dim, const char *what) {
    Lowering *lowering = b->lowering;
    Trace trace = lowering ? trace_back(b, value, dim) : (Trace){0};
    if (lowering && !builder_failed(b) && !trace.obstacle.chars[0]) {
        lowering->demanded = would_raise(lowering, trace.pins);
        for (int i = 0; i < lowering->source->input_count; i++)
            lowering->pins[i] = trace.pins[i] > lowering->pins[i] ? trace.pins[i] : lowering->pins[i];
    }
    memory_free(trace.pins);
    builder_fail(b, FR_UNSUPPORTED, "%s must be known before the model runs, but depends on %s", what,
                 trace.obstacle.chars[0] ? trace.obstacle.chars : "what it computes");
}

const Tensor *lowering_demand(Builder *b, Value *value, const char *what) {
    if (!BUILDER_CHECK(b, value, "%s is missing", what))
        return NULL;
    const Tensor *contents = builder_constant(b, value);
    if (!contents && !builder_failed(b))
        demand(b, value, DIM(0), what);
    return contents;
}

int64_t lowering_demand_dim(Builder *b, Dim dim, const char *what) {
    if (builder_failed(b) || dim_status(dim, b->error) != FR_OK)
        return 0;
    if (!dim_is_constant(dim))
        demand(b, NULL, dim, what);
    return dim.value;
}

bool lowering_can_demand(Builder *b, const Value *value) {
    if (builder_failed(b) || !value)
        return false;
    if (value->is_static || !b->lowering)
        return value->is_static;
    Trace trace = trace_back(b, value, DIM(0));
    bool can =
        !builder_failed(b) && !trace.obstacle.chars[0] && !trace.doubtful && would_raise(b->lowering, trace.pins);
    memory_free(trace.pins);
    return can;
}

static const char guess_text[] = "a guess at what the model computes must be right";

int requirement_guess(const Requirement *requirement) {
    return requirement->what == guess_text ? (int)requirement->a.value : -1;
}

/* Takes back the failure of a demand that no pin can meet. In a subgraph the answer may change from trip to trip. */
static bool may_guess(Builder *b) {
    const Lowering *lowering = b->lowering;
    if (b->error->status != FR_UNSUPPORTED || !lowering || lowering->demanded || !lowering->guesses || b->parent ||
        lowering->guess_count == MAX_GUESSES)
        return false;
    error_clear(b->error);
    return true;
}

static bool guess(Builder *b, Dim condition) {
    int index = b->lowering->guess_count++;
    bool answer = b->lowering->guesses->answers >> index & 1;
    builder_require(b, dim_equal(dim_equal(condition, DIM(0)), DIM(!answer)), DIM(index), condition, guess_text);
    return answer;
}

bool lowering_decide_dim(Builder *b, Dim condition, const char *what) {
    if (builder_failed(b))
        return false;
    bool holds = lowering_demand_dim(b, condition, what) != 0;
    return may_guess(b) ? guess(b, condition) : holds && !builder_failed(b);
}

bool lowering_decide(Builder *b, Value *condition, Dim (*read)(Builder *, Value *), const char *what) {
    if (builder_failed(b))
        return false;
    const Tensor *known = lowering_demand(b, condition, what);
    if (may_guess(b))
        return guess(b, read(b, condition));
    return known &&
           BUILDER_CHECK(b, tensor_count(known) == 1 && !type_is_boxed(known->type), "%s must be one number", what) &&
           tensor_integer(known, 0);
}

void lowering_demand_shapes(Builder *b, const char *what) {
    Lowering *lowering = b->lowering;
    if (builder_failed(b) || !lowering)
        return;
    for (int i = 0; i < lowering->source->input_count; i++) {
        lowering->demanded |= lowering->pins[i] == PIN_NONE;
        lowering->pins[i] = lowering->pins[i] == PIN_NONE ? PIN_SHAPE : lowering->pins[i];
    }
    if (lowering->demanded)
        builder_fail(b, FR_UNSUPPORTED, "%s needs the inputs' shapes", what);
}
