/* A scatter of floats with an index for each update, row by row. Indices may repeat, so one thread keeps their order.
 */
#include "cpu/copy.h"
#include "cpu/ops/ops.h"
#include "ops/loops.h"
#include "ops/movement.h"

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    ScatterMode mode = ATTRS(node, ScatterAttrs)->mode;
    return !node->epilogue && value_type(node->outputs[0]) == FR_F32 &&
           (mode == SCATTER_REPLACE || mode == SCATTER_ADD);
}

/* `position` is that of the row's first update. False if an index is out of range. */
static bool scatter_row(const Call *call, const int64_t *position) {
    const ScatterAttrs *attrs = call->node->attrs;
    const Tensor *y = &call->out[0], *indices = &call->in[1], *updates = &call->in[2];
    const int axis = (int)attrs->axis, last = y->rank - 1;
    const int64_t extent = y->shape[axis], jump = y->strides[axis], columns = indices->shape[last];
    const int64_t step = axis != last, start = offset_of(y, last, position) - position[axis] * jump;
    const void *row = element_at(indices, offset_of(indices, last, position));
    const float *from = element_at(updates, offset_of(updates, last, position));
    const bool narrow = indices->type == FR_I32, adds = attrs->mode == SCATTER_ADD;
    int64_t i = 0;
    /* Counting, in which one place often gets many updates in a row: its sum then stays in a register. */
    for (const int64_t *places = row;
         HAS_ROOM && adds && !narrow && !step && i < columns && (uint64_t)places[i] < (uint64_t)extent;) {
        const int64_t place = places[i];
        float *to = (float *)y->data + start + place, sum = *to + from[i];
        while (++i < columns && places[i] == place)
            sum += from[i];
        *to = sum;
    }
    for (; i < columns; i++) {
        int64_t index = narrow ? ((const int32_t *)row)[i] : ((const int64_t *)row)[i];
        if (!wrap_index(&index, extent))
            return false;
        float *to = (float *)y->data + (start + i * step + index * jump);
        *to = adds ? *to + from[i] : from[i];
    }
    return true;
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const Tensor *indices = &call->in[1];
    int64_t position[FR_MAX_RANK] = {0};
    copy_in_parallel(stream, call, &call->out[0], &call->in[0]);
    for (bool more = tensor_count(indices) > 0; more; more = next_position(indices->rank - 1, indices->shape, position))
        if (!scatter_row(call, position))
            return launch_plainly(stream, call, error); /* which names the index */
    return FR_OK;
}

const CpuOp cpu_scatter_elements = {
    .name = "scatter_elements",
    .op = &op_scatter_elements,
    .supports = supports,
    .takes_layout = takes_only_dense,
    .launch = launch,
};
