/* The last rewrite before a graph runs: see legalize in placement.h. */
#include "base/limits.h"
#include "base/map.h"
#include "ops/ops.h"
#include "runtime/prepare/placement.h"

typedef struct Legalizer {
    const Devices *devices;
    bool expanded; /* the nodes that an expansion added have not been visited */
    Map tables;    /* a value that is gathered from to its dense copy */
} Legalizer;

static Value *copied(Builder *b, Value *value) {
    return BUILD(b, &op_copy, NULL, value);
}

/* A constant is rearranged once, here, unless it is a broadcast that would grow large. */
static Value *densified(Builder *b, Value *value) {
    int64_t first, end;
    const Tensor *constant = value->constant;
    if (!constant || !tensor_span(constant, &first, &end) ||
        (int64_t)tensor_bytes(constant) > end - first + LIMIT_FOLDED_BYTES)
        return copied(b, value);
    Tensor dense;
    if (builder_failed(b) || tensor_densify(constant, &dense, b->error))
        return NULL;
    Value *result = builder_tensor(b, &dense);
    tensor_release(&dense);
    return result && !value_is_dense(result) ? copied(b, result) : result;
}

/* Sampling gathers from one image for each corner, so those share a copy. */
static Value *dense_operand(Rewrite *r, const Node *node, int input, Value *value) {
    Map *tables = node->op == &op_gather && input == 0 ? &((Legalizer *)r->context)->tables : NULL;
    Value *dense = tables ? map_get(tables, (const void *)&value, sizeof(Value *)) : NULL;
    if (!dense && (dense = densified(r->b, value)) && tables &&
        !map_put(tables, (const void *)&value, sizeof(Value *), dense))
        return builder_fail(r->b, FR_OUT_OF_MEMORY, "out of host memory");
    return dense;
}

static void expand(Rewrite *r, const Node *node, Value *const *inputs) {
    Legalizer *legalizer = r->context;
    if (!node->op->expand || node->epilogue) {
        builder_fail(r->b, FR_UNSUPPORTED, "no device runs %s", node_label(node).chars);
        return;
    }
    Value **results = builder_allocate(r->b, (size_t)node->output_count, sizeof(Value *));
    if (results)
        node->op->expand(r->b, node, inputs, results);
    for (int i = 0; i < node->output_count && !builder_failed(r->b); i++)
        rewrite_set(r, node->outputs[i], results[i]);
    legalizer->expanded = true;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    const Devices *devices = ((Legalizer *)r->context)->devices;
    if (node_is_control(node))
        return false;
    Node probe = *node;
    probe.inputs = builder_allocate(r->b, (size_t)node->input_count, sizeof(Value *));
    if (!probe.inputs)
        return true;
    for (int i = 0; i < node->input_count; i++)
        probe.inputs[i] = inputs[i];
    if (node_is_view(node)) {
        Layout layout = inputs[0]->layout;
        if (!node->op->view(&probe, &layout))
            probe.inputs[0] = densified(r->b, inputs[0]);
    } else {
        Executor executor = executor_for(devices, &probe);
        if (executor == EXECUTOR_COUNT) {
            expand(r, node, inputs);
            return true;
        }
        for (int i = 0; i < node->input_count && !builder_failed(r->b); i++)
            if (!executor_takes(devices, executor, &probe, i))
                probe.inputs[i] = dense_operand(r, node, i, inputs[i]);
    }
    if (!builder_failed(r->b))
        rewrite_copy(r, node, probe.inputs);
    return true;
}

static bool fills_its_storage(const Value *value) {
    const Value *base = value->layout.base;
    return value_is_dense(value) && dim_is(value->layout.offset, 0) &&
           dim_same(shape_count(&value->fact.shape), shape_count(&base->fact.shape));
}

/* `claimed` holds the storage that earlier outputs took. */
static Value *in_own_storage(Builder *b, Value *value, Map *claimed) {
    if (builder_failed(b))
        return NULL;
    const Value *base = value->layout.base;
    if (base->kind != VALUE_COMPUTED || !fills_its_storage(value) || map_get(claimed, &base, sizeof(Value *)))
        return copied(b, value);
    return map_put(claimed, &base, sizeof(Value *), base) ? value
                                                          : builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
}

/* What the slot will hold, read out of any slot before the first is overwritten. */
static Value *next_of(Rewrite *r, const Slot *slot, Map *claimed) {
    Value *current = rewrite_get(r, slot->current), *next = rewrite_get(r, slot->next);
    if (builder_failed(r->b))
        return NULL;
    if (!shape_same(&current->fact.shape, &next->fact.shape))
        return in_own_storage(r->b, next, claimed);
    bool in_place = next->layout.base == current && fills_its_storage(next);
    return !in_place && next->layout.base->kind == VALUE_SLOT ? copied(r->b, next) : next;
}

static void commit_slots(Rewrite *r, Map *claimed) {
    Builder *b = r->b;
    int count = r->old->slots.count;
    Value **next = builder_allocate(b, (size_t)count, sizeof(Value *));
    for (int i = 0; next && i < count; i++)
        next[i] = next_of(r, &r->old->slots.at[i], claimed);
    for (int i = 0; next && i < count && !builder_failed(b); i++) {
        const Slot *slot = &r->old->slots.at[i];
        Value *current = rewrite_get(r, slot->current);
        b->name = slot->name;
        if (next[i]->layout.base != current && shape_same(&current->fact.shape, &next[i]->fact.shape))
            next[i] = BUILD(b, &op_assign, NULL, current, next[i]);
        builder_set_slot(b, current, next[i]);
    }
}

static void end(Rewrite *r) {
    Map claimed = {0};
    for (int i = 0; i < r->old->outputs.count; i++) {
        const Output *output = &r->old->outputs.at[i];
        r->b->name = output->name ? output->name : "output";
        builder_output(r->b, output->name, in_own_storage(r->b, rewrite_get(r, output->value), &claimed));
    }
    commit_slots(r, &claimed);
    map_free(&claimed);
}

fr_status legalize(Graph **graph, const Devices *devices, bool keep_constants, fr_error *error) {
    Legalizer legalizer = {.devices = devices};
    Pass pass = {.visit = visit, .end = end, .keep_constants = keep_constants};
    do {
        legalizer.expanded = false;
        fr_status status = graph_rewrite(graph, &pass, &legalizer, error);
        map_free(&legalizer.tables);
        TRY(status);
    } while (legalizer.expanded);
    return FR_OK;
}
