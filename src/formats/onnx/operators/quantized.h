/* What other operators share with the quantised ones. */
#pragma once

#include "formats/onnx/operators.h"

/* (codes - zero) * scale. The zero point may be NULL. */
typedef struct Quantized {
    Value *codes, *scale, *zero;
} Quantized;

/* The scale and zero point are single numbers, or lie along `axis`. */
Value *build_dequantized(Builder *b, Quantized x, int axis, fr_type type);
Quantized build_dynamically_quantized(Builder *b, Value *x);

/* In f32. Parameters are single numbers, or are given for each row of x and each column of y. `bias` is NULL, or
 * integers on the scale of the products. */
Value *build_quantized_matmul(Builder *b, Quantized x, Quantized y, Value *bias);
