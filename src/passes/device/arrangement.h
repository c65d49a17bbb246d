/* Running a node over its operands' axes in another order and grouping, and viewing the result as it was declared. */
#pragma once

#include "passes/match/memory_order.h"

/* The node's axes are put in `order`, which gives `ordered`, and that is reshaped to `shape`. */
typedef struct Arrangement {
    Order order;
    Shape ordered, shape;
} Arrangement;

Arrangement arrangement_in(const Shape *shape, Order order);

/* However many views led to it, all of a value's storage is at most one reshape away from that value. */
Value *build_as_stored(Builder *b, Value *x);
Value *build_stored_in_order(Builder *b, Value *x, const Order *order);

bool node_works_on_rows(const Node *node);    /* a norm, rotary, softmax or reduction along the last axis */
bool node_works_along_axes(const Node *node); /* it names axes, and does not mind their order */

/* For an element-wise node, or one that works on rows. NULL, with no failure, if the arrangement would split its rows
 * or an operand would need a copy. */
Value *build_arranged(Builder *b, const Node *node, Value *const *inputs, const Arrangement *arrangement);

/* For one that works along axes. */
Value *build_along_axes_in_order(Builder *b, const Node *node, Value *const *inputs, const Order *order);
