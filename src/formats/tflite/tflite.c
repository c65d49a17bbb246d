/* Opening a TFLite file: its signature is chosen, and its inputs and outputs become ports. */
#include "formats/tflite/tflite.h"

#include "formats/tflite/model.h"

#include <string.h>

enum { MODEL_VERSION, MODEL_CODES, MODEL_GRAPHS, MODEL_BUFFERS = 4, MODEL_SIGNATURES = 7, SCHEMA_VERSION = 3 };
enum { SIGNATURE_INPUTS, SIGNATURE_OUTPUTS, SIGNATURE_KEY, SIGNATURE_GRAPH = 4, ALIAS_NAME = 0, ALIAS_TENSOR };

static bool recognises(const LoadRequest *request) {
    return request->bytes && request->bytes->size >= 8 && memcmp(request->bytes->host + 4, "TFL3", 4) == 0;
}

static void destroy(Source *source) {
    LiteModel *model = (LiteModel *)source;
    for (int i = 0; i < model->buffers.count; i++)
        buffer_release(model->buffers.at[i]);
    VECTOR_FREE(&model->buffers);
    pool_free(&model->pool);
    memory_free(model);
}

static FlatTable find_signature(LiteReader *r, FlatVector signatures, const char *wanted) {
    FlatTable found = {.file = &r->file};
    Text names = {0};
    for (int i = 0; i < signatures.count; i++) {
        const char *name = flat_text(flat_table_at(signatures, i), SIGNATURE_KEY, &r->model->pool);
        found = strcmp(name, wanted) == 0 ? flat_table_at(signatures, i) : found;
        text_printf(&names, "%s%s", i ? ", " : "", name);
    }
    if (!found.at)
        reader_fail(r, FR_INVALID_INPUT, "the model has no signature '%s'; it has %s", wanted,
                    signatures.count ? text_view(&names) : "none");
    text_free(&names);
    return found;
}

/* The ports of one side of the model, and the tensors behind them. */
typedef struct Side {
    Port *ports;
    LiteIndices tensors;
} Side;

static Side new_side(LiteReader *r, int64_t most) {
    return (Side){READER_ARRAY(r, Port, most), {0, READER_ARRAY(r, int, most)}};
}

static void add_port(LiteReader *r, Side *side, LiteGraph *graph, int64_t index, const char *name) {
    if (index < 0 || index >= graph->tensor_count)
        reader_fail(r, FR_INVALID_INPUT, "the model has no tensor named '%s'", name);
    if (reader_failed(r))
        return;
    lite_load_tensor(r, graph, &graph->tensors[index]);
    Port *port = &side->ports[side->tensors.count];
    *port = graph->tensors[index].port;
    Label numbered = label_printf("tensor_%lld", (long long)index);
    name = *name ? name : numbered.chars; /* some files are stripped of names */
    if (!(port->name = pool_text(&r->model->pool, name, strlen(name))))
        reader_fail(r, FR_OUT_OF_MEMORY, "out of host memory");
    side->tensors.at[side->tensors.count++] = (int)index;
}

/* By a signature's names if there is one, and otherwise by the tensors' own. */
static Side declared_side(LiteReader *r, LiteGraph *graph, LiteIndices own, FlatTable signature, int field) {
    FlatVector aliases = flat_vector(signature, field, 4);
    Side side = new_side(r, (int64_t)own.count + aliases.count);
    for (int i = 0; i < aliases.count; i++) {
        FlatTable alias = flat_table_at(aliases, i);
        add_port(r, &side, graph, flat_integer(alias, ALIAS_TENSOR, 4, 0),
                 flat_text(alias, ALIAS_NAME, &r->model->pool));
    }
    for (int i = 0; !signature.at && i < own.count; i++)
        add_port(r, &side, graph, own.at[i], graph->tensors[own.at[i]].port.name);
    return side;
}

static int tensor_named(const LiteGraph *graph, const Side *declared, const char *name) {
    for (int i = 0; i < declared->tensors.count; i++)
        if (strcmp(declared->ports[i].name, name) == 0)
            return declared->tensors.at[i];
    for (int i = 0; i < graph->tensor_count; i++)
        if (strcmp(graph->tensors[i].port.name, name) == 0)
            return i;
    return -1;
}

static Side named_side(LiteReader *r, LiteGraph *graph, const Side *declared, const char *const *names, int count) {
    Side side = new_side(r, (int64_t)count + declared->tensors.count);
    for (int i = 0; i < count && !reader_failed(r); i++)
        add_port(r, &side, graph, tensor_named(graph, declared, names[i]), names[i]);
    return side;
}

static void connect_ports(LiteReader *r, LiteGraph *graph, FlatTable signature, const LoadRequest *request) {
    Side declared = declared_side(r, graph, graph->inputs, signature, SIGNATURE_INPUTS);
    Side outputs = declared_side(r, graph, graph->outputs, signature, SIGNATURE_OUTPUTS);
    Side inputs = named_side(r, graph, &declared, request->feed, request->feed_count);
    if (request->select_count)
        outputs = named_side(r, graph, &outputs, request->select, request->select_count);
    if (outputs.tensors.count == 0)
        reader_fail(r, FR_INVALID_MODEL, "the graph has no outputs");
    for (int i = 0; i < inputs.tensors.count; i++)
        graph->tensors[inputs.tensors.at[i]].is_fed = true;
    graph->outputs = outputs.tensors;
    lite_read_graph(r, graph);
    for (int i = 0; i < declared.tensors.count; i++) {
        const LiteTensor *tensor = &graph->tensors[declared.tensors.at[i]];
        if (!tensor->is_fed && (tensor->is_needed || (!request->select_count && !request->feed_count)))
            add_port(r, &inputs, graph, declared.tensors.at[i], declared.ports[i].name);
    }
    for (int i = 0; i < inputs.tensors.count; i++)
        if (!inputs.ports[i].type)
            reader_fail(r, FR_UNSUPPORTED, "input '%s' has an element type that is not supported",
                        inputs.ports[i].name);
    for (int i = 0; i < outputs.tensors.count; i++) /* a scalar and an unknown shape are written alike */
        outputs.ports[i].rank = outputs.ports[i].rank ? outputs.ports[i].rank : -1;
    graph->inputs = inputs.tensors;
    Source *source = &r->model->source;
    source->inputs = inputs.ports;
    source->input_count = inputs.tensors.count;
    source->outputs = outputs.ports;
    source->output_count = outputs.tensors.count;
}

static void read_model(LiteReader *r, const LoadRequest *request) {
    LiteModel *model = r->model;
    FlatTable root = flat_root(&r->file), signature = {.file = &r->file};
    int64_t version = flat_integer(root, MODEL_VERSION, 4, 0);
    if (version != SCHEMA_VERSION)
        reader_fail(r, FR_UNSUPPORTED, "version %lld of the TFLite schema is not supported", (long long)version);
    r->codes = flat_vector(root, MODEL_CODES, 4);
    r->buffers = flat_vector(root, MODEL_BUFFERS, 4);
    FlatVector graphs = flat_vector(root, MODEL_GRAPHS, 4);
    model->graphs = READER_ARRAY(r, LiteGraph, graphs.count);
    for (; model->graphs && model->graph_count < graphs.count; model->graph_count++)
        model->graphs[model->graph_count].table = flat_table_at(graphs, model->graph_count);
    if (request->signature)
        signature = find_signature(r, flat_vector(root, MODEL_SIGNATURES, 4), request->signature);
    LiteGraph *entry = lite_open_graph(r, flat_integer(signature, SIGNATURE_GRAPH, 4, 0));
    if ((model->entry = entry))
        connect_ports(r, entry, signature, request);
}

static fr_status open_model(const LoadRequest *request, Source **source, fr_error *error) {
    error_clear(error);
    LiteModel *model = NEW(LiteModel);
    if (!model)
        return fail_memory(error);
    const char *path = request->path ? request->path : "the model";
    model->source = (Source){.references = 1, .format = "tflite", .lower = lite_lower, .destroy = destroy};
    model->source.origin = pool_text(&model->pool, path, strlen(path));
    LiteReader r = {.model = model, .file = flat_open((Bytes){request->bytes->host, request->bytes->size}, error)};
    if (model->source.origin && VECTOR_PUSH(&model->buffers, buffer_retain(request->bytes)))
        read_model(&r, request);
    else
        (void)fail_memory(error);
    if (tf_missing_end(&r.missing, "Convert the model with builtin operators only, or select an earlier output",
                       error) == FR_OK)
        *source = &model->source;
    else
        destroy(&model->source);
    return error->status;
}

const Format tflite_format = {.name = "tflite", .recognises = recognises, .open = open_model};
