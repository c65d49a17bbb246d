/* The order in which a value's axes lie in memory. */
#pragma once

#include "ops/build.h"

typedef struct Order {
    int rank;
    int at[FR_MAX_RANK]; /* outermost first */
} Order;

/* A stand-in for every symbol, by which symbolic strides are compared. In the builder's memory. */
const int64_t *typical_symbols(Builder *b);

/* Axes that it does not move along keep their places. `typical` may be NULL for a constant. */
Order order_in_memory(const Value *value, const int64_t *typical);

/* For each value of a finished graph, by id: the order in which its readers would have it, or one of rank 0 if they do
 * not mind. In the builder's memory. */
const Order *wanted_orders(Builder *b, const Graph *graph, const int64_t *typical);

Order order_identity(int rank);
Shape shape_in_order(const Shape *shape, const Order *order);
Order order_inverse(const Order *order);
bool order_is_identity(const Order *order);
Value *build_in_order(Builder *b, Value *x, const Order *order);   /* broadcast to the order's rank first */
Value *build_from_order(Builder *b, Value *x, const Order *order); /* undoes that */
