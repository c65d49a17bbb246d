/* No tensor holds complex numbers: they travel as a real part and an imaginary part. */
#pragma once

#include "formats/tf_ops/call.h"

static inline TfValue complex_of(Value *real, Value *imaginary) {
    return (TfValue){.kind = TF_COMPLEX, real, imaginary};
}

TfValue complex_of_pairs(Builder *b, Value *pairs);  /* along the last axis */
TfValue complex_operand(const TfCall *c, int index); /* a real tensor gets zeros as its imaginary part */
Value *complex_squared_magnitude(Builder *b, TfValue z);

fr_type tf_part_type(int64_t data_type); /* of one of TensorFlow's complex types; FR_NO_TYPE for any other */

/* These stand in for the operators of the same names where an operand is complex. */
extern const TfOperator tf_complex_forms[];
