#include "ops/loops.h"

#define FOR_RUN(statement)                                                                                             \
    {                                                                                                                  \
        for (int64_t i = 0; i < count; i++)                                                                            \
            statement;                                                                                                 \
    }

/* The commonest types have loops of their own, since positions and masks pass through here on the CPU too. */
void load_run(const Tensor *tensor, int64_t offset, int64_t stride, int64_t count, Scalar *values) {
    if (count == 0)
        return;
    const void *first = element_at(tensor, offset);
    const int64_t step = stride * (int64_t)type_size(tensor->type);
    if (tensor->type == FR_F32)
        FOR_RUN(values[i].real = ((const float *)first)[i * stride])
    else if (tensor->type == FR_F16)
        FOR_RUN(values[i].real = f16_to_f32(((const uint16_t *)first)[i * stride]))
    else if (tensor->type == FR_I64)
        FOR_RUN(values[i].integer = ((const int64_t *)first)[i * stride])
    else if (tensor->type == FR_I32)
        FOR_RUN(values[i].integer = ((const int32_t *)first)[i * stride])
    else if (tensor->type == FR_F64)
        FOR_RUN(values[i].real = ((const double *)first)[i * stride])
    else if (tensor->type == FR_BOOL)
        FOR_RUN(values[i].integer = ((const uint8_t *)first)[i * stride] != 0)
    else
        FOR_RUN(values[i] = scalar_load(tensor->type, (const char *)first + i * step))
}

void store_run(const Tensor *tensor, int64_t offset, int64_t stride, int64_t count, const Scalar *values) {
    if (count == 0)
        return;
    void *first = element_at(tensor, offset);
    const int64_t step = stride * (int64_t)type_size(tensor->type);
    if (tensor->type == FR_F32)
        FOR_RUN(((float *)first)[i * stride] = (float)values[i].real)
    else if (tensor->type == FR_I64)
        FOR_RUN(((int64_t *)first)[i * stride] = values[i].integer)
    else if (tensor->type == FR_I32)
        FOR_RUN(((uint32_t *)first)[i * stride] = (uint32_t)values[i].integer)
    else if (tensor->type == FR_F64)
        FOR_RUN(((double *)first)[i * stride] = values[i].real)
    else
        FOR_RUN(scalar_store(tensor->type, (char *)first + i * step, values[i]))
}

void load_real_run(const Tensor *tensor, int64_t offset, int64_t stride, int64_t count, Scalar *values) {
    load_run(tensor, offset, stride, count, values);
    if (type_is_float(tensor->type))
        return;
    for (int64_t i = 0; i < count; i++)
        values[i].real = tensor->type == FR_U64 ? (double)(uint64_t)values[i].integer : (double)values[i].integer;
}

Scalar *scalars_new(int64_t count) {
    return (uint64_t)count > SIZE_MAX / sizeof(Scalar) ? NULL : NEW_ARRAY(Scalar, count);
}

Scalar *scalars_of(const Tensor *tensor) {
    Scalar *values = scalars_new(tensor_count(tensor));
    if (!values)
        return NULL;
    Runs runs;
    runs_begin(&runs, 1, tensor);
    for (Scalar *next = values; runs_next(&runs); next += runs.length)
        runs_load(&runs, 0, next);
    return values;
}

bool next_position(int rank, const int64_t *shape, int64_t *position) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (++position[axis] < shape[axis])
            return true;
        position[axis] = 0;
    }
    return false;
}

int64_t offset_of(const Tensor *tensor, int rank, const int64_t *position) {
    int64_t offset = 0;
    for (int axis = 0; axis < rank; axis++)
        offset += position[axis] * tensor->strides[axis];
    return offset;
}

Tensor broadcast_view(const Tensor *tensor, int rank, const int64_t *shape) {
    Tensor view = *tensor;
    view.rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        int own = axis - (rank - tensor->rank);
        view.shape[axis] = shape[axis];
        view.strides[axis] = own >= 0 && tensor->shape[own] != 1 ? tensor->strides[own] : 0;
    }
    return view;
}

Tensor slice_view(const Tensor *tensor, int axis, int64_t start, int64_t count) {
    Tensor view = *tensor;
    view.shape[axis] = count;
    if (tensor_count(&view) > 0) {
        view.data = element_at(tensor, start * tensor->strides[axis]);
        view.offset += (char *)view.data - (char *)tensor->data;
    }
    return view;
}

/* Appends an axis of `views` to the walk, merged with the one before it where every tensor allows that. */
static void append_axis(Runs *runs, const Tensor *views, int axis) {
    int64_t extent = views[0].shape[axis];
    bool merges = runs->rank > 0;
    for (int t = 0; merges && t < runs->count; t++)
        merges = runs->tensors[t].strides[runs->rank - 1] == views[t].strides[axis] * extent;
    runs->rank += !merges;
    for (int t = 0; t < runs->count; t++) {
        Tensor *tensor = &runs->tensors[t];
        tensor->shape[runs->rank - 1] = merges ? tensor->shape[runs->rank - 1] * extent : extent;
        tensor->strides[runs->rank - 1] = views[t].strides[axis];
    }
}

void runs_begin(Runs *runs, int count, const Tensor *tensors) {
    *runs = (Runs){.count = count};
    Tensor views[RUNS_MAX_TENSORS] = {0};
    for (int t = 0; t < count; t++) {
        views[t] = broadcast_view(&tensors[t], tensors[0].rank, tensors[0].shape);
        runs->tensors[t] = (Tensor){.type = tensors[t].type, .data = tensors[t].data};
    }
    int64_t elements = tensor_count(&tensors[0]);
    for (int axis = 0; elements > 1 && axis < tensors[0].rank; axis++)
        if (tensors[0].shape[axis] != 1)
            append_axis(runs, views, axis);
    if (runs->rank == 0) {
        runs->rank = 1;
        runs->tensors[0].shape[0] = elements;
    }
}

bool runs_next(Runs *runs) {
    const int64_t *shape = runs->tensors[0].shape;
    int last = runs->rank - 1;
    runs->position[last] += runs->length;
    if (runs->position[last] == shape[last]) {
        runs->position[last] = 0;
        if (!next_position(last, shape, runs->position))
            return false;
    }
    runs->length = min_i64(RUN_LENGTH, shape[last] - runs->position[last]);
    for (int t = 0; t < runs->count; t++) {
        runs->offsets[t] = offset_of(&runs->tensors[t], runs->rank, runs->position);
        runs->strides[t] = runs->tensors[t].strides[last];
    }
    return true;
}

void runs_load(const Runs *runs, int tensor, Scalar *values) {
    load_run(&runs->tensors[tensor], runs->offsets[tensor], runs->strides[tensor], runs->length, values);
}

void runs_load_reals(const Runs *runs, int tensor, Scalar *values) {
    load_real_run(&runs->tensors[tensor], runs->offsets[tensor], runs->strides[tensor], runs->length, values);
}

void runs_store(const Runs *runs, int tensor, const Scalar *values) {
    store_run(&runs->tensors[tensor], runs->offsets[tensor], runs->strides[tensor], runs->length, values);
}

void *runs_element(const Runs *runs, int tensor, int64_t index) {
    return element_at(&runs->tensors[tensor], runs->offsets[tensor] + index * runs->strides[tensor]);
}

Lines lines_along(const Tensor *tensor, int axis) {
    Lines lines = {.length = tensor->shape[axis], .stride = 1};
    int64_t elements = tensor_count(tensor);
    if (elements == 0)
        return lines;
    lines.count = elements / lines.length;
    for (int later = axis + 1; later < tensor->rank; later++)
        lines.stride *= tensor->shape[later];
    return lines;
}

const Tensor *optional_input(const Evaluation *e, int index) {
    return node_input(e->node, index) ? &e->in[index] : NULL;
}

fr_status fail_index(int64_t index, int64_t extent, fr_error *error) {
    return fail(error, FR_INVALID_INPUT, "index %lld is out of range for an axis of extent %lld", (long long)index,
                (long long)extent);
}

fr_status fail_length(int64_t length, int64_t most, fr_error *error) {
    return fail(error, FR_INVALID_INPUT, "the length %lld is out of range for a sequence of %lld", (long long)length,
                (long long)most);
}

fr_status read_index(const Tensor *indices, int64_t offset, int64_t extent, int64_t *index, fr_error *error) {
    int64_t given =
        indices->type == FR_I32 ? ((const int32_t *)indices->data)[offset] : ((const int64_t *)indices->data)[offset];
    if (given < -extent || given >= extent)
        return fail_index(given, extent, error);
    *index = given < 0 ? given + extent : given;
    return FR_OK;
}

fr_status check_lengths(const Tensor *lengths, int64_t most, fr_error *error) {
    for (int64_t i = 0; lengths && i < tensor_count(lengths); i++) {
        int64_t length = tensor_integer(lengths, i);
        if (length < 0 || length > most)
            return fail_length(length, most, error);
    }
    return FR_OK;
}
