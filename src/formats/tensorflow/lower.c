/* Lowers each node when it is first needed, in the scope of the branch or loop that it lies in. */
#include "formats/tensorflow/model.h"
#include "formats/tf_ops/complex.h"
#include "formats/tf_ops/control.h"
#include "formats/tf_ops/variables.h"

typedef struct Outputs {
    int count; /* -1 while the node waits for its inputs */
    const TfValue *at;
} Outputs;

/* One lowering of a graph, a function or a region. */
typedef struct Scope {
    TfSession *session;
    Builder *b;
    struct Scope *outer;
    const TfGraph *graph;
    const TfRegion *region;
    Map outputs; /* by node */
} Scope;

typedef struct Task {
    Scope *scope;
    const TfNode *node;
    bool inputs_are_ready;
} Task;

typedef VECTOR(Task) Tasks;

static TfValue evaluate(Scope *scope, TfEdge edge);

static Outputs *outputs_of(const Scope *scope, const TfNode *node) {
    return map_get(&scope->outputs, (void *)&node, sizeof(TfNode *));
}

static void define(Scope *scope, const TfNode *node, int count, const TfValue *values) {
    Outputs *outputs = TF_ARRAY(scope->session, Outputs, 1);
    if (!outputs)
        return;
    *outputs = (Outputs){count, values};
    if (!map_put(&scope->outputs, (void *)&node, sizeof(TfNode *), outputs))
        builder_fail(scope->b, FR_OUT_OF_MEMORY, "out of host memory");
    if (count > 0 && !scope->graph->name)
        builder_name(scope->b, values->tensor, node->name);
}

static void define_copies(Scope *scope, const TfNode *node, int count, TfValue value) {
    TfValue *copies = TF_ARRAY(scope->session, TfValue, count);
    for (int i = 0; copies && i < count; i++)
        copies[i] = value;
    define(scope, node, count, copies);
}

static void define_group(Scope *scope, const TfGroup *group, const TfValue *values) {
    for (const TfNode *node = group->first; node && values; node = node->sibling)
        define(scope, node, 1, values++);
}

static Scope *scope_of(Scope *scope, TfEdge edge) {
    Scope *found = scope;
    while (found && found->region != edge.node->region)
        found = found->outer;
    if (!found)
        builder_fail(scope->b, FR_UNSUPPORTED, "'%s' lies inside a branch or a loop, and is used outside it",
                     edge.node->name);
    return found;
}

static Scope scope_within(Scope *outer, Builder *b, const TfRegion *region) {
    return (Scope){.session = outer->session, .b = b, .outer = outer, .graph = outer->graph, .region = region};
}

/* Going through the nodes in order keeps a long chain of branches from nesting their lowerings. */
static void lower_graph(Scope *scope, TfValue *results) {
    const TfGraph *graph = scope->graph;
    for (int i = 0; i < graph->order.count && !builder_failed(scope->b); i++)
        if (graph->order.at[i]->progress == RESOLVED && !graph->order.at[i]->region)
            evaluate(scope, (TfEdge){graph->order.at[i], -1});
    for (int i = 0; i < graph->result_count; i++) {
        BUILDER_CHECK(scope->b, !tf_edge_region(graph->results[i]), "'%s' lies inside a branch or a loop",
                      graph->results[i].node->name);
        results[i] = evaluate(scope, graph->results[i]);
    }
    map_free(&scope->outputs);
}

static void lower_function(const TfBody *body, Builder *b, const TfValue *args, TfValue *results) {
    Scope scope = {.session = body->context, .b = b, .graph = body->code};
    for (int i = 0; i < body->arg_count; i++)
        define(&scope, &scope.graph->nodes[i], 1, &args[i]);
    lower_graph(&scope, results);
}

static void call_functions(Scope *scope, const TfNode *node, const TfValue *args) {
    TfBody *bodies = TF_ARRAY(scope->session, TfBody, node->callee_count);
    if (!bodies)
        return;
    for (int i = 0; i < node->callee_count; i++)
        bodies[i] = (TfBody){lower_function, scope->session, node->callees[i], node->callees[i]->arg_count,
                             node->callees[i]->result_count};
    const TfValue *results;
    if (node->role == ROLE_IF)
        results = tf_build_if(scope->session, scope->b, args->tensor, bodies, node->data_count - 1, args + 1);
    else if (node->role == ROLE_CASE)
        results = tf_build_case(scope->session, scope->b, args->tensor, bodies, node->callee_count,
                                node->data_count - 1, args + 1);
    else if (node->role == ROLE_WHILE)
        results = tf_build_while(scope->session, scope->b, &bodies[0], &bodies[1], node->data_count, args);
    else
        results = tf_build_call(scope->session, scope->b, bodies, node->data_count, args);
    define(scope, node, bodies[node->role == ROLE_WHILE].result_count, results);
}

typedef struct Branch {
    const TfRegion *side;
    const TfGroup *merges;
} Branch;

/* The input for a side may lie in no branch at all, where a tool has stripped control dependencies. */
static TfEdge merged_input(const TfNode *merge, const TfRegion *side) {
    TfEdge found = merge->inputs[0];
    for (int i = 1; i < merge->data_count && tf_edge_region(found) != side; i++) {
        const TfRegion *region = tf_edge_region(merge->inputs[i]);
        if (region == side || !region || region->sides != side->sides)
            found = merge->inputs[i];
    }
    return found;
}

static void lower_branch(const TfBody *body, Builder *b, const TfValue *args, TfValue *results) {
    (void)args;
    const Branch *branch = body->code;
    Scope scope = scope_within(body->context, b, branch->side);
    for (const TfNode *merge = branch->merges->first; merge; merge = merge->sibling)
        *results++ = evaluate(&scope, merged_input(merge, branch->side));
    map_free(&scope.outputs);
}

static void lower_merges(Scope *scope, const TfNode *merge) {
    TfSession *session = scope->session;
    const TfRegion *inner = merge->inner;
    Value *choice = evaluate(scope, inner->predicate).tensor;
    Branch *branches = TF_ARRAY(session, Branch, inner->side_count);
    TfBody *bodies = TF_ARRAY(session, TfBody, inner->side_count);
    if (!branches || !bodies)
        return;
    for (int i = 0; i < inner->side_count; i++) {
        branches[i] = (Branch){&inner->sides[inner->is_indexed ? i : 1 - i], merge->group};
        bodies[i] = (TfBody){lower_branch, scope, &branches[i], 0, merge->group->count};
    }
    define_group(scope, merge->group,
                 inner->is_indexed ? tf_build_case(session, scope->b, choice, bodies, inner->side_count, 0, NULL)
                                   : tf_build_if(session, scope->b, choice, bodies, 0, NULL));
}

static Scope scope_of_trip(Scope *outer, Builder *b, const TfRegion *loop, const TfValue *variables) {
    Scope scope = scope_within(outer, b, loop);
    define_group(&scope, &loop->variables, variables);
    return scope;
}

static void lower_loop_condition(const TfBody *body, Builder *b, const TfValue *args, TfValue *results) {
    Scope scope = scope_of_trip(body->context, b, body->code, args);
    results[0] = evaluate(&scope, scope.region->predicate);
    map_free(&scope.outputs);
}

static void lower_loop_body(const TfBody *body, Builder *b, const TfValue *args, TfValue *results) {
    Scope scope = scope_of_trip(body->context, b, body->code, args);
    for (const TfNode *variable = scope.region->variables.first; variable; variable = variable->sibling)
        *results++ = evaluate(&scope, variable->inputs[1]);
    map_free(&scope.outputs);
}

static void lower_frame(Scope *scope, const TfRegion *loop) {
    int count = 0;
    TfValue *initial = TF_ARRAY(scope->session, TfValue, loop->variables.count);
    for (const TfNode *variable = loop->variables.first; variable && initial; variable = variable->sibling)
        initial[count++] = evaluate(scope, variable->inputs[0].node->inputs[0]);
    TfBody condition = {lower_loop_condition, scope, loop, count, 1},
           body = {lower_loop_body, scope, loop, count, count};
    const TfValue *last = tf_build_while(scope->session, scope->b, &condition, &body, count, initial);
    Scope after = scope_of_trip(scope, scope->b, loop, last);
    if (tf_session_enter(scope->session, scope->b))
        for (const TfNode *leaving = loop->exits.first; leaving; leaving = leaving->sibling)
            define_copies(scope, leaving, 1, evaluate(&after, leaving->inputs[0]));
    tf_session_leave(scope->session);
    map_free(&after.outputs);
}

static TfValue stored_value(const Scope *scope, const TfNode *node) {
    if (!node->constant.type)
        return (TfValue){.tensor = builder_fail(scope->b, FR_UNSUPPORTED, "its element type is not supported")};
    if (tf_part_type(tf_attr(node->attrs, "dtype")->integer))
        return node->role == ROLE_HANDLE
                   ? (TfValue){.tensor = builder_fail(scope->b, FR_UNSUPPORTED, "a variable cannot be complex")}
                   : complex_of_pairs(scope->b, builder_tensor(scope->b, &node->constant));
    if (node->role != ROLE_HANDLE)
        return (TfValue){.tensor = builder_tensor(scope->b, &node->constant)};
    TfValue handle = tf_variable_named(scope->session, node->name);
    if (handle.variable && !handle.variable->initial)
        handle.variable->initial = builder_tensor(scope->session->root, &node->constant);
    return handle;
}

static void lower_operator(Scope *scope, const TfNode *node) {
    if (node->op && node->op->flags & TF_INERT) {
        define(scope, node, 0, NULL);
        return;
    }
    TfValue *args = TF_ARRAY(scope->session, TfValue, node->data_count);
    for (int i = 0; args && i < node->data_count; i++)
        args[i] = evaluate(scope, node->inputs[i]);
    TfCall c = {.b = scope->b,
                .session = scope->session,
                .op_name = node->op_name,
                .attrs = node->attrs,
                .input_count = node->data_count,
                .args = args};
    if (!args || builder_failed(scope->b))
        return;
    if (node->callee_count) {
        call_functions(scope, node, args);
    } else if (node->op) {
        tf_invoke(&c, node->op);
        define(scope, node, c.output_count, c.results);
    } else {
        builder_fail(scope->b, FR_UNSUPPORTED, "the operator is not supported");
    }
}

static void lower_by_role(Scope *scope, const TfNode *node) {
    switch (node->role) {
    case ROLE_OPERATOR:
    case ROLE_CALL:
    case ROLE_IF:
    case ROLE_CASE:
    case ROLE_WHILE:
        lower_operator(scope, node);
        break;
    case ROLE_CONSTANT:
    case ROLE_VARIABLE:
    case ROLE_HANDLE:
        define_copies(scope, node, 1, stored_value(scope, node));
        break;
    case ROLE_MERGE:
        lower_merges(scope, node);
        break;
    case ROLE_EXIT:
        lower_frame(scope, node->inner);
        break;
    case ROLE_INPUT:
    case ROLE_LOOP_VARIABLE:
        builder_fail(scope->b, FR_INVALID_MODEL, "nothing gives it a value");
        break;
    default:
        define_copies(scope, node, node->inner ? node->inner->side_count : 1 + (node->role == ROLE_SWITCH),
                      evaluate(scope, node->inputs[0]));
    }
}

static void lower_node(Scope *scope, const TfNode *node) {
    Builder *b = scope->b;
    const char *outer_name = b->name;
    b->name = node->name;
    if (tf_session_count(scope->session, b, 1))
        lower_by_role(scope, node);
    if (builder_failed(b))
        error_context(b->error, "%s '%s'", node->op_name, node->name);
    b->name = outer_name;
}

static void schedule(Tasks *tasks, Scope *scope, TfEdge edge) {
    /* A control dependency on the side of a branch only says where a node lies. */
    Scope *owner =
        edge.port < 0 && edge.node->region && edge.node->region != scope->region ? NULL : scope_of(scope, edge);
    if (owner && !VECTOR_PUSH(tasks, (Task){owner, edge.node, false}))
        builder_fail(scope->b, FR_OUT_OF_MEMORY, "out of host memory");
}

static void schedule_inputs(Tasks *tasks, Scope *scope, const TfNode *node) {
    if (node->role == ROLE_EXIT) {
        for (const TfNode *enter = node->inner->enters.first; enter; enter = enter->sibling)
            schedule(tasks, scope, enter->inputs[0]);
    } else if (node->role == ROLE_MERGE) {
        schedule(tasks, scope, node->inner->predicate);
    } else {
        for (int i = node->role == ROLE_SWITCH ? 1 : node->input_count; i-- > 0;)
            if (tf_computes_input(scope->graph, node, i))
                schedule(tasks, scope, node->inputs[i]);
    }
}

/* With its own stack, since a graph may be very deep. */
static void run_tasks(Scope *scope, TfEdge edge) {
    Tasks tasks = {0};
    for (schedule(&tasks, scope, edge); tasks.count && !builder_failed(scope->b);) {
        Task task = tasks.at[tasks.count - 1];
        const Outputs *outputs = outputs_of(task.scope, task.node);
        if (!outputs) {
            tasks.at[tasks.count - 1].inputs_are_ready = true;
            define(task.scope, task.node, -1, NULL);
            schedule_inputs(&tasks, task.scope, task.node);
            continue;
        }
        tasks.count--;
        if (outputs->count < 0 &&
            BUILDER_CHECK(scope->b, task.inputs_are_ready, "'%s' depends on itself", task.node->name))
            lower_node(task.scope, task.node);
    }
    VECTOR_FREE(&tasks);
}

static TfValue evaluate(Scope *scope, TfEdge edge) {
    Scope *owner = scope_of(scope, edge);
    if (owner && !outputs_of(owner, edge.node))
        run_tasks(scope, edge);
    const Outputs *outputs = owner && !builder_failed(scope->b) ? outputs_of(owner, edge.node) : NULL;
    if (!outputs || edge.port < 0)
        return (TfValue){0};
    TfValue value = edge.port < outputs->count ? outputs->at[edge.port] : (TfValue){0};
    BUILDER_CHECK(scope->b, value.tensor || value.variable, "%s '%s' has no output %d", edge.node->op_name,
                  edge.node->name, edge.port);
    return value;
}

void tf_lower(const Source *source, Builder *b) {
    const TfModel *model = (const TfModel *)source;
    TfSession session = {.root = b, .expansion.file_bytes = model->buffers.at[0]->size};
    TfValue *inputs = TF_ARRAY(&session, TfValue, source->input_count);
    TfValue *results = TF_ARRAY(&session, TfValue, source->output_count);
    for (int i = 0; results && i < source->input_count; i++)
        if (!source->inputs[i].optional || lowering_is_given(b, i))
            inputs[i].tensor = lowering_input(b, i, NULL);
    for (bool again = results && !builder_failed(b); again; again = tf_variables_settle(&session)) {
        Scope scope = {.session = &session, .b = b, .graph = &model->graph};
        for (int i = 0; i < source->input_count; i++)
            if (inputs[i].tensor)
                define(&scope, model->input_nodes[i], 1, &inputs[i]);
        lower_graph(&scope, results);
    }
    for (int i = 0; results && i < source->output_count; i++)
        tf_output(b, source->outputs[i].name, &results[i]);
    tf_session_end(&session);
}
