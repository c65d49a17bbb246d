/* A plan beside the reference device. Passes keep the model's names on the values that survive them, so the plan's run
 * saves each named result, and the reference's run measures it against its own of that name. */
#include "api/options.h"
#include "api/report.h"
#include "base/map.h"

#include <math.h>

typedef struct CompareSettings {
    double tolerance;
} CompareSettings;

static const Option compare_options[] = {OPTION(CompareSettings, tolerance, OPTION_REAL), {0}};

/* One result of one of the plan's kernels. */
typedef struct Finding {
    const Value *result;
    int64_t non_finite;
    const char *tensor; /* the name under which it was measured; NULL if the reference has no counterpart */
    double error, reference_largest;
    bool overflows; /* it has a NaN or an infinity where the reference has none */
} Finding;

typedef struct Saved {
    Finding *finding;
    Tensor values;
} Saved;

/* A name of a result, or of a view of it. */
typedef struct Alias {
    const char *name;
    const Value *value;
    struct Alias *next;
} Alias;

typedef struct Comparison {
    Pool pool;
    State *state; /* that is running */
    bool is_reference;
    Alias **aliases; /* by the id of a value that has storage, in the running graph */
    Finding **by_value;
    VECTOR(Finding *) findings; /* in the order of the plan's run */
    Map saved;                  /* by name */
} Comparison;

static bool add_alias(Comparison *c, const char *name, const Value *value) {
    if (!name)
        return true;
    Alias *alias = POOL_NEW(&c->pool, Alias), **list = &c->aliases[value->layout.base->id];
    if (alias) {
        *alias = (Alias){name, value, *list};
        *list = alias;
    }
    return alias;
}

static bool index_aliases(Comparison *c, const Graph *graph) {
    bool room = (c->aliases = POOL_ARRAY(&c->pool, Alias *, graph->values.count)) &&
                (c->is_reference || (c->by_value = POOL_ARRAY(&c->pool, Finding *, graph->values.count)));
    for (int i = 0; room && i < graph->values.count; i++) {
        const Value *value = graph->values.at[i], *view = value->named_view;
        room = add_alias(c, value->name, value) && (!view || add_alias(c, view->name, view));
    }
    for (int i = 0; room && i < graph->outputs.count; i++)
        room = add_alias(c, graph->outputs.at[i].name, graph->outputs.at[i].value);
    return room;
}

static void measure(Finding *finding, const char *name, const Tensor *found, const Tensor *expected) {
    double largest = 0, difference = 0;
    for (int64_t i = 0, count = tensor_count(found); i < count; i++) {
        double x = tensor_real(found, i), y = tensor_real(expected, i);
        largest = isfinite(y) ? fmax(largest, fabs(y)) : largest;
        finding->overflows |= !isfinite(x) && isfinite(y);
        if (x != y && !(isnan(x) && isnan(y)))
            difference = isfinite(x - y) ? fmax(difference, fabs(x - y)) : INFINITY;
    }
    double error = largest > 0 ? difference / largest : difference;
    if (finding->tensor && error <= finding->error)
        return;
    finding->tensor = name;
    finding->error = error;
    finding->reference_largest = largest;
}

static fr_status visit_alias(Comparison *c, const Alias *alias, const Tensor *view, Finding *finding, fr_error *error) {
    Saved *saved = map_get_text(&c->saved, alias->name);
    if (c->is_reference) {
        if (saved && tensor_same_shape(&saved->values, view))
            measure(saved->finding, alias->name, &saved->values, view);
    } else if (!saved) {
        if (!(saved = POOL_NEW(&c->pool, Saved)) || !map_put_text(&c->saved, alias->name, saved))
            return fail_memory(error);
        *saved = (Saved){finding, tensor_retain(view)};
    }
    return FR_OK;
}

static Finding *new_finding(Comparison *c, const Value *result, const Tensor *dense) {
    Finding *finding = c->by_value[result->id] = POOL_NEW(&c->pool, Finding);
    if (!finding || !VECTOR_PUSH(&c->findings, finding))
        return NULL;
    finding->result = result;
    for (int64_t i = 0, count = type_is_float(dense->type) ? tensor_count(dense) : 0; i < count; i++)
        finding->non_finite += !isfinite(tensor_real(dense, i));
    return finding;
}

static fr_status visit_result(Comparison *c, const Value *result, const Tensor *dense, const int64_t *symbols,
                              fr_error *error) {
    Finding *finding = c->is_reference ? NULL : new_finding(c, result, dense);
    if (!finding && !c->is_reference)
        return fail_memory(error);
    for (const Alias *alias = c->aliases[result->id]; alias; alias = alias->next) {
        Tensor view;
        fr_error unbound; /* its shape waits for a later node */
        if (value_bind(alias->value, symbols, &view, &unbound) != FR_OK)
            continue;
        tensor_place(&view, dense->buffer, view.offset);
        TRY(visit_alias(c, alias, &view, finding, error));
    }
    return FR_OK;
}

/* Leaves out the nodes of subgraphs, and results written in place. */
static bool is_comparable(const Graph *graph, const Value *result) {
    return result->id < graph->values.count && graph->values.at[result->id] == result &&
           result->layout.base == result && type_is_common(value_type(result));
}

static fr_status visit_call(void *context, Stream *stream, const Call *call, double milliseconds, fr_error *error) {
    (void)milliseconds;
    Comparison *c = context;
    const Graph *graph = state_graph(c->state);
    if (!c->aliases && !index_aliases(c, graph))
        return fail_memory(error);
    for (int i = 0; i < call->node->output_count; i++) {
        const Tensor *out = &call->out[i];
        if (!is_comparable(graph, call->node->outputs[i]))
            continue;
        Tensor dense;
        TRY(tensor_allocate(out->type, out->rank, out->shape, &dense, error));
        fr_status status = device_copy(stream, &dense, out, error);
        if (status == FR_OK)
            status = visit_result(c, call->node->outputs[i], &dense, call->symbols, error);
        tensor_release(&dense);
        TRY(status);
    }
    return FR_OK;
}

/* Follows non-finite values back through results that could not be measured. */
static const Finding *origin_of_overflow(const Comparison *c, const Finding *finding) {
    for (int i = 0; i < finding->result->producer->input_count;) {
        const Value *input = finding->result->producer->inputs[i++];
        const Finding *earlier = input ? c->by_value[input->layout.base->id] : NULL;
        if (earlier && earlier->non_finite && !earlier->tensor) {
            finding = earlier;
            i = 0;
        }
    }
    return finding;
}

static void write_finding(Text *json, const char *key, const Finding *finding) {
    if (!finding) {
        report_text(json, key, NULL);
        return;
    }
    report_open(json, key, '{');
    report_node_identity(json, finding->result->producer);
    report_text(json, "type", type_name(value_type(finding->result)));
    report_text(json, "tensor", finding->tensor);
    report_number(json, "error", finding->tensor ? finding->error : NAN);
    report_number(json, "reference_largest", finding->tensor ? finding->reference_largest : NAN);
    report_number(json, "non_finite", (double)finding->non_finite);
    report_close(json, '}');
}

/* Well above what rounding in the plan's narrowest type adds up to. */
static double default_tolerance(const Comparison *c, const Device *device) {
    double tolerance = device->options.bf16_products ? 1e-1 : device->options.tf32 ? 2e-2 : 1e-3;
    for (int i = 0; i < c->findings.count; i++) {
        fr_type type = value_type(c->findings.at[i]->result);
        tolerance = fmax(tolerance, type == FR_BF16 ? 1e-1 : type == FR_F16 ? 2e-2 : 0);
    }
    return tolerance;
}

static bool is_beyond_range(const Finding *finding) {
    fr_type type = finding ? value_type(finding->result) : FR_NO_TYPE;
    return type == FR_F16 && finding->non_finite && finding->reference_largest > type_highest(type);
}

static bool needs_f32(const Comparison *c, const Finding *finding) {
    const Node *node = finding->result->producer;
    bool found = is_beyond_range(finding);
    for (int i = 0; i < node->input_count; i++)
        found |= node->inputs[i] && is_beyond_range(c->by_value[node->inputs[i]->layout.base->id]);
    return found;
}

/* The node that overflows first, and those that give or take a value whose true size float16 cannot hold. */
static void write_cure(const Comparison *c, const Finding *overflow, Text *json) {
    Map written = {0};
    report_open(json, "keep_f32", '[');
    for (int i = 0; overflow && value_type(overflow->result) == FR_F16 && i < c->findings.count; i++) {
        const Finding *finding = c->findings.at[i];
        const char *name = finding->result->producer->name;
        if ((finding != overflow && !needs_f32(c, finding)) || map_get_text(&written, name))
            continue;
        report_text(json, NULL, name);
        json->failed |= !map_put_text(&written, name, name);
    }
    report_close(json, ']');
    map_free(&written);
}

static void write_comparison(const Comparison *c, const fr_device *device, double tolerance, Text *json) {
    const Finding *departure = NULL, *overflow = NULL;
    tolerance = tolerance < 0 ? default_tolerance(c, device->core) : tolerance;
    report_open(json, NULL, '{');
    report_text(json, "device", device->name);
    report_number(json, "tolerance", tolerance);
    report_open(json, "nodes", '[');
    for (int i = 0; i < c->findings.count; i++) {
        const Finding *finding = c->findings.at[i];
        write_finding(json, NULL, finding);
        if (!departure && finding->tensor && finding->error > tolerance)
            departure = finding;
        if (!overflow && finding->overflows)
            overflow = origin_of_overflow(c, finding);
    }
    report_close(json, ']');
    write_finding(json, "first_departure", departure);
    write_finding(json, "first_overflow", overflow);
    write_cure(c, overflow, json);
    report_close(json, '}');
}

/* Sets `*state` for the caller to free, since the findings point into its graph. */
static fr_status run_observed(Comparison *c, const fr_plan *plan, int input_count, const fr_tensor *const *inputs,
                              fr_state **state, fr_error *error) {
    TRY(fr_state_new(plan, NULL, state, error));
    c->state = (*state)->core;
    c->aliases = NULL;
    state_observe(c->state, &(Observer){visit_call, c});
    return api_run_for_effect(*state, input_count, inputs, error);
}

static fr_status run_reference(Comparison *c, const fr_model *model, int input_count, const fr_tensor *const *inputs,
                               fr_state **state, fr_error *error) {
    c->is_reference = true;
    fr_plan *plan = NULL;
    fr_tensor **copies = POOL_ARRAY(&c->pool, fr_tensor *, input_count);
    if (!copies)
        return fail_memory(error);
    fr_status status = fr_plan_new(model, (const char *const[]){"device=reference", NULL}, &plan, error);
    for (int i = 0; i < input_count && status == FR_OK; i++)
        status = inputs[i] ? fr_tensor_clone(inputs[i], NULL, &copies[i], error) : FR_OK;
    if (status == FR_OK)
        status = run_observed(c, plan, input_count, (const fr_tensor *const *)copies, state, error);
    for (int i = 0; i < input_count; i++)
        fr_tensor_free(copies[i]);
    fr_plan_free(plan);
    return status;
}

static void comparison_free(Comparison *c) {
    Saved *saved;
    for (size_t at = 0; (saved = map_next(&c->saved, &at));)
        tensor_release(&saved->values);
    map_free(&c->saved);
    VECTOR_FREE(&c->findings);
    pool_free(&c->pool);
}

fr_status fr_report_compare(const fr_plan *plan, int input_count, const fr_tensor *const *inputs,
                            const char *const *options, char **json, fr_error *error) {
    ENTER_STORING(json);
    CompareSettings settings = {.tolerance = -1};
    TRY(options_read(options, compare_options, &settings, error));
    REQUIRE(plan);
    Comparison c = {0};
    Text report = {0};
    fr_state *state = NULL, *reference = NULL;
    fr_status status = run_observed(&c, plan, input_count, inputs, &state, error);
    if (status == FR_OK)
        status = run_reference(&c, plan->model, input_count, inputs, &reference, error);
    if (status == FR_OK)
        write_comparison(&c, plan->device, settings.tolerance, &report);
    comparison_free(&c);
    fr_state_free(state);
    fr_state_free(reference);
    return api_text_finish(&report, status, json, error);
}
