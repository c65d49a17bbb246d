/* A model's documents, extensions and symbols. */
#include "formats/nnef/read/model.h"

#include "graph/source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GRAPH_FILE "graph.nnef"

void *reader_allocate(Reader *reader, size_t count, size_t size) {
    void *memory = builder_failed(reader->b) ? NULL : pool_zeroed(&reader->pool, count, size);
    return memory ? memory : builder_fail(reader->b, FR_OUT_OF_MEMORY, "out of host memory");
}

void reader_put(Reader *reader, Map *map, const char *key, const void *value) {
    if (!map_put_text(map, key, value))
        builder_fail(reader->b, FR_OUT_OF_MEMORY, "out of host memory");
}

const char *reader_join(Reader *reader, const char *first, const char *second) {
    size_t size = strlen(first) + strlen(second) + 1;
    char *joined = reader_allocate(reader, size, 1);
    if (joined)
        snprintf(joined, size, "%s%s", first, second);
    return joined ? joined : "";
}

Blob model_file(Model *model, const char *stem, const char *suffix) {
    Reader *reader = model->reader;
    const char *name = reader_join(reader, reader_join(reader, model->prefix, stem), suffix);
    Blob blob = {0};
    if (!builder_failed(reader->b))
        bundle_find(model->bundle, name, &blob, reader->b->error);
    return blob;
}

const char *model_find_prefix(Builder *b, Bundle *bundle) {
    NameList names = {0};
    const char *best = NULL;
    bundle_list(bundle, "", GRAPH_FILE, &names, b->error);
    for (int i = 0; i < names.count; i++) {
        const char *name = names.at[i];
        bool is_graph = strcmp(name, GRAPH_FILE) == 0 || name_ends_with(name, "/" GRAPH_FILE);
        best = is_graph && (!best || strlen(name) < strlen(best)) ? name : best;
    }
    VECTOR_FREE(&names);
    if (!BUILDER_CHECK(b, best, "it holds no " GRAPH_FILE))
        return "";
    const char *prefix = pool_text(&bundle->pool, best, strlen(best) - strlen(GRAPH_FILE));
    if (!prefix)
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    return prefix ? prefix : "";
}

const char *model_real_name(const Model *model, const char *identifier) {
    const char *name = map_get_text(&model->real_names, identifier);
    return name ? name : identifier;
}

void model_define_symbol(Model *model, const char *identifier, Dim value) {
    Dim *kept = reader_allocate(model->reader, 1, sizeof *kept);
    if (kept) {
        *kept = value;
        reader_put(model->reader, &model->symbols, identifier, kept);
    }
}

Dim model_symbol(Model *model, const char *identifier) {
    const Dim *known = map_get_text(&model->symbols, identifier);
    if (known)
        return *known;
    const char *name = model_real_name(model, identifier);
    Builder *b = model->reader->b;
    Dim symbol = is_generated_symbol(name) || model->reader->model_depth ? builder_fresh(b) : lowering_symbol(b, name);
    model_define_symbol(model, identifier, symbol);
    return symbol;
}

typedef struct BindingSearch {
    const Graph *graph;
    bool all_bound;
} BindingSearch;

static void look_for_binding(void *context, int symbol) {
    BindingSearch *search = context;
    bool bound = false;
    for (int i = 0; i < search->graph->inputs.count; i++)
        for (int axis = 0; axis < value_rank(search->graph->inputs.at[i]); axis++)
            bound |= dim_mentions(value_extent(search->graph->inputs.at[i], axis), symbol);
    search->all_bound &= bound;
}

bool model_binds(const Model *model, Dim dim) {
    const Builder *root = builder_outermost(model->reader->b);
    BindingSearch search = {root->graph, !builder_failed(root)};
    if (search.all_bound)
        dim_visit_symbols(dim, look_for_binding, &search);
    return search.all_bound;
}

void model_alias_symbol(Model *model, Dim declared, Dim actual) {
    if (dim_symbol(declared) < 0 || model_binds(model, declared))
        return;
    Dim *value;
    for (size_t at = 0; (value = map_next(&model->symbols, &at));)
        *value = dim_same(*value, declared) ? actual : *value;
}

static Lexer open_text(Model *model, const char *name, Blob blob) {
    Reader *reader = model->reader;
    /* A nested model may be called any number of times, so it earns its steps once and then pays for being parsed. */
    Label contents = label_printf("%llx", (unsigned long long)hash_bytes(blob_bytes(blob), blob.size, 0));
    bool is_new = !map_get_text(&reader->texts, contents.chars);
    reader->steps += is_new ? LIMIT_STEPS_PER_CHARACTER * (int64_t)blob.size : 0;
    reader_put(reader, &reader->texts, contents.chars, reader);
    reader_spend(reader, (int64_t)blob.size / 4);
    return lexer_open(name, blob_bytes(blob), blob.size, false, &reader->pool, reader->b->error);
}

static void read_quantization(Model *model) {
    Blob blob = model_file(model, "graph", ".quant");
    if (!blob.buffer)
        return;
    Lexer lexer = open_text(model, reader_join(model->reader, model->prefix, "graph.quant"), blob);
    const Expr *entries = parse_quantization(&lexer);
    BUILDER_CHECK(model->reader->b, entries && entries->count,
                  "graph.quant lists no tensor: if the model is not quantised, remove the file");
    for (int i = 0; entries && i < entries->count; i++)
        reader_put(model->reader, &model->quantization, entries->parts[i]->label, entries->parts[i]);
}

static void read_real_names(Model *model) {
    const Fragment *fragment = map_get_text(&model->fragments, EXTENSION_PREFIX "names");
    if (!fragment)
        return;
    Builder *b = model->reader->b;
    Item pairs = item_list(b, evaluate(&(Scope){.model = model}, fragment->body[0].value));
    for (int i = 0; i < pairs.count; i++)
        reader_put(model->reader, &model->real_names, item_text(b, item_part(b, pairs.at[i], 0)),
                   item_text(b, item_part(b, pairs.at[i], 1)));
}

static void check_registry(Builder *b, const char *name) {
    static const char *const known[] = {"tract_nnef",  "tract_core",  "tract_transformers", "tract_onnx",
                                        "tract_pulse", "tract_extra", "tract_resource"};
    for (int i = 0; i < COUNT_OF(known); i++)
        if (strcmp(known[i], name) == 0)
            return;
    builder_fail(b, FR_UNSUPPORTED, "the registry '%s' is not supported", name);
}

static void declare_symbol(Model *model, const char *text) {
    fr_error ignored = {0};
    Lexer lexer = lexer_open("", text, strlen(text), false, &model->reader->pool, &ignored);
    const char *name = lexer.token.quoted ? lexer_text(&lexer, lexer.token.kind) : text;
    if (ignored.status == FR_OUT_OF_MEMORY)
        builder_fail(model->reader->b, FR_OUT_OF_MEMORY, "out of host memory");
    model_symbol(model, name);
}

/* Any other extension is passed over: what it adds shows as an unknown operation. */
static void read_extension(Model *model, const Extension *extension) {
    Builder *b = model->reader->b;
    model->is_tract |= strncmp(extension->name, "tract_", strlen("tract_")) == 0;
    if (strcmp(extension->name, "tract_registry") == 0)
        check_registry(b, extension->argument);
    else if (strcmp(extension->name, "tract_symbol") == 0)
        declare_symbol(model, extension->argument);
    else if (strcmp(extension->name, EXTENSION_PREFIX "version") == 0 &&
             strtoll(extension->argument, NULL, 10) > EXTENSION_VERSION)
        builder_fail(b, FR_UNSUPPORTED,
                     "it was saved by a later Ferrule, in version %s of the extension; this reads %d",
                     extension->argument, EXTENSION_VERSION);
}

void model_open(Model *model, Reader *reader, Bundle *bundle, const char *prefix) {
    *model = (Model){.reader = reader, .bundle = bundle, .prefix = prefix, .caller = reader->b->parent};
    model->file = reader_join(reader, prefix, GRAPH_FILE);
    Blob blob = model_file(model, GRAPH_FILE, "");
    if (!BUILDER_CHECK(reader->b, blob.buffer, "it holds no %s", model->file))
        return;
    Lexer lexer = open_text(model, model->file, blob);
    const Document *document = &model->document;
    model->document = parse_document(&lexer);
    for (int i = 0; i < document->fragment_count; i++)
        if (document->fragments[i].count)
            reader_put(reader, &model->fragments, document->fragments[i].name, &document->fragments[i]);
    model->is_tract = map_get_text(&model->fragments, "tract_core_properties") != NULL;
    read_real_names(model);
    for (int i = 0; i < document->extension_count; i++)
        read_extension(model, &document->extensions[i]);
    read_quantization(model);
}

void model_close(Model *model) {
    Map *maps[] = {&model->fragments, &model->quantization, &model->real_names,
                   &model->symbols,   &model->safetensors,  &model->resources};
    for (int i = 0; i < COUNT_OF(maps); i++)
        map_free(maps[i]);
}
