/* What the passes share to look at a graph. Each matcher takes NULL for a value, and then fails. */
#pragma once

#include "ops/build.h"

Node *match_map(const Value *value, MapFunction function);
Value *match_unary(const Value *value, MapFunction function); /* its operand */

/* The x of `x FUNCTION number`, in either order if it commutes, provided that x has the result's shape. */
Value *match_with_any(const Value *value, MapFunction function, double *number);
Value *match_with(const Value *value, MapFunction function, double number); /* to within the type's rounding */
Value *match_scaled(const Value *value, double *factor);                    /* x * number, or x / number */
Value *match_transposed_matrices(const Value *value); /* the operand of a swap of the last two axes */

bool is_number(const Value *value, double number); /* uniform, and equal to within the type's rounding */
bool is_close(double found, double expected, fr_type type);

Value *skip_casts(Value *value); /* between float types */
Value *skip_copy(Value *value);
Value *skip_broadcast(Value *value);

bool node_is_elementwise(const Node *node); /* a map or cast; takes NULL */
bool node_is_product(const Node *node);     /* an op that may have an epilogue; takes NULL */
bool node_slides_window(const Node *node);  /* takes NULL */
bool node_is_row_reduction(const Node *node);
bool node_fits_region(const Node *node);    /* a map, cast, iota, dims or row reduction, on common types */
const Shape *node_domain(const Node *node); /* what it runs over: a reduction's operand, or else its result */

bool same_shape(const Value *a, const Value *b);
Shape shape_with_rank(const Shape *shape, int rank); /* by leading axes of extent 1 */

/* The layout of a value when it is broadcast to `shape`. */
Layout layout_broadcast(const Value *value, const Shape *shape);

/* Gives the layout of a value of shape `from` another shape, if strides alone can. */
bool layout_reshape(Layout *layout, const Shape *from, const Shape *to);

/* Whether it is all of a computed value's or an input's storage, in order. */
bool is_whole_storage(const Value *value);

/* A reshape that strides cannot express, so that it copies. Takes NULL. */
bool is_copying_reshape(const Value *value);

bool graph_may_have(const Graph *graph, const Op *op); /* true of any graph with subgraphs */

/* The value without the repetition that a broadcast gave it: of the same rank, with extent 1 on repeated axes. */
Value *build_narrowed(Builder *b, Value *value);

/* A cast between floats that keeps a finite number finite, as a mask's lowest value must stay. */
Value *build_saturating_cast(Builder *b, Value *x, fr_type type);

/* The nodes that take each value, in order; a node that takes it twice is listed twice. */
typedef struct Users {
    int *first; /* by value id, and one past the last */
    const Node **nodes;
} Users;

bool users_find(Builder *b, const Graph *graph, Users *users); /* in the builder's memory */

static inline int users_count(const Users *users, const Value *value) {
    return users->first[value->id + 1] - users->first[value->id];
}

static inline const Node *users_at(const Users *users, const Value *value, int index) {
    return users->nodes[users->first[value->id] + index];
}

/* The node that makes the only use of a value of a finished graph, or NULL. */
static inline Node *sole_user(const Value *value) {
    return value->uses == 1 ? value->consumer : NULL;
}
