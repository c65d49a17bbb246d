/* Telling TensorFlow's files apart, and opening those that hold a whole model. */
#include "formats/tensorflow/tensorflow.h"

#include "base/os/file.h"
#include "formats/tensorflow/model.h"

#include <ctype.h>
#include <string.h>

typedef enum Contents { OTHER, GRAPH, SAVED_MODEL, CHECKPOINT, TEXT_GRAPH } Contents;

static bool starts_with(const Buffer *file, const char *prefix) {
    return file->size >= strlen(prefix) && memcmp(file->host, prefix, strlen(prefix)) == 0;
}

/* A GraphDef starts with a node: a name, then an operator. A checkpoint's MetaGraphDef starts alike, but has a message
 * where the operator would be. The node's own length is passed over, since the file may be cut short. */
static Contents contents_of_message(const Buffer *file) {
    size_t at = 1;
    while (at < file->size && file->host[at++] >= 0x80)
        continue;
    fr_error error = {0};
    ProtoReader r = proto_open((Bytes){file->host + at, file->size - at}, &error);
    if (!proto_next(&r) || r.wire != WIRE_BYTES || (r.number == 1 && !proto_next(&r)) || r.number != 2 || !r.bytes.size)
        return OTHER;
    if (isalpha(*r.bytes.at) || *r.bytes.at == '_')
        return GRAPH;
    return *r.bytes.at == '\n' ? CHECKPOINT : OTHER;
}

static Contents contents_of(const LoadRequest *request) {
    const Buffer *file = request->bytes;
    if (!file && model_files_have(request->files, request->path, "saved_model.pb"))
        return SAVED_MODEL;
    if (!file && model_files_have(request->files, request->path, "saved_model.pbtxt"))
        return TEXT_GRAPH;
    if (!file)
        return model_files_have(request->files, request->path, "checkpoint") ||
                       model_files_have(request->files, request->path, "variables.index")
                   ? CHECKPOINT
                   : OTHER;
    if (tf_is_checkpoint_index(file) || starts_with(file, "model_checkpoint_path:"))
        return CHECKPOINT;
    if (starts_with(file, "node {") || starts_with(file, "saved_model_schema_version:"))
        return TEXT_GRAPH;
    if (starts_with(file, "\x08\x01\x12"))
        return SAVED_MODEL;
    return starts_with(file, "\n") ? contents_of_message(file) : OTHER;
}

static bool recognises(const LoadRequest *request) {
    return contents_of(request) != OTHER;
}

static void free_graph(TfGraph *graph) {
    map_free(&graph->by_name);
    VECTOR_FREE(&graph->order);
}

static void destroy(Source *source) {
    TfModel *model = (TfModel *)source;
    TfGraph *function;
    for (size_t at = 0; (function = map_next(&model->functions, &at));)
        free_graph(function);
    free_graph(&model->graph);
    map_free(&model->functions);
    for (int i = 0; i < model->buffers.count; i++)
        buffer_release(model->buffers.at[i]);
    VECTOR_FREE(&model->buffers);
    pool_free(&model->pool);
    memory_free(model);
}

static void map_model_file(Loader *l, const LoadRequest *request) {
    Text path = {0};
    l->file = buffer_retain(request->bytes);
    if (!l->file) {
        text_printf(&path, "%s/saved_model.pb", request->path);
        if (text_status(&path, l->error) == FR_OK)
            (void)model_files_open(request->files, path.chars, &l->file, l->error);
    }
    text_free(&path);
    if (l->file)
        loader_keep(l, l->file);
}

static void note_paths(Loader *l, const LoadRequest *request) {
    const char *path = request->path ? request->path : "the model";
    l->model->source.origin = pool_text(&l->model->pool, path, strlen(path));
    const char *beside = path_folder(&l->model->pool, path);
    loader_stored(l, l->model->source.origin && beside);
    l->checkpoint.files = request->files;
    if (request->path)
        l->checkpoint.folder = request->bytes ? beside : path;
}

static void read_model(Loader *l, const LoadRequest *request) {
    Contents contents = contents_of(request);
    if (contents == CHECKPOINT)
        loader_fail(l, FR_UNSUPPORTED,
                    "this is a TensorFlow training checkpoint, not a whole model: restore it in TensorFlow, export a "
                    "SavedModel (model.export or tf.saved_model.save) or a frozen graph, and load that");
    if (contents == TEXT_GRAPH)
        loader_fail(l, FR_UNSUPPORTED, "this TensorFlow graph is in text form: save it as binary (as_text=False)");
    if (contents == GRAPH && request->signature)
        loader_fail(l, FR_INVALID_INPUT, "a frozen graph has no signatures: select its outputs by name");
    note_paths(l, request);
    if (!loader_failed(l))
        map_model_file(l, request);
    if (loader_failed(l))
        return;
    Bytes message = {l->file->host, l->file->size};
    TfSignature signature = {0};
    if (contents == SAVED_MODEL)
        signature = tf_parse_saved_model(l, message, request);
    else
        tf_parse_graph(l, message);
    tf_connect(l, request, signature);
}

static fr_status open_model(const LoadRequest *request, Source **source, fr_error *error) {
    error_clear(error);
    Loader l = {.model = NEW(TfModel), .error = error};
    if (!l.model)
        return fail_memory(error);
    l.model->source = (Source){.references = 1, .format = "tensorflow", .lower = tf_lower, .destroy = destroy};
    read_model(&l, request);
    Map *maps[] = {&l.regions, &l.groups, &l.checkpoint.entries, &l.checkpoint.shards};
    for (int i = 0; i < COUNT_OF(maps); i++)
        map_free(maps[i]);
    if (tf_missing_end(&l.missing, "Select an earlier output or feed a later input to leave them out", error) == FR_OK)
        *source = &l.model->source;
    else
        destroy(&l.model->source);
    return error->status;
}

const Format tensorflow_format = {.name = "tensorflow", .recognises = recognises, .open = open_model};
