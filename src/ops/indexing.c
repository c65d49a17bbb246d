#include "ops/indexing.h"

#include "ops/loops.h"
#include "ops/rules.h"

bool check_element_indices(Builder *b, const Value *data, const Value *indices, int64_t axis) {
    int rank = value_rank(data);
    if (!check_axis(b, axis, data) || !check_indices(b, indices) || !check_ranks(b, indices, rank, rank, "the indices"))
        return false;
    for (int other = 0; other < rank; other++)
        if (other != axis)
            builder_require_at_most(b, value_extent(indices, other), value_extent(data, other),
                                    "the indices must not be larger than the data on the other axes");
    return !builder_failed(b);
}

fr_status locate_element(const Tensor *data, const Tensor *indices, int axis, const int64_t *position, int64_t *offset,
                         fr_error *error) {
    int64_t index;
    TRY(read_index(indices, offset_of(indices, indices->rank, position), data->shape[axis], &index, error));
    *offset = offset_of(data, data->rank, position) + (index - position[axis]) * data->strides[axis];
    return FR_OK;
}

bool shape_of_slices(Builder *b, const Value *data, const Value *indices, int64_t batch_axes, Shape *shape) {
    if (!check_indices(b, indices) || !check_ranks(b, indices, 1, FR_MAX_RANK, "the indices"))
        return false;
    int tuple_axes = value_rank(indices) - 1;
    Dim length = value_extent(indices, -1);
    if (!dim_is_constant(length)) {
        builder_fail(b, FR_UNSUPPORTED, "index tuples must have a fixed length, not %s", dim_label(length).chars);
        return false;
    }
    if (!BUILDER_CHECK(b, batch_axes >= 0 && batch_axes <= tuple_axes && length.value <= value_rank(data) - batch_axes,
                       "indices %s with %lld batch axes cannot address %s", fact_label(&indices->fact).chars,
                       (long long)batch_axes, fact_label(&data->fact).chars))
        return false;
    int addressed = (int)(batch_axes + length.value);
    if (!check_result_rank(b, tuple_axes + value_rank(data) - addressed))
        return false;
    for (int axis = 0; axis < batch_axes; axis++)
        builder_require_equal(b, value_extent(indices, axis), value_extent(data, axis),
                              "the indices and the data must agree on the batch axes");
    *shape = (Shape){0};
    shape_append(shape, &indices->fact.shape, 0, tuple_axes);
    shape_append(shape, &data->fact.shape, addressed, value_rank(data));
    return !builder_failed(b);
}

fr_status locate_slice(const Tensor *data, const Tensor *indices, int batch_axes, const int64_t *position,
                       int64_t *offset, fr_error *error) {
    int last = indices->rank - 1;
    int64_t tuple = offset_of(indices, last, position);
    *offset = offset_of(data, batch_axes, position);
    for (int i = 0; i < indices->shape[last]; i++) {
        int64_t index;
        TRY(read_index(indices, tuple + i * indices->strides[last], data->shape[batch_axes + i], &index, error));
        *offset += index * data->strides[batch_axes + i];
    }
    return FR_OK;
}
