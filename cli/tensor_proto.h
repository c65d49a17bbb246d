/* ONNX's format for one tensor: the input_0.pb of a test data set. */
#pragma once

#include "support.h"

fr_status tensor_proto_decode(const Bytes *bytes, fr_tensor **tensor, fr_error *error);
