/* Gathers and scatters of the slices that tuples of indices address. A scatter's tuples may repeat, so one thread keeps
 * their order. */
#include "cpu/copy.h"
#include "cpu/ops/ops.h"
#include "ops/movement.h"

#include <string.h>

enum { STRETCH = 256 /* tuples whose offsets are found together, so that the loads that follow overlap */ };

/* Offsets in the dense data, in elements. False if an index is out of range. */
static bool locate(const Call *call, int64_t first, int64_t count, int64_t *offsets) {
    const Tensor *data = &call->in[0], *indices = &call->in[1];
    const int64_t length = last_extent(indices);
    const bool narrow = indices->type == FR_I32;
    bool strayed = false;
    memset(offsets, 0, (size_t)count * sizeof *offsets);
    for (int axis = 0; axis < length; axis++) {
        const int64_t extent = data->shape[axis], stride = data->strides[axis];
        const void *all = indices->data;
        for (int64_t i = 0, at = first * length + axis; i < count; i++, at += length) {
            int64_t index = narrow ? ((const int32_t *)all)[at] : ((const int64_t *)all)[at];
            strayed |= !wrap_index(&index, extent);
            offsets[i] = (int64_t)((uint64_t)offsets[i] + (uint64_t)index * (uint64_t)stride);
        }
    }
    return !strayed;
}

typedef enum Move { GATHER, REPLACE, ADD } Move;

/* `slices` lie end to end, and each has `inner` elements of `size` bytes. */
static inline __attribute__((always_inline)) void
move_slices(Move move, char *data, const int64_t *offsets, char *slices, int64_t count, int64_t inner, int64_t size) {
    for (int64_t i = 0; i < count; i++, slices += inner * size) {
        char *place = data + offsets[i] * size;
        if (move != ADD)
            memcpy(move == GATHER ? slices : place, move == GATHER ? place : slices, (size_t)(inner * size));
        for (int64_t j = 0; move == ADD && j < inner; j++)
            ((float *)place)[j] += ((const float *)slices)[j];
    }
}

static fr_status move_all(Stream *stream, const Call *call, Move move, const Tensor *data, const Tensor *slices,
                          fr_error *error) {
    int64_t total = tensor_count(slices), inner = 1, size = (int64_t)type_size(data->type), offsets[STRETCH];
    for (int axis = call->in[1].rank - 1; total > 0 && axis < slices->rank; axis++)
        inner *= slices->shape[axis];
    for (int64_t first = 0, tuples = total / inner; first < tuples; first += STRETCH) {
        int64_t count = min_i64(STRETCH, tuples - first);
        char *from = (char *)slices->data + first * inner * size;
        if (!locate(call, first, count, offsets))
            return launch_plainly(stream, call, error); /* which names the index */
        if (inner == 1 && size == 4)
            move_slices(move, data->data, offsets, from, count, 1, 4);
        else
            move_slices(move, data->data, offsets, from, count, inner, size);
    }
    return FR_OK;
}

static bool supports_gather(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && !type_is_boxed(value_type(node->outputs[0]));
}

static fr_status launch_gather(Stream *stream, const Call *call, fr_error *error) {
    return ATTRS(call->node, GatherNdAttrs)->batch_axes
               ? launch_plainly(stream, call, error)
               : move_all(stream, call, GATHER, &call->in[0], &call->out[0], error);
}

const CpuOp cpu_gather_nd = {
    .name = "gather_nd",
    .op = &op_gather_nd,
    .supports = supports_gather,
    .takes_layout = takes_only_dense,
    .launch = launch_gather,
};

static bool supports_scatter(const CpuDevice *device, const Node *node) {
    ScatterMode mode = ATTRS(node, ScatterAttrs)->mode;
    return supports_gather(device, node) &&
           (mode == SCATTER_REPLACE || (mode == SCATTER_ADD && value_type(node->outputs[0]) == FR_F32));
}

static fr_status launch_scatter(Stream *stream, const Call *call, fr_error *error) {
    Move move = ATTRS(call->node, ScatterAttrs)->mode == SCATTER_ADD ? ADD : REPLACE;
    copy_in_parallel(stream, call, &call->out[0], &call->in[0]);
    return move_all(stream, call, move, &call->out[0], &call->in[2], error);
}

const CpuOp cpu_scatter_nd = {
    .name = "scatter_nd",
    .op = &op_scatter_nd,
    .supports = supports_scatter,
    .takes_layout = takes_only_dense,
    .launch = launch_scatter,
};
