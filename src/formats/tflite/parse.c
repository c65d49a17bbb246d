/* Reading subgraphs, and matching their nodes with operators. */
#include "base/arithmetic.h"
#include "base/limits.h"
#include "formats/tflite/operators.h"

#include <string.h>

enum { GRAPH_TENSORS, GRAPH_INPUTS, GRAPH_OUTPUTS, GRAPH_OPERATORS, TENSOR_NAME = 3 };
enum { CODE_OLD_BUILTIN, CODE_CUSTOM, CODE_BUILTIN = 3 };
enum { NODE_CODE, NODE_INPUTS, NODE_OUTPUTS, NODE_OPTIONS = 4, NODE_CUSTOM_OPTIONS, NODE_INTERMEDIATES = 8 };
enum { NODE_MORE_OPTIONS = 12 };

bool reader_fail(LiteReader *r, fr_status status, const char *format, ...) {
    if (reader_failed(r))
        return false;
    va_list arguments;
    va_start(arguments, format);
    error_vformat(r->file.error, status, format, arguments);
    va_end(arguments);
    return false;
}

static LiteIndices read_indices(LiteReader *r, const LiteGraph *graph, FlatTable table, int field, int lowest) {
    FlatVector list = flat_vector(table, field, 4);
    int *indices = READER_ARRAY(r, int, list.count);
    for (int i = 0; indices && i < list.count; i++) {
        indices[i] = (int)flat_integer_at(list, i);
        if (indices[i] < lowest || indices[i] >= graph->tensor_count)
            reader_fail(r, FR_INVALID_MODEL, "tensor %d is used, but does not exist", indices[i]);
    }
    return reader_failed(r) ? (LiteIndices){0} : (LiteIndices){list.count, indices};
}

LiteGraph *lite_open_graph(LiteReader *r, int64_t index) {
    if (index < 0 || index >= r->model->graph_count) {
        reader_fail(r, FR_INVALID_MODEL, "subgraph %lld is used, but does not exist", (long long)index);
        return NULL;
    }
    LiteGraph *graph = &r->model->graphs[index];
    if (graph->tensors)
        return graph;
    FlatVector tensors = flat_vector(graph->table, GRAPH_TENSORS, 4);
    if (tensors.count > LIMIT_NODES)
        reader_fail(r, FR_LIMIT_EXCEEDED, "a graph may have at most %d tensors", LIMIT_NODES);
    graph->tensors = READER_ARRAY(r, LiteTensor, tensors.count);
    for (; graph->tensors && graph->tensor_count < tensors.count; graph->tensor_count++) {
        LiteTensor *tensor = &graph->tensors[graph->tensor_count];
        tensor->table = flat_table_at(tensors, graph->tensor_count);
        tensor->port.name = flat_text(tensor->table, TENSOR_NAME, &r->model->pool);
    }
    graph->inputs = read_indices(r, graph, graph->table, GRAPH_INPUTS, 0);
    graph->outputs = read_indices(r, graph, graph->table, GRAPH_OUTPUTS, 0);
    return reader_failed(r) ? NULL : graph;
}

static void read_custom_operator(LiteReader *r, FlatTable table, FlatTable code, LiteNode *node) {
    node->op_name = flat_text(code, CODE_CUSTOM, &r->model->pool);
    node->op = lite_find_operator(node->op_name + (strncmp(node->op_name, "Flex", 4) == 0 ? 4 : 0));
    FlatVector options = flat_vector(table, NODE_CUSTOM_OPTIONS, 1);
    if (node->op && options.count)
        node->attrs = lite_custom_options(r, node->op_name, flat_bytes(table, NODE_CUSTOM_OPTIONS));
}

static void read_operator(LiteReader *r, FlatTable table, LiteNode *node) {
    FlatTable code = flat_table_at(r->codes, flat_integer(table, NODE_CODE, 4, 0));
    int64_t number = max_i64(flat_integer(code, CODE_OLD_BUILTIN, 1, 0), flat_integer(code, CODE_BUILTIN, 4, 0));
    if (!(node->builtin = lite_builtin(number))) {
        Label name = label_printf("builtin %lld", (long long)number);
        node->op_name = pool_text(&r->model->pool, name.chars, strlen(name.chars));
    } else if (number == LITE_CUSTOM) {
        read_custom_operator(r, table, code, node);
    } else {
        FlatTable options = flat_table(table, NODE_OPTIONS);
        node->op_name = node->builtin->name;
        node->op = lite_find_operator(node->builtin->lowering ? node->builtin->lowering : node->op_name);
        node->attrs = lite_builtin_options(r, options.at ? options : flat_table(table, NODE_MORE_OPTIONS),
                                           node->builtin->options);
    }
    if (!node->op_name)
        reader_fail(r, FR_OUT_OF_MEMORY, "out of host memory");
}

static void load_tensors(LiteReader *r, LiteGraph *graph, LiteIndices indices, bool are_needed) {
    for (int i = 0; i < indices.count; i++) {
        if (indices.at[i] < 0)
            continue;
        graph->tensors[indices.at[i]].is_needed |= are_needed;
        lite_load_tensor(r, graph, &graph->tensors[indices.at[i]]);
    }
}

static void read_callees(LiteReader *r, const LiteNode *node) {
    static const char *const names[] = {"graph", "other_graph"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const TfAttr *index = tf_attr(node->attrs, names[i]);
        LiteGraph *callee = index->name ? lite_open_graph(r, index->integer) : NULL;
        if (callee)
            lite_read_graph(r, callee);
    }
}

/* A node without results is there for its effect. */
static bool is_needed(const LiteGraph *graph, const LiteNode *node) {
    for (int i = 0; i < node->outputs.count; i++)
        if (graph->tensors[node->outputs.at[i]].is_needed && !graph->tensors[node->outputs.at[i]].is_fed)
            return true;
    return node->outputs.count == 0;
}

static void read_node(LiteReader *r, LiteGraph *graph, FlatTable table, LiteNode *node) {
    node->outputs = read_indices(r, graph, table, NODE_OUTPUTS, 0);
    if (!is_needed(graph, node))
        return;
    node->inputs = read_indices(r, graph, table, NODE_INPUTS, -1);
    node->intermediates = read_indices(r, graph, table, NODE_INTERMEDIATES, 0);
    read_operator(r, table, node);
    if (node->op && node->op->flags & TF_INERT && !node->outputs.count) {
        node->op_name = NULL;
        return;
    }
    if (!node->op && !reader_failed(r))
        tf_missing_add(&r->missing, node->op_name,
                       node->outputs.count ? graph->tensors[node->outputs.at[0]].port.name : "");
    load_tensors(r, graph, node->inputs, true);
    load_tensors(r, graph, node->outputs, false);
    load_tensors(r, graph, node->intermediates, false);
    read_callees(r, node);
}

void lite_read_graph(LiteReader *r, LiteGraph *graph) {
    if (graph->progress == LITE_ENTERED)
        reader_fail(r, FR_INVALID_MODEL, "a subgraph calls itself");
    if (r->depth >= LIMIT_NESTING)
        reader_fail(r, FR_LIMIT_EXCEEDED, "subgraphs are nested more than %d deep", LIMIT_NESTING);
    if (graph->progress != LITE_UNSEEN || reader_failed(r))
        return;
    graph->progress = LITE_ENTERED;
    r->depth++;
    load_tensors(r, graph, graph->inputs, false);
    load_tensors(r, graph, graph->outputs, true);
    FlatVector nodes = flat_vector(graph->table, GRAPH_OPERATORS, 4);
    graph->nodes = READER_ARRAY(r, LiteNode, nodes.count);
    graph->node_count = nodes.count;
    for (int i = nodes.count - 1; i >= 0 && graph->nodes && !reader_failed(r); i--)
        read_node(r, graph, flat_table_at(nodes, i), &graph->nodes[i]);
    r->depth--;
    graph->progress = LITE_READ;
}
