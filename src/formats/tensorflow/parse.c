/* Reading GraphDefs and FunctionDefs, and the names by which their nodes refer to each other. */
#include "formats/tensorflow/model.h"

#include "base/limits.h"

#include <stdlib.h>
#include <string.h>

enum { GRAPH_NODE = 1, GRAPH_LIBRARY = 2, GRAPH_VERSIONS = 4, VERSIONS_PRODUCER = 1, LIBRARY_FUNCTION = 1 };
enum { NODE_NAME = 1, NODE_OP = 2, NODE_INPUT = 3 };
enum { FUNCTION_SIGNATURE = 1, FUNCTION_NODE = 3, FUNCTION_RETURNS = 4, FUNCTION_EFFECTS = 6 };
enum { SIGNATURE_NAME = 1, SIGNATURE_INPUT = 2, SIGNATURE_OUTPUT = 3, ARG_NAME = 1, ENTRY_KEY = 1, ENTRY_VALUE = 2 };

void *loader_fail(Loader *l, fr_status status, const char *format, ...) {
    if (loader_failed(l))
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    error_vformat(l->error, status, format, arguments);
    va_end(arguments);
    return NULL;
}

void loader_stored(Loader *l, bool stored) {
    if (!stored)
        loader_fail(l, FR_OUT_OF_MEMORY, "out of host memory");
}

bool loader_keep(Loader *l, Buffer *buffer) {
    bool kept = VECTOR_PUSH(&l->model->buffers, buffer);
    if (!kept)
        buffer_release(buffer);
    loader_stored(l, kept);
    return kept;
}

static const char *text_field(Loader *l, Bytes message, uint32_t number) {
    return tf_text_field(message, number, &l->model->pool, l->error);
}

static TfRole role_of(const char *op) {
    static const struct {
        const char *op;
        TfRole role;
    } roles[] = {{"Const", ROLE_CONSTANT},
                 {"Placeholder", ROLE_INPUT},
                 {"PlaceholderV2", ROLE_INPUT},
                 {"PlaceholderWithDefault", ROLE_DEFAULT_INPUT},
                 {"Variable", ROLE_VARIABLE},
                 {"VariableV2", ROLE_VARIABLE},
                 {"VarHandleOp", ROLE_HANDLE},
                 {"PartitionedCall", ROLE_CALL},
                 {"StatefulPartitionedCall", ROLE_CALL},
                 {"If", ROLE_IF},
                 {"StatelessIf", ROLE_IF},
                 {"Case", ROLE_CASE},
                 {"StatelessCase", ROLE_CASE},
                 {"While", ROLE_WHILE},
                 {"StatelessWhile", ROLE_WHILE},
                 {"Switch", ROLE_SWITCH},
                 {"RefSwitch", ROLE_SWITCH},
                 {"_SwitchN", ROLE_SWITCH},
                 {"Merge", ROLE_MERGE},
                 {"Enter", ROLE_ENTER},
                 {"RefEnter", ROLE_ENTER},
                 {"LoopCond", ROLE_LOOP_CONDITION},
                 {"NextIteration", ROLE_NEXT_ITERATION},
                 {"Exit", ROLE_EXIT}};
    for (int i = 0; i < COUNT_OF(roles); i++)
        if (strcmp(roles[i].op, op) == 0)
            return roles[i].role;
    return ROLE_OPERATOR;
}

static void add_node(Loader *l, TfGraph *graph, TfNode node) {
    TfNode *added = &graph->nodes[graph->node_count++];
    *added = node;
    if (map_get_text(&graph->by_name, node.name))
        loader_fail(l, FR_INVALID_MODEL, "two nodes are named '%s'", node.name);
    loader_stored(l, map_put_text(&graph->by_name, node.name, added));
}

static void index_nodes(Loader *l, TfGraph *graph, Bytes signature, uint32_t node_field) {
    graph->arg_count = proto_count(signature, SIGNATURE_INPUT, l->error);
    int64_t count = (int64_t)graph->arg_count + proto_count(graph->message, node_field, l->error);
    if (count > LIMIT_NODES)
        loader_fail(l, FR_LIMIT_EXCEEDED, "a graph may have at most %d nodes", LIMIT_NODES);
    if (!(graph->nodes = LOADER_ARRAY(l, TfNode, count)))
        return;
    for (ProtoReader r = proto_open(signature, l->error); proto_find(&r, SIGNATURE_INPUT);)
        add_node(l, graph,
                 (TfNode){.name = text_field(l, proto_bytes(&r), ARG_NAME), .op_name = "", .role = ROLE_INPUT});
    for (ProtoReader r = proto_open(graph->message, l->error); proto_find(&r, node_field);) {
        TfNode node = {.message = proto_bytes(&r)};
        node.name = text_field(l, node.message, NODE_NAME);
        node.op_name = text_field(l, node.message, NODE_OP);
        node.role = role_of(node.op_name);
        add_node(l, graph, node);
    }
}

void tf_parse_graph(Loader *l, Bytes graph_def) {
    l->model->graph.message = graph_def;
    index_nodes(l, &l->model->graph, (Bytes){0}, GRAPH_NODE);
    l->producer = tf_integer_field(tf_field(graph_def, GRAPH_VERSIONS, l->error), VERSIONS_PRODUCER, l->error);
    for (ProtoReader r = proto_open(tf_field(graph_def, GRAPH_LIBRARY, l->error), l->error);
         proto_find(&r, LIBRARY_FUNCTION);) {
        TfGraph *function = LOADER_ARRAY(l, TfGraph, 1);
        if (!function)
            return;
        function->message = proto_bytes(&r);
        function->name = text_field(l, tf_field(function->message, FUNCTION_SIGNATURE, l->error), SIGNATURE_NAME);
        loader_stored(l, map_put_text(&l->model->functions, function->name, function));
    }
}

/* -1 unless it is a small number. */
static int port_number(const char *text) {
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 7 && !text[digits] ? (int)strtol(text, NULL, 10) : -1;
}

/* In a function a tensor is "node:output:item", and an operator has one output that is a list or several that are not.
 */
static int named_port(const TfNode *node, const char *output) {
    const char *item = strchr(output, ':');
    const TfOperator *op = tf_find_operator(node->op_name);
    const char *names = op ? op->outputs : strcmp(node->op_name, "Switch") == 0 ? "output_false output_true" : NULL;
    if (!names)
        return port_number(item + 1);
    for (int port = 0; *names; port++) {
        size_t length = strcspn(names, " ");
        if (length == (size_t)(item - output) && memcmp(names, output, length) == 0)
            return port;
        names += length + (names[length] == ' ');
    }
    return -1;
}

TfEdge tf_find_edge(const TfGraph *graph, const char *tensor) {
    if (*tensor == '^')
        return (TfEdge){map_get_text(&graph->by_name, tensor + 1), -1};
    TfEdge edge = {map_get_text(&graph->by_name, tensor), 0};
    const char *colon = strchr(tensor, ':');
    if (!edge.node && colon && (edge.node = map_get(&graph->by_name, tensor, (size_t)(colon - tensor))))
        edge.port = strchr(colon + 1, ':') ? named_port(edge.node, colon + 1) : port_number(colon + 1);
    for (TfNode *fed = edge.node ? edge.node->stand_in : NULL; fed; fed = fed->next_stand_in)
        if (fed->fed_port == edge.port)
            return (TfEdge){fed, 0};
    return edge.port < 0 ? (TfEdge){0} : edge;
}

static TfEdge needed_edge(Loader *l, TfGraph *graph, const char *tensor, const char *user) {
    TfEdge edge = tf_find_edge(graph, tensor);
    if (!edge.node)
        loader_fail(l, FR_INVALID_MODEL, "'%s' uses the tensor '%s', but nothing defines it", user, tensor);
    return edge;
}

void tf_parse_node(Loader *l, TfGraph *graph, TfNode *node) {
    if (node->inputs || !(node->inputs = LOADER_ARRAY(l, TfEdge, proto_count(node->message, NODE_INPUT, l->error))))
        return;
    node->attrs = tf_parse_attrs(node->message, &l->model->pool, l->error);
    for (ProtoReader r = proto_open(node->message, l->error); proto_find(&r, NODE_INPUT);) {
        const char *name = proto_text(&r, &l->model->pool);
        /* Tools that cut a graph leave control dependencies on what they removed. */
        TfEdge edge = *name == '^' ? tf_find_edge(graph, name) : needed_edge(l, graph, name, node->name);
        if (!edge.node || (edge.port < 0 && edge.node->stand_in))
            continue;
        node->inputs[node->input_count++] = edge.port < 0 ? edge : node->inputs[node->data_count];
        if (edge.port >= 0)
            node->inputs[node->data_count++] = edge;
    }
}

static void read_function_results(Loader *l, TfGraph *function, Bytes signature) {
    int64_t most = (int64_t)proto_count(signature, SIGNATURE_OUTPUT, l->error) +
                   proto_count(function->message, FUNCTION_EFFECTS, l->error);
    if (!(function->results = LOADER_ARRAY(l, TfEdge, most)))
        return;
    Map returns = {0};
    for (ProtoReader r = proto_open(function->message, l->error); proto_find(&r, FUNCTION_RETURNS);)
        loader_stored(l, map_put_text(&returns, text_field(l, proto_bytes(&r), ENTRY_KEY),
                                      text_field(l, proto_bytes(&r), ENTRY_VALUE)));
    for (ProtoReader r = proto_open(signature, l->error); proto_find(&r, SIGNATURE_OUTPUT);) {
        const char *tensor = map_get_text(&returns, text_field(l, proto_bytes(&r), ARG_NAME));
        function->results[function->result_count++] = needed_edge(l, function, tensor ? tensor : "", function->name);
    }
    map_free(&returns);
    function->root_count = function->result_count;
    for (ProtoReader r = proto_open(function->message, l->error); proto_find(&r, FUNCTION_EFFECTS);) {
        TfNode *node = map_get_text(&function->by_name, text_field(l, proto_bytes(&r), ENTRY_VALUE));
        if (node)
            function->results[function->root_count++] = (TfEdge){node, -1};
    }
}

TfGraph *tf_parse_function(Loader *l, const char *name) {
    TfGraph *function = name ? map_get_text(&l->model->functions, name) : NULL;
    if (!function)
        return loader_fail(l, FR_INVALID_MODEL, "the function '%s' is called, but not defined", name ? name : "");
    if (!function->nodes) {
        Bytes signature = tf_field(function->message, FUNCTION_SIGNATURE, l->error);
        index_nodes(l, function, signature, FUNCTION_NODE);
        read_function_results(l, function, signature);
    }
    return loader_failed(l) ? NULL : function;
}

static void add_callee(Loader *l, TfNode *node, const char *name) {
    TfGraph *callee = tf_parse_function(l, name);
    if (callee)
        node->callees[node->callee_count++] = callee;
}

void tf_parse_callees(Loader *l, TfNode *node) {
    enum { LIST_FUNCTION = 9, FUNCTION_NAME = 1 };
    static const char *const attrs[][2] = {
        [ROLE_CALL] = {"f"}, [ROLE_IF] = {"then_branch", "else_branch"}, [ROLE_WHILE] = {"cond", "body"}};
    bool called_by_name = node->role == ROLE_OPERATOR && map_get_text(&l->model->functions, node->op_name);
    node->role = called_by_name ? ROLE_CALL : node->role;
    if (node->role < ROLE_CALL || node->role > ROLE_WHILE)
        return;
    Bytes branches = node->role == ROLE_CASE ? tf_attr(node->attrs, "branches")->list : (Bytes){0};
    node->callees = LOADER_ARRAY(l, TfGraph *, 2 + (int64_t)proto_count(branches, LIST_FUNCTION, l->error));
    for (int i = 0; node->callees && i < 2 && attrs[node->role][i]; i++)
        add_callee(l, node, called_by_name ? node->op_name : tf_attr(node->attrs, attrs[node->role][i])->text);
    for (ProtoReader r = proto_open(branches, l->error); node->callees && proto_find(&r, LIST_FUNCTION);)
        add_callee(l, node, text_field(l, proto_bytes(&r), FUNCTION_NAME));
    if (!node->callee_count)
        loader_fail(l, FR_INVALID_MODEL, "%s '%s' has no branches", node->op_name, node->name);
}

static void mark_inputs(Loader *l, const TfGraph *graph, const TfNode *node) {
    for (ProtoReader r = proto_open(node->message, l->error); proto_find(&r, NODE_INPUT);) {
        TfNode *input = tf_find_edge(graph, proto_text(&r, &l->model->pool)).node;
        if (input)
            input->is_consumed = true;
    }
}

/* A NoOp that nothing waits for, such as one that groups the outputs, uses nothing. */
void tf_mark_consumed(Loader *l, TfGraph *graph) {
    for (int no_ops = 0; no_ops < 2 && graph->nodes; no_ops++)
        for (const TfNode *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
            if (strcmp(node->op_name, "NoOp") == 0 ? no_ops && node->is_consumed : !no_ops)
                mark_inputs(l, graph, node);
}

TfEdge tf_behind_identities(Loader *l, TfGraph *graph, TfEdge edge) {
    for (int steps = 0; steps < LIMIT_NESTING && strcmp(edge.node->op_name, "Identity") == 0; steps++) {
        tf_parse_node(l, graph, edge.node);
        if (edge.node->data_count > 0)
            edge = edge.node->inputs[0];
    }
    return edge;
}
