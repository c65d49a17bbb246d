#include "formats/tf_ops/variables.h"

#include "formats/tf_ops/indexing.h"

TfValue tf_variable_named(TfSession *session, const char *name) {
    TfVariable *variable = map_get_text(&session->variables, name);
    if (!variable && (variable = TF_ARRAY(session, TfVariable, 1))) {
        variable->name = name;
        if (!map_put_text(&session->variables, name, variable))
            builder_fail(session->root, FR_OUT_OF_MEMORY, "out of host memory");
    }
    return (TfValue){.kind = TF_VARIABLE, .variable = variable};
}

Value *tf_variable_read(Builder *b, const TfVariable *variable) {
    if (!BUILDER_CHECK(b, variable, "it takes a variable"))
        return NULL;
    Value *value = variable->current ? variable->current : variable->initial;
    return BUILDER_CHECK(b, value, "the variable '%s' has no value", variable->name) ? builder_capture(b, value) : NULL;
}

void tf_variable_assign(TfSession *session, Builder *b, TfVariable *variable, Value *value) {
    if (b != session->root)
        builder_fail(b, FR_UNSUPPORTED,
                     "a variable cannot be assigned in a loop, or in a branch that the data chooses");
    if (!BUILDER_CHECK(b, variable && value, "it takes a variable and a value"))
        return;
    if (session->initialising) {
        variable->initial = value;
        return;
    }
    if (!variable->slot && variable->initial) {
        variable->slot = builder_slot(b, variable->name, &variable->initial->fact, variable->initial);
        session->found_state = true;
    }
    variable->current = value;
}

bool tf_variables_settle(TfSession *session) {
    bool again = session->found_state;
    session->found_state = false;
    TfVariable *variable;
    for (size_t at = 0; (variable = map_next(&session->variables, &at));) {
        if (again)
            variable->current = variable->slot;
        else if (variable->slot)
            builder_set_slot(session->root, variable->slot, variable->current);
    }
    return again && !builder_failed(session->root);
}

static void read_variable(TfCall *c) {
    /* Some freezers put a constant in the variable's place and leave its readers. */
    c->out[0] = c->args[0].kind == TF_TENSOR ? c->in[0] : tf_variable_read(c->b, c->args[0].variable);
}

static void variable_shape(TfCall *c) {
    read_variable(c);
    c->out[0] = build_shape_of(c->b, tf_type(c, "out_type", FR_I32), c->out[0]);
}

static void gather(TfCall *c) {
    read_variable(c);
    int batch_axes = tf_axis(c, "batch_dims", 0, rank_of(c->in[1]) + 1);
    c->out[0] = tf_build_gather(c->b, c->out[0], c->in[1], batch_axes, batch_axes);
}

static void assign(TfCall *c) {
    if (c->args[1].kind != TF_TENSOR)
        builder_fail(c->b, FR_UNSUPPORTED, "a variable can only hold a real tensor");
    tf_variable_assign(c->session, c->b, c->args[0].variable, c->in[1]);
}

static void update(TfCall *c) {
    c->in[1] = build_binary(c->b, (MapFunction)c->mode, tf_variable_read(c->b, c->args[0].variable), c->in[1]);
    assign(c);
}

const TfOperator tf_variable_ops[] = {
    TF_OP("AssignAddVariableOp", update, 2, MAP_ADD, TF_ANY_VALUES | TF_ASSIGNS),
    TF_OP("AssignSubVariableOp", update, 2, MAP_SUB, TF_ANY_VALUES | TF_ASSIGNS),
    TF_OP("AssignVariableOp", assign, 2, .flags = TF_ANY_VALUES | TF_ASSIGNS),
    TF_OP("ReadVariableOp", read_variable, 1, .flags = TF_ANY_VALUES),
    TF_OP("ResourceGather", gather, 2, .flags = TF_ANY_VALUES),
    TF_OP("VariableShape", variable_shape, 1, .flags = TF_ANY_VALUES),
    {0},
};
