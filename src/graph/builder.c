/* A builder's life, and the values at a graph's edges. */
#include "base/arithmetic.h"
#include "base/limits.h"
#include "graph/attrs.h"
#include "graph/builder_state.h"
#include "tensor/boxed.h"
#include "tensor/mapped_files.h"

#include <string.h>

void *builder_fail(Builder *b, fr_status status, const char *format, ...) {
    if (builder_failed(b))
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    error_vformat(b->error, status, format, arguments);
    va_end(arguments);
    return NULL;
}

void *builder_fail_memory(Builder *b) {
    return builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
}

static void start_graph(Builder *b, Symbols *symbols) {
    b->state = NEW(BuilderState);
    b->graph = NEW(Graph);
    if (b->graph) {
        b->graph->references = 1;
        b->graph->symbols = symbols ? symbols_retain(symbols) : symbols_new();
    }
    if (!b->state || !b->graph || !b->graph->symbols)
        builder_fail_memory(b);
}

void builder_begin(Builder *b, Symbols *symbols, fr_error *error) {
    error_clear(error);
    *b = (Builder){.error = error};
    start_graph(b, symbols);
}

void builder_begin_subgraph(Builder *b, Builder *parent) {
    *b = (Builder){.error = parent->error,
                   .name = parent->name,
                   .keep_constants = parent->keep_constants,
                   .lowering = parent->lowering,
                   .parent = parent};
    start_graph(b, parent->graph ? parent->graph->symbols : NULL);
    if (!builder_failed(b) && (b->state->nesting = parent->state->nesting + 1) > LIMIT_NESTING)
        builder_fail(b, FR_LIMIT_EXCEEDED, "subgraphs are nested more than %d deep", LIMIT_NESTING);
}

Builder *builder_outermost(Builder *b) {
    while (b->parent)
        b = b->parent;
    return b;
}

static bool is_needed(const Node *node) {
    bool needed = (node->op->flags & OP_DYNAMIC) || node->first_symbol < node->end_symbol;
    for (int i = 0; i < node->output_count; i++)
        needed |= node->outputs[i]->uses > 0;
    return needed;
}

/* Backwards, so that all of a node's uses are counted before it is judged. A dead node's id becomes -1. */
static void count_uses(Graph *graph) {
    for (int i = 0; i < graph->outputs.count; i++)
        graph->outputs.at[i].value->uses++;
    for (int i = 0; i < graph->slots.count; i++) {
        graph->slots.at[i].next->uses++;
        if (graph->slots.at[i].initial)
            graph->slots.at[i].initial->uses++;
    }
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        Node *node = graph->nodes.at[n];
        node->id = is_needed(node) ? n : -1;
        for (int i = 0; node->id >= 0 && i < node->input_count; i++) {
            Value *input = node->inputs[i];
            if (!input)
                continue;
            input->uses++;
            input->consumer = input->consumer ? input->consumer : node;
        }
    }
}

static void drop_dead_nodes(Graph *graph) {
    int kept = 0;
    for (int n = 0; n < graph->nodes.count; n++) {
        Node *node = graph->nodes.at[n];
        Graph *subgraph;
        for (int k = 0; (subgraph = node_subgraph(node, k)); k++) {
            if (node->id < 0)
                graph_release(subgraph);
            else
                graph->depth = (int)max_i64(graph->depth, subgraph->depth + 1);
        }
        if (node->id >= 0)
            graph->nodes.at[node->id = kept++] = node;
    }
    graph->nodes.count = kept;
}

static void drop_dead_values(Graph *graph) {
    int kept = 0;
    for (int i = 0; i < graph->values.count; i++) {
        Value *value = graph->values.at[i];
        if (value->constant && !value->uses)
            buffer_release(value->constant->buffer);
        else if (value->kind != VALUE_COMPUTED || (value->producer && value->producer->id >= 0))
            graph->values.at[value->id = kept++] = value;
    }
    graph->values.count = kept;
}

static void free_state(BuilderState *state) {
    if (!state)
        return;
    for (int i = 0; i < state->references.count; i++)
        buffer_release(state->references.at[i]);
    VECTOR_FREE(&state->references);
    VECTOR_FREE(&state->results);
    VECTOR_FREE(&state->captured);
    cse_free(&state->cse);
    map_free(&state->constants);
    map_free(&state->captures);
    map_free(&state->requirements);
    map_free(&state->folded);
    map_free(&state->dense);
    pool_free(&state->scratch);
    memory_free(state);
}

Graph *builder_finish(Builder *b) {
    Graph *graph = b->graph;
    free_state(b->state);
    b->state = NULL;
    b->graph = NULL;
    if (builder_failed(b)) {
        graph_release(graph);
        return NULL;
    }
    count_uses(graph);
    drop_dead_nodes(graph);
    drop_dead_values(graph);
    return graph;
}

void *builder_allocate(Builder *b, size_t count, size_t size) {
    void *memory = builder_failed(b) ? NULL : pool_zeroed(&b->graph->pool, count, size);
    return memory ? memory : builder_fail_memory(b);
}

const char *builder_text(Builder *b, const char *text) {
    size_t size = text ? strlen(text) + 1 : 0;
    char *copy = text ? builder_allocate(b, size, 1) : NULL;
    return copy ? memcpy(copy, text, size) : NULL;
}

const char *builder_current_name(Builder *b, const char *otherwise) {
    if (b->name && (!b->state->last_name || strcmp(b->state->last_name, b->name) != 0))
        b->state->last_name = builder_text(b, b->name);
    return b->name && b->state->last_name ? b->state->last_name : otherwise;
}

bool builder_owns(const Builder *b, const Value *value) {
    return value->id >= 0 && value->id < b->graph->values.count && b->graph->values.at[value->id] == value;
}

static bool check_type_and_shape(Builder *b, const Fact *fact) {
    return BUILDER_CHECK(b, type_size(fact->type), "a value has no element type") &&
           shape_check(&fact->shape, b->error) == FR_OK;
}

static const Fact *copy_item(Builder *b, const Fact *item, int depth) {
    if (depth > LIMIT_NESTING)
        return builder_fail(b, FR_LIMIT_EXCEEDED, "types are nested more than %d deep", LIMIT_NESTING);
    Fact *copy = item ? builder_allocate(b, 1, sizeof *copy) : NULL;
    if (!copy || shape_check(&item->shape, b->error) != FR_OK)
        return NULL;
    *copy = *item;
    copy->item = copy_item(b, item->item, depth + 1);
    return copy;
}

/* A symbolic extent counts at its least. */
static bool check_extents(Builder *b, const Fact *fact) {
    int64_t least[FR_MAX_RANK];
    size_t bytes;
    for (int axis = 0; axis < fact->shape.rank; axis++) {
        Dim extent = fact->shape.at[axis];
        least[axis] = max_i64(dim_lowest(extent), 0);
        if (!BUILDER_CHECK(b, dim_highest(extent) >= 0, "%s has a negative extent", fact_label(fact).chars) ||
            (dim_lowest(extent) < 0 && !builder_require_at_most(b, DIM(0), extent, "an extent must not be negative")))
            return false;
    }
    return tensor_measure(fact->type, fact->shape.rank, least, &bytes, b->error) == FR_OK;
}

Value *builder_value(Builder *b, ValueKind kind, const Fact *fact) {
    if (builder_failed(b) || !check_type_and_shape(b, fact) || !check_extents(b, fact))
        return NULL;
    Value *value = builder_allocate(b, 1, sizeof *value);
    if (!value)
        return NULL;
    value->kind = kind;
    value->id = b->graph->values.count;
    value->fact = (Fact){fact->type, {.rank = fact->shape.rank}, copy_item(b, fact->item, 0)};
    value->layout.base = value;
    Dim stride = DIM(1);
    for (int axis = fact->shape.rank - 1; axis >= 0; axis--) {
        value->fact.shape.at[axis] = fact->shape.at[axis];
        value->layout.strides[axis] = stride;
        stride = dim_mul(stride, fact->shape.at[axis]);
    }
    if (builder_failed(b) || dim_status(stride, b->error) != FR_OK)
        return NULL;
    return VECTOR_PUSH(&b->graph->values, value) ? value : builder_fail_memory(b);
}

int fact_symbolic_count(const Fact *fact) {
    if ((!type_is_integer(fact->type) && fact->type != FR_BOOL) || !shape_is_constant(&fact->shape))
        return -1;
    Dim count = shape_count(&fact->shape);
    return dim_is_constant(count) && count.value <= MAX_SYMBOLIC_ELEMENTS ? (int)count.value : -1;
}

const Dim *builder_copy_dims(Builder *b, const Fact *fact, const Dim *dims) {
    int count = dims ? fact_symbolic_count(fact) : -1;
    for (int i = 0; i < count; i++) {
        fr_error why;
        if (dim_status(dims[i], &why) != FR_OK)
            return why.status == FR_OUT_OF_MEMORY ? builder_fail_memory(b) : NULL;
    }
    Dim *copy = count >= 0 ? builder_allocate(b, (size_t)count, sizeof *copy) : NULL;
    return copy ? memcpy(copy, dims, (size_t)count * sizeof *copy) : NULL;
}

void builder_name(Builder *b, Value *value, const char *name) {
    if (value && !value->name)
        value->name = builder_text(b, name);
}

Value *builder_input(Builder *b, const char *name, const Fact *fact) {
    if (builder_failed(b))
        return NULL;
    Value *value = builder_value(b, VALUE_INPUT, fact);
    if (!value) {
        error_context(b->error, "input '%s'", name ? name : "");
        return NULL;
    }
    value->index = b->graph->inputs.count;
    builder_name(b, value, name);
    return !builder_failed(b) && VECTOR_PUSH(&b->graph->inputs, value) ? value : builder_fail_memory(b);
}

void builder_output(Builder *b, const char *name, Value *value) {
    if (!BUILDER_CHECK(b, value, "output '%s' has no value", name ? name : ""))
        return;
    Output output = {builder_text(b, name ? name : ""), builder_capture(b, value)};
    if (!builder_failed(b) && !VECTOR_PUSH(&b->graph->outputs, output))
        builder_fail_memory(b);
}

void builder_property(Builder *b, const char *name, const Tensor *value) {
    b = builder_outermost(b);
    Property property = {.name = builder_text(b, name)};
    if (builder_failed(b) || tensor_clone(value, &property.value, b->error) != FR_OK)
        return;
    for (int i = 0; i < b->graph->properties.count; i++) {
        if (!strcmp(b->graph->properties.at[i].name, name)) {
            tensor_release(&b->graph->properties.at[i].value);
            b->graph->properties.at[i] = property;
            return;
        }
    }
    if (!VECTOR_PUSH(&b->graph->properties, property)) {
        tensor_release(&property.value);
        builder_fail_memory(b);
    }
}

static bool can_fill(const Tensor *initial, const Fact *fact) {
    bool fits = initial->type == fact->type && initial->rank <= fact->shape.rank;
    for (int i = 1; fits && i <= initial->rank; i++) {
        int64_t extent = initial->shape[initial->rank - i];
        fits = extent == 1 || !dim_is(dim_equal(fact->shape.at[fact->shape.rank - i], DIM(extent)), 0);
    }
    return fits;
}

/* States read a slot's initial value for as long as the plan lives, so it must not lie in a file. */
static Value *initial_constant(Builder *b, const Tensor *contents) {
    Tensor initial = *contents;
    initial.buffer = buffer_is_mapped(initial.buffer) ? NULL : initial.buffer;
    return builder_tensor(b, &initial);
}

Value *builder_slot(Builder *b, const char *name, const Fact *fact, Value *initial) {
    Builder *root = builder_outermost(b);
    Value *current = builder_value(root, VALUE_SLOT, fact);
    const Tensor *contents = initial ? builder_contents(b, builder_capture(b, initial)) : NULL;
    if (!current || !BUILDER_CHECK(b, !initial || (contents && can_fill(contents, fact)),
                                   "the initial value of the state '%s' must be a constant that broadcasts to %s", name,
                                   fact_label(fact).chars))
        return NULL;
    current->index = root->graph->slots.count;
    builder_name(root, current, name ? name : "");
    Slot slot = {current->name, current, current, contents ? initial_constant(root, contents) : NULL};
    if (builder_failed(b) || !VECTOR_PUSH(&root->graph->slots, slot))
        return builder_fail_memory(b);
    return builder_capture(b, current);
}

void builder_set_slot(Builder *b, const Value *current, Value *next) {
    if (b->parent)
        builder_fail(b, FR_UNSUPPORTED, "a state cannot be changed inside a branch or a loop");
    if (!BUILDER_CHECK(b,
                       !builder_failed(b) && current && next && current->kind == VALUE_SLOT && builder_owns(b, current),
                       "only a state can be assigned, and it needs a value") ||
        !BUILDER_CHECK(b, value_type(next) == value_type(current) && value_rank(next) == value_rank(current),
                       "the state '%s' is %s, and cannot become %s", current->name, fact_label(&current->fact).chars,
                       fact_label(&next->fact).chars))
        return;
    b->graph->slots.at[current->index].next = builder_capture(b, next);
}

static bool is_worth_copying_in(const Value *outer) {
    return outer->constant || (outer->is_static && shape_count(&outer->fact.shape).value <= EAGER_FOLD_ELEMENTS);
}

/* `outer` is the parent's. */
static Value *bring_in(Builder *b, Value *outer) {
    const Tensor *contents = is_worth_copying_in(outer) ? builder_contents(b->parent, outer) : NULL;
    if (contents)
        return builder_tensor_like(b, contents, outer->fact.item);
    Value *inner = builder_input(b, outer->name, &outer->fact);
    if (!inner || !VECTOR_PUSH(&b->state->captured, outer))
        return builder_fail_memory(b);
    inner->dims = builder_copy_dims(b, &outer->fact, outer->dims);
    return inner;
}

Value *builder_capture(Builder *b, Value *outer) {
    if (builder_failed(b) || !outer)
        return NULL;
    if (builder_owns(b, outer))
        return outer;
    if (!b->parent)
        return builder_fail(b, FR_INVALID_ARGUMENT, "a value belongs to another graph");
    outer = builder_capture(b->parent, outer);
    Value *inner = outer ? map_get(&b->state->captures, &outer, sizeof(Value *)) : NULL;
    if (inner || !outer)
        return inner;
    inner = bring_in(b, outer);
    return inner && map_put(&b->state->captures, &outer, sizeof(Value *), inner) ? inner : builder_fail_memory(b);
}

Value *const *builder_captures(Builder *b, int *count) {
    *count = 0;
    if (builder_failed(b))
        return NULL;
    Value **list = builder_allocate(b->parent ? b->parent : b, (size_t)b->state->captured.count, sizeof(Value *));
    for (; list && *count < b->state->captured.count; ++*count)
        list[*count] = b->state->captured.at[*count];
    return list;
}
