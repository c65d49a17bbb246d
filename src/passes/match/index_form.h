/* Tensors whose elements are a linear function of their own position: ranges, and the grids and masks made of them. */
#pragma once

#include "graph/graph.h"

/* The element at (i, j, ...) is offset + steps[0] * i + steps[1] * j + ... An axis of extent 1 has a step of 0. */
typedef struct IndexForm {
    Shape shape;
    Dim offset;
    int64_t steps[FR_MAX_RANK];
} IndexForm;

/* Looks through views and through arithmetic on i32 and i64. `shape` is one that the value broadcasts to. */
bool index_form(const Value *value, const Shape *shape, IndexForm *form);

bool index_form_add(IndexForm *sum, const IndexForm *term, int64_t factor); /* false on overflow */
Dim index_form_lowest(const IndexForm *form);
Dim index_form_highest(const IndexForm *form);

enum { NO_AXIS = -1, SEVERAL_AXES = -2 };
int index_form_axis(const IndexForm *form); /* the one that it varies along */

/* For an ordering comparison of two such tensors: a form that is at least 0 exactly where it holds. */
bool index_form_of_comparison(const Node *node, const Shape *shape, IndexForm *form);

/* Carries a form, of the input of a view, to the view's result. */
bool index_form_through_view(const Node *view, IndexForm *form);
