/* What a SavedModel adds to a graph: signatures, and the nodes that restore its variables. */
#include "formats/tensorflow/model.h"

#include <stdlib.h>
#include <string.h>

enum { SAVED_META_GRAPH = 2, META_INFO = 1, META_GRAPH = 2, META_SAVER = 3, META_SIGNATURE = 5, INFO_TAG = 4 };
enum { SAVER_RESTORE_OP = 3, SIGNATURE_INPUTS = 1, SIGNATURE_OUTPUTS = 2, TENSOR_INFO_NAME = 1 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2, TENSOR_STRINGS = 8 };

static Bytes serving_meta_graph(Loader *l, Bytes saved_model) {
    Bytes first = {0};
    for (ProtoReader r = proto_open(saved_model, l->error); proto_find(&r, SAVED_META_GRAPH);) {
        Bytes meta_graph = proto_bytes(&r);
        first = first.at ? first : meta_graph;
        for (ProtoReader tags = proto_open(tf_field(meta_graph, META_INFO, l->error), l->error);
             proto_find(&tags, INFO_TAG);)
            if (bytes_are(proto_bytes(&tags), "serve"))
                return meta_graph;
    }
    if (!first.at)
        loader_fail(l, FR_INVALID_MODEL, "the SavedModel has no graph");
    return first;
}

static int compare_aliases(const void *x, const void *y) {
    return strcmp(((const TfAlias *)x)->name, ((const TfAlias *)y)->name);
}

/* By name, since the file has them in no set order. */
static TfAlias *read_aliases(Loader *l, Bytes signature, uint32_t field, int *count) {
    TfAlias *aliases = LOADER_ARRAY(l, TfAlias, proto_count(signature, field, l->error));
    Pool *pool = &l->model->pool;
    for (ProtoReader r = proto_open(signature, l->error); aliases && proto_find(&r, field);) {
        Bytes entry = proto_bytes(&r), info = tf_field(entry, ENTRY_VALUE, l->error);
        aliases[(*count)++] = (TfAlias){tf_text_field(entry, ENTRY_KEY, pool, l->error),
                                        tf_text_field(info, TENSOR_INFO_NAME, pool, l->error)};
    }
    if (aliases)
        qsort(aliases, (size_t)*count, sizeof *aliases, compare_aliases);
    return aliases;
}

/* Unless one is named: "serving_default", or the only one. */
static Bytes choose_signature(Loader *l, Bytes meta_graph, const LoadRequest *request) {
    const char *wanted = request->signature ? request->signature : "serving_default";
    Bytes found = {0}, last = {0};
    Text names = {0};
    int count = 0;
    for (ProtoReader r = proto_open(meta_graph, l->error); proto_find(&r, META_SIGNATURE);) {
        const char *name = tf_text_field(proto_bytes(&r), ENTRY_KEY, &l->model->pool, l->error);
        if (strncmp(name, "__", 2) == 0)
            continue;
        last = tf_field(proto_bytes(&r), ENTRY_VALUE, l->error);
        found = strcmp(name, wanted) == 0 ? last : found;
        text_printf(&names, "%s%s", count++ ? ", " : "", name);
    }
    found = !request->signature && count == 1 ? last : found;
    if (!found.at && (request->signature || !request->select_count))
        loader_fail(l, request->signature ? FR_INVALID_INPUT : FR_INVALID_MODEL,
                    "the SavedModel has no signature '%s'; %s%s", wanted,
                    count ? "choose one of: "
                          : "export it with one (model.export, or tf.saved_model.save's signatures)",
                    text_view(&names));
    text_free(&names);
    return found;
}

/* The keys of a RestoreV2's outputs, ending with NULL. */
static const char **restored_keys(Loader *l, TfGraph *graph, TfNode *restore, Map *cache) {
    const char **keys = map_get(cache, (void *)&restore, sizeof(TfNode *));
    tf_parse_node(l, graph, restore);
    if (keys || restore->data_count < 2)
        return keys;
    tf_parse_node(l, graph, restore->inputs[1].node);
    Bytes names = tf_attr(restore->inputs[1].node->attrs, "value")->tensor;
    keys = LOADER_ARRAY(l, const char *, proto_count(names, TENSOR_STRINGS, l->error));
    int count = 0;
    for (ProtoReader r = proto_open(names, l->error); keys && proto_find(&r, TENSOR_STRINGS);)
        keys[count++] = proto_text(&r, &l->model->pool);
    loader_stored(l, map_put(cache, (void *)&restore, sizeof(TfNode *), (void *)keys));
    return keys;
}

/* Follows each assignment back to a RestoreV2, and notes that output's key on the variable. */
static void note_restored(Loader *l, TfGraph *graph) {
    Map cache = {0};
    for (TfNode *node = graph->nodes; node && node < graph->nodes + graph->node_count && !loader_failed(l); node++) {
        if (strcmp(node->op_name, "AssignVariableOp") != 0 && strcmp(node->op_name, "Assign") != 0)
            continue;
        tf_parse_node(l, graph, node);
        TfEdge value = node->data_count == 2 ? tf_behind_identities(l, graph, node->inputs[1]) : (TfEdge){node, 0};
        if (strcmp(value.node->op_name, "RestoreV2") != 0)
            continue;
        const char **key = restored_keys(l, graph, value.node, &cache);
        for (int i = 0; key && *key && i < value.port; i++)
            key++;
        node->inputs[0].node->checkpoint_key = key ? *key : NULL;
    }
    map_free(&cache);
}

/* TensorFlow 1 restores in the graph itself, and TensorFlow 2 in a function that takes the variables. */
static void find_checkpoint_keys(Loader *l, Bytes saver) {
    TfGraph *graph = &l->model->graph;
    TfNode *call = tf_find_edge(graph, tf_text_field(saver, SAVER_RESTORE_OP, &l->model->pool, l->error)).node;
    if (!call || call->role != ROLE_CALL) {
        note_restored(l, graph);
        return;
    }
    tf_parse_node(l, graph, call);
    TfGraph *function = tf_parse_function(l, tf_attr(call->attrs, "f")->text);
    if (!function)
        return;
    note_restored(l, function);
    for (int i = 0; i < call->data_count && i < function->arg_count; i++)
        call->inputs[i].node->checkpoint_key = function->nodes[i].checkpoint_key;
}

TfSignature tf_parse_saved_model(Loader *l, Bytes saved_model, const LoadRequest *request) {
    Bytes meta_graph = serving_meta_graph(l, saved_model), chosen = choose_signature(l, meta_graph, request);
    tf_parse_graph(l, tf_field(meta_graph, META_GRAPH, l->error));
    find_checkpoint_keys(l, tf_field(meta_graph, META_SAVER, l->error));
    TfSignature signature = {0};
    signature.inputs = read_aliases(l, chosen, SIGNATURE_INPUTS, &signature.input_count);
    signature.outputs = read_aliases(l, chosen, SIGNATURE_OUTPUTS, &signature.output_count);
    return signature;
}
