/* Matches nodes with operators and the model's functions, and loads the tensors that they use. */
#include "formats/onnx/operators.h"

#include "base/arithmetic.h"
#include "base/limits.h"
#include "formats/custom.h"

#include <string.h>

static const OnnxOperatorSet *const operator_sets[] = {
    &onnx_attention,
    &onnx_blocks,
    &onnx_contributed_attention,
    &onnx_contributed_quantized,
    &onnx_contributed_recurrent,
    &onnx_contributed_vision,
    &onnx_control,
    &onnx_elementwise,
    &onnx_features,
    &onnx_fused,
    &onnx_indexing,
    &onnx_linear,
    &onnx_mixers,
    &onnx_nchwc,
    &onnx_norms,
    &onnx_packing,
    &onnx_predictors,
    &onnx_previews,
    &onnx_quantized,
    &onnx_quantizers,
    &onnx_random,
    &onnx_recurrent,
    &onnx_reductions,
    &onnx_resize,
    &onnx_retired,
    &onnx_shapes,
    &onnx_signal,
    &onnx_text,
    &onnx_tokenizer,
    &onnx_utilities,
    &onnx_vision,
};

const OnnxOperator *onnx_operator(const char *domain, const char *name) {
    for (int i = 0; i < COUNT_OF(operator_sets); i++) {
        const OnnxOperatorSet *set = operator_sets[i];
        for (int k = 0; strcmp(set->domain, domain) == 0 && k < set->count; k++)
            if (strcmp(set->at[k].name, name) == 0)
                return &set->at[k];
    }
    return NULL;
}

typedef struct Resolver {
    OnnxModel *model;
    fr_error *error;
    Map operators, functions, missing; /* by full_name */
    Text name, missing_list;
    int missing_count, depth;
    VECTOR(OnnxTensor *) tensors;
} Resolver;

static const char *full_name(Resolver *r, const char *domain, const char *name, const char *overload) {
    r->name.length = 0;
    text_printf(&r->name, "%s%s%s%s%s", domain, *domain ? "." : "", name, *overload ? ":" : "", overload);
    return text_view(&r->name);
}

static fr_status index_names(Resolver *r) {
    bool stored = true;
    for (int i = 0; i < COUNT_OF(operator_sets); i++) {
        const OnnxOperatorSet *set = operator_sets[i];
        for (const OnnxOperator *known = set->at; known < set->at + set->count; known++)
            stored = stored && map_put_text(&r->operators, full_name(r, set->domain, known->name, ""), known);
    }
    for (int i = 0; i < r->model->function_count; i++) {
        const OnnxFunction *f = &r->model->functions[i];
        stored = stored && map_put_text(&r->functions, full_name(r, f->domain, f->name, f->overload), f);
    }
    return stored ? FR_OK : fail_memory(r->error);
}

static int imported_version(const OnnxOpsets *opsets, const char *domain) {
    for (int i = 0; i < opsets->count; i++)
        if (strcmp(opsets->at[i].domain, domain) == 0)
            return (int)clamp_i64(opsets->at[i].version, 1, INT32_MAX);
    return 0;
}

static fr_status note_missing(Resolver *r, const OnnxNode *node, const char *name) {
    if (map_get_text(&r->missing, name))
        return FR_OK;
    text_printf(&r->missing_list, "%s%.80s", r->missing_count ? ", " : "", name);
    if (r->missing_count++ < 8)
        text_printf(&r->missing_list, " (node '%.60s')", node->name);
    return map_put_text(&r->missing, name, node) ? FR_OK : fail_memory(r->error);
}

/* A later version may give any operator another meaning. */
static int newest_version(const char *domain) {
    return !*domain ? 29 : strcmp(domain, MACHINE_LEARNING) == 0 ? 5 : 1;
}

static bool lists_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; *at; at += strspn(at, " ")) {
        size_t span = strcspn(at, " ");
        if (span == length && memcmp(at, word, length) == 0)
            return true;
        at += span;
    }
    return false;
}

/* ONNX leaves names that start with two underscores to tools, and consumed_inputs was a hint about memory. */
static bool never_matters(const char *attribute) {
    return strncmp(attribute, "__", 2) == 0 || strcmp(attribute, "consumed_inputs") == 0;
}

static fr_status check_meaning_is_known(const OnnxNode *node, fr_error *error) {
    if (node->version > newest_version(node->domain))
        return fail(error, FR_UNSUPPORTED, "the model uses opset %d of %s, and the newest that Ferrule knows is %d",
                    node->version, *node->domain ? node->domain : "ai.onnx", newest_version(node->domain));
    for (int i = 0; i < node->attribute_count; i++) {
        const char *name = node->attributes[i].name;
        if (!never_matters(name) && !lists_word(node->known->attributes, name))
            return fail(error, FR_UNSUPPORTED, "%s '%s': the attribute '%s' is unknown", node->op_type, node->name,
                        name);
    }
    return FR_OK;
}

static fr_status resolve_graph(Resolver *r, OnnxGraph *graph, const OnnxOpsets *opsets);

static fr_status resolve_attributes(Resolver *r, OnnxAttribute *attributes, int count, const OnnxOpsets *opsets) {
    for (OnnxAttribute *attribute = attributes; attribute < attributes + count; attribute++) {
        if (attribute->tensor.message.at && !VECTOR_PUSH(&r->tensors, &attribute->tensor))
            return fail_memory(r->error);
        if (attribute->graph && !attribute->graph->steps)
            TRY(onnx_schedule(attribute->graph, NULL, &r->model->pool, r->error));
        if (attribute->graph)
            TRY(resolve_graph(r, attribute->graph, opsets));
    }
    return FR_OK;
}

static fr_status resolve_function(Resolver *r, OnnxFunction *function) {
    if (function->progress == FUNCTION_ENTERED)
        return fail(r->error, FR_INVALID_MODEL, "the function '%s' calls itself", function->name);
    if (function->progress == FUNCTION_RESOLVED)
        return FR_OK;
    function->progress = FUNCTION_ENTERED;
    TRY(onnx_schedule(&function->body, NULL, &r->model->pool, r->error));
    TRY(resolve_graph(r, &function->body, &function->opsets));
    TRY(resolve_attributes(r, function->defaults, function->default_count, &function->opsets));
    function->progress = FUNCTION_RESOLVED;
    return FR_OK;
}

static fr_status resolve_node(Resolver *r, OnnxNode *node, const OnnxOpsets *opsets) {
    node->version = imported_version(opsets, node->domain);
    if (!node->version)
        node->version = (int)max_i64(imported_version(&r->model->opsets, node->domain), 1);
    const char *name = full_name(r, node->domain, node->op_type, node->overload);
    TRY(text_status(&r->name, r->error));
    node->known = map_get_text(&r->operators, name);
    node->function = node->known ? NULL : map_get_text(&r->functions, name);
    if (node->function)
        TRY(resolve_function(r, node->function));
    else if (node->known)
        TRY(check_meaning_is_known(node, r->error));
    else if (!(node->custom = custom_find(name)))
        TRY(note_missing(r, node, name));
    return resolve_attributes(r, node->attributes, node->attribute_count, opsets);
}

static fr_status note_initializers(Resolver *r, OnnxGraph *graph) {
    Map used = {0};
    bool stored = true;
    for (int i = 0; i < graph->free.count; i++)
        stored = stored && map_put_text(&used, graph->free.at[i], graph);
    for (int i = 0; i < graph->initializer_count; i++)
        if (map_get_text(&used, graph->initializers[i].name))
            stored = stored && VECTOR_PUSH(&r->tensors, &graph->initializers[i]);
    map_free(&used);
    return stored ? FR_OK : fail_memory(r->error);
}

static fr_status resolve_graph(Resolver *r, OnnxGraph *graph, const OnnxOpsets *opsets) {
    if (++r->depth > LIMIT_NESTING)
        return fail(r->error, FR_LIMIT_EXCEEDED, "subgraphs and functions are nested more than %d deep", LIMIT_NESTING);
    for (int i = 0; i < graph->step_count; i++)
        TRY(resolve_node(r, graph->steps[i], opsets));
    r->depth--;
    return note_initializers(r, graph);
}

static fr_status resolve(Resolver *r) {
    TRY(index_names(r));
    TRY(resolve_graph(r, &r->model->graph, &r->model->opsets));
    TRY(text_status(&r->missing_list, r->error));
    if (r->missing_count)
        return fail(r->error, FR_UNSUPPORTED, "%d unsupported operator%s: %.600s. You can " CUSTOM_ADVICE,
                    r->missing_count, r->missing_count > 1 ? "s" : "", text_view(&r->missing_list));
    for (int i = 0; i < r->tensors.count; i++)
        TRY(onnx_load_tensor(r->model, r->tensors.at[i], r->error));
    return onnx_find_channel_block(r->model, r->error);
}

fr_status onnx_resolve(OnnxModel *model, fr_error *error) {
    Resolver r = {.model = model, .error = error};
    fr_status status = resolve(&r);
    map_free(&r.operators);
    map_free(&r.functions);
    map_free(&r.missing);
    text_free(&r.name);
    text_free(&r.missing_list);
    VECTOR_FREE(&r.tensors);
    return status;
}
