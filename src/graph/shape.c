#include "graph/dim.h"

Shape shape_of_extents(int rank, const int64_t *extents) {
    Shape shape = {.rank = rank};
    for (int axis = 0; axis < rank && axis < FR_MAX_RANK; axis++)
        shape.at[axis] = DIM(extents[axis]);
    return shape;
}

bool shape_extents(const Shape *shape, int64_t *extents) {
    for (int axis = 0; axis < shape->rank; axis++)
        extents[axis] = shape->at[axis].value;
    return shape_is_constant(shape);
}

Dim shape_count(const Shape *shape) {
    return shape_product(shape, 0, shape->rank);
}

Dim shape_product(const Shape *shape, int first_axis, int end_axis) {
    Dim product = DIM(1);
    for (int axis = first_axis; axis < end_axis; axis++)
        product = dim_mul(product, shape->at[axis]);
    return product;
}

bool shape_same(const Shape *a, const Shape *b) {
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = dim_same(a->at[axis], b->at[axis]);
    return same;
}

bool shape_is_constant(const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (!dim_is_constant(shape->at[axis]))
            return false;
    return true;
}

void shape_print(const Shape *shape, Text *text) {
    text_add(text, "[");
    for (int axis = 0; axis < shape->rank && axis < FR_MAX_RANK; axis++) {
        text_add(text, axis ? "," : "");
        dim_print(shape->at[axis], text);
    }
    text_add(text, "]");
}

Label shape_label(const Shape *shape) {
    Text text = {0};
    shape_print(shape, &text);
    return label_take(&text);
}
