#include "api/plan_request.h"

#include "api/parts.h"
#include "base/arithmetic.h"
#include "ops/decoder.h"

#include <string.h>

#define MAX_THREADS 1024

static const char *const precisions[] = {
    [PRECISION_AS_SAVED] = "saved", [PRECISION_F32] = "f32",   [PRECISION_TF32] = "tf32",
    [PRECISION_F16] = "f16",        [PRECISION_BF16] = "bf16", NULL};

static const char *const quantizations[] = {
    [QUANTIZE_NONE] = "none",     [QUANTIZE_Q4_0] = "q4_0", [QUANTIZE_Q4_0_INT8] = "q4_0_int8",
    [QUANTIZE_Q4_K_M] = "q4_k_m", [QUANTIZE_Q6_K] = "q6_k", [QUANTIZE_Q8_0] = "q8_0",
    [QUANTIZE_INT8] = "int8",     [QUANTIZE_FP8] = "fp8",   NULL};

static const char *const kv_caches[] = {"auto", "fp8", NULL};

static const char *const paddings[] = {
    [PADDING_AUTO] = "auto", [PADDING_SKIP] = "skip", [PADDING_COMPUTE] = "compute", NULL};

/* A decode step's kernels need no timing, so a decoder is tuned for a prefill. */
static const ShapeHint likely_prompt = {"tokens", 1, {2048}};

static const Option plan_options[] = {
    OPTION(PlanSettings, device, OPTION_TEXT),
    OPTION(PlanSettings, threads, OPTION_COUNT),
    CHOICE_OPTION(PlanSettings, precision, precisions),
    CHOICE_OPTION(PlanSettings, quantize, quantizations),
    CHOICE_OPTION(PlanSettings, padding, paddings),
    CHOICE_OPTION(PlanSettings, kv_cache, kv_caches),
    OPTION(PlanSettings, keep_f32, OPTION_LIST),
    OPTION(PlanSettings, strict_device, OPTION_SWITCH),
    OPTION(PlanSettings, set, OPTION_LIST),
    OPTION(PlanSettings, shape, OPTION_LIST),
    OPTION(PlanSettings, memory_limit, OPTION_COUNT),
    OPTION(PlanSettings, plan_memory_limit, OPTION_COUNT),
    OPTION(PlanSettings, device_memory, OPTION_COUNT),
    OPTION(PlanSettings, fold, OPTION_SWITCH),
    OPTION(PlanSettings, flush_denormals, OPTION_SWITCH),
    OPTION(PlanSettings, tune, OPTION_SWITCH),
    OPTION(PlanSettings, vendor_libraries, OPTION_SWITCH),
    OPTION(PlanSettings, kernels, OPTION_TEXT),
    OPTION(PlanSettings, cache, OPTION_TEXT),
    OPTION(PlanSettings, cache_read_only, OPTION_SWITCH),
    {0},
};

/* Splits NAME=VALUE at the last sign, since a model's names may hold one. */
static fr_status split_pair(const char *pair, Pool *pool, const char **name, const char **value, fr_error *error) {
    const char *sign = strrchr(pair, '=');
    if (!sign)
        return fail(error, FR_INVALID_ARGUMENT, "expected a name, '=' and a value");
    *value = sign + 1;
    return (*name = pool_text(pool, pair, (size_t)(sign - pair))) ? FR_OK : fail_memory(error);
}

/* Whether `name` is the whole of a port's extent, or a word of the expression. */
static bool extent_mentions(const char *extent, const char *name) {
    const char *signs = " +-*/%(),'";
    for (const char *at = extent; at && *name && (at = strstr(at, name)); at++)
        if ((at == extent || strchr(signs, at[-1])) && strchr(signs, at[strlen(name)]))
            return true;
    return false;
}

static fr_status check_symbol(const Source *source, const char *name, fr_error *error) {
    Text known = {0};
    bool found = false;
    for (int i = 0; i < source->input_count + source->output_count; i++) {
        const Port *port = i < source->input_count ? &source->inputs[i] : &source->outputs[i - source->input_count];
        for (int axis = 0; axis < port->rank; axis++) {
            const char *extent = port->symbols[axis];
            found |= extent_mentions(extent, name);
            if (extent && !extent_mentions(text_view(&known), extent))
                text_printf(&known, "%s%s", known.length ? ", " : "", extent);
        }
    }
    Label listing = label_take(&known);
    return found ? FR_OK
                 : fail(error, FR_INVALID_ARGUMENT, "the model has no symbol '%s'; it has %s", name,
                        *listing.chars ? listing.chars : "none");
}

static fr_status read_fixed_symbol(const char *pair, const Source *source, Pool *pool, SymbolValue *fixed,
                                   fr_error *error) {
    const char *value;
    TRY(split_pair(pair, pool, &fixed->name, &value, error));
    TRY(check_symbol(source, fixed->name, error));
    if (!read_count(&value, &fixed->value) || *value)
        return fail(error, FR_INVALID_ARGUMENT, "expected a whole number after the symbol");
    return FR_OK;
}

static bool has_input(const Source *source, const char *name) {
    for (int i = 0; i < source->input_count; i++)
        if (strcmp(source->inputs[i].name, name) == 0)
            return true;
    return false;
}

static fr_status read_shape_hint(const char *pair, const Source *source, Pool *pool, ShapeHint *hint, fr_error *error) {
    const char *value;
    TRY(split_pair(pair, pool, &hint->input, &value, error));
    if (!has_input(source, hint->input))
        return fail(error, FR_INVALID_ARGUMENT, "the model has no input '%s'", hint->input);
    while (*value)
        if (hint->rank == FR_MAX_RANK || (hint->rank && *value++ != ',') ||
            !read_count(&value, &hint->shape[hint->rank++]))
            return fail(error, FR_INVALID_ARGUMENT, "expected up to %d extents, such as 1,3,224,224", FR_MAX_RANK);
    return FR_OK;
}

fr_status read_fixed_symbols(const TextList *set, const Source *source, Pool *pool, const SymbolValue **symbols,
                             fr_error *error) {
    SymbolValue *fixed = POOL_ARRAY(pool, SymbolValue, set->count);
    if (!(*symbols = fixed))
        return fail_memory(error);
    for (int i = 0; i < set->count; i++)
        if (read_fixed_symbol(set->at[i], source, pool, &fixed[i], error) != FR_OK)
            return error_context(error, "option 'set=%s'", set->at[i]);
    return FR_OK;
}

static fr_status read_symbols_and_hints(const Source *source, PlanRequest *request, fr_error *error) {
    const TextList *set = &request->settings.set, *shape = &request->settings.shape;
    TRY(read_fixed_symbols(set, source, &request->pool, &request->options.fixed, error));
    ShapeHint *hints = POOL_ARRAY(&request->pool, ShapeHint, shape->count);
    if (!hints)
        return fail_memory(error);
    for (int i = 0; i < shape->count; i++)
        if (read_shape_hint(shape->at[i], source, &request->pool, &hints[i], error) != FR_OK)
            return error_context(error, "option 'shape=%s'", shape->at[i]);
    request->options.fixed_count = set->count;
    request->options.hints = hints;
    request->options.hint_count = shape->count;
    if (!shape->count && source->input_count == DECODER_INPUTS &&
        has_input(source, decoder_input_names[DECODER_WINDOW_PAGES])) {
        request->options.hints = &likely_prompt;
        request->options.hint_count = 1;
    }
    return FR_OK;
}

static fr_status open_devices(PlanRequest *request, fr_error *error) {
    const PlanSettings *settings = &request->settings;
    if (settings->threads > MAX_THREADS)
        return fail(error, FR_INVALID_ARGUMENT, "option 'threads': the most is %d", MAX_THREADS);
    DeviceOptions options = {.threads = (int)settings->threads,
                             .tf32 = settings->precision == PRECISION_TF32,
                             .bf16_products = settings->precision == PRECISION_BF16,
                             .flush_denormals = settings->flush_denormals,
                             .tune = settings->tune,
                             .vendor_libraries = settings->vendor_libraries,
                             .kernels = settings->kernels,
                             .cache_folder = settings->cache,
                             .cache_read_only = settings->cache_read_only};
    TRY(api_device_open(settings->device, &options, &request->device, error));
    request->options.device = request->device->core;
    if (request->device->core->backend->on_host || settings->strict_device || !backend_is_built("cpu"))
        return FR_OK;
    TRY(api_device_open("cpu", &(DeviceOptions){.threads = options.threads}, &request->host, error));
    request->options.host = request->host->core;
    return FR_OK;
}

fr_status plan_request_read_settings(const fr_model *model, const char *const *options, PlanRequest *request,
                                     fr_error *error) {
    *request = (PlanRequest){.settings = {.device = "auto", .fold = true, .tune = true, .vendor_libraries = true}};
    PlanSettings *settings = &request->settings;
    TRY(options_read(options, plan_options, settings, error));
    request->options = (PlanOptions){
        .portable = {.precision = (Precision)settings->precision,
                     .quantization = (Quantization)settings->quantize,
                     .threads = (int)min_i64(settings->threads, MAX_THREADS),
                     .keep_constants = !settings->fold,
                     .keep_f32 = settings->keep_f32.at,
                     .keep_f32_count = settings->keep_f32.count},
        .padding = (Padding)settings->padding,
        .fp8_caches = settings->kv_cache,
        .strict_device = settings->strict_device,
        .device_memory = settings->device_memory,
        .memory_limit = (size_t)min_i64(settings->memory_limit, PTRDIFF_MAX),
        .plan_memory_limit = (size_t)min_i64(settings->plan_memory_limit, PTRDIFF_MAX),
    };
    return read_symbols_and_hints(model->source, request, error);
}

fr_status plan_request_read(const fr_model *model, const char *const *options, PlanRequest *request, fr_error *error) {
    TRY(plan_request_read_settings(model, options, request, error));
    return open_devices(request, error);
}

void plan_request_free(PlanRequest *request) {
    options_free(plan_options, &request->settings);
    fr_device_free(request->device);
    fr_device_free(request->host);
    pool_free(&request->pool);
}
