/* Each kernel's time, work and traffic, as JSON. */
#include "api/options.h"
#include "api/report.h"
#include "base/map.h"

#include <math.h>

typedef struct ProfileSettings {
    int64_t runs;
} ProfileSettings;

static const Option profile_options[] = {OPTION(ProfileSettings, runs, OPTION_COUNT), {0}};

/* A node inside a loop is called many times in a run, and these add up. */
typedef struct Totals {
    double milliseconds, flops, bytes;
    int launches;
} Totals;

typedef struct Timing {
    const Node *node;
    const char *algorithm, *inputs, *outputs;
    bool on_host;
    Totals current, best;
} Timing;

typedef struct Profile {
    Pool pool;
    Map by_node;
    VECTOR(Timing *) timings; /* in the order of their first calls */
} Profile;

/* A broadcast element is read once. */
static double distinct_bytes(int count, const Tensor *tensors) {
    double total = 0;
    for (const Tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        double bytes = is_plain_type(tensor->type) ? (double)type_size(tensor->type) : 0;
        for (int axis = 0; axis < tensor->rank; axis++)
            bytes *= tensor->strides[axis] ? (double)tensor->shape[axis] : 1;
        total += bytes;
    }
    return total;
}

static const char *keep_text(Pool *pool, Text *text) {
    const char *kept = text->failed ? NULL : pool_text(pool, text_view(text), text->length);
    text_free(text);
    return kept;
}

static const char *describe_operands(Pool *pool, int count, const Tensor *tensors) {
    Text text = {0};
    for (int i = 0; i < count; i++)
        if (tensors[i].type != FR_NO_TYPE)
            text_printf(&text, "%s%s", text.length ? " " : "", tensor_label(&tensors[i]).chars);
    return keep_text(pool, &text);
}

static Timing *timing_of(Profile *profile, const Stream *stream, const Call *call) {
    const Node *node = call->node;
    Timing *timing = map_get(&profile->by_node, (const void *)&node, sizeof(Node *));
    if (timing || !(timing = POOL_NEW(&profile->pool, Timing)))
        return timing;
    Text algorithm = {0};
    text_add(&algorithm, call->algorithm ? call->algorithm : node->op->name);
    *timing = (Timing){.node = node,
                       .algorithm = keep_text(&profile->pool, &algorithm),
                       .inputs = describe_operands(&profile->pool, node->input_count, call->in),
                       .outputs = describe_operands(&profile->pool, node->output_count, call->out),
                       .on_host = stream->device->backend->on_host,
                       .best.milliseconds = INFINITY};
    bool is_whole = timing->algorithm && timing->inputs && timing->outputs && VECTOR_PUSH(&profile->timings, timing) &&
                    map_put(&profile->by_node, (const void *)&node, sizeof(Node *), timing);
    return is_whole ? timing : NULL;
}

static fr_status note_call(void *context, Stream *stream, const Call *call, double milliseconds, fr_error *error) {
    Timing *timing = timing_of(context, stream, call);
    if (!timing)
        return fail_memory(error);
    const Node *node = call->node;
    timing->current.milliseconds += milliseconds;
    timing->current.flops += node_flops(node, call->symbols);
    timing->current.bytes +=
        distinct_bytes(node->input_count, call->in) + distinct_bytes(node->output_count, call->out);
    timing->current.launches += call->launches;
    return FR_OK;
}

/* Noise only ever adds time, so each kernel keeps its quickest run. */
static void keep_best(const Profile *profile) {
    for (int i = 0; i < profile->timings.count; i++) {
        Timing *timing = profile->timings.at[i];
        if (timing->current.launches && timing->current.milliseconds < timing->best.milliseconds)
            timing->best = timing->current;
        timing->current = (Totals){0};
    }
}

static void write_profile(const Profile *profile, const fr_device *device, Text *json) {
    double total = 0;
    report_open(json, NULL, '{');
    report_text(json, "device", device->name);
    report_open(json, "kernels", '[');
    for (int i = 0; i < profile->timings.count; i++) {
        const Timing *timing = profile->timings.at[i];
        total += timing->best.milliseconds;
        report_open(json, NULL, '{');
        report_node_identity(json, timing->node);
        report_text(json, "kernel", timing->algorithm);
        report_text(json, "placement", timing->on_host && !device->core->backend->on_host ? "host" : device->name);
        report_text(json, "inputs", timing->inputs);
        report_text(json, "outputs", timing->outputs);
        report_number(json, "launches", timing->best.launches);
        report_number(json, "ms", timing->best.milliseconds);
        report_number(json, "flops", timing->best.flops);
        report_number(json, "bytes", timing->best.bytes);
        report_close(json, '}');
    }
    report_close(json, ']');
    report_number(json, "total_ms", total);
    report_close(json, '}');
}

static fr_status measure(fr_state *state, int input_count, const fr_tensor *const *inputs, int64_t runs,
                         Profile *profile, fr_error *error) {
    TRY(api_run_for_effect(state, input_count, inputs, error));
    state_observe(state->core, &(Observer){note_call, profile});
    for (int64_t run = 0; run < runs; run++) {
        TRY(api_run_for_effect(state, input_count, inputs, error));
        keep_best(profile);
    }
    return FR_OK;
}

fr_status fr_report_profile(const fr_plan *plan, int input_count, const fr_tensor *const *inputs,
                            const char *const *options, char **json, fr_error *error) {
    ENTER_STORING(json);
    ProfileSettings settings = {.runs = 5};
    TRY(options_read(options, profile_options, &settings, error));
    REQUIRE(plan && settings.runs > 0);
    fr_state *state;
    TRY(fr_state_new(plan, NULL, &state, error));
    Profile profile = {0};
    Text report = {0};
    fr_status status = measure(state, input_count, inputs, settings.runs, &profile, error);
    if (status == FR_OK)
        write_profile(&profile, plan->device, &report);
    VECTOR_FREE(&profile.timings);
    map_free(&profile.by_node);
    pool_free(&profile.pool);
    fr_state_free(state);
    return api_text_finish(&report, status, json, error);
}
