#include "calibrate.h"

#include "arrays.h"
#include "inputs.h"
#include "progress.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CAUSES_SHOWN = 5 };

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static fr_status choose_options(const Strings *plan_options, Strings *options, fr_error *error) {
    for (int i = 0; i < plan_options->count; i++) {
        const char *option = plan_options->at[i];
        if (starts_with(option, "quantize=") && strcmp(option, "quantize=int8") != 0)
            return fail(error, FR_INVALID_ARGUMENT, "--calibrate is for --quantize int8");
        if (starts_with(option, "keep_f32=") || starts_with(option, "threads="))
            strings_take(options, format_text("%s", option));
    }
    return FR_OK;
}

static void print_error(double error, const char *name, size_t others) {
    char *figure = isnan(error) ? format_text("unknown") : format_text("%.2f%%", 100 * error);
    char *rest = others ? format_text(" and the next %zu", others) : format_text("%s", "");
    char *line = format_text("  %7s  %s%s\n", figure, name, rest);
    print_plain(stderr, line);
    free(line);
    free(rest);
    free(figure);
}

static void print_report(const json_t *report) {
    (void)fprintf(stderr, "int8: %.0f static and %.0f dynamic layers. The outputs' error on %.0f samples:\n",
                  json_figure(report, "static_layers"), json_figure(report, "dynamic_layers"),
                  json_figure(report, "samples"));
    JSON_EACH(output, report, "outputs")
        print_error(json_figure(output, "error"), json_text(output, "name"), 0);
    (void)fputs("The most that a layer causes alone, which --keep-f32 NODE takes away:\n", stderr);
    JSON_EACH(cause, report, "causes") {
        const json_t *nodes = json_object_get(cause, "nodes");
        if (cause_index < CAUSES_SHOWN)
            print_error(json_figure(cause, "error"), json_string_value(json_array_get(nodes, 0)),
                        json_array_size(nodes) - 1);
    }
}

static fr_status calibrate(Session *session, fr_tensor *const *samples, const Strings *options, fr_error *error) {
    fr_model *quantized;
    char *text;
    json_t *report;
    Progress progress;
    progress_begin(&progress, "calibrating");
    fr_status status =
        fr_model_calibrate(session->model, fr_model_input_count(session->model), (const fr_tensor *const *)samples,
                           strings_view(options), &quantized, &text, error);
    progress_end(&progress);
    if (status != FR_OK)
        return fail_within(error, "--calibrate");
    fr_model_free(session->model);
    session->model = quantized;
    TRY(json_take_report(text, &report, error));
    print_report(report);
    json_decref(report);
    return FR_OK;
}

fr_status session_calibrate(Session *session, fr_error *error) {
    const Arguments *arguments = &session->arguments;
    if (!arguments->calibrate.count)
        return FR_OK;
    const int count = fr_model_input_count(session->model);
    fr_tensor **samples = tensors_new(count);
    Strings options = {0};
    fr_status status = choose_options(&arguments->plan_options, &options, error);
    if (status == FR_OK)
        status = inputs_read(session->model, &(Arguments){.archives = arguments->calibrate}, samples, error);
    if (status == FR_OK)
        status = calibrate(session, samples, &options, error);
    strings_free(&options);
    tensors_free(samples, count);
    return status;
}
