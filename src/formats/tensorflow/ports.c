/* Choosing a model's inputs and outputs. */
#include "formats/tensorflow/model.h"

#include <string.h>

/* Up to this version of GraphDef, a placeholder with an empty shape takes any shape. */
enum { LAST_VAGUE_PRODUCER = 21 };

static const char *own_text(Loader *l, const char *text) {
    const char *copy = pool_text(&l->model->pool, text, strlen(text));
    loader_stored(l, copy != NULL);
    return copy ? copy : "";
}

static TfEdge named_edge(Loader *l, const TfAlias *aliases, int alias_count, const char *name) {
    const char *tensor = name;
    for (int i = 0; i < alias_count; i++)
        tensor = strcmp(aliases[i].name, name) == 0 ? aliases[i].tensor : tensor;
    TfEdge edge = *tensor == '^' ? (TfEdge){0} : tf_find_edge(&l->model->graph, tensor);
    if (!edge.node)
        loader_fail(l, tensor == name ? FR_INVALID_INPUT : FR_UNSUPPORTED, "the model has no %stensor named '%s'",
                    tensor == name ? "" : "dense ", name);
    return edge;
}

static void feed(Loader *l, const TfSignature *signature, const char *name, int *count) {
    TfEdge edge = named_edge(l, signature->inputs, signature->input_count, name);
    TfNode *node = edge.node;
    if (!node || node->input_name)
        return;
    if (node->role != ROLE_INPUT && node->role != ROLE_DEFAULT_INPUT) {
        if (!(node = LOADER_ARRAY(l, TfNode, 1)))
            return;
        *node = (TfNode){.name = edge.node->name,
                         .op_name = "",
                         .role = ROLE_INPUT,
                         .next_stand_in = edge.node->stand_in,
                         .fed_port = edge.port};
        edge.node->stand_in = node;
    }
    node->input_name = own_text(l, name);
    l->model->input_nodes[(*count)++] = node;
}

static bool is_final_result(const TfNode *node) {
    const TfOperator *op = tf_find_operator(node->op_name);
    bool gives_nothing = op && op->flags & (TF_INERT | TF_ASSIGNS);
    return !node->is_consumed && !gives_nothing &&
           (node->role == ROLE_OPERATOR || node->role == ROLE_MERGE ||
            (node->role >= ROLE_CALL && node->role <= ROLE_WHILE));
}

/* A frozen graph does not list its outputs: they are what nothing else uses. */
static TfSignature find_final_results(Loader *l) {
    TfGraph *graph = &l->model->graph;
    TfSignature found = {.outputs = LOADER_ARRAY(l, TfAlias, graph->node_count)};
    tf_mark_consumed(l, graph);
    for (const TfNode *node = graph->nodes; found.outputs && node < graph->nodes + graph->node_count; node++)
        if (is_final_result(node))
            found.outputs[found.output_count++] = (TfAlias){node->name, node->name};
    return found;
}

static Port *choose_outputs(Loader *l, const LoadRequest *request, const TfSignature *signature) {
    TfGraph *graph = &l->model->graph;
    int count = request->select_count ? request->select_count : signature->output_count;

    graph->results = LOADER_ARRAY(l, TfEdge, count);
    Port *ports = LOADER_ARRAY(l, Port, count);
    for (int i = 0; ports && i < count; i++) {
        const TfAlias *own = request->select_count ? NULL : &signature->outputs[i];
        ports[i] = (Port){.name = own ? own->name : own_text(l, request->select[i]), .rank = -1};
        graph->results[i] =
            named_edge(l, own ? own : signature->outputs, own ? 1 : signature->output_count, ports[i].name);
    }
    graph->result_count = graph->root_count = count;
    return ports;
}

/* Lowered control flow leaves loose ends: nodes inside its regions, and a Merge that only shows that a branch ran. */
static bool is_loose_end(Loader *l, const TfNode *node) {
    TfGraph *graph = &l->model->graph;
    if (node->region || node->role != ROLE_MERGE)
        return node->region;
    const TfNode *fork = tf_behind_identities(l, graph, node->inputs[0]).node;
    return fork->role == ROLE_SWITCH && fork->inputs[0].node == fork->inputs[1].node;
}

static void drop_loose_ends(Loader *l, Port *ports) {
    TfGraph *graph = &l->model->graph;
    int count = 0;
    for (int i = 0; i < graph->result_count; i++) {
        if (!is_loose_end(l, graph->results[i].node)) {
            ports[count] = ports[i];
            graph->results[count++] = graph->results[i];
        }
    }
    graph->result_count = graph->root_count = count;
}

static Port input_port(Loader *l, TfNode *node) {
    tf_parse_node(l, &l->model->graph, node);
    const TfAttr *type = tf_attr(node->attrs, "dtype"), *shape = tf_attr(node->attrs, "shape");
    Port port = {.name = node->input_name ? node->input_name : node->name,
                 .type = tf_data_type(type->integer),
                 .rank = shape->name ? shape->integers.count : -1,
                 .optional = node->role == ROLE_DEFAULT_INPUT};
    if (type->name && !port.type)
        loader_fail(l, FR_UNSUPPORTED, "input '%s': element type %lld is not supported", port.name,
                    (long long)type->integer);
    if (port.rank > FR_MAX_RANK)
        loader_fail(l, FR_LIMIT_EXCEEDED, "input '%s' has more than %d axes", port.name, FR_MAX_RANK);
    if (port.rank == 0 && l->producer <= LAST_VAGUE_PRODUCER)
        port.rank = -1;
    for (int axis = 0; axis < port.rank && axis < FR_MAX_RANK; axis++)
        port.extents[axis] = shape->integers.at[axis] < 0 ? -1 : shape->integers.at[axis];
    return port;
}

/* Those that were named come first, then the other placeholders that are needed, and last those with a default. */
static void declare_inputs(Loader *l, int named, bool prune) {
    TfModel *model = l->model;
    int count = 0;
    for (int i = 0; i < named; i++)
        if (!prune || model->input_nodes[i]->progress == RESOLVED)
            model->input_nodes[count++] = model->input_nodes[i];
    for (TfRole role = ROLE_INPUT; role <= ROLE_DEFAULT_INPUT; role++)
        for (TfNode *node = model->graph.nodes; node < model->graph.nodes + model->graph.node_count; node++)
            if (node->role == role && node->progress == RESOLVED && !node->input_name)
                model->input_nodes[count++] = node;
    Port *ports = LOADER_ARRAY(l, Port, count);
    for (int i = 0; ports && i < count; i++)
        ports[i] = input_port(l, model->input_nodes[i]);
    model->source.inputs = ports;
    model->source.input_count = count;
}

void tf_connect(Loader *l, const LoadRequest *request, TfSignature signature) {
    TfModel *model = l->model;
    bool guessed = !signature.output_count && !request->select_count;
    if (guessed)
        signature = find_final_results(l);
    model->input_nodes =
        LOADER_ARRAY(l, TfNode *, model->graph.node_count + signature.input_count + request->feed_count);
    if (!model->input_nodes)
        return;
    int named = 0;
    for (int i = 0; i < signature.input_count; i++)
        feed(l, &signature, signature.inputs[i].name, &named);
    for (int i = 0; i < request->feed_count; i++)
        feed(l, &signature, request->feed[i], &named);
    Port *outputs = choose_outputs(l, request, &signature);
    tf_trace(l, &model->graph);
    if (guessed && outputs && !loader_failed(l))
        drop_loose_ends(l, outputs);
    model->source.outputs = outputs;
    if (!(model->source.output_count = model->graph.result_count))
        loader_fail(l, FR_INVALID_MODEL, "the graph has no outputs: select the tensors that you want");
    tf_resolve(l, &model->graph, false);
    if (!loader_failed(l))
        declare_inputs(l, named, request->select_count || request->feed_count);
}
