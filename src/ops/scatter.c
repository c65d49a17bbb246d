/* Ops that write elements by position into a copy of their data. */
#include "ops/functions.h"
#include "ops/indexing.h"
#include "ops/loops.h"
#include "ops/rules.h"

#include <string.h>

static void infer_scatter(Builder *b, const Node *node, const Shape *addressed) {
    const Value *data = node->inputs[0], *updates = node->inputs[2];
    bool combines = ATTRS(node, ScatterAttrs)->mode != SCATTER_REPLACE;
    if (check_type(b, updates, value_type(data), "the updates") &&
        BUILDER_CHECK(b, !combines || type_is_number_or_bool(value_type(data)), "%s updates can only replace",
                      type_name(value_type(data))) &&
        require_shape(b, updates, addressed, "the updates must have the shape that the indices address"))
        builder_result_fact(b, &data->fact, NULL);
}

/* Applies `count` consecutive updates from `first` to the result's elements from `offset`. */
static void apply_updates(const Evaluation *e, int64_t offset, int64_t first, int64_t count) {
    static const MapFunction functions[] = {
        [SCATTER_ADD] = MAP_ADD, [SCATTER_MUL] = MAP_MUL, [SCATTER_MIN] = MAP_MIN, [SCATTER_MAX] = MAP_MAX};
    const Tensor *y = &e->out[0], *updates = &e->in[2];
    ScatterMode mode = ATTRS(e->node, ScatterAttrs)->mode;
    if (mode == SCATTER_REPLACE) {
        memcpy(element_at(y, offset), element_at(updates, first), (size_t)count * type_size(y->type));
        return;
    }
    Scalar old[RUN_LENGTH], given[RUN_LENGTH], combined[RUN_LENGTH];
    for (int64_t done = 0; done < count; done += RUN_LENGTH) {
        int64_t length = min_i64(RUN_LENGTH, count - done);
        load_run(y, offset + done, 1, length, old);
        load_run(updates, first + done, 1, length, given);
        map_apply_run(functions[mode], y->type, (const Scalar *[]){old, given, NULL}, combined, length);
        store_run(y, offset + done, 1, length, combined);
    }
}

static void infer_scatter_elements(Builder *b, const Node *node) {
    if (check_element_indices(b, node->inputs[0], node->inputs[1], ATTRS(node, ScatterAttrs)->axis))
        infer_scatter(b, node, &node->inputs[1]->fact.shape);
}

static fr_status evaluate_scatter_elements(Evaluation *e) {
    const Tensor *indices = &e->in[1];
    int axis = (int)ATTRS(e->node, ScatterAttrs)->axis;
    int64_t position[FR_MAX_RANK] = {0};
    tensor_copy(&e->out[0], &e->in[0]);
    for (int64_t i = 0, count = tensor_count(indices); i < count; i++) {
        int64_t offset;
        TRY(locate_element(&e->out[0], indices, axis, position, &offset, e->error));
        apply_updates(e, offset, i, 1);
        next_position(indices->rank, indices->shape, position);
    }
    return FR_OK;
}

static void infer_scatter_nd(Builder *b, const Node *node) {
    Shape shape;
    if (shape_of_slices(b, node->inputs[0], node->inputs[1], 0, &shape))
        infer_scatter(b, node, &shape);
}

static fr_status evaluate_scatter_nd(Evaluation *e) {
    const Tensor *indices = &e->in[1], *updates = &e->in[2];
    int64_t total = tensor_count(updates), inner = 1, position[FR_MAX_RANK] = {0};
    for (int axis = indices->rank - 1; total > 0 && axis < updates->rank; axis++)
        inner *= updates->shape[axis];
    tensor_copy(&e->out[0], &e->in[0]);
    for (int64_t done = 0; done < total; done += inner) {
        int64_t offset;
        TRY(locate_slice(&e->out[0], indices, 0, position, &offset, e->error));
        apply_updates(e, offset, done, inner);
        next_position(indices->rank - 1, indices->shape, position);
    }
    return FR_OK;
}

static const char *const mode_names[] = {"replace", "add", "mul", "min", "max", NULL};

#define SCATTER_OP                                                                                                     \
    .min_inputs = 3, .max_inputs = 3,                                                                                  \
    OP_ATTRS(ScatterAttrs, FIELD(ScatterAttrs, axis, FIELD_INT), ENUM_FIELD(ScatterAttrs, mode, mode_names),           \
             FIELD(ScatterAttrs, in_any_order, FIELD_BOOL))

const Op op_scatter_elements = {
    .name = "scatter_elements",
    SCATTER_OP,
    .infer = infer_scatter_elements,
    .evaluate = evaluate_scatter_elements,
};

const Op op_scatter_nd = {
    .name = "scatter_nd",
    SCATTER_OP,
    .infer = infer_scatter_nd,
    .evaluate = evaluate_scatter_nd,
};
