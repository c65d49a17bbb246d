/* The shape rules of control flow. The runtime runs these ops itself. */
#include "ops/rules.h"

/* A subgraph as its node sees it. */
typedef struct Body {
    const Graph *graph;
    int symbol_count;
    bool *is_inner; /* by symbol: it has a value only while the subgraph runs */
} Body;

static const Value *body_output(const Body *body, int index) {
    return body->graph->outputs.at[index].value;
}

static void mark_value_symbols(const Value *value, bool *marks) {
    for (int axis = 0; value && axis < value_rank(value); axis++)
        dim_mark_symbols(value_extent(value, axis), marks);
    for (int64_t i = 0; value && value->dims && i < shape_count(&value->fact.shape).value; i++)
        dim_mark_symbols(value->dims[i], marks);
}

/* A symbol is inner if the subgraph's inputs or dynamic nodes mention it, and the node's own inputs do not. */
static bool body_open(Builder *b, const Node *node, const Graph *graph, int input_count, Body *body) {
    *body = (Body){.graph = graph, .symbol_count = symbols_count(b->graph->symbols)};
    if (!BUILDER_CHECK(b, graph && graph->symbols == b->graph->symbols, "a subgraph is missing") ||
        !BUILDER_CHECK(b, graph->inputs.count == input_count, "a subgraph takes %d inputs, but is given %d",
                       graph->inputs.count, input_count))
        return false;
    body->is_inner = NEW_ARRAY(bool, 2 * (size_t)body->symbol_count);
    if (!body->is_inner)
        return builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    bool *is_outer = body->is_inner + body->symbol_count;
    for (int i = 0; i < node->input_count; i++)
        mark_value_symbols(node->inputs[i], is_outer);
    for (int i = 0; i < graph->inputs.count; i++)
        mark_value_symbols(graph->inputs.at[i], body->is_inner);
    for (int i = 0; i < graph->nodes.count; i++) {
        const Node *inner = graph->nodes.at[i];
        for (int j = 0; inner->op->flags & OP_DYNAMIC && j < inner->output_count; j++)
            mark_value_symbols(inner->outputs[j], body->is_inner);
    }
    for (int symbol = 0; symbol < body->symbol_count; symbol++)
        body->is_inner[symbol] &= !is_outer[symbol];
    return true;
}

static bool is_inner(const Body *body, Dim dim) {
    for (int symbol = 0; !dim_is_constant(dim) && symbol < body->symbol_count; symbol++)
        if (body->is_inner[symbol] && dim_mentions(dim, symbol))
            return true;
    return false;
}

/* Extents that are not both constant are compared when the subgraph runs. */
static bool check_agrees(Builder *b, const Fact *given, const Fact *wanted, bool extents, const char *what, int index) {
    bool agrees = given->type == wanted->type && given->shape.rank == wanted->shape.rank;
    for (int axis = 0; agrees && extents && axis < given->shape.rank; axis++) {
        Dim x = given->shape.at[axis], y = wanted->shape.at[axis];
        agrees = !dim_is_constant(x) || !dim_is_constant(y) || x.value == y.value;
    }
    return BUILDER_CHECK(b, agrees, "%s %d is %s on one side and %s on the other", what, index, fact_label(given).chars,
                         fact_label(wanted).chars);
}

/* Checks the node's inputs from `first` against the subgraph's inputs [first_inner, end_inner). */
static bool check_arguments(Builder *b, const Node *node, int first, const Body *body, int first_inner, int end_inner) {
    for (int i = first_inner; i < end_inner; i++) {
        int outer = first + i - first_inner;
        if (!check_present(b, node, outer, outer + 1) ||
            !check_agrees(b, &node->inputs[outer]->fact, &body->graph->inputs.at[i]->fact, true, "subgraph input", i))
            return false;
    }
    return true;
}

static bool check_single(Builder *b, const Value *value, fr_type type, const char *what) {
    Dim count = shape_count(&value->fact.shape);
    return check_type(b, value, type, what) &&
           BUILDER_CHECK(b, !dim_is_constant(count) || count.value == 1, "%s must have one element, but it is %s", what,
                         fact_label(&value->fact).chars);
}

static void infer_branch_results(Builder *b, const Body *branches) {
    int count = branches[0].graph->outputs.count;
    if (!BUILDER_CHECK(b, count == branches[1].graph->outputs.count, "one branch gives %d results and the other %d",
                       count, branches[1].graph->outputs.count))
        return;
    for (int i = 0; i < count; i++) {
        Fact fact = body_output(&branches[0], i)->fact;
        const Fact *other = &body_output(&branches[1], i)->fact;
        if (!check_agrees(b, &fact, other, false, "branch result", i))
            return;
        for (int axis = 0; axis < fact.shape.rank; axis++)
            if (!dim_same(fact.shape.at[axis], other->shape.at[axis]) || is_inner(&branches[0], fact.shape.at[axis]))
                fact.shape.at[axis] = builder_fresh(b);
        fact.item = join_items(b, fact.item, other->item);
        builder_result_fact(b, &fact, NULL);
    }
}

static void infer_if(Builder *b, const Node *node) {
    const IfAttrs *attrs = node->attrs;
    if (!check_single(b, node->inputs[0], FR_BOOL, "the condition") ||
        !BUILDER_CHECK(b, attrs->then_inputs >= 0 && attrs->then_inputs < node->input_count,
                       "the first branch takes more inputs than there are"))
        return;
    int then_inputs = (int)attrs->then_inputs, else_inputs = node->input_count - 1 - then_inputs;
    Body branches[2] = {0};
    if (body_open(b, node, attrs->then_graph, then_inputs, &branches[0]) &&
        body_open(b, node, attrs->else_graph, else_inputs, &branches[1]) &&
        check_arguments(b, node, 1, &branches[0], 0, then_inputs) &&
        check_arguments(b, node, 1 + then_inputs, &branches[1], 0, else_inputs))
        infer_branch_results(b, branches);
    memory_free(branches[0].is_inner);
    memory_free(branches[1].is_inner);
}

const Op op_if = {
    .name = "if",
    .flags = OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = -1,
    OP_ATTRS(IfAttrs, FIELD(IfAttrs, then_graph, FIELD_GRAPH), FIELD(IfAttrs, else_graph, FIELD_GRAPH),
             FIELD(IfAttrs, then_inputs, FIELD_INT)),
    .infer = infer_if,
};

/* Gives false if the rows cannot be stacked. */
static bool stacked_fact(Builder *b, const Value *row, Dim rows, Fact *fact) {
    if (!check_result_rank(b, value_rank(row) + 1))
        return false;
    *fact = row->fact;
    fact->shape = (Shape){1, {rows}};
    shape_append(&fact->shape, &row->fact.shape, 0, value_rank(row));
    return true;
}

static void infer_loop_results(Builder *b, const Node *node, const Body *body, int carried) {
    for (int i = 0; i < carried; i++) {
        Fact fact = node->inputs[2 + i]->fact;
        const Fact *taken = &body->graph->inputs.at[1 + i]->fact, *given = &body_output(body, 1 + i)->fact;
        if (!check_agrees(b, given, taken, true, "carried value", i))
            return;
        for (int axis = 0; axis < fact.shape.rank; axis++)
            if (!dim_same(fact.shape.at[axis], taken->shape.at[axis]) && !dim_is_constant(taken->shape.at[axis]))
                fact.shape.at[axis] = builder_fresh(b);
        fact.item = join_items(b, fact.item, given->item);
        builder_result_fact(b, &fact, NULL);
    }
    Dim trips = body->graph->outputs.count > 1 + carried ? builder_fresh(b) : DIM(0);
    for (int i = 1 + carried; i < body->graph->outputs.count; i++) {
        Fact fact;
        if (!stacked_fact(b, body_output(body, i), trips, &fact))
            return;
        for (int axis = 1; axis < fact.shape.rank; axis++)
            if (is_inner(body, fact.shape.at[axis]))
                fact.shape.at[axis] = builder_fresh(b);
        builder_result_fact(b, &fact, NULL);
    }
}

static void infer_loop(Builder *b, const Node *node) {
    const LoopAttrs *attrs = node->attrs;
    const Value *most = node_input(node, 0), *start = node_input(node, 1);
    int passed = node->input_count > 2 ? node->input_count - 2 : 0;
    Body body = {0};
    if ((!most || check_single(b, most, FR_I64, "the trip count")) &&
        (!start || check_single(b, start, FR_BOOL, "the condition")) &&
        body_open(b, node, attrs->body, 1 + passed, &body) &&
        BUILDER_CHECK(b, attrs->carried >= 0 && attrs->carried <= passed && attrs->carried < body.graph->outputs.count,
                      "the loop lacks inputs or results for its %lld carried values", (long long)attrs->carried) &&
        check_agrees(b, &(Fact){.type = FR_I64}, &body.graph->inputs.at[0]->fact, true, "subgraph input", 0) &&
        check_single(b, body_output(&body, 0), FR_BOOL, "the body's condition") &&
        check_arguments(b, node, 2, &body, 1, 1 + passed))
        infer_loop_results(b, node, &body, (int)attrs->carried);
    memory_free(body.is_inner);
}

const Op op_loop = {
    .name = "loop",
    .flags = OP_DYNAMIC,
    .max_inputs = -1,
    OP_ATTRS(LoopAttrs, FIELD(LoopAttrs, body, FIELD_GRAPH), FIELD(LoopAttrs, carried, FIELD_INT)),
    .infer = infer_loop,
};

/* Checks the scanned inputs, and gives the number of trips. */
static Dim scan_trips(Builder *b, const Node *node, const Body *body, int first, int end) {
    Dim trips = DIM(0);
    for (int i = first; i < end; i++) {
        const Value *x = node->inputs[i];
        if (!check_ranks(b, x, 1, FR_MAX_RANK, "a scanned input"))
            break;
        Fact row = {.type = value_type(x)};
        shape_append(&row.shape, &x->fact.shape, 1, value_rank(x));
        check_agrees(b, &row, &body->graph->inputs.at[i]->fact, true, "subgraph input", i);
        trips = i == first ? value_extent(x, 0)
                           : builder_unify(b, trips, value_extent(x, 0), "scanned inputs must have one length");
    }
    return trips;
}

/* `dim` in the node's terms: an inner symbol that is an extent of the body's inputs stands for the given extent. */
static Dim outer_extent(const Node *node, const Body *body, Dim dim) {
    for (int i = 0; i < node->input_count; i++) {
        const Value *inner = body->graph->inputs.at[i];
        for (int back = 1; back <= value_rank(inner); back++) {
            int symbol = dim_symbol(value_extent(inner, -back));
            if (symbol >= 0 && body->is_inner[symbol])
                dim = dim_substitute(dim, symbol, value_extent(node->inputs[i], -back));
        }
    }
    return dim;
}

static void infer_scan_results(Builder *b, const Node *node, const Body *body, int carried, Dim trips) {
    for (int i = 0; i < body->graph->outputs.count && !builder_failed(b); i++) {
        const Value *given = body_output(body, i);
        Fact fact = given->fact;
        if (i >= carried && !stacked_fact(b, given, trips, &fact))
            return;
        if (i < carried && check_agrees(b, &given->fact, &node->inputs[i]->fact, true, "carried value", i))
            fact = node->inputs[i]->fact;
        for (int axis = 1; i >= carried && axis < fact.shape.rank; axis++) {
            fact.shape.at[axis] = outer_extent(node, body, fact.shape.at[axis]);
            if (is_inner(body, fact.shape.at[axis]))
                builder_fail(b, FR_UNSUPPORTED, "the shape of stacked result %d depends on the data", i - carried);
        }
        builder_result_fact(b, &fact, NULL);
    }
}

static void infer_scan(Builder *b, const Node *node) {
    const ScanAttrs *attrs = node->attrs;
    int count = node->input_count;
    Body body = {0};
    if (check_present(b, node, 0, count) && body_open(b, node, attrs->body, count, &body) &&
        BUILDER_CHECK(b,
                      attrs->carried >= 0 && attrs->carried <= body.graph->outputs.count && attrs->scanned > 0 &&
                          attrs->scanned <= count - attrs->carried,
                      "the scan lacks inputs or results for its %lld carried and %lld scanned values",
                      (long long)attrs->carried, (long long)attrs->scanned)) {
        int carried = (int)attrs->carried, unchanged = carried + (int)attrs->scanned;
        Dim trips = scan_trips(b, node, &body, carried, unchanged);
        if (check_arguments(b, node, 0, &body, 0, carried) &&
            check_arguments(b, node, unchanged, &body, unchanged, count))
            infer_scan_results(b, node, &body, carried, trips);
    }
    memory_free(body.is_inner);
}

const Op op_scan = {
    .name = "scan",
    .min_inputs = 1,
    .max_inputs = -1,
    OP_ATTRS(ScanAttrs, FIELD(ScanAttrs, body, FIELD_GRAPH), FIELD(ScanAttrs, carried, FIELD_INT),
             FIELD(ScanAttrs, scanned, FIELD_INT)),
    .infer = infer_scan,
};
