/* What a plan would be, as JSON. */
#include "api/plan_request.h"
#include "api/report.h"

#include <math.h>

typedef struct Writer {
    Text *json;
    const Outline *outline;
    const char *device;
} Writer;

static void write_ports(Text *json, const char *key, int count, const Port *ports) {
    report_open(json, key, '[');
    for (const Port *port = ports; port < ports + count; port++) {
        report_open(json, NULL, '{');
        report_text(json, "name", port->name);
        report_text(json, "type", fr_type_name(port->type));
        if (port->rank < 0) {
            report_text(json, "shape", NULL);
        } else {
            report_open(json, "shape", '[');
            for (int axis = 0; axis < port->rank; axis++)
                if (port->extents[axis] < 0)
                    report_text(json, NULL, port->symbols[axis]);
                else
                    report_number(json, NULL, (double)port->extents[axis]);
            report_close(json, ']');
        }
        report_bool(json, "optional", port->optional);
        report_close(json, '}');
    }
    report_close(json, ']');
}

static void write_value(Text *json, const Value *value) {
    if (!value) {
        report_text(json, NULL, NULL);
        return;
    }
    static const char *const kinds[] = {
        [VALUE_COMPUTED] = "computed", [VALUE_INPUT] = "input", [VALUE_CONSTANT] = "constant", [VALUE_SLOT] = "slot"};
    report_open(json, NULL, '{');
    report_number(json, "id", value->id);
    report_text(json, "name", value->name);
    report_text(json, "kind", kinds[value->kind]);
    report_text(json, "fact", fact_label(&value->fact).chars);
    report_close(json, '}');
}

static void write_values(Text *json, const char *key, int count, Value *const *values) {
    report_open(json, key, '[');
    for (int i = 0; i < count; i++)
        write_value(json, values[i]);
    report_close(json, ']');
}

static void write_attributes(Text *json, const Node *node) {
    Text attributes = {0};
    attrs_print(node->op, node->attrs, &attributes);
    report_text(json, "attributes", text_view(&attributes));
    json->failed |= attributes.failed;
    text_free(&attributes);
}

/* A view runs nowhere, and the outline does not place the nodes of subgraphs. */
static const char *placement_of(const Writer *writer, const Graph *graph, const Node *node) {
    if (node->op->view || graph != writer->outline->graph)
        return NULL;
    return writer->outline->on_host[node->id] ? "host" : writer->device;
}

/* The members "nodes" and "results". Returns the operations of the nodes whose shapes are known. */
static double write_graph(const Writer *writer, const Graph *graph) {
    Text *json = writer->json;
    double total = 0;
    report_open(json, "nodes", '[');
    for (int i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph->nodes.at[i];
        double flops = node_subgraph(node, 0) ? NAN : node_flops(node, writer->outline->symbols);
        total += isnan(flops) ? 0 : flops;
        report_open(json, NULL, '{');
        report_node_identity(json, node);
        write_attributes(json, node);
        write_values(json, "inputs", node->input_count, node->inputs);
        write_values(json, "outputs", node->output_count, node->outputs);
        report_number(json, "flops", flops);
        report_text(json, "placement", placement_of(writer, graph, node));
        report_open(json, "bodies", '[');
        for (int k = 0; node_subgraph(node, k); k++) {
            report_open(json, NULL, '{');
            write_graph(writer, node_subgraph(node, k));
            report_close(json, '}');
        }
        report_close(json, ']');
        report_close(json, '}');
    }
    report_close(json, ']');
    report_open(json, "results", '[');
    for (int i = 0; i < graph->outputs.count; i++)
        write_value(json, graph->outputs.at[i].value);
    report_close(json, ']');
    return total;
}

static bool inputs_mention(const Graph *graph, int symbol) {
    for (int i = 0; i < graph->inputs.count; i++)
        for (int axis = 0; axis < value_rank(graph->inputs.at[i]); axis++)
            if (dim_mentions(value_extent(graph->inputs.at[i], axis), symbol))
                return true;
    return false;
}

static void write_prepared(const Writer *writer) {
    Text *json = writer->json;
    const Outline *outline = writer->outline;
    const Graph *graph = outline->graph;
    report_open(json, "symbols", '{');
    for (int symbol = 0; symbol < symbols_count(graph->symbols); symbol++)
        if (inputs_mention(graph, symbol))
            report_number(json, symbols_name(graph->symbols, symbol), (double)outline->symbols[symbol]);
    report_close(json, '}');
    report_number(json, "flops", write_graph(writer, graph));
    report_number(json, "weight_bytes", (double)outline->weight_bytes);
    report_number(json, "arena_bytes", (double)outline->arena_bytes);
    int host_nodes = 0;
    for (int i = 0; i < graph->nodes.count; i++)
        host_nodes += outline->on_host[i];
    report_number(json, "host_nodes", host_nodes);
}

static fr_status write_outline(Source *source, const PlanRequest *request, Text *json, fr_error *error) {
    Outline outline;
    TRY(plan_outline(source, &request->options, &outline, error));
    report_open(json, NULL, '{');
    report_text(json, "format", source->format);
    report_text(json, "device", request->device->name);
    write_ports(json, "inputs", source->input_count, source->inputs);
    write_ports(json, "outputs", source->output_count, source->outputs);
    if (outline.graph)
        write_prepared(&(Writer){json, &outline, request->device->name});
    report_close(json, '}');
    outline_free(&outline);
    return FR_OK;
}

fr_status fr_report_outline(const fr_model *model, const char *const *options, char **json, fr_error *error) {
    ENTER_STORING(json);
    REQUIRE(model);
    Text report = {0};
    PlanRequest request;
    fr_status status = plan_request_read(model, options, &request, error);
    if (status == FR_OK)
        status = write_outline(model->source, &request, &report, error);
    plan_request_free(&request);
    return api_text_finish(&report, status, json, error);
}
