/* What shape rules, simplifications and expansions share. A check fails the builder, naming `what`, and returns whether
 * the builder is still sound. */
#pragma once

#include "ops/build.h"

#define OP_ATTRS(type, ...)                                                                                            \
    .attrs_size = sizeof(type), .fields = (const Field[]) {                                                            \
        __VA_ARGS__, {                                                                                                 \
            0                                                                                                          \
        }                                                                                                              \
    }

/* The type in which an expansion computes on values of `type`. */
static inline fr_type working_type(fr_type type) {
    return type == FR_F64 ? FR_F64 : FR_F32;
}

static inline const Shape *result_shape(const Node *node) {
    return &node->outputs[0]->fact.shape;
}

static inline fr_type result_type(const Node *node) {
    return node->outputs[0]->fact.type;
}

bool check_present(Builder *b, const Node *node, int first_input, int end_input);
bool check_axis(Builder *b, int64_t axis, const Value *value);
bool check_ranks(Builder *b, const Value *value, int lowest, int highest, const char *what);
bool check_result_rank(Builder *b, int rank);
bool check_type(Builder *b, const Value *value, fr_type type, const char *what);
bool check_float(Builder *b, const Value *value, const char *what);
bool check_number(Builder *b, const Value *value, const char *what);
bool check_indices(Builder *b, const Value *value);

/* Here `what` is a whole requirement, in static text: "the bias must have the shape of the scores". */
bool require_shape(Builder *b, const Value *value, const Shape *shape, const char *what);
bool require_broadcasts_to(Builder *b, const Value *value, const Shape *shape, const char *what);

/* Declares a result with the type and sequence items of `like`. */
void result_like(Builder *b, const Value *like, const Shape *shape);

/* Appends axes [first, end) of `from`. The caller has checked the rank. */
void shape_append(Shape *shape, const Shape *from, int first, int end);

/* Which element of `from` stands at `index` once it is broadcast to `to`. Both are constant. */
int64_t broadcast_index(const Shape *from, const Shape *to, int64_t index);

/* An `in_place`: each result but the first overwrites the input of its own number. */
int overwrites_own_input(const Node *node, int index);

/* A `simplify`: where the result's `dims` are known, they need no input. */
Value *simplify_to_dims(Builder *b, const Node *node);

/* For i32 and i64 operands of expansions: whether `position` lies in [0, extent). */
Value *build_within(Builder *b, Value *position, Dim extent);

/* Whether an integer or bool element can stand for `dim` without wrapping. An expression that may fit i32 is taken
 * to, since models that compute their shapes in that type rely on it; the builder makes that a requirement. */
bool dim_fits_type(Dim dim, fr_type type);

/* Keeps a constant offset or amount of padding within 32 bits, so that kernels can add to it freely. */
bool check_offset(Builder *b, Dim offset, const char *what);

/* For matmul and convolutions: checks the types of two factors and their optional zero points, and gives the result's;
 * FR_NO_TYPE after failing the builder. */
fr_type product_type(Builder *b, const Node *node);
