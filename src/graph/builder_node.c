/* Adding a node: check, look for an equal node, infer, lay out, then simplify, fold or keep. */
#include "base/limits.h"
#include "graph/attrs.h"
#include "graph/builder_state.h"

#include <string.h>

enum { MAX_EXPLAINED_INPUTS = 6, MAX_SIMPLIFY_DEPTH = 32 };

void builder_explain(Builder *b, const Node *node) {
    if (b->state->explained)
        return;
    b->state->explained = true;
    Text inputs = {0};
    for (int i = 0; i < node->input_count && i < MAX_EXPLAINED_INPUTS; i++)
        text_printf(&inputs, "%s%s", i ? ", " : " of ",
                    node->inputs[i] ? fact_label(&node->inputs[i]->fact).chars : "_");
    text_add(&inputs, node->input_count > MAX_EXPLAINED_INPUTS ? ", ..." : "");
    error_context(b->error, "%s%s", node_label(node).chars, text_view(&inputs));
    text_free(&inputs);
}

static bool check_inputs(Builder *b, const Node *node) {
    const Op *op = node->op;
    int count = node_own_input_count(node);
    if (!BUILDER_CHECK(b, count >= op->min_inputs, "it takes at least %d inputs, not %d", op->min_inputs, count) ||
        !BUILDER_CHECK(b, op->max_inputs < 0 || count <= op->max_inputs, "it takes at most %d inputs, not %d",
                       op->max_inputs, count))
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (!BUILDER_CHECK(b, node->inputs[i] || (i >= op->min_inputs && i < count), "input %d is missing", i))
            return false;
    return true;
}

static bool check_limits(Builder *b, const Node *node) {
    const Graph *subgraph;
    for (int k = 0; (subgraph = node_subgraph(node, k)); k++) {
        if (subgraph->depth + b->state->nesting >= LIMIT_NESTING)
            builder_fail(b, FR_LIMIT_EXCEEDED, "subgraphs are nested more than %d deep", LIMIT_NESTING);
        if (subgraph->symbols != b->graph->symbols)
            builder_fail(b, FR_INVALID_ARGUMENT, "a subgraph must share its parent's symbols");
    }
    if (b->graph->nodes.count >= LIMIT_NODES)
        builder_fail(b, FR_LIMIT_EXCEEDED, "a graph may have at most %d nodes", LIMIT_NODES);
    return !builder_failed(b);
}

/* Fills in the graph's own copy of what was asked for. */
static bool copy_request(Builder *b, const NodeRequest *request, Node *node) {
    Pool *pool = &b->graph->pool;
    const Op *op = request->op;
    for (; node->input_count < request->input_count; node->input_count++)
        node->inputs[node->input_count] = builder_capture(b, request->inputs[node->input_count]);
    if (builder_failed(b) || (request->attrs && attrs_check(op, request->attrs, b->error) != FR_OK) ||
        (request->epilogue && region_check(request->epilogue, b->error) != FR_OK))
        return false;
    node->attrs = attrs_copy(pool, op, request->attrs);
    node->epilogue = request->epilogue ? region_copy(pool, request->epilogue) : NULL;
    if (!node->attrs || (request->epilogue && !node->epilogue))
        return builder_fail_memory(b);
    return (request->attrs || attrs_check(op, node->attrs, b->error) == FR_OK) && check_inputs(b, node) &&
           check_limits(b, node);
}

static Node *new_node(Builder *b, const NodeRequest *request) {
    Node *node = builder_allocate(b, 1, sizeof *node);
    Value **inputs = builder_allocate(b, (size_t)request->input_count, sizeof(Value *));
    if (!node || !inputs)
        return NULL;
    *node = (Node){.op = request->op, .id = -1, .name = builder_current_name(b, request->op->name), .inputs = inputs};
    if (copy_request(b, request, node))
        return node;
    builder_explain(b, node);
    return NULL;
}

void builder_result_fact(Builder *b, const Fact *fact, const Dim *dims) {
    Value *value = builder_value(b, VALUE_COMPUTED, fact);
    if (!value)
        return;
    value->dims = builder_copy_dims(b, fact, dims);
    if (!VECTOR_PUSH(&b->state->results, value))
        builder_fail_memory(b);
}

void builder_result(Builder *b, fr_type type, const Shape *shape) {
    builder_result_fact(b, &(Fact){type, *shape, NULL}, NULL);
}

static bool has_own_symbols(const Node *node) {
    bool found = false;
    for (int i = 0; i < node->output_count; i++) {
        const Value *value = node->outputs[i];
        for (int axis = 0; axis < value_rank(value); axis++)
            found |= node_binds(node, value_extent(value, axis));
        for (int k = 0, count = value->dims ? fact_symbolic_count(&value->fact) : 0; k < count; k++)
            found |= node_binds(node, value->dims[k]);
    }
    return found;
}

/* The rest of the graph speaks of the symbols that the original bound, so its copy binds those and no new ones. */
static void restore_symbols(Builder *b, Node *node, const Node *original) {
    for (int i = 0; i < node->output_count && i < original->output_count; i++) {
        const Value *old = original->outputs[i];
        Fact fact = node->outputs[i]->fact;
        for (int axis = 0; axis < fact.shape.rank && axis < value_rank(old); axis++)
            if (node_binds(original, value_extent(old, axis)))
                fact.shape.at[axis] = value_extent(old, axis);
        for (int axis = 0; axis < fact.shape.rank && axis < value_rank(old); axis++)
            if (node_binds(node, fact.shape.at[axis]) && dim_is_constant(value_extent(old, axis)))
                fact.shape.at[axis] = value_extent(old, axis);
        Value *value = builder_value(b, VALUE_COMPUTED, &fact);
        if (!value)
            return;
        bool same_count = fact_symbolic_count(&fact) == fact_symbolic_count(&old->fact);
        value->dims = builder_copy_dims(b, &fact, same_count ? old->dims : NULL);
        node->outputs[i] = value;
    }
    /* Symbols made in between are not in its facts, so the wider range names no other. */
    if (original->first_symbol < original->end_symbol) {
        node->end_symbol = has_own_symbols(node) ? node->end_symbol : original->end_symbol;
        node->first_symbol = original->first_symbol;
    }
}

static void apply_epilogue(Builder *b, const Node *node) {
    const Region *epilogue = node->epilogue;
    if (BUILDER_CHECK(b,
                      node->output_count >= 1 && epilogue->output_count == 1 && !node->op->view &&
                          epilogue->shape.rank == value_rank(node->outputs[0]),
                      "an epilogue needs a first result of its own shape")) {
        node->outputs[0]->fact.type = epilogue->steps[epilogue->outputs[0]].type;
        node->outputs[0]->dims = NULL;
    }
}

static void lay_out(const Node *node) {
    if (node->op->view) {
        Layout layout = node->inputs[0]->layout;
        bool expressed = node->op->view(node, &layout) && dim_is_valid(layout.offset);
        for (int axis = 0; axis < FR_MAX_RANK; axis++) {
            layout.strides[axis] = axis < value_rank(node->outputs[0]) ? layout.strides[axis] : DIM(0);
            expressed &= dim_is_valid(layout.strides[axis]);
        }
        if (expressed)
            node->outputs[0]->layout = layout;
    }
    for (int i = 0; node->op->in_place && i < node->output_count; i++) {
        const Value *overwritten = node_input(node, node->op->in_place(node, i));
        if (overwritten)
            node->outputs[i]->layout = overwritten->layout;
    }
}

static bool infer(Builder *b, Node *node, const Node *original) {
    BuilderState *state = b->state;
    bool may_bind = (node->op->flags & OP_DYNAMIC) || node_subgraph(node, 0);
    int first_result = state->results.count;
    Node bare = *node;
    bare.input_count = node_own_input_count(node);
    bare.epilogue = NULL;
    node->first_symbol = may_bind ? symbols_count(b->graph->symbols) : 0;
    node->op->infer(b, &bare);
    node->end_symbol = may_bind ? symbols_count(b->graph->symbols) : 0;
    int count = state->results.count - first_result;
    state->results.count = first_result;
    node->outputs = builder_allocate(b, (size_t)count, sizeof(Value *));
    if (!node->outputs)
        return false;
    for (; node->output_count < count; node->output_count++)
        node->outputs[node->output_count] = state->results.at[first_result + node->output_count];
    if (original)
        restore_symbols(b, node, original);
    if (may_bind && !has_own_symbols(node))
        node->first_symbol = node->end_symbol = 0;
    for (int i = 0; i < count; i++) {
        node->outputs[i]->producer = node;
        node->outputs[i]->index = i;
    }
    if (node->epilogue)
        apply_epilogue(b, node);
    if (!builder_failed(b))
        lay_out(node);
    return !builder_failed(b);
}

static void mark_static(const Node *node) {
    bool is_static = node_can_fold(node);
    for (int i = 0; i < node->input_count; i++)
        is_static &= !node->inputs[i] || node->inputs[i]->is_static;
    for (int i = 0; i < node->output_count; i++)
        is_static &= shape_is_constant(&node->outputs[i]->fact.shape);
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i]->is_static = is_static && node->first_symbol == node->end_symbol;
}

static Value *simplify(Builder *b, const Node *node) {
    if (!node->op->simplify || b->state->simplify_depth == MAX_SIMPLIFY_DEPTH)
        return NULL;
    b->state->simplify_depth++;
    Value *simpler = node->op->simplify(b, node);
    b->state->simplify_depth--;
    return simpler == node->outputs[0] ? NULL : simpler;
}

/* Values that make the node unnecessary, or NULL. */
static Value *const *replacements(Builder *b, const Node *node) {
    Value *value = NULL;
    if (node->output_count == 1 && !node->epilogue) {
        value = builder_propagate_dims(b, node);
        value = value || builder_failed(b) ? value : simplify(b, node);
    }
    if (!value)
        return builder_failed(b) ? NULL : builder_fold(b, node);
    Value **results = builder_allocate(b, 1, sizeof(Value *));
    if (results)
        results[0] = value;
    return results;
}

static Value *const *keep(Builder *b, Node *node) {
    if (builder_failed(b) || !VECTOR_PUSH(&b->graph->nodes, node))
        return builder_fail_memory(b);
    node->id = b->graph->nodes.count - 1;
    for (int k = 0; node_subgraph(node, k); k++)
        graph_retain(node_subgraph(node, k));
    return node->outputs;
}

static bool can_merge(const Node *node) {
    return !(node->op->flags & OP_IMPURE) && !node->op->in_place && !node_subgraph(node, 0);
}

Value *const *builder_add(Builder *b, const NodeRequest *request) {
    Node *node = new_node(b, request);
    if (!node)
        return NULL;
    const Node *original = request->keeps_symbols_of;
    bool merges = can_merge(node) && !original;
    Value *const *results = merges ? cse_find(&b->state->cse, node) : NULL;
    if (results)
        return results;
    if (infer(b, node, original)) {
        mark_static(node);
        results = original ? NULL : replacements(b, node);
        results = results ? results : keep(b, node);
    }
    if (results && merges && !cse_add(&b->state->cse, node, results))
        builder_fail_memory(b);
    if (!builder_failed(b))
        return results;
    builder_explain(b, node);
    return NULL;
}

Value *const *builder_node(Builder *b, const Op *op, const void *attrs, int input_count, Value *const *inputs) {
    return builder_add(b, &(NodeRequest){.op = op, .attrs = attrs, .input_count = input_count, .inputs = inputs});
}

Value *builder_op_with_epilogue(Builder *b, const Op *op, const void *attrs, const Region *epilogue, int input_count,
                                Value *const *inputs) {
    Value *const *results = builder_add(b, &(NodeRequest){op, attrs, epilogue, input_count, inputs, NULL});
    return results ? results[0] : NULL;
}

Value *builder_op(Builder *b, const Op *op, const void *attrs, int input_count, Value *const *inputs) {
    return builder_op_with_epilogue(b, op, attrs, NULL, input_count, inputs);
}

const Node *builder_probe(Builder *b, const Op *op, const void *attrs, int input_count, Value *const *inputs) {
    if (builder_failed(b))
        return NULL;
    b->state->probing = true;
    Node *node = new_node(b, &(NodeRequest){.op = op, .attrs = attrs, .input_count = input_count, .inputs = inputs});
    bool sound = node && infer(b, node, NULL);
    b->state->probing = b->state->explained = false;
    if (b->error->status != FR_OUT_OF_MEMORY)
        error_clear(b->error);
    return sound ? node : NULL;
}
