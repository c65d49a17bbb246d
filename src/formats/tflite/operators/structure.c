/* Operators that run subgraphs, and variables' handles. */
#include "formats/tf_ops/variables.h"
#include "formats/tflite/operators.h"

#include <stdio.h>
#include <string.h>

static void give(TfCall *c, const TfBody *body, const TfValue *results) {
    if (results && tf_reserve_outputs(c, body->result_count))
        memcpy(c->results, results, (size_t)body->result_count * sizeof *results);
}

static void branch(TfCall *c) {
    TfBody branches[] = {lite_body(c, "graph"), lite_body(c, "other_graph")};
    give(c, branches, tf_build_if(c->session, c->b, c->args[0].tensor, branches, c->input_count - 1, c->args + 1));
}

static void loop(TfCall *c) {
    TfBody condition = lite_body(c, "graph"), body = lite_body(c, "other_graph");
    give(c, &body, tf_build_while(c->session, c->b, &condition, &body, c->input_count, c->args));
}

static void composite(TfCall *c) {
    TfBody body = lite_body(c, "graph");
    give(c, &body, tf_build_call(c->session, c->b, &body, c->input_count, c->args));
}

/* What it assigns is where the variables start. */
static void call_once(TfCall *c) {
    TfBody body = lite_body(c, "graph");
    c->session->initialising = true;
    tf_build_call(c->session, c->b, &body, 0, NULL);
    c->session->initialising = false;
}

static void variable_handle(TfCall *c) {
    const char *container = tf_attr(c->attrs, "container")->text, *shared = tf_attr(c->attrs, "shared_name")->text;
    if (!BUILDER_CHECK(c->b, container && shared, "it names no variable") || !container || !shared)
        return;
    size_t size = strlen(container) + strlen(shared) + 2;
    char *name = TF_ARRAY(c->session, char, (int64_t)size);
    if (name && snprintf(name, size, "%s%s%s", container, *container ? "/" : "", shared) >= 0)
        c->results[0] = tf_variable_named(c->session, name);
}

const TfOperator lite_structure_ops[] = {
    TF_OP("CALL_ONCE", call_once),
    TF_OP("IF", branch, 1, .flags = TF_ANY_VALUES),
    TF_OP("STABLEHLO_COMPOSITE", composite, .flags = TF_ANY_VALUES),
    TF_OP("VAR_HANDLE", variable_handle),
    TF_OP("WHILE", loop, .flags = TF_ANY_VALUES),
    {0},
};
