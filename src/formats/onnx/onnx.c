/* Opening an ONNX file: its structure is read and checked, and its inputs and outputs become ports. */
#include "formats/onnx/onnx.h"

#include "formats/onnx/model.h"

#include <string.h>

/* Names, to what defines them in the outermost graph. */
typedef struct Definitions {
    Map initializers, inputs, results, fed, used;
} Definitions;

/* Every writer starts with ir_version, a small number, and goes on to a text, the model's version or the graph.
 * A TensorFlow SavedModel starts with a small number too: always 1, a version of ONNX that was never released. */
static bool recognises(const LoadRequest *request) {
    const Buffer *file = request->bytes;
    if (!file || file->size < 2 || file->host[0] != 0x08 || file->host[1] < 2 || file->host[1] >= 0x80)
        return false;
    return file->size == 2 || (file->host[2] && strchr("\x12\x1a\x22\x28\x32\x3a\x42", file->host[2]));
}

static void destroy(Source *source) {
    OnnxModel *model = (OnnxModel *)source;
    for (int i = 0; i < model->buffers.count; i++)
        buffer_release(model->buffers.at[i]);
    VECTOR_FREE(&model->buffers);
    map_free(&model->data_files);
    buffer_release(model->file);
    pool_free(&model->pool);
    memory_free(model);
}

static fr_status index_definitions(const OnnxGraph *graph, Definitions *d, fr_error *error) {
    bool stored = true;
    for (int i = 0; i < graph->initializer_count; i++)
        stored = stored && map_put_text(&d->initializers, graph->initializers[i].name, &graph->initializers[i]);
    for (int i = 0; i < graph->input_count; i++)
        stored = stored && map_put_text(&d->inputs, graph->inputs[i].port.name, &graph->inputs[i]);
    for (const OnnxNode *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (int i = 0; i < node->outputs.count; i++)
            stored = stored && map_put_text(&d->results, node->outputs.at[i], node);
    return stored ? FR_OK : fail_memory(error);
}

static bool is_defined(const Definitions *d, const char *name) {
    return *name &&
           (map_get_text(&d->results, name) || map_get_text(&d->inputs, name) || map_get_text(&d->initializers, name));
}

/* The type of a tensor that the caller names: as the graph's interface declares it, or else unknown. */
static fr_status named_type(OnnxModel *model, const Definitions *d, const char *name, const OnnxType *declared,
                            int declared_count, OnnxType *type, fr_error *error) {
    if (!is_defined(d, name))
        return fail(error, FR_INVALID_INPUT, "the model has no tensor named '%s'", name);
    *type = (OnnxType){.port = {.name = pool_text(&model->pool, name, strlen(name)), .rank = -1}};
    for (int i = 0; i < declared_count; i++)
        if (strcmp(declared[i].port.name, name) == 0)
            *type = declared[i];
    return type->port.name ? FR_OK : fail_memory(error);
}

static fr_status choose_outputs(OnnxModel *model, const LoadRequest *request, const Definitions *d, fr_error *error) {
    OnnxGraph *graph = &model->graph;
    int count = request->select_count ? request->select_count : graph->output_count;
    if (count == 0)
        return fail(error, FR_INVALID_MODEL, "the graph has no outputs");
    OnnxType *types = request->select_count ? POOL_ARRAY(&model->pool, OnnxType, count) : graph->outputs;
    Port *ports = POOL_ARRAY(&model->pool, Port, count);
    if (!types || !ports)
        return fail_memory(error);
    for (int i = 0; i < count; i++) {
        if (request->select_count)
            TRY(named_type(model, d, request->select[i], graph->outputs, graph->output_count, &types[i], error));
        ports[i] = types[i].port;
    }
    graph->outputs = types;
    graph->output_count = model->source.output_count = count;
    model->source.outputs = ports;
    return FR_OK;
}

static fr_status note_feeds(OnnxModel *model, const LoadRequest *request, Definitions *d, fr_error *error) {
    for (int i = 0; i < request->feed_count; i++) {
        OnnxType *type = POOL_NEW(&model->pool, OnnxType);
        if (!type || !map_put_text(&d->fed, request->feed[i], type))
            return fail_memory(error);
        TRY(named_type(model, d, request->feed[i], model->graph.inputs, model->graph.input_count, type, error));
    }
    return FR_OK;
}

static fr_status note_used(const OnnxGraph *graph, Definitions *d, fr_error *error) {
    for (int i = 0; i < graph->free.count; i++) {
        const char *name = graph->free.at[i];
        if (!is_defined(d, name))
            return fail(error, FR_INVALID_MODEL, "the tensor '%s' is used, but nothing defines it", name);
        if (!map_put_text(&d->used, name, name))
            return fail_memory(error);
    }
    return FR_OK;
}

static fr_status add_input(OnnxModel *model, Port *ports, const OnnxType *type, bool optional, fr_error *error) {
    if (type->unknown_element)
        return fail(error, FR_UNSUPPORTED, "input '%s': element type %lld is not supported", type->port.name,
                    (long long)type->unknown_element);
    int index = model->source.input_count++;
    model->input_types[index] = type;
    /* For an input of optional type, the caller passes the item or nothing. */
    ports[index] = type->port.type == FR_OPTIONAL ? type->item->port : type->port;
    ports[index].name = type->port.name;
    ports[index].optional = optional || type->port.type == FR_OPTIONAL;
    return FR_OK;
}

/* Required inputs come first, then fed tensors, then the inputs that an initialiser gives a default. */
static fr_status choose_inputs(OnnxModel *model, const LoadRequest *request, const Definitions *d, fr_error *error) {
    const OnnxGraph *graph = &model->graph;
    int most = graph->input_count + request->feed_count + 1;
    Port *ports = POOL_ARRAY(&model->pool, Port, most);
    model->input_types = POOL_ARRAY(&model->pool, const OnnxType *, most);
    model->source.inputs = ports;
    if (!ports || !model->input_types)
        return fail_memory(error);
    for (int optional = 0; optional < 2; optional++) {
        for (const OnnxType *type = graph->inputs; type < graph->inputs + graph->input_count; type++) {
            const char *name = type->port.name;
            bool pruned = (request->select_count || request->feed_count) && !map_get_text(&d->used, name);
            bool repeated = map_get_text(&d->inputs, name) != type || map_get_text(&d->fed, name);
            if (!pruned && !repeated && (map_get_text(&d->initializers, name) != NULL) == optional)
                TRY(add_input(model, ports, type, optional, error));
        }
        for (int i = 0; i < request->feed_count && !optional; i++)
            TRY(add_input(model, ports, map_get_text(&d->fed, request->feed[i]), false, error));
    }
    return FR_OK;
}

static fr_status read_model(OnnxModel *model, const LoadRequest *request, Definitions *d, fr_error *error) {
    if (request->path && !(model->path = pool_text(&model->pool, request->path, strlen(request->path))))
        return fail_memory(error);
    model->source.origin = model->path ? model->path : "the model";
    TRY(onnx_parse(model, error));
    TRY(index_definitions(&model->graph, d, error));
    TRY(choose_outputs(model, request, d, error));
    TRY(note_feeds(model, request, d, error));
    TRY(onnx_schedule(&model->graph, &d->fed, &model->pool, error));
    TRY(note_used(&model->graph, d, error));
    TRY(onnx_resolve(model, error));
    return choose_inputs(model, request, d, error);
}

static fr_status open_model(const LoadRequest *request, Source **source, fr_error *error) {
    error_clear(error);
    if (!request->bytes)
        return fail(error, FR_INVALID_MODEL, "an ONNX model is a file, not a folder");
    OnnxModel *model = NEW(OnnxModel);
    if (!model)
        return fail_memory(error);
    model->source =
        (Source){.references = 1, .format = "onnx", .describe = onnx_describe, .lower = onnx_lower, .destroy = destroy};
    model->file = buffer_retain(request->bytes);
    model->files = request->files;
    Definitions d = {0};
    fr_status status = read_model(model, request, &d, error);
    Map *maps[] = {&d.initializers, &d.inputs, &d.results, &d.fed, &d.used};
    for (int i = 0; i < COUNT_OF(maps); i++)
        map_free(maps[i]);
    if (status == FR_OK)
        *source = &model->source;
    else
        destroy(&model->source);
    return status;
}

const Format onnx_format = {.name = "onnx", .recognises = recognises, .open = open_model};
