/* Opening an NNEF model. No operation of NNEF waits for an input's value, so it becomes a graph at once. */
#include "base/os/file.h"
#include "formats/format.h"
#include "formats/nnef/deferred.h"
#include "formats/nnef/files/tar.h"
#include "formats/nnef/read/model.h"

#include <string.h>

/* A path to graph.nnef stands for its folder. */
static bool is_document(Blob file) {
    Pool pool = {0};
    fr_error error = {0};
    Lexer lexer = lexer_open("", blob_bytes(file), file.size, false, &pool, &error);
    return lexer_take(&lexer, "version") && lexer.token.kind == TOKEN_REAL;
}

static bool recognises(const LoadRequest *request) {
    if (request->bytes)
        return tar_recognises(blob_of(request->bytes)) || is_document(blob_of(request->bytes));
    return folder_has(request->path, "graph.nnef");
}

static fr_status open_bundle(const LoadRequest *request, int64_t *budget, Bundle *bundle, fr_error *error) {
    bundle->opening = request->files;
    bundle->folder = request->bytes ? NULL : request->path;
    if (!request->bytes)
        return FR_OK;
    Blob file = blob_of(request->bytes);
    *budget += LIMIT_UNPACKED_RATIO * (int64_t)file.size;
    if (tar_recognises(file))
        return tar_read(file, budget, bundle, error);
    const char *slash = request->path ? strrchr(request->path, '/') : NULL;
    bundle->folder = request->path ? "." : NULL;
    if (slash && !(bundle->folder = pool_text(&bundle->pool, request->path, (size_t)(slash - request->path))))
        return fail_memory(error);
    return bundle_add(bundle, "graph.nnef", file, error);
}

typedef struct Opening {
    const LoadRequest *request;
    Bundle bundle;
    int64_t unpacked;
    Source *deferred; /* if the model is one that Ferrule saved in its first format */
} Opening;

static Graph *read_graph(Opening *opening, const GraphRequest *request, fr_error *error) {
    Builder b;
    builder_begin(&b, request->fed ? request->fed->symbols : NULL, error);
    Reader reader = {.b = &b, .steps = LIMIT_STEPS, .unpacked = opening->unpacked, .statement = ""};
    reader_load_library(&reader);
    Model model;
    model_open(&model, &reader, &opening->bundle,
               opening->bundle.folder ? "" : model_find_prefix(&b, &opening->bundle));
    if (deferred_describes(&model))
        deferred_open(&model, opening->request, &opening->deferred);
    else
        model_build(&model, request);
    model_close(&model);
    Graph *graph = builder_finish(&b);
    map_free(&reader.operations);
    map_free(&reader.state_names);
    map_free(&reader.texts);
    pool_free(&reader.pool);
    return graph;
}

/* The facts of fed tensors come from a first reading that has them as its outputs. */
static fr_status read_source(Opening *opening, Source **source, fr_error *error) {
    const LoadRequest *load = opening->request;
    Graph *fed = NULL, *graph = NULL;
    if (load->feed_count)
        fed = read_graph(opening, &(GraphRequest){.select = load->feed, .select_count = load->feed_count}, error);
    if (!error->status && !opening->deferred)
        graph = read_graph(opening,
                           &(GraphRequest){load->select, load->feed, load->select_count, load->feed_count, fed}, error);
    *source = opening->deferred;
    if (graph && !*source && source_of_graph(graph, source, error) == FR_OK)
        (*source)->format = (*source)->origin = "nnef";
    graph_release(fed);
    graph_release(graph);
    return error->status;
}

static fr_status open_model(const LoadRequest *request, Source **source, fr_error *error) {
    Opening opening = {.request = request, .unpacked = LIMIT_UNPACKED_BYTES};
    error_clear(error);
    fr_status status = open_bundle(request, &opening.unpacked, &opening.bundle, error);
    if (status == FR_OK)
        status = read_source(&opening, source, error);
    bundle_free(&opening.bundle);
    return status == FR_OK ? FR_OK : error_context(error, "%s", request->path ? request->path : "the model");
}

const Format nnef_format = {.name = "nnef", .recognises = recognises, .open = open_model};
