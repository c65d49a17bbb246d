#include "passes/match/causal.h"

#include "passes/match/index_form.h"
#include "passes/match/match.h"

enum { MAX_DEPTH = 12 };

/* A form that is at least 0 exactly where the mask shows a key. */
static bool form_of_mask(const Value *mask, bool shown, double *hidden, IndexForm *form, int depth) {
    const Node *node = mask->producer, *select = match_map(mask, MAP_SELECT);
    if (!node || depth == MAX_DEPTH)
        return false;
    if (node_is_view(node))
        return form_of_mask(node->inputs[0], shown, hidden, form, depth + 1) && index_form_through_view(node, form);
    if (match_map(mask, MAP_NOT))
        return form_of_mask(node->inputs[0], !shown, hidden, form, depth + 1);
    if (select && type_is_float(value_type(mask))) {
        bool zero_if_true = is_number(select->inputs[1], 0);
        return (zero_if_true || is_number(select->inputs[2], 0)) &&
               value_uniform(select->inputs[zero_if_true ? 2 : 1], hidden) && same_shape(select->inputs[0], mask) &&
               form_of_mask(select->inputs[0], zero_if_true, hidden, form, depth + 1);
    }
    IndexForm holds;
    if (!index_form_of_comparison(node, &mask->fact.shape, &holds))
        return false;
    *form = (IndexForm){.shape = holds.shape, .offset = DIM(shown ? 0 : -1)};
    return index_form_add(form, &holds, shown ? 1 : -1);
}

static bool is_causal_form(const IndexForm *form, Dim shift) {
    int rank = form->shape.rank;
    for (int axis = 0; axis < rank - 2; axis++)
        if (form->steps[axis] != 0)
            return false;
    return form->steps[rank - 2] == 1 && form->steps[rank - 1] == -1 && dim_same(form->offset, shift);
}

/* Whether the one matrix that it holds has one number up to a diagonal that ends in its corner, and another beyond. */
static bool is_triangular(const Tensor *matrix, double *beyond) {
    int64_t rows = matrix->shape[matrix->rank - 2], columns = matrix->shape[matrix->rank - 1];
    if (rows < 2 || columns < rows)
        return false;
    for (int axis = 0; axis < matrix->rank - 2; axis++)
        if (matrix->shape[axis] == 0 || (matrix->shape[axis] > 1 && matrix->strides[axis] != 0))
            return false;
    double within = tensor_real(matrix, 0);
    *beyond = tensor_real(matrix, columns - 1);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            if (tensor_real(matrix, i * columns + j) != (j <= i + columns - rows ? within : *beyond))
                return false;
    return matrix->type == FR_BOOL ? within != *beyond : within == 0;
}

/* The mask may be a window on a larger triangle, as long as its corner lies on the diagonal. */
static bool is_causal_constant(const Value *mask, bool shown, Dim shift, double *hidden, CausalMemo *memo) {
    const Value *base = mask->layout.base;
    int rank = value_rank(mask), base_rank = value_rank(base);
    if (base->kind != VALUE_CONSTANT || base_rank < 2)
        return false;
    for (int axis = 0; axis < rank - 2; axis++)
        if (!dim_is(value_extent(mask, axis), 1) && !dim_is(mask->layout.strides[axis], 0))
            return false;
    const Dim *strides = &base->layout.strides[base_rank - 2];
    Dim first_row = dim_sub(shift, dim_sub(value_extent(base, -1), value_extent(base, -2)));
    if (!dim_same(mask->layout.strides[rank - 2], strides[0]) ||
        !dim_same(mask->layout.strides[rank - 1], strides[1]) ||
        !dim_same(mask->layout.offset, dim_mul(first_row, strides[0])))
        return false;
    if (memo->constant != base) {
        memo->constant = base;
        memo->is_causal = is_triangular(base->constant, &memo->hidden);
    }
    if (value_type(mask) == FR_BOOL)
        return memo->is_causal && (memo->hidden == 0) == shown;
    *hidden = memo->hidden;
    return memo->is_causal;
}

bool mask_is_causal(const Value *mask, bool shown, Dim queries, Dim keys, double *hidden, CausalMemo *memo) {
    if (value_rank(mask) < 2 || !dim_same(value_extent(mask, -2), queries) || !dim_same(value_extent(mask, -1), keys))
        return false;
    IndexForm form;
    Dim shift = dim_sub(keys, queries);
    return is_causal_constant(mask, shown, shift, hidden, memo) ||
           (form_of_mask(mask, shown, hidden, &form, 0) && is_causal_form(&form, shift));
}
