#include "api/report.h"

#include "ops/ops.h"

#include <math.h>
#include <string.h>

void report_key(Text *json, const char *key) {
    if (json->length && !strchr("[{", json->chars[json->length - 1]))
        text_add(json, ",");
    if (key) {
        text_add_json(json, key);
        text_add(json, ":");
    }
}

void report_open(Text *json, const char *key, char bracket) {
    report_key(json, key);
    text_append(json, &bracket, 1);
}

void report_close(Text *json, char bracket) {
    text_append(json, &bracket, 1);
}

void report_text(Text *json, const char *key, const char *value) {
    report_key(json, key);
    if (value)
        text_add_json(json, value);
    else
        text_add(json, "null");
}

void report_number(Text *json, const char *key, double value) {
    report_key(json, key);
    if (!isfinite(value))
        text_add(json, "null");
    else if (value == trunc(value) && fabs(value) < 0x1p53)
        text_printf(json, "%lld", (long long)value);
    else
        text_add_real(json, value);
}

void report_bool(Text *json, const char *key, bool value) {
    report_key(json, key);
    text_add(json, value ? "true" : "false");
}

void report_node_identity(Text *json, const Node *node) {
    report_text(json, "name", node->name);
    report_text(json, "op", node->op->name);
    const Region *region = node->op == &op_region ? ATTRS(node, RegionAttrs)->region : node->epilogue;
    report_open(json, "fused", '[');
    if (node->op == &op_attention && node_input(node, ATTENTION_RELATIVE))
        report_text(json, NULL, op_diag_gather.name);
    for (int i = 0; region && i < region->step_count; i++) {
        const Step *step = &region->steps[i];
        if (step->kind == STEP_MAP)
            report_text(json, NULL, map_info((MapFunction)step->index)->name);
        else if (step->kind == STEP_CAST || step->kind == STEP_REDUCE)
            report_text(json, NULL, step->kind == STEP_CAST ? op_cast.name : op_reduce.name);
    }
    report_close(json, ']');
}

double node_flops(const Node *node, const int64_t *symbols) {
    if (!node->op->flops && (node->op->view || node->op->flags & OP_MOVES_DATA || !node->output_count))
        return 0;
    int64_t flops;
    Dim count = node->op->flops ? node->op->flops(node) : shape_count(&node->outputs[0]->fact.shape);
    return dim_is_valid(count) && dim_try_evaluate(count, symbols, &flops) ? (double)flops : NAN;
}

fr_status api_run_for_effect(fr_state *state, int input_count, const fr_tensor *const *inputs, fr_error *error) {
    int count = fr_model_output_count(state->plan->model);
    fr_tensor **outputs = NEW_ARRAY(fr_tensor *, count);
    if (!outputs)
        return fail_memory(error);
    fr_state_reset(state);
    fr_status status = fr_state_run(state, input_count, inputs, count, outputs, FR_RUN_ON_DEVICE, error);
    for (int i = 0; i < count; i++)
        fr_tensor_free(outputs[i]);
    memory_free((void *)outputs);
    return status;
}
