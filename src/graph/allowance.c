/* Bounds the sum of what is computed at load, so that a small file cannot take memory and time without end. */
#include "base/limits.h"
#include "graph/builder_state.h"
#include "tensor/boxed.h"

/* A four-bit weight that is cast, shifted, scaled and moved as float32 is made four times at eight times its size. */
enum { ALLOWANCE_PER_WEIGHT_BYTE = 64, FLOPS_PER_BYTE = 4 };

static double allowed(const Allowance *allowance) {
    return (double)LIMIT_FOLDED_SUM + ALLOWANCE_PER_WEIGHT_BYTE * allowance->weight_bytes;
}

static double cost(const Node *node) {
    double bytes = node->op->flops ? (double)dim_highest(node->op->flops(node)) / FLOPS_PER_BYTE : 0;
    bool is_free = node_is_view(node) && node->outputs[0]->layout.base != node->outputs[0];
    for (int i = 0; !is_free && i < node->output_count; i++)
        if (shape_is_constant(&node->outputs[i]->fact.shape))
            bytes += (double)type_size(value_type(node->outputs[i])) *
                     (double)shape_count(&node->outputs[i]->fact.shape).value;
    return bytes;
}

bool builder_can_afford(Builder *b, const Node *node) {
    const Allowance *allowance = &builder_outermost(b)->graph->allowance;
    return allowance->spent + cost(node) <= allowed(allowance);
}

/* Folding by choice stops at half of this, which leaves room for what is needed. */
bool builder_spend(Builder *b, double bytes) {
    Allowance *allowance = &builder_outermost(b)->graph->allowance;
    if (allowance->spent + bytes > 2 * allowed(allowance))
        return builder_fail(b, FR_LIMIT_EXCEEDED, "the constants that are needed at load take over %.0f bytes in all",
                            2 * allowed(allowance));
    allowance->spent += bytes;
    return true;
}

bool builder_spend_on(Builder *b, const Node *node) {
    return builder_spend(b, cost(node));
}

static double object_bytes(const Tensor *tensor) {
    double bytes = 0;
    for (int64_t i = 0; type_is_boxed(tensor->type) && i < tensor_count(tensor); i++) {
        const void *object = *(const void *const *)tensor_element(tensor, i);
        const Items *items = tensor->type == FR_STRING ? NULL : object;
        bytes += items ? 0 : (double)((const String *)object)->length;
        for (int k = 0; items && k < items->count; k++)
            bytes += (double)tensor_bytes(&items->at[k]) + object_bytes(&items->at[k]);
    }
    return bytes;
}

void builder_count_results(Builder *b, const Node *node, const Tensor *results) {
    for (int i = 0; !node_is_view(node) && i < node->output_count; i++)
        builder_outermost(b)->graph->allowance.spent +=
            object_bytes(&results[i]) +
            (shape_is_constant(&node->outputs[i]->fact.shape) ? 0 : (double)tensor_bytes(&results[i]));
}

static bool add_buffers(const Graph *graph, Map *seen, double *bytes) {
    for (int i = 0; i < graph->values.count; i++) {
        Buffer *buffer = graph->values.at[i]->constant ? graph->values.at[i]->constant->buffer : NULL;
        if (!buffer || map_get(seen, (void *)&buffer, sizeof(Buffer *)))
            continue;
        if (!map_put(seen, (void *)&buffer, sizeof(Buffer *), buffer))
            return false;
        *bytes += (double)buffer->size;
    }
    for (int n = 0; n < graph->nodes.count; n++)
        for (int k = 0; node_subgraph(graph->nodes.at[n], k); k++)
            if (!add_buffers(node_subgraph(graph->nodes.at[n], k), seen, bytes))
                return false;
    return true;
}

void builder_inherit_allowance(Builder *b, const Graph *old) {
    Allowance allowance = old->allowance;
    if (!allowance.is_weighed) {
        Map seen = {0};
        double held = 0;
        if (!add_buffers(old, &seen, &held))
            builder_fail_memory(b);
        map_free(&seen);
        allowance.weight_bytes = held > allowance.spent ? held - allowance.spent : 0;
        allowance.is_weighed = true;
    }
    if (!builder_failed(b))
        b->graph->allowance = allowance;
}
