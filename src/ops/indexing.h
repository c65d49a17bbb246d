/* The two ways of addressing that gathers and scatters share: an index for each element, or a tuple for each slice. */
#pragma once

#include "graph/builder.h"

bool check_element_indices(Builder *b, const Value *data, const Value *indices, int64_t axis);

/* The offset in `data` of the element that the index at `position` addresses. */
fr_status locate_element(const Tensor *data, const Tensor *indices, int axis, const int64_t *position, int64_t *offset,
                         fr_error *error);

/* Checks the tuples, and gives the shape of all the slices that they address. */
bool shape_of_slices(Builder *b, const Value *data, const Value *indices, int64_t batch_axes, Shape *shape);

/* The offset in `data` of the slice that the tuple at `position` addresses. */
fr_status locate_slice(const Tensor *data, const Tensor *indices, int batch_axes, const int64_t *position,
                       int64_t *offset, fr_error *error);
