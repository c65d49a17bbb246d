/* Plan handles. */
#include "api/plan_request.h"

static fr_status prepare(const fr_model *model, const PlanRequest *request, fr_plan **plan, fr_error *error) {
    Plan *core;
    TRY(plan_prepare(model->source, &request->options, &core, error));
    if (!(*plan = NEW(fr_plan))) {
        plan_release(core);
        return fail_memory(error);
    }
    **plan = (fr_plan){
        .references = 1, .core = core, .model = RETAIN(fr_model, model), .device = RETAIN(fr_device, request->device)};
    return FR_OK;
}

fr_status fr_plan_new(const fr_model *model, const char *const *options, fr_plan **plan, fr_error *error) {
    return fr_plan_new_reporting(model, options, NULL, NULL, plan, error);
}

fr_status fr_plan_new_reporting(const fr_model *model, const char *const *options, fr_progress report, void *context,
                                fr_plan **plan, fr_error *error) {
    ENTER_STORING(plan);
    REQUIRE(model);
    PlanRequest request;
    fr_status status = plan_request_read(model, options, &request, error);
    Progress progress = {report, context, false};
    request.options.portable.progress = report ? &progress : NULL;
    if (status == FR_OK)
        status = prepare(model, &request, plan, error);
    plan_request_free(&request);
    return status;
}

void fr_plan_free(fr_plan *plan) {
    if (!plan || !is_last_reference(&plan->references))
        return;
    plan_release(plan->core);
    fr_model_free(plan->model);
    fr_device_free(plan->device);
    memory_free(plan);
}

fr_device *fr_plan_device(const fr_plan *plan) {
    return plan ? plan->device : NULL;
}

const char *fr_plan_fallback(const fr_plan *plan) {
    return plan && plan->device->fallback.status != FR_OK ? plan->device->fallback.message : NULL;
}

const fr_model *fr_plan_model(const fr_plan *plan) {
    return plan ? plan->model : NULL;
}
