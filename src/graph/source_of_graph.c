/* A finished graph as a source. Lowering copies it, so that pins and fixed symbols apply as they do to a file. */
#include "graph/builder_state.h"
#include "graph/inline.h"
#include "graph/source.h"

typedef struct GraphSource {
    Source source;
    Graph *graph;
    Pool pool;
} GraphSource;

static void copy_graph(Rewrite *r, void *unused) {
    (void)unused;
    const Graph *graph = r->old;
    const Lowering *lowering = r->b->lowering;
    for (int i = 0; i < lowering->fixed_count; i++) {
        int symbol = symbols_find(graph->symbols, lowering->fixed[i].name);
        if (symbol >= 0)
            rewrite_substitute(r, symbol, DIM(lowering->fixed[i].value));
    }
    Value **inputs = builder_allocate(r->b, (size_t)graph->inputs.count, sizeof(Value *));
    for (int i = 0; inputs && i < graph->inputs.count; i++) {
        Fact fact = rewrite_fact(r, &graph->inputs.at[i]->fact);
        inputs[i] = lowering_input(r->b, i, &fact);
    }
    if (builder_failed(r->b))
        return;
    rewrite_bind_inputs(r, inputs);
    rewrite_declare_state(r);
    rewrite_nodes(r);
    rewrite_requirements(r);
    rewrite_set_slots(r);
    for (int i = 0; i < graph->outputs.count; i++)
        builder_output(r->b, graph->outputs.at[i].name, rewrite_get(r, graph->outputs.at[i].value));
}

static void lower(const Source *source, Builder *b) {
    rewrite_for_inlining(b, ((const GraphSource *)source)->graph, copy_graph, NULL);
}

static void destroy(Source *source) {
    GraphSource *own = (GraphSource *)source;
    graph_release(own->graph);
    pool_free(&own->pool);
    memory_free(own);
}

static bool describe(GraphSource *own, const char *name, const Fact *fact, Port *port) {
    *port = (Port){.name = name ? name : "", .type = fact->type};
    return port_set_shape(port, own->graph->symbols, &fact->shape, &own->pool);
}

static bool find_files(const Graph *graph, MappedFiles *files) {
    bool room = true;
    for (int i = 0; room && i < graph->values.count; i++)
        room = !graph->values.at[i]->constant || mapped_files_add(files, graph->values.at[i]->constant->buffer);
    for (int n = 0; n < graph->nodes.count; n++)
        for (int k = 0; room && node_subgraph(graph->nodes.at[n], k); k++)
            room = find_files(node_subgraph(graph->nodes.at[n], k), files);
    return room;
}

fr_status source_of_graph(Graph *graph, Source **source, fr_error *error) {
    GraphSource *own = NEW(GraphSource);
    *source = NULL;
    if (!own)
        return fail_memory(error);
    own->graph = graph_retain(graph);
    Port *inputs = POOL_ARRAY(&own->pool, Port, graph->inputs.count);
    Port *outputs = POOL_ARRAY(&own->pool, Port, graph->outputs.count);
    bool room = inputs && outputs;
    for (int i = 0; room && i < graph->inputs.count; i++)
        room = describe(own, graph->inputs.at[i]->name, &graph->inputs.at[i]->fact, &inputs[i]);
    for (int i = 0; room && i < graph->outputs.count; i++)
        room = describe(own, graph->outputs.at[i].name, &graph->outputs.at[i].value->fact, &outputs[i]);
    own->source = (Source){.references = 1,
                           .format = "graph",
                           .origin = "<graph>",
                           .input_count = graph->inputs.count,
                           .output_count = graph->outputs.count,
                           .inputs = inputs,
                           .outputs = outputs,
                           .lower = lower,
                           .destroy = destroy,
                           .symbols = graph->symbols};
    if (!room || !find_files(graph, &own->source.files)) {
        source_release(&own->source);
        return fail_memory(error);
    }
    *source = &own->source;
    return FR_OK;
}
