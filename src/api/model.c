/* Loading a model, and its ports. */
#include "api/handles.h"
#include "api/locate.h"
#include "api/options.h"
#include "api/parts.h"
#include "base/os/file.h"
#include "generate/recognize/decoder.h"

#include <string.h>

typedef struct LoadSettings {
    TextList select, feed, declare;
    const char *signature;
} LoadSettings;

static const Option load_options[] = {
    OPTION(LoadSettings, select, OPTION_LIST),
    OPTION(LoadSettings, feed, OPTION_LIST),
    OPTION(LoadSettings, declare, OPTION_LIST),
    OPTION(LoadSettings, signature, OPTION_TEXT),
    {0},
};

static fr_port public_port(const Port *port) {
    fr_port result = {.name = port->name, .type = port->type, .rank = port->rank, .optional = port->optional};
    memcpy(result.shape, port->extents, sizeof result.shape);
    memcpy(result.symbols, port->symbols, sizeof result.symbols);
    return result;
}

fr_status api_model_adopt(Source *core, fr_model **model, fr_error *error) {
    fr_port *ports = NEW_ARRAY(fr_port, core->input_count + core->output_count);
    if (!ports || !(*model = NEW(fr_model))) {
        memory_free(ports);
        source_release(core);
        return fail_memory(error);
    }
    for (int i = 0; i < core->input_count; i++)
        ports[i] = public_port(&core->inputs[i]);
    for (int i = 0; i < core->output_count; i++)
        ports[core->input_count + i] = public_port(&core->outputs[i]);
    **model = (fr_model){.references = 1, .source = core, .ports = ports};
    return FR_OK;
}

static bool starts_with(const Buffer *bytes, const char *prefix) {
    return bytes && bytes->size >= strlen(prefix) && memcmp(bytes->host, prefix, strlen(prefix)) == 0;
}

/* What people hand over in place of a model. */
static const char *guess_contents(const Buffer *bytes) {
    static const struct {
        const char *prefix, *advice;
    } known[] = {
        {"version https://git-lfs", "a Git LFS pointer (fetch the model with `git lfs pull`)"},
        {"PK\3\4", "a zip archive"},
        {"\x89HDF", "an HDF5 file (export a Keras checkpoint to ONNX or TFLite first)"},
        {"\x93NUMPY", "a NumPy array"},
        {"<!DOCTYPE", "a web page (download the file itself)"},
    };
    for (int i = 0; i < COUNT_OF(known); i++)
        if (starts_with(bytes, known[i].prefix))
            return known[i].advice;
    return bytes && bytes->size == 0 ? "empty" : NULL;
}

static fr_status open_source(const LoadRequest *request, Source **source, fr_error *error) {
    const char *contents = guess_contents(request->bytes);
    for (const Format *const *format = all_formats; *format && !contents; format++)
        if ((*format)->recognises(request))
            return (*format)->open(request, source, error);
    Text names = {0};
    for (const Format *const *format = all_formats; *format; format++)
        text_printf(&names, "%s%s", names.length ? ", " : "", (*format)->name);
    return fail(error, FR_INVALID_MODEL, "%s: not a model in a format that this build reads (%s)%s%s",
                request->path ? request->path : "the bytes given", label_take(&names).chars, contents ? ": it is " : "",
                contents ? contents : "");
}

/* The model takes over the pool and the list of files. */
static fr_status remember_request(const LoadRequest *request, fr_model **model, fr_error *error) {
    ModelFiles *files = request->files;
    (*model)->pool = *files->pool;
    (*model)->files = files->read;
    *files->pool = (Pool){0};
    files->read = (NameList){0};
    buffer_retain(request->bytes);
    if (load_request_copy(request, &(*model)->pool, &(*model)->request))
        return FR_OK;
    fr_model_free(*model);
    *model = NULL;
    return fail_memory(error);
}

static fr_status load_request(LoadRequest *request, const TextList *declared, fr_model **model, fr_error *error) {
    Source *source = NULL;
    if (request->path && !file_is_folder(request->path))
        TRY(model_files_open(request->files, request->path, &request->bytes, error));
    TRY(locate_model(request, error));
    MappedFiles *mapped = &request->files->mapped;
    if (mapped_files_check(mapped, open_source(request, &source, error), error)) {
        source_release(source);
        return error->status;
    }
    source_take_files(source, mapped);
    if (decoder_migrate(&source, error) ||
        (declared->count && source_declare(source, declared->count, declared->at, error))) {
        source_release(source);
        return error->status;
    }
    TRY(api_model_adopt(source, model, error));
    return remember_request(request, model, error);
}

/* From a path, or from `bytes`, whose reference it takes over. */
static fr_status load(const char *path, Buffer *bytes, const char *const *options, fr_model **model, fr_error *error) {
    LoadSettings settings = {0};
    ModelFiles files = {.pool = &(Pool){0}};
    fr_status status = options_read(options, load_options, &settings, error);
    LoadRequest request = {.path = path,
                           .bytes = bytes,
                           .files = &files,
                           .select = settings.select.at,
                           .select_count = settings.select.count,
                           .feed = settings.feed.at,
                           .feed_count = settings.feed.count,
                           .signature = settings.signature,
                           .formats = all_formats};
    if (status == FR_OK)
        status = load_request(&request, &settings.declare, model, error);
    options_free(load_options, &settings);
    buffer_release(request.bytes);
    model_files_free(&files);
    pool_free(files.pool);
    return status;
}

fr_status fr_model_load(const char *path, const char *const *options, fr_model **model, fr_error *error) {
    ENTER_STORING(model);
    REQUIRE(path);
    return load(path, NULL, options, model, error);
}

fr_status fr_model_load_bytes(const void *bytes, size_t size, const char *const *options, fr_model **model,
                              fr_error *error) {
    ENTER_STORING(model);
    REQUIRE(bytes);
    Buffer *copy;
    TRY(buffer_allocate(size, &copy, error));
    memcpy(copy->host, bytes, size);
    return load(NULL, copy, options, model, error);
}

void fr_model_free(fr_model *model) {
    if (!model || !is_last_reference(&model->references))
        return;
    source_release(model->source);
    buffer_release(model->request.bytes);
    graph_release(model->properties);
    VECTOR_FREE(&model->files);
    pool_free(&model->pool);
    memory_free(model->ports);
    memory_free(model);
}

const char *fr_model_file(const fr_model *model, int index) {
    return model && index >= 0 && index < model->files.count ? model->files.at[index] : NULL;
}

int fr_model_input_count(const fr_model *model) {
    return model ? model->source->input_count : 0;
}

int fr_model_output_count(const fr_model *model) {
    return model ? model->source->output_count : 0;
}

const fr_port *fr_model_input(const fr_model *model, int index) {
    return index >= 0 && index < fr_model_input_count(model) ? &model->ports[index] : NULL;
}

const fr_port *fr_model_output(const fr_model *model, int index) {
    return index >= 0 && index < fr_model_output_count(model) ? &model->ports[model->source->input_count + index]
                                                              : NULL;
}
