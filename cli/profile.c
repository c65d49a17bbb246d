/* ferrule profile */
#include "commands.h"
#include "json.h"
#include "system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void print_row(double milliseconds, double total, double flops, double bytes) {
    printf("%10.1f %5.1f%% %9.1f %8.1f  ", 1e3 * milliseconds, 100 * milliseconds / total, flops / milliseconds / 1e6,
           bytes / milliseconds / 1e6);
}

static void add_figure(json_t *sums, const char *key, double figure) {
    json_object_set_new(sums, key, json_real(json_number_value(json_object_get(sums, key)) + figure));
}

static void print_totals_by_op(const json_t *report) {
    json_t *by_op = json_object(), *sums;
    JSON_EACH(kernel, report, "kernels") {
        if (!(sums = json_object_get(by_op, json_text(kernel, "op"))))
            json_object_set_new(by_op, json_text(kernel, "op"), sums = json_object());
        for (const char *const *key = (const char *const[]){"ms", "flops", "bytes", "launches", NULL}; *key; key++)
            add_figure(sums, *key, json_number_value(json_object_get(kernel, *key)));
    }
    const char *op;
    json_object_foreach(by_op, op, sums) {
        print_row(json_figure(sums, "ms"), json_figure(report, "total_ms"), json_figure(sums, "flops"),
                  json_figure(sums, "bytes"));
        printf("%.0f x %s\n", json_figure(sums, "launches"), op);
    }
    json_decref(by_op);
}

static void print_profile(const json_t *report) {
    double total = json_figure(report, "total_ms");
    printf("%10s %6s %9s %8s  %s\n", "us", "share", "GFLOP/s", "GB/s", "node: operation [kernel] inputs -> outputs");
    JSON_EACH(kernel, report, "kernels") {
        print_row(json_figure(kernel, "ms"), total, json_figure(kernel, "flops"), json_figure(kernel, "bytes"));
        char *operation = operation_text(kernel);
        printf_plain("%s: %s [%s%s] %s -> %s\n", json_text(kernel, "name"), operation, json_text(kernel, "kernel"),
                     json_has_text(kernel, "placement", "host") ? ", on the host" : "", json_text(kernel, "inputs"),
                     json_text(kernel, "outputs"));
        free(operation);
    }
    putchar('\n');
    print_totals_by_op(report);
    printf("%10.1f us in all on %s, each kernel timed alone\n", 1e3 * total, json_text(report, "device"));
}

/* The Trace Event format, with the kernels end to end. */
static fr_status write_trace(const char *path, const void *report, fr_error *error) {
    json_t *events = json_array();
    double start_us = 0;
    JSON_EACH(kernel, report, "kernels") {
        double duration_us = 1e3 * json_figure(kernel, "ms");
        json_array_append_new(events, json_pack("{ss ss ss si si sf sf sO}", "name", json_text(kernel, "name"), "cat",
                                                json_text(kernel, "op"), "ph", "X", "pid", 1, "tid", 1, "ts", start_us,
                                                "dur", duration_us, "args", kernel));
        start_us += duration_us;
    }
    json_t *trace = json_pack("{so}", "traceEvents", events);
    fr_status status = json_dump_file(trace, path, 0) == 0 ? FR_OK : fail(error, FR_FILE_ERROR, "%s", strerror(errno));
    json_decref(trace);
    return status;
}

fr_status command_profile(Session *session, fr_error *error) {
    const Arguments *arguments = &session->arguments;
    json_t *report;
    TRY(session_load(session, error));
    TRY(session_invent_inputs(session, error));
    TRY(session_prepare(session, error));
    TRY(session_report(session, fr_report_profile, &report, error));
    fr_status status = arguments->trace ? write_whole_file(arguments->trace, write_trace, report, error) : FR_OK;
    (arguments->json ? json_print : print_profile)(report);
    json_decref(report);
    return status;
}
