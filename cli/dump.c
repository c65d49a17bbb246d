/* ferrule dump */
#include "commands.h"
#include "dot.h"
#include "inputs.h"
#include "json.h"

#include <stdlib.h>

static void print_ports(const char *role, const fr_model *model, const fr_port *(*port_at)(const fr_model *, int)) {
    const fr_port *port;
    for (int i = 0; (port = port_at(model, i)); i++) {
        char *fact = port_text(port);
        printf_plain("%-8s%s: %s%s\n", role, port->name, fact, port->optional ? " (optional)" : "");
        free(fact);
    }
}

static void print_operand(const json_t *value) {
    if (json_is_null(value))
        printf("_");
    else if (json_has_text(value, "kind", "constant"))
        printf_plain("%s", json_text(value, "fact"));
    else if (json_has_text(value, "kind", "computed") || !*json_text(value, "name"))
        printf("%%%.0f", json_figure(value, "id"));
    else
        printf_plain("%s", json_text(value, "name"));
}

static void print_node(const json_t *node) {
    JSON_EACH(output, node, "outputs")
        printf_plain("%s%%%.0f: %s", output_index ? ", " : "", json_figure(output, "id"), json_text(output, "fact"));
    char *operation = operation_text(node);
    printf(" = %s(", operation);
    free(operation);
    JSON_EACH(input, node, "inputs") {
        fputs(input_index ? ", " : "", stdout);
        print_operand(input);
    }
    const char *attributes = json_has_text(node, "op", "region") ? "" : json_text(node, "attributes");
    printf_plain(")%s%s  # %s%s\n", *attributes ? " " : "", attributes, json_text(node, "name"),
                 json_has_text(node, "placement", "host") ? " (on the host)" : "");
}

/* How often each name occurs. */
typedef struct Counts {
    json_t *ops, *fused;
} Counts;

static void count(json_t *counts, const char *name) {
    json_object_set_new(counts, name, json_integer(json_integer_value(json_object_get(counts, name)) + 1));
}

static void print_nodes(const json_t *graph, int indent, Counts counts) {
    JSON_EACH(node, graph, "nodes") {
        count(counts.ops, json_text(node, "op"));
        JSON_EACH(step, node, "fused")
            count(counts.fused, json_string_value(step));
        printf("%*s", indent, "");
        print_node(node);
        JSON_EACH(body, node, "bodies")
            print_nodes(body, indent + 4, counts);
    }
    printf("%*sreturn", indent, "");
    JSON_EACH(result, graph, "results") {
        fputs(result_index ? ", " : " ", stdout);
        print_operand(result);
    }
    putchar('\n');
}

static void print_members(const char *title, json_t *object, const char *sign) {
    const char *key, *separator = "";
    json_t *value;
    printf("%-8s", title);
    json_object_foreach(object, key, value) {
        printf_plain("%s%s%s%.0f", separator, key, sign, json_number_value(value));
        separator = ", ";
    }
    puts(json_object_size(object) ? "" : "none");
}

static void print_outline(const fr_model *model, const json_t *report) {
    bool is_prepared = json_object_get(report, "nodes");
    Counts counts = {json_object(), json_object()};
    if (is_prepared) {
        print_nodes(report, 0, counts);
        putchar('\n');
    }
    printf("format  %s\n", json_text(report, "format"));
    print_ports("input", model, fr_model_input);
    print_ports("output", model, fr_model_output);
    if (is_prepared) {
        print_members("symbols", json_object_get(report, "symbols"), "=");
        print_members("ops", counts.ops, " ");
        print_members("fused", counts.fused, " ");
        printf("work    %sFLOP\n", scaled(json_figure(report, "flops")).chars);
        printf("memory  %sB of weights, and %sB for each state\n", scaled(json_figure(report, "weight_bytes")).chars,
               scaled(json_figure(report, "arena_bytes")).chars);
        printf("device  %s, with %.0f nodes left to the host\n", json_text(report, "device"),
               json_figure(report, "host_nodes"));
    } else {
        puts("The nodes depend on the inputs' ranks or values: `ferrule profile` shows them for given inputs.");
    }
    json_decref(counts.ops);
    json_decref(counts.fused);
}

fr_status command_dump(Session *session, fr_error *error) {
    TRY(session_load(session, error));
    session_hint_shapes(session);
    char *text;
    json_t *report;
    TRY(fr_report_outline(session->model, strings_view(&session->arguments.plan_options), &text, error));
    TRY(json_take_report(text, &report, error));
    if (session->arguments.json)
        json_print(report);
    else if (session->arguments.dot)
        print_dot(report);
    else
        print_outline(session->model, report);
    json_decref(report);
    return FR_OK;
}
