/* Quantising a model by samples of its inputs. */
#include "api/options.h"
#include "api/report.h"

#ifdef FERRULE_HAS_CALIBRATE
#include "base/arithmetic.h"
#include "calibrate/calibration.h"

typedef struct CalibrateSettings {
    int64_t threads;
    TextList keep_f32;
} CalibrateSettings;

static const Option calibrate_options[] = {
    OPTION(CalibrateSettings, threads, OPTION_COUNT),
    OPTION(CalibrateSettings, keep_f32, OPTION_LIST),
    {0},
};

static void write_counts(const Calibration *c, Text *json) {
    int counts[INT8_FIXED + 1] = {0};
    for (int i = 0; i < c->graph->nodes.count; i++)
        counts[c->layers[i].form]++;
    report_number(json, "samples", (double)c->samples.runs);
    report_number(json, "static_layers", counts[INT8_FIXED]);
    report_number(json, "dynamic_layers", counts[INT8_BY_ROW]);
}

static void write_blame(const Calibration *c, const Blame *blame, Text *json) {
    report_open(json, NULL, '{');
    report_open(json, "nodes", '[');
    for (int i = blame->first; i <= blame->last; i++)
        if (c->layers[i].form != INT8_NONE)
            report_text(json, NULL, c->graph->nodes.at[i]->name);
    report_close(json, ']');
    report_number(json, "error", blame->error);
    report_close(json, '}');
}

static fr_status write_report(Calibration *c, Graph *quantized, Text *json, fr_error *error) {
    double *errors = POOL_ARRAY(&c->pool, double, c->graph->outputs.count);
    Blame blames[MOST_BLAMES];
    int count;
    TRY(errors ? calibration_measure(c, quantized, errors, error) : fail_memory(error));
    TRY(calibration_blame(c, blames, &count, error));
    report_open(json, NULL, '{');
    write_counts(c, json);
    report_open(json, "outputs", '[');
    for (int i = 0; i < c->graph->outputs.count; i++) {
        report_open(json, NULL, '{');
        report_text(json, "name", c->graph->outputs.at[i].name);
        report_number(json, "error", errors[i]);
        report_close(json, '}');
    }
    report_close(json, ']');
    report_open(json, "causes", '[');
    for (int i = 0; i < count; i++)
        write_blame(c, &blames[i], json);
    report_close(json, ']');
    report_close(json, '}');
    return FR_OK;
}

static fr_status begin(Calibration *c, const fr_model *model, const fr_tensor *const *samples, fr_error *error) {
    const Source *source = model->source;
    const Tensor **given = POOL_ARRAY(&c->pool, const Tensor *, source->input_count);
    if (!given)
        return fail_memory(error);
    for (int i = 0; i < source->input_count; i++) {
        given[i] = samples[i] ? &samples[i]->core : NULL;
        if (given[i] && !device_holds(NULL, given[i]))
            return fail(error, FR_INVALID_INPUT, "the samples of input '%s' must be on the host",
                        source->inputs[i].name);
    }
    TRY(api_model_lower(model, &c->options, &c->graph, error));
    if (!c->graph)
        return fail(error, FR_UNSUPPORTED,
                    "the model's operations depend on its inputs' values or ranks, so it cannot be calibrated: "
                    "declare its shapes when it is loaded, or use quantize=int8 alone");
    TRY(passes_portable(&c->graph, &c->options.portable, error));
    return samples_cut(source, c->graph, given, &c->pool, &c->samples, error);
}

static fr_status calibrate(const fr_model *model, const fr_tensor *const *samples, const CalibrateSettings *settings,
                           Source **source, Text *json, fr_error *error) {
    fr_device *cpu;
    TRY(api_device_open("cpu", &(DeviceOptions){.threads = (int)min_i64(settings->threads, INT32_MAX)}, &cpu, error));
    Calibration c = {
        .options = {.device = cpu->core,
                    .portable = {.keep_f32 = settings->keep_f32.at, .keep_f32_count = settings->keep_f32.count}}};
    Graph *quantized = NULL;
    fr_status status = begin(&c, model, samples, error);
    status = status == FR_OK ? calibration_choose_ranges(&c, error) : status;
    status = status == FR_OK ? calibration_quantize(&c, c.layers, &quantized, error) : status;
    status = status == FR_OK && json ? write_report(&c, quantized, json, error) : status;
    status = mapped_files_check(&model->source->files, status, error);
    status = status == FR_OK ? source_of_graph(quantized, source, error) : status;
    graph_release(quantized);
    calibration_free(&c);
    fr_device_free(cpu);
    return status;
}

static fr_status calibrate_with(const fr_model *model, const fr_tensor *const *samples, const char *const *options,
                                fr_model **quantized, Text *json, fr_error *error) {
    CalibrateSettings settings = {0};
    Source *source = NULL;
    fr_status status = options_read(options, calibrate_options, &settings, error);
    status = status == FR_OK ? calibrate(model, samples, &settings, &source, json, error) : status;
    options_free(calibrate_options, &settings);
    return status == FR_OK ? api_model_adopt(source, quantized, error) : status;
}
#else
static fr_status calibrate_with(const fr_model *model, const fr_tensor *const *samples, const char *const *options,
                                fr_model **quantized, Text *json, fr_error *error) {
    (void)model, (void)samples, (void)options, (void)quantized, (void)json;
    return fail(error, FR_UNSUPPORTED, "this build leaves quantising to int8 out");
}
#endif

fr_status fr_model_calibrate(const fr_model *model, int input_count, const fr_tensor *const *samples,
                             const char *const *options, fr_model **quantized, char **json, fr_error *error) {
    if (json)
        *json = NULL;
    ENTER_STORING(quantized);
    REQUIRE(model && input_count == fr_model_input_count(model) && (samples || input_count == 0));
    Text report = {0};
    fr_status status = calibrate_with(model, samples, options, quantized, json ? &report : NULL, error);
    status = json ? api_text_finish(&report, status, json, error) : status;
    if (status != FR_OK) {
        fr_model_free(*quantized);
        *quantized = NULL;
    }
    return status;
}
