/* A model's properties. Loaders give them to the graph, so the first question may lower the model. */
#include "api/handles.h"
#include "tensor/boxed.h"

#include <string.h>

fr_status api_model_lower(const fr_model *model, const PlanOptions *options, Graph **graph, fr_error *error) {
    Lowering lowering = {.source = model->source,
                         .pins = NEW_ARRAY(unsigned char, model->source->input_count + 1),
                         .fixed = options->fixed,
                         .fixed_count = options->fixed_count,
                         .keep_constants = options->portable.keep_constants};
    *graph = NULL;
    fr_status status = lowering.pins ? source_lower(&lowering, graph, error) : fail_memory(error);
    memory_free(lowering.pins);
    return status;
}

/* A graph that holds the properties and nothing else. It belongs to the model. */
static fr_status properties_of(const fr_model *model, const Graph **properties, fr_error *error) {
    if ((*properties = atomic_load(&model->properties)))
        return FR_OK;
    const Source *source = model->source;
    Graph *whole = NULL, *earlier = NULL;
    TRY(source->describe ? FR_OK : api_model_lower(model, &(PlanOptions){0}, &whole, error));
    Builder b;
    builder_begin(&b, NULL, error);
    if (source->describe)
        source->describe(source, &b);
    for (int i = 0; whole && i < whole->properties.count; i++)
        builder_property(&b, whole->properties.at[i].name, &whole->properties.at[i].value);
    graph_release(whole);
    Graph *made = builder_finish(&b);
    if (mapped_files_check(&source->files, made ? FR_OK : error->status, error)) {
        graph_release(made);
        return error->status;
    }
    if (!atomic_compare_exchange_strong(&((fr_model *)model)->properties, &earlier, made))
        graph_release(made);
    *properties = earlier ? earlier : made;
    return FR_OK;
}

fr_status fr_model_property_names(const fr_model *model, fr_tensor **names, fr_error *error) {
    ENTER_STORING(names);
    REQUIRE(model);
    const Graph *graph;
    TRY(properties_of(model, &graph, error));
    int64_t count = 0;
    const char **texts = NEW_ARRAY(const char *, graph->properties.count + 1);
    for (int i = 0; texts && i < graph->properties.count; i++)
        if (strncmp(graph->properties.at[i].name, HIDDEN_PROPERTY, strlen(HIDDEN_PROPERTY)) != 0)
            texts[count++] = graph->properties.at[i].name;
    fr_status status = texts ? fr_tensor_new_strings(1, &count, texts, NULL, names, error) : fail_memory(error);
    memory_free((void *)texts);
    return status;
}

fr_status fr_model_property(const fr_model *model, const char *name, fr_tensor **value, fr_error *error) {
    ENTER_STORING(value);
    REQUIRE(model && name);
    const Graph *graph;
    TRY(properties_of(model, &graph, error));
    for (int i = 0; i < graph->properties.count; i++) {
        if (strcmp(graph->properties.at[i].name, name) != 0)
            continue;
        Tensor copy;
        TRY(tensor_clone(&graph->properties.at[i].value, &copy, error));
        return api_tensor_adopt(&copy, NULL, value, error);
    }
    return fail(error, FR_INVALID_ARGUMENT, "the model has no property '%s'", name);
}
