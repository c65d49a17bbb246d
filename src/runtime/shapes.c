#include "runtime/shapes.h"

#include <inttypes.h>

static fr_status evaluate(Dim dim, const int64_t *symbols, int64_t *result, fr_error *error) {
    *result = dim.value;
    if (dim_is_constant(dim) || dim_try_evaluate(dim, symbols, result))
        return FR_OK;
    return fail(error, FR_INVALID_INPUT, "%s overflows, or has a symbol that no input's shape gives",
                dim_label(dim).chars);
}

fr_status value_bind(const Value *value, const int64_t *symbols, Tensor *tensor, fr_error *error) {
    *tensor = (Tensor){.type = value_type(value), .rank = value_rank(value)};
    for (int axis = 0; axis < tensor->rank; axis++) {
        TRY(evaluate(value->fact.shape.at[axis], symbols, &tensor->shape[axis], error));
        TRY(evaluate(value->layout.strides[axis], symbols, &tensor->strides[axis], error));
    }
    size_t bytes;
    if (tensor_measure(tensor->type, tensor->rank, tensor->shape, &bytes, error))
        return error->status = error->status == FR_LIMIT_EXCEEDED ? FR_LIMIT_EXCEEDED : FR_INVALID_INPUT;
    int64_t first;
    TRY(evaluate(value->layout.offset, symbols, &first, error));
    tensor->offset = bytes ? first * (int64_t)type_size(tensor->type) : 0;
    return FR_OK;
}

DimSolution shape_solve(const Value *value, const Tensor *tensor, int64_t *symbols, int *axis) {
    DimSolution outcome = DIM_SOLVED;
    for (int i = 0; i < tensor->rank; i++) {
        Dim extent = value->fact.shape.at[i];
        DimSolution solution =
            dim_is(extent, tensor->shape[i]) ? DIM_SOLVED : dim_solve(extent, tensor->shape[i], symbols);
        if (solution == DIM_SOLVED)
            continue;
        *axis = i;
        if (solution == DIM_CONFLICTS)
            return solution;
        outcome = solution;
    }
    return outcome;
}

void shape_default_to_zero(const Value *value, int symbol_count, int64_t *symbols) {
    for (int symbol = 0; symbol < symbol_count; symbol++)
        for (int axis = 0; symbols[symbol] == SYMBOL_UNBOUND && axis < value_rank(value); axis++)
            if (dim_mentions(value_extent(value, axis), symbol))
                symbols[symbol] = 0;
}

static Label with_value(Dim dim, const int64_t *symbols) {
    int64_t value;
    if (dim_is_constant(dim) || !dim_try_evaluate(dim, symbols, &value))
        return dim_label(dim);
    return label_printf("%" PRId64 " (%s)", value, dim_label(dim).chars);
}

fr_status requirement_check(const Requirement *requirement, const int64_t *symbols, fr_error *error) {
    int64_t holds;
    TRY(evaluate(requirement->holds, symbols, &holds, error));
    if (holds)
        return FR_OK;
    return fail(error, FR_INVALID_INPUT, "the inputs' shapes do not suit node '%s': %s, but there are %s and %s",
                requirement->node ? requirement->node : "", requirement->what,
                with_value(requirement->a, symbols).chars, with_value(requirement->b, symbols).chars);
}
