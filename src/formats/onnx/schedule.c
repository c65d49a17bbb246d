/* Finds the nodes that a graph's outputs need, and an order for them: the file's own, wherever that is sound. */
#include "formats/onnx/model.h"

typedef enum Mark { MARK_UNUSED, MARK_NEEDED, MARK_ENTERED, MARK_PLACED } Mark;

typedef struct Visit {
    Mark mark;
    int next_read, end_read; /* its range of Scheduler.reads */
} Visit;

typedef struct Scheduler {
    OnnxGraph *graph;
    const Map *fed;
    Pool *pool;
    fr_error *error;
    Map producers, seen_free;
    Visit *visits;
    VECTOR(int) reads; /* the producers of each needed node's operands */
    VECTOR(int) stack;
    VECTOR(const char *) free;
} Scheduler;

static fr_status index_producers(Scheduler *s) {
    for (OnnxNode *node = s->graph->nodes; node < s->graph->nodes + s->graph->node_count; node++) {
        for (int i = 0; i < node->outputs.count; i++) {
            const char *name = node->outputs.at[i];
            if (!*name || (s->fed && map_get_text(s->fed, name)))
                continue;
            if (map_get_text(&s->producers, name))
                return fail(s->error, FR_INVALID_MODEL, "the tensor '%s' is made by more than one node", name);
            if (!map_put_text(&s->producers, name, node))
                return fail_memory(s->error);
        }
    }
    return FR_OK;
}

static fr_status need(Scheduler *s, const char *name) {
    const OnnxNode *producer = map_get_text(&s->producers, name);
    if (!producer) {
        bool known = !*name || map_get_text(&s->seen_free, name);
        bool noted = known || (map_put_text(&s->seen_free, name, name) && VECTOR_PUSH(&s->free, name));
        return noted ? FR_OK : fail_memory(s->error);
    }
    int index = (int)(producer - s->graph->nodes);
    if (!VECTOR_PUSH(&s->reads, index) || (s->visits[index].mark == MARK_UNUSED && !VECTOR_PUSH(&s->stack, index)))
        return fail_memory(s->error);
    s->visits[index].mark = MARK_NEEDED;
    return FR_OK;
}

static fr_status need_outer_values(Scheduler *s, OnnxGraph *subgraph) {
    TRY(onnx_schedule(subgraph, NULL, s->pool, s->error));
    Map own = {0};
    bool stored = true;
    for (int i = 0; i < subgraph->input_count; i++)
        stored = stored && map_put_text(&own, subgraph->inputs[i].port.name, subgraph);
    for (int i = 0; i < subgraph->initializer_count; i++)
        stored = stored && map_put_text(&own, subgraph->initializers[i].name, subgraph);
    fr_status status = stored ? FR_OK : fail_memory(s->error);
    for (int i = 0; i < subgraph->free.count && status == FR_OK; i++)
        if (!map_get_text(&own, subgraph->free.at[i]))
            status = need(s, subgraph->free.at[i]);
    map_free(&own);
    return status;
}

static fr_status mark_needed(Scheduler *s) {
    for (int i = 0; i < s->graph->output_count; i++)
        TRY(need(s, s->graph->outputs[i].port.name));
    while (s->stack.count) {
        int index = s->stack.at[--s->stack.count];
        const OnnxNode *node = &s->graph->nodes[index];
        s->visits[index].next_read = s->reads.count;
        for (int i = 0; i < node->inputs.count; i++)
            TRY(need(s, node->inputs.at[i]));
        for (int i = 0; i < node->attribute_count; i++)
            if (node->attributes[i].graph)
                TRY(need_outer_values(s, node->attributes[i].graph));
        s->visits[index].end_read = s->reads.count;
    }
    return FR_OK;
}

static fr_status enter(Scheduler *s, int index) {
    if (s->visits[index].mark == MARK_ENTERED)
        return fail(s->error, FR_INVALID_MODEL, "the graph has a cycle through node '%s'", s->graph->nodes[index].name);
    if (s->visits[index].mark != MARK_NEEDED)
        return FR_OK;
    s->visits[index].mark = MARK_ENTERED;
    return VECTOR_PUSH(&s->stack, index) ? FR_OK : fail_memory(s->error);
}

static fr_status place(Scheduler *s, int root) {
    TRY(enter(s, root));
    while (s->stack.count) {
        int index = s->stack.at[s->stack.count - 1];
        Visit *visit = &s->visits[index];
        if (visit->next_read < visit->end_read) {
            TRY(enter(s, s->reads.at[visit->next_read++]));
            continue;
        }
        visit->mark = MARK_PLACED;
        s->graph->steps[s->graph->step_count++] = &s->graph->nodes[index];
        s->stack.count--;
    }
    return FR_OK;
}

static fr_status schedule(Scheduler *s) {
    OnnxGraph *graph = s->graph;
    s->visits = NEW_ARRAY(Visit, graph->node_count + 1);
    graph->steps = POOL_ARRAY(s->pool, OnnxNode *, graph->node_count + 1);
    if (!s->visits || !graph->steps)
        return fail_memory(s->error);
    TRY(index_producers(s));
    TRY(mark_needed(s));
    for (int i = 0; i < graph->node_count; i++)
        TRY(place(s, i));
    if (!(graph->free.at = POOL_ARRAY(s->pool, const char *, s->free.count + 1)))
        return fail_memory(s->error);
    for (int i = 0; i < s->free.count; i++)
        graph->free.at[graph->free.count++] = s->free.at[i];
    return FR_OK;
}

fr_status onnx_schedule(OnnxGraph *graph, const Map *fed, Pool *pool, fr_error *error) {
    Scheduler s = {.graph = graph, .fed = fed, .pool = pool, .error = error};
    fr_status status = schedule(&s);
    map_free(&s.producers);
    map_free(&s.seen_free);
    memory_free(s.visits);
    VECTOR_FREE(&s.reads);
    VECTOR_FREE(&s.stack);
    VECTOR_FREE(&s.free);
    return status;
}
