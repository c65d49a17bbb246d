/* Saving a model. */
#include "api/plan_request.h"

#ifdef FERRULE_HAS_NNEF
#include "formats/nnef/save.h"

static fr_status save(const fr_model *model, const PlanOptions *options, const char *path, fr_error *error) {
    Graph *graph;
    TRY(api_model_lower(model, options, &graph, error));
    if (!graph &&
        (options->portable.precision != PRECISION_AS_SAVED || options->portable.quantization != QUANTIZE_NONE))
        return fail(error, FR_UNSUPPORTED,
                    "the model's operations depend on its inputs' values or ranks, so it can only be saved as it is: "
                    "choose its precision and quantisation when it is prepared");
    for (int i = 0; !graph && i < model->source->input_count; i++)
        if (model->source->inputs[i].is_redeclared)
            return fail(error, FR_UNSUPPORTED,
                        "the model's operations depend on its inputs' values or ranks, so it can "
                        "only be saved as it is: declare its shapes when it is loaded");
    if (!graph)
        return nnef_save_deferred(model->source, &model->request, options->fixed, options->fixed_count, path, error);
    fr_status status = passes_portable(&graph, &options->portable, error);
    status = mapped_files_check(&model->source->files, status, error);
    if (status == FR_OK)
        status = nnef_save(graph, path, error);
    graph_release(graph);
    return status;
}
#else
static fr_status save(const fr_model *model, const PlanOptions *options, const char *path, fr_error *error) {
    (void)model, (void)options;
    return fail(error, FR_UNSUPPORTED, "cannot save %s: this build leaves NNEF out", path);
}
#endif

fr_status fr_model_save(const fr_model *model, const char *path, const char *const *options, fr_error *error) {
    ENTER();
    REQUIRE(model && path);
    PlanRequest request;
    fr_status status = plan_request_read_settings(model, options, &request, error);
    if (status == FR_OK)
        status = mapped_files_check(&model->source->files, save(model, &request.options, path, error), error);
    plan_request_free(&request);
    return status;
}
