/* Calls and branches. */
#include "formats/tf_ops/control.h"

#include "formats/tf_ops/lists.h"

void tf_push_operand(Builder *b, TfOperands *operands, Value *value) {
    if (!VECTOR_PUSH(operands, value))
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
}

Graph *tf_finish_subgraph(Builder *inner, TfOperands *operands) {
    int count = 0;
    Value *const *captured = builder_captures(inner, &count);
    for (int i = 0; i < count; i++)
        tf_push_operand(inner, operands, captured[i]);
    return builder_finish(inner);
}

Value *tf_build_truth(Builder *b, Value *condition) {
    if (rank_of(condition) > 0 && !dim_is(count_of(condition), 1))
        return build_dim(b, FR_BOOL, dim_less(DIM(0), count_of(condition)));
    return build_cast(b, build_scalar(b, builder_capture(b, condition)), FR_BOOL);
}

int tf_known_truth(Builder *b, Value *truth) {
    const Tensor *known = builder_constant(b, truth);
    return known ? tensor_integer(known, 0) != 0 : -1;
}

TfValue *tf_build_call(TfSession *session, Builder *b, const TfBody *body, int count, const TfValue *args) {
    BUILDER_CHECK(b, count == body->arg_count, "a function takes %d inputs, but is given %d", body->arg_count, count);
    TfValue *results = tf_session_enter(session, b) ? TF_ARRAY(session, TfValue, body->result_count) : NULL;
    if (results)
        body->lower(body, b, args, results);
    tf_session_leave(session);
    return builder_failed(b) ? NULL : results;
}

/* Makes a result of the two branches agree in kind, and declares its tensors. */
static void join_result(TfSession *session, Builder inner[2], TfValue *sides[2], int index) {
    TfValue *x = &sides[0][index], *y = &sides[1][index];
    *x = tf_list_settled(session, &inner[0], *x);
    *y = tf_list_settled(session, &inner[1], *y);
    if (tf_is_list(x) && tf_is_list(y)) {
        *x = tf_list_in_form(&inner[0], *x, y);
        *y = tf_list_in_form(&inner[1], *y, x);
    }
    if (x->kind != y->kind || x->variable != y->variable)
        builder_fail(inner, FR_UNSUPPORTED, "result %d is of another kind in each branch", index);
    for (int side = 0; side < 2; side++) {
        if (x->tensor)
            builder_output(&inner[side], NULL, sides[side][index].tensor);
        if (x->second)
            builder_output(&inner[side], NULL, sides[side][index].second);
    }
}

static TfValue *branch_at_run_time(TfSession *session, Builder *b, Value *truth, const TfBody branches[2], int count,
                                   const TfValue *args) {
    Builder inner[2];
    TfValue *sides[2];
    for (int side = 0; side < 2; side++) {
        builder_begin_subgraph(&inner[side], b);
        sides[side] = tf_build_call(session, &inner[side], &branches[side], count, args);
    }
    for (int i = 0; i < branches->result_count && sides[0] && sides[1]; i++)
        join_result(session, inner, sides, i);
    TfOperands operands = {0};
    tf_push_operand(b, &operands, truth);
    IfAttrs attrs = {.then_graph = tf_finish_subgraph(&inner[0], &operands)};
    attrs.then_inputs = operands.count - 1;
    attrs.else_graph = tf_finish_subgraph(&inner[1], &operands);
    Value *const *outputs = builder_node(b, &op_if, &attrs, operands.count, operands.at);
    graph_release(attrs.then_graph);
    graph_release(attrs.else_graph);
    VECTOR_FREE(&operands);
    if (!outputs || !sides[0])
        return NULL;
    for (TfValue *result = sides[0]; result < sides[0] + branches->result_count; result++) {
        result->tensor = result->tensor ? *outputs++ : NULL;
        result->second = result->second ? *outputs++ : NULL;
        result->blocks = NULL;
    }
    return sides[0];
}

TfValue *tf_build_if(TfSession *session, Builder *b, Value *condition, const TfBody branches[2], int count,
                     const TfValue *args) {
    Value *truth = tf_build_truth(b, condition);
    /* A flag that the caller passes, such as "training", rarely changes: each of its values gets its own graph. */
    if (truth && truth->kind == VALUE_INPUT && !b->parent)
        lowering_demand(b, truth, "the condition");
    int known = tf_known_truth(b, truth);
    if (!BUILDER_CHECK(b, branches[0].result_count == branches[1].result_count,
                       "the branches' results differ in number"))
        return NULL;
    return known < 0 ? branch_at_run_time(session, b, truth, branches, count, args)
                     : tf_build_call(session, b, &branches[!known], count, args);
}

/* The branches from `first` on. */
typedef struct Cases {
    TfSession *session;
    Value *index;
    const TfBody *branches;
    int first, end;
} Cases;

static void lower_cases(const TfBody *body, Builder *b, const TfValue *args, TfValue *results) {
    Cases later = *(const Cases *)body->code;
    TfBody choice[] = {later.branches[later.first], *body};
    Value *is_first = build_with(b, MAP_EQUAL, later.index, later.first++);
    choice[1].code = &later;
    if (later.first + 1 == later.end)
        choice[1] = later.branches[later.first];
    BUILDER_CHECK(b, choice[0].result_count == body->result_count, "the branches' results differ in number");
    const TfValue *chosen = tf_build_if(later.session, b, is_first, choice, body->arg_count, args);
    for (int i = 0; chosen && i < body->result_count; i++)
        results[i] = chosen[i];
}

TfValue *tf_build_case(TfSession *session, Builder *b, Value *index, const TfBody *branches, int branch_count,
                       int count, const TfValue *args) {
    TfBody all = {lower_cases, NULL, &(Cases){session, index, branches, 0, branch_count}, count,
                  branches->result_count};
    return tf_build_call(session, b, branch_count > 1 ? &all : branches, count, args);
}
