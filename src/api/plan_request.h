/* The options of fr_plan_new, read, checked against a model, and with their devices open. */
#pragma once

#include "api/handles.h"
#include "api/options.h"

/* A member for each key. */
typedef struct PlanSettings {
    const char *device, *kernels, *cache;
    int64_t threads, memory_limit, plan_memory_limit, device_memory;
    int precision, quantize, padding; /* a Precision, a Quantization and a Padding */
    int kv_cache;                     /* 1 for FP8 */
    TextList keep_f32, set, shape;
    bool strict_device, fold, flush_denormals, tune, vendor_libraries, cache_read_only;
} PlanSettings;

typedef struct PlanRequest {
    PlanSettings settings;
    PlanOptions options;
    fr_device *device, *host;
    Pool pool;
} PlanRequest;

/* The request points into `options`. Call plan_request_free afterwards, whether or not this succeeds. */
fr_status plan_request_read(const fr_model *model, const char *const *options, PlanRequest *request, fr_error *error);
fr_status plan_request_read_settings(const fr_model *model, const char *const *options, PlanRequest *request,
                                     fr_error *error); /* opens no device */
void plan_request_free(PlanRequest *request);

fr_status read_fixed_symbols(const TextList *set, const Source *source, Pool *pool, const SymbolValue **symbols,
                             fr_error *error);
