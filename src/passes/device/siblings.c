/* Products of one value with several constant matrices become one product, and their results its slices. */
#include "base/arithmetic.h"
#include "passes/match/epilogue.h"
#include "passes/match/match.h"
#include "passes/match/memory_order.h"
#include "passes/match/weights.h"
#include "passes/stages.h"

enum { MAX_SIBLINGS = 4, MAX_SCANNED_USERS = 64 };

typedef struct Sibling {
    const Node *product;
    double scale;
    const Value *bias;   /* or NULL */
    const Value *result; /* after both */
} Sibling;

typedef struct Siblings {
    Sibling at[MAX_SIBLINGS];
    int count;
} Siblings;

typedef struct Merging {
    bool merges_gated; /* it trades an epilogue for a wider launch */
    Users users;
    bool *merged; /* by node id */
} Merging;

static bool has_constant_weights(const Node *node) {
    if ((node->op != &op_matmul && node->op != &op_block_matmul) || node->epilogue ||
        !type_is_float(value_type(node->outputs[0])))
        return false;
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i] && (node->inputs[i]->kind != VALUE_CONSTANT || node->inputs[i]->uses > 1))
            return false;
    return node->op == &op_block_matmul || value_rank(node->inputs[1]) == 2;
}

static bool are_alike(const Node *a, const Node *b) {
    for (int i = 1; i <= PART_OPERANDS; i++) {
        const Value *x = node_input(a, i), *y = node_input(b, i);
        if (!x != !y || (x && value_type(x) != value_type(y)))
            return false;
    }
    return a->op == b->op && a->inputs[0] == b->inputs[0] && attrs_equal(a->op, a->attrs, b->attrs);
}

static Sibling describe(const Node *product) {
    Sibling s = {product, 1, NULL, product->outputs[0]};
    const Node *next = sole_user(s.result);
    double scale = 1;
    if (next && product->op == &op_matmul && match_scaled(next->outputs[0], &scale) == s.result) {
        s = (Sibling){product, scale, NULL, next->outputs[0]};
        next = sole_user(s.result);
    }
    const Value *bias = next && match_map(next->outputs[0], MAP_ADD) ? next->inputs[next->inputs[0] == s.result] : NULL;
    if (bias && bias->kind == VALUE_CONSTANT && value_is_per_column(bias) && same_shape(next->outputs[0], s.result))
        s = (Sibling){product, s.scale, bias, next->outputs[0]};
    return s;
}

/* Merging would cost it its epilogue, or cost a convolution its dense input. */
static bool is_better_alone(const Sibling *s) {
    const Node *next = s->result->consumer;
    return node_is_elementwise(next) || node_slides_window(next);
}

/* activation(gate) * up */
static bool is_gated(const Sibling *gate, const Sibling *up) {
    const Node *activation = sole_user(gate->result), *product = sole_user(up->result);
    return activation && product && activation->op == &op_map && activation->input_count == 1 &&
           match_map(product->outputs[0], MAP_MUL) && sole_user(activation->outputs[0]) == product;
}

static Siblings find_siblings(const Merging *m, const Node *node) {
    Siblings siblings = {{describe(node)}, 1};
    const Value *x = node->inputs[0];
    for (int i = 0; i < users_count(&m->users, x) && i < MAX_SCANNED_USERS && siblings.count < MAX_SIBLINGS; i++) {
        const Node *user = users_at(&m->users, x, i);
        if (user->id <= node->id || m->merged[user->id] || !has_constant_weights(user) || !are_alike(node, user))
            continue;
        Sibling s = describe(user);
        if (m->merges_gated && is_gated(&siblings.at[0], &s))
            return (Siblings){{siblings.at[0], s}, 2};
        if (m->merges_gated && is_gated(&s, &siblings.at[0]))
            return (Siblings){{s, siblings.at[0]}, 2};
        if (!is_better_alone(&siblings.at[0]) && !is_better_alone(&s))
            siblings.at[siblings.count++] = s;
    }
    return siblings;
}

static Shape columns_of(const Sibling *s) {
    return (Shape){1, {value_extent(s->result, -1)}};
}

static Value *multiply_parts(Rewrite *r, const Siblings *siblings, Value *x) {
    int count = 1;
    for (int i = 0; i < siblings->count; i++)
        count += (int)round_up(siblings->at[i].product->input_count - 1, PART_OPERANDS);
    Value **operands = builder_allocate(r->b, (size_t)count, sizeof(Value *));
    if (!operands)
        return NULL;
    count = 0;
    operands[count++] = x;
    for (const Sibling *s = siblings->at; s < siblings->at + siblings->count; s++)
        for (int i = 0; i < round_up(s->product->input_count - 1, PART_OPERANDS); i++)
            operands[count++] = rewrite_get(r, node_input(s->product, 1 + i));
    return builder_op(r->b, &op_block_matmul, siblings->at[0].product->attrs, count, operands);
}

/* NULL if a scale cannot be folded. */
static Value *join_matrices(Rewrite *r, const Siblings *siblings) {
    Builder *b = r->b;
    Value *parts[MAX_SIBLINGS];
    for (int i = 0; i < siblings->count; i++) {
        const Sibling *s = &siblings->at[i];
        Shape columns = columns_of(s);
        parts[i] = rewrite_get(r, s->product->inputs[1]);
        if (parts[i] && s->scale != 1)
            parts[i] = weights_scale(b, parts[i], 1, build_full(b, FR_F32, &columns, s->scale));
        if (!parts[i])
            return NULL;
    }
    Order order = order_in_memory(parts[0], NULL);
    for (int i = 0; i < siblings->count; i++)
        parts[i] = build_in_order(b, parts[i], &order);
    return build_from_order(b, build_concat(b, order.at[1], siblings->count, parts), &order);
}

static Value *add_biases(Rewrite *r, const Siblings *siblings, Value *y) {
    Builder *b = r->b;
    Value *parts[MAX_SIBLINGS];
    bool any = false;
    for (int i = 0; i < siblings->count; i++) {
        const Sibling *s = &siblings->at[i];
        Shape columns = columns_of(s);
        Value *bias = s->bias ? build_narrowed(b, rewrite_get(r, s->bias)) : build_like(b, s->result, 0);
        parts[i] = bias ? build_broadcast(b, build_merge_axes(b, bias, 0, value_rank(bias)), &columns) : NULL;
        any |= s->bias != NULL;
    }
    return any ? build_add(b, y, build_concat(b, 0, siblings->count, parts)) : y;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    Merging *m = r->context;
    if (m->merged[node->id] || !has_constant_weights(node))
        return m->merged[node->id];
    Siblings siblings = find_siblings(m, node);
    if (siblings.count < 2)
        return false;
    Value *joined = node->op == &op_matmul ? join_matrices(r, &siblings) : NULL;
    if (node->op == &op_matmul && !joined)
        return false;
    Value *all = add_biases(r, &siblings,
                            joined ? BUILD(r->b, node->op, node->attrs, inputs[0], joined)
                                   : multiply_parts(r, &siblings, inputs[0]));
    Dim start = DIM(0);
    for (const Sibling *s = siblings.at; s < siblings.at + siblings.count; s++) {
        rewrite_set(r, s->result, build_slice(r->b, all, -1, start, value_extent(s->result, -1), 1));
        start = dim_add(start, value_extent(s->result, -1));
        for (const Node *part = s->product; part;
             part = part->outputs[0] == s->result ? NULL : sole_user(part->outputs[0]))
            m->merged[part->id] = true;
    }
    return true;
}

static void begin(Rewrite *r) {
    Merging *m = builder_allocate(r->b, 1, sizeof *m);
    if (!m || !users_find(r->b, r->old, &m->users))
        return;
    m->merges_gated = ((const Merging *)r->context)->merges_gated;
    m->merged = builder_allocate(r->b, (size_t)r->old->nodes.count, sizeof(bool));
    r->context = m;
}

fr_status pass_siblings(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    if (capabilities->keep_constants)
        return FR_OK;
    return graph_rewrite(graph, &(Pass){.begin = begin, .visit = visit},
                         &(Merging){.merges_gated = capabilities->traits.merges_gated_products}, error);
}
