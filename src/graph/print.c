/* Facts, nodes and graphs as text. */
#include "graph/op.h"

enum { MAX_PRINTED_ELEMENTS = 8 };

Label fact_label(const Fact *fact) {
    if (fact->item)
        return label_printf("%s<%s>", type_name(fact->type), fact_label(fact->item).chars);
    return label_printf("%s%s", type_name(fact->type), shape_label(&fact->shape).chars);
}

Label node_label(const Node *node) {
    return label_printf("node '%.150s' (%s)", node->name, node->op->name);
}

static void print_operand(const Value *value, Text *text) {
    if (!value) {
        text_add(text, "_");
    } else if (!value->constant) {
        text_printf(text, "%%%d", value->id);
    } else {
        text_printf(text, "const %s", tensor_label(value->constant).chars);
        if (tensor_count(value->constant) > MAX_PRINTED_ELEMENTS)
            return;
        text_add(text, " ");
        tensor_print_values(value->constant, text);
    }
}

static void print_declaration(const Value *value, Text *text) {
    text_printf(text, "%%%d: %s", value->id, fact_label(&value->fact).chars);
}

static void print_node(const Node *node, Text *text) {
    for (int i = 0; i < node->output_count; i++) {
        text_add(text, i ? ", " : "");
        print_declaration(node->outputs[i], text);
    }
    text_printf(text, " = %s%s(", node->op->name, node->epilogue ? "+epilogue" : "");
    for (int i = 0; i < node->input_count; i++) {
        text_add(text, i ? ", " : "");
        print_operand(node->inputs[i], text);
    }
    text_add(text, node->op->fields && node->op->fields->name ? ") " : ")");
    attrs_print(node->op, node->attrs, text);
    text_add(text, " # ");
    text_add_json(text, node->name);
    text_add(text, "\n");
}

static void print_port(const char *role, const char *name, int indent, Text *text) {
    text_printf(text, "%*s%s ", indent, "", role);
    text_add_json(text, name ? name : "");
    text_add(text, " ");
}

static void print_graph(const Graph *graph, int indent, Text *text) {
    for (int i = 0; i < graph->inputs.count; i++) {
        print_port("input", graph->inputs.at[i]->name, indent, text);
        print_declaration(graph->inputs.at[i], text);
        text_add(text, "\n");
    }
    for (int i = 0; i < graph->slots.count; i++) {
        print_port("slot", graph->slots.at[i].name, indent, text);
        print_declaration(graph->slots.at[i].current, text);
        text_add(text, ", next ");
        print_operand(graph->slots.at[i].next, text);
        text_add(text, "\n");
    }
    for (int i = 0; i < graph->nodes.count; i++) {
        text_printf(text, "%*s", indent, "");
        print_node(graph->nodes.at[i], text);
        for (int k = 0; node_subgraph(graph->nodes.at[i], k); k++)
            print_graph(node_subgraph(graph->nodes.at[i], k), indent + 4, text);
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        print_port("output", graph->outputs.at[i].name, indent, text);
        print_operand(graph->outputs.at[i].value, text);
        text_add(text, "\n");
    }
}

void graph_print(const Graph *graph, Text *text) {
    print_graph(graph, 0, text);
}
