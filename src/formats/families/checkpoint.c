#include "formats/families/checkpoint.h"

#include "base/limits.h"
#include "formats/families/model.h"
#include "tensor/boxed.h"

#include <string.h>

static void lower(const Source *source, Builder *b) {
    const Source *decoder = ((const Checkpoint *)source)->decoder;
    decoder->lower(decoder, b);
}

/* A vocabulary is large, so it stays out of the graph, which every pass copies. */
static void describe(const Source *source, Builder *b) {
    const Checkpoint *c = (const Checkpoint *)source;
    for (int i = 0; i < c->settings.count; i++)
        if (c->settings.at[i]->is_listed)
            builder_property(b, c->settings.at[i]->name, &c->settings.at[i]->value);
    for (int i = 0; i < c->graph->properties.count; i++)
        builder_property(b, c->graph->properties.at[i].name, &c->graph->properties.at[i].value);
}

static void destroy(Source *source) {
    Checkpoint *c = (Checkpoint *)source;
    source_release(c->decoder);
    graph_release(c->graph);
    for (int i = 0; i < c->buffers.count; i++)
        buffer_release(c->buffers.at[i]);
    VECTOR_FREE(&c->buffers);
    VECTOR_FREE(&c->weights);
    VECTOR_FREE(&c->settings);
    map_free(&c->weights_by_name);
    map_free(&c->settings_by_name);
    pool_free(&c->pool);
    memory_free(c);
}

fr_status checkpoint_check_request(const LoadRequest *request, fr_error *error) {
    bool asks = request->select_count || request->feed_count || request->signature;
    return asks
               ? fail(error, FR_INVALID_ARGUMENT, "a checkpoint has no graph to select from or feed, and no signatures")
               : FR_OK;
}

fr_status checkpoint_new(Container container, const char *path, Checkpoint **checkpoint, fr_error *error) {
    Checkpoint *c = *checkpoint = NEW(Checkpoint);
    if (!c)
        return fail_memory(error);
    path = path ? path : "the model";
    c->container = container;
    c->source = (Source){.references = 1,
                         .format = container == IN_GGUF ? "gguf" : "safetensors",
                         .origin = pool_text(&c->pool, path, strlen(path)),
                         .lower = lower,
                         .describe = describe,
                         .destroy = destroy};
    if (c->source.origin)
        return FR_OK;
    destroy(&c->source);
    return fail_memory(error);
}

static fr_status measure(Weight *weight, size_t *unclaimed, fr_error *error) {
    const BlockFormat *format = &block_formats[weight->format];
    int64_t values = weight->format ? format->values : 1, count = 1;
    for (int i = 0; i < weight->rank; i++)
        if (weight->shape[i] < 0 || weight->shape[i] > INT32_MAX ||
            __builtin_mul_overflow(count, weight->shape[i], &count) || count > LIMIT_TENSOR_BYTES)
            return fail(error, FR_LIMIT_EXCEEDED, "tensor '%s' is too large", weight->name);
    if ((weight->rank ? weight->shape[weight->rank - 1] : 1) % values)
        return fail(error, FR_INVALID_MODEL, "the rows of tensor '%s' are not whole blocks of %s", weight->name,
                    block_format_names[weight->format]);
    uint64_t size = (uint64_t)(count / values) * (weight->format ? (size_t)format->bytes : type_size(weight->type));
    if (size > weight->bytes.size)
        return fail(error, FR_INVALID_MODEL, "the file is cut short, within tensor '%s': download it again",
                    weight->name);
    if (size > *unclaimed)
        return fail(error, FR_INVALID_MODEL, "tensor '%s' overlaps another", weight->name);
    *unclaimed -= weight->bytes.size = (size_t)size;
    return FR_OK;
}

fr_status checkpoint_add_weight(Checkpoint *c, Weight weight, size_t name_length, size_t *unclaimed, fr_error *error) {
    if (c->weights.count == MOST_WEIGHTS)
        return fail(error, FR_LIMIT_EXCEEDED, "it has more than %d tensors", MOST_WEIGHTS);
    if (!(weight.name = pool_text(&c->pool, weight.name, name_length)))
        return fail_memory(error);
    if (map_get_text(&c->weights_by_name, weight.name))
        return fail(error, FR_INVALID_MODEL, "two tensors are named '%s'", weight.name);
    TRY(measure(&weight, unclaimed, error));
    if (!c->buffers.count || c->buffers.at[c->buffers.count - 1] != weight.bytes.buffer) {
        if (!VECTOR_PUSH(&c->buffers, weight.bytes.buffer))
            return fail_memory(error);
        buffer_retain(weight.bytes.buffer);
    }
    Weight *kept = pool_copy(&c->pool, &weight, sizeof weight);
    return kept && VECTOR_PUSH(&c->weights, kept) && map_put_text(&c->weights_by_name, kept->name, kept)
               ? FR_OK
               : fail_memory(error);
}

fr_status checkpoint_add_setting(Checkpoint *c, Setting setting, size_t name_length, fr_error *error) {
    if (c->settings.count == MOST_SETTINGS)
        return fail(error, FR_LIMIT_EXCEEDED, "it has more than %d settings", MOST_SETTINGS);
    setting.name = pool_text(&c->pool, setting.name, name_length);
    Setting *kept = setting.name ? pool_copy(&c->pool, &setting, sizeof setting) : NULL;
    return kept && VECTOR_PUSH(&c->settings, kept) && map_put_text(&c->settings_by_name, kept->name, kept)
               ? FR_OK
               : fail_memory(error);
}

fr_status checkpoint_add_text(Checkpoint *c, const char *name, const char *text, size_t length, bool is_listed,
                              fr_error *error) {
    const String **element = POOL_NEW(&c->pool, const String *);
    if (!element || !(*element = string_new(&c->pool, text, length)))
        return fail_memory(error);
    return checkpoint_add_setting(c, (Setting){name, tensor_over(FR_STRING, 0, NULL, (void *)element), is_listed},
                                  strlen(name), error);
}

const Tensor *checkpoint_setting(const Checkpoint *c, const char *name) {
    const Setting *setting = map_get_text(&c->settings_by_name, name);
    return setting ? &setting->value : NULL;
}

const char *setting_text(const Tensor *setting, int64_t index) {
    bool has_text = setting && setting->type == FR_STRING && index < tensor_count(setting);
    return has_text ? ((const String *const *)setting->data)[index]->chars : NULL;
}

static fr_status make_decoder(Checkpoint *c, fr_error *error) {
    Builder b;
    builder_begin(&b, NULL, error);
    build_language_model(&b, c);
    if (!(c->graph = builder_finish(&b)))
        return error->status;
    TRY(source_of_graph(c->graph, &c->decoder, error));
    c->source.inputs = c->decoder->inputs;
    c->source.input_count = c->decoder->input_count;
    c->source.outputs = c->decoder->outputs;
    c->source.output_count = c->decoder->output_count;
    c->source.symbols = c->decoder->symbols;
    return FR_OK;
}

fr_status checkpoint_finish(Checkpoint *c, fr_status status, Source **source, fr_error *error) {
    if (status == FR_OK && make_decoder(c, error) == FR_OK) {
        *source = &c->source;
        return FR_OK;
    }
    status = error_context(error, "%s", c->source.origin);
    destroy(&c->source);
    return status;
}
