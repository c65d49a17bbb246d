#include "passes/match/index_form.h"

#include "base/arithmetic.h"
#include "passes/match/match.h"

enum { MAX_VISITS = 32, MAX_SCANNED_ELEMENTS = 1 << 20 };

/* Keeps steps and constant offsets so small that no sum of them wraps in the tensor's own type. */
#define MAX_TERM (INT64_C(1) << 24)

static bool is_small(int64_t number) {
    return number >= -MAX_TERM && number <= MAX_TERM;
}

static bool is_index_type(const Value *value) {
    return value_type(value) == FR_I32 || value_type(value) == FR_I64;
}

static bool settle(IndexForm *form) {
    for (int axis = 0; axis < form->shape.rank; axis++) {
        if (dim_is(form->shape.at[axis], 1))
            form->steps[axis] = 0;
        if (!is_small(form->steps[axis]))
            return false;
    }
    return dim_is_valid(form->offset) && is_small(form->offset.value);
}

bool index_form_add(IndexForm *sum, const IndexForm *term, int64_t factor) {
    if (!is_small(factor))
        return false;
    for (int axis = 0; axis < sum->shape.rank; axis++)
        sum->steps[axis] += term->steps[axis] * factor;
    sum->offset = dim_add(sum->offset, dim_mul(term->offset, DIM(factor)));
    return settle(sum);
}

static Dim extreme(const IndexForm *form, int sign) {
    Dim total = form->offset;
    for (int axis = 0; axis < form->shape.rank; axis++)
        if (form->steps[axis] * sign > 0)
            total = dim_add(total, dim_mul(dim_sub(form->shape.at[axis], DIM(1)), DIM(form->steps[axis])));
    return total;
}

Dim index_form_lowest(const IndexForm *form) {
    return extreme(form, -1);
}

Dim index_form_highest(const IndexForm *form) {
    return extreme(form, 1);
}

int index_form_axis(const IndexForm *form) {
    int found = NO_AXIS;
    for (int axis = 0; axis < form->shape.rank; axis++)
        if (form->steps[axis] != 0)
            found = found == NO_AXIS ? axis : SEVERAL_AXES;
    return found;
}

static bool broadcast_form(IndexForm *form, const Shape *shape) {
    IndexForm result = {.shape = *shape, .offset = form->offset};
    int added = shape->rank - form->shape.rank;
    for (int axis = 0; axis < form->shape.rank; axis++) {
        if (form->steps[axis] != 0 && !dim_same(form->shape.at[axis], shape->at[axis + added]))
            return false;
        result.steps[axis + added] = form->steps[axis];
    }
    *form = result;
    return true;
}

/* Steps and offsets go through a view exactly as strides and offsets do. */
bool index_form_through_view(const Node *view, IndexForm *form) {
    Layout layout = {.base = view->inputs[0]->layout.base, .offset = form->offset};
    for (int axis = 0; axis < form->shape.rank; axis++)
        layout.strides[axis] = DIM(form->steps[axis]);
    if (!view->op->view(view, &layout))
        return false;
    *form = (IndexForm){.shape = view->outputs[0]->fact.shape, .offset = layout.offset};
    for (int axis = 0; axis < form->shape.rank; axis++) {
        if (dim_is(form->shape.at[axis], 1))
            continue;
        if (!dim_is_constant(layout.strides[axis]))
            return false;
        form->steps[axis] = layout.strides[axis].value;
    }
    return settle(form);
}

static bool form_of_constant(const Tensor *tensor, IndexForm *form) {
    int64_t count = tensor_count(tensor);
    if (count == 0 || count > MAX_SCANNED_ELEMENTS)
        return false;
    int64_t first = tensor_integer(tensor, 0), inner = 1;
    for (int axis = tensor->rank - 1; axis >= 0; inner *= tensor->shape[axis--]) {
        int64_t next = tensor->shape[axis] > 1 ? tensor_integer(tensor, inner) : first;
        if (!is_small(first) || !is_small(next))
            return false;
        form->steps[axis] = next - first;
    }
    for (int64_t index = 1; index < count; index++) {
        int64_t expected = first, rest = index;
        for (int axis = tensor->rank - 1; axis >= 0; rest /= tensor->shape[axis--])
            expected += rest % tensor->shape[axis] * form->steps[axis];
        if (tensor_integer(tensor, index) != expected)
            return false;
    }
    form->offset = DIM(first);
    return true;
}

static bool find_form(const Value *value, const Shape *shape, IndexForm *form, int *visits);

static bool is_constant_form(const IndexForm *form) {
    return index_form_axis(form) == NO_AXIS && dim_is_constant(form->offset);
}

static bool form_of_map(const Node *node, IndexForm *form, int *visits) {
    MapFunction function = ATTRS(node, MapAttrs)->function;
    IndexForm x, y;
    if (function == MAP_NEG)
        return find_form(node->inputs[0], &form->shape, &x, visits) && index_form_add(form, &x, -1);
    if (function != MAP_ADD && function != MAP_SUB && function != MAP_MUL)
        return false;
    if (!find_form(node->inputs[0], &form->shape, &x, visits) || !find_form(node->inputs[1], &form->shape, &y, visits))
        return false;
    if (function != MAP_MUL)
        return index_form_add(form, &x, 1) && index_form_add(form, &y, function == MAP_ADD ? 1 : -1);
    if (is_constant_form(&x))
        return index_form_add(form, &y, x.offset.value);
    return is_constant_form(&y) && index_form_add(form, &x, y.offset.value);
}

static bool own_form(const Value *value, IndexForm *form, int *visits) {
    const Node *node = value->producer;
    *form = (IndexForm){.shape = value->fact.shape};
    if (value_made_by(value, &op_iota)) {
        form->steps[ATTRS(node, IotaAttrs)->axis] = 1;
        return true;
    }
    if (node_is_view(node))
        return find_form(node->inputs[0], &node->inputs[0]->fact.shape, form, visits) &&
               index_form_through_view(node, form);
    if (!is_index_type(value))
        return false;
    if (value->kind == VALUE_CONSTANT)
        return form_of_constant(value->constant, form);
    if (value->dims && dim_is(shape_count(&value->fact.shape), 1)) {
        form->offset = value->dims[0];
        return true;
    }
    if (value_made_by(value, &op_cast))
        return is_index_type(node->inputs[0]) && find_form(node->inputs[0], &value->fact.shape, form, visits);
    return value_made_by(value, &op_map) && form_of_map(node, form, visits);
}

static bool find_form(const Value *value, const Shape *shape, IndexForm *form, int *visits) {
    return ++*visits <= MAX_VISITS && own_form(value, form, visits) && settle(form) && broadcast_form(form, shape);
}

bool index_form(const Value *value, const Shape *shape, IndexForm *form) {
    int visits = 0;
    return find_form(value, shape, form, &visits);
}

bool index_form_of_comparison(const Node *node, const Shape *shape, IndexForm *form) {
    if (!node || node->op != &op_map || !is_index_type(node->inputs[0]))
        return false;
    MapFunction function = ATTRS(node, MapAttrs)->function;
    bool greater = function == MAP_GREATER || function == MAP_GREATER_EQUAL;
    if (!greater && function != MAP_LESS && function != MAP_LESS_EQUAL)
        return false;
    IndexForm x, y;
    *form = (IndexForm){.shape = *shape, .offset = DIM(function == MAP_GREATER || function == MAP_LESS ? -1 : 0)};
    return index_form(node->inputs[0], shape, &x) && index_form(node->inputs[1], shape, &y) &&
           index_form_add(form, &x, greater ? 1 : -1) && index_form_add(form, &y, greater ? -1 : 1);
}
