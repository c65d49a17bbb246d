/* ferrule compare */
#include "commands.h"
#include "json.h"

#include <math.h>
#include <stdlib.h>

/* The report has null for an infinite error. */
static double error_of(const json_t *node) {
    return isnan(json_figure(node, "error")) ? INFINITY : json_figure(node, "error");
}

static void print_nodes(const json_t *report) {
    printf("%9s %9s  %s\n", "error", "largest", "node: operation -> tensor");
    JSON_EACH(node, report, "nodes") {
        if (!*json_text(node, "tensor"))
            continue;
        char *operation = operation_text(node);
        printf_plain("%9.2g %9.3g  %s: %s -> %s\n", error_of(node), json_figure(node, "reference_largest"),
                     json_text(node, "name"), operation, json_text(node, "tensor"));
        free(operation);
    }
    putchar('\n');
}

/* Quoted, to be pasted into a shell. */
static void print_cure(const json_t *report) {
    if (!json_array_size(json_object_get(report, "keep_f32")))
        return;
    fputs("to compute there in float32, add:", stdout);
    JSON_EACH(name, report, "keep_f32") {
        fputs(" --keep-f32 '", stdout);
        for (const char *at = json_string_value(name); *at; at++)
            printf_plain(*at == '\'' ? "'\\%c'" : "%c", *at);
        putchar('\'');
    }
    putchar('\n');
}

static void print_comparison(const json_t *report) {
    const json_t *departure = json_object_get(report, "first_departure");
    const json_t *overflow = json_object_get(report, "first_overflow");
    print_nodes(report);
    if (json_is_null(departure))
        printf("%s agrees with the reference, within %g\n", json_text(report, "device"),
               json_figure(report, "tolerance"));
    else
        printf_plain("first departure: node '%s', with an error of %.2g where %g is allowed\n",
                     json_text(departure, "name"), error_of(departure), json_figure(report, "tolerance"));
    if (json_is_null(overflow))
        return;
    printf_plain("first NaN or overflow: node '%s', in %.0f values of %s\n", json_text(overflow, "name"),
                 json_figure(overflow, "non_finite"), json_text(overflow, "type"));
    print_cure(report);
}

fr_status command_compare(Session *session, fr_error *error) {
    Arguments *arguments = &session->arguments;
    if (arguments->tolerance > 0)
        strings_take(&arguments->report_options, format_text("tolerance=%g", arguments->tolerance));
    if (!strings_find(&arguments->plan_options, "padding=")) /* packed tokens have no counterpart in the reference */
        strings_take(&arguments->plan_options, format_text("padding=compute"));
    json_t *report;
    TRY(session_load(session, error));
    TRY(session_invent_inputs(session, error));
    TRY(session_prepare(session, error));
    TRY(session_report(session, fr_report_compare, &report, error));
    (arguments->json ? json_print : print_comparison)(report);
    session->differs = !json_is_null(json_object_get(report, "first_departure"));
    json_decref(report);
    return FR_OK;
}
