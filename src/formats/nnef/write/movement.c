/* Standard and tract spellings of the ops that move elements. */
#include "formats/nnef/write/writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static bool write_transpose(Sheet *sheet, const Node *node) {
    const Value *x = node->inputs[0];
    if (x->constant)
        spell(sheet, x, operand(sheet, x));
    const Spelled *input = &sheet->values[x->id];
    Spelled *result = &sheet->values[node->outputs[0]->id];
    *result = *input;
    for (int axis = 0; axis < value_rank(x); axis++)
        result->order[axis] = input->order[ATTRS(node, TransposeAttrs)->order.at[axis]];
    return true;
}

/* Only the axes that change are listed, which spares tract from comparing symbolic products. */
static bool write_reshape(Sheet *sheet, const Node *node) {
    const Shape *from = &node->inputs[0]->fact.shape, *to = &node->outputs[0]->fact.shape;
    int shortest = from->rank < to->rank ? from->rank : to->rank, first = 0, last = 0;
    while (first < shortest && dim_same(from->at[first], to->at[first]))
        first++;
    while (first + last < shortest && dim_same(from->at[from->rank - 1 - last], to->at[to->rank - 1 - last]))
        last++;
    for (int axis = 0; axis < to->rank; axis++)
        if (dim_is(to->at[axis], 0) || (dim_symbol(to->at[axis]) >= 0 && dim_lowest(to->at[axis]) < 0))
            return false; /* NNEF gives 0 and -1 other meanings */
    Ints dropped = {0};
    for (int axis = first; first + last == to->rank && axis < from->rank - last; axis++) {
        if (dim_is_constant(from->at[axis]) && !dim_is(from->at[axis], 1))
            return false; /* sound only while the tensor is empty, and then no squeeze */
        dropped.at[dropped.count++] = axis;
    }
    if (dropped.count) /* tract takes no empty shape */
        return emit_result(sheet, node, "squeeze(%s, axes = %s)", operand(sheet, node->inputs[0]),
                           text_of_ints(sheet, &dropped));
    return emit_result(sheet, node, "reshape(%s, shape = %s, axis_start = %d, axis_count = %d)",
                       operand(sheet, node->inputs[0]), text_of_dims(sheet, to->rank - first - last, to->at + first),
                       first, from->rank - first - last);
}

static bool write_broadcast(Sheet *sheet, const Node *node) {
    const Shape *shape = &node->outputs[0]->fact.shape;
    spell(sheet, node->outputs[0], emit_broadcast(sheet, operand_as(sheet, node->inputs[0], shape->rank, NULL), shape));
    return true;
}

static bool write_slice(Sheet *sheet, const Node *node) {
    const SliceAttrs *attrs = node->attrs;
    if (dim_is(attrs->count, 0) || (attrs->step != 1 && dim_lowest(attrs->count) < 1))
        return false;
    Dim length = dim_add(dim_mul(dim_sub(attrs->count, DIM(1)), DIM(llabs(attrs->step))), DIM(1));
    Dim begin = attrs->step > 0 ? attrs->start : dim_sub(dim_add(attrs->start, DIM(1)), length),
        end = dim_add(begin, length);
    if (!dim_is_valid(end) || (dim_is_constant(end) && end.value <= 0) || (dim_is_constant(begin) && begin.value < 0))
        return false;
    sheet->writer->needs[NEEDS_CORE] |= attrs->step < 0; /* whose bounds the specification reads the other way */
    return emit_result(sheet, node, "slice(%s, axes = [%" PRId64 "], begin = [%s], end = [%s], stride = [%" PRId64 "])",
                       operand(sheet, node->inputs[0]), attrs->axis, text_of_dim(sheet, begin), text_of_dim(sheet, end),
                       attrs->step);
}

static bool write_concat(Sheet *sheet, const Node *node) {
    return emit_result(sheet, node, "concat(%s, axis = %" PRId64 ")",
                       operand_list(sheet, node->input_count, node->inputs), ATTRS(node, AxisAttrs)->axis);
}

/* tract reads the value as an f32, and knows the edge only by its own name for it. */
static bool write_pad(Sheet *sheet, const Node *node) {
    static const char *const borders[] = {[PAD_CONSTANT] = "constant",
                                          [PAD_EDGE] = "replicated",
                                          [PAD_REFLECT] = "reflect",
                                          [PAD_SYMMETRIC] = "reflect-even",
                                          [PAD_WRAP] = NULL};
    const PadAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0], *fill = node_input(node, 1);
    double value = 0;
    if (!borders[attrs->mode] || !shape_is_constant(&attrs->before) || !shape_is_constant(&attrs->after) ||
        type_is_boxed(value_type(x)) || (fill && !value_uniform(fill, &value)) || value != (float)value ||
        (!type_is_float(value_type(x)) && fabs(value) > INT32_MAX))
        return false;
    sheet->writer->needs[NEEDS_CORE] |= attrs->mode == PAD_EDGE || isinf(value);
    return emit_result(sheet, node, "pad(%s, padding = %s, border = \"%s\", value = %s)", operand(sheet, x),
                       text_of_padding(sheet, 0, &attrs->before, &attrs->after), borders[attrs->mode],
                       text_of_real(sheet->writer, value));
}

static bool write_gather(Sheet *sheet, const Node *node) {
    bool is_nd = node->op == &op_gather_nd;
    const char *x = operand(sheet, node->inputs[0]), *indices = operand(sheet, node->inputs[1]);
    return emit_result(sheet, node, "tract_core_%s(%s, %s, %s = %" PRId64 ")", node->op->name, x, indices,
                       is_nd ? "batch_dims" : "axis",
                       is_nd ? ATTRS(node, GatherNdAttrs)->batch_axes : ATTRS(node, AxisAttrs)->axis);
}

static bool write_scatter(Sheet *sheet, const Node *node) {
    static const char *const modes[] = {[SCATTER_REPLACE] = "none",
                                        [SCATTER_ADD] = "add",
                                        [SCATTER_MUL] = "mul",
                                        [SCATTER_MIN] = "min",
                                        [SCATTER_MAX] = "max"};
    const ScatterAttrs *attrs = node->attrs;
    const char *x = operand(sheet, node->inputs[0]), *indices = operand(sheet, node->inputs[1]);
    const char *updates = operand(sheet, node->inputs[2]);
    const char *axis = node->op == &op_scatter_nd ? "" : writer_printf(sheet->writer, ", axis = %" PRId64, attrs->axis);
    return emit_result(sheet, node, "tract_core_%s(%s, %s, %s%s, reduction = \"%s\")", node->op->name, x, indices,
                       updates, axis, modes[attrs->mode]);
}

const Spelling movement_spellings[] = {
    {&op_transpose, write_transpose}, {&op_reshape, write_reshape},
    {&op_broadcast, write_broadcast}, {&op_slice, write_slice},
    {&op_concat, write_concat},       {&op_pad, write_pad},
    {&op_gather, write_gather},       {&op_gather_elements, write_gather},
    {&op_gather_nd, write_gather},    {&op_scatter_elements, write_scatter},
    {&op_scatter_nd, write_scatter},  {0},
};
