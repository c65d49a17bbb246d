/* Einstein summation as transposes, sums and matrix products, contracted from left to right. */
#pragma once

#include "formats/layers/values.h"

/* NumPy's notation, with ellipses, repeated labels and implicit results. */
Value *build_einsum(Builder *b, const char *equation, int count, Value *const *operands);
