/* Opening an NNEF model. No operation of NNEF waits for an input's value, so it becomes a graph at once. */
#include "base/os/file.h"
#include "formats/format.h"
#include "formats/nnef/deferred.h"
#include "formats/nnef/read/model.h"

#include <string.h>

/* A path to graph.nnef stands for its folder. */
static bool is_document(Blob file) {
    Pool pool = {0};
    fr_error error = {0};
    Lexer lexer = lexer_open("", blob_bytes(file), file.size, false, &pool, &error);
    return lexer_take(&lexer, "version") && lexer.token.kind == TOKEN_REAL;
}

static bool is_whole_archive(const LoadRequest *request) {
    return !request->bytes && request->path == request->files->archive_path;
}

/* In an archive, the model may lie in any folder. */
static bool recognises(const LoadRequest *request) {
    if (request->bytes)
        return is_document(blob_of(request->bytes));
    const NameList *entries = &request->files->archive.names;
    for (int i = 0; is_whole_archive(request) && i < entries->count; i++)
        if (name_ends_with(entries->at[i], "/graph.nnef"))
            return true;
    return model_files_have(request->files, request->path, "graph.nnef");
}

typedef struct Opening {
    const LoadRequest *request;
    Bundle *bundle, folder; /* the archive's, or else the folder */
    int64_t unpacked;
    Source *deferred; /* if the model is one that Ferrule saved in its first format */
} Opening;

static fr_status open_bundle(Opening *opening, fr_error *error) {
    const LoadRequest *request = opening->request;
    ModelFiles *files = request->files;
    Bundle *bundle = opening->bundle = is_whole_archive(request) ? &files->archive : &opening->folder;
    opening->unpacked = files->has_budget ? files->budget : unpacking_budget(0);
    const char *path = files->archive_path ? NULL : request->path;
    bundle->folder = path;
    bundle->opening = &files->mapped;
    if (!request->bytes)
        return FR_OK;
    bundle->folder = path ? path_folder(&bundle->pool, path) : NULL;
    if (path && !bundle->folder)
        return fail_memory(error);
    return bundle_add(bundle, "graph.nnef", blob_of(request->bytes), error);
}

/* A document that was named itself comes first in the bundle, and is noted already. */
static fr_status note_files(const Opening *opening, fr_error *error) {
    const Bundle *bundle = opening->bundle;
    for (int i = opening->request->bytes ? 1 : 0; bundle->folder && i < bundle->names.count; i++)
        TRY(model_files_note(opening->request->files, bundle->folder, bundle->names.at[i], error));
    return FR_OK;
}

static Graph *read_graph(Opening *opening, const GraphRequest *request, fr_error *error) {
    Builder b;
    builder_begin(&b, request->fed ? request->fed->symbols : NULL, error);
    Reader reader = {.b = &b, .steps = LIMIT_STEPS, .unpacked = opening->unpacked, .statement = ""};
    reader.widened = request->widens ? request->pulsed : NULL;
    reader_load_library(&reader);
    Model model;
    model_open(&model, &reader, opening->bundle, opening->bundle->folder ? "" : model_find_prefix(&b, opening->bundle));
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

/* Takes over the first reading, and gives one that knows its outputs' lengths. */
static Graph *with_lengths(Opening *opening, Graph *pulsed, fr_error *error) {
    fr_error widening = {0};
    Graph *whole = read_graph(opening, &(GraphRequest){.pulsed = pulsed, .widens = true}, &widening), *graph = NULL;
    if (widening.status == FR_OUT_OF_MEMORY)
        *error = widening;
    else
        graph = read_graph(opening, &(GraphRequest){.pulsed = pulsed, .whole = whole}, error);
    graph_release(whole);
    graph_release(pulsed);
    return graph;
}

/* The facts of fed tensors come from a first reading that has them as its outputs. */
static fr_status read_source(Opening *opening, Source **source, fr_error *error) {
    const LoadRequest *load = opening->request;
    Graph *fed = NULL, *graph = NULL;
    if (load->feed_count)
        fed = read_graph(opening, &(GraphRequest){.select = load->feed, .select_count = load->feed_count}, error);
    const GraphRequest request = {.select = load->select,
                                  .feed = load->feed,
                                  .select_count = load->select_count,
                                  .feed_count = load->feed_count,
                                  .fed = fed};
    if (!error->status && !opening->deferred)
        graph = read_graph(opening, &request, error);
    if (graph && !opening->deferred && !load->select_count && !load->feed_count && pulsed_lacks_lengths(graph))
        graph = with_lengths(opening, graph, error);
    *source = opening->deferred;
    if (graph && !*source && source_of_graph(graph, source, error) == FR_OK)
        (*source)->format = (*source)->origin = "nnef";
    graph_release(fed);
    graph_release(graph);
    return error->status;
}

static fr_status open_model(const LoadRequest *request, Source **source, fr_error *error) {
    Opening opening = {.request = request};
    error_clear(error);
    fr_status status = open_bundle(&opening, error);
    if (status == FR_OK)
        status = read_source(&opening, source, error);
    if (status == FR_OK && (status = note_files(&opening, error)) != FR_OK) {
        source_release(*source);
        *source = NULL;
    }
    bundle_free(&opening.folder);
    return status == FR_OK ? FR_OK : error_context(error, "%s", request->path ? request->path : "the model");
}

const Format nnef_format = {.name = "nnef", .recognises = recognises, .open = open_model};
