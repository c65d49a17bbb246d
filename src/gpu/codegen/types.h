/* Element types as the dialect spells them. */
#pragma once

#include "base/text.h"
#include "tensor/type.h"

/* The type that it is computed in. */
static inline fr_type type_widened(fr_type type) {
    return type_is_half(type) ? FR_F32 : type;
}

const char *dialect_stored(fr_type type);
const char *dialect_value(fr_type type);
const char *dialect_bits(size_t bytes); /* the unsigned type or vector of 1, 2, 4, 8 or 16 bytes */

/* The functions from a stored element to a value, and back. */
const char *dialect_widen(fr_type type);
const char *dialect_narrow(fr_type type);

Label dialect_literal(fr_type type, Scalar value);                 /* exact, in the value type */
Label dialect_cast(fr_type from, fr_type to, const char *operand); /* as scalar_cast; it repeats the operand */
