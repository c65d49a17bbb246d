/* Runs each op that can work in any order of axes in the order in which its operand lies, and hands on a view.
 *
 * The transposes that loaders put around convolutions then meet and cancel, so that images stay channels-last. And
 * element-wise work moves up past transposes and reshapes to the product or region that it can fuse with. */
#include "passes/device/arrangement.h"
#include "passes/match/match.h"
#include "passes/stages.h"

enum { MAX_LOOKAHEAD = 8 };

typedef struct Layouts {
    Builder *b;
    const int64_t *typical;
    const Order *wanted; /* by old id */
} Layouts;

/* What running in an operand's arrangement gains, from least to most. */
typedef enum Gain { NOTHING, READS_IN_ORDER, JOINS_REGION, SAVES_COPY, JOINS_PRODUCT } Gain;

static Gain gain_of(const Value *x, const Shape *shape) {
    Shape own = shape_with_rank(&x->fact.shape, shape->rank);
    if (x->is_static || x->layout.base->kind == VALUE_CONSTANT || !shape_same(&own, shape))
        return NOTHING;
    for (int axis = 0; axis < value_rank(x); axis++)
        if (dim_is(x->layout.strides[axis], 0) && !dim_is(value_extent(x, axis), 1))
            return NOTHING;
    const Node *maker = x->layout.base->producer;
    if (!maker || !dim_same(shape_count(shape), shape_count(&x->layout.base->fact.shape)))
        return READS_IN_ORDER;
    if (node_is_product(maker))
        return JOINS_PRODUCT;
    if (node_is_elementwise(maker) || (node_works_on_rows(maker) && maker->op != &op_rotary))
        return JOINS_REGION;
    return is_copying_reshape(x->layout.base) ? SAVES_COPY : READS_IN_ORDER;
}

/* Of equals the later is taken: the earlier has more likely been stored for another reader. */
static Value *find_leader(int count, Value *const *inputs, const Shape *shape, Gain *best) {
    Value *leader = NULL;
    *best = NOTHING;
    for (int i = 0; i < count; i++) {
        Gain gain = gain_of(inputs[i], shape);
        if (gain > *best || (leader && gain == *best && inputs[i]->layout.base->id > leader->layout.base->id)) {
            leader = inputs[i];
            *best = gain;
        }
    }
    return leader;
}

/* Runs the node in the shape of the value that its leading operand is a view of, or NULL if that gains nothing. Either
 * way it reports the order in which that operand lies. */
static Value *run_at_source(const Layouts *l, const Node *node, Value *const *inputs, Order *order, Gain *gain) {
    const Shape *shape = node_domain(node);
    Value *leader = find_leader(node->input_count, inputs, shape, gain);
    *order = order_identity(shape->rank);
    if (!leader || !(leader = build_to_rank(l->b, leader, shape->rank)))
        return NULL;
    *order = order_in_memory(leader, l->typical);
    const Value *stored = *gain >= JOINS_REGION ? build_stored_in_order(l->b, leader, order) : NULL;
    if (!stored || !is_whole_storage(stored))
        return NULL;
    const Value *base = stored->layout.base;
    Arrangement arrangement = arrangement_in(shape, *order);
    arrangement.shape = (is_copying_reshape(base) ? base->producer->inputs[0] : base)->fact.shape;
    return build_arranged(l->b, node, inputs, &arrangement);
}

/* `y` views a node that has moved ahead of a copy. It moves on to the product before that, if there is one. */
static Value *move_on_to_product(const Layouts *l, Value *y, const Order *order) {
    const Value *base = y->layout.base;
    Order own_order;
    Gain gain = NOTHING;
    if (!node_is_elementwise(base->producer) || value_rank(base) == 0)
        return y;
    Value *moved = run_at_source(l, base->producer, base->producer->inputs, &own_order, &gain);
    Shape ordered = shape_in_order(&y->fact.shape, order);
    if (!moved || gain != JOINS_PRODUCT || !dim_same(shape_count(&ordered), shape_count(&moved->fact.shape)))
        return y;
    return build_from_order(l->b, build_reshape(l->b, moved, &ordered), order);
}

static Value *run_near_operand(const Layouts *l, const Node *node, Value *const *inputs) {
    Order order;
    Gain gain = NOTHING;
    Value *y = run_at_source(l, node, inputs, &order, &gain);
    if (y)
        return gain == SAVES_COPY ? move_on_to_product(l, y, &order) : y;
    /* It is a kernel of its own, which may as well write what its readers would otherwise copy. */
    const Order *wanted = &l->wanted[node->outputs[0]->id];
    Arrangement arrangement =
        arrangement_in(node_domain(node), wanted->rank && node_is_elementwise(node) ? *wanted : order);
    return build_arranged(l->b, node, inputs, &arrangement);
}

static Value *run_along_axes(const Layouts *l, const Node *node, Value *const *inputs) {
    int leader = 0;
    while (node->op == &op_concat && leader + 1 < node->input_count &&
           gain_of(inputs[leader], &inputs[leader]->fact.shape) == NOTHING)
        leader++;
    Order order = l->wanted[node->outputs[0]->id];
    if (order.rank == 0 || (node->op != &op_concat && node->op != &op_pad))
        order = order_in_memory(inputs[leader], l->typical);
    return order_is_identity(&order) ? NULL : build_along_axes_in_order(l->b, node, inputs, &order);
}

/* The rows of a product that were copied into a matrix, if the model takes the result apart again and they can be read
 * where they were. */
static Value *unflattened(const Layouts *l, const Node *product, Value *x) {
    const Node *next = sole_user(product->outputs[0]);
    for (int step = 0; step < MAX_LOOKAHEAD && node_is_elementwise(next); step++)
        next = sole_user(next->outputs[0]);
    if (!is_copying_reshape(x) || !next || next->op != &op_reshape || value_rank(next->outputs[0]) < 2 ||
        !same_shape(next->inputs[0], product->outputs[0]) ||
        !dim_same(value_extent(next->outputs[0], -1), value_extent(product->outputs[0], -1)))
        return x;
    Shape shape = next->outputs[0]->fact.shape;
    shape.at[shape.rank - 1] = value_extent(x, -1);
    Value *rows = dim_same(shape_count(&shape), shape_count(&x->fact.shape)) ? build_reshape(l->b, x, &shape) : NULL;
    return rows && !is_copying_reshape(rows) ? rows : x;
}

/* A product with one matrix takes its rows in any order. */
static Value *run_rows_in_order(const Layouts *l, const Node *node, Value *const *inputs) {
    if (node_input(node, 2) || node_input(node, 3) || value_rank(inputs[1]) != 2)
        return NULL;
    Value *x = unflattened(l, node, inputs[0]);
    Order order = order_in_memory(x, l->typical);
    if (order.at[order.rank - 1] != order.rank - 1)
        return NULL;
    Value *y = BUILD(l->b, &op_matmul, node->attrs, build_stored_in_order(l->b, x, &order), inputs[1]);
    return build_reshape(l->b, build_from_order(l->b, y, &order), &node->outputs[0]->fact.shape);
}

/* For a reshape that only merges axes: axis i of the result is made of the operand's from first[i] to first[i + 1]. */
static bool find_merged_axes(const Shape *from, const Shape *to, int *first) {
    int end = 0;
    for (int axis = 0; axis < to->rank; axis++) {
        first[axis] = end;
        while (!dim_same(shape_product(from, first[axis], end), to->at[axis]))
            if (++end > from->rank)
                return false;
    }
    first[to->rank] = from->rank;
    return dim_is(shape_product(from, end, from->rank), 1);
}

/* A reshape that must copy anyway, as a shuffle of pixels or channels does, copies into the order that is wanted. */
static Value *copy_in_order(Builder *b, const Value *copy, const Order *wanted) {
    Value *x = copy->producer->inputs[0];
    int first[FR_MAX_RANK + 1];
    if (order_is_identity(wanted) || !find_merged_axes(&x->fact.shape, &copy->fact.shape, first))
        return NULL;
    Order order = {0};
    for (int place = 0; place < wanted->rank; place++)
        for (int axis = first[wanted->at[place]]; axis < first[wanted->at[place] + 1]; axis++)
            order.at[order.rank++] = axis;
    Shape ordered = shape_in_order(&copy->fact.shape, wanted);
    return build_from_order(b, build_reshape(b, build_in_order(b, x, &order), &ordered), wanted);
}

/* Axes that were merged by a copy and then split again can be viewed where they came from. */
static Value *view_before_copy(const Layouts *l, Value *y) {
    Order order = order_in_memory(y, l->typical);
    Value *source = build_stored_in_order(l->b, y, &order);
    return source && !is_copying_reshape(source->layout.base) ? build_from_order(l->b, source, &order) : NULL;
}

static Value *run_view(const Layouts *l, const Node *node, Value *x) {
    Value *y = build_as_stored(l->b, BUILD(l->b, node->op, node->attrs, x));
    if (!y || !is_copying_reshape(y->layout.base))
        return y;
    Value *better =
        y == y->layout.base ? copy_in_order(l->b, y, &l->wanted[node->outputs[0]->id]) : view_before_copy(l, y);
    return better ? better : y;
}

static Value *relocated(const Layouts *l, const Node *node, Value *const *inputs) {
    if (node_is_view(node))
        return run_view(l, node, inputs[0]);
    if (node->op == &op_matmul)
        return run_rows_in_order(l, node, inputs);
    Value *y = node_is_elementwise(node) || node_works_on_rows(node) ? run_near_operand(l, node, inputs) : NULL;
    return y || !node_works_along_axes(node) ? y : run_along_axes(l, node, inputs);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    const Value *result = node->output_count == 1 ? node->outputs[0] : NULL;
    if (!result || node->epilogue || value_rank(result) == 0 || result->dims || !type_is_common(value_type(result)))
        return false;
    Value *y = relocated(r->context, node, inputs);
    if (!y || !same_shape(y, result))
        return false;
    rewrite_set(r, result, y);
    return true;
}

static void begin(Rewrite *r) {
    Layouts *l = r->context = builder_allocate(r->b, 1, sizeof *l);
    const int64_t *typical = typical_symbols(r->b);
    if (l && typical)
        *l = (Layouts){r->b, typical, wanted_orders(r->b, r->old, typical)};
}

fr_status pass_layout(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {.begin = begin, .visit = visit, .keep_constants = capabilities->keep_constants};
    return graph_rewrite(graph, &pass, NULL, error);
}
