/* What is computed at load: small constants as they are added, larger ones on demand, and symbolic contents. */
#include "graph/builder_state.h"
#include "tensor/mapped_files.h"

/* Folding a small result at once must not mean reading much more than this. */
enum { EAGER_OPERAND_ELEMENTS = 1 << 16 };

static void note_symbolic(void *found, Dim dim) {
    *(bool *)found |= !dim_is_constant(dim);
}

static bool has_symbolic_attrs(const Node *node) {
    bool found = false;
    node_visit_dims(node, note_symbolic, &found);
    return found;
}

bool node_is_computable(const Node *node) {
    const Op *op = node->op;
    return (op->evaluate || op->view || op->expand) && !(op->flags & OP_IMPURE) && !op->in_place && !node->epilogue &&
           !node_subgraph(node, 0);
}

bool node_can_fold(const Node *node) {
    return node_is_computable(node) && !has_symbolic_attrs(node);
}

static const Tensor *known_contents(const Builder *b, const Value *value) {
    return value->constant ? value->constant : map_get(&b->state->folded, (void *)&value, sizeof(Value *));
}

/* Takes over the tensor's reference, until the builder finishes. */
static const Tensor *store(Builder *b, Map *map, const Value *value, Tensor *tensor) {
    if (!VECTOR_PUSH(&b->state->references, tensor->buffer)) {
        tensor_release(tensor);
        return builder_fail_memory(b);
    }
    const Tensor *kept = pool_copy(&b->state->scratch, tensor, sizeof *tensor);
    return kept && map_put(map, (void *)&value, sizeof(Value *), kept) ? kept : builder_fail_memory(b);
}

static void release_tensors(Tensor *tensors, int count) {
    for (int i = 0; tensors && i < count; i++)
        tensor_release(&tensors[i]);
    memory_free(tensors);
}

/* The results of a node whose inputs' contents are known, for release_tensors. A subgraph may never run, so what fails
 * there is left to fail at run time. */
static Tensor *compute(Builder *b, const Node *node) {
    if (!builder_spend_on(b, node)) {
        builder_explain(b, node);
        return NULL;
    }
    Tensor *in = NEW_ARRAY(Tensor, node->input_count), *out = NEW_ARRAY(Tensor, node->output_count);
    for (int i = 0; in && i < node->input_count; i++)
        if (node->inputs[i])
            in[i] = *known_contents(b, node->inputs[i]);
    fr_status status = in && out ? node_evaluate(node, in, FR_NO_TYPE, out, b->error) : fail_memory(b->error);
    for (int i = 0; in && i < node->input_count; i++)
        tensor_drop_pages(&in[i]);
    memory_free(in);
    if (status == FR_OK) {
        builder_count_results(b, node, out);
        return out;
    }
    release_tensors(out, node->output_count);
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i]->is_static = false;
    if (b->parent && status != FR_OUT_OF_MEMORY)
        error_clear(b->error);
    else
        builder_explain(b, node);
    return NULL;
}

static bool compute_and_store(Builder *b, const Node *node) {
    Tensor *out = compute(b, node);
    for (int i = 0; out && i < node->output_count; i++)
        store(b, &b->state->folded, node->outputs[i], &out[i]);
    memory_free(out);
    return out && !builder_failed(b);
}

const Tensor *builder_contents(Builder *b, Value *value) {
    if (builder_failed(b) || !value || !value->is_static)
        return NULL;
    if (known_contents(b, value))
        return known_contents(b, value);
    while (!builder_owns(b, value) && b->parent)
        b = b->parent;
    VECTOR(const Value *) pending = {0};
    bool room = VECTOR_PUSH(&pending, value), sound = true;
    while (room && sound && pending.count) {
        int waiting = pending.count;
        const Value *next = pending.at[waiting - 1];
        if (known_contents(b, next)) {
            pending.count--;
            continue;
        }
        const Node *node = next->producer;
        for (int i = 0; room && i < node->input_count; i++)
            if (node->inputs[i] && !known_contents(b, node->inputs[i]))
                room = VECTOR_PUSH(&pending, node->inputs[i]);
        sound = next->is_static && (pending.count > waiting || !room || compute_and_store(b, node));
    }
    VECTOR_FREE(&pending);
    value->is_static = sound;
    return !room ? builder_fail_memory(b) : sound ? known_contents(b, value) : NULL;
}

const Tensor *builder_constant(Builder *b, Value *value) {
    const Tensor *contents = builder_contents(b, value);
    if (!contents || tensor_is_dense(contents))
        return contents;
    const Tensor *known = map_get(&b->state->dense, (void *)&value, sizeof(Value *));
    Tensor dense;
    if (known || !builder_spend(b, (double)tensor_bytes(contents)) ||
        densify_within_limit(contents, &dense, b->error) != FR_OK)
        return known;
    return store(b, &b->state->dense, value, &dense);
}

const Tensor *builder_constant_within_limits(Builder *b, Value *value) {
    if (builder_failed(b))
        return NULL;
    const Tensor *contents = builder_constant(b, value);
    if (b->error->status != FR_LIMIT_EXCEEDED)
        return contents;
    error_clear(b->error);
    for (; b; b = b->parent)
        b->state->explained = false;
    return NULL;
}

static int64_t elements(int count, Value *const *values) {
    int64_t total = 0;
    for (int i = 0; i < count && total <= INT32_MAX; i++)
        total += values[i] ? shape_count(&values[i]->fact.shape).value : 0;
    return total;
}

static bool inputs_are_constants(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->constant)
            return false;
    return true;
}

/* An op that binds symbols is folded whenever it can be, since that is the only way for its extents to be known. */
static bool dynamic_can_fold(Builder *b, const Node *node) {
    bool known = node->op->evaluate && node_can_fold(node);
    for (int i = 0; known && i < node->input_count; i++)
        known = !node->inputs[i] || node->inputs[i]->is_static;
    for (int i = 0; known && i < node->input_count; i++)
        known = !node->inputs[i] || builder_constant_within_limits(b, node->inputs[i]);
    return known && builder_can_afford(b, node);
}

static bool folds_at_once(Builder *b, const Node *node) {
    const Op *op = node->op;
    if (op->flags & OP_DYNAMIC)
        return dynamic_can_fold(b, node);
    if (!node->output_count || !node->outputs[0]->is_static || !inputs_are_constants(node))
        return false;
    bool is_small = elements(node->output_count, node->outputs) <= EAGER_FOLD_ELEMENTS;
    if (op->view) /* one that needs a copy must not spread a broadcast out */
        return is_small || node->outputs[0]->layout.base != node->outputs[0] ||
               (!tensor_overlaps_itself(node->inputs[0]->constant) && builder_can_afford(b, node));
    return is_small && !b->keep_constants && !(op->flags & OP_KEEP_UNFOLDED) &&
           elements(node->input_count, node->inputs) <= EAGER_OPERAND_ELEMENTS && builder_can_afford(b, node);
}

static bool gives_nothing(const Node *node) {
    bool empty = node->output_count && !(node->op->flags & (OP_IMPURE | OP_DYNAMIC)) && !node->op->in_place;
    for (int i = 0; empty && i < node->output_count; i++) {
        const Shape *shape = &node->outputs[i]->fact.shape;
        empty = shape_is_constant(shape) && dim_is(shape_count(shape), 0);
    }
    return empty;
}

static Tensor tensor_of_fact(const Fact *fact, void *data) {
    int64_t shape[FR_MAX_RANK];
    shape_extents(&fact->shape, shape);
    return tensor_over(fact->type, fact->shape.rank, shape, data);
}

Value *const *builder_fold(Builder *b, const Node *node) {
    bool empty = gives_nothing(node);
    Tensor *out = !empty && folds_at_once(b, node) ? compute(b, node) : NULL;
    Value **results = empty || out ? builder_allocate(b, (size_t)node->output_count, sizeof(Value *)) : NULL;
    for (int i = 0; results && i < node->output_count; i++) {
        const Fact *fact = &node->outputs[i]->fact;
        Tensor tensor = out ? out[i] : tensor_of_fact(fact, NULL);
        results[i] = builder_tensor_like(b, &tensor, fact->item);
    }
    release_tensors(out, node->output_count);
    return results;
}

/* A static value has no `dims` until something symbolic needs them. */
static void fill_static_dims(Builder *b, Value *value) {
    if (!value || value->dims || !value->is_static || fact_symbolic_count(&value->fact) < 0)
        return;
    const Tensor *contents = builder_contents(b, value);
    const Value *constant = contents ? builder_tensor(b, contents) : NULL;
    value->dims = constant ? constant->dims : NULL;
}

/* Stands a ticket for each of the inputs' Dims, and has the op move the tickets. Ticket 0 is the zero that pads. */
typedef struct Tickets {
    Dim dims[2 * MAX_SYMBOLIC_ELEMENTS + 1];
    int64_t numbers[2 * MAX_SYMBOLIC_ELEMENTS + 1];
    int count;
} Tickets;

static bool issue_tickets(Builder *b, const Node *node, Tickets *tickets, Tensor *in) {
    for (int i = 0; i < node->input_count; i++) {
        Value *input = node->inputs[i];
        if (!input)
            continue;
        if (i < 32 && node->op->index_inputs >> i & 1) {
            const Tensor *positions = builder_contents(b, input);
            if (!positions)
                return false;
            in[i] = *positions;
            continue;
        }
        int count = fact_symbolic_count(&input->fact);
        if (!input->dims || tickets->count + count > COUNT_OF(tickets->dims))
            return false;
        in[i] = tensor_of_fact(&(Fact){FR_I64, input->fact.shape, NULL}, &tickets->numbers[tickets->count]);
        for (int k = 0; k < count; k++, tickets->count++) {
            tickets->dims[tickets->count] = input->dims[k];
            tickets->numbers[tickets->count] = tickets->count;
        }
    }
    return true;
}

static bool move_dims(Builder *b, const Node *node, int count, Dim *dims) {
    const Op *op = node->op;
    if (!(op->view || (op->evaluate && (op->flags & OP_MOVES_DATA))) || !node_can_fold(node))
        return false;
    Tickets tickets = {.count = 1};
    Tensor *in = NEW_ARRAY(Tensor, node->input_count), out = {0};
    fr_error error = {0};
    bool moved = in && issue_tickets(b, node, &tickets, in) && node_evaluate(node, in, FR_I64, &out, &error) == FR_OK;
    for (int i = 0; moved && i < count; i++)
        dims[i] = tickets.dims[tensor_integer(&out, i)];
    if (!in || error.status == FR_OUT_OF_MEMORY)
        builder_fail_memory(b);
    tensor_release(&out);
    memory_free(in);
    return moved;
}

static bool has_symbolic_input(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->dims && !node->inputs[i]->is_static)
            return true;
    return false;
}

/* Shapes that a model computes in i32 are followed as if nothing wrapped. A run in which something would is tried again
 * with its shapes as constants, which do wrap: see state_run. */
static void require_no_wrap(Builder *b, const Dim *dims, int count) {
    for (int i = 0; i < count; i++) {
        builder_require_at_most(b, dims[i], DIM(INT32_MAX), "an extent in i32 must not overflow");
        builder_require_at_most(b, DIM(INT32_MIN), dims[i], "an extent in i32 must not overflow");
    }
}

Value *builder_propagate_dims(Builder *b, const Node *node) {
    Value *result = node->outputs[0];
    int count = fact_symbolic_count(&result->fact);
    if (count < 0 || (result->is_static && node->input_count) || (node->op->flags & OP_IMPURE) || node->op->in_place)
        return NULL;
    for (int i = 0, count_to_fill = has_symbolic_input(node) ? node->input_count : 0; i < count_to_fill; i++)
        fill_static_dims(b, node->inputs[i]);
    Dim dims[MAX_SYMBOLIC_ELEMENTS];
    if (!result->dims &&
        (node->op->evaluate_dims ? node->op->evaluate_dims(node, dims) : move_dims(b, node, count, dims)))
        result->dims = builder_copy_dims(b, &result->fact, dims);
    if (result->dims && value_type(result) == FR_I32 && node->op->evaluate_dims && node->input_count)
        require_no_wrap(b, result->dims, count);
    if (!result->dims || node->first_symbol < node->end_symbol)
        return NULL;
    int64_t storage[MAX_SYMBOLIC_ELEMENTS];
    Tensor tensor = tensor_of_fact(&result->fact, storage);
    for (int i = 0; i < count; i++) {
        if (!dim_is_constant(result->dims[i]))
            return NULL;
        element_set_integer(tensor.type, tensor_element(&tensor, i), result->dims[i].value);
    }
    return builder_tensor(b, &tensor);
}
