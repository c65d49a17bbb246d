/* Carries the order that convolutions, products and outputs need back through the ops that can work in any. */
#include "passes/match/match.h"
#include "passes/match/memory_order.h"

static void want(Order *wanted, const Value *value, Order order) {
    if (value && wanted[value->id].rank == 0 && order.rank == value_rank(value))
        wanted[value->id] = order;
}

static Order before_transpose(const Node *node, Order order) {
    for (int axis = 0; axis < order.rank; axis++)
        order.at[axis] = (int)ATTRS(node, TransposeAttrs)->order.at[order.at[axis]];
    return order;
}

static Order before_reshape(const Node *node, const Order *order, const int64_t *typical) {
    const Shape *shape = &node->outputs[0]->fact.shape;
    Value input = {.fact = node->inputs[0]->fact};
    Dim stride = DIM(1);
    for (int place = order->rank - 1; place >= 0; place--) {
        input.layout.strides[order->at[place]] = stride;
        stride = dim_mul(stride, shape->at[order->at[place]]);
    }
    return layout_reshape(&input.layout, shape, &input.fact.shape) ? order_in_memory(&input, typical) : (Order){0};
}

static void pass_back(Order *wanted, const Node *node, const int64_t *typical) {
    const Op *op = node->op;
    if (op->flags & OP_WANTS_ROW_MAJOR) {
        want(wanted, node->inputs[0], order_identity(value_rank(node->inputs[0])));
        return;
    }
    Order order = node->output_count == 1 ? wanted[node->outputs[0]->id] : (Order){0};
    if (order.rank == 0)
        return;
    if (op == &op_transpose)
        want(wanted, node->inputs[0], before_transpose(node, order));
    else if (op == &op_reshape)
        want(wanted, node->inputs[0], before_reshape(node, &order, typical));
    else if (op->flags & (OP_ELEMENTWISE | OP_PASSES_ORDER))
        for (int i = 0; i < node->input_count; i++)
            want(wanted, node->inputs[i], order);
}

const Order *wanted_orders(Builder *b, const Graph *graph, const int64_t *typical) {
    Order *wanted = builder_allocate(b, (size_t)graph->values.count, sizeof *wanted);
    for (int i = 0; wanted && i < graph->outputs.count; i++)
        want(wanted, graph->outputs.at[i].value, order_identity(value_rank(graph->outputs.at[i].value)));
    for (int n = graph->nodes.count - 1; wanted && n >= 0; n--)
        pass_back(wanted, graph->nodes.at[n], typical);
    return wanted;
}
