/* Runs each op that can work in any order of axes in the order in which its operand lies, and hands on a view.
 *
 * The transposes that loaders put around convolutions then meet and cancel, so that images stay channels-last. And
 * element-wise work moves up past transposes and reshapes to the product or region that it can fuse with. */
#include "passes/match.h"
#include "passes/memory_order.h"
#include "passes/stages.h"

#include <string.h>

typedef struct Layouts {
    const int64_t *typical;
    const Order *wanted; /* by old id */
} Layouts;

/* Where a node runs: its axes are put in `order`, which gives `ordered`, and that is reshaped to `shape`. */
typedef struct Frame {
    Order order;
    Shape ordered, shape;
} Frame;

/* However many views led to it, all of a value's storage is at most one reshape away from that value. */
static Value *as_stored(Builder *b, Value *x) {
    return x && is_whole_storage(x) ? build_reshape(b, x->layout.base, &x->fact.shape) : x;
}

static Value *in_order(Builder *b, Value *x, const Order *order) {
    return as_stored(b, build_in_order(b, x, order));
}

/* What running in an operand's frame gains, from least to most. */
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
    if (node_is_elementwise(maker) || node_is_row_reduction(maker) || maker->op == &op_norm || maker->op == &op_softmax)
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

static Frame frame_in(const Shape *shape, Order order) {
    Shape ordered = shape_in_order(shape, &order);
    return (Frame){order, ordered, ordered};
}

/* An operand in the frame's shape, or one that broadcasts to it. NULL if that would take a copy. */
static Value *enter(Builder *b, Value *x, const Frame *frame) {
    if (dim_is(shape_count(&x->fact.shape), 1))
        return build_reshape(b, x, &(Shape){0});
    x = in_order(b, x, &frame->order);
    if (!x || shape_same(&frame->ordered, &frame->shape))
        return x;
    Layout layout = layout_broadcast(x, &frame->ordered);
    if (!layout_reshape(&layout, &frame->ordered, &frame->shape))
        return NULL;
    Shape narrow = frame->shape;
    for (int axis = 0; axis < narrow.rank; axis++)
        if (dim_is(layout.strides[axis], 0))
            narrow.at[axis] = DIM(1);
    if (dim_same(shape_count(&narrow), shape_count(&x->fact.shape)))
        return as_stored(b, build_reshape(b, x, &narrow));
    return build_reshape(b, build_broadcast(b, x, &frame->ordered), &frame->shape);
}

static bool keeps_rows(const Frame *frame) {
    int last = frame->order.rank - 1;
    return frame->order.at[last] == last && frame->shape.rank > 0 &&
           dim_same(frame->shape.at[frame->shape.rank - 1], frame->ordered.at[last]);
}

typedef union AnyAttrs {
    AxisAttrs axis;
    CumulateAttrs cumulate;
    PadAttrs pad;
    ReduceAttrs reduce;
    ResizeAttrs resize;
    SoftmaxAttrs softmax;
} AnyAttrs;

/* For an element-wise node, or one that works on each row. NULL if the frame does not suit it. */
static Value *run_in_frame(Builder *b, const Node *node, Value *const *inputs, const Frame *frame) {
    Value *operands[3];
    if (!node_is_elementwise(node) && !keeps_rows(frame))
        return NULL;
    for (int i = 0; i < node->input_count; i++)
        if (!(operands[i] = enter(b, inputs[i], frame)))
            return NULL;
    AnyAttrs attrs;
    memcpy(&attrs, node->attrs, node->op->attrs_size);
    if (node->op == &op_softmax)
        attrs.softmax.axis = frame->shape.rank - 1;
    if (node->op == &op_reduce)
        attrs.reduce.axes = INT64_C(1) << (frame->shape.rank - 1);
    if (!node_is_elementwise(node) || dim_is(shape_count(&frame->shape), 1))
        operands[0] = build_broadcast(b, operands[0], &frame->shape);
    Value *y = builder_op(b, node->op, &attrs, node->input_count, operands);
    Shape ordered = shape_in_order(&node->outputs[0]->fact.shape, &frame->order);
    if (!y || !dim_same(shape_count(&y->fact.shape), shape_count(&ordered)))
        return NULL;
    return build_from_order(b, build_reshape(b, y, &ordered), &frame->order);
}

static Value *run_near_operand(Rewrite *r, const Node *node, Value *const *inputs) {
    Builder *b = r->b;
    const Layouts *layouts = r->context;
    const Shape *shape = &(node->op == &op_reduce ? node->inputs[0] : node->outputs[0])->fact.shape;
    Gain gain = NOTHING;
    Value *leader = find_leader(node->input_count, inputs, shape, &gain), *y = NULL;
    if (leader && !(leader = build_to_rank(b, leader, shape->rank)))
        return NULL;
    Frame frame = frame_in(shape, leader ? order_in_memory(leader, layouts->typical) : order_identity(shape->rank));
    const Value *stored = gain >= JOINS_REGION ? in_order(b, leader, &frame.order) : NULL;
    if (stored && is_whole_storage(stored)) {
        const Value *base = stored->layout.base;
        Frame own = frame;
        own.shape = (gain == SAVES_COPY ? base->producer->inputs[0] : base)->fact.shape;
        if ((y = run_in_frame(b, node, inputs, &own)))
            return y;
    }
    /* It is a kernel of its own, which may as well write what its readers would otherwise copy. */
    const Order *wanted = &layouts->wanted[node->outputs[0]->id];
    if (wanted->rank && node_is_elementwise(node))
        frame = frame_in(shape, *wanted);
    return run_in_frame(b, node, inputs, &frame);
}

static int64_t *axis_of(const Op *op, AnyAttrs *attrs) {
    for (const Field *field = op->fields; field->name; field++)
        if (strcmp(field->name, "axis") == 0)
            return (int64_t *)((char *)attrs + field->offset);
    return NULL;
}

static AnyAttrs attrs_in_order(const Node *node, const Order *order) {
    AnyAttrs attrs;
    memcpy(&attrs, node->attrs, node->op->attrs_size);
    if (node->op == &op_pad) {
        attrs.pad.before = shape_in_order(&attrs.pad.before, order);
        attrs.pad.after = shape_in_order(&attrs.pad.after, order);
    } else if (node->op == &op_reduce) {
        attrs.reduce.axes = 0;
        for (int axis = 0; axis < order->rank; axis++)
            attrs.reduce.axes |= (ATTRS(node, ReduceAttrs)->axes >> order->at[axis] & 1) << axis;
    } else {
        int64_t *axis = axis_of(node->op, &attrs);
        *axis = order_inverse(order).at[*axis];
    }
    return attrs;
}

static bool works_in_any_order(const Node *node) {
    const Op *op = node->op;
    if (op == &op_reduce) /* a position among several axes is counted in their order */
        return ATTRS(node, ReduceAttrs)->function < REDUCE_ARGMIN ||
               __builtin_popcountll((unsigned long long)ATTRS(node, ReduceAttrs)->axes) == 1;
    if (op == &op_gather)
        return value_rank(node->inputs[1]) == 1 && !node->inputs[0]->is_static;
    return op == &op_concat || op == &op_pad || op == &op_resize || op == &op_softmax || op == &op_cumulate;
}

static Value *run_along_axes(Rewrite *r, const Node *node, Value *const *inputs) {
    Builder *b = r->b;
    const Layouts *layouts = r->context;
    int images = node->op == &op_concat ? node->input_count : 1, leader = 0;
    while (leader + 1 < images && gain_of(inputs[leader], &inputs[leader]->fact.shape) == NOTHING)
        leader++;
    Order order = layouts->wanted[node->outputs[0]->id];
    if (order.rank == 0 || (node->op != &op_concat && node->op != &op_pad))
        order = order_in_memory(inputs[leader], layouts->typical);
    Value **operands = builder_allocate(b, (size_t)node->input_count, sizeof(Value *));
    if (!operands || order_is_identity(&order))
        return NULL;
    for (int i = 0; i < node->input_count; i++)
        operands[i] = i < images ? in_order(b, inputs[i], &order) : inputs[i];
    AnyAttrs attrs = attrs_in_order(node, &order);
    return build_from_order(b, builder_op(b, node->op, &attrs, node->input_count, operands), &order);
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
static Value *copy_in_wanted_order(Rewrite *r, const Node *node, Value *x) {
    const Order *wanted = &((const Layouts *)r->context)->wanted[node->outputs[0]->id];
    const Shape *shape = &node->outputs[0]->fact.shape;
    int first[FR_MAX_RANK + 1];
    Layout layout = x->layout;
    if (order_is_identity(wanted) || layout_reshape(&layout, &x->fact.shape, shape) ||
        !find_merged_axes(&x->fact.shape, shape, first))
        return NULL;
    Order order = {0};
    for (int place = 0; place < wanted->rank; place++)
        for (int axis = first[wanted->at[place]]; axis < first[wanted->at[place] + 1]; axis++)
            order.at[order.rank++] = axis;
    Shape ordered = shape_in_order(shape, wanted);
    return build_from_order(r->b, build_reshape(r->b, build_in_order(r->b, x, &order), &ordered), wanted);
}

static bool works_on_rows(const Node *node) {
    return node->op == &op_norm || node->op == &op_rotary || node_is_row_reduction(node) ||
           (node->op == &op_softmax && ATTRS(node, SoftmaxAttrs)->axis == value_rank(node->inputs[0]) - 1);
}

static Value *relocated(Rewrite *r, const Node *node, Value *const *inputs) {
    Value *y = NULL;
    if (node_is_view(node)) {
        y = node->op == &op_reshape ? copy_in_wanted_order(r, node, inputs[0]) : NULL;
        return y ? y : as_stored(r->b, BUILD(r->b, node->op, node->attrs, inputs[0]));
    }
    if (node_is_elementwise(node) || works_on_rows(node))
        y = run_near_operand(r, node, inputs);
    return y || !works_in_any_order(node) ? y : run_along_axes(r, node, inputs);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    const Value *result = node->output_count == 1 ? node->outputs[0] : NULL;
    if (!result || value_rank(result) == 0 || result->dims || !type_is_common(value_type(result)))
        return false;
    Value *y = relocated(r, node, inputs);
    if (!y || !same_shape(y, result))
        return false;
    rewrite_set(r, result, y);
    return true;
}

static void begin(Rewrite *r) {
    Layouts *layouts = r->context = builder_allocate(r->b, 1, sizeof *layouts);
    if (layouts && (layouts->typical = typical_symbols(r->b)))
        layouts->wanted = wanted_orders(r->b, r->old, layouts->typical);
}

fr_status pass_layout(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {.begin = begin, .visit = visit, .keep_constants = capabilities->keep_constants};
    return graph_rewrite(graph, &pass, NULL, error);
}
