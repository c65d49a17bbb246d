#include "formats/layers/control.h"

#include "formats/layers/indexing.h"
#include "graph/rewrite.h"
#include "graph/source.h"

#include <string.h>

/* A loop of known length is unrolled if that takes no more nodes than this: it then fuses, and needs no host step. */
enum { UNROLLED_NODES = 512 };
enum { MOST_DEMANDED_TRIPS = 4096 };

typedef struct Subgraph {
    Graph *graph; /* NULL after a failure */
    Value *const *captures;
    int capture_count;
} Subgraph;

Value **new_values(Builder *b, int count) {
    return (Value **)builder_allocate(b, (size_t)count + 1, sizeof(Value *));
}

static Subgraph lower_subgraph(Builder *parent, const Body *body, int input_count, const Fact *facts) {
    Builder b;
    builder_begin_subgraph(&b, parent);
    Value **inputs = new_values(&b, input_count);
    for (int i = 0; inputs && i < input_count; i++)
        inputs[i] = builder_input(&b, NULL, &facts[i]);
    Value **outputs = builder_failed(&b) ? NULL : body->lower(body->context, &b, inputs);
    for (int i = 0; outputs && i < body->output_count; i++)
        builder_output(&b, NULL, outputs[i]);
    Subgraph lowered = {0};
    lowered.captures = builder_captures(&b, &lowered.capture_count);
    lowered.graph = builder_finish(&b);
    return lowered;
}

/* Adds a node whose inputs are `own`, and then what its subgraphs capture. */
static Value *const *add_node(Builder *b, const Op *op, const void *attrs, int own_count, Value *const *own,
                              int subgraph_count, const Subgraph *subgraphs) {
    int count = own_count;
    for (int i = 0; i < subgraph_count; i++)
        count += subgraphs[i].capture_count;
    Value **inputs = new_values(b, count);
    if (!inputs)
        return NULL;
    for (count = 0; count < own_count; count++)
        inputs[count] = own[count];
    for (int i = 0; i < subgraph_count; i++)
        for (int j = 0; j < subgraphs[i].capture_count; j++)
            inputs[count++] = subgraphs[i].captures[j];
    return builder_node(b, op, attrs, count, inputs);
}

/* Takes a failure back, into `reason`, if the model is its cause: another way of lowering may avoid it. */
static bool forgive(Builder *b, fr_error *reason) {
    fr_status status = b->error->status;
    if ((status != FR_INVALID_MODEL && status != FR_UNSUPPORTED) || (b->lowering && b->lowering->demanded))
        return false;
    *reason = *b->error;
    error_clear(b->error);
    return true;
}

/* After the other way: if that failed too, the first failure is the one to report. */
static Value *const *or_blame(Builder *b, Value *const *results, const fr_error *reason) {
    fr_error second;
    if (forgive(b, &second))
        *b->error = *reason;
    return builder_failed(b) ? NULL : results;
}

static bool read_known(Builder *b, Value *x, int64_t *number) {
    const Tensor *known = x && !type_is_boxed(value_type(x)) ? builder_constant(b, x) : NULL;
    if (known && tensor_count(known) == 1)
        *number = tensor_integer(known, 0);
    return known && tensor_count(known) == 1;
}

/* The other branch cannot run on values of these shapes, so a run that asks for it is refused. */
static Value *const *only_branch(Builder *b, Value *condition, bool holds, const Subgraph *branch) {
    builder_require_equal(b, build_read_dim(b, condition), DIM(holds),
                          "a condition must not choose a branch that is unsound for its operands");
    Value **results = new_values(b, branch->graph->outputs.count);
    if (results)
        builder_inline(b, branch->graph, branch->captures, results);
    return results;
}

static Value *const *branch_at_run_time(Builder *b, Value *condition, const Body *const *bodies, Subgraph *branches) {
    fr_error reason = {0};
    for (int i = 0; i < 2; i++) {
        branches[i] = lower_subgraph(b, bodies[i], 0, NULL);
        if (!branches[i].graph && !forgive(b, &reason))
            return NULL;
    }
    if (!reason.status) {
        IfAttrs attrs = {branches[0].graph, branches[1].graph, branches[0].capture_count};
        Value *const *results = add_node(b, &op_if, &attrs, 1, &condition, 2, branches);
        if (results || !forgive(b, &reason))
            return results;
    }
    bool one_is_unsound = !branches[0].graph != !branches[1].graph && reason.status == FR_INVALID_MODEL;
    if (one_is_unsound && !lowering_can_demand(b, condition))
        return only_branch(b, condition, branches[0].graph, &branches[!branches[0].graph]);
    const Body *taken = bodies[!lowering_decide(b, condition, build_read_dim, "the condition")];
    return builder_failed(b) ? or_blame(b, NULL, &reason) : taken->lower(taken->context, b, NULL);
}

Value *const *build_if(Builder *b, Value *condition, const Body *then_body, const Body *else_body) {
    const Body *bodies[] = {then_body, else_body};
    if (!BUILDER_CHECK(b, then_body->output_count == else_body->output_count,
                       "one branch gives %d results and the other %d", then_body->output_count,
                       else_body->output_count))
        return NULL;
    int64_t holds;
    if (read_known(b, condition, &holds))
        return bodies[!holds]->lower(bodies[!holds]->context, b, NULL);
    Subgraph branches[2] = {0};
    Value *const *results = branch_at_run_time(b, condition, bodies, branches);
    graph_release(branches[0].graph);
    graph_release(branches[1].graph);
    return results;
}

typedef struct Loop {
    Value *most, *start;
    int carried;
    Value *const *initial;
    const Body *body;
    int64_t first_trip; /* where earlier ones were unrolled */
} Loop;

static bool items_same(const Fact *x, const Fact *y) {
    return x && y ? x->type == y->type && shape_same(&x->shape, &y->shape) && items_same(x->item, y->item) : x == y;
}

/* Makes what the body takes general enough for what it gives. True if that changed it. */
static bool widen(Builder *b, Fact *taken, const Fact *initial, const Fact *given) {
    const Fact *item = join_items(b, taken->item, given->item);
    bool changed = !items_same(item, taken->item);
    taken->item = item;
    for (int axis = 0; given->shape.rank == taken->shape.rank && axis < taken->shape.rank; axis++) {
        Dim *extent = &taken->shape.at[axis];
        if (dim_same(*extent, initial->shape.at[axis]) && !dim_same(*extent, given->shape.at[axis])) {
            *extent = builder_fresh(b);
            changed = true;
        }
    }
    return changed;
}

static Value **lower_later_trip(const void *context, Builder *b, Value *const *inputs) {
    const Loop *loop = context;
    Value **shifted = new_values(b, loop->carried + 1);
    for (int i = 0; shifted && i <= loop->carried; i++)
        shifted[i] = i ? inputs[i] : build_with(b, MAP_ADD, inputs[0], (double)loop->first_trip);
    return shifted ? loop->body->lower(loop->body->context, b, shifted) : NULL;
}

static Subgraph lower_loop_body(Builder *b, const Loop *loop) {
    Fact *facts = builder_allocate(b, (size_t)loop->carried + 1, sizeof(Fact));
    for (int i = 0; facts && i <= loop->carried; i++)
        facts[i] = i ? loop->initial[i - 1]->fact : (Fact){.type = FR_I64};
    const Body later = {lower_later_trip, loop, loop->body->output_count};
    for (;;) {
        Subgraph body = lower_subgraph(b, loop->first_trip ? &later : loop->body, loop->carried + 1, facts);
        bool changed = false;
        for (int i = 1; body.graph && i <= loop->carried; i++)
            changed |= widen(b, &facts[i], &loop->initial[i - 1]->fact, &body.graph->outputs.at[i].value->fact);
        if (!changed)
            return body;
        graph_release(body.graph);
    }
}

static bool is_worth_unrolling(Builder *b, const Loop *loop, const Graph *body) {
    int64_t trips, starts = 1;
    double goes_on;
    return read_known(b, loop->most, &trips) && trips > 0 && trips <= UNROLLED_NODES / (body->nodes.count + 1) &&
           (!loop->start || read_known(b, loop->start, &starts)) && starts &&
           value_uniform(body->outputs.at[0].value, &goes_on) && goes_on != 0;
}

static Value *const *add_loop(Builder *b, const Loop *loop, const Subgraph *body) {
    Value **own = new_values(b, 2 + loop->carried);
    for (int i = 0; own && i < 2 + loop->carried; i++)
        own[i] = i == 0 ? loop->most : i == 1 ? loop->start : loop->initial[i - 2];
    return add_node(b, &op_loop, &(LoopAttrs){body->graph, loop->carried}, 2 + loop->carried, own, 1, body);
}

/* The trips from `first_trip` on as a node, or NULL, with no failure, if the carried values still change rank or type.
 */
static Value *const *try_rest(Builder *b, const Loop *loop, Value *const *state, int64_t first_trip) {
    Value *most = loop->most ? build_with(b, MAP_SUB, loop->most, (double)first_trip) : NULL;
    Loop rest = {most, state[0], loop->carried, state + 1, loop->body, first_trip};
    Subgraph lowered = lower_loop_body(b, &rest);
    Value *const *results = add_loop(b, &rest, &lowered);
    graph_release(lowered.graph);
    (void)forgive(b, &(fr_error){0});
    return results;
}

static bool can_be_known(Builder *b, const Value *x) {
    return !x || lowering_can_demand(b, x);
}

static bool takes_trip(Builder *b, const Loop *loop, Value *going, int trip) {
    int64_t most = INT64_MAX;
    bool is_open = loop->most && !read_known(b, loop->most, &most);
    return trip < most &&
           (!is_open ||
            lowering_decide(b, build_with(b, MAP_GREATER, loop->most, trip), build_read_dim, "the trip count")) &&
           (!going || lowering_decide(b, going, build_read_dim, "the loop's condition"));
}

/* Where the trips depend on the data, only those are unrolled that it takes for the carried values to settle. */
static Value *const *unroll(Builder *b, const Loop *loop) {
    int count = loop->body->output_count, trips = 0;
    Value ***given = (Value ***)builder_allocate(b, MOST_DEMANDED_TRIPS, sizeof(Value **));
    Value **state = new_values(b, count), *const *rest = NULL;
    if (!state)
        return NULL;
    state[0] = loop->start;
    memcpy((void *)(state + 1), (const void *)loop->initial, (size_t)loop->carried * sizeof(Value *));
    for (; !rest && takes_trip(b, loop, state[0], trips); trips++) {
        if (trips == MOST_DEMANDED_TRIPS)
            return builder_fail(b, FR_UNSUPPORTED, "the loop is too long to unroll");
        state[0] = build_integer(b, FR_I64, trips);
        if (!(given[trips] = loop->body->lower(loop->body->context, b, state)))
            return NULL;
        memcpy((void *)state, (void *)given[trips], ((size_t)loop->carried + 1) * sizeof(Value *));
        if (!can_be_known(b, loop->most) || !can_be_known(b, state[0]))
            rest = try_rest(b, loop, state, trips + 1);
    }
    Value **rows = new_values(b, trips);
    for (int i = loop->carried + 1; rows && i < count; i++) {
        for (int trip = 0; trip < trips; trip++)
            rows[trip] = given[trip][i];
        state[i] = build_stack(b, 0, trips, rows);
    }
    for (int i = 1; rest && i < count; i++)
        state[i] = i <= loop->carried ? rest[i - 1] : build_concat(b, 0, VALUE_LIST(state[i], rest[i - 1]));
    return builder_failed(b) ? NULL : state + 1;
}

static bool check_carried(Builder *b, int count, Value *const *values, int output_count) {
    for (int i = 0; i < count; i++)
        BUILDER_CHECK(b, values[i], "an input is missing");
    return BUILDER_CHECK(b, output_count >= 0, "the body gives fewer results than it carries");
}

Value *const *build_loop(Builder *b, Value *most, Value *start, int carried, Value *const *initial, const Body *body) {
    if (!check_carried(b, carried, initial, body->output_count - 1 - carried))
        return NULL;
    Loop loop = {most, start, carried, initial, body, 0};
    Subgraph lowered = lower_loop_body(b, &loop);
    bool unrolls = lowered.graph && is_worth_unrolling(b, &loop, lowered.graph);
    Value *const *results = unrolls ? unroll(b, &loop) : add_loop(b, &loop, &lowered);
    graph_release(lowered.graph);
    fr_error reason;
    return unrolls || !forgive(b, &reason) ? results : or_blame(b, unroll(b, &loop), &reason);
}

Value *const *build_scan(Builder *b, int carried, int scanned, Value *const *inputs, const Body *body) {
    int count = carried + scanned;
    Fact *facts = builder_allocate(b, (size_t)count + 1, sizeof(Fact));
    if (!check_carried(b, count, inputs, body->output_count - carried))
        return NULL;
    for (int i = 0; i < count; i++) {
        facts[i] = inputs[i]->fact;
        Shape *shape = &facts[i].shape;
        if (i >= carried && check_rank_between(b, inputs[i], 1, FR_MAX_RANK, "a scanned input"))
            memmove(shape->at, shape->at + 1, (size_t)--shape->rank * sizeof(Dim));
    }
    Subgraph lowered = lower_subgraph(b, body, count, facts);
    Value *const *results =
        add_node(b, &op_scan, &(ScanAttrs){lowered.graph, carried, scanned}, count, inputs, 1, &lowered);
    graph_release(lowered.graph);
    return results;
}
