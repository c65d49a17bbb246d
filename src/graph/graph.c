#include "graph/region.h"

#include <string.h>

Graph *graph_retain(Graph *graph) {
    if (graph)
        atomic_fetch_add(&graph->references, 1);
    return graph;
}

void graph_release(Graph *graph) {
    if (!graph || atomic_fetch_sub(&graph->references, 1) != 1)
        return;
    for (int i = 0; i < graph->nodes.count; i++)
        for (int k = 0; node_subgraph(graph->nodes.at[i], k); k++)
            graph_release(node_subgraph(graph->nodes.at[i], k));
    for (int i = 0; i < graph->values.count; i++)
        if (graph->values.at[i]->constant)
            buffer_release(graph->values.at[i]->constant->buffer);
    for (int i = 0; i < graph->properties.count; i++)
        tensor_release(&graph->properties.at[i].value);
    VECTOR_FREE(&graph->nodes);
    VECTOR_FREE(&graph->values);
    VECTOR_FREE(&graph->inputs);
    VECTOR_FREE(&graph->outputs);
    VECTOR_FREE(&graph->slots);
    VECTOR_FREE(&graph->requirements);
    VECTOR_FREE(&graph->properties);
    symbols_release(graph->symbols);
    pool_free(&graph->pool);
    memory_free(graph);
}

bool value_is_dense(const Value *value) {
    Dim stride = DIM(1);
    bool dense = true;
    for (int axis = value_rank(value) - 1; axis >= 0; axis--) {
        Dim extent = value_extent(value, axis);
        dense &= dim_highest(extent) <= 1 || dim_same(value->layout.strides[axis], stride);
        stride = dim_mul(stride, extent);
    }
    return dense || dim_is(stride, 0);
}

bool value_uniform(const Value *value, double *number) {
    while (value && value->producer && value->producer->op->view)
        value = value->layout.base != value ? value->layout.base : value->producer->inputs[0];
    if (!value || !value->constant)
        return false;
    Tensor stored = *value->constant;
    if (!tensor_count(&stored) || type_is_boxed(stored.type) || stored.type == FR_Q4_0)
        return false;
    for (int axis = 0; axis < stored.rank; axis++)
        stored.shape[axis] = stored.strides[axis] ? stored.shape[axis] : 1;
    for (int64_t i = 1, count = tensor_count(&stored); i < count; i++)
        if (memcmp(tensor_element(&stored, i), stored.data, type_size(stored.type)) != 0)
            return false;
    *number = element_real(stored.type, stored.data);
    return true;
}

int node_own_input_count(const Node *node) {
    return node->input_count - (node->epilogue ? node->epilogue->input_count : 0);
}

Value *node_input(const Node *node, int index) {
    return index >= 0 && index < node_own_input_count(node) ? node->inputs[index] : NULL;
}

bool node_binds(const Node *node, Dim dim) {
    int symbol = dim_symbol(dim);
    return symbol >= node->first_symbol && symbol < node->end_symbol;
}

const Tensor *graph_property(const Graph *graph, const char *name) {
    for (int i = 0; i < graph->properties.count; i++)
        if (!strcmp(graph->properties.at[i].name, name))
            return &graph->properties.at[i].value;
    return NULL;
}
