/* While loops. A file does not say which variables change, which of their extents vary, or what shape a list's items
 * have. So the body is lowered under the narrowest guess, and again with a wider one until its results fit. */
#include "formats/tf_ops/control.h"
#include "formats/tf_ops/lists.h"

enum { MOST_UNROLLED_TRIPS = 128, MOST_UNROLLED_WORK = 8192, PARTS = 2 };

typedef struct Carried {
    TfValue initial;
    bool changes;            /* otherwise the body reads `initial` itself, which keeps weights constant */
    unsigned varying[PARTS]; /* a bit for each axis of `tensor` and `second` */
} Carried;

typedef struct Loop {
    TfSession *session;
    const TfBody *condition, *body;
    int count;
    Carried *carried;
    int first_inner_symbol; /* of the attempt in progress */
} Loop;

static Value **part_of(TfValue *value, int part) {
    return part ? &value->second : &value->tensor;
}

static Value *goes_on(const Loop *loop, Builder *b, const TfValue *values) {
    const TfValue *results = tf_build_call(loop->session, b, loop->condition, loop->count, values);
    return results ? tf_build_truth(b, results[0].tensor) : NULL;
}

/* Runs the loop at load time. NULL, with no failure, if it is long or its length is not known. */
static const TfValue *unroll(const Loop *loop, Builder *b, const TfValue *values) {
    int64_t start = loop->session->expansion.nodes;
    for (int trip = 0; values && trip <= MOST_UNROLLED_TRIPS; trip++) {
        int known = tf_known_truth(b, goes_on(loop, b, values));
        if (known <= 0 || loop->session->expansion.nodes - start > MOST_UNROLLED_WORK)
            return known == 0 ? values : NULL;
        values = tf_build_call(loop->session, b, loop->body, loop->count, values);
    }
    return NULL;
}

static bool can_unroll(const Loop *loop, Builder *b, const TfValue *initial) {
    Builder scratch;
    builder_begin_subgraph(&scratch, b);
    bool ends = unroll(loop, &scratch, initial) != NULL;
    graph_release(builder_finish(&scratch));
    return ends;
}

static void note_newest_symbol(void *newest, int symbol) {
    *(int *)newest = symbol > *(int *)newest ? symbol : *(int *)newest;
}

static bool is_inner(const Loop *loop, Dim dim) {
    int newest = -1;
    dim_visit_symbols(dim, note_newest_symbol, &newest);
    return newest >= loop->first_inner_symbol;
}

/* Gives the initial list the form that the body's result has. */
static void reform_list(const Loop *loop, Builder *inner, Carried *carried, TfValue result) {
    if (result.kind == TF_LIST && is_inner(loop, extent_of(result.tensor, 1)))
        result = tf_list_in_form(inner, result, &(TfValue){.kind = TF_RAGGED_LIST});
    for (int axis = 1; axis < rank_of(result.tensor); axis++)
        if (is_inner(loop, extent_of(result.tensor, axis)))
            builder_fail(inner, FR_UNSUPPORTED, "the items of a tensor list may differ in their first extent only");
    TfValue reformed = tf_list_in_form(inner->parent, carried->initial, &result);
    if (reformed.kind == carried->initial.kind)
        builder_fail(inner, FR_UNSUPPORTED, "a loop replaces a tensor list with one of another form");
    *carried = (Carried){.initial = reformed, .changes = true};
}

static bool widen_extents(Builder *inner, unsigned *varying, const Value *taken, const Value *given) {
    unsigned before = *varying;
    if (rank_of(taken) != rank_of(given))
        builder_fail(inner, FR_UNSUPPORTED, "a loop changes the rank of a variable");
    for (int axis = 0; axis < rank_of(taken); axis++)
        *varying |= (unsigned)!dim_same(extent_of(taken, axis), extent_of(given, axis)) << axis;
    return *varying != before;
}

static bool is_unchanged(Builder *inner, const TfValue *arg, const TfValue *result) {
    return arg->kind == result->kind && arg->variable == result->variable &&
           builder_capture(inner, arg->tensor) == builder_capture(inner, result->tensor) &&
           builder_capture(inner, arg->second) == builder_capture(inner, result->second);
}

/* True if the guess had to be widened. */
static bool widen(const Loop *loop, Builder *inner, Carried *carried, TfValue *arg, TfValue *result) {
    if (!carried->changes && is_unchanged(inner, arg, result))
        return false;
    if (tf_is_list(arg) && tf_is_list(result)) {
        *result = tf_list_in_form(inner, *result, arg);
        if (arg->kind != result->kind) {
            reform_list(loop, inner, carried, *result);
            return true;
        }
    }
    if (arg->kind != result->kind || arg->kind == TF_VARIABLE || !result->tensor)
        builder_fail(inner, FR_UNSUPPORTED, "a loop changes the kind of a variable");
    bool widened = !carried->changes;
    carried->changes = true;
    for (int part = 0; part < PARTS; part++)
        widened |= widen_extents(inner, &carried->varying[part], *part_of(arg, part), *part_of(result, part));
    return widened;
}

static TfValue declare_arg(Builder *inner, const Carried *carried, TfOperands *operands) {
    TfValue arg = carried->initial;
    for (int part = 0; carried->changes && part < PARTS && *part_of(&arg, part); part++) {
        Value **value = part_of(&arg, part);
        Fact fact = (*value)->fact;
        for (int axis = 0; axis < fact.shape.rank; axis++)
            if (carried->varying[part] >> axis & 1)
                fact.shape.at[axis] = builder_fresh(inner);
        tf_push_operand(inner, operands, *value);
        *value = builder_input(inner, NULL, &fact);
    }
    return arg;
}

/* Lowers the body, and declares its outputs if the guess holds. */
static bool attempt(Loop *loop, Builder *inner, TfOperands *operands) {
    TfValue *args = TF_ARRAY(loop->session, TfValue, loop->count);
    if (!args)
        return false;
    loop->first_inner_symbol = symbols_count(inner->graph->symbols);
    builder_input(inner, NULL, &(Fact){.type = FR_I64});
    for (int i = 0; i < loop->count; i++)
        args[i] = declare_arg(inner, &loop->carried[i], operands);
    TfValue *results = tf_build_call(loop->session, inner, loop->body, loop->count, args);
    bool widened = false;
    for (int i = 0; results && i < loop->count; i++) {
        results[i] = tf_list_settled(loop->session, inner, results[i]);
        widened |= widen(loop, inner, &loop->carried[i], &args[i], &results[i]);
    }
    if (!results || widened)
        return false;
    builder_output(inner, NULL, goes_on(loop, inner, results));
    for (int i = 0; i < loop->count; i++)
        for (int part = 0; loop->carried[i].changes && part < PARTS && *part_of(&args[i], part); part++)
            builder_output(inner, NULL, *part_of(&results[i], part));
    return true;
}

static Value *const *build_loop_node(Loop *loop, Builder *b, Value *starts) {
    Value *const *outputs = NULL;
    while (!outputs && !builder_failed(b)) {
        Builder inner;
        TfOperands operands = {0};
        builder_begin_subgraph(&inner, b);
        tf_push_operand(b, &operands, NULL);
        tf_push_operand(b, &operands, starts);
        bool fits = attempt(loop, &inner, &operands);
        LoopAttrs attrs = {.carried = operands.count - 2};
        attrs.body = tf_finish_subgraph(&inner, &operands);
        if (fits && BUILDER_CHECK(b, attrs.carried > 0, "the loop changes nothing, so it would never end"))
            outputs = builder_node(b, &op_loop, &attrs, operands.count, operands.at);
        graph_release(attrs.body);
        VECTOR_FREE(&operands);
    }
    return outputs;
}

TfValue *tf_build_while(TfSession *session, Builder *b, const TfBody *condition, const TfBody *body, int count,
                        const TfValue *initial) {
    BUILDER_CHECK(b, condition->result_count == 1 && body->result_count == count,
                  "a loop's condition must give one result, and its body one for each variable");
    Loop loop = {.session = session, condition, body, count, TF_ARRAY(session, Carried, count)};
    TfValue *results = TF_ARRAY(session, TfValue, count);
    if (!results)
        return NULL;
    session->loops++;
    const TfValue *unrolled = can_unroll(&loop, b, initial) ? unroll(&loop, b, initial) : NULL;
    for (int i = 0; i < count; i++) {
        results[i] = unrolled ? unrolled[i] : tf_list_settled(session, b, initial[i]);
        results[i].blocks = NULL;
        loop.carried[i].initial = results[i];
    }
    Value *const *outputs = unrolled ? NULL : build_loop_node(&loop, b, goes_on(&loop, b, results));
    session->loops--;
    for (int i = 0; outputs && i < count; i++) {
        results[i] = loop.carried[i].initial;
        for (int part = 0; loop.carried[i].changes && part < PARTS && *part_of(&results[i], part); part++)
            *part_of(&results[i], part) = *outputs++;
    }
    return builder_failed(b) ? NULL : results;
}
