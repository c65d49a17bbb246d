#include "formats/nnef/deferred.h"

#include <string.h>

typedef struct DeferredSource {
    Source source;
    Source *inner;
    Deferred deferred;
    Pool pool;
} DeferredSource;

/* The symbols that were set when it was saved come last, where they hold. */
static void lower(const Source *source, Builder *b) {
    const DeferredSource *own = (const DeferredSource *)source;
    Lowering *lowering = b->lowering;
    const SymbolValue *given = lowering->fixed;
    int count = lowering->fixed_count, total = count + own->deferred.fixed_count;
    SymbolValue *all = builder_allocate(b, (size_t)total + 1, sizeof *all);
    if (!all)
        return;
    for (int i = 0; i < total; i++)
        all[i] = i < count ? given[i] : own->deferred.fixed[i - count];
    lowering->fixed = all;
    lowering->fixed_count = total;
    own->inner->lower(own->inner, b);
    lowering->fixed = given;
    lowering->fixed_count = count;
}

static void destroy(Source *source) {
    DeferredSource *own = (DeferredSource *)source;
    source_release(own->inner);
    buffer_release(own->deferred.request.bytes);
    pool_free(&own->pool);
    memory_free(own);
}

const Deferred *deferred_of(const Source *source) {
    return source->lower == lower ? &((const DeferredSource *)source)->deferred : NULL;
}

bool deferred_describes(const Model *model) {
    const Fragment *graph = &model->document.graph;
    const Expr *value = graph->count == 1 ? graph->body[0].value : NULL;
    return value && value->kind == EXPR_CALL && strcmp(value->text, DEFERRED_OPERATION) == 0;
}

fr_status deferred_open_bytes(const LoadRequest *request, Source **source, fr_error *error) {
    for (const Format *const *format = request->formats; format && *format; format++)
        if (strcmp((*format)->name, "nnef") != 0 && (*format)->recognises(request))
            return (*format)->open(request, source, error);
    return fail(error, FR_UNSUPPORTED,
                "the model's operations depend on its inputs' values or ranks, so it was saved in its first format, "
                "which this build does not read");
}

static Item member(Model *model, const char *label) {
    const Expr *expr = expr_member(model->document.graph.body[0].value, label);
    return expr ? evaluate(&(Scope){.model = model}, expr) : (Item){.kind = ITEM_ARRAY};
}

static const char *const *texts_of(Model *model, const char *label, int *count) {
    Builder *b = model->reader->b;
    Item list = item_list(b, member(model, label));
    const char **texts = (const char **)reader_allocate(model->reader, (size_t)list.count + 1, sizeof(char *));
    for (*count = 0; texts && *count < list.count; ++*count)
        texts[*count] = item_text(b, list.at[*count]);
    return texts;
}

static void read_fixed(Model *model, DeferredSource *own) {
    Builder *b = model->reader->b;
    Item pairs = item_list(b, member(model, "set"));
    SymbolValue *fixed = POOL_ARRAY(&own->pool, SymbolValue, pairs.count);
    bool room = fixed;
    for (int i = 0; room && i < pairs.count; i++) {
        const char *name = item_text(b, item_part(b, pairs.at[i], 0));
        fixed[i].value = item_integer(b, item_part(b, pairs.at[i], 1));
        BUILDER_CHECK(b, fixed[i].value >= 0, "the symbol '%s' must not be negative", name);
        room = (fixed[i].name = pool_text(&own->pool, name, strlen(name)));
    }
    if (!room)
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    own->deferred.fixed = fixed;
    own->deferred.fixed_count = pairs.count;
}

/* The options of this load replace those that were saved. */
static void read_request(Model *model, const LoadRequest *outer, DeferredSource *own) {
    Builder *b = model->reader->b;
    LoadRequest request = *outer;
    request.path = NULL;
    request.bytes = NULL;
    if (!outer->select_count)
        request.select = texts_of(model, "select", &request.select_count);
    if (!outer->feed_count)
        request.feed = texts_of(model, "feed", &request.feed_count);
    Item signature = member(model, "signature");
    if (!outer->signature && signature.kind == ITEM_STRING)
        request.signature = signature.text;
    const char *name = item_text(b, member(model, "file"));
    Blob file = model_file(model, name, "");
    if (!BUILDER_CHECK(b, file.buffer, "the model has no file '%s'", name) ||
        blob_buffer(file, &request.bytes, b->error))
        return;
    if (!load_request_copy(&request, &own->pool, &own->deferred.request))
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
}

void deferred_open(Model *model, const LoadRequest *outer, Source **source) {
    Builder *b = model->reader->b;
    DeferredSource *own = NEW(DeferredSource);
    if (!own) {
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
        return;
    }
    read_fixed(model, own);
    read_request(model, outer, own);
    if (builder_failed(b) || deferred_open_bytes(&own->deferred.request, &own->inner, b->error) != FR_OK) {
        destroy(&own->source);
        return;
    }
    const Source *inner = own->inner;
    own->source = (Source){.references = 1,
                           .format = inner->format,
                           .origin = inner->origin,
                           .input_count = inner->input_count,
                           .output_count = inner->output_count,
                           .inputs = inner->inputs,
                           .outputs = inner->outputs,
                           .lower = lower,
                           .destroy = destroy,
                           .symbols = inner->symbols};
    *source = &own->source;
}
