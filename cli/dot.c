#include "dot.h"

#include <stdlib.h>

static void print_escaped(const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at == '&')
            fputs("&amp;", stdout);
        else if (*at == '"' || *at == '\\')
            printf("\\%c", *at);
        else
            putchar(*at < ' ' ? '?' : *at);
    }
}

static void print_box(char prefix, double number, const char *title, const char *detail, const char *style) {
    printf("  %c%.0f [label=\"", prefix, number);
    print_escaped(title);
    fputs(*detail ? "\\n" : "", stdout);
    print_escaped(detail);
    printf("\"%s];\n", style);
}

/* `boxes` maps a value's id to the id of the box that makes it. Weights are left out, and inputs drawn on first use. */
static void print_edge(const json_t *value, char prefix, double target, json_t *boxes) {
    if (json_is_null(value) || json_has_text(value, "kind", "constant"))
        return;
    char *id = format_text("%.0f", json_figure(value, "id"));
    if (!json_object_get(boxes, id)) {
        json_object_set(boxes, id, json_object_get(value, "id"));
        print_box('v', json_figure(value, "id"), json_text(value, "name"), "", ", shape=ellipse");
    }
    printf("  v%.0f -> %c%.0f [label=\" ", json_figure(boxes, id), prefix, target);
    print_escaped(json_text(value, "fact"));
    puts("\"];");
    free(id);
}

static void print_node(const json_t *node, json_t *boxes) {
    json_t *box = json_object_get(json_array_get(json_object_get(node, "outputs"), 0), "id");
    const char *style = json_has_text(node, "placement", "host") ? ", style=filled, fillcolor=orange"
                        : *json_text(node, "placement")          ? ""
                                                                 : ", style=dashed";
    char *operation = operation_text(node);
    print_box('v', json_number_value(box), operation, json_text(node, "name"), style);
    free(operation);
    JSON_EACH(input, node, "inputs")
        print_edge(input, 'v', json_number_value(box), boxes);
    JSON_EACH(output, node, "outputs") {
        char *id = format_text("%.0f", json_figure(output, "id"));
        json_object_set(boxes, id, box);
        free(id);
    }
}

void print_dot(const json_t *outline) {
    json_t *boxes = json_object();
    puts("digraph model {\n  node [shape=box, fontname=Helvetica];\n  edge [fontname=Helvetica, fontsize=10];");
    JSON_EACH(node, outline, "nodes")
        print_node(node, boxes);
    JSON_EACH(port, outline, "outputs")
        print_box('o', (double)port_index, json_text(port, "name"), "", ", shape=ellipse");
    JSON_EACH(result, outline, "results")
        print_edge(result, 'o', (double)result_index, boxes);
    puts("}");
    json_decref(boxes);
}
