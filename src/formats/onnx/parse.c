/* onnx.proto's messages to the structs of model.h. */
#include "formats/onnx/model.h"

#include "base/limits.h"
#include "tensor/boxed.h"

#include <string.h>

enum { MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_PROPERTY = 14, MODEL_FUNCTION = 25 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12, GRAPH_SPARSE_INITIALIZER = 15 };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OP_TYPE, NODE_ATTRIBUTE, NODE_DOMAIN = 7, NODE_OVERLOAD };
enum { FUNCTION_NAME = 1, FUNCTION_INPUT = 4, FUNCTION_OUTPUT, FUNCTION_NODE = 7, FUNCTION_OPSET = 9 };
enum { FUNCTION_DOMAIN = 10, FUNCTION_DEFAULT, FUNCTION_OVERLOAD = 13 };
enum {
    ATTR_NAME = 1,
    ATTR_FLOAT,
    ATTR_INT,
    ATTR_STRING,
    ATTR_TENSOR,
    ATTR_GRAPH,
    ATTR_FLOATS,
    ATTR_INTS,
    ATTR_STRINGS
};
enum { ATTR_TYPE_PROTO = 14, ATTR_KIND = 20, ATTR_REFERENCE, ATTR_SPARSE_TENSOR };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_MAP, TYPE_SPARSE_TENSOR = 8, TYPE_OPTIONAL };
enum { TENSOR_NAME = 8, SPARSE_VALUES = 1 };

typedef struct Parser {
    Pool *pool;
    fr_error *error;
    int depth;
} Parser;

static bool sound(const Parser *p) {
    return p->error->status == FR_OK;
}

static void *allocate(Parser *p, int64_t count, size_t size) {
    void *memory = sound(p) ? pool_zeroed(p->pool, (size_t)(count ? count : 1), size) : NULL;
    if (!memory && sound(p))
        (void)fail_memory(p->error);
    return memory;
}

/* An array with room for every occurrence of a field. After a failure it is NULL, and no reader yields a field. */
static void *allocate_for(Parser *p, Bytes message, uint32_t number, size_t size) {
    int count = proto_count(message, number, p->error);
    if (count > LIMIT_NODES)
        (void)fail(p->error, FR_LIMIT_EXCEEDED, "the model has a list of more than %d entries", LIMIT_NODES);
    return allocate(p, count, size);
}

static bool descend(Parser *p) {
    if (++p->depth > LIMIT_NESTING && sound(p))
        (void)fail(p->error, FR_LIMIT_EXCEEDED, "subgraphs or types are nested more than %d deep", LIMIT_NESTING);
    return sound(p);
}

static Bytes bytes_field(Parser *p, Bytes message, uint32_t number) {
    ProtoReader r = proto_open(message, p->error);
    return proto_find(&r, number) ? proto_bytes(&r) : (Bytes){0};
}

/* Where a string repeats, the last one holds. */
static const char *text_field(Parser *p, Bytes message, uint32_t number) {
    ProtoReader last = {0};
    for (ProtoReader r = proto_open(message, p->error); proto_find(&r, number);)
        last = r;
    return last.error ? proto_text(&last, p->pool) : "";
}

static int64_t integer_field(Parser *p, Bytes message, uint32_t number, int64_t fallback) {
    ProtoReader r = proto_open(message, p->error);
    return proto_find(&r, number) ? proto_integer(&r) : fallback;
}

static const char *domain_field(Parser *p, Bytes message, uint32_t number) {
    const char *domain = text_field(p, message, number);
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static OnnxNames parse_names(Parser *p, Bytes message, uint32_t number) {
    OnnxNames names = {.at = allocate_for(p, message, number, sizeof(char *))};
    for (ProtoReader r = proto_open(message, p->error); proto_find(&r, number);)
        names.at[names.count++] = proto_text(&r, p->pool);
    return names;
}

/* Converters write "?", "None", "*", "-1" or the axis's number where they mean "any extent", on axes that have nothing
 * to do with each other. */
static bool names_no_symbol(const char *name) {
    return !name[strspn(name, "?0123456789+-*/%() ")] || !strcmp(name, "None");
}

static void parse_shape(Parser *p, Bytes message, Port *port) {
    if (proto_count(message, 1, p->error) > FR_MAX_RANK)
        return;
    port->rank = 0;
    for (ProtoReader r = proto_open(message, p->error); proto_find(&r, 1); port->rank++) {
        int64_t extent = integer_field(p, proto_bytes(&r), 1, -1);
        const char *symbol = text_field(p, proto_bytes(&r), 2);
        port->extents[port->rank] = extent < 0 ? -1 : extent;
        port->symbols[port->rank] = extent >= 0 || names_no_symbol(symbol) ? NULL : symbol;
    }
}

static void parse_tensor_type(Parser *p, Bytes message, OnnxType *type) {
    int64_t code = integer_field(p, message, 1, 0);
    type->port.type = onnx_element_type(code);
    type->unknown_element = type->port.type == FR_NO_TYPE ? code : 0;
    Bytes shape = bytes_field(p, message, 2);
    if (shape.at)
        parse_shape(p, shape, &type->port);
}

static const OnnxType *new_type(Parser *p, Bytes message);

static void parse_type(Parser *p, Bytes message, OnnxType *type) {
    type->port.rank = -1;
    for (ProtoReader r = proto_open(message, p->error); proto_next(&r);) {
        if (r.number == TYPE_TENSOR || r.number == TYPE_SPARSE_TENSOR) {
            parse_tensor_type(p, proto_bytes(&r), type);
        } else if (r.number == TYPE_SEQUENCE || r.number == TYPE_OPTIONAL || r.number == TYPE_MAP) {
            type->port.type = r.number == TYPE_SEQUENCE ? FR_SEQUENCE : r.number == TYPE_MAP ? FR_MAP : FR_OPTIONAL;
            type->port.rank = 0;
            type->item = new_type(p, bytes_field(p, proto_bytes(&r), r.number == TYPE_MAP ? 2 : 1));
        }
    }
}

static const OnnxType *new_type(Parser *p, Bytes message) {
    OnnxType *type = allocate(p, 1, sizeof(OnnxType));
    if (descend(p))
        parse_type(p, message, type);
    p->depth--;
    return type;
}

static OnnxType *parse_value_infos(Parser *p, Bytes message, uint32_t number, int *count) {
    OnnxType *types = allocate_for(p, message, number, sizeof(OnnxType));
    for (ProtoReader r = proto_open(message, p->error); proto_find(&r, number);) {
        OnnxType *type = &types[(*count)++];
        type->port.name = text_field(p, proto_bytes(&r), 1);
        parse_type(p, bytes_field(p, proto_bytes(&r), 2), type);
    }
    return types;
}

static OnnxTensor parse_tensor(Parser *p, Bytes message, bool sparse) {
    Bytes named = sparse ? bytes_field(p, message, SPARSE_VALUES) : message;
    return (OnnxTensor){.name = text_field(p, named, TENSOR_NAME), .message = message, .sparse = sparse};
}

/* A scalar whose field is left out is zero. */
static Tensor parse_numbers(Parser *p, Bytes message, uint32_t number, fr_type type, int rank) {
    WireType wire = type == FR_F32 ? WIRE_FIXED32 : WIRE_VARINT;
    int64_t count = proto_repeated(message, number, wire, type_size(type), NULL, p->error);
    void *data = allocate(p, count, type_size(type));
    proto_repeated(message, number, wire, type_size(type), data, p->error);
    return tensor_over(type, rank, &count, data);
}

static Tensor parse_strings(Parser *p, Bytes message, uint32_t number, int rank) {
    const String **strings = allocate_for(p, message, number, sizeof(String *));
    int64_t count = 0;
    for (ProtoReader r = proto_open(message, p->error); proto_find(&r, number);) {
        Bytes bytes = proto_bytes(&r);
        if (!(strings[count++] = string_new(p->pool, (const char *)bytes.at, bytes.size)))
            (void)fail_memory(p->error);
    }
    if (sound(p) && count == 0 && !(strings[0] = string_new(p->pool, "", 0)))
        (void)fail_memory(p->error);
    return tensor_over(FR_STRING, rank, &count, (void *)strings);
}

static void parse_graph(Parser *p, Bytes message, OnnxGraph *graph);

/* Before IR version 4, a graph's initialisers had to follow its inputs as more of them. */
static void parse_subgraph(Parser *p, Bytes message, OnnxGraph *graph) {
    parse_graph(p, message, graph);
    Map names = {0};
    for (int i = 0; sound(p) && graph->input_count && i < graph->initializer_count; i++)
        if (!map_put_text(&names, graph->initializers[i].name, graph))
            fail_memory(p->error);
    while (sound(p) && graph->input_count && map_get_text(&names, graph->inputs[graph->input_count - 1].port.name))
        graph->input_count--;
    map_free(&names);
}

/* The field that holds an attribute's value: the one that is there, or else the one that its kind names. */
static uint32_t value_field(Parser *p, Bytes message) {
    for (ProtoReader r = proto_open(message, p->error); proto_next(&r);)
        if ((r.number >= ATTR_FLOAT && r.number <= ATTR_STRINGS) || r.number == ATTR_TYPE_PROTO ||
            r.number == ATTR_SPARSE_TENSOR)
            return r.number;
    int64_t kind = integer_field(p, message, ATTR_KIND, 0);
    uint32_t field = kind > 0 && kind < ATTR_STRINGS ? (uint32_t)kind + 1 : 0;
    return field == ATTR_TENSOR || field == ATTR_GRAPH ? 0 : field;
}

static void parse_attribute(Parser *p, Bytes message, OnnxAttribute *attribute) {
    const char *reference = text_field(p, message, ATTR_REFERENCE);
    attribute->name = attribute->tensor.name = text_field(p, message, ATTR_NAME);
    attribute->reference = *reference ? reference : NULL;
    uint32_t field = value_field(p, message);
    if (field == ATTR_FLOAT || field == ATTR_FLOATS) {
        attribute->tensor.value = parse_numbers(p, message, field, FR_F32, field == ATTR_FLOATS);
    } else if (field == ATTR_INT || field == ATTR_INTS) {
        attribute->tensor.value = parse_numbers(p, message, field, FR_I64, field == ATTR_INTS);
    } else if (field == ATTR_STRING || field == ATTR_STRINGS) {
        attribute->tensor.value = parse_strings(p, message, field, field == ATTR_STRINGS);
    } else if (field == ATTR_TENSOR || field == ATTR_SPARSE_TENSOR) {
        attribute->tensor = parse_tensor(p, bytes_field(p, message, field), field == ATTR_SPARSE_TENSOR);
    } else if (field == ATTR_TYPE_PROTO) {
        attribute->type = new_type(p, bytes_field(p, message, field));
    } else if (field == ATTR_GRAPH) {
        attribute->graph = allocate(p, 1, sizeof(OnnxGraph));
        if (descend(p))
            parse_subgraph(p, bytes_field(p, message, field), attribute->graph);
        p->depth--;
    }
}

static OnnxAttribute *parse_attributes(Parser *p, Bytes message, uint32_t number, int *count) {
    OnnxAttribute *attributes = allocate_for(p, message, number, sizeof(OnnxAttribute));
    for (ProtoReader r = proto_open(message, p->error); proto_find(&r, number);)
        parse_attribute(p, proto_bytes(&r), &attributes[(*count)++]);
    return attributes;
}

static void parse_node(Parser *p, Bytes message, OnnxNode *node) {
    node->name = text_field(p, message, NODE_NAME);
    node->op_type = text_field(p, message, NODE_OP_TYPE);
    node->domain = domain_field(p, message, NODE_DOMAIN);
    node->overload = text_field(p, message, NODE_OVERLOAD);
    node->inputs = parse_names(p, message, NODE_INPUT);
    node->outputs = parse_names(p, message, NODE_OUTPUT);
    node->attributes = parse_attributes(p, message, NODE_ATTRIBUTE, &node->attribute_count);
    for (int i = 0; i < node->outputs.count && !*node->name; i++)
        node->name = node->outputs.at[i];
}

static void parse_nodes(Parser *p, Bytes message, uint32_t number, OnnxGraph *graph) {
    graph->nodes = allocate_for(p, message, number, sizeof(OnnxNode));
    for (ProtoReader r = proto_open(message, p->error); proto_find(&r, number);)
        parse_node(p, proto_bytes(&r), &graph->nodes[graph->node_count++]);
}

static void parse_graph(Parser *p, Bytes message, OnnxGraph *graph) {
    parse_nodes(p, message, GRAPH_NODE, graph);
    graph->inputs = parse_value_infos(p, message, GRAPH_INPUT, &graph->input_count);
    graph->outputs = parse_value_infos(p, message, GRAPH_OUTPUT, &graph->output_count);
    int64_t count = (int64_t)proto_count(message, GRAPH_INITIALIZER, p->error) +
                    proto_count(message, GRAPH_SPARSE_INITIALIZER, p->error);
    if (count > LIMIT_NODES)
        (void)fail(p->error, FR_LIMIT_EXCEEDED, "a graph has more than %d initialisers", LIMIT_NODES);
    graph->initializers = allocate(p, count, sizeof(OnnxTensor));
    for (ProtoReader r = proto_open(message, p->error); proto_next(&r);)
        if (r.number == GRAPH_INITIALIZER || r.number == GRAPH_SPARSE_INITIALIZER)
            graph->initializers[graph->initializer_count++] =
                parse_tensor(p, proto_bytes(&r), r.number == GRAPH_SPARSE_INITIALIZER);
}

static OnnxOpsets parse_opsets(Parser *p, Bytes message, uint32_t number) {
    OnnxOpsets opsets = {.at = allocate_for(p, message, number, sizeof(OnnxOpset))};
    for (ProtoReader r = proto_open(message, p->error); proto_find(&r, number);)
        opsets.at[opsets.count++] =
            (OnnxOpset){domain_field(p, proto_bytes(&r), 1), integer_field(p, proto_bytes(&r), 2, 0)};
    return opsets;
}

static OnnxType *parse_untyped(Parser *p, Bytes message, uint32_t number, int *count) {
    OnnxType *types = allocate_for(p, message, number, sizeof(OnnxType));
    for (ProtoReader r = proto_open(message, p->error); proto_find(&r, number);)
        types[(*count)++].port = (Port){.name = proto_text(&r, p->pool), .rank = -1};
    return types;
}

static void parse_function(Parser *p, Bytes message, OnnxFunction *function) {
    function->name = text_field(p, message, FUNCTION_NAME);
    function->domain = domain_field(p, message, FUNCTION_DOMAIN);
    function->overload = text_field(p, message, FUNCTION_OVERLOAD);
    function->opsets = parse_opsets(p, message, FUNCTION_OPSET);
    function->defaults = parse_attributes(p, message, FUNCTION_DEFAULT, &function->default_count);
    function->body.inputs = parse_untyped(p, message, FUNCTION_INPUT, &function->body.input_count);
    function->body.outputs = parse_untyped(p, message, FUNCTION_OUTPUT, &function->body.output_count);
    parse_nodes(p, message, FUNCTION_NODE, &function->body);
}

static void parse_notes(Parser *p, Bytes message, Bytes graph, OnnxModel *model) {
    enum { PRODUCER = 2, DOMAIN = 4, VERSION, DESCRIPTION, GRAPH_NAME = 2, GRAPH_DESCRIPTION = 10 };
    const OnnxProperty notes[COUNT_OF(model->notes)] = {
        {HIDDEN_PROPERTY "producer_name", bytes_field(p, message, PRODUCER)},
        {HIDDEN_PROPERTY "domain", bytes_field(p, message, DOMAIN)},
        {HIDDEN_PROPERTY "description", bytes_field(p, message, DESCRIPTION)},
        {HIDDEN_PROPERTY "graph_name", bytes_field(p, graph, GRAPH_NAME)},
        {HIDDEN_PROPERTY "graph_description", bytes_field(p, graph, GRAPH_DESCRIPTION)},
    };
    memcpy(model->notes, notes, sizeof notes);
    model->version = integer_field(p, message, VERSION, 0);
}

fr_status onnx_parse(OnnxModel *model, fr_error *error) {
    Parser *p = &(Parser){.pool = &model->pool, .error = error};
    Bytes message = {model->file->host, model->file->size};
    model->opsets = parse_opsets(p, message, MODEL_OPSET);
    Bytes graph = bytes_field(p, message, MODEL_GRAPH);
    if (sound(p) && !graph.at)
        return fail(error, FR_INVALID_MODEL, "the file is truncated or not an ONNX model: it has no graph");
    /* Writers put the operator sets after the graph, so a file cut between the two is otherwise well formed. */
    if (sound(p) && model->opsets.count == 0 && integer_field(p, message, 1, 0) >= 3)
        return fail(error, FR_INVALID_MODEL, "the file is truncated or damaged: it names no operator set");
    parse_graph(p, graph, &model->graph);
    parse_notes(p, message, graph, model);
    model->functions = allocate_for(p, message, MODEL_FUNCTION, sizeof(OnnxFunction));
    model->properties = allocate_for(p, message, MODEL_PROPERTY, sizeof(OnnxProperty));
    for (ProtoReader r = proto_open(message, error); proto_next(&r);) {
        if (r.number == MODEL_FUNCTION)
            parse_function(p, proto_bytes(&r), &model->functions[model->function_count++]);
        else if (r.number == MODEL_PROPERTY)
            model->properties[model->property_count++] =
                (OnnxProperty){text_field(p, proto_bytes(&r), 1), bytes_field(p, proto_bytes(&r), 2)};
    }
    return error->status;
}
