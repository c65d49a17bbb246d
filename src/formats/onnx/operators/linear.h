/* What the quantised and fused operators share with the plain ones. */
#pragma once

#include "formats/onnx/operators.h"

/* The window of the call's attributes, over channels-last `x`. */
Window call_window(const OnnxCall *c, const Ints *kernel, const Value *x);

/* Both take channels-first operands, and give a channels-last result. Zero points may be NULL. */
Value *call_convolve(const OnnxCall *c, Value *x, Value *filters, Value *x_zero, Value *filter_zero);
Value *call_pool(const OnnxCall *c, Value *x, PoolFunction function);

Value *call_gemm(const OnnxCall *c);
