/* Gathers and scatters. Each is described by two views with the shape of the gathered result or of the updates: one of
 * the data, without the axes that indices select, and one of the first entry of each element's tuple. */
#include "gpu/codegen/fused.h"
#include "gpu/codegen/sources.h"
#include "gpu/ops/writers.h"

#define MOST_OWNERS 4096

typedef struct Indexing {
    Operand data, indices;
    Operand places, entries;    /* the two views */
    int first_axis, end_axis;   /* of the data, that a tuple selects along */
    int first_tuple, end_tuple; /* the axes of the views along which tuples differ and places do not */
    Dim entry_step;
} Indexing;

static Indexing indexing_begin(const Operand *data, const Node *node, const Shape *shape) {
    Indexing indexing = {*data, operand_input(node, 1), .places = *data};
    indexing.places.shape = indexing.entries.shape = *shape;
    for (int axis = 0; axis < FR_MAX_RANK; axis++)
        indexing.places.strides[axis] = DIM(0);
    return indexing;
}

static void copy_strides(Operand *to, int to_axis, const Operand *from, int from_axis, int count) {
    for (int i = 0; i < count; i++)
        to->strides[to_axis + i] = from->strides[from_axis + i];
}

static void keep_outer_and_inner_axes(Indexing *indexing) {
    copy_strides(&indexing->places, 0, &indexing->data, 0, indexing->first_axis);
    copy_strides(&indexing->places, indexing->end_tuple, &indexing->data, indexing->end_axis,
                 indexing->data.shape.rank - indexing->end_axis);
}

static void index_slices(Indexing *indexing, int axis) {
    indexing->first_axis = indexing->first_tuple = axis;
    indexing->end_axis = axis + 1;
    indexing->end_tuple = axis + indexing->indices.shape.rank;
    keep_outer_and_inner_axes(indexing);
    copy_strides(&indexing->entries, axis, &indexing->indices, 0, indexing->indices.shape.rank);
}

static void index_elements(Indexing *indexing, int axis) {
    indexing->first_axis = indexing->first_tuple = axis;
    indexing->end_axis = indexing->end_tuple = axis + 1;
    keep_outer_and_inner_axes(indexing);
    indexing->entries = indexing->indices;
}

static void index_tuples(Indexing *indexing, int batch_axes) {
    indexing->first_axis = indexing->first_tuple = batch_axes;
    indexing->end_axis = batch_axes + (int)operand_extent(&indexing->indices, -1).value;
    indexing->end_tuple = indexing->indices.shape.rank - 1;
    indexing->entry_step = operand_stride(&indexing->indices, -1);
    keep_outer_and_inner_axes(indexing);
    copy_strides(&indexing->entries, 0, &indexing->indices, 0, indexing->end_tuple);
}

static void declare_indices(Codegen *gen, const Node *node, const Indexing *indexing) {
    int count = indexing->end_axis - indexing->first_axis;
    stage_operand(gen, "INDICES", &indexing->indices);
    for (int i = 0; i < count; i++) {
        stage_dim(gen, label_printf("EXTENT%d", i).chars, indexing->data.shape.at[indexing->first_axis + i]);
        stage_dim(gen, label_printf("STRIDE%d", i).chars, indexing->data.strides[indexing->first_axis + i]);
        stage_dim(gen, label_printf("STEP%d", i).chars, dim_mul(indexing->entry_step, DIM(i)));
    }
    stage_list(gen, "AXES", "", count);
    stage_status(gen, node);
    stage_source(gen, gpu_indices_h);
}

void write_gather(Codegen *gen, const Node *node) {
    Operand x = input_bits(node, 0), y = output_bits(node);
    Indexing indexing = indexing_begin(&x, node, &y.shape);
    if (node->op == &op_gather)
        index_slices(&indexing, (int)ATTRS(node, AxisAttrs)->axis);
    else if (node->op == &op_gather_elements)
        index_elements(&indexing, (int)ATTRS(node, AxisAttrs)->axis);
    else
        index_tuples(&indexing, (int)ATTRS(node, GatherNdAttrs)->batch_axes);
    bool whole_rows = node->op != &op_gather_elements;
    int width = whole_rows ? codegen_pack_width(gen, &x, indexing.end_axis, widest_vector(x.type)) : 1;
    stage_vectors(gen, "X", &x, width);
    stage_vectors(gen, "Y", &y, width);
    stage_offsets(gen, "DATA_OFFSET", &indexing.places, 0, y.shape.rank);
    stage_offsets(gen, "ENTRY_OFFSET", &indexing.entries, 0, y.shape.rank);
    declare_indices(gen, node, &indexing);
    stage_end_each(gen, gpu_gather_h, shape_count(&y.shape), width);
}

/* Declares NAME_STEP over the tuple axes, and NAME_LINE over the others. */
static void declare_lines(Codegen *gen, const char *name, const Operand *view, const Indexing *indexing) {
    Operand moved = *view;
    for (int axis = indexing->first_tuple; axis < indexing->end_tuple; axis++)
        moved = operand_move_axis(&moved, axis, axis - indexing->first_tuple);
    int tuple_axes = indexing->end_tuple - indexing->first_tuple;
    stage_offsets(gen, label_printf("%s_STEP", name).chars, &moved, 0, tuple_axes);
    stage_offsets(gen, label_printf("%s_LINE", name).chars, &moved, tuple_axes, moved.shape.rank);
}

static void declare_combination(Codegen *gen, ScatterMode mode, fr_type type) {
    static const ReduceFunction folds[] = {[SCATTER_ADD] = REDUCE_SUM,
                                           [SCATTER_MUL] = REDUCE_PRODUCT,
                                           [SCATTER_MIN] = REDUCE_MIN,
                                           [SCATTER_MAX] = REDUCE_MAX};
    if (mode == SCATTER_REPLACE) {
        stage_printf(gen, "#define FOLD_combine(old, update) update\n");
        return;
    }
    stage_source(gen, gpu_map_h);
    stage_fold(gen, "FOLD", folds[mode], type);
}

void write_scatter(Codegen *gen, const Node *node) {
    const ScatterAttrs *attrs = node->attrs;
    Operand data = operand_input(node, 0), updates = operand_input(node, 2), y = operand_output(node, 0);
    if (node->outputs[0]->layout.base != node->inputs[0]->layout.base)
        write_copy(gen, &y, &data);
    if (attrs->mode == SCATTER_REPLACE) {
        y = operand_as_bits(&y);
        updates = operand_as_bits(&updates);
    }
    Indexing indexing = indexing_begin(&y, node, &updates.shape);
    if (node->op == &op_scatter_elements)
        index_elements(&indexing, (int)attrs->axis);
    else
        index_tuples(&indexing, 0);
    if (attrs->in_any_order && attrs->mode == SCATTER_REPLACE) /* then each update is a line */
        indexing.end_tuple = indexing.first_tuple;

    const Shape *shape = &updates.shape;
    Dim length = shape_product(shape, indexing.first_tuple, indexing.end_tuple);
    Dim lines =
        dim_mul(shape_product(shape, 0, indexing.first_tuple), shape_product(shape, indexing.end_tuple, shape->rank));
    Dim owners =
        dim_min(DIM(MOST_OWNERS), parts_to_fill(dim_ceil_div(lines, DIM(64)), length, 2, &codegen_device(gen)->limits));
    stage_operand(gen, "Y", &y);
    stage_operand(gen, "UPDATES", &updates);
    declare_lines(gen, "DATA", &indexing.places, &indexing);
    declare_lines(gen, "ENTRY", &indexing.entries, &indexing);
    declare_lines(gen, "UPDATE", &updates, &indexing);
    stage_divisor(gen, "LINES", lines);
    stage_dim(gen, "LENGTH", length);
    stage_dim(gen, "OWNERS", owners);
    declare_combination(gen, attrs->mode, y.type);
    declare_indices(gen, node, &indexing);
    stage_end_each(gen, gpu_scatter_h, dim_mul(lines, owners), 1);
}
