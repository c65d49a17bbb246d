/* The ONNX format. */
#pragma once

#include "formats/format.h"

extern const Format onnx_format;
