/* Indexing by ranges, which exporters write as gathers, becomes views. */
#include "passes/match/index_form.h"
#include "passes/portable/rules.h"

static Value *decided_comparison(Builder *b, const Node *node) {
    const Shape *shape = &node->outputs[0]->fact.shape;
    IndexForm form;
    if (!index_form_of_comparison(node, shape, &form))
        return NULL;
    bool always = dim_lowest(index_form_lowest(&form)) >= 0, never = dim_highest(index_form_highest(&form)) < 0;
    return always || never ? build_full(b, FR_BOOL, shape, always) : NULL;
}

/* The part of an axis that the indices walk along, in order. It fails at bind where the gather would fail in the run.
 */
static Value *slice_by_form(Builder *b, Value *x, int axis, const IndexForm *form) {
    int along = index_form_axis(form);
    Dim room = dim_sub(value_extent(x, axis), index_form_highest(form));
    if (along == SEVERAL_AXES || dim_lowest(form->offset) < 0 || dim_highest(room) <= 0)
        return NULL;
    if (along == NO_AXIS)
        return dim_lowest(room) > 0 ? build_slice(b, x, axis, form->offset, DIM(1), 1) : NULL;
    return form->steps[along] > 0 ? build_slice(b, x, axis, form->offset, form->shape.at[along], form->steps[along])
                                  : NULL;
}

static Value *gather_by_range(Builder *b, const Node *node) {
    const Value *indices = node->inputs[1];
    int axis = (int)ATTRS(node, AxisAttrs)->axis;
    IndexForm form;
    if (!index_form(indices, &indices->fact.shape, &form))
        return NULL;
    Value *part = slice_by_form(b, node->inputs[0], axis, &form);
    Shape shape = node->outputs[0]->fact.shape;
    for (int i = 0; i < form.shape.rank; i++)
        if (form.steps[i] == 0)
            shape.at[axis + i] = DIM(1);
    return part ? build_broadcast(b, build_reshape(b, part, &shape), &node->outputs[0]->fact.shape) : NULL;
}

static bool is_position_along(const IndexForm *form, int axis) {
    return axis >= 0 && index_form_axis(form) == axis && form->steps[axis] == 1 && dim_is(form->offset, 0);
}

/* Whether it is row * width + column, over a grid that has only those two axes. The width may be symbolic. */
static bool counts_through_grid(const Value *indices) {
    const Shape *shape = &indices->fact.shape;
    const Node *sum = match_map(indices, MAP_ADD);
    for (int choice = 0; sum && choice < 4; choice++) {
        const Node *scaled = match_map(sum->inputs[choice & 1], MAP_MUL);
        IndexForm row, width, column;
        if (!scaled || !index_form(scaled->inputs[choice >> 1], shape, &row) ||
            !index_form(scaled->inputs[1 - (choice >> 1)], shape, &width) ||
            !index_form(sum->inputs[1 - (choice & 1)], shape, &column))
            continue;
        int outer = index_form_axis(&row), inner = index_form_axis(&column);
        if (is_position_along(&row, outer) && is_position_along(&column, inner) && outer < inner &&
            index_form_axis(&width) == NO_AXIS && dim_same(width.offset, shape->at[inner]) &&
            dim_same(shape_count(shape), dim_mul(shape->at[outer], shape->at[inner])))
            return true;
    }
    return false;
}

/* x[rows, columns] again, as it is spelled without gather_nd. */
static Value *gather_by_flat_ranges(Builder *b, const Node *node) {
    Dim extent = value_extent(node->inputs[0], (int)ATTRS(node, AxisAttrs)->axis);
    bool takes_all =
        dim_same(extent, shape_count(&node->inputs[1]->fact.shape)) && counts_through_grid(node->inputs[1]);
    return takes_all ? build_reshape(b, node->inputs[0], &node->outputs[0]->fact.shape) : NULL;
}

static Value *gather_elements_by_range(Builder *b, const Node *node) {
    const Shape *shape = &node->outputs[0]->fact.shape;
    int axis = (int)ATTRS(node, AxisAttrs)->axis;
    IndexForm form;
    if (!index_form(node->inputs[1], shape, &form) ||
        (index_form_axis(&form) != axis && index_form_axis(&form) != NO_AXIS))
        return NULL;
    for (int i = 0; i < shape->rank; i++)
        if (i != axis && !dim_same(shape->at[i], value_extent(node->inputs[0], i)))
            return NULL;
    Value *part = slice_by_form(b, node->inputs[0], axis, &form);
    return part ? build_broadcast(b, part, shape) : NULL;
}

/* x[rows, columns, ...], where each index is a range along an axis of its own, in order. */
static Value *gather_nd_by_ranges(Builder *b, const Node *node) {
    int last = value_rank(node->inputs[1]) - 1, previous = NO_AXIS;
    const Node *tuple = value_made_by(build_narrowed(b, node->inputs[1]), &op_concat);
    if (tuple && ATTRS(tuple, AxisAttrs)->axis != last)
        tuple = NULL;
    int count = tuple ? tuple->input_count : 1;
    Value *const *indices = tuple ? tuple->inputs : &node->inputs[1];
    if (ATTRS(node, GatherNdAttrs)->batch_axes != 0 || !dim_is(value_extent(node->inputs[1], last), count))
        return NULL;
    Value *part = node->inputs[0];
    Shape shape = node->outputs[0]->fact.shape;
    for (int axis = 0; axis < last; axis++)
        shape.at[axis] = DIM(1);
    for (int i = 0; i < count; i++) {
        IndexForm form;
        if (!dim_is(value_extent(indices[i], last), 1) || !index_form(indices[i], &indices[i]->fact.shape, &form))
            return NULL;
        int along = index_form_axis(&form);
        if ((along != NO_AXIS && along <= previous) || !(part = slice_by_form(b, part, i, &form)))
            return NULL;
        if (along != NO_AXIS)
            shape.at[previous = along] = form.shape.at[along];
    }
    return build_broadcast(b, build_reshape(b, part, &shape), &node->outputs[0]->fact.shape);
}

/* A view of a table that holds one number, as BERT's default token types are, is that number. */
static Value *view_of_uniform(Builder *b, const Node *node) {
    const Value *y = node->outputs[0], *base = y->layout.base;
    double number = 0;
    if (!node_is_view(node) || node->op == &op_broadcast || base->kind != VALUE_CONSTANT ||
        !type_is_common(value_type(y)) || tensor_count(base->constant) == 0 || !value_uniform(base, &number))
        return NULL;
    Tensor scalar = *base->constant;
    scalar.rank = 0;
    return build_broadcast(b, builder_tensor(b, &scalar), &y->fact.shape);
}

const Rule indexing_rules[] = {
    {&op_map, decided_comparison},
    {&op_gather, gather_by_range},
    {&op_gather, gather_by_flat_ranges},
    {&op_gather_elements, gather_elements_by_range},
    {&op_gather_nd, gather_nd_by_ranges},
    {NULL, view_of_uniform},
    {NULL, NULL},
};
