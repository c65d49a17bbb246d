/* Between symbolic facts and concrete tensors. */
#pragma once

#include "runtime/backend.h"

/* Binds the unbound symbols in the value's shape from the tensor's, whose rank is the same. Gives the worst outcome of
 * any axis, and that axis. */
DimSolution shape_solve(const Value *value, const Tensor *tensor, int64_t *symbols, int *axis);

/* Sets the symbols that the value's shape leaves open to 0. */
void shape_default_to_zero(const Value *value, int symbol_count, int64_t *symbols);

fr_status requirement_check(const Requirement *requirement, const int64_t *symbols, fr_error *error);
