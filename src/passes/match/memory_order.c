#include "passes/match/memory_order.h"

#include "base/arithmetic.h"

#include <stdlib.h>

enum { TYPICAL_EXTENT = 64 };

const int64_t *typical_symbols(Builder *b) {
    Symbols *symbols = b->graph->symbols;
    int count = symbols_count(symbols);
    int64_t *values = builder_allocate(b, (size_t)count, sizeof *values);
    for (int i = 0; values && i < count; i++)
        values[i] =
            clamp_i64(TYPICAL_EXTENT, dim_lowest(symbols_dim(symbols, i)), dim_highest(symbols_dim(symbols, i)));
    return values;
}

Order order_identity(int rank) {
    Order order = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        order.at[axis] = axis;
    return order;
}

Shape shape_in_order(const Shape *shape, const Order *order) {
    Shape ordered = {.rank = order->rank};
    for (int axis = 0; axis < order->rank; axis++)
        ordered.at[axis] = shape->at[order->at[axis]];
    return ordered;
}

Order order_inverse(const Order *order) {
    Order inverse = {.rank = order->rank};
    for (int axis = 0; axis < order->rank; axis++)
        inverse.at[order->at[axis]] = axis;
    return inverse;
}

bool order_is_identity(const Order *order) {
    for (int axis = 0; axis < order->rank; axis++)
        if (order->at[axis] != axis)
            return false;
    return true;
}

Order order_in_memory(const Value *value, const int64_t *typical) {
    Order order = {.rank = value_rank(value)};
    const Node *transpose = value_made_by(value, &op_transpose);
    if (transpose && value_is_dense(transpose->inputs[0])) {
        for (int axis = 0; axis < order.rank; axis++)
            order.at[ATTRS(transpose, TransposeAttrs)->order.at[axis]] = axis;
        return order;
    }
    int64_t strides[FR_MAX_RANK];
    for (int axis = 0; axis < order.rank; axis++) {
        order.at[axis] = axis;
        if (dim_is(value_extent(value, axis), 1) ||
            !dim_try_evaluate(value->layout.strides[axis], typical, &strides[axis]))
            strides[axis] = 0;
    }
    for (int place = 0; place < order.rank; place++) {
        for (int later = place + 1; later < order.rank && strides[order.at[place]] != 0; later++) {
            int outer = order.at[later];
            if (llabs(strides[outer]) > llabs(strides[order.at[place]])) {
                order.at[later] = order.at[place];
                order.at[place] = outer;
            }
        }
    }
    return order;
}

Value *build_in_order(Builder *b, Value *x, const Order *order) {
    return order_is_identity(order) ? x : build_transpose(b, build_to_rank(b, x, order->rank), order->at);
}

Value *build_from_order(Builder *b, Value *x, const Order *order) {
    Order inverse = order_inverse(order);
    return build_in_order(b, x, &inverse);
}
