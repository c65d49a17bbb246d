/* What the JSON reports share. */
#pragma once

#include "api/handles.h"

/* Each starts a member or an item, with a comma unless it is the first. `key` is NULL inside a list. */
void report_key(Text *json, const char *key);
void report_open(Text *json, const char *key, char bracket);
void report_text(Text *json, const char *key, const char *value); /* null for NULL */
void report_number(Text *json, const char *key, double value);    /* null unless it is finite */
void report_bool(Text *json, const char *key, bool value);
void report_close(Text *json, char bracket);

/* The members "name", "op" and "fused": the work that was merged into the node. */
void report_node_identity(Text *json, const Node *node);

/* Arithmetic operations at these symbols; NaN if they do not bind it. */
double node_flops(const Node *node, const int64_t *symbols);

/* Runs once on the state and drops the outputs. */
fr_status api_run_for_effect(fr_state *state, int input_count, const fr_tensor *const *inputs, fr_error *error);
