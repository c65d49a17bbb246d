#include "calibrate/calibration.h"

#include "calibrate/ranges.h"
#include "ops/build.h"

typedef struct Watch {
    Calibration *c;
    VECTOR(const Node *) layers;
    Activations *seen; /* for each of them */
} Watch;

/* Each layer's activations become a further output. */
static void declare_outputs(Rewrite *r) {
    const Watch *watch = r->context;
    for (int i = 0; i < r->old->outputs.count; i++)
        builder_output(r->b, r->old->outputs.at[i].name, rewrite_get(r, r->old->outputs.at[i].value));
    for (int i = 0; i < watch->layers.count; i++)
        builder_output(r->b, label_printf("activations %d", i).chars,
                       build_cast(r->b, rewrite_get(r, watch->layers.at[i]->inputs[0]), FR_F32));
}

static void take_outputs(void *context, int64_t run, const Tensor *outputs) {
    const Watch *watch = context;
    const int count = watch->c->graph->outputs.count;
    for (int i = 0; i < count; i++)
        watch->c->expected[run * count + i] = tensor_retain(&outputs[i]);
    for (int i = 0; i < watch->layers.count; i++)
        activations_add(&watch->seen[i], &outputs[count + i]);
}

static fr_status watch_layers(Watch *watch, Graph **watched, fr_error *error) {
    Calibration *c = watch->c;
    for (int i = 0; i < c->graph->nodes.count; i++)
        if (int8_suits(c->graph->nodes.at[i], &c->options.portable) &&
            !VECTOR_PUSH(&watch->layers, c->graph->nodes.at[i]))
            return fail_memory(error);
    if (!watch->layers.count)
        return fail(error, FR_UNSUPPORTED, "the model has no float product or convolution that int8 would suit");
    c->layers = POOL_ARRAY(&c->pool, Int8Layer, c->graph->nodes.count);
    c->expected = POOL_ARRAY(&c->pool, Tensor, c->samples.runs * c->graph->outputs.count);
    if (!c->layers || !c->expected || !(watch->seen = NEW_ARRAY(Activations, watch->layers.count)))
        return fail_memory(error);
    for (int i = 0; i < watch->layers.count; i++)
        if (!(watch->seen[i].means = POOL_ARRAY(&c->pool, double, activations_channels(watch->layers.at[i]))))
            return fail_memory(error);
    TRY(graph_rewrite(watched, &(Pass){.end = declare_outputs, .skip_subgraphs = true}, watch, error));
    TRY(samples_run(&c->samples, *watched, &c->options, c->samples.runs, take_outputs, watch, error));
    for (int i = 0; i < watch->layers.count; i++)
        c->layers[watch->layers.at[i]->id] = activations_choose(&watch->seen[i], watch->layers.at[i]);
    return FR_OK;
}

fr_status calibration_choose_ranges(Calibration *c, fr_error *error) {
    Watch watch = {.c = c};
    Graph *watched = graph_retain(c->graph);
    fr_status status = watch_layers(&watch, &watched, error);
    graph_release(watched);
    memory_free(watch.seen);
    VECTOR_FREE(&watch.layers);
    return status;
}

fr_status calibration_quantize(const Calibration *c, const Int8Layer *layers, Graph **quantized, fr_error *error) {
    *quantized = graph_retain(c->graph);
    return graph_to_int8(quantized, layers, &c->options.portable, error);
}

void calibration_free(Calibration *c) {
    for (int64_t i = 0; c->expected && i < c->samples.runs * c->graph->outputs.count; i++)
        tensor_release(&c->expected[i]);
    graph_release(c->graph);
    pool_free(&c->pool);
}
