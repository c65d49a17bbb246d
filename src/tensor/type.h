/* What is known of each element type, and single elements read and written in any of them. */
#pragma once

#include "ferrule.h"

#include <stdbool.h>

#define TYPE_COUNT (FR_MAP + 1)

size_t type_size(fr_type type);
const char *type_name(fr_type type);  /* "f32", "bool", "string" */
fr_type type_named(const char *name); /* FR_NO_TYPE if there is none */
bool type_is_float(fr_type type);
bool type_is_integer(fr_type type); /* bool is not */
bool type_is_signed(fr_type type);
bool type_is_common(fr_type type); /* FR_BOOL to FR_F64: what back ends compute on */

static inline bool type_is_half(fr_type type) {
    return type == FR_F16 || type == FR_BF16;
}
bool type_is_boxed(fr_type type); /* string, sequence, optional, map: an element is a pointer, see boxed.h */
double type_lowest(fr_type type); /* finite */
double type_highest(fr_type type);

float f16_to_f32(uint16_t bits);
uint16_t f32_to_f16(float value); /* to nearest, ties to even, as is f32_to_bf16 */
float bf16_to_f32(uint16_t bits);
uint16_t f32_to_bf16(float value);

/* A number of any type, widened: `real` for float types, `integer` for the rest (a u64 by its bits). */
typedef union Scalar {
    double real;
    int64_t integer;
} Scalar;

Scalar scalar_load(fr_type type, const void *element);
void scalar_store(fr_type type, void *element, Scalar value); /* floats round, integers wrap */

/* The cast that every device follows. Float to integer truncates, saturates and takes NaN to 0; integer to integer
 * wraps; anything but zero is true. The result is rounded to `to`. */
Scalar scalar_cast(Scalar value, fr_type from, fr_type to);

double element_real(fr_type type, const void *element);
int64_t element_integer(fr_type type, const void *element);
void element_set_real(fr_type type, void *element, double value);
void element_set_integer(fr_type type, void *element, int64_t value);

static inline bool type_is_number(fr_type type) {
    return type_is_float(type) || type_is_integer(type);
}

static inline bool type_is_number_or_bool(fr_type type) {
    return type == FR_BOOL || type_is_number(type);
}
