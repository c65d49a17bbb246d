/* Arithmetic on whole weight tensors, at the speed of memory and not of the reference loops. Each takes a constant and
 * gives one whose axes lie in the same order. */
#pragma once

#include "graph/builder.h"

/* Between float types. A finite number beyond the new type's range becomes its largest. */
Value *weights_cast(Builder *b, Value *weights, fr_type type);

/* Whether a finite element of float weights is beyond the range of `type`. */
bool weights_exceed(Builder *b, Value *weights, fr_type type);

/* Multiplies along one axis by a constant vector. NULL, with no failure, if that overflows or the type is f64. */
Value *weights_scale(Builder *b, Value *weights, int axis, Value *factors);
