/* Walks a graph's nodes, and hands each to its operator's lowering or its function's body. */
#include "formats/custom.h"
#include "formats/onnx/operators.h"

#include "base/arithmetic.h"
#include "formats/layers/containers.h"
#include "formats/layers/expansion.h"
#include "tensor/boxed.h"

#include <string.h>

static void define(Scope *scope, const char *name, Value *value) {
    if (!value || !*name)
        return;
    if (!scope->caller)
        builder_name(scope->b, value, name);
    if (!map_put_text(&scope->values, name, value))
        builder_fail(scope->b, FR_OUT_OF_MEMORY, "out of host memory");
}

static bool is_function_input(const Scope *scope, const char *name) {
    const OnnxGraph *body = scope->caller ? &scope->caller->node->function->body : NULL;
    for (int i = 0; body && i < body->input_count; i++)
        if (strcmp(name, body->inputs[i].port.name) == 0)
            return true;
    return false;
}

/* NULL for an absent optional value: an empty name, or an input that a function's caller left out. */
static Value *look_up(Scope *scope, const char *name) {
    for (const Scope *at = scope; at && *name; at = at->outer) {
        Value *value = map_get_text(&at->values, name);
        if (value)
            return at->b == scope->b ? value : builder_capture(scope->b, value);
        const OnnxTensor *initializer = map_get_text(&at->initializers, name);
        if (initializer) {
            define(scope, name, value = onnx_tensor_value(scope->b, initializer));
            return value;
        }
    }
    BUILDER_CHECK(scope->b, !*name || is_function_input(scope, name), "the tensor '%s' is used, but nothing defines it",
                  name);
    return NULL;
}

static Value **lower_graph(Scope *scope, const OnnxGraph *graph);

static Scope scope_within(const OnnxCall *c, Builder *b) {
    if (c->scope->depth >= LIMIT_NESTING)
        builder_fail(b, FR_LIMIT_EXCEEDED, "subgraphs and functions are nested more than %d deep", LIMIT_NESTING);
    return (Scope){.b = b, .depth = c->scope->depth + 1, .expansion = c->scope->expansion};
}

Value **call_graph(const OnnxCall *c, Builder *b, const OnnxGraph *graph, Value *const *inputs) {
    Scope scope = scope_within(c, b);
    scope.outer = c->scope;
    scope.caller = c->scope->caller;
    for (int i = 0; i < graph->input_count && !builder_failed(b); i++)
        define(&scope, graph->inputs[i].port.name, inputs[i]);
    Value **outputs = lower_graph(&scope, graph);
    for (int i = 0; outputs && i < graph->output_count; i++)
        BUILDER_CHECK(b, outputs[i], "output %d of a subgraph is absent", i);
    return builder_failed(b) ? NULL : outputs;
}

static void call_function(OnnxCall *c) {
    const OnnxGraph *body = &c->node->function->body;
    Scope scope = scope_within(c, c->b);
    scope.caller = c;
    BUILDER_CHECK(c->b, c->input_count <= body->input_count, "the function takes %d inputs, not %d", body->input_count,
                  c->input_count);
    for (int i = 0; i < c->input_count && !builder_failed(c->b); i++)
        define(&scope, body->inputs[i].port.name, c->in[i]);
    Value **outputs = lower_graph(&scope, body);
    for (int i = 0; outputs && i < body->output_count && i < c->output_count; i++)
        c->out[i] = outputs[i];
}

static void call_operator(OnnxCall *c, const OnnxOperator *known) {
    int required = known->required == ALL_INPUTS ? (int)max_i64(c->input_count, 1) : known->required;
    for (int i = 0; i < required; i++)
        if (!BUILDER_CHECK(c->b, c->in[i], "input %d is missing", i))
            return;
    c->mode = known->mode;
    known->lower(c);
}

void call_as(OnnxCall *c, const char *domain, const char *name) {
    if (!builder_failed(c->b))
        call_operator(c, onnx_operator(domain, name));
}

static void call_custom(OnnxCall *c) {
    const OnnxNode *node = c->node;
    CustomAttribute *attributes = builder_allocate(c->b, (size_t)node->attribute_count + 1, sizeof *attributes);
    CustomCall call = {c->b, c->input_count, 0, c->output_count, c->in, attributes, c->out};
    for (int i = 0; attributes && i < node->attribute_count; i++) {
        const Tensor *value = attr_tensor(c, node->attributes[i].name);
        if (value)
            attributes[call.attribute_count++] = (CustomAttribute){node->attributes[i].name, *value};
    }
    if (!builder_failed(c->b))
        node->custom->lower(node->custom, &call);
}

static void run_call(Scope *scope, OnnxCall *c) {
    const OnnxNode *node = c->node;
    for (int i = 0; i < c->input_count; i++)
        c->in[i] = look_up(scope, node->inputs.at[i]);
    if (!builder_failed(c->b) && node->function)
        call_function(c);
    else if (node->custom)
        call_custom(c);
    else if (!builder_failed(c->b))
        call_operator(c, node->known);
    for (int i = 0; i < c->output_count; i++)
        if (call_wants(c, i) && BUILDER_CHECK(c->b, c->out[i], "the operator has no output %d", i))
            define(scope, node->outputs.at[i], c->out[i]);
}

static void lower_node(Scope *scope, const OnnxNode *node) {
    Builder *b = scope->b;
    const char *outer_name = b->name;
    b->name = scope->caller ? scope->caller->b->name : node->name;
    int room = (int)max_i64(max_i64(node->inputs.count, node->outputs.count), CALL_PADDING);
    Value **values = NEW_ARRAY(Value *, 2 * room);
    if (values)
        run_call(scope, &(OnnxCall){.b = b,
                                    .scope = scope,
                                    .node = node,
                                    .version = node->version,
                                    .input_count = node->inputs.count,
                                    .output_count = node->outputs.count,
                                    .in = values,
                                    .out = values + room});
    else
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    memory_free((void *)values);
    if (builder_failed(b))
        error_context(b->error, "%s '%s'", node->op_type, node->name);
    b->name = outer_name;
}

/* Ends the scope. */
static Value **lower_graph(Scope *scope, const OnnxGraph *graph) {
    Builder *b = scope->b;
    expansion_count(scope->expansion, b, 1 + graph->step_count + graph->initializer_count);
    for (int i = 0; i < graph->initializer_count && !builder_failed(b); i++)
        if (!map_put_text(&scope->initializers, graph->initializers[i].name, &graph->initializers[i]))
            builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    for (int i = 0; i < graph->step_count && !builder_failed(b); i++)
        lower_node(scope, graph->steps[i]);
    Value **outputs = builder_allocate(b, (size_t)graph->output_count + 1, sizeof(Value *));
    for (int i = 0; i < graph->output_count && !builder_failed(b); i++)
        outputs[i] = look_up(scope, graph->outputs[i].port.name);
    map_free(&scope->values);
    map_free(&scope->initializers);
    return builder_failed(b) ? NULL : outputs;
}

/* What is declared of a container's items, with every extent left to vary. NULL if their rank is not declared. */
static const Fact *item_fact(Builder *b, const OnnxType *container) {
    const Port *port = &container->item->port;
    bool declared = port->type != FR_NO_TYPE && (port->rank >= 0 || container->port.type == FR_MAP);
    Fact *fact = declared ? builder_allocate(b, 1, sizeof(Fact)) : NULL;
    if (!fact)
        return NULL;
    *fact = (Fact){.type = port->type, .item = container->item->item ? item_fact(b, container->item) : NULL};
    while (fact->shape.rank < port->rank)
        fact->shape.at[fact->shape.rank++] = DIM(-1);
    return fact;
}

static Value *lower_input(Builder *b, int port, const OnnxType *type) {
    return lowering_input(b, port, type->item ? &(Fact){.type = type->port.type, .item = item_fact(b, type)} : NULL);
}

static void declare_input(const OnnxModel *model, Scope *scope, int port) {
    Builder *b = scope->b;
    const OnnxType *type = model->input_types[port];
    if (type->port.type == FR_OPTIONAL && !b->lowering->inputs && !builder_failed(b)) {
        b->lowering->demanded = true; /* the graph depends on whether a run gives it */
        builder_fail(b, FR_UNSUPPORTED, "input '%s' may be absent", type->port.name);
    }
    bool given = !model->source.inputs[port].optional || lowering_is_given(b, port);
    Value *value = given ? lower_input(b, port, type->port.type == FR_OPTIONAL ? type->item : type) : NULL;
    define(scope, type->port.name,
           type->port.type == FR_OPTIONAL ? build_container(b, FR_OPTIONAL, given, &value) : value);
}

static void declare_property(Builder *b, const OnnxProperty *property) {
    Pool pool = {0};
    const String *text =
        string_new(&pool, property->value.at ? (const char *)property->value.at : "", property->value.size);
    Tensor value = tensor_over(FR_STRING, 0, NULL, (void *)&text);
    if (text)
        builder_property(b, property->name, &value);
    else
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    pool_free(&pool);
}

void onnx_lower(const Source *source, Builder *b) {
    const OnnxModel *model = (const OnnxModel *)source;
    Scope scope = {.b = b, .expansion = &(Expansion){.file_bytes = model->file->size}};
    for (int port = 0; port < source->input_count; port++)
        declare_input(model, &scope, port);
    Value **outputs = lower_graph(&scope, &model->graph);
    for (int i = 0; outputs && i < source->output_count; i++)
        if (BUILDER_CHECK(b, outputs[i], "output %d has no name", i))
            builder_output(b, source->outputs[i].name, outputs[i]);
    for (int i = 0; i < model->property_count; i++)
        declare_property(b, &model->properties[i]);
}

void onnx_describe(const Source *source, Builder *b) {
    const OnnxModel *model = (const OnnxModel *)source;
    for (int i = 0; i < model->property_count; i++)
        declare_property(b, &model->properties[i]);
    for (int i = 0; i < COUNT_OF(model->notes); i++)
        declare_property(b, &model->notes[i]);
    Tensor version = tensor_over(FR_I64, 0, NULL, (void *)&model->version);
    builder_property(b, HIDDEN_PROPERTY "version", &version);
}
