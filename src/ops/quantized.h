/* Quantisation. Integer tensors are plain: scales and zero points are operands of these ops. */
#pragma once

#include "graph/op.h"

/* Inputs: x, a float scale, and an optional zero point of the integer type; both broadcast to x by NumPy's rule.
 * quantize gives saturate(round(x / scale) + zero) in `type`; dequantize gives (x - zero) * scale in `type`.
 * Both expand to maps once the passes have found the integer products between them. */
typedef struct QuantizeAttrs {
    fr_type type;
    bool round_away; /* ties away from zero (TFLite) instead of to even (ONNX) */
} QuantizeAttrs;
extern const Op op_quantize;
extern const Op op_dequantize;
